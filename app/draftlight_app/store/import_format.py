"""Reads one chat of an import file: from Draftlight's own export, or an OpenAI-style list of messages."""

import dataclasses
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from draftlight import DraftlightError, settings_from_json, trace_from_json
from draftlight_app.store.exporting import branch_json
from draftlight_app.store.packing import Packer
from draftlight_app.store.records import Attachment, Chat, Message, Status, Unsent, prompt_message
from draftlight_app.store.rows import LATEST, title_from

T = TypeVar("T")

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "human": "user", "model": "assistant", "ai": "assistant", "function": "tool"},
}
_EXTRA = {"name": str, "tool_call_id": str, "tool_calls": list}
_NOUNS = {str: "text", list: "a list", dict: "an object", bool: "true or false", int: "a whole number"}


@dataclass
class Incoming:
    """A chat that is ready to be stored. Its messages are numbered from 1."""

    chat: Chat
    tree: list[Message] = field(default_factory=list)
    traces: dict[int, bytes] = field(default_factory=dict)
    unsent: Unsent = field(default_factory=Unsent)
    left_out: int = 0
    """Pictures and other parts of messages that are not text."""


def read_chat(data: object, now: float) -> Incoming:
    fields = {"messages": data} if isinstance(data, list) else data
    if not isinstance(fields, dict) or not ("messages" in fields or "tree" in fields):
        raise DraftlightError('It has no "messages" list.')
    own = "tree" in fields  # Other programs give `id` and `settings` meanings of their own.
    created = _time(fields, "created", now)
    settings = fields.get("settings") if own else None
    incoming = Incoming(
        Chat(
            uid=_get(fields, "id", "") if own else "",
            title=_get(fields, "title", ""),
            pinned=_get(fields, "pinned", False),
            system_prompt=_get(fields, "system_prompt", "") or _text(fields.get("system"))[0],
            settings=None if settings is None else settings_from_json(settings),
            created=created,
            updated=_time(fields, "updated", created),
        )
    )
    if own:
        unsent = _get(fields, "unsent", dict[str, Any]())
        incoming.unsent = Unsent(_get(unsent, "text", ""), _attachments(unsent))
        _read_tree(incoming, _get(fields, "tree", list[Any]()))
    if "messages" in fields and not (own and fields["messages"] == branch_json(incoming.chat, incoming.tree)):
        _read_branch(incoming, _get(fields, "messages", list[Any]()))
    if not own and not incoming.tree and not incoming.chat.system_prompt and not incoming.chat.title:
        raise DraftlightError('Its "messages" list is empty.')
    if not own:
        first = next((message.content for message in incoming.tree if message.role == "user"), "")
        title = " ".join(incoming.chat.title.replace("\0", "").split()) or title_from(first) or "Imported chat"
        incoming.chat = dataclasses.replace(incoming.chat, title=title)
    return incoming


def _read_tree(incoming: Incoming, nodes: list[Any]) -> None:
    numbers: dict[int, int] = {}
    for number, node in enumerate(nodes, 1):
        try:
            message = _message(incoming, node)
            parent = None if node.get("parent") is None else _get(node, "parent", 0)
            if parent is not None and parent not in numbers:
                raise DraftlightError(f"Its parent {parent} is not among the messages before it.")
            if (own_id := _get(node, "id", number)) in numbers:
                raise DraftlightError(f"Its id {own_id} is used twice.")
            numbers[own_id] = number
            if (status := _get(node, "status", "done")) not in list(Status):
                raise _wrong("status", f"one of {', '.join(Status)}", status)
            if not 0 <= (chosen := _get(node, "chosen", 0)) < 2**31:
                raise _wrong("chosen", "a small whole number", chosen)
            # A trace that no longer spells its message, after an edit of the file, would colour the wrong text.
            if node.get("trace") is not None and (trace := trace_from_json(node["trace"])).text == message.content:
                incoming.traces[number] = Packer().trace(trace)
            message = dataclasses.replace(
                message,
                id=number,
                parent_id=None if parent is None else numbers[parent],
                chosen=chosen,
                status=Status.INTERRUPTED if status == Status.STREAMING else Status(status),
                error=_get(node, "error", ""),
                model=_get(node, "model", ""),
                attachments=_attachments(node),
                created=_time(node, "created", incoming.chat.created),
            )
        except DraftlightError as error:
            raise DraftlightError(f"Entry {number} of its tree: {error}") from None
        incoming.tree.append(message)


def _read_branch(incoming: Incoming, items: list[Any]) -> None:
    """Make these messages the current branch. Where they differ from the tree, both are kept."""
    tree, parent = incoming.tree, None
    children: dict[int | None, list[Message]] = {}
    for message in tree:
        children.setdefault(message.parent_id, []).append(message)
    for number, item in enumerate(items, 1):
        try:
            message = _message(incoming, item)
        except DraftlightError as error:
            raise DraftlightError(f"Message {number}: {error}") from None
        if number == 1 and message.role == "system":
            incoming.chat = dataclasses.replace(incoming.chat, system_prompt=message.content)
            continue
        siblings = sorted(children.get(parent, []), key=lambda sibling: (sibling.chosen, sibling.id), reverse=True)
        same = next((other for other in siblings if prompt_message(other) == prompt_message(message)), None)
        if same is None:
            same = dataclasses.replace(message, id=len(tree) + 1, parent_id=parent, created=incoming.chat.created)
            tree.append(same)
        if siblings and same is not siblings[0]:
            tree[same.id - 1] = dataclasses.replace(same, chosen=siblings[0].chosen + 1)
        parent = same.id


def _message(incoming: Incoming, fields: object) -> Message:
    if not isinstance(fields, dict):
        raise DraftlightError(f'It must be an object with "role" and "content", not {reprlib.repr(fields)}.')
    role = _ROLES.get(_get(fields, "role", "").strip().lower())
    if role is None:
        raise _wrong("role", "system, user, assistant or tool", fields.get("role"))
    extra = {name: value for name, kind in _EXTRA.items() if (value := _get(fields, name, kind()))}
    if "content" not in fields and "tool_calls" not in extra:
        raise _wrong("content", "text", None)
    content, left_out = _text(fields.get("content"))
    incoming.left_out += left_out
    thought = _get(fields, "thought", "") or _get(fields, "reasoning_content", "")
    return Message(role=role, content=content, thought=thought, extra=extra)


def _text(content: object) -> tuple[str, int]:
    """The text of a content, and how many of its parts are not text."""
    if content is None or isinstance(content, str):
        return content or "", 0
    if not isinstance(content, list) or not all(isinstance(part, dict | str) for part in content):
        raise _wrong("content", "text or a list of parts", content)
    parts = [part if isinstance(part, str) else part.get("text") for part in content]
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts), len(parts) - len(texts)


def _attachments(fields: Mapping[str, Any]) -> tuple[Attachment, ...]:
    files = _get(fields, "attachments", list[Any]())
    if not all(isinstance(file, dict) for file in files):
        raise _wrong("attachments", "a list of objects", files)
    return tuple(
        Attachment(_get(file, "name", ""), _get(file, "text", ""), _get(file, "encoding", "")) for file in files
    )


def _time(fields: Mapping[str, Any], name: str, default: float) -> float:
    """An ISO 8601 date, or seconds or milliseconds since 1970."""
    value = fields.get(name)
    if value is None or value == "":
        return default
    try:
        seconds = datetime.fromisoformat(value).timestamp() if isinstance(value, str) else float(value)
    except (ValueError, TypeError, OverflowError, OSError):
        seconds = -1
    seconds = seconds / 1000 if seconds > LATEST and not isinstance(value, str) else seconds
    if not 0 <= seconds <= LATEST:
        raise _wrong(name, "a date like 2026-01-31T12:00:00Z", value)
    return seconds


def _get(fields: Mapping[str, Any], name: str, default: T) -> T:
    value = fields.get(name)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise _wrong(name, _NOUNS[type(default)], value)
    return value


def _wrong(name: str, expected: str, value: object) -> DraftlightError:
    found = "but it is missing" if value is None else f"not {reprlib.repr(value)}"
    return DraftlightError(f'"{name}" must be {expected}, {found}.')
