import json
import random

import pytest

from draftlight import CallReader, ToolCall
from draftlight.chat.calls.format import COMMON

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "", "parameters": SCHEMA}}]
ARGUMENTS = {"city": "Zoë's </tool_call> }", "days": 2}
TEXT = json.dumps(ARGUMENTS, ensure_ascii=False)
CALL = f'{{"name": "weather", "arguments": {TEXT}}}'
LLAMA = f'{{"name": "weather", "parameters": {TEXT}}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"
PARAMETERS = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in ARGUMENTS.items())
XML = f"<function=weather>\n{PARAMETERS}</function>"
GEMMA = f'<|tool_call>call:weather{{city:<|"|>{ARGUMENTS["city"]}<|"|>,days:2}}<tool_call|>'
PLAIN = [
    "a < b and [TOOL] too \n", '{"name": "Ada", "age": 36}', '{"name": "Ada"} is JSON', " {", "", "ends in <tool_",
    HERMES[:40], "<tool_call>not json</tool_call> more", '<tool_call>{"name": "weather", "arguments": {"a": NaN}}',
    GEMMA[:-15], f"<tool_call>\n{XML[:-12]}", "to be or not",
    '<tool_call>{"name": "weather", "arguments": {"a": 1e999}}',
]  # fmt: skip


def read(text, tools=TOOLS, call_format=None, seed=0):
    reader, rng, pieces = CallReader(tools, call_format), random.Random(seed), []
    while text:
        size = rng.randint(1, 1 + 3 * seed)
        pieces, text = pieces + reader.push(text[:size]), text[size:]
    pieces += reader.finish()
    return "".join(p for p in pieces if isinstance(p, str)), [p for p in pieces if isinstance(p, ToolCall)]


@pytest.mark.parametrize(
    ("text", "content", "count"),
    [
        (HERMES, "", 1),
        (f"Let me look.\n\n{HERMES}\n{HERMES}\n", "Let me look.", 2),
        (f"{HERMES}\nAnd again:\n{HERMES} Done.", "And again:Done.", 2),
        (f"<tool_call>{CALL}", "", 1),
        (f'<tool_call>{{"arguments": {json.dumps(TEXT)}, "name": "weather"}}</tool_call>', "", 1),
        (f"<tool_call>\n{XML}\n</tool_call>", "", 1),
        (f"<tool_call>{XML}", "", 1),
        (f"<tool_call><function=weather>{TEXT}</function></tool_call>", "", 1),
        (f"\n{LLAMA}", "", 1),
        (f"<|python_tag|>{LLAMA}; {LLAMA}", "", 2),
        (f'{{"type": "function", {LLAMA[1:]}', "", 1),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", 2),
        (f"Wait.[TOOL_CALLS]weather[ARGS]{TEXT}[TOOL_CALLS]weather[CALL_ID]abc123XYZ[ARGS]{TEXT}", "Wait.", 2),
        (f"Wait.{GEMMA}{GEMMA}", "Wait.", 2),
        (f"Wait.<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{TEXT}", "Wait.", 1),
        (f" to=functions.weather<|channel|>commentary json<|message|>{TEXT}", "", 1),
        (f"<|tool_call_start|>[weather(city={ARGUMENTS['city']!r}, days=2)]<|tool_call_end|>Wait.", "Wait.", 1),
        (f"{HERMES}\n<tool_call>\n{{", "<tool_call>\n{", 1),
        *((text, text, 0) for text in PLAIN),
    ],
    ids=lambda value: str(value)[:16],
)
def test_each_format_is_read_however_the_text_is_split(text, content, count):
    for seed in range(12):
        assert read(text, seed=seed) == (content, [ToolCall("weather", ARGUMENTS)] * count)


def test_ordinary_text_is_not_held_back_and_a_call_comes_once_it_is_whole():
    reader = CallReader(TOOLS)
    texts = ("Hello", " <", "b>", " <tool_call>", CALL, "</tool_call>")
    assert [reader.push(text) for text in texts] == [["Hello"], [], [" <b>"], [], [], [ToolCall("weather", ARGUMENTS)]]
    assert reader.finish() == []


@pytest.mark.parametrize("form", COMMON)
def test_what_a_format_writes_is_read_back(form):
    arguments = {"city": " 12\n\n'a' \"b\" \\ ", "days": 3, "more": {"list": [1.5, True, None, "x"]}}
    tools = [{"name": "a.b-c", "parameters": {"properties": SCHEMA["properties"] | {"more": {"type": "object"}}}}]
    calls = [ToolCall("a.b-c", arguments), ToolCall("a.b-c", {})][: 1 if form.separator is None else 2]
    assert read(form.write(calls), tools, seed=2) == ("", calls)


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, '"12"', '"12"'),
        ({"type": "string", "pattern": "^\\d+$"}, "12", "12"),
        ({"type": "string", "pattern": "^\\d+$"}, '"12"', "12"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"type": ["null", "string"]}, "12", "12"),
        ({"$ref": "#/$defs/code"}, "12", "12"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, "['a', 1]", ["a", 1]),
        ({"type": "integer"}, "12 or so", "12 or so"),
    ],
)
def test_a_value_between_tags_has_the_type_of_its_schema(schema, written, value):
    tools = [{"name": "f", "parameters": {"properties": {"x": schema}, "$defs": {"code": {"enum": ["12", "13"]}}}}]
    text = f"<tool_call>\n<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>\n</tool_call>"
    assert read(text, tools) == ("", [ToolCall("f", {"x": value})])
