"""Takes chats from a JSON, JSON Lines or zip file. The whole file is checked before anything is stored."""

import dataclasses
import functools
import hashlib
import json
import os
import re
import sqlite3
import time
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from draftlight import DraftlightError, validated
from draftlight.internal import PictureError
from draftlight_app.store import folders, rows, unsent
from draftlight_app.store.chats import Store
from draftlight_app.store.exporting import FORMAT, OPENING, PICTURES, VERSION
from draftlight_app.store.files import read_file
from draftlight_app.store.imports import chatgpt, claude, lm_studio, open_webui, openai, own
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.archives import MAX_BYTES, chat_files
from draftlight_app.store.imports.incoming import Fields, Incoming, within
from draftlight_app.store.records import NEXT, Chat, Message, StoreError
from draftlight_app.store.text import decode_text, special_letters

_BATCH = 20  # Chats in a transaction: few enough that the window can save in between.
_MOST_KINDS = 8
_SPACE = re.compile(r"\s*")


@dataclass
class Imported:
    chat_ids: tuple[int, ...] = ()
    skipped: int = 0
    """Chats that the store already holds."""
    left_out: Counter[str] = field(default_factory=Counter)
    """What the file holds and a chat of ours cannot, by kind."""
    encoding: str = ""
    """As in `Decoded`."""
    sample: str = ""
    """Its special letters, as that encoding reads them."""
    folders: list[str] = field(default_factory=list)

    def __add__(self, other: "Imported") -> "Imported":
        return Imported(self.chat_ids + other.chat_ids, self.skipped + other.skipped, self.left_out + other.left_out)

    @property
    def summary(self) -> str:
        count, kinds = len(self.chat_ids), [f"{kind}: {n:,}" for kind, n in self.left_out.most_common(_MOST_KINDS)]
        kinds += [f"other kinds: {len(self.left_out) - _MOST_KINDS:,}"] * (len(self.left_out) > _MOST_KINDS)
        return (
            f"Imported {count:,} chat{'s' * (count != 1)}."
            + f" Skipped {self.skipped:,} that you already have." * bool(self.skipped)
            + f" Left out {'; '.join(kinds)}." * bool(kinds)
        )


def import_chats(store: Store, path: str | os.PathLike[str], encoding: str | None = None) -> Imported:
    """Never replaces a chat, and never adds one twice: so a repeat completes an import that was cut short."""
    file, result = Path(path), Imported()
    album = Album(store.pictures, file)
    try:
        try:
            chats = _read_chats(_exported_lines(file, result, album), album)
        except (ValueError, OSError, RecursionError):  # Not laid out as an export is, so read it as any other JSON.
            chats = _read_chats(_found(file, encoding, result, album), album)
    except DraftlightError as error:
        raise DraftlightError(f"Cannot import {file.name}. {error}") from None
    for chat in chats:
        result.left_out += chat.left_out
    chats.reverse()  # A file lists the top of the sidebar first, and among equal dates the last one stored is on top.
    added: list[int] = []
    try:
        store.database.write(lambda connection: [folders.ensure(connection, name) for name in result.folders])
        for start in range(0, len(chats), _BATCH):
            added += store.database.write(functools.partial(_insert_all, chats=chats[start : start + _BATCH]))
    except StoreError as error:
        done = f"Only {len(added):,} of {len(chats):,} chats were imported; importing the file again adds the rest."
        raise StoreError(f"{done} {error}") from error
    store.database.sync()
    return dataclasses.replace(result, chat_ids=tuple(reversed(added)), skipped=len(chats) - len(added))


def _exported_lines(path: Path, result: Imported, album: Album) -> Iterator[object]:
    if not path.is_file():  # A pipe cannot be read a second time.
        raise ValueError
    with path.open("rb") as file:
        if file.readline(200).strip() != OPENING.encode():
            raise ValueError
        first, chats = file.tell(), 0
        while (line := _line(file)) and not line.startswith(b"]"):
            chats += 1
        if line == PICTURES.encode():  # They follow the chats that name them.
            while not (line := _line(file)).startswith(b"]"):
                _take_pictures(album, [json.loads(line.removesuffix(b","))])
        rest = json.loads(OPENING.encode() + line + file.read(MAX_BYTES))
        others = _chats_in(rest, result, album)
        file.seek(first)
        yield from (json.loads(_line(file).removesuffix(b",")) for _ in range(chats))
        yield from others


def _line(file: BinaryIO) -> bytes:
    return file.readline(MAX_BYTES).strip()


def _take_pictures(album: Album, urls: list[object]) -> None:
    for url in urls:
        with suppress(PictureError):  # The message that names it reports it.
            album.take(str(url), "")


def _found(path: Path, encoding: str | None, result: Imported, album: Album) -> Iterator[object]:
    def chats_in(data: bytes) -> list[object]:
        text, used = decode_text(data, "It", encoding)
        if used and not result.encoding:
            result.encoding, result.sample = used, special_letters(text)
        return _parse(text, result, album)

    if path.suffix.lower() != ".zip" and not (path.is_file() and zipfile.is_zipfile(path)):
        yield from chats_in(read_file(path, MAX_BYTES, "an import"))
        return
    for place, data in chat_files(path, result.left_out, album):
        with within(place):
            chats = chats_in(data)
        yield from chats


def _parse(text: str, result: Imported, album: Album) -> list[object]:
    decoder, documents, place = json.JSONDecoder(strict=False), [], 0
    try:
        while (space := _SPACE.match(text, place)) and space.end() < len(text):
            document, place = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 15, 0) : error.pos + 15]
        cause = f"It is not valid JSON at line {error.lineno}, column {error.colno}, near {near!r}."
        raise DraftlightError(f"{cause} Only JSON, JSON Lines and zip files of them can be imported.") from None
    except (ValueError, RecursionError):
        raise DraftlightError("Its JSON is nested too deeply, or holds a number that is too long.") from None
    if not documents:
        raise DraftlightError("It is empty.")
    if all(map(_is_message, documents)):
        return [documents]
    return [chat for document in documents for chat in _chats_in(document, result, album)]


def _chats_in(document: object, result: Imported, album: Album) -> list[object]:
    match document:
        case {"format": str(name), "pictures": list(urls)} if name == FORMAT:
            _take_pictures(album, urls)
    match document:
        case {"format": str(name), "version": int(version)} if name == FORMAT and version > VERSION:
            raise DraftlightError(f"It was exported by a newer Draftlight (format {version}). Update Draftlight.")
        case {"format": str(name), "chats": list(chats), "folders": names} if name == FORMAT:
            result.folders += map(folders.checked, validated(names, list[str], '"folders"'))
            return chats
        case {"chats": list(chats)}:
            return chats
        case [first, *_] if not _is_message(first):
            return list(document)
    return [document]


def _is_message(data: object) -> bool:
    return isinstance(data, dict) and "messages" not in data and ("role" in data or "content" in data)


def _read_chats(found: Iterable[object], album: Album) -> list[Incoming]:
    chats, seen, now = [], Counter[str](), time.time()
    for number, data in enumerate(found, 1):
        try:
            incoming = _read_chat(data, album)
        except DraftlightError as error:
            raise DraftlightError(f"Chat {number}: {error} Nothing was imported.") from None
        chat = incoming.chat
        if not chat.uid:
            first = next((one.content or one.heading for one in incoming.tree if one.role == "user"), "")
            title = " ".join(chat.title.replace("\0", "").split()) or rows.title_from(first) or "Imported chat"
            seen[digest := _digest(chat.created, _fingerprint(chat, incoming.tree))] += 1
            incoming.describe(title=title, uid=_digest(digest, seen[digest]))
            incoming.named_by_content = True
        dates = [message.created for message in incoming.tree if message.created]
        created = chat.created or min(dates, default=chat.updated or now)
        incoming.describe(created=created, updated=chat.updated or max([created, *dates]))
        chats.append(incoming)
    return chats


def _read_chat(data: object, album: Album) -> Incoming:
    fields = Fields({"messages": data} if isinstance(data, list) else data)
    match fields.rest:
        case {"tree": _}:
            return own.read_chat(fields, album)
        case {"mapping": _}:
            return chatgpt.read_chat(fields, album)
        case {"chat_messages": _}:
            return claude.read_chat(fields, album)
        case {"messages": [{"versions": _}, *_]} | {"messages": [], "clientInput": _}:
            return lm_studio.read_chat(fields, album)
        case {"chat": dict()} | {"history": {"messages": dict()}} | {"params": dict(), "messages": list()}:
            return open_webui.read_chat(fields, album)
    return openai.read_chat(fields, album)


def _insert_all(connection: sqlite3.Connection, chats: list[Incoming]) -> list[int]:
    return [chat_id for incoming in chats if (chat_id := _insert(connection, incoming)) is not None]


def _insert(connection: sqlite3.Connection, incoming: Incoming) -> int | None:
    uid, fingerprint = incoming.chat.uid, _fingerprint(incoming.chat, incoming.tree)
    while row := connection.execute("SELECT * FROM chats WHERE uid = ?", [uid]).fetchone():
        stored = _fingerprint(rows.to_chat(row), rows.read_messages(connection, row["id"]))
        if incoming.named_by_content or stored == fingerprint:
            connection.execute("UPDATE chats SET deleted_by = NULL WHERE id = ?", [row["id"]])
            return row["id"] if row["deleted_by"] else None
        uid = _digest(uid, fingerprint)  # The same name for the same copy, so that a second import finds it.
    chat = rows.insert_chat(connection, dataclasses.replace(incoming.chat, uid=uid))
    ids: dict[int | None, int] = {}
    for message in incoming.tree:
        parent, created = ids.get(message.parent_id), message.created or chat.created
        placed = dataclasses.replace(message, id=0, chat_id=chat.id, parent_id=parent, created=created)
        ids[message.id] = rows.insert_message(connection, placed, trace=incoming.traces.get(message.id, b""))
    for number, typed in incoming.unsent.items():
        unsent.write(connection, chat.id, ids.get(number, NEXT), typed)
    return chat.id


def _fingerprint(chat: Chat, tree: list[Message]) -> object:
    numbers: dict[int | None, int] = {message.id: number for number, message in enumerate(tree)}
    said = [
        (numbers.get(m.parent_id), m.role, m.content, m.thought, m.attachments, m.extra, *m.steps, *m.pictures)
        for m in tree
    ]
    return chat.title, chat.system_prompt, said


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
