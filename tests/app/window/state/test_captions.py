from draftlight_app.store import Message
from draftlight_app.window.state.captions import remarks_on


def test_an_imported_tool_call_is_not_shown_as_an_empty_reply():
    call = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    (remark,) = remarks_on(Message(role="assistant", extra={"tool_calls": [call]}), None, live=False)
    assert remark.startswith("Called weather")
    assert "Oslo" in remark
