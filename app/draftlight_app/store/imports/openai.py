"""A list of messages in the style of OpenAI's API, with the other names that programs give its fields."""

import re
from typing import Any

from draftlight import DraftlightError, InvalidError, validated
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.incoming import CITATIONS, NOT_TEXT, Fields, Incoming, Json, tool_call, within
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.records import Attachment, Message, Pictures

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "human": "user", "model": "assistant", "ai": "assistant", "function": "tool"},
}
_EXTRA = {"name": str, "tool_call_id": str, "tool_calls": list}
_SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("seed", "max_tokens", "stop"),
)
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
BOOKKEEPING = frozenset({"id", "user_id", "object", "type", "status", "stream", "usage", "tokenCount", "thread_id"})
"""Fields that say nothing of the chat itself."""


def read_chat(fields: Fields, album: Album) -> Incoming:
    if "messages" not in fields.rest:
        raise DraftlightError(
            'It has no "messages" list, and is no chat of Draftlight, ChatGPT, Claude, LM Studio or Open WebUI.'
        )
    incoming = read_head(fields, album)
    read_list(incoming, fields.take("messages", list, []), fields.find(str, "model") or "")
    if not incoming.tree and not incoming.chat.system_prompt and not incoming.chat.title:
        raise DraftlightError('Its "messages" list is empty.')
    fields.report(incoming, BOOKKEEPING)
    return incoming


def read_head(fields: Fields, album: Album) -> Incoming:
    """All but the messages."""
    incoming = Incoming(album)
    incoming.describe(
        title=fields.take("title", str, "") or fields.find(str, "name") or "",
        pinned=fields.take("pinned", bool, False),
        created=fields.take_date("created") or fields.find_date("created_at", "createdAt", "create_time", "timestamp"),
        updated=fields.take_date("updated") or fields.find_date("updated_at", "updatedAt", "update_time"),
    )
    incoming.instruct(fields.take("system_prompt", str, ""))
    incoming.instruct(read_content(incoming, fields.take("system", str | list[str | Json], ""))[0])
    incoming.instruct(fields.find(str, "systemPrompt", "instructions") or "")
    for name in _SAMPLING:
        if name in fields.rest:
            incoming.set(name, fields.rest.pop(name))
    return incoming


def read_list(incoming: Incoming, items: list[Any], model: str = "") -> None:
    parent = None
    for number, item in enumerate(items, 1):
        with within(f"Message {number}"):
            fields = Fields(item)
            parent = incoming.say(parent, read_message(incoming, fields, "content" in item, model))
            fields.report(incoming, BOOKKEEPING)


def read_message(incoming: Incoming, fields: Fields, has_content: bool = True, model: str = "") -> Message:
    given = fields.take("role", str, "")
    if (role := _ROLES.get(given.strip().lower())) is None:
        found = f"not {given!r:.40}" if given else "but it is missing"
        raise InvalidError('"role"', f"must be system, user, assistant or tool, {found}.")
    extra: Json = {name: value for name, kind in _EXTRA.items() if (value := fields.take(name, kind, None))}
    if call := fields.find(Json, "function_call"):
        calls = [tool_call(f"call{len(incoming.tree):05}", call.get("name", ""), call.get("arguments", {}))]
        extra["tool_calls"] = extra.get("tool_calls", []) + calls
    if not has_content and "tool_calls" not in extra:
        raise InvalidError('"content"', "must be text, but it is missing.")
    pictures: list[AttachedPicture] = []
    content, thought = read_content(incoming, fields.take("content", str | list[str | Json], ""), pictures)
    thought = fields.take("thought", str, "") or fields.take("reasoning_content", str, "") or thought
    if role == "assistant" and not thought and (opening := _THOUGHT.match(content)):
        content, thought = content[opening.end() :], opening[1].strip()
    files = []
    for item in (item for name in ("images", "attachments", "files") for item in fields.find(list, name) or ()):
        if file := _file(item):
            files.append(file)
        else:
            pictures += read_picture(incoming, item)
    return Message(
        role=role,
        content=content or fields.find(str, "refusal") or "",
        thought=thought or fields.find(str, "reasoning", "thinking") or "",
        attachments=tuple(files),
        pictures=tuple(pictures),
        model=fields.find(str, "model") or (model if role == "assistant" else ""),
        created=fields.find_date("created", "created_at", "createdAt", "timestamp"),
        extra=extra,
    )


def read_content(
    incoming: Incoming, content: str | list[str | Json], pictures: list[AttachedPicture] | None = None
) -> tuple[str, str]:
    """Its text, and its thought. Its pictures are added to `pictures`, or else reported as left out."""
    texts, thoughts = [], []
    for part in [content] if isinstance(content, str) else content:
        match part:
            case str(text) | {"text": str(text) | {"value": str(text)}} | {"refusal": str(text)}:
                texts.append(text)
            case {"thinking": str(text)}:
                thoughts.append(text)
            case _ if pictures is not None:
                pictures += read_picture(incoming, part)
            case _:
                incoming.left_out[NOT_TEXT] += 1
        match part:
            case {"annotations": list(notes)} | {"text": {"annotations": list(notes)}}:
                incoming.left_out[CITATIONS] += len(notes)
    return "\n".join(texts), "\n\n".join(thoughts)


def read_picture(incoming: Incoming, part: object) -> Pictures:
    """As OpenAI, Anthropic, Open WebUI, ChatGPT, LM Studio or Ollama write one. Anything else is reported."""
    match part:
        case (
            {"image_url": {"url": str(source)} | str(source)}
            | {"type": "image", "source": {"data": str(source)}}
            | {"type": "image", "url": str(source)}
            | {"content_type": "image_asset_pointer", "asset_pointer": str(source)}
            | {"fileType": "image", "fileIdentifier": str(source)}
        ):
            return incoming.picture(source, Fields(part).find(str, "name", "fileIdentifier"))
    return incoming.picture(part)


def _file(file: object) -> Attachment | None:
    """None unless the export holds its text."""
    match file:
        case {"type": "image", "url": str()}:
            return None
        case {"text": str(text)} | {"content": str(text)} | {"file": {"data": {"content": str(text)}}} if text:
            return Attachment(str(validated(file, Json).get("name") or "file"), text)
    return None
