"""Chats as JSON, which `importing` takes back whole, and as Markdown for people."""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from draftlight import settings_to_json, trace_to_json
from draftlight.internal import PictureError
from draftlight_app.store.chats import Store
from draftlight_app.store.files import write_file
from draftlight_app.store.pictures import AttachedPicture, Content
from draftlight_app.store.records import NEXT, Attachment, Chat, Message, Status, Unsent, current_branch, prompt_message
from draftlight_app.store.steps import step_messages, steps_to_json

Format = Literal["markdown", "json"]

FORMAT, VERSION = "draftlight-chats", 1
# One chat a line follows this, so that neither writer nor reader needs all of them in memory.
OPENING = f'{{"format": "{FORMAT}", "version": {VERSION}, "chats": ['
PICTURES = '], "pictures": ['
"""Ends the chats. One data URL a line follows it."""
_MOST_INLINE = 48 * 2**20
"""Bytes of the pictures in a chat's `messages`. With more, an import would refuse the chat's line as too long."""


def export_chats(
    store: Store, path: str | os.PathLike[str], format: Format, chat_ids: Sequence[int] | None = None
) -> int:
    """Write these chats, or all. Returns how many."""
    chats = store.chats() if chat_ids is None else [chat for id_ in chat_ids if (chat := store.chat(id_))]
    write_file(Path(path), export_text(store, chats, format, everything=chat_ids is None))
    return len(chats)


def export_text(store: Store, chats: Sequence[Chat], format: Format, everything: bool = False) -> Iterator[str]:
    """With `everything`, JSON also lists the folders, so that the empty ones are kept."""
    if format == "markdown":
        from draftlight_app.store.markdown import chat_markdown  # Its parser is slow to import.

        for number, chat in enumerate(chats):
            yield "\n---\n\n" * (number > 0) + chat_markdown(chat, store.branch(chat.id))
        return
    folders = [folder.name for folder in store.folders()] if everything else []
    pictures: dict[str, AttachedPicture] = {}
    yield OPENING
    for number, chat in enumerate(chats):
        # ASCII, so that it passes through any console or pipe unchanged.
        yield "," * (number > 0) + "\n" + json.dumps(_chat_json(store, chat, pictures))
    if pictures:
        yield f"\n{PICTURES}"
        for number, url in enumerate(_urls(store, pictures.values())):
            yield "," * (number > 0) + f'\n"{url}"'
    yield f'\n], "folders": {json.dumps(folders)}}}\n' if folders else "\n]}\n"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def branch_json(chat: Chat, tree: Sequence[Message]) -> list[dict[str, Any]]:
    """As OpenAI's API has it. Pictures are only named if they are too large together, or one of them is lost."""
    branch = current_branch(tree)
    with suppress(PictureError):
        sizes = itertools.accumulate(len(one.read()) for message in branch for one in message.all_pictures)
        if all(size <= _MOST_INLINE for size in sizes):
            return [message | {"content": _inline(message["content"])} for message in _messages(chat, branch)]
    return _messages(chat, [message.naming_pictures(lambda picture: picture.mention) for message in branch])


def _messages(chat: Chat, branch: Sequence[Message]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": chat.system_prompt}] if chat.system_prompt else []
    for message in branch:
        messages += step_messages(message.content, "", message.steps)
        if message.answer or not message.steps:
            messages.append(prompt_message(message))
    return messages


def _inline(content: Content) -> Content:
    if isinstance(content, str):
        return content
    return [{"type": "image_url", "image_url": {"url": p["image"].url}} if "image" in p else p for p in content]


def _urls(store: Store, pictures: Iterable[AttachedPicture]) -> Iterator[str]:
    for one in pictures:
        try:
            yield one.picture.url
        except PictureError:
            store.warn(f"The saved copy of {one.name} is missing or damaged, so the export only names it.")


def _chat_json(store: Store, chat: Chat, pictures: dict[str, AttachedPicture]) -> dict[str, Any]:
    """Its pictures are added to `pictures`, by digest."""
    tree, unsent = store.messages(chat.id), store.unsent(chat.id)
    held = [*(message.all_pictures for message in tree), *(typed.pictures for typed in unsent.values())]
    pictures |= {one.digest: one for one in itertools.chain(*held)}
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
            | _pictures_json(message.pictures)
            | ({"coverage": dataclasses.asdict(message.coverage)} if message.coverage else {})
            | ({"steps": steps_to_json(message.steps)} if message.steps else {})
            | ({"unsent": _unsent_json(unsent[message.id])} if message.id in unsent else {})
        )
    return {
        "id": chat.uid,
        "title": chat.title,
        "pinned": chat.pinned,
        **({"folder": chat.folder} if chat.folder else {}),
        **({"servers": list(chat.servers)} if chat.servers else {}),
        "created": timestamp(chat.created),
        "updated": timestamp(chat.updated),
        "system_prompt": chat.system_prompt,
        "settings": chat.settings and settings_to_json(chat.settings),
        "unsent": _unsent_json(unsent.get(NEXT, Unsent())),
        "messages": branch_json(chat, tree),
        "tree": nodes,
    }


def _unsent_json(unsent: Unsent) -> dict[str, Any]:
    return {"text": unsent.text, "attachments": _files_json(unsent.attachments)} | _pictures_json(unsent.pictures)


def _pictures_json(pictures: Sequence[AttachedPicture]) -> dict[str, Any]:
    return {"pictures": list(map(dataclasses.asdict, pictures))} if pictures else {}


def _files_json(files: Sequence[Attachment]) -> list[dict[str, Any]]:
    fields = map(dataclasses.asdict, files)
    return [{name: value for name, value in one.items() if value or name in ("name", "text")} for one in fields]
