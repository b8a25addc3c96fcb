"""However a body is damaged, it is read or refused: nothing else is raised."""

import json

import pytest

from draftlight import EngineInfo
from draftlight_app.server.anthropic.reading import read_message
from draftlight_app.server.completions.reading import read_chat, read_completion
from draftlight_app.server.errors import ApiError
from draftlight_app.server.fields import read_body
from draftlight_app.server.responses.reading import read_response
from support.mcp_server import DOT
from support.served import TOOL

WRONG = [None, True, -1, 1.5, "", "\ud83d", [], [[]], [None], {}, {"type": []}, {"\ud83d": 1}]
TEXT = [{"type": "text", "text": "a"}]
IMAGE = {"type": "image", "source": {"type": "base64", "data": DOT}, "transformations": {"oversized_image": "error"}}
PICTURES = [
    {"type": "image_url", "image_url": {"url": f"data:image/gif;base64,{DOT}", "detail": "low"}},
    {"type": "input_image", "image_url": f"data:image/gif;base64,{DOT}", "file_id": None},
    {"type": "document", "source": {"type": "content", "content": [IMAGE]}},
]
SEEING = EngineInfo(model="target", runner="cpu", description="", context=64, sees=True)
FUNCTION = {"type": "function", "name": "f", "parameters": {}, "strict": True}
ADDED = {"type": "tool_definition", "definition": {"name": "g", "input_schema": {}}}
COMMON = {"stop": ["a"], "logit_bias": {"1": 1}, "stream": True, "chat_template_kwargs": {"enable_thinking": True}}
BODIES = {
    read_completion: {"prompt": ["a"], "n": 2, "best_of": 2, "logprobs": 1, "stream_options": {"include_usage": True}},
    read_chat: {
        "messages": [
            {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "1", "content": TEXT + PICTURES},
        ],
        "tools": [TOOL],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [TOOL]}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
    },
    read_response: {
        "input": [
            {"role": "user", "content": TEXT},
            {"type": "reasoning", "summary": TEXT, "content": TEXT},
            {"type": "function_call", "call_id": "1", "name": "f", "namespace": "n", "arguments": "{}"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": TEXT},
            {"type": "agent_message", "author": "a", "recipient": "b", "content": PICTURES},
            {"type": "configuration_update", "reasoning": {"effort": "low"}},
            {"type": "additional_tools", "tools": [{"type": "custom", "name": "c", "format": {"definition": "d"}}]},
        ],
        "tools": [FUNCTION, {"type": "namespace", "name": "n", "tools": [FUNCTION]}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [FUNCTION]},
        "text": {"format": {"type": "json_schema", "schema": {}}},
        "reasoning": {"effort": "low"},
        "include": ["a"],
    },
    read_message: {
        "system": TEXT,
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "s"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": [IMAGE], "is_error": True}],
            },
            {"role": "user", "content": [{"type": "document", "title": "t", "source": {"type": "text", "data": "d"}}]},
            {"role": "system", "content": [{"type": "tool_addition", "tool": ADDED}], "clear_at": "never"},
        ],
        "tools": [{"type": "custom", "name": "f", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "output_config": {"format": {"type": "json_schema", "schema": {}}},
    },
}


def damaged(value):
    """Every copy with one part replaced by a wrong value."""
    yield from WRONG
    if isinstance(value, dict):
        yield from (value | {key: inner} for key in value for inner in damaged(value[key]))
    elif isinstance(value, list):
        yield from ([*value[:n], inner, *value[n + 1 :]] for n in range(len(value)) for inner in damaged(value[n]))


@pytest.mark.parametrize("read", BODIES, ids=lambda read: read.__name__)
def test_a_damaged_body_is_read_or_gets_a_400(read):
    def status(body):
        try:
            ask = read_body(json.dumps(body).encode(), read)
            ask.check_output()
            ask.prompt(0, SEEING)
            "".join([ask.question(0), *ask.notices_for(SEEING)]).encode()
        except ApiError as error:
            return error.status
        return 200

    assert status(BODIES[read] | COMMON) == 200
    assert {status(body) for body in damaged(BODIES[read] | COMMON)} == {200, 400}
