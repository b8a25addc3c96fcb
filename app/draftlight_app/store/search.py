"""Full-text search over titles, messages, tool calls and attachments."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterator

from draftlight_app.store.pictures import read_pictures
from draftlight_app.store.snippets import snippet
from draftlight_app.store.steps import calls_of, read_steps, words_of

_MOST_WORDS = 32
# Thai, Lao, kana, Chinese characters and Hangul: no space marks a word there, so each character counts as one.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U000323af]+")


def index_title(connection: sqlite3.Connection, chat_id: int, title: str) -> None:
    connection.execute("INSERT OR REPLACE INTO title_words (rowid, words) VALUES (?, ?)", [chat_id, _spaced(title)])


def index_message(connection: sqlite3.Connection, message_id: int) -> None:
    if text := _searched_text(connection, message_id):
        connection.execute(
            "INSERT OR REPLACE INTO message_words (rowid, words) VALUES (?, ?)", [message_id, _spaced(text)]
        )


def index_all(connection: sqlite3.Connection) -> None:
    for chat_id, title in connection.execute("SELECT id, title FROM chats").fetchall():
        index_title(connection, chat_id, title)
    for (message_id,) in connection.execute("SELECT id FROM messages").fetchall():
        index_message(connection, message_id)


def find(connection: sqlite3.Connection, text: str) -> Iterator[tuple[sqlite3.Row, int | None, str]]:
    """A chat's row, a message and a snippet for each chat that has all the words: titles first, then newest first.

    Ranking by relevance would read every match. In this order, the work ends when the caller has enough.
    """
    words = [word for word in text.replace("\0", " ").replace('"', " ").split() if any(map(str.isalnum, word))][
        :_MOST_WORDS
    ]
    if not words:
        return
    # Quotes keep the user's text from being read as query syntax. The last word may be half typed.
    # Normalising makes new quotes, from the full-width one.
    query = " ".join('"' + _spaced(word).replace('"', " ") + '"' for word in words) + "*"
    seen = set()
    for chat in connection.execute(
        """SELECT chats.* FROM title_words CROSS JOIN chats ON chats.id = title_words.rowid
        WHERE title_words MATCH ? AND deleted_by IS NULL ORDER BY title_words.rowid DESC""",
        [query],
    ):
        seen.add(chat["id"])
        yield chat, None, ""
    for chat in connection.execute(
        """SELECT chats.*, messages.id AS message, role FROM message_words
        CROSS JOIN messages ON messages.id = message_words.rowid CROSS JOIN chats ON chats.id = messages.chat
        WHERE message_words MATCH ? AND deleted_by IS NULL ORDER BY message_words.rowid DESC""",
        [query],
    ):
        if chat["id"] not in seen:
            seen.add(chat["id"])
            searched = _searched_text(connection, chat["message"])
            yield chat, chat["message"], snippet(searched, words, markdown=chat["role"] == "assistant")


def _searched_text(connection: sqlite3.Connection, message_id: int) -> str:
    texts = []
    query = "SELECT content, steps, pictures FROM messages WHERE id = ?"
    for content, column, pictures in connection.execute(query, [message_id]):
        steps = read_steps(column, content)
        texts += [words_of(content, steps), *(f"{call.searched} {call.result}" for call in calls_of(steps))]
        texts += (picture.name for picture in read_pictures(pictures))
    files = connection.execute("SELECT name || ' ' || text FROM attachments WHERE message = ?", [message_id])
    return " ".join([*texts, *(text for (text,) in files)])


def _spaced(text: str) -> str:
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFKC", text))
