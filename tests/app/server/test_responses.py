"""`/v1/responses`, held to the `openai` package's own types."""

import itertools
import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from draftlight import NotEnoughMemoryError, Reason
from draftlight_app.server import web
from support.scripted import Gate, finished, make_round, make_rounds
from support.served import RESPONSES, SCHEMA, TOOL, call_text, events_in

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
WEATHER = {"type": "function", **TOOL["function"], "strict": False}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
GOALS = {"type": "namespace", "name": "goals", "description": "Aims.", "tools": [WEATHER | {"name": "get"}]}
CALLS = call_text(city="Oslo") + call_text("patch", input='+ "a"\n') + call_text("goals__get")
SCRIPT = [*make_rounds("Let me see", thought=True), *make_rounds(f"Looking it up.\n{CALLS}", position=3)]
CODEX = {
    "instructions": "Be brief.",
    "input": [
        {"type": "message", "id": "msg_1", "role": "developer", "content": [{"type": "input_text", "text": "Rules"}]},
        {"type": "message", "id": "msg_2", "role": "user", "content": [{"type": "input_text", "text": "Hello"}]},
    ],
    "tools": [WEATHER, PATCH, GOALS, {"type": "web_search", "external_web_access": False}],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "1",
    "client_metadata": {"turn_id": "1"},
}
"""The shape of what Codex sends."""


def streamed(served, body):
    events = events_in(served.call(body | {"stream": True}, RESPONSES)[1])
    for event in events:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def test_events_come_in_order_and_add_up_to_the_response(serve):
    served = serve(SCRIPT)
    events = streamed(served, CODEX)

    def item(name, *part):
        return ["output_item.added", *part[:1], f"{name}.delta", f"{name}.done", *part[1:], "output_item.done"]

    part = ("content_part.added", "content_part.done")
    assert [name for name, _ in itertools.groupby(event["type"].removeprefix("response.") for event in events)] == [
        *("created", "in_progress", *item("reasoning_text", *part), *item("output_text", *part)),
        *(*item("function_call_arguments"), *item("custom_tool_call_input"), *item("function_call_arguments")),
        "completed",
    ]
    response = events[-1]["response"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == response["output"]
    deltas = [
        "".join(e.get("delta", "") for e in events if e.get("item_id") == one["id"]) for one in response["output"]
    ]
    assert deltas == ["Let me see", "Looking it up.", '{"city": "Oslo"}', '+ "a"\n', "{}"]
    assert [(one["name"], one.get("namespace")) for one in response["output"][2:]] == [
        ("weather", None),
        ("patch", None),
        ("get", "goals"),
    ]
    assert response["usage"]["output_tokens_details"] == {"reasoning_tokens": 3}
    assert ["not enforced" in response["notices"][0], "web_search" in response["notices"][1]] == [True, True]
    assert [tool["function"]["name"] for tool in served.engine.options[0]["tools"]] == [
        "weather",
        "patch",
        "goals__get",
    ]
    assert (served.engine.settings[0].thinking, len(response["notices"])) == (True, 2)


def test_a_response_comes_back_as_one_turn_before_its_results(serve):
    served = serve(SCRIPT)
    output = Response.model_validate(served.call(CODEX, RESPONSES)[1]).output
    results = [{"type": f"{call.type}_output", "call_id": call.call_id, "output": "Fine"} for call in output[2:]]
    served.client.responses.create(model="", instructions="Be brief.", input=[*CODEX["input"], *output, *results])
    *opening, turn, first, second, third = served.engine.prompts[-1]
    assert [tuple(message.values()) for message in opening] == [
        ("system", "Be brief."),
        ("system", "Rules"),
        ("user", "Hello"),
    ]
    assert (turn["reasoning_content"], turn["content"]) == ("Let me see", "Looking it up.")
    assert [tuple(call["function"].values()) for call in turn["tool_calls"]] == [
        ("weather", {"city": "Oslo"}),
        ("patch", {"input": '+ "a"\n'}),
        ("goals__get", {}),
    ]
    assert [first, second, third] == [
        {"role": "tool", "content": "Fine", "tool_call_id": c["id"]} for c in turn["tool_calls"]
    ]


def test_a_session_goes_on_with_a_sub_agents_mail_a_picture_and_a_search_made_elsewhere(serve):
    served = serve()
    items = [
        {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]},
        {"type": "web_search_call", "status": "completed"},
        {"type": "configuration_update", "reasoning": {"effort": "none"}},
        {"type": "agent_message", "author": "/a", "recipient": "/b", "content": [{"type": "input_text", "text": "Go"}]},
    ]
    picture, search = served.call(CODEX | {"input": items, "tools": [WEATHER]}, RESPONSES)[1]["notices"]
    assert "input_image" in picture and "web_search_call" in search
    _, shown, mail = (message["content"] for message in served.engine.prompts[0])
    assert ("left out" in shown, mail, served.engine.settings[0].thinking) == (True, "From /a to /b:\nGo", False)


def test_the_client_parses_a_stream_and_gets_logprobs(serve):
    class Place(pydantic.BaseModel):
        city: str

    served, text = serve(json.dumps({"city": "Oslo"})), json.dumps({"city": "Oslo"})
    options = {"max_output_tokens": 50, "include": ["message.output_text.logprobs"], "store": True}
    with served.client.responses.stream(model="", input="Where?", text_format=Place, **options) as stream:
        response = stream.get_final_response()
    assert (response.output_parsed, response.status, response.model) == (Place(city="Oslo"), "completed", "target")
    assert "".join(entry.token for entry in response.output[0].content[0].logprobs) == text
    assert (served.engine.options[0]["schema"]["required"], served.engine.settings[0].max_tokens) == (["city"], 50)
    assert "not stored" in response.notices[0]
    assert served.client.responses.input_tokens.count(input="Three short words").input_tokens == 3


def test_a_reply_that_is_cut_short_is_incomplete(serve):
    last = streamed(serve([make_round(0, ["So"]), finished(Reason.LENGTH)]), {})[-1]
    assert (last["type"], last["response"]["incomplete_details"]) == (
        "response.incomplete",
        {"reason": "max_output_tokens"},
    )
    assert (last["response"]["status"], last["response"]["output"][0]["status"]) == ("incomplete", "incomplete")


def test_a_failure_in_a_stream_raises_in_the_client_and_fails_the_response(serve):
    served = serve([make_round(0, ["So"]), NotEnoughMemoryError("Memory ran out.")])
    *_, error, failed = streamed(served, {})
    assert (error["type"], error["code"], failed["response"]["error"]["message"]) == (
        "error",
        "out_of_memory",
        "Memory ran out.",
    )
    with pytest.raises(openai.APIError, match="Memory ran out"):
        list(served.client.responses.create(model="", input="Hello", stream=True))


def test_silence_is_bridged_by_events_that_the_client_takes(serve, monkeypatch):
    monkeypatch.setattr(web, "QUIET_SECONDS", 0.02)
    gate, signs = Gate(), itertools.count()
    served = serve([*SCRIPT[:2], gate, make_round(7, [" done"])])
    with served.client.responses.stream(model="", input="Hello") as stream:
        for event in stream:
            if event.type == "response.in_progress" and next(signs) == 2:
                gate.open()
        assert stream.get_final_response().output_text == "Looking it up done"


def test_options_are_translated(serve):
    served = serve()
    forced = {"type": "function", "name": "get", "namespace": "goals"}
    served.call({"tools": [WEATHER, GOALS], "tool_choice": forced, "reasoning": {"effort": "none"}}, RESPONSES)
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]}
    served.call({"tools": [GOALS, WEATHER | {"strict": True}], "tool_choice": allowed}, RESPONSES)
    first, second = served.engine.options
    assert first["tools"][1]["function"]["description"] == "Aims."
    assert (first["tool_choice"]["function"], served.engine.settings[0].thinking) == ({"name": "goals__get"}, False)
    assert (second["tool_choice"], [tool["function"] for tool in second["tools"]]) == (
        "required",
        [TOOL["function"] | {"strict": True}],
    )
    long = {"input": [{"role": "user", "content": "word " * 5000}, {"role": "user", "content": "Hello"}]}
    assert served.call(long, RESPONSES)[1]["error"]["param"] == "input"
    assert served.call(long | {"truncation": "auto"}, RESPONSES)[0] == 200


def test_what_cannot_be_honoured_is_refused_or_noticed_by_name(serve):
    served = serve()
    picture = [{"type": "input_image", "image_url": "data:,"}]
    for name, value in [
        ("previous_response_id", "resp_1"), ("conversation", "conv_1"), ("prompt", {"id": "1"}), ("background", True),
        ("input", []), ("input", None), ("input", [1]), ("input", [{"id": "msg_1"}]), ("input", [{"type": "mcp_call"}]),
        ("input", [{"role": "user", "content": picture}]), ("input", [{"type": "function_call", "name": "f"}]),
        ("tool_choice", {"type": "web_search"}), ("tools", [{"type": "function"}]), ("max_output_tokens", 0),
        ("text", {"format": {"type": "json_schema", "parameters": SCHEMA}}), ("truncation", "some"),
    ]:  # fmt: skip
        status, body = served.call({name: value}, RESPONSES)
        assert (status, body["error"]["param"][: len(name)]) == (400, name), value
    assert served.engine.prompts == []
    for body, word in [
        ({"moderation": {}, "\ud83d": 1}, "moderation, \\ud83d"),
        ({"text": {"verbosity": "low"}}, "verbosity"),
        ({"input": [{"type": "function_call_output", "call_id": "1", "output": picture}]}, "input_image"),
        (
            {"instructions": "Go", "input": [{"type": "reasoning", "summary": [], "encrypted_content": "x"}]},
            "encrypted",
        ),
    ]:
        assert word in served.call(body, RESPONSES)[1]["notices"][0]
