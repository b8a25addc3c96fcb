"""A conversation of Claude's export: a list of messages, each a list of blocks. Later exports name their parents."""

import json
from typing import Any, Literal

from msgspec import Struct

from draftlight import validated
from draftlight_app.store.imports import openai
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.incoming import (
    CITATIONS,
    NOT_TEXT,
    Fields,
    Incoming,
    Json,
    parents_first,
    to_seconds,
    within,
)
from draftlight_app.store.imports.steps import Steps
from draftlight_app.store.records import Attachment, Message


class _File(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Said(Struct):
    sender: Literal["human", "user", "assistant"]
    uuid: str | None = None
    parent_message_uuid: str | None = None
    text: str | None = None
    content: list[Json] | None = None
    attachments: list[_File] | None = None
    files: list[_File] | None = None
    created_at: Any = None


def read_chat(fields: Fields, album: Album) -> Incoming:
    incoming = openai.read_head(fields, album)
    incoming.describe(pinned=bool(fields.rest.get("is_starred")))
    messages: dict[str, _Said] = {}
    parents: dict[str, str | None] = {}
    for number, item in enumerate(fields.take("chat_messages", list, list[Any]()), 1):
        with within(f"Message {number}"):
            said = validated(item, _Said)
        key = said.uuid if said.uuid and said.uuid not in messages else f"number {number}"
        parents[key], messages[key] = said.parent_message_uuid or next(reversed(messages), None), said
    model = fields.find(str, "model") or ""
    ends: dict[str | None, int | None] = {}
    for key in parents_first(parents):
        with within(f"Message {key[:40]}"):
            ends[key] = _steps(incoming, messages[key], model).add_to(incoming, ends.get(parents[key]))
    leaf = fields.find(str, "current_leaf_message_uuid")
    incoming.choose(ends.get(leaf if leaf in ends else next(reversed(messages), None)))
    return incoming


def _steps(incoming: Incoming, said: _Said, model: str) -> Steps:
    listed = said.attachments or []
    files = [Attachment(f.file_name or "Pasted text", f.extracted_content) for f in listed if f.extracted_content]
    # `files` lists the pictures, and some of the attachments again.
    named = {file.file_name for file in listed}
    incoming.left_out[NOT_TEXT] += len(listed) - len(files) + sum(f.file_name not in named for f in said.files or ())
    role, model = ("assistant", model) if said.sender == "assistant" else ("user", "")
    steps = Steps(Message(role=role, model=model, attachments=tuple(files), created=to_seconds(said.created_at) or 0.0))
    # `text` repeats the blocks, with a notice in place of each tool's.
    for block in said.content or [{"type": "text", "text": said.text or ""}]:
        match block:
            case {"type": "text" | "voice_note", "text": str(text)}:
                steps.texts.append(text)
                incoming.left_out[CITATIONS] += len(Fields(block).find(list, "citations") or ())
            case {"type": "thinking", "thinking": str(text)}:
                steps.thoughts.append(text)
            case {"type": "tool_use"}:
                steps.call(block.get("id"), block.get("name"), block.get("input"))
            case {"type": "tool_result"}:
                steps.result(block.get("tool_use_id"), _result(incoming, block.get("content")))
            case {"type": "token_budget"}:
                pass
            case _:
                incoming.left_out[NOT_TEXT] += 1
    return steps


def _result(incoming: Incoming, content: object) -> str:
    texts = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "image"}:
                incoming.left_out[NOT_TEXT] += 1
            case dict():  # Such as a page that a search found.
                texts.append(json.dumps(part, ensure_ascii=False))
    return "\n".join(texts)
