"""What the user does in the open chat: sending, editing, deleting and asking again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from draftlight import Settings, Trace
from draftlight.internal import MAX_PICTURES_A_MESSAGE
from draftlight_app.store import AttachedPicture, Attachment, Chat, Message, Preferences, Removed, Store, Unsent
from draftlight_app.window.state.alerts import Alert, Alerts
from draftlight_app.window.state.desk import Desk
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.loader import Loader
from draftlight_app.window.state.open_chat import OpenChat
from draftlight_app.window.state.replies import Replies, as_sampled
from draftlight_app.window.state.sight import CANNOT_SEE, Sight


class Conversation(OpenChat):
    def __init__(
        self,
        store: Store,
        preferences: Preferences,
        loader: Loader,
        replies: Replies,
        alerts: Alerts,
        flags: Mapping[str, Any],
    ) -> None:
        super().__init__(store, preferences, loader, replies, alerts, flags)
        self.sending = False
        """A message has left the composer, and its reply has not begun. The worker's thread reads this."""
        self._sight = Sight(loader, alerts)
        for news in (self.unsent_changed, loader.changed):
            news.connect(self._show_sight)
        replies.changed.connect(self._reply_changed)
        for hook in (replies.changed, self.opened):
            hook.connect(lambda *_: self._point_to_questions())

    def send(self) -> None:
        """During a reply, the message waits for its end."""
        desk, sent = self._desks.open, self.unsent
        if sent.is_blank or not self._can_see([*self.messages, sent.as_question], self.send):
            return
        if self.live is not None:
            desk.queue.append(sent)
            self.set_unsent(Unsent())
        elif self._can_reply():
            with self._alerts.catching("saving"):
                begins = not desk.chat.id
                desk = self._create() if begins else desk
                message = self._add(desk, sent)
                for topic in ("saving", "attach", "moved"):
                    self._alerts.clear(topic)
                self.sending = True
                self.set_unsent(Unsent())
                self._ask(desk, message, begins)
            self.sending = False

    def _create(self) -> Desk:
        blank = self._desks.open
        settings = self.settings if self.flags else self.chat.settings
        self._desks.switch(self._store.create_chat("", self.chat.system_prompt, settings), keeping=blank)
        self._desks.open.chat = replace(self.chat, servers=blank.chat.servers)
        self._desks.open.next = blank.clear()
        self._alerts.enter(self.chat.id)
        return self._desks.open

    def _add(self, desk: Desk, sent: Unsent) -> Message:
        branch = self._branch(desk)
        return self._store.add_message(
            desk.chat.id,
            branch[-1].id if branch else None,
            sent.text.rstrip(),
            sent.attachments,
            pictures=sent.pictures,
        )

    def _ask(self, desk: Desk, message: Message, begins: bool = False) -> None:
        history = [*(earlier for earlier in self._branch(desk) if earlier.id != message.id), message]
        self.save()
        self._reply(history, refused=lambda reason: self._take_back(message, reason, begins), chat=desk.chat)

    def _branch(self, desk: Desk) -> list[Message]:
        return self.messages if desk is self._desks.open else self._store.branch(desk.chat.id)

    def edit(
        self,
        message: Message,
        text: str,
        attachments: Sequence[Attachment] | None = None,
        pictures: Sequence[AttachedPicture] | None = None,
    ) -> bool:
        """A new version: a question is asked again, and a reply takes the old one's place. False if that failed."""
        files = message.attachments if attachments is None else attachments
        typed = Unsent(text, tuple(files), message.pictures if pictures is None else tuple(pictures))
        if typed.is_blank or not (self._idle() if message.role == "assistant" else self._can_reply()):
            return False
        asked = [*self._before(message), replace(typed.as_question, role=message.role)]
        if message.role != "assistant" and not self._can_see(asked, lambda: self._edit_again(message, typed)):
            return False
        with self._alerts.catching("saving"):
            if message.role != "assistant":
                new = self._store.add_message(
                    self.chat.id, message.parent_id, text.rstrip(), files, message.role, typed.pictures
                )
                self._reply([*self._before(message), new])
            elif text.rstrip() != message.answer.rstrip():
                self._store.rewrite_reply(message.id, text.rstrip())
                self._read_branch()
            self.set_edit(message, None)
            self._alerts.clear("attach")
            return True
        return False

    def _edit_again(self, message: Message, typed: Unsent) -> None:
        typed = self.edits.get(message.id, typed)
        self.edit(message, typed.text, typed.attachments, typed.pictures)

    def delete(self, message: Message) -> None:
        """Only this one: the messages after it stay."""
        if self._idle():
            with self._alerts.catching("saving"):
                removed, typed = self._store.delete_message(message.id), self.edits.get(message.id)
                self.set_edit(message, None)
                self._replies.forget_traces()
                self._read_branch()
                self._offer_undo("delete message", "Deleted the message.", lambda: self._restore(removed, typed))

    def _restore(self, removed: Removed, typed: Unsent | None) -> None:
        with self._alerts.catching("saving"):
            self._store.restore_message(removed)
            self.set_edit(removed.message, typed)
            self._replies.forget_traces()
            self._read_branch()

    def _read_branch(self) -> None:
        self.messages = self._store.branch(self.chat.id)
        self.changed.emit()
        self.listed.emit()

    def regenerate(self, message: Message) -> None:
        """Another reply in place of this one; or, to a question, a reply."""
        history = self._before(message) + ([] if message.role == "assistant" else [message])
        if history and self._can_reply() and self._can_see(history, lambda: self.regenerate(message)):
            self._reply(history)

    def run_again(self, message: Message, trace: Trace) -> None:
        """Another version with this reply's seed and sampling, so that only the draft settings differ."""
        history = self._before(message)
        if history and self._can_reply() and self._can_see(history, lambda: self.run_again(message, trace)):
            self._reply(history, settings=as_sampled(trace))

    def resume(self, message: Message) -> None:
        history = self._before(message) if message.status.can_continue else []
        if history and self._can_reply() and self._can_see(history, lambda: self.resume(message)):
            self._reply(history, continued=message)

    def switch(self, message: Message, step: int) -> None:
        """To the branch before or after."""
        number = message.siblings.index(message.id) + step
        if self.live is None and 0 <= number < len(message.siblings):
            with self._alerts.catching():
                self._store.select(message.siblings[number])
                self._read_branch()

    def stop(self) -> None:
        self._replies.stop(self.chat.id)

    def _before(self, message: Message) -> list[Message]:
        return self.messages[: [other.id for other in self.messages].index(message.id)]

    def _idle(self) -> bool:
        self._alerts.clear("reply")
        if self.live is not None:
            text = "A reply is still being written. Wait for it, or press Stop."
            self._alerts.add(Alert("wait", text, "note", chat=self.chat.id))
        return self.live is None

    def _can_reply(self) -> bool:
        if not self._idle():
            return False
        if self._loader.info is None and not self._loader.loading:
            remedy = ("Load it", self._loader.load) if self._loader.request.model else None
            self._alerts.add(Alert("model", "No model is loaded. Choose one at the top first.", "warning", remedy))
            return False
        return True

    def _can_see(self, history: Sequence[Message], again: Callable[[], object]) -> bool:
        """Whether the model takes these messages' pictures, or the user has agreed to go on without them."""
        if (many := len(history[-1].pictures)) > MAX_PICTURES_A_MESSAGE:  # Two unsent messages were joined.
            text = f"A message takes at most {MAX_PICTURES_A_MESSAGE} pictures, and this has {many}. Remove some."
            self._alerts.replace(Alert("attach", text, chat=self.chat.id))
            return False
        shown = self.messages
        return self._sight.allows(self.chat.id, history, lambda: shown == self.messages and again())

    def _show_sight(self) -> None:
        typed = (self.unsent, *self.queue, *self.edits.values())
        self._sight.follow(self.chat.id, [picture for one in typed for picture in one.pictures])

    def _reply(
        self,
        history: list[Message],
        continued: Message | None = None,
        refused: Callable[[str], None] | None = None,
        settings: Settings | None = None,
        chat: Chat | None = None,
    ) -> None:
        """In the open chat, unless another is named."""
        chat = chat or self.chat
        if chat.id == self.chat.id:
            self._alerts.clear("delete message")  # Its Undo would change the branch under the reply.
            self._alerts.clear(CANNOT_SEE)
            self.messages = [*history, continued] if continued else history
        self._replies.begin(
            history,
            chat,
            lambda: settings or self._settings_of(chat),
            continued=continued,
            refused=refused,
            allowed=lambda: self._sight.allows(chat.id, history, self.send if refused else lambda: None),
        )

    def _take_back(self, message: Message, reason: str, began_chat: bool) -> None:
        """A message that the model cannot take returns to the composer. A chat that was made for it goes again."""
        shown_in: int | None = message.chat_id
        with self._alerts.catching():
            if (chat := self._store.chat(message.chat_id)) is None:
                return
            desk = self._desks.of(chat)
            desk.take_back(message.as_typed)
            self.unsent_changed.emit()
            desk.save(self._store)
            self._store.remove_message(message.id)
            if began_chat:
                self._move_to_new_chat(desk)
                self.save()
                self._store.delete(chat.id)
                shown_in, reason = (None, f"{reason} It is in the box of a new chat.") if self.chat.id else (0, reason)
        self._alerts.add(Alert("reply", f"The message was not sent. {reason}".strip(), chat=shown_in))

    def _go_on(self, ended: LiveReply) -> None:
        """With the queue. After a reply that was stopped or failed, the user decides."""
        if (desk := self._desks.with_queue(ended.chat_id)) is None:
            return
        if ended.trace.finished is not None and not ended.stopped:
            with self._alerts.catching("saving"):
                message = self._add(desk, desk.queue[0])
                del desk.queue[0]
                self._ask(desk, message)
        if ended.chat_id not in self._replies.live:
            desk.take_back()
        self.unsent_changed.emit()

    def _point_to_questions(self) -> None:
        """A call that waits in another chat would wait unseen."""
        waiting = [chat_id for chat_id, live in self._replies.live.items() if live.asking and chat_id != self.chat.id]
        self._alerts.clear("asking")
        if waiting:
            text = "A tool call in another chat is waiting for your answer."
            self._alerts.add(Alert("asking", text, "warning", ("Show", lambda: self.open(waiting[0]))))

    def _reply_changed(self, live: LiveReply) -> None:
        if live.chat_id == self.chat.id:
            if live is not self.live:
                self._alerts.clear("wait")
            with self._alerts.catching():  # Only the end of the branch is read, since the rest may be long.
                reply = self._store.message(live.message_id) if live.message_id else None
                ids = [message.id for message in self.messages]
                if reply is not None and reply.parent_id in ids[-2:]:
                    self.messages = [*self.messages[: ids.index(reply.parent_id) + 1], reply]
                elif live is not self.live:
                    self.messages = self._store.branch(self.chat.id)
            self.changed.emit()
        if live.chat_id not in self._replies.live:
            self._go_on(live)
        self.listed.emit()
