"""Tools in chat completions."""

import json

import pytest

from support.served import HELLO, TOOL, call_text

CITY = "Zoë's </tool_call> }"
OTHER = {"type": "function", "function": {"name": "time", "description": "", "parameters": {}, "strict": True}}


def test_an_agent_gets_calls_streamed_or_not_and_can_send_results_back(serve):
    served = serve(f"Looking.\n{call_text(city=CITY)}\n{call_text(city='Oslo')}")
    whole = served.chat(tools=[TOOL]).choices[0]
    with served.client.chat.completions.stream(model="any", messages=HELLO, tools=[TOOL]) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        calls = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Looking.")
        assert [json.loads(call.function.arguments) for call in calls] == [{"city": CITY}, {"city": "Oslo"}]
        picture = [{"type": "image_url", "image_url": {"url": "data:,"}}]
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": told}
            for c, told in zip(calls, ("Rain", picture), strict=True)
        ]
        reply = served.chat([*HELLO, choice.message, *results], tools=[TOOL])
        _, asked, *answered = served.engine.prompts[-1]
        assert asked["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": CITY}}
        assert [call["id"] for call in asked["tool_calls"]] == [result["tool_call_id"] for result in answered]
        assert answered[0]["tool_call_id"] != answered[1]["tool_call_id"]
        assert "left out" in answered[1]["content"] and "image_url" in reply.notices[0]


@pytest.mark.parametrize(
    ("given", "choice", "tools"),
    [
        ("required", "required", [TOOL, OTHER]),
        ("none", "none", []),
        ({"type": "function", "function": {"name": "time"}},) * 2 + ([TOOL, OTHER],),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [OTHER]}}, "required", [OTHER]),
    ],
)
def test_the_choice_of_tool_reaches_the_engine(serve, given, choice, tools):
    served = serve()
    served.chat(tools=[TOOL, OTHER], tool_choice=given, parallel_tool_calls=False)
    asked = served.engine.options[0]
    assert (asked["tool_choice"], asked["tools"], asked["parallel_calls"]) == (choice, tools, False)


def test_without_parallel_calls_each_choice_has_one(serve):
    reply = serve(call_text(city="Oslo") + call_text(city="Rome")).chat(tools=[TOOL], parallel_tool_calls=False, n=2)
    calls = [[call.function.arguments for call in choice.message.tool_calls] for choice in reply.choices]
    assert calls == [['{"city": "Oslo"}']] * 2
