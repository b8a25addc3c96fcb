"""The pieces of a chat, in the form that the engine takes."""

import itertools
import json
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Struct

from draftlight import validated
from draftlight_app.server.errors import invalid, unsupported
from draftlight_app.server.pictures import PICTURE_PARTS, SentPicture, as_text

Json = dict[str, Any]
Name = Annotated[str, Meta(min_length=1, description="a name")]
Content = str | list[Json]
Piece = str | SentPicture
Read = str | list[Piece]
"""A message's content. It is a list only if it has a picture."""

_IN_PIECES = ("content", "reasoning_content")
_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text")
_ONLY_USERS = "a picture may stand only in a user's message or a tool's result."


class _Part(Struct):
    type: str


def kind_of(part: Json, place: str) -> str:
    return validated(part, _Part, place).type


def text_of(content: Content | None, place: str) -> str:
    """Where no picture may stand."""
    return as_text(content_of(content, place, "system"), "")


def content_of(content: Content | None, place: str, role: str, notices: list[str] | None = None) -> Read:
    """With `notices`, a part that the model cannot read is named there and not refused.

    That is for an agent's chat: it sends the part again with every later request, and could never go on.
    """
    if not isinstance(content, list):
        return content or ""
    return joined(one for n, part in enumerate(content) for one in pieces_of(part, f"{place}[{n}]", role, notices))


def joined(pieces: Iterable[Piece]) -> Read:
    merged: list[Piece] = []
    for is_text, group in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
        run = list(group)
        merged += ["\n".join(map(str, run))] if is_text else run
    match merged:
        case []:
            return ""
        case [str(text)]:
            return text
    return merged


def after(opening: str, content: Read) -> Read:
    if isinstance(content, str):
        return opening + content
    first, *rest = content
    return [opening + first, *rest] if isinstance(first, str) else [opening, *content]


def pieces_of(part: Json, place: str, role: str, notices: list[str] | None = None) -> list[Piece]:
    kind = kind_of(part, place)[:40]
    if kind in _TEXT_PARTS or kind == "refusal":
        key = "refusal" if kind == "refusal" else "text"
        return [validated(part.get(key), str, f"{place}.{key}")]
    if kind in PICTURE_PARTS and role in ("user", "tool"):
        return [SentPicture(part, place, optional=notices is not None)]
    heading = [part[key] for key in ("title", "context") if isinstance(part.get(key), str)]
    match part:
        case {"citations": {"enabled": True}}:
            raise unsupported(f"{place}.citations", "the model cannot cite. Ask for quotations in the prompt.")
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return [*heading, text]
        case {"type": "document", "source": {"type": "content", "content": given}} if ".source." not in place:
            at = f"{place}.source.content"
            content = content_of(validated(given, Content, at), at, role, notices)  # type: ignore[arg-type]
            return [*heading, *([content] if isinstance(content, str) else content)]
        case {"type": "tool_reference", "tool_name": str(name)}:
            return [f"The tool {name} can be called now."]
    why = _ONLY_USERS if kind in PICTURE_PARTS else "the model cannot read it."
    if notices is None:
        raise unsupported(place, f"it is {kind!a}, and {why}")
    notices.append(f"The chat holds {kind!a}, which is left out: {why}")
    return [f"[{kind} left out: it cannot be read]"]


def call(call_id: object, name: str, arguments: object) -> Json:
    return {"id": str(call_id), "type": "function", "function": {"name": name, "arguments": arguments}}


def parsed_arguments(arguments: object, place: str) -> object:
    """Templates write the arguments out as JSON themselves."""
    try:
        return json.loads(arguments) if arguments and isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        raise invalid(place, "must be JSON.") from None


class Chat:
    """For the APIs that give a turn in pieces: the assistant's thought, text and calls in a row make one message."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        """An assistant's texts are lists of their pieces."""

    @property
    def messages(self) -> list[Json]:
        def whole(turn: Json) -> Json:
            return turn | {key: "\n".join(filter(None, turn[key])) for key in _IN_PIECES if key in turn}

        return [whole(message) if message["role"] == "assistant" else message for message in self._messages]

    def say(self, role: str, content: Read) -> None:
        if role == "assistant":
            self._turn()["content"].append(content)
        else:
            self._messages.append({"role": "system" if role == "developer" else role, "content": content})

    def think(self, text: str) -> None:
        self._turn().setdefault("reasoning_content", []).append(text)

    def call(self, call_id: str, name: str, arguments: object) -> None:
        self._turn().setdefault("tool_calls", []).append(call(call_id, name, arguments))

    def result(self, call_id: str, content: Read) -> None:
        self._messages.append({"role": "tool", "content": content, "tool_call_id": call_id})

    def _turn(self) -> Json:
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._messages.append({"role": "assistant", "content": []})
        return self._messages[-1]
