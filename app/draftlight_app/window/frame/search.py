"""The search field, and the way from one match to the next: through the open chat, then on to the next chat."""

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from draftlight_app.window.kit.widgets import ElidedLabel, IconButton, row
from draftlight_app.window.state.matches import Match, find_matches
from draftlight_app.window.state.session import Session


class SearchField(QLineEdit):
    stepped = Signal(int)
    left = Signal()
    """Esc was pressed with nothing to clear."""

    def __init__(self) -> None:
        super().__init__(placeholderText="Search chats", clearButtonEnabled=True)
        self.setAccessibleName("Search chats")

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            event.accept()  # Or else it would be the shortcut that stops the reply.
            if event.type() == QEvent.Type.KeyPress:
                self.clear() if self.text() else self.left.emit()
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.stepped.emit(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
        else:
            super().keyPressEvent(event)


class MatchBar(QWidget):
    found = Signal(object, object)
    """A `Match`, and the pattern that it is of."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._chats, self._conversation = session.chats, session.conversation
        self._matches: list[Match] = []
        self._at: Match | None = None
        self._searched = ""
        self.count = ElidedLabel(role="muted")
        before, after = IconButton("ph.caret-up", "Previous match"), IconButton("ph.caret-down", "Next match")
        before.clicked.connect(lambda: self.step(-1))
        after.clicked.connect(lambda: self.step(1))
        layout = row(self.count, before, after, spacing=0, margins=(10, 0, 0, 0))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self._chats.changed.connect(self._search)
        self._conversation.changed.connect(self._search)
        self._search()

    def go_to(self, message_id: int) -> None:
        self._show(next((match for match in self._matches if match.message_id == message_id), None))

    def step(self, step: int) -> None:
        matches, ids = self._matches, [entry.chat_id for entry in self._chats.entries]
        number = matches.index(self._at) + step if self._at in matches else 0 if step > 0 else len(matches) - 1
        if not 0 <= number < len(matches) and self._chats.query and ids:
            here = self._conversation.chat.id
            entry = self._chats.entries[(ids.index(here) + step) % len(ids) if here in ids else min(step, 0)]
            self._conversation.open(entry.chat_id, entry.message_id)
            matches, number = self._matches, min(step, 0)
        self._show(matches[number % len(matches)] if matches else None)

    def _search(self) -> None:
        query, messages = self._chats.query, self._conversation.messages
        if query != self._searched:
            self._searched, self._at = query, None
        self._pattern, self._matches = find_matches(query, messages if query else [])
        # The store also finds words in attachments, and in other forms.
        hits = {entry.message_id for entry in self._chats.entries} - {match.message_id for match in self._matches}
        self._matches += [Match(message.id, 0) for message in messages if message.id in hits]
        order = {message.id: number for number, message in enumerate(messages)}
        self._matches.sort(key=lambda match: order[match.message_id])
        self.setVisible(bool(query and self._chats.entries))
        self._count()

    def _show(self, match: Match | None) -> None:
        self._at = match
        self._count()
        if match is not None:
            self.found.emit(match, self._pattern)

    def _count(self) -> None:
        place = f"{self._matches.index(self._at) + 1} of " if self._at in self._matches else ""
        self.count.setText(f"{place}{len(self._matches) or 'None'} in this chat")
