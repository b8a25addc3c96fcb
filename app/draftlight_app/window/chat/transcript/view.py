"""The transcript: a row for each message of the open branch."""

import re

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QTextCursor
from PySide6.QtWidgets import QApplication, QTextEdit, QWidget

from draftlight_app.store import Message
from draftlight_app.window.chat.transcript.question_row import QuestionRow
from draftlight_app.window.chat.transcript.reply_row import ReplyRow
from draftlight_app.window.chat.transcript.row import MessageRow
from draftlight_app.window.chat.transcript.scroller import Scroller
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.marks import Place, View
from draftlight_app.window.state.matches import Match
from draftlight_app.window.state.session import Session


def _guess_height(message: Message) -> int:
    height = 50 + 24 * (len(message.content) // 100 + message.content.count("\n") * 2 // 3)
    return height if message.role == "assistant" else min(height, 450) + 200 * bool(message.pictures)


class Transcript(Scroller):
    hovered = Signal(object, object)
    selected = Signal(object, object)
    """A message, and a `Place` in it."""
    inspected = Signal(object)
    edited = Signal()
    """An edit has been sent."""
    typed = Signal(str)
    """Text that belongs in the composer."""
    pasted = Signal()
    left = Signal()
    """The keyboard has gone elsewhere."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._messages: list[Message] = []
        self._live: LiveReply | None = None
        self.view = View.MARKS
        self.setAccessibleName("Transcript")
        if isinstance(application := QApplication.instance(), QApplication):
            application.focusChanged.connect(self._focus_moved)
        session.conversation.opened.connect(self._opened)
        session.conversation.changed.connect(self._show_messages)
        session.replies.trace_read.connect(lambda _: self._show_messages())
        session.replies.grew.connect(self._grew)

    def set_view(self, view: View) -> None:
        self.view = view
        for key, row in list(self.rows.items()):
            if isinstance(row, ReplyRow) and (row.in_use or row.geometry().intersects(self.viewport().rect())):
                row.set_view(view)
            elif isinstance(row, ReplyRow):
                self._drop(key)
        self.arrange()

    def make_row(self, number: int) -> MessageRow:
        message = self._messages[number]
        row: MessageRow
        if message.role == "assistant":
            row = reply = ReplyRow(self._session, message, self.view, self.row_width, self.viewport())
            reply.hovered.connect(self.hovered)
            reply.selected.connect(self._select)
            reply.inspected.connect(self.inspected)
        else:
            row = QuestionRow(self._session, message, self.row_width, self.viewport())
        row.show_message(message, number == len(self._messages) - 1)
        if message.id in self._session.conversation.edits:
            row.edit()
        return row

    def reveal_message(self, message_id: int) -> MessageRow | None:
        return self.reveal(self.keys.index(message_id)) if message_id in self.keys else None

    def reveal_match(self, match: Match, pattern: re.Pattern[str]) -> None:
        for other in self.rows.values():
            for text in other.findChildren(QTextEdit):
                if text.isReadOnly():
                    text.moveCursor(QTextCursor.MoveOperation.Start)
        if (row := self.rows.get(match.message_id) or self.reveal_message(match.message_id)) is not None:
            found = row.select_match(pattern, match)
            self.arrange()
            self.reveal_area(found, found.cursorRect())

    def focused(self) -> Message | None:
        return None if (row := self.focused_row()) is None else row.message

    def keyPressEvent(self, event: QKeyEvent) -> None:
        plain = not event.modifiers() & ~Qt.KeyboardModifier.ShiftModifier
        if plain and event.text().strip() and event.text().isprintable():
            self.typed.emit(event.text())
        elif event.matches(QKeySequence.StandardKey.Paste):
            self.pasted.emit()
        else:
            super().keyPressEvent(event)

    def _focus_moved(self, old: QWidget | None, new: QWidget | None) -> None:
        was, now = (widget is not None and self.isAncestorOf(widget) for widget in (old, new))
        if was or now:
            self._soon.start()
        if was and not now:
            self.left.emit()

    def walk(self, step: int) -> None:
        """Give the keyboard to the message before or after the one that has it, or else to the last."""
        if self.keys:
            now = self.focused()
            number = self.keys.index(now.id) + step if now else len(self.keys) - 1
            self.reveal(min(max(number, 0), len(self.keys) - 1)).take_focus()

    def edit(self, message: Message) -> None:
        if (row := self.reveal_message(message.id)) is not None:
            row.edit()

    def select_round(self, message: Message, number: int) -> None:
        row = self.rows.get(message.id) or self.reveal_message(message.id)
        self.clear_selections()
        for view in row.views if isinstance(row, ReplyRow) else ():
            view.select_round(number)
            if (area := view.selection_rect()) is not None:
                self.reveal_area(view, area)

    def _select(self, message: Message, place: Place) -> None:
        row = self.rows[message.id]
        self.clear_selections(but=row)
        for view in row.views if isinstance(row, ReplyRow) else ():
            view.select(place)
            if (area := view.selection_rect()) is not None:
                self.reveal_area(view, area)
        self.selected.emit(message, place)

    def clear_selections(self, but: MessageRow | None = None) -> None:
        for row in self.rows.values():
            for view in row.views if isinstance(row, ReplyRow) and row is not but else ():
                view.select(None)

    def _opened(self) -> None:
        self.following = True

    def _show_messages(self) -> None:
        conversation, focused = self._session.conversation, self.focused()
        self._messages = messages = conversation.messages
        began, self._live = conversation.live not in (None, self._live), conversation.live
        self.following |= began
        place = self.keys.index(focused.id) if focused else None
        self.set_rows({message.id: _guess_height(message) for message in messages})
        for message in messages:
            if (row := self.rows.get(message.id)) is not None:
                row.show_message(message, message is messages[-1])
        self.arrange()
        if focused and place is not None and focused.id not in self.keys:
            if began:
                self.edited.emit()
            elif place < len(messages) and focused.id in messages[place].siblings:
                self.reveal(place).take_focus()

    def _grew(self, live: LiveReply) -> None:
        if live.message_id is not None and isinstance(row := self.rows.get(live.message_id), ReplyRow):
            row.refresh()
            if row.fit(self.row_width) != row.height():
                self.arrange()
