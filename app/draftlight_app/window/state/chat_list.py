"""The chats in the sidebar: a page of them at a time, or the hits of a search."""

import time
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from draftlight import DraftlightError
from draftlight_app.store import Chat, Imported, Message, Store, export_chats, import_chats
from draftlight_app.window.state.alerts import Alert, Alerts
from draftlight_app.window.state.background import in_thread
from draftlight_app.window.state.conversation import Conversation
from draftlight_app.window.state.hook import Hook
from draftlight_app.window.state.replies import Replies

PAGE = 60
UNTITLED = "New chat"


class Entry(NamedTuple):
    chat_id: int
    title: str
    group: str
    pinned: bool = False
    replying: bool = False
    message_id: int | None = None
    snippet: str = ""


def _group(chat: Chat) -> str:
    if chat.pinned:
        return "Pinned"
    days = (time.time() - chat.updated) / 86400
    if days < 2:
        days = (date.today() - date.fromtimestamp(min(chat.updated, time.time()))).days
    return "Today" if days < 1 else "Yesterday" if days < 2 else "Last 7 days" if days < 7 else "Earlier"


class ChatList:
    def __init__(self, store: Store, conversation: Conversation, replies: Replies, alerts: Alerts) -> None:
        self._store, self._conversation, self._replies, self._alerts = store, conversation, replies, alerts
        self.entries: list[Entry] = []
        self.query = ""
        self.deleted: list[int] = []
        self.changed: Hook[[]] = Hook()
        self._limit = PAGE
        conversation.listed.connect(self.refresh)

    def refresh(self) -> None:
        with self._alerts.catching():
            if self.query:
                hits = self._store.search(self.query, self._limit)
                self.entries = [self._entry(hit.chat, "Found", hit.message_id, hit.snippet) for hit in hits]
            else:
                self.entries = [self._entry(chat, _group(chat)) for chat in self._store.chats(self._limit)]
        self.changed.emit()

    def _entry(self, chat: Chat, group: str, message_id: int | None = None, snippet: str = "") -> Entry:
        snippet = " ".join(snippet.split()) if message_id else ""
        replying = chat.id in self._replies.live
        return Entry(chat.id, chat.title or UNTITLED, group, chat.pinned, replying, message_id, snippet)

    def search(self, query: str) -> None:
        self.query, self._limit = query.strip(), PAGE
        self.refresh()

    def more(self) -> None:
        if len(self.entries) == self._limit:
            self._limit += PAGE
            self.refresh()

    def rename(self, chat_id: int, title: str) -> None:
        with self._alerts.catching():
            if title.strip():
                self._store.rename(chat_id, title)
        self.refresh()

    def toggle_pin(self, chat_id: int) -> None:
        with self._alerts.catching():
            if (chat := self._store.chat(chat_id)) is not None:
                self._store.pin(chat_id, not chat.pinned)
        self.refresh()

    def title(self, chat_id: int) -> str:
        with self._alerts.catching():
            if (chat := self._store.chat(chat_id)) is not None and chat.title:
                return chat.title
        return UNTITLED

    def fork(self, message: Message) -> None:
        """Go on in a new chat, which has the branch up to this message."""
        self.duplicate(message.chat_id, message.id)

    def duplicate(self, chat_id: int, last_id: int | None = None) -> None:
        self._conversation.save()
        with self._alerts.catching("reply", self._conversation.chat.id):
            self._conversation.open(self._store.fork(chat_id, last_id).id)
        self.refresh()

    def delete(self, chat_id: int) -> None:
        with self._alerts.catching():
            title = self.title(chat_id)
            self._conversation.save()
            self._store.delete(chat_id)
            self._replies.stop(chat_id)
            self.deleted.append(chat_id)
            if chat_id == self._conversation.chat.id:
                self._conversation.open(None)
            self._alerts.replace(Alert("delete", f"Deleted “{title}”.", "note", ("Undo", self.undo_delete)))
        self.refresh()

    def undo_delete(self) -> None:
        self._alerts.clear("delete")
        with self._alerts.catching():
            if self.deleted:
                self._store.restore(self.deleted[-1])
                self._conversation.open(self.deleted.pop())
        self.refresh()

    async def export(self, path: Path, kind: Literal["markdown", "json"], chat_id: int | None) -> None:
        """None exports all."""
        self._conversation.save()
        self._alerts.clear("files")
        with self._alerts.catching("files"):
            count = await in_thread(lambda: export_chats(self._store, path, kind, [chat_id] if chat_id else None))
            text = f"Exported {count:,} chat{'' if count == 1 else 's'} to {path}."
            self._alerts.add(Alert("files", text, "note"))

    async def import_(self, path: Path, encoding: str | None = None, replacing: Sequence[int] = ()) -> Imported | None:
        """`replacing` are the chats that an import of this file in another encoding gave. None if it failed."""

        def work() -> Imported:
            for chat_id in replacing:
                self._store.delete(chat_id)
            try:
                return import_chats(self._store, path, encoding)
            except DraftlightError:
                for chat_id in replacing:
                    self._store.restore(chat_id)
                raise

        imported = None
        self._alerts.replace(Alert("files", f"Importing {path.name}…", "note"))
        with self._alerts.catching("files"):
            try:
                imported = await in_thread(work)
            finally:
                self._alerts.clear("files")
            self._alerts.add(Alert("files", imported.summary, "warning" if imported.left_out else "note"))
            if imported.chat_ids or replacing:
                self._conversation.open(next(iter(imported.chat_ids), None))
        self.refresh()
        return imported
