"""What was typed and not sent: the next message of a chat, and edits of its messages.

Each instance writes rows of its own, so that two windows on one chat keep both texts. When an instance has ended, its
rows pass to the next that opens the chat.
"""

import dataclasses
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from draftlight_app.store import rows
from draftlight_app.store.pictures import pictures_column, read_pictures
from draftlight_app.store.records import Attachment, Unsent


def read(
    connection: sqlite3.Connection, chat_id: int, wanted: Callable[[str | None], bool] = lambda _writer: True
) -> tuple[dict[int, Unsent], dict[int, int]]:
    """By message: the typing of the `wanted` writers, joined. And the message of each row that it came from."""
    typed, sources = defaultdict[int, Unsent](Unsent), {}
    for row in connection.execute("SELECT * FROM unsent WHERE chat = ? ORDER BY id", [chat_id]).fetchall():
        if wanted(row["writer"]):
            files = tuple(_file(*fields) for fields in rows.json_or(row["attachments"], []))
            typed[row["message"]] += Unsent(row["text"], files, read_pictures(row["pictures"]))
            sources[row["id"]] = row["message"]
    return dict(typed), sources


def _file(name: str, text: str, encoding: str = "", pages: Sequence[int] = (), *choices: Any) -> Attachment:
    return Attachment(name, text, encoding, tuple(pages), *choices)


def write(
    connection: sqlite3.Connection,
    chat_id: int,
    message_id: int,
    unsent: Unsent,
    writer: str | None = None,
    taken: Mapping[int, int] | None = None,
) -> None:
    """In place of this writer's earlier row, and of those that it has `taken` over, as `read` names them."""
    connection.execute(
        "DELETE FROM unsent WHERE chat = ? AND message = ? AND writer = ?", [chat_id, message_id, writer]
    )
    for row_id, source in (taken or {}).items():
        if source == message_id:
            connection.execute("DELETE FROM unsent WHERE id = ?", [row_id])
    if unsent != Unsent():
        files = json.dumps([dataclasses.astuple(file) for file in unsent.attachments], ensure_ascii=False)
        connection.execute(
            """INSERT INTO unsent SELECT NULL, ?1, ?2, ?3, ?4, ?5, ?6
            WHERE (?1 = 0 OR ?1 IN (SELECT id FROM chats)) AND (?2 <= 0 OR ?2 IN (SELECT id FROM messages))""",
            [chat_id, message_id, writer, unsent.text, files, pictures_column(unsent.pictures)],
        )
