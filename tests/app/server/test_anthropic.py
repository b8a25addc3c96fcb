"""`/v1/messages`, held to the `anthropic` package's own types."""

import itertools

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent

from draftlight import NotEnoughMemoryError, Reason
from draftlight_app.server import web
from support.scripted import Gate, finished, make_round, make_rounds
from support.served import HELLO, MESSAGES, SCHEMA, TOOL, call_text, events_in

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
ASK = {"model": "any", "max_tokens": 200, "messages": HELLO}
WEATHER = {"name": "weather", "input_schema": SCHEMA}
TEXT = f"Looking.\n{call_text(city='Oslo')}\n{call_text(city='Köln')}"
SCRIPT = [*make_rounds("Let me see", thought=True), *make_rounds(TEXT, position=3), finished(cached_tokens=4)]
CACHED = {"cache_control": {"type": "ephemeral"}}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def test_events_come_in_order(serve):
    served = serve(SCRIPT)
    events = events_in(served.call({"stream": True, "tools": [WEATHER]}, MESSAGES)[1])
    for event in events:
        EVENT.validate_python(event)
    kinds = [event.get("content_block", event.get("delta", {})).get("type", event["type"]) for event in events]
    assert [kind for kind, _ in itertools.groupby(kinds)] == [
        *("message_start", "thinking", "thinking_delta", "signature_delta", "content_block_stop"),
        *("text", "text_delta", "content_block_stop", *("tool_use", "input_json_delta", "content_block_stop") * 2),
        *("message_delta", "message_stop"),
    ]
    starts = [(e["index"], e["content_block"].get("input")) for e in events if e["type"] == "content_block_start"]
    assert starts == [(0, None), (1, None), (2, {}), (3, {})]
    assert events[0]["message"]["usage"]["input_tokens"] == 1


@pytest.mark.parametrize("display", ["summarized", "omitted"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_message_comes_back_whole_with_its_results(serve, stream, display):
    served = serve(SCRIPT)
    ask = ASK | {"tools": [WEATHER], "thinking": {"type": "adaptive", "display": display}}
    if stream:
        with served.anthropic.messages.stream(**ask) as events:
            reply = events.get_final_message()
    else:
        reply = Message.model_validate(served.call(ask, MESSAGES)[1])
    thought, said, first, second = reply.content
    assert (thought.thinking, said.text) == ("" if display == "omitted" else "Let me see", "Looking.")
    assert (reply.stop_reason, first.input, second.input) == ("tool_use", {"city": "Oslo"}, {"city": "Köln"})
    assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens) == (6, 4)
    results = [
        {"type": "tool_result", "tool_use_id": first.id, "content": [text("Rain")], **CACHED},
        {"type": "tool_result", "tool_use_id": second.id, "content": "No such city", "is_error": True},
        text("Go on"),
    ]
    chat = [*HELLO, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    served.anthropic.messages.create(**ask | {"messages": chat})
    _, turn, *after = served.engine.prompts[-1]
    assert (turn["reasoning_content"], turn["content"]) == ("Let me see", "Looking.")
    assert [(call["id"], call["function"]["arguments"]) for call in turn["tool_calls"]] == [
        (one.id, one.input) for one in (first, second)
    ]
    assert [tuple(message.values()) for message in after] == [
        ("tool", "Rain", first.id),
        ("tool", "Error: No such city", second.id),
        ("user", "Go on"),
    ]
    assert (served.engine.options[0]["tools"], served.engine.settings[0].thinking) == ([TOOL], True)


def test_a_request_shaped_like_claude_codes_needs_no_notice(serve):
    served = serve()
    body = {
        "system": [text("x-anthropic-billing-header: cc_version=2.1;"), text("Be brief.", **CACHED), text("Be kind.")],
        "messages": [{"role": "user", "content": [text("a"), text("b")]}, {"role": "system", "content": [text("c")]}],
        "tools": [WEATHER | {"defer_loading": True}],
        "metadata": {"user_id": "1"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }
    status, reply = served.call(body, f"{MESSAGES}?beta=true")
    assert (status, reply.get("notices"), served.activities[0].text) == (200, None, "a\nb")
    chat = [tuple(message.values()) for message in served.engine.prompts[0]]
    assert chat == [("system", "Be brief.\nBe kind."), ("user", "a\nb"), ("system", "c")]


def test_system_messages_change_the_tools_and_can_expire(serve):
    def change(kind, **tool):
        return {
            "type": f"tool_{kind}",
            "tool": {"type": "tool_definition" if "definition" in tool else "tool_reference", **tool},
        }

    def reminder(words):
        return {"role": "system", "content": words, "clear_at": "next_user_message"}

    served = serve()
    changes = [
        *(change("removal", name=name) for name in "ab"),
        change("addition", name="b"),
        change("addition", definition=WEATHER | {"name": "c", "description": "New"}),
    ]
    chat = [*HELLO, reminder("Old"), {"role": "system", "content": changes}, *HELLO, reminder("Fresh")]
    chat.append({"role": "system", "output_config": {"effort": "low"}})
    assert served.call({"messages": chat, "tools": [WEATHER | {"name": name} for name in "abc"]}, MESSAGES)[0] == 200
    offered = [
        (tool["function"]["name"], tool["function"]["description"]) for tool in served.engine.options[0]["tools"]
    ]
    assert offered == [("b", ""), ("c", "New")]
    assert [message["content"] for message in served.engine.prompts[0]] == ["Hello", "Hello", "Fresh"]


def test_options_are_translated_and_a_last_assistant_message_is_continued(serve):
    served = serve()
    create = served.anthropic.messages.create
    create(**ASK, tools=[WEATHER], tool_choice={"type": "any", "disable_parallel_tool_use": True})
    create(
        **ASK, tools=[WEATHER | {"input_examples": [{"city": "Köln"}]}], tool_choice={"type": "tool", "name": "weather"}
    )
    begun = [*HELLO, {"role": "assistant", "content": [text("{")]}]
    create(**ASK | {"messages": begun}, output_config={"format": {"type": "json_schema", "schema": SCHEMA}})
    names = ("tool_choice", "parallel_calls", "schema", "continue_final_message")
    assert [[options[name] for name in names] for options in served.engine.options] == [
        ["required", False, None, False],
        [{"type": "function", "function": {"name": "weather"}}, True, None, False],
        ["auto", True, SCHEMA, True],
    ]
    assert '{"city": "Köln"}' in served.engine.options[1]["tools"][0]["function"]["description"]
    assert (served.engine.settings[0].max_tokens, served.engine.settings[0].thinking) == (200, False)


@pytest.mark.parametrize(
    ("end", "told"),
    [
        (finished(), ("end_turn", None)),
        (finished(Reason.STOP, stop="B"), ("stop_sequence", "B")),
        (finished(Reason.STOP, stop="\nUser:"), ("end_turn", None)),
        (finished(Reason.LENGTH), ("max_tokens", None)),
        (finished(Reason.CONTEXT), ("model_context_window_exceeded", None)),
    ],
)
def test_even_an_empty_reply_has_a_text_and_says_why_it_ended(serve, end, told):
    messages = serve([end]).anthropic.messages
    with messages.stream(**ASK, stop_sequences=["A", "B"]) as stream:
        for reply in (stream.get_final_message(), messages.create(**ASK, stop_sequences=["A", "B"])):
            assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("", *told)


def test_tokens_are_counted_and_pings_sent_while_a_reply_runs(serve, monkeypatch):
    monkeypatch.setattr(web, "QUIET_SECONDS", 0.02)
    gate = Gate()
    served = serve([make_round(0, ["So"]), gate])
    with served.send({"stream": True}, MESSAGES).getresponse() as response:
        assert any(line == b"event: ping\n" for line in response)
        assert served.anthropic.messages.count_tokens(model="", system="Be brief", messages=HELLO).input_tokens == 3


def test_the_model_is_listed_also_under_a_base_url_that_ends_in_v1(serve):
    served = serve()
    for client in (served.anthropic, served.anthropic.with_options(base_url=served.server.url)):
        (model,) = client.models.list()
        assert (ModelInfo.model_validate(model.to_dict()).id, model.max_input_tokens) == ("target", 4096)


def test_errors_have_anthropics_shape(serve):
    served = serve([make_round(0, ["So"]), NotEnoughMemoryError("Memory ran out.")])
    picture = [{"type": "image", "source": {"type": "url", "url": "data:,"}}]
    for name, value in [
        ("messages", []), ("messages", [{"role": "tool", "content": ""}]), ("system", picture), ("max_tokens", 0),
        ("messages", [{"role": "user", "content": picture}]), ("messages", [{"role": "user", "content": [{}]}]),
        ("messages", [{"role": "user", "content": [{"type": "tool_result"}]}]), ("tools", [{"name": "f"}]),
        ("messages", [{"role": "user"}]), ("messages", [{"role": "system", "content": [{"type": "tool_removal"}]}]),
        ("tool_choice", {"type": "tool"}), ("tool_choice", {"type": "any"}), ("thinking", True), ("mcp_servers", [{}]),
    ]:  # fmt: skip
        status, body = served.call({name: value}, MESSAGES)
        error = ErrorResponse.model_validate(body).error
        assert (status, error.type, error.message[: len(name)]) == (400, "invalid_request_error", name)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        served.anthropic.messages.create(**ASK, system="word " * 5000, stream=True)
    with pytest.raises(anthropic.NotFoundError) as missing:
        served.anthropic.models.retrieve("other")
    assert ErrorResponse.model_validate(missing.value.body).error.type == "not_found_error"
    with pytest.raises(anthropic.APIStatusError, match="Memory ran out"):
        list(served.anthropic.messages.create(**ASK, stream=True))


def test_what_is_left_out_is_noticed(serve):
    served = serve()
    hidden = {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}]}
    for body, word in [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "budget_tokens"),
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "context_management"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}], "tools": [WEATHER]}, "image"),
        ({"messages": [*HELLO, hidden, *HELLO]}, "encrypted"),
    ]:
        assert word in served.call(body, MESSAGES)[1]["notices"][0]
