"""A reply token by token, with its rejected guesses struck through beside their corrections."""

from typing import Literal

from PySide6.QtGui import QColor, QTextBlockFormat, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QWidget

from draftlight import Span, Trace
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.reading.legend import mark_format
from draftlight_app.window.reading.trace_text import COPY_AS, Piece, TraceText
from draftlight_app.window.state.marks import LONGEST_LINE, Mark, Place, lost_guesses, mark_of, one_line, place_of

_PIECES_A_STEP = 400


class TokenView(TraceText):
    def __init__(self, parent: QWidget | None = None, *, part: Literal["all", "answer", "thought"] = "all") -> None:
        super().__init__(parent)
        self.setAccessibleName("Reply, token by token")
        self.trace: Trace | None = None
        self._part = part
        self._show_rejected = True
        self.redraw()

    def set_trace(self, trace: Trace | None) -> None:
        self.trace = trace
        self.select(None)
        self.redraw()

    def set_show_rejected(self, show: bool) -> None:
        if show != self._show_rejected:
            self._show_rejected = show
            self.redraw()

    def redraw(self) -> None:
        self.document().clear()
        self.pieces.clear()
        self._rounds = 0
        self._end = 0
        """Where the pending guesses begin."""
        self._thinking = False
        self._styles = {mark: mark_format(mark) for mark in Mark}
        self._lines = QTextBlockFormat()
        self._lines.setLineHeight(4, QTextBlockFormat.LineHeightTypes.LineDistanceHeight.value)
        QTextCursor(self.document()).setBlockFormat(self._lines)
        self.refresh()

    def refresh(self) -> None:
        self._later.stop()
        if self.trace is None:
            return
        if len(self.trace.rounds) < self._rounds:
            self.redraw()
            return
        bar = self.verticalScrollBar()
        following = bar.value() == bar.maximum() and self.trace.finished is None
        self._edit(self._write)
        if following:
            bar.setValue(bar.maximum())

    def _write(self, cursor: QTextCursor) -> None:
        assert self.trace is not None
        cursor.setPosition(self._end)
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        # Counted in tokens, not seconds: most of the cost is the layout, which comes after this function.
        limit = len(self.pieces) + _PIECES_A_STEP
        while self._rounds < len(self.trace.rounds) and len(self.pieces) < limit:
            self._write_round(cursor, self.trace, self._rounds)
            self._rounds += 1
        self._end = cursor.position()
        if self._rounds < len(self.trace.rounds):
            self._later.start(0)
        elif self._shows(self._thinking):
            pending = ((one_line(guess.text), Mark.PENDING) for guess in self.trace.pending)
            self._write_guesses(cursor, pending, self._styles[Mark.TARGET])

    def _shows(self, thought: bool) -> bool:
        return self._part == "all" or thought == (self._part == "thought")

    def _write_round(self, cursor: QTextCursor, trace: Trace, number: int) -> None:
        round_ = trace.rounds[number]
        lost = lost_guesses(round_) if self._show_rejected else []
        for span in round_.spans:
            self._thinking = span.thought
            if lost and span.position >= round_.position + lost[0]:
                self._write_lost(cursor, trace, number, lost)
                lost = []
            if self._shows(span.thought):
                self._write_span(cursor, trace, span)
        self._write_lost(cursor, trace, number, lost)

    def _write_lost(self, cursor: QTextCursor, trace: Trace, number: int, lost: list[int]) -> None:
        for index in lost if self._shows(self._thinking) else ():
            guess, start = trace.rounds[number].guesses[index], cursor.position()
            self._write_guesses(cursor, [(one_line(guess.text), Mark(guess.verdict))], self._styles[Mark.TARGET])
            self.pieces.append(Piece(start, cursor.position(), Place(number, index, guess=True)))

    def _write_span(self, cursor: QTextCursor, trace: Trace, span: Span) -> None:
        place = place_of(trace, span.position)
        style = self._styles[mark_of(trace, place)]
        if span.thought:
            style = QTextCharFormat(style)
            style.setForeground(QColor(theme().colours.muted))
        length = cursor.positionInBlock()
        if length > LONGEST_LINE and (span.text.startswith(" ") or length > 2 * LONGEST_LINE):
            joined = QTextBlockFormat(self._lines)
            joined.setProperty(COPY_AS, "")
            cursor.insertBlock(joined)
        start = cursor.position()
        for number, line in enumerate(span.text.replace("\r", "").split("\n")):
            if number:
                # A line break is a token too: it needs a sign that can be marked and pointed at.
                sign = QTextCharFormat(style)
                sign.setForeground(QColor(theme().colours.discarded))
                sign.setProperty(COPY_AS, "")
                cursor.insertText("↵", sign)
                cursor.insertBlock(self._lines, QTextCharFormat())
            cursor.insertText(line, style)
        self.pieces.append(Piece(start, cursor.position(), place))
