"""A `.conversation.json` file of LM Studio: a list of turns, each with its versions."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from draftlight_app.store.imports import openai
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.incoming import CITATIONS, NOT_TEXT, Fields, Incoming, Json, tool_call
from draftlight_app.store.records import NEXT, Message, Status, Unsent

_SETTINGS = {
    "topKSampling": "top_k",
    "topPSampling": "top_p",
    "minPSampling": "min_p",
    "repeatPenalty": "repetition_penalty",
    "llama.presencePenalty": "presence_penalty",
    "llama.frequencyPenalty": "frequency_penalty",
    "maxPredictedTokens": "max_tokens",
    "stopStrings": "stop",
}
_ENDINGS = {
    "userStopped": Status.STOPPED,
    "maxPredictedTokensReached": Status.LIMIT,
    "contextLengthReached": Status.LIMIT,
}


class _Generation(Struct):
    identifier: str | None = None
    stats: Json | None = None


class _Step(Struct, rename="camel"):
    type: str = "contentBlock"
    content: list[Json] = []
    style: Json | None = None
    gen_info: _Generation | None = None


class _Version(Struct, rename="camel"):
    role: Literal["system", "user", "assistant", "tool"]
    content: list[Json] = []
    steps: list[_Step] = []
    sender_info: Json | None = None
    preprocessed: _Step | None = None


class _Turn(Struct, rename="camel"):
    versions: list[_Version]
    currently_selected: Annotated[int, Meta(ge=0)] | None = None


class _Setting(Struct):
    key: str
    value: Any = None


class _Config(Struct):
    fields: list[_Setting] = []


def read_chat(fields: Fields, album: Album) -> Incoming:
    incoming = openai.read_head(fields, album)
    incoming.describe(updated=max(fields.find_date(f"{role}LastMessagedAt") for role in ("user", "assistant")))
    incoming.unsent[NEXT] = Unsent(fields.take("clientInput", str, ""))
    for setting in fields.take("perChatPredictionConfig", _Config, _Config()).fields:
        name = setting.key.removeprefix("llm.prediction.")
        match name, setting.value:
            case "systemPrompt", str(text):
                incoming.instruct(text)
            case _, {"checked": False} | -1:
                pass
            case _, {"value": value} | value:
                incoming.set(_SETTINGS.get(name, name), value)
    incoming.left_out["notes"] += bool(fields.rest.get("notes"))
    incoming.left_out[NOT_TEXT] += sum(len(fields.find(list, n) or ()) for n in ("clientInputFiles", "looseFiles"))
    parent: int | None = None
    for turn in fields.take("messages", list[_Turn], list[_Turn]()):
        ends: list[int | None] = []
        for version in turn.versions:
            ends.append(parent)
            for message in _messages(incoming, version):
                ends[-1] = incoming.say(ends[-1], message)
        if ends:  # The later turns follow the version that is selected.
            parent = ends[min(len(ends) if turn.currently_selected is None else turn.currently_selected, len(ends) - 1)]
    incoming.choose(parent)
    return incoming


def _messages(incoming: Incoming, version: _Version) -> Iterator[Message]:
    """One, unless tools answered in between."""
    message = blank = Message(role=version.role, model=str((version.sender_info or {}).get("senderName") or ""))
    answered = False
    if version.preprocessed and _texts(version.preprocessed.content) != _texts(version.content):
        incoming.left_out["text that plug-ins added to a message"] += 1
    for step in [_Step(content=version.content), *version.steps]:
        incoming.left_out[CITATIONS] += step.type == "citationBlock"
        place = "thought" if step.style and step.style.get("type") == "thinking" else "content"
        if text := "".join(_texts(step.content)):
            message = dataclasses.replace(message, **{place: getattr(message, place) + text})
        if step.gen_info:
            status = _ENDINGS.get(str((step.gen_info.stats or {}).get("stopReason")), Status.DONE)
            message = dataclasses.replace(message, model=step.gen_info.identifier or message.model, status=status)
        for part in step.content:
            call_id, name = str(part.get("toolCallRequestId") or part.get("callId") or ""), str(part.get("name") or "")
            match part:
                case {"type": "toolCallRequest"}:
                    calls = [*message.extra.get("tool_calls", ()), tool_call(call_id, name, part.get("parameters", {}))]
                    message = dataclasses.replace(message, extra={"tool_calls": calls})
                case {"type": "toolCallResult", "content": str(result)}:
                    if message != blank:
                        yield message
                    yield Message(role="tool", content=result, extra={"name": name, "tool_call_id": call_id})
                    message, answered = blank, True
                case _ if not _texts([part]):
                    pictures = message.pictures + openai.read_picture(incoming, part)
                    message = dataclasses.replace(message, pictures=pictures)
    if message != blank or not answered:
        yield message


def _texts(parts: list[Json]) -> list[str]:
    return [part["text"] for part in parts if isinstance(part.get("text"), str)]
