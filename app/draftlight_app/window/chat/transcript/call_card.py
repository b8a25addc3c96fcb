"""A tool call in a reply: a line that unfolds to its arguments and its result, and the question before it runs."""

import re
from collections.abc import Callable
from functools import partial
from math import ceil

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QPushButton, QSizePolicy, QTextEdit, QWidget

from draftlight_app.calling import Permission, argument_lines, argument_summary
from draftlight_app.store import OPEN, Call, Outcome
from draftlight_app.window.chat.thumbnails import Thumbnails
from draftlight_app.window.chat.transcript.row import fit_text
from draftlight_app.window.kit.theme import mono_font, theme
from draftlight_app.window.kit.widgets import (
    STRETCH,
    ElidedLabel,
    Widget,
    button,
    column,
    frame,
    icon,
    label,
    row,
    set_role,
)
from draftlight_app.window.reading.trace_text import TraceText, units
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.matches import folded

_PADDING, _MOST_LINES, _LONGEST_NAME = 12, 14, 40
_ARMING_MILLISECONDS = 400
"""The second half of a double click must not answer the next call, whose buttons appear in the same place."""


class _PlainBox(QTextEdit):
    """As tall as its text, up to a height from which it scrolls."""

    def __init__(self, text: str, name: str) -> None:
        super().__init__(readOnly=True, tabChangesFocus=True)
        self.setProperty("role", "bare")
        self.setAccessibleName(name)
        self.document().setDocumentMargin(0)
        self.setPlainText(text)
        self._restyle()
        theme().changed.connect(self._restyle)

    def _restyle(self) -> None:
        font = mono_font()
        font.setPointSize(theme().font_size - 1)
        self.setFont(font)

    def fit(self, width: int) -> None:
        lines, metrics = self.document().blockCount(), self.fontMetrics()
        most = _MOST_LINES * metrics.lineSpacing()
        # A long text is not laid out whole only to learn that it is too tall.
        if lines > _MOST_LINES or self.document().characterCount() > 400 * _MOST_LINES:
            self.setFixedSize(width, most)
            return
        if self.document().textWidth() != width and not self.verticalScrollBar().isVisible():
            self.document().setTextWidth(width)
        self.setFixedSize(width, min(ceil(self.document().size().height()) + 2, most))

    def select_match(self, pattern: re.Pattern[str], number: int) -> None:
        text, cursor = self.toPlainText(), self.textCursor()
        for match in list(pattern.finditer(folded(text)))[: number + 1][-1:]:
            cursor.setPosition(units(text[: match.start()]))
            cursor.setPosition(units(text[: match.end()]), QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(cursor)


class _Question(QWidget):
    """It shows the arguments as they would be sent, and never takes the keyboard: Enter must not answer it."""

    def __init__(self, call: Call, answer: Callable[[Permission], None]) -> None:
        super().__init__()
        self.arguments = _PlainBox(argument_lines(call), "Arguments")
        self.text = f"Run this tool of the server {call.server}?"
        away = label(f"This server is not on this machine: the arguments go to {call.host}.", "warning", wrap=True)
        self.buttons = {
            Permission.ONCE: button("Allow once", "primary"),
            Permission.ALWAYS: button("Always allow this tool"),
            Permission.NO: button("Decline"),
        }
        for permission, choice in self.buttons.items():
            choice.setEnabled(False)
            choice.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            choice.clicked.connect(partial(lambda given, *_: answer(given), permission))
        self.setLayout(
            column(self.arguments, label(self.text, wrap=True), away, row(*self.buttons.values(), STRETCH), spacing=8)
        )
        away.setVisible(bool(call.host))
        QTimer.singleShot(_ARMING_MILLISECONDS, self, self._arm)

    def _arm(self) -> None:
        for choice in self.buttons.values():
            choice.setEnabled(True)
        QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(self, self.text))


class CallCard(QFrame):
    toggled = Signal()

    def __init__(self, make_view: Callable[[], TraceText]) -> None:
        super().__init__()
        self._make_view = make_view
        self.view: TraceText | None = None
        """The call as the model wrote it. Like `result`, it exists only while it shows."""
        self.result: _PlainBox | None = None
        self.pictures: Thumbnails | None = None
        self.unfolded = False
        self._call: Call | None = None
        self._question: _Question | None = None
        self.setProperty("role", "card")
        self.fold = button("", "flat")
        self.fold.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.fold.clicked.connect(self.toggle)
        self._about, self._state = ElidedLabel(role="muted"), label(role="muted")
        self._reason = ElidedLabel(role="error")
        self._heading = label("Result", "caption")
        head = row(self.fold, self._about, self._state, margins=(4, 0, _PADDING, 0))
        head.setStretch(1, 1)
        self._inner = column(self._reason, self._heading, margins=(_PADDING, 0, _PADDING, 0))
        self._layout = column(head, self._inner, spacing=2)
        self.setLayout(self._layout)
        theme().changed.connect(self._draw_caret)

    @property
    def stops(self) -> list[QWidget]:
        """For the Tab key."""
        asking: list[QPushButton] = list(self._question.buttons.values()) if self._question else []
        return [self.fold, *filter(None, (self.view, self.result)), *asking]

    def follow(self, call: Call, live: LiveReply | None) -> None:
        asking = live is not None and live.asking == call
        if call != self._call:
            _drop(self.result)
            self._call, self.result = call, None
            self.fold.setText((call.name[:_LONGEST_NAME] or "Tool call").replace("&", "&&"))
            where = f"{call.server} at {call.host}" if call.host else call.server
            self._about.setText(" · ".join(filter(None, (where, argument_summary(call)[:300]))))
            self._reason.setText(" ".join(call.answer[:300].split()))
        if live is not None and asking and self._question is None:
            self._question = self._insert(-1, _Question(call, live.answer))
        elif not asking and self._question is not None:
            if self._question.isAncestorOf(self.window().focusWidget()):
                self.fold.setFocus()  # Qt would pass the keyboard on, perhaps to the next call's buttons.
            _drop(self._question)
            self._question = None
        words, role = ("Waiting for you", "warning") if asking else _state(call, live is not None)
        self._state.setText(words)
        set_role(self._state, role)
        ended = live is None or call.outcome not in (Outcome.NOT_RUN, Outcome.BEGUN)
        if not (self.unfolded or call.end == OPEN):
            self.rebuild()
        elif self.view is None:
            self.view = self._insert(0, self._make_view())
        if call.pictures and self.pictures is None:
            self.pictures = Thumbnails(editable=False)
            self._inner.addWidget(self.pictures)
            self.pictures.show_pictures(call.pictures)
        if not (self.unfolded and ended):
            _drop(self.result)
            self.result = None
        elif self.result is None:
            self.result = self._insert(
                self._inner.indexOf(self._heading) + 1, _PlainBox(call.answer or "(empty)", "Result")
            )
        self._heading.setVisible(self.result is not None)
        self._reason.setVisible(not self.unfolded and role == "error")
        is_open = any((self.view, self._question, self.pictures, role == "error"))
        self._layout.setContentsMargins(0, 3, 0, _PADDING - 2 if is_open else 3)
        self._draw_caret()

    def rebuild(self) -> None:
        """The next `follow` makes the view anew."""
        _drop(self.view)
        self.view = None

    def fit(self, width: int) -> None:
        inner = width - 2 * (_PADDING + self.frameWidth())
        if self.view is not None:
            fit_text(self.view, inner, growing=self._call is not None and self._call.end == OPEN)
        for box in filter(None, (self.result, self._question.arguments if self._question else None)):
            box.fit(inner)
        if self.pictures is not None:
            self.pictures.fit(inner)
        for widget in filter(None, (self._question, self)):  # Qt would pass the sizes upwards one event later.
            if (layout := widget.layout()) is not None:
                layout.activate()

    def toggle(self) -> None:
        self.unfolded = not self.unfolded
        self.toggled.emit()

    def _insert(self, place: int, widget: Widget) -> Widget:
        self._inner.insertWidget(place, widget)
        widget.show()
        return widget

    def _draw_caret(self) -> None:
        self.fold.setIcon(icon("ph.caret-down" if self.view else "ph.caret-right"))


def problem_card(text: str) -> QFrame:
    """For a server that gave no tools."""
    card, words = frame("card"), label(text, "warning", wrap=True)
    words.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    card.setLayout(column(words, margins=(_PADDING, 8, _PADDING, 8)))
    return card


def _state(call: Call, live: bool) -> tuple[str, str]:
    """Its words, and their role."""
    match call.outcome:
        case Outcome.NOT_RUN:
            return ("Writing…" if call.end == OPEN else "Waiting" if live else "Not run"), "muted"
        case Outcome.BEGUN:
            return ("Running…", "muted") if live else ("Interrupted", "error")
        case Outcome.DONE:
            return ("Done, result cut", "warning") if call.cut else ("Done", "muted")
        case Outcome.FAILED:
            return "Failed", "error"
        case Outcome.DECLINED:
            return "Declined", "muted"


def _drop(widget: QWidget | None) -> None:
    if widget is not None:
        widget.hide()
        widget.deleteLater()
