"""A message of the user's, which can be edited in place."""

from math import ceil

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetricsF
from PySide6.QtWidgets import QWidget

from draftlight_app.store import Message
from draftlight_app.window.chat.attached import FileChips
from draftlight_app.window.chat.thumbnails import Thumbnails
from draftlight_app.window.chat.transcript.editor import is_editing, open_editor
from draftlight_app.window.chat.transcript.row import MessageRow, fit_text
from draftlight_app.window.kit.widgets import (
    STRETCH,
    ElidedLabel,
    button,
    column,
    frame,
    label,
    row,
    set_tab_order,
)
from draftlight_app.window.reading.markdown.view import ReadingView
from draftlight_app.window.state.marks import MarkedText
from draftlight_app.window.state.session import Session

_PADDING = 14
_FOLD_LINES, _FOLD_CHARACTERS = 16, 1500


class QuestionRow(MessageRow):
    def __init__(self, session: Session, message: Message, width: int, parent: QWidget) -> None:
        super().__init__(session, message, parent)
        self.resize(width, 0)
        start = "\n".join(message.content[:_FOLD_CHARACTERS].split("\n")[:_FOLD_LINES])
        folded = len(message.content) > len(start) + 200
        self.body = self._text = self._embed(ReadingView(MarkedText(text=start + "…" if folded else message.content)))
        self._text.markdown = False
        self._text.setAccessibleName("Your message" if message.role == "user" else f"{message.role} message")
        self._text.refresh()
        self._unfold = button("Show all", "flat")
        self._unfold.clicked.connect(self.unfold)
        self._answer = button("Reply to this")
        self._answer.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # A click hides it, and would strand the keyboard.
        self._answer.clicked.connect(lambda: session.conversation.regenerate(self.message))
        self._waiting = label("The reply will begin when the model has loaded.", "muted")

        self._files = FileChips(editable=False)
        self._files.reused.connect(session.context.add)
        self._notes: list[QWidget] = [self._files]
        if message.role != "user":
            self._notes.append(ElidedLabel(message.role, "muted"))
        self._pictures = [Thumbnails(editable=False)] if message.pictures else []
        self._bubble = frame("bubble")
        parts = *self._pictures, *self._notes, self.body, self._unfold
        self._bubble.setLayout(column(*parts, margins=(_PADDING, 9, _PADDING, 6)))
        for pictures in self._pictures:
            pictures.show_pictures(message.pictures)
        buttons = (self._copy, self._edit, self._more)
        tools = column(STRETCH, row(self._branches, *buttons, spacing=0, margins=(0, 0, 0, 6)))
        self._shown = QWidget()
        self._shown.setLayout(row(STRETCH, tools, self._bubble))
        self.setLayout(column(self._shown, row(self._answer, self._waiting, STRETCH), spacing=0))
        self._files.show_files(message.attachments)
        self._unfold.setVisible(folded)
        self.body.setVisible(bool(message.content))
        set_tab_order(self.body, self._unfold, self._earlier, self._later, *buttons, self._answer)

    @property
    def in_use(self) -> bool:
        return is_editing(self) or super().in_use

    def show_message(self, message: Message, last: bool) -> None:
        super().show_message(message, last)
        if message.attachments:
            self._files.show_files(message.attachments, self.session.context.sent_states(message.attachments))
        idle = self.session.conversation.live is None
        self._answer.setVisible(last and idle)
        self._waiting.setVisible(last and not idle)

    def _fit_texts(self, width: int) -> None:
        room = width - 2 * _PADDING - (180 if len(self.message.siblings) > 1 else 110)
        text, metrics = self._text.source.text, QFontMetricsF(self.body.font())
        lines = text.split("\n") if len(text) < 2 * _FOLD_CHARACTERS and "\t" not in text else None
        needed = ceil(max(map(metrics.horizontalAdvance, lines))) + 2 if lines else room
        fit_text(self.body, min(needed, room))
        for pictures in self._pictures:
            pictures.fit(room)
        for note in self._notes:
            note.setMaximumWidth(room)
        for box in (self._bubble, self._shown):  # Qt would pass the new size upwards only one event later.
            if (layout := box.layout()) is not None:
                layout.activate()

    def unfold(self) -> None:
        if self._unfold.isHidden():
            return
        self._text.source.text = self.message.content
        self._text.redraw()
        self._unfold.hide()

    def edit(self) -> None:
        open_editor(self, self._shown)
