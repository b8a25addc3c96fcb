"""Chats as JSON, which `importing` takes back whole, and as Markdown for people."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from draftlight import settings_to_json, trace_to_json
from draftlight_app.store.chats import Store
from draftlight_app.store.files import write_file
from draftlight_app.store.records import Attachment, Chat, Message, Status, current_branch, prompt_message

Format = Literal["markdown", "json"]

FORMAT, VERSION = "draftlight-chats", 1
# One chat a line stands between these two, so that neither writer nor reader needs all of them in memory.
OPENING, CLOSING = f'{{"format": "{FORMAT}", "version": {VERSION}, "chats": [', "]}"


def export_chats(
    store: Store, path: str | os.PathLike[str], format: Format, chat_ids: Sequence[int] | None = None
) -> int:
    """Write these chats, or all. Returns how many."""
    chats = store.chats() if chat_ids is None else [chat for id_ in chat_ids if (chat := store.chat(id_))]
    write_file(Path(path), export_text(store, chats, format))
    return len(chats)


def export_text(store: Store, chats: Sequence[Chat], format: Format) -> Iterator[str]:
    if format == "markdown":
        for number, chat in enumerate(chats):
            yield "\n---\n\n" * (number > 0) + _markdown(chat, store.branch(chat.id))
        return
    yield OPENING
    for number, chat in enumerate(chats):
        # ASCII, so that it passes through any console or pipe unchanged.
        yield "," * (number > 0) + "\n" + json.dumps(_chat_json(store, chat))
    yield f"\n{CLOSING}\n"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def branch_json(chat: Chat, tree: Sequence[Message]) -> list[dict[str, Any]]:
    system = [{"role": "system", "content": chat.system_prompt}] if chat.system_prompt else []
    return system + [prompt_message(message) for message in current_branch(tree)]


def _chat_json(store: Store, chat: Chat) -> dict[str, Any]:
    tree, unsent = store.messages(chat.id), store.unsent(chat.id)
    numbers: dict[int | None, int] = {message.id: number for number, message in enumerate(tree, 1)}
    nodes = []
    for message in tree:
        trace = store.trace(message.id) if message.has_trace else None
        status = message.status
        if status is Status.STREAMING:  # The copy will not go on, and its trace may be a moment ahead of its text.
            status = Status.INTERRUPTED
            trace = trace if trace and trace.text == message.content else None
        nodes.append(
            {
                "id": numbers[message.id],
                "parent": numbers.get(message.parent_id),
                "chosen": message.chosen,
                "role": message.role,
                "content": message.content,
                **message.extra,
                "thought": message.thought,
                "attachments": _files_json(message.attachments),
                "status": status.value,
                "error": message.error,
                "model": message.model,
                "created": timestamp(message.created),
                "trace": trace and trace_to_json(trace),
            }
        )
    return {
        "id": chat.uid,
        "title": chat.title,
        "pinned": chat.pinned,
        "created": timestamp(chat.created),
        "updated": timestamp(chat.updated),
        "system_prompt": chat.system_prompt,
        "settings": chat.settings and settings_to_json(chat.settings),
        "unsent": {"text": unsent.text, "attachments": _files_json(unsent.attachments)},
        "messages": branch_json(chat, tree),
        "tree": nodes,
    }


def _files_json(files: Sequence[Attachment]) -> list[dict[str, str]]:
    return [{"name": f.name, "text": f.text} | ({"encoding": f.encoding} if f.encoding else {}) for f in files]


def _markdown(chat: Chat, branch: Sequence[Message]) -> str:
    blocks = [f"# {_literal(chat.title) or 'Untitled'}", f"{datetime.fromtimestamp(chat.created):%Y-%m-%d %H:%M}"]
    if chat.system_prompt:
        blocks += ["## System", _closed(chat.system_prompt)]
    for message in branch:
        blocks.append(f"## {message.role.capitalize()}" + (f" ({_literal(message.model)})" if message.model else ""))
        for file in message.attachments:
            blocks += [f"Attached: {_literal(file.name)}", _fenced(file.text)]
        if message.thought.strip():
            blocks.append("\n".join(f"> {line}".rstrip() for line in _closed(message.thought.strip()).split("\n")))
        blocks.append(_closed(message.content))
        if "tool_calls" in message.extra:
            blocks.append(_fenced(json.dumps(message.extra["tool_calls"], ensure_ascii=False, indent=2)))
        if message.status is not Status.DONE:
            blocks.append(f"*{_literal(_ENDINGS[message.status] + ' ' + message.error)}*")
    return "\n\n".join(block for block in blocks if block) + "\n"


_ENDINGS = {
    Status.STREAMING: "The reply was still being written.",
    Status.STOPPED: "The reply was stopped.",
    Status.LIMIT: "The reply reached its limit.",
    Status.INTERRUPTED: "The reply was interrupted.",
    Status.FAILED: "The reply failed.",
}


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&~$]", r"\\\g<0>", " ".join(text.split()))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _closed(text: str) -> str:
    """A reply that was cut off inside a code block would turn the rest of the file into code."""
    from markdown_it import MarkdownIt

    text = text.rstrip()
    if "```" not in text and "~~~" not in text:
        return text
    last = MarkdownIt().parse(f"{text}\n\n.")[-1]
    return f"{text}\n{last.markup}" if last.type == "fence" else text
