"""The chat that is open: its branch, its settings, and what has been typed in it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from draftlight import Settings
from draftlight.internal import DRAFT_SETTINGS
from draftlight_app.store import Chat, Message, Preferences, Store, StoreError, Unsent
from draftlight_app.window.state.alerts import Alert, Alerts
from draftlight_app.window.state.desk import Desk, Desks
from draftlight_app.window.state.hook import Hook
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.loader import Loader
from draftlight_app.window.state.replies import Replies

_TOP_CHOICES = 5
"""For the token inspector."""


class OpenChat:
    def __init__(
        self,
        store: Store,
        preferences: Preferences,
        loader: Loader,
        replies: Replies,
        alerts: Alerts,
        flags: Mapping[str, Any],
    ) -> None:
        self._store, self._preferences, self._loader = store, preferences, loader
        self._replies, self._alerts = replies, alerts
        self.flags = {name: value for name, value in flags.items() if name not in DRAFT_SETTINGS}
        """They hold for each chat that is begun in this run."""
        self._desks = Desks(store, self._blank())
        self.messages: list[Message] = []
        self.opened: Hook[[]] = Hook()
        self.changed: Hook[[]] = Hook()
        """The messages, or whether a reply is running."""
        self.listed: Hook[[]] = Hook()
        """The list of chats may differ."""
        self.unsent_changed: Hook[[]] = Hook()
        """The composer's message, or the queue."""
        self.edit_restored: Hook[[Message]] = Hook()
        self.settings_changed: Hook[[]] = Hook()

    @property
    def chat(self) -> Chat:
        """Its id is 0 until the first message is sent."""
        return self._desks.open.chat

    @property
    def unsent(self) -> Unsent:
        return self._desks.open.next

    @property
    def queue(self) -> list[Unsent]:
        return self._desks.open.queue

    @property
    def edits(self) -> dict[int, Unsent]:
        """By message: what its editor holds, if that differs from it."""
        return self._desks.open.edits

    @property
    def live(self) -> LiveReply | None:
        return self._replies.live.get(self.chat.id)

    @property
    def settings(self) -> Settings:
        return self._settings_of(self.chat)

    def _settings_of(self, chat: Chat) -> Settings:
        settings = chat.settings
        if settings is None:
            flags = {} if chat.id else self.flags
            settings = Settings(**{**self._advice(flags), **flags})
        return replace(settings, top_choices=max(settings.top_choices, _TOP_CHOICES))

    def _advice(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._loader.info.advising(values).sampling_defaults if self._loader.info else {}

    def _changed_by(self, values: Mapping[str, Any]) -> Settings:
        """When thinking is switched, a value that was as the model's maker advises follows the advice."""
        now = vars(self.settings)
        before, after = self._advice(now), self._advice({**now, **values})
        following = {name: value for name, value in after.items() if now[name] == before.get(name)}
        return replace(self.settings, **{**following, **values})

    def _blank(self) -> Chat:
        return Chat(system_prompt=self._preferences.get("window.system_prompt", ""))

    def open(self, chat_id: int | None, message_id: int | None = None) -> None:
        """None begins a chat. With `message_id`, the branch that holds that message."""
        self.save()
        with self._alerts.catching():
            if message_id is not None and chat_id not in self._replies.live:
                self._store.select(message_id)
        with self._alerts.catching():
            chat = (self._store.chat(chat_id) if chat_id else None) or self._blank()
            messages = self._store.branch(chat.id)
            self._desks.switch(chat)
            self.messages = messages
        self._alerts.enter(self.chat.id)
        for hook in (self.opened, self.changed, self.unsent_changed, self.settings_changed):
            hook.emit()

    def set_unsent(self, unsent: Unsent) -> None:
        if unsent != self.unsent:
            self._desks.open.next = unsent
            self.unsent_changed.emit()

    def set_edit(self, message: Message, typed: Unsent | None) -> None:
        """None when the edit has ended."""
        if typed is None or typed == message.as_typed:
            self.edits.pop(message.id, None)
        else:
            self.edits[message.id] = typed
        self.unsent_changed.emit()

    def cancel_edit(self, message: Message) -> None:
        def restore() -> None:
            self.set_edit(message, typed)
            self.edit_restored.emit(message)

        if (typed := self.edits.get(message.id)) is not None:
            self.set_edit(message, None)
            self._offer_undo("cancel", "Discarded the edit.", restore)

    def set_system_prompt(self, text: str) -> None:
        if text != self.chat.system_prompt:
            self._desks.open.chat = replace(self.chat, system_prompt=text)
            self.settings_changed.emit()

    def set_servers(self, names: tuple[str, ...]) -> None:
        self._desks.open.chat = replace(self.chat, servers=names)
        self.settings_changed.emit()

    def change_settings(self, values: Mapping[str, Any] | None) -> None:
        """None goes back to the model's defaults."""
        self._alerts.clear("settings value")
        with self._alerts.catching("settings value", self.chat.id):
            settings = None if values is None else self._changed_by(values)
            self._desks.open.chat = replace(self.chat, settings=settings)
        self.settings_changed.emit()

    @property
    def saved(self) -> bool:
        return not self._desks.unsaved

    def save(self, quietly: bool = False) -> None:
        """What was typed or set, in any chat."""
        if self.saved:
            return
        with suppress(StoreError) if quietly else self._alerts.catching("saving"):
            for desk in self._desks.unsaved:
                if desk.chat.id and self._store.chat(desk.chat.id) is None:
                    text = "The chat has been deleted, so what you typed in it is now in the box of a new chat."
                    self._alerts.add(Alert("moved", text, "warning"))
                    self._move_to_new_chat(desk)
            for desk in self._desks.unsaved:
                desk.save(self._store)
            self._alerts.clear("saving")

    def _move_to_new_chat(self, desk: Desk) -> None:
        chat, blank = desk.chat, self._desks.of(self._blank())
        if not blank.in_use:
            blank.chat = replace(
                blank.chat, system_prompt=chat.system_prompt, settings=chat.settings, servers=chat.servers
            )
        blank.next += desk.clear()
        self._desks.drop(desk)
        if desk is self._desks.open:
            self.open(None)
        for hook in (self.unsent_changed, self.settings_changed, self.listed):
            hook.emit()

    def edit_queued(self, queued: Unsent) -> None:
        if queued in self.queue:
            self.queue.remove(queued)
            self._desks.open.next = queued + self.unsent
            self.unsent_changed.emit()

    def remove_queued(self, queued: Unsent) -> None:
        if queued in self.queue:
            self.queue.remove(queued)
            self.unsent_changed.emit()
            self._offer_undo("cancel", "Removed the queued message.", lambda: self.set_unsent(queued + self.unsent))

    def _offer_undo(self, topic: str, text: str, undo: Callable[[], object]) -> None:
        self._alerts.replace(Alert(topic, text, "note", ("Undo", undo), self.chat.id))
