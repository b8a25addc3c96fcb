"""Takes chats from a JSON or JSON Lines file. The whole file is checked before anything is stored."""

import dataclasses
import functools
import hashlib
import json
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from draftlight import DraftlightError
from draftlight_app.store import rows
from draftlight_app.store.chats import Store
from draftlight_app.store.exporting import CLOSING, FORMAT, OPENING, VERSION
from draftlight_app.store.files import read_file
from draftlight_app.store.import_format import Incoming, read_chat
from draftlight_app.store.records import Chat, Message, StoreError
from draftlight_app.store.text import decode_text

MAX_BYTES = 256 * 2**20
"""For a file, or for one chat of an export as Draftlight wrote it."""
_BATCH = 20  # Chats in a transaction: few enough that the window can save in between.
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Imported:
    chat_ids: tuple[int, ...]
    skipped: int
    """Exported chats that the store already holds unchanged."""
    left_out: int
    """Parts of messages that are not text."""

    @property
    def summary(self) -> str:
        count = len(self.chat_ids)
        return (
            f"Imported {count:,} chat{'s' * (count != 1)}."
            + f" Skipped {self.skipped:,} that you already have." * bool(self.skipped)
            + f" Left out pictures or other parts that are not text: {self.left_out:,}." * bool(self.left_out)
        )


def import_chats(store: Store, path: str | os.PathLike[str]) -> Imported:
    """Never replaces a chat: one that differs from its namesake in the store is added beside it."""
    chats = _read(Path(path))
    chats.reverse()  # A file lists the top of the sidebar first, and among equal dates the last one stored is on top.
    added: list[int] = []
    try:
        for start in range(0, len(chats), _BATCH):
            added += store.database.write(functools.partial(_insert_all, chats=chats[start : start + _BATCH]))
    except StoreError as error:
        raise StoreError(f"Only {len(added):,} of {len(chats):,} chats were imported. {error}") from error
    store.database.sync()
    return Imported(tuple(reversed(added)), len(chats) - len(added), sum(chat.left_out for chat in chats))


def _read(path: Path) -> list[Incoming]:
    try:
        return _read_chats(_exported_lines(path), path)
    except (ValueError, OSError, RecursionError):  # Not laid out as an export is, so read it as any other JSON.
        text = decode_text(read_file(path, MAX_BYTES, "an import"), path.name).text
    try:
        documents = list(_documents(text))
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 15, 0) : error.pos + 15]
        cause = f"It is not valid JSON at line {error.lineno}, column {error.colno}, near {near!r}."
        raise _refusal(path, f"{cause} Only JSON and JSON Lines can be imported.") from None
    except (ValueError, RecursionError):
        raise _refusal(path, "Its JSON is nested too deeply, or holds a number that is too long.") from None
    if not documents:
        raise _refusal(path, "It is empty.")
    found = [documents] if all(map(_is_message, documents)) else [c for d in documents for c in _chats_in(d, path)]
    return _read_chats(found, path)


def _read_chats(found: Iterable[object], path: Path) -> list[Incoming]:
    chats, now = [], time.time()
    for number, data in enumerate(found, 1):
        try:
            chats.append(read_chat(data, now))
        except DraftlightError as error:
            raise _refusal(path, f"Chat {number}: {error} Nothing was imported.") from None
    return chats


def _exported_lines(path: Path) -> Iterator[object]:
    if not path.is_file():  # A pipe cannot be read a second time.
        raise ValueError
    with path.open("rb") as file:
        if file.readline(200).strip() != OPENING.encode():
            raise ValueError
        while (line := file.readline(MAX_BYTES).strip()) != CLOSING.encode():
            yield json.loads(line.removesuffix(b","))
        if file.read(200).strip():
            raise ValueError


def _documents(text: str) -> Iterator[object]:
    decoder, place = json.JSONDecoder(strict=False), 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        document, place = decoder.raw_decode(text, space.end())
        yield document


def _chats_in(document: object, path: Path) -> list[object]:
    match document:
        case {"format": str(name), "version": int(version)} if name == FORMAT and version > VERSION:
            raise _refusal(path, f"It was exported by a newer Draftlight (format {version}). Update Draftlight.")
        case {"chats": list(chats)}:
            return chats
        case [first, *_] if not _is_message(first):
            return list(document)
    return [document]


def _is_message(data: object) -> bool:
    return isinstance(data, dict) and "messages" not in data and ("role" in data or "content" in data)


def _refusal(path: Path, cause: str) -> DraftlightError:
    return DraftlightError(f"Cannot import {path.name}. {cause}")


def _insert_all(connection: sqlite3.Connection, chats: list[Incoming]) -> list[int]:
    return [chat_id for incoming in chats if (chat_id := _insert(connection, incoming)) is not None]


def _insert(connection: sqlite3.Connection, incoming: Incoming) -> int | None:
    uid, fingerprint = incoming.chat.uid, _fingerprint(incoming.chat, incoming.tree)
    while uid and (row := connection.execute("SELECT * FROM chats WHERE uid = ?", [uid]).fetchone()):
        if fingerprint == _fingerprint(rows.to_chat(row), rows.read_messages(connection, row["id"])):
            connection.execute("UPDATE chats SET deleted_by = NULL WHERE id = ?", [row["id"]])
            return row["id"] if row["deleted_by"] else None
        # The same name for the same copy, so that a second import finds it.
        uid = hashlib.sha256(ascii((uid, fingerprint)).encode()).hexdigest()[:32]
    chat = rows.insert_chat(connection, dataclasses.replace(incoming.chat, uid=uid))
    ids: dict[int | None, int] = {}
    for message in incoming.tree:
        placed = dataclasses.replace(message, id=0, chat_id=chat.id, parent_id=ids.get(message.parent_id))
        ids[message.id] = rows.insert_message(connection, placed, trace=incoming.traces.get(message.id, b""))
    rows.write_unsent(connection, chat.id, incoming.unsent)
    return chat.id


def _fingerprint(chat: Chat, tree: list[Message]) -> object:
    numbers: dict[int | None, int] = {message.id: number for number, message in enumerate(tree)}
    said = [(numbers.get(m.parent_id), m.role, m.content, m.thought, m.attachments, m.extra) for m in tree]
    return chat.title, chat.system_prompt, said
