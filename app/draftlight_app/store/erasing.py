"""Takes the words of deleted messages out of all that outlives them: traces, titles, the index and the file's gaps.

A deletion leaves a row in `erased`. While that is there, a trace is cleaned each time it is read, so the deletion can
still be undone. The last instance to close makes it final.
"""

import re
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeVar

from draftlight import DraftlightError, Guess, Round, Trace, Verdict
from draftlight_app.store import rows
from draftlight_app.store.packing import Packer, unpack
from draftlight_app.store.pictures import read_pictures
from draftlight_app.store.records import FORK, Message
from draftlight_app.store.steps import calls_of

G = TypeVar("G", bound=Guess)
_WORD = re.compile(r"\w{3,}")
_NO_TOKEN = 2**31 - 1
_UNUSED = (Verdict.REJECTED, Verdict.DISCARDED)


def note(connection: sqlite3.Connection, message: Message | None = None) -> None:
    """Something was deleted. Name the `message` if others of its chat stay."""
    text = ""
    if message is not None:
        results = (call.result for call in calls_of(message.steps))
        text = "\n".join([message.content, *results, *(file.text for file in message.attachments)])
    connection.execute("INSERT INTO erased VALUES (NULL, ?, ?)", [message.chat_id if message else 0, text])


def is_due(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM erased").fetchone() is not None


def retitle(connection: sqlite3.Connection, chat_id: int, source: str) -> str | None:
    """If the chat was named after `source`, it takes the name of its first question. Returns the old name then."""
    row = connection.execute("SELECT title FROM chats WHERE id = ?", [chat_id]).fetchone()
    if row is None or not source or row["title"].removesuffix(FORK).strip() != rows.title_from(source):
        return None
    first = next((message for message in rows.read_messages(connection, chat_id) if message.role == "user"), None)
    title = rows.title_from(first.heading) + f" {FORK}" * row["title"].endswith(FORK) if first else ""
    rows.set_title(connection, chat_id, title)
    return str(row["title"])


def clean(connection: sqlite3.Connection, message: Message, trace: Trace) -> bool:
    """Drops a deleted question from a reply's trace, and unused guesses that quote a deleted message. True if any."""
    gone = [text for (text,) in connection.execute("SELECT text FROM erased WHERE chat = ?", [message.chat_id])]
    if not gone:
        return False

    @cache
    def is_gone(word: str) -> bool:
        query = """SELECT 1 FROM messages LEFT JOIN attachments ON message = messages.id
            WHERE chat = ?1 AND (instr(content, ?2) OR instr(thought, ?2) OR instr(text, ?2) OR instr(steps, ?2))"""
        return any(word in text for text in gone) and not connection.execute(query, [message.chat_id, word]).fetchone()

    before = trace.prompt, trace.rounds
    parent = connection.execute("SELECT content, pictures FROM messages WHERE id = ?", [message.parent_id]).fetchone()
    asked = parent and Message(role="user", content=parent["content"], pictures=read_pictures(parent["pictures"]))
    trace.prompt = trace.prompt if asked and asked.question == trace.prompt else ""
    trace.rounds = [_masked(round_) if _quotes(round_, is_gone) else round_ for round_ in trace.rounds]
    return (trace.prompt, trace.rounds) != before


def finish(connection: sqlite3.Connection) -> None:
    """All but the gaps of the file. The rows of `erased` stay, without their text, until those are gone too."""
    for chat_id, text in connection.execute("SELECT chat, text FROM erased WHERE chat").fetchall():
        retitle(connection, chat_id, text)
    for (chat_id,) in connection.execute("SELECT DISTINCT chat FROM erased WHERE chat").fetchall():
        for message in rows.read_messages(connection, chat_id):
            if message.has_trace:
                _clean_stored(connection, message)
    connection.execute("UPDATE erased SET chat = 0, text = ''")
    for table in ("title_words", "message_words"):  # FTS5 only marks a deleted row, until its segments are merged.
        connection.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")


def _clean_stored(connection: sqlite3.Connection, message: Message) -> None:
    packed = b""  # A damaged trace may hold the words too, and nothing can show it.
    with suppress(DraftlightError):
        trace = unpack(rows.packed_trace(connection, message.id))
        if not clean(connection, message, trace):
            return
        packed = Packer().trace(trace)
    connection.execute("DELETE FROM chunks WHERE message = ?", [message.id])
    if packed:
        rows.append_chunk(connection, message.id, packed, "", "")


def _quotes(round_: Round, is_gone: Callable[[str], bool]) -> bool:
    chains = (round_.guesses, round_.branches)
    texts = ("".join(guess.text for guess in chain if guess.verdict in _UNUSED) for chain in chains)
    return any(is_gone(word) for text in texts for word in _WORD.findall(text))


def _masked(round_: Round) -> Round:
    def mask(guess: G) -> G:
        return replace(guess, token_id=_NO_TOKEN, text="…", top_choices=()) if guess.verdict in _UNUSED else guess

    return replace(round_, guesses=tuple(map(mask, round_.guesses)), branches=tuple(map(mask, round_.branches)))
