"""A conversation of ChatGPT's export: a map of nodes that name their parents."""

import dataclasses
from typing import Any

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
    tool_call,
    within,
)
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.records import Message, Status

_TEXTS = ("user_profile", "user_instructions", "title", "url", "text", "result", "output_str")
"""Where the kinds of content that have no `parts` keep their text."""
_ENDINGS = {"interrupted": Status.STOPPED, "max_tokens": Status.LIMIT}


class _Author(Struct):
    role: str
    name: str | None = None


class _Said(Struct):
    author: _Author
    content: Json | None = None
    create_time: Any = None
    recipient: str | None = None
    metadata: Json | None = None


class _Node(Struct):
    parent: str | None = None
    message: _Said | None = None


def read_chat(fields: Fields, album: Album) -> Incoming:
    incoming = openai.read_head(fields, album)
    incoming.describe(pinned=bool(fields.rest.get("is_starred") or fields.rest.get("pinned_time")))
    nodes = {}
    for key, item in fields.take("mapping", Json, Json()).items():
        with within(f"Node {key[:40]}"):
            nodes[key] = validated(item, _Node)
    parents = {key: node.parent for key, node in nodes.items()}
    inner = set(parents.values())
    # A thought is a node of its own. It is carried down to the reply that follows it, on each branch.
    reached: dict[str | None, tuple[int | None, str]] = {}
    for key in parents_first(parents):
        parent, thought = reached.get(parents[key], (None, ""))
        with within(f"Node {key[:40]}"):
            message = _message(incoming, said, parent) if (said := nodes[key].message) else None
        if message and message.role == "assistant":
            thought = "\n\n".join(filter(None, (thought, message.thought)))
            if message.content or message.extra:
                parent, thought = incoming.add(parent, dataclasses.replace(message, thought=thought)), ""
            message = None
        if thought and (message or key not in inner):
            parent, thought = incoming.add(parent, Message(role="assistant", thought=thought)), ""
        reached[key] = incoming.say(parent, message) if message else parent, thought
    incoming.choose(reached.get(fields.take("current_node", str, ""), (None, ""))[0])
    return incoming


def _named(part: Any, files: list[Json]) -> Any:
    """A picture's part only points to it. Its name is among the message's files."""
    if not isinstance(part, dict):
        return part
    file_id = str(part.get("asset_pointer")).rpartition("/")[2]
    return part | next(({"name": file.get("name")} for file in files if file.get("id") == file_id), {})


def _message(incoming: Incoming, said: _Said, parent: int | None) -> Message | None:
    """None for a node that says nothing."""
    content, metadata, role = Fields(said.content or {}), Fields(said.metadata or {}), said.author.role
    kind = content.take("content_type", str, "text")
    parts = content.take("parts", list[str | Json | None], list[Any]())
    files = metadata.find(list[Json], "attachments") or []
    parts = [*(_named(part, files) for part in parts), *(content.find(str, name) for name in _TEXTS)]
    pictures: list[AttachedPicture] = []
    takes_pictures = role not in ("system", "assistant")
    text = openai.read_content(incoming, list(filter(None, parts)), pictures if takes_pictures else None)[0]
    steps = map(Fields, content.take("thoughts", list, list[Any]()))
    thought = "\n\n".join(step.find(str, "content", "summary") or "" for step in steps)
    if kind != "reasoning_recap":  # "Thought for 5 seconds"
        content.report(incoming, frozenset({"language", "source_analysis_msg_id", "domain", "tether_id", "name"}))
    has_pointers = any(isinstance(part, dict) for part in parts)
    for file in files:  # Pictures are among the parts too.
        incoming.left_out[NOT_TEXT] += not (str(file.get("mime_type")).startswith("image/") and has_pointers)
    incoming.left_out[CITATIONS] += len(metadata.find(list, "citations") or ())
    for reference in map(Fields, metadata.find(list[Json], "content_references") or ()):
        # A citation stands in the text as a code between private characters; `alt` is its link in Markdown.
        if (code := reference.find(str, "matched_text") or "").startswith("\ue200") and code in text:
            text = text.replace(code, link := reference.find(str, "alt") or "")
            incoming.left_out[CITATIONS] += not link
    if kind == "user_editable_context":
        incoming.instruct(text)
        return None
    if not (text or thought or pictures or (role == "user" and any(parts))):
        return None
    extra: Json = {}
    if role == "assistant" and text and said.recipient not in (None, "all"):
        text, extra = "", {"tool_calls": [tool_call(f"call{len(incoming.tree):05}", said.recipient, {"input": text})]}
    elif role not in ("system", "user", "assistant"):
        calls = incoming.tree[parent - 1].extra.get("tool_calls", ()) if parent else ()
        role, extra = "tool", {"name": said.author.name or role} | ({"tool_call_id": calls[0]["id"]} if calls else {})
    return Message(
        role=role,
        content=text,
        thought=thought,
        pictures=tuple(pictures),
        status=_ENDINGS.get(str((metadata.find(Json, "finish_details") or {}).get("type")), Status.DONE),
        model=(role == "assistant" and metadata.find(str, "model_slug")) or "",
        created=to_seconds(said.create_time) or 0.0,
        extra=extra,
    )
