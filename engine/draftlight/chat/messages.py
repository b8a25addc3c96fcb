"""Checks a caller's messages, and gives them the one form that templates are shown."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from draftlight.chat import pictures
from draftlight.chat.calls.format import function_of
from draftlight.chat.template import Message
from draftlight.system.errors import DraftlightError, PromptTooLongError
from draftlight.vision.picture import MAX_PICTURES, PictureError

ROLES = ("system", "user", "assistant", "tool")
MAX_MESSAGES = 50_000
"""With their tool calls. A template is a program, and each costs it time."""


def checked(prompt: object) -> list[Message]:
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes) or not prompt:
        raise DraftlightError("A prompt is a string, or a list of one or more messages with a role and a content.")
    messages: list[Message] = []
    names: dict[str, Any] = {}
    _check_count(count := len(prompt))
    if (many := sum(pictures.count(one.get("content")) for one in prompt if isinstance(one, Mapping))) > MAX_PICTURES:
        raise PictureError(f"The prompt has {many:,} pictures, and may have {MAX_PICTURES}. Leave some out.")
    for number, given in enumerate(prompt, 1):
        if not isinstance(given, Mapping) or given.get("role") not in ROLES:
            raise DraftlightError(f"Message {number} needs a role: {', '.join(ROLES)}.")
        message = {key: value for key, value in given.items() if value is not None}
        if calls := message.pop("tool_calls", None):
            if not isinstance(calls, Sequence) or not all(isinstance(call, Mapping) for call in calls):
                raise DraftlightError(f"The tool_calls of message {number} must be a list of calls.")
            _check_count(count := count + len(calls))
            message = {"content": "", **message, "tool_calls": [_call(call) for call in calls]}
            names |= {str(call.get("id")): function_of(call).get("name") for call in calls}
        ids = message.get("token_ids", ())
        if not isinstance(ids, Sequence) or not all(isinstance(token, int) for token in ids):
            raise DraftlightError(f"The token_ids of message {number} must be a list of whole numbers.")
        if not isinstance(message.get(pictures.KEY), pictures.Pictures):
            message.pop(pictures.KEY, None)
        if isinstance(parts := message.get("content"), list | tuple):
            message["content"], found = pictures.read_parts(parts, number)
            if found and message["role"] not in ("user", "tool"):
                raise DraftlightError(f"Message {number} has a picture, which only a user's or a tool's message may.")
            message |= {pictures.KEY: found} if found else {}
        if not isinstance(message.get("content"), str):
            raise DraftlightError(f"The content of message {number} must be a string, or a list of parts.")
        check_text(message["content"])
        if message["role"] == "tool" and (name := names.get(str(message.get("tool_call_id")))):
            message.setdefault("name", name)
        messages.append(message)
    return messages


def _check_count(count: int) -> None:
    if count > MAX_MESSAGES:
        raise PromptTooLongError(f"The prompt has more than {MAX_MESSAGES:,} messages and tool calls. Shorten it.")


def check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DraftlightError(f"The prompt is not valid Unicode at character {error.start + 1}.") from None


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    function = dict(function_of(call))
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):  # As OpenAI sends them. Templates write the JSON themselves.
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    wrapper = {key: value for key, value in call.items() if key not in ("name", "arguments")}
    return {"type": "function", **wrapper, "function": function | {"arguments": arguments}}
