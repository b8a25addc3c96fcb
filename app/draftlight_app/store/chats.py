"""The store: chats, and their messages as a tree."""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

from draftlight import DraftlightError, Settings, Trace
from draftlight.internal import folder
from draftlight_app.store import erasing, folders, rows, search, tree, unsent
from draftlight_app.store.database import Database, Work
from draftlight_app.store.packing import Packer, unpack
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.recorder import Recorder
from draftlight_app.store.records import (
    FORK,
    NEXT,
    Attachment,
    Chat,
    Folder,
    Hit,
    Message,
    Status,
    StoreError,
    Unsent,
    current_branch,
)
from draftlight_app.store.states import ChatStates
from draftlight_app.store.steps import last_step
from draftlight_app.store.tree import Removed, existing

T = TypeVar("T")
_EDITED = "(edited)"
_log = logging.getLogger(__name__)


class Store:
    """Any thread may call any method. Several instances may share one folder."""

    def __init__(self, location: Path | None, on_warning: Callable[[str], None] | None = None) -> None:
        self.warn = on_warning or _log.warning
        self.on_caught_up: Callable[[], object] = lambda: None
        """Called, on any thread, when a reply that could not be saved has been saved."""
        self._recorders: list[Recorder] = []
        self._taken: dict[int, dict[int, int]] = {}
        self.database = Database(location, self.warn)
        self.pictures = self.database.pictures
        self.states = ChatStates(self.database)
        try:
            self._tidy({self.database.instance})
        except StoreError as error:  # Chats can still be read on a full disk.
            if not self.database.read_only:
                self.warn(str(error))

    @classmethod
    def open(cls, location: Path | None = None, *, on_warning: Callable[[str], None] | None = None) -> Self:
        """`on_warning` hears of repairs and of replies that could not be saved, on any thread."""
        return cls(location or folder("data"), on_warning)

    @classmethod
    def temporary(cls) -> Self:
        """In memory: for when the real one cannot be opened."""
        return cls(None)

    def close(self) -> None:
        if self.database.closed:
            return
        for recorder in self._recorders:
            recorder.interrupt()
        try:
            self._tidy(set())
            self.database.erase()
        except StoreError as error:  # The next instance finds the same work to do.
            _log.error("Deleted chats or messages may still be on the disk: %s", error)
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_chat(
        self, title: str = "", system_prompt: str = "", settings: Settings | None = None, folder: str = ""
    ) -> Chat:
        now = time.time()
        new = Chat(title=title, folder=folder, system_prompt=system_prompt, settings=settings, created=now, updated=now)
        return self._write(lambda connection: rows.insert_chat(connection, new))

    def chat(self, chat_id: int) -> Chat | None:
        return self.database.read(lambda connection: rows.read_chat(connection, chat_id))

    def chats(self, limit: int | None = None, offset: int = 0, folder: str | None = None) -> list[Chat]:
        """Pinned chats first, then the latest. Those of one `folder`, with an empty name those of none, or else all."""
        query = f"""SELECT * FROM chats WHERE deleted_by IS NULL AND {"?3 IS NULL" if folder is None else "folder = ?3"}
            ORDER BY pinned DESC, updated DESC, id DESC LIMIT ?1 OFFSET ?2"""
        page = [-1 if limit is None else limit, offset, folder]
        return self.database.read(lambda connection: [rows.to_chat(row) for row in connection.execute(query, page)])

    def search(self, text: str, limit: int = 50) -> list[Hit]:
        def find(connection: sqlite3.Connection) -> list[Hit]:
            found = itertools.islice(search.find(connection, text), limit)
            return [Hit(rows.to_chat(row), message_id, snippet) for row, message_id, snippet in found]

        return self.database.read(find)

    def rename(self, chat_id: int, title: str) -> None:
        self._write(lambda connection: rows.set_title(connection, chat_id, " ".join(title.split())))

    def pin(self, chat_id: int, pinned: bool) -> None:
        self._set([chat_id], "pinned", pinned)

    def set_system_prompt(self, chat_id: int, text: str) -> None:
        self.states.delete(chat_id)
        self._set([chat_id], "system_prompt", text)

    def set_servers(self, chat_id: int, names: tuple[str, ...]) -> None:
        self._set([chat_id], "servers", json.dumps(names))

    def set_settings(self, chat_id: int, settings: Settings | None) -> None:
        self._set([chat_id], "settings", rows.settings_column(settings))

    def delete(self, *chat_ids: int) -> None:
        """All or none. `restore` can undo it until this store closes."""
        for chat_id in chat_ids:
            self.states.delete(chat_id)
        self._set(chat_ids, "deleted_by", self.database.instance)

    def restore(self, *chat_ids: int) -> None:
        self._set(chat_ids, "deleted_by", None)

    def folders(self) -> list[Folder]:
        """By name, the empty ones too."""
        return self.database.read(folders.read)

    def create_folder(self, name: str) -> str:
        """Returns the name as it is kept. Names that differ only in case or spacing are the same."""
        return self._write(lambda connection: folders.create(connection, name))

    def rename_folder(self, old: str, new: str) -> str:
        return self._write(lambda connection: folders.rename(connection, old, new))

    def delete_folder(self, name: str) -> list[int]:
        """Its chats stay, in no folder. Returns them, so that `move` can undo it."""
        return self._write(lambda connection: folders.delete(connection, name))

    def move(self, chat_ids: Sequence[int], folder: str) -> None:
        """Into that folder, which is made if need be; or, with an empty name, out of theirs."""
        self._write(lambda connection: folders.move(connection, chat_ids, folder))

    def unsent(self, chat_id: int | None) -> dict[int, Unsent]:
        """What any instance has typed: by the message that it edits, or under `NEXT`. None is the chat not begun."""
        return self.pictures.completing_unsent(self.database.read(lambda c: unsent.read(c, chat_id or 0)[0]))

    def take_unsent(self, chat_id: int | None) -> dict[int, Unsent]:
        """As `unsent`, without what another running instance is typing. `set_unsent` replaces what this gave."""
        others = functools.cache(self.database.others)

        def is_free(writer: str | None) -> bool:
            return writer in (None, self.database.instance) or writer not in others()

        typed, self._taken[chat_id or 0] = self.database.read(lambda c: unsent.read(c, chat_id or 0, is_free))
        return self.pictures.completing_unsent(typed)

    def set_unsent(self, chat_id: int | None, typed: Unsent, message_id: int = NEXT) -> None:
        chat, writer = chat_id or 0, self.database.instance
        self.pictures.keep_all(typed.pictures)
        self._write(lambda connection: unsent.write(connection, chat, message_id, typed, writer, self._taken.get(chat)))

    def messages(self, chat_id: int) -> list[Message]:
        """Of all branches, oldest first. Here and below, a reply that the disk has not taken yet comes from memory."""
        unsaved = self._unsaved()
        stored = self.database.read(lambda connection: rows.read_messages(connection, chat_id))
        return [unsaved[m.id].completing(m) if m.id in unsaved else self.pictures.completing(m) for m in stored]

    def branch(self, chat_id: int) -> list[Message]:
        return current_branch(self.messages(chat_id))

    def message(self, message_id: int) -> Message | None:
        unsaved = self._unsaved().get(message_id)
        stored = self.database.read(lambda connection: rows.read_message(connection, message_id))
        return unsaved.completing(stored) if unsaved and stored else stored and self.pictures.completing(stored)

    def trace(self, message_id: int) -> Trace | None:
        """None for a message without one. A damaged trace costs the reply its colours, not its text."""

        def read(connection: sqlite3.Connection) -> tuple[bytes, Message | None]:
            return rows.packed_trace(connection, message_id), rows.read_message(connection, message_id)

        unsaved = self._unsaved().get(message_id)
        packed, message = (unsaved.packed_trace(), unsaved.message) if unsaved else self.database.read(read)
        if not packed or message is None:
            return None
        with contextlib.suppress(DraftlightError):
            if (trace := unpack(packed)).text == message.content:
                self.database.read(lambda connection: erasing.clean(connection, message, trace))
                return trace
        self.warn("The saved rounds of a reply are damaged, so only its text is left.")
        return None

    def trace_size(self, message_id: int) -> int:
        """In packed bytes, which is what the time to read it goes by."""
        query = "SELECT total(length(trace)) FROM chunks WHERE message = ?"
        return int(self.database.read(lambda connection: connection.execute(query, [message_id]).fetchone()[0]))

    def catch_up(self) -> int:
        """Try now to save the replies that could not be saved. Returns how many still cannot."""
        for recorder in self._unsaved().values():
            recorder.close()
        return sum(recorder.failing for recorder in self._recorders)

    def select(self, message_id: int) -> None:
        """Switch to the branch of this message. Below it, the branch goes on as it did when last shown."""
        transact = self.database.read if self.database.read_only else self._write  # Every branch can still be read.
        transact(lambda connection: rows.choose(connection, existing(connection, message_id).chat_id, message_id))

    def add_message(
        self,
        chat_id: int,
        parent_id: int | None,
        content: str,
        attachments: Sequence[Attachment] = (),
        role: str = "user",
        pictures: Sequence[AttachedPicture] = (),
    ) -> Message:
        """It becomes current. An edit is a second message with the same parent."""
        new = Message(chat_id=chat_id, parent_id=parent_id, role=role, content=content, attachments=tuple(attachments))
        new = dataclasses.replace(new, pictures=tuple(map(self.pictures.keep, pictures)))
        return self.pictures.completing(self._write(lambda c: existing(c, self._add(c, new))))

    def rewrite_reply(self, message_id: int, answer: str) -> None:
        """As a new version, with the tool calls but no trace. The rest of the current branch follows both versions."""

        def rewrite(connection: sqlite3.Connection) -> None:
            old = existing(connection, message_id)
            branch = [message.id for message in current_branch(rows.read_messages(connection, old.chat_id))]
            model = f"{old.model.removesuffix(_EDITED).strip()} {_EDITED}".strip()
            content = old.content[: last_step(old.steps).content_end] + answer
            new = dataclasses.replace(old, id=0, content=content, status=Status.DONE, error="", model=model)
            rest = branch[branch.index(old.id) + 1 :] if old.id in branch else []
            tree.copy(connection, rest, old.chat_id, self._add(connection, new))

        self._write(rewrite)

    def fork(self, chat_id: int, last_id: int | None = None) -> Chat:
        """A new chat with the current branch of this one: all of it, or up to a message."""

        def fork(connection: sqlite3.Connection) -> Chat:
            old, now = _existing_chat(connection, chat_id), time.time()
            branch = [message.id for message in current_branch(rows.read_messages(connection, chat_id))]
            title = f"{old.title.removesuffix(FORK).strip()} {FORK}".strip()
            new = dataclasses.replace(old, id=0, uid="", title=title, pinned=False, created=now, updated=now)
            new = rows.insert_chat(connection, new)
            tree.copy(connection, branch[: branch.index(last_id) + 1] if last_id in branch else branch, new.id, None)
            return new

        return self._write(fork)

    def delete_message(self, message_id: int) -> Removed:
        """Only this one: those after it move up."""
        self._delete_states(message_id)
        return self._write(lambda connection: tree.lift_out(connection, message_id))

    def restore_message(self, removed: Removed) -> None:
        def restore(connection: sqlite3.Connection) -> None:
            _existing_chat(connection, removed.message.chat_id)
            tree.put_back(connection, removed)

        self._write(restore)

    def remove_message(self, message_id: int) -> None:
        """With everything below it, for good."""
        self._delete_states(message_id)
        self._write(lambda connection: tree.cut_off(connection, message_id))

    def begin_reply(self, chat_id: int, parent_id: int | None, trace: Trace) -> Recorder:
        """`trace` names the models and settings. To regenerate, begin a second reply with the same parent."""
        new = Message(
            chat_id=chat_id, parent_id=parent_id, role="assistant", status=Status.STREAMING, model=trace.model
        )

        def begin(connection: sqlite3.Connection) -> Message:
            message_id = self._add(connection, new)
            rows.append_chunk(connection, message_id, Packer().trace(trace), trace.text, trace.thought)
            return existing(connection, message_id)

        return self._record(self._write(begin))

    def continue_reply(self, message_id: int) -> Recorder:
        def reopen(connection: sqlite3.Connection) -> Message:
            message = existing(connection, message_id)
            if message.status is Status.STREAMING:
                raise StoreError("This reply is still being written, perhaps in another window.")
            if not message.has_trace:
                raise StoreError("This reply was saved without its tokens, so it cannot go on. Regenerate it instead.")
            connection.execute(
                "UPDATE messages SET status = 'streaming', error = '', writer = ? WHERE id = ?",
                [self.database.instance, message_id],
            )
            connection.execute("UPDATE chats SET updated = ? WHERE id = ?", [time.time(), message.chat_id])
            return existing(connection, message_id)

        return self._record(self._write(reopen))

    def _add(self, connection: sqlite3.Connection, message: Message) -> int:
        chat, now = _existing_chat(connection, message.chat_id), time.time()
        if message.parent_id is not None and existing(connection, message.parent_id).chat_id != chat.id:
            raise ValueError("The parent belongs to another chat.")
        writer = self.database.instance if message.status is Status.STREAMING else None
        message_id = rows.insert_message(connection, dataclasses.replace(message, created=now), writer)
        rows.choose(connection, chat.id, message_id)
        connection.execute("UPDATE chats SET updated = ? WHERE id = ?", [now, chat.id])
        if not chat.title and message.role == "user":
            rows.set_title(connection, chat.id, rows.title_from(message.heading))
        return message_id

    def _delete_states(self, message_id: int) -> None:
        self.states.delete(self.database.read(lambda connection: existing(connection, message_id)).chat_id)

    def _record(self, message: Message) -> Recorder:
        recorder = Recorder(self.database, self.pictures.completing(message), self.warn, self.on_caught_up)
        self._recorders = [other for other in self._recorders if not other.saved] + [recorder]
        return recorder

    def _unsaved(self) -> dict[int, Recorder]:
        return {recorder.message.id: recorder for recorder in self._recorders if recorder.overdue}

    def _set(self, chat_ids: Sequence[int], column: str, value: object) -> None:
        statement = f"UPDATE chats SET {column} = ? WHERE id = ?"
        self._write(lambda connection: [connection.execute(statement, [value, chat_id]) for chat_id in chat_ids])

    def _write(self, work: Work[T]) -> T:
        self.catch_up()
        return self.database.write(work)

    def _tidy(self, alive: set[str]) -> None:
        """After instances that have ended: mark their replies as interrupted, and purge the chats they deleted."""

        def leftovers(connection: sqlite3.Connection) -> tuple[list[int], list[int]]:
            replies = connection.execute("SELECT id, writer FROM messages WHERE writer IS NOT NULL").fetchall()
            chats = connection.execute("SELECT id, deleted_by FROM chats WHERE deleted_by IS NOT NULL").fetchall()
            running = alive | self.database.others() if replies or chats else alive
            return [id_ for id_, by in replies if by not in running], [id_ for id_, by in chats if by not in running]

        def tidy(connection: sqlite3.Connection) -> None:
            replies, chats = leftovers(connection)
            for message_id in replies:
                rows.end_reply(connection, message_id, Status.INTERRUPTED)
            for chat_id in chats:
                connection.execute("DELETE FROM chats WHERE id = ?", [chat_id])
            if chats:
                erasing.note(connection)

        self.states.sweep()
        if any(self.database.read(leftovers)):
            self.database.write(tidy)


def _existing_chat(connection: sqlite3.Connection, chat_id: int) -> Chat:
    chat = rows.read_chat(connection, chat_id)
    if chat is None:
        raise StoreError("This chat has been deleted. Start a new one.")
    return chat
