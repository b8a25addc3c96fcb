"""Records to rows and back. Each function runs inside its caller's transaction."""

import dataclasses
import json
import logging
import sqlite3
import textwrap
import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from draftlight import DraftlightError, Settings, settings_from_json, settings_to_json, validated
from draftlight_app.store import folders, schema, search
from draftlight_app.store.coverage import Coverage
from draftlight_app.store.pictures import pictures_column, read_pictures
from draftlight_app.store.records import Attachment, Chat, Message, Status
from draftlight_app.store.steps import Step, read_steps, steps_to_json
from draftlight_app.store.text import whole_characters

T = TypeVar("T")
LATEST = 32_000_000_000
"""About the year 3000, past which Windows cannot show a date."""
_TITLE_LENGTH = 60
_log = logging.getLogger(__name__)


class _Connection(sqlite3.Connection):
    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        """SQLite refuses half a surrogate pair, which a clipboard or a file name can hold."""
        return super().execute(sql, [whole_characters(p) if isinstance(p, str) else p for p in parameters])


def connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, factory=_Connection)
    connection.row_factory = sqlite3.Row
    connection.text_factory = lambda data: data.decode(errors="replace")
    # Deleted rows are zeroed: for privacy, and so that recovery does not bring them back.
    for pragma in (f"page_size = {schema.PAGE_SIZE}", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def title_from(text: str) -> str:
    words = " ".join(text[:1000].split())
    short = textwrap.shorten(words, _TITLE_LENGTH, placeholder="…")
    return short if len(short) >= min(len(words), _TITLE_LENGTH // 2) else words[: _TITLE_LENGTH - 1] + "…"


def settings_column(settings: Settings | None) -> str | None:
    return json.dumps(settings_to_json(settings)) if settings else None


def to_chat(row: sqlite3.Row) -> Chat:
    try:
        settings = row["settings"] and settings_from_json(json.loads(row["settings"]))
    except (ValueError, DraftlightError):
        _log.warning("The settings of chat %d cannot be read", row["id"])
        settings = None
    fields = {name: row[name] for name in ("id", "uid", "title", "folder", "system_prompt")}
    fields |= {name: _time(row[name]) for name in ("created", "updated")}
    try:
        fields["servers"] = validated(json.loads(row["servers"]), tuple[str, ...])
    except (ValueError, DraftlightError):
        _log.warning("The servers of chat %d cannot be read", row["id"])
    return Chat(**fields, pinned=bool(row["pinned"]), settings=settings or None)


def read_chat(connection: sqlite3.Connection, chat_id: int) -> Chat | None:
    row = connection.execute("SELECT * FROM chats WHERE id = ? AND deleted_by IS NULL", [chat_id]).fetchone()
    return to_chat(row) if row else None


def insert_chat(connection: sqlite3.Connection, chat: Chat) -> Chat:
    uid, folder = chat.uid or uuid.uuid4().hex, folders.ensure(connection, chat.folder)
    cursor = connection.execute(
        "INSERT INTO chats VALUES (?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?)",
        [
            *(chat.id or None, uid, chat.title, chat.pinned, chat.created, chat.updated),
            *(settings_column(chat.settings), chat.system_prompt, folder, json.dumps(chat.servers)),
        ],
    )
    chat = dataclasses.replace(chat, id=cursor.lastrowid or 0, uid=uid, folder=folder)
    search.index_title(connection, chat.id, chat.title)
    return chat


def set_title(connection: sqlite3.Connection, chat_id: int, title: str) -> None:
    if connection.execute("UPDATE chats SET title = ? WHERE id = ?", [title, chat_id]).rowcount:
        search.index_title(connection, chat_id, title)


def insert_message(
    connection: sqlite3.Connection, message: Message, writer: str | None = None, trace: bytes = b""
) -> int:
    """An id of 0 stands for a new one. `trace` is packed."""
    extra = json.dumps(dict(message.extra)) if message.extra else None
    cursor = connection.execute(
        "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            *(message.id or None, message.chat_id, message.parent_id, message.chosen),
            *(message.role, message.status.value, writer),
            *(message.created, message.model, message.error, extra, message.content, message.thought),
            *(_coverage_column(message.coverage), _steps_column(message.steps), pictures_column(message.pictures)),
        ],
    )
    message_id = cursor.lastrowid or 0
    for file in message.attachments:
        connection.execute(
            "INSERT INTO attachments VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            [message_id, file.name, file.text, file.encoding, json.dumps(file.pages), file.chosen, file.passages],
        )
    if trace:
        append_chunk(connection, message_id, trace, "", "")
    search.index_message(connection, message_id)
    return message_id


def read_messages(connection: sqlite3.Connection, chat_id: int, only: int | None = None) -> list[Message]:
    """A chat's messages, oldest first, so that a parent comes before its children."""
    where, key = ("chat", chat_id) if only is None else ("messages.id", only)
    children, files = defaultdict(list), defaultdict(list)
    for id_, parent in connection.execute("SELECT id, parent FROM messages WHERE chat = ? ORDER BY id", [chat_id]):
        children[parent].append(id_)
    for id_, name, text, encoding, pages, chosen, passages in connection.execute(
        f"""SELECT message, name, text, encoding, pages, chosen_pages, passages
        FROM messages JOIN attachments ON message = messages.id WHERE {where} = ? ORDER BY attachments.id""",
        [key],
    ):
        files[id_].append(
            Attachment(name, text, encoding, _typed(pages, tuple[int, ...]) or (), chosen, bool(passages))
        )
    messages = []
    for row in connection.execute(
        f"""SELECT *, EXISTS (SELECT 1 FROM chunks WHERE message = messages.id) AS has_trace FROM messages
        WHERE {where} = ? ORDER BY id""",
        [key],
    ).fetchall():
        chunks = _chunks(connection, row["id"]) if row["writer"] else []
        content = row["content"] + "".join(chunk["content"] for chunk in chunks)
        messages.append(
            Message(
                **{name: row[name] for name in ("id", "role", "error", "model", "chosen")},
                created=_time(row["created"]),
                chat_id=row["chat"],
                parent_id=row["parent"],
                content=content,
                thought=row["thought"] + "".join(chunk["thought"] for chunk in chunks),
                status=Status(row["status"]),
                attachments=tuple(files[row["id"]]),
                pictures=read_pictures(row["pictures"]),
                extra=json_or(row["extra"], {}),
                siblings=tuple(children[row["parent"]]),
                has_trace=bool(row["has_trace"]),
                coverage=_typed(row["coverage"], Coverage),
                steps=read_steps(row["steps"], content),
            )
        )
    return messages


def read_message(connection: sqlite3.Connection, message_id: int) -> Message | None:
    row = connection.execute("SELECT chat FROM messages WHERE id = ?", [message_id]).fetchone()
    return read_messages(connection, row["chat"], message_id)[0] if row else None


def choose(connection: sqlite3.Connection, chat_id: int, message_id: int) -> None:
    """Put a message and its ancestors on the current branch."""
    tree = connection.execute("SELECT id, parent, chosen FROM messages WHERE chat = ? ORDER BY chosen, id", [chat_id])
    parents, best = {}, {}
    for id_, parent, chosen in tree.fetchall():
        parents[id_], best[parent] = parent, (id_, chosen)
    while message_id in parents:
        parent = parents.pop(message_id)
        if best[parent][0] != message_id:
            connection.execute("UPDATE messages SET chosen = ? WHERE id = ?", [best[parent][1] + 1, message_id])
        message_id = parent


def set_coverage(connection: sqlite3.Connection, message_id: int, coverage: Coverage | None) -> None:
    connection.execute("UPDATE messages SET coverage = ? WHERE id = ?", [_coverage_column(coverage), message_id])


def _coverage_column(coverage: Coverage | None) -> str | None:
    return msgspec.json.encode(coverage).decode() if coverage else None


def set_steps(connection: sqlite3.Connection, message_id: int, steps: Sequence[Step]) -> None:
    connection.execute("UPDATE messages SET steps = ? WHERE id = ?", [_steps_column(steps), message_id])


def _steps_column(steps: Sequence[Step]) -> str | None:
    return json.dumps(steps_to_json(steps), ensure_ascii=False) if steps else None


def append_chunk(connection: sqlite3.Connection, message_id: int, trace: bytes, content: str, thought: str) -> None:
    """Does nothing if the message was removed meanwhile."""
    connection.execute(
        "INSERT INTO chunks SELECT NULL, id, ?, ?, ? FROM messages WHERE id = ?", [content, thought, trace, message_id]
    )


def set_streamed_text(connection: sqlite3.Connection, message_id: int, content: str, thought: str) -> None:
    """In place of all that a streaming reply has so far."""
    connection.execute("UPDATE messages SET content = ?, thought = ? WHERE id = ?", [content, thought, message_id])
    connection.execute("UPDATE chunks SET content = '', thought = '' WHERE message = ?", [message_id])


def packed_trace(connection: sqlite3.Connection, message_id: int) -> bytes:
    return b"".join(chunk["trace"] for chunk in _chunks(connection, message_id))


def end_reply(connection: sqlite3.Connection, message_id: int, status: Status, error: str = "") -> None:
    """Move the streamed text into its message, and join the trace's chunks."""
    chunks = _chunks(connection, message_id)
    content, thought = ("".join(chunk[name] for chunk in chunks) for name in ("content", "thought"))
    connection.execute(
        """UPDATE messages SET content = content || ?, thought = thought || ?, status = ?, error = ?, writer = NULL
        WHERE id = ?""",
        [content, thought, status.value, error, message_id],
    )
    connection.execute("DELETE FROM chunks WHERE message = ?", [message_id])
    if chunks:
        append_chunk(connection, message_id, b"".join(chunk["trace"] for chunk in chunks), "", "")
    search.index_message(connection, message_id)


def _chunks(connection: sqlite3.Connection, message_id: int) -> list[sqlite3.Row]:
    return connection.execute("SELECT * FROM chunks WHERE message = ? ORDER BY id", [message_id]).fetchall()


def _time(value: object) -> float:
    """SQLite has no checksums, so damage can turn a date into any number."""
    return value if isinstance(value, float) and 0 <= value <= LATEST else 0.0


def _typed(text: str | None, kind: type[T]) -> T | None:
    """None for a damaged value, too."""
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except msgspec.DecodeError:
        return None


def json_or(text: str | None, default: Any) -> Any:
    """Recovery keeps a value that was cut short."""
    try:
        return json.loads(text) if text else default
    except ValueError:
        return default
