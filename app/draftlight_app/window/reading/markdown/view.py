"""Rendered Markdown, with or without the marks of its tokens."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from PySide6.QtCore import QPoint, QRect, QRectF, Qt, QTimer, QUrl
from PySide6.QtGui import (
    QColor,
    QDesktopServices,
    QGuiApplication,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QTextCursor,
)
from PySide6.QtWidgets import QWidget

from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import icon
from draftlight_app.window.reading.markdown.items import Line
from draftlight_app.window.reading.markdown.parse import Parsed, Parser
from draftlight_app.window.reading.markdown.runs import RunWriter
from draftlight_app.window.reading.markdown.styles import Styles
from draftlight_app.window.reading.markdown.ticks import Tick, paint_ticks
from draftlight_app.window.reading.markdown.writer import Writer
from draftlight_app.window.reading.trace_text import WAITING_MILLISECONDS, TraceText
from draftlight_app.window.state.marks import MarkedText, Place, pending_guesses

_CHARACTERS_A_STEP = 1000
"""A third as many while the reply is live, since each step is then painted too."""
_FORMULA_SIGN, _SIGNS_A_STEP = re.compile(r"\$+|\\[][()]"), 8
"""A step also ends after four formulas, since each has a picture to be painted."""
_TICK_REACH = 4
"""Pixels beside a tick at which the pointer is on it."""


class ReadingView(TraceText):
    def __init__(
        self, source: MarkedText, parent: QWidget | None = None, *, marked: bool = True, quiet: bool = False
    ) -> None:
        super().__init__(parent)
        self.source = source
        self.live = False
        """The text is still growing."""
        self.markdown = True
        self._marked, self._quiet = marked, quiet
        self._copied: int | None = None
        self._reset()

    def redraw(self) -> None:
        self._reset()
        self.refresh()

    def _reset(self) -> None:
        self.document().clear()
        self.pieces.clear()
        self._styles = Styles(self.font(), quiet=self._quiet)
        self.setTabStopDistance(self._styles.em * 2.2)
        self._parser = Parser()
        self._runs = RunWriter(self, self.source, self._styles, self._marked)
        self._writer = Writer(self._runs, self._styles)
        self._fed, self._waiting, self._growing = 0, False, False
        self._pending = (0, 0)
        """Where the guesses that are being checked stand. All other positions are counted without them."""

    def refresh(self) -> None:
        self._later.stop()
        self.source.update()
        text, fed, parsed = self.source.text, self._fed, None
        if not self._waiting:  # Text after a formula that is being drawn would be written twice.
            end = min(fed + _CHARACTERS_A_STEP // (3 if self.live else 1), len(text))
            signs = [sign.end() for sign in _FORMULA_SIGN.finditer(text, fed, end)]
            fed = signs[_SIGNS_A_STEP - 1] if len(signs) > _SIGNS_A_STEP else end
        growing = self.live or fed < len(text)
        if (fed, growing, False) != (self._fed, self._growing, self._waiting):
            self._fed = self._runs.fed = fed
            self._growing = growing
            parsed = (
                self._parser.parse(text[:fed], growing=growing) if self.markdown else self._parser.plain(text[:fed])
            )
            self._waiting = parsed.waiting
        self._edit(lambda cursor: self._write(cursor, parsed))
        if self._waiting or fed < len(text):
            self._later.start(WAITING_MILLISECONDS if self._waiting else 10 if self.live else 0)

    def _write(self, cursor: QTextCursor, parsed: Parsed | None) -> None:
        cursor.setPosition(self._pending[0])
        cursor.setPosition(self._pending[1], QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        self._pending = (0, 0)
        if parsed:
            self._writer.write(cursor, parsed.closed, parsed.open)
        if not self._growing:
            self._writer.finish(cursor)
        elif self._marked and self.source.trace is not None and self._fed == len(self.source.text):
            last = next(reversed(self._writer.written), None)
            in_code = last is not None and _kind(last.item) == "code_foot"
            end = self.document().characterCount() - 1
            cursor.setPosition(start := last.before if last and in_code else end - 1 if last and last.table else end)
            style = self._styles.char("code" if in_code else "text")
            self._write_guesses(cursor, pending_guesses(self.source.trace), style)
            self._pending = (start, cursor.position())

    def _in_document(self, position: int) -> int:
        start, end = self._pending
        return position + (end - start if start < position else 0)

    def code_blocks(self) -> list[str]:
        heads = (n for n, written in enumerate(self._writer.written) if _kind(written.item) == "code_head")
        return [self._code(number) for number in heads]

    def _code(self, head: int) -> str:
        """From the source, since the document may hold guesses."""
        code = ""
        for written in self._writer.written[head + 1 :]:
            if not isinstance(line := written.item, Line) or line.kind != "code":
                break
            text = "".join(run.text for run in line.runs)
            if line.runs and self.source.text[line.runs[-1].end - 1 : line.runs[-1].end] == "\r":
                text = text[:-1]
            code += text if line.follows == "word" else f"\n{text}"
        return code[1:]

    def _visible(self, area: QRect) -> Iterator[tuple[int, Line, QRectF]]:
        """The lines in `area` that have something painted behind them, with their rectangles."""
        written, document = self._writer.written, self.document()
        top, bottom = (self.cursorForPosition(QPoint(0, y)).position() for y in (area.top(), area.bottom()))
        first, last = (bisect_right(written, at, key=lambda entry: entry.start) for at in (top, bottom))
        for number in range(max(first - 2, 0), min(last + 2, len(written))):
            line = written[number].item
            if isinstance(line, Line) and line.decorated:
                at = self._in_document(written[number].start)
                yield number, line, document.documentLayout().blockBoundingRect(document.findBlock(at))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._writer.decorated:
            with QPainter(self.viewport()) as painter:
                self._paint_behind(painter, event.rect())
        super().paintEvent(event)
        if self.source.trace is not None and (ticks := self._ticks(event.rect())):
            paint_ticks(self, self.source.trace, ticks, self._hovered if self._hovered in dict(ticks) else self.current)

    def _ticks(self, area: QRect) -> list[Tick]:
        """Those in `area`, or near enough to open into it."""
        margin = round(4 * self._styles.em)
        corners = (QPoint(0, area.top() - margin), QPoint(self.viewport().width(), area.bottom() + margin))
        top, bottom = (self.cursorForPosition(corner).block() for corner in corners)
        ends = (top.position() - 1, bottom.position() + bottom.length())
        first, last = (bisect_right(self.pieces, at, key=lambda piece: piece.start) for at in ends)
        return [
            Tick(place, self.cursorRect(self._cursor(self._in_document(start))).translated(shift, 0))
            for start, end, place, shift in self.pieces[first:last]
            if start == end
        ]

    def place_at(self, point: QPoint) -> Place | None:
        for place, area in self._ticks(QRect(point, point)):
            if area.adjusted(-_TICK_REACH, 0, _TICK_REACH, 0).contains(point):
                return place
        return super().place_at(point)

    def _paint_behind(self, painter: QPainter, area: QRect) -> None:
        colours, width, em = theme().colours, self.viewport().width(), self._styles.em
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.surface))
        top, lines = area.top() - 50.0, list(self._visible(area))
        for number, line, box in lines:
            left = self._styles.left(line.indent)
            if line.indent.quotes:
                bar = QRectF(0, box.top() - 2, 3, box.height() + 4).translated(
                    left - (3 if line.marker else 1.1) * em, 0
                )
                painter.fillRect(bar, QColor(colours.border))
            if line.kind == "rule":
                painter.fillRect(QRectF(left, round(box.center().y()), width - left, 1), QColor(colours.border))
            elif line.kind == "code_head":
                top = box.top()
            if line.kind == "code_foot" or (line.kind.startswith("code") and number == lines[-1][0]):
                bottom = box.top() + 0.8 * em if line.kind == "code_foot" else area.bottom() + 50
                painter.drawRoundedRect(QRectF(left, top, width - left, bottom - top), 8, 8)
        for number, line, box in lines:
            if line.kind == "code_head":
                icon("ph.check" if number == self._copied else "ph.copy").paint(painter, self._copy_button(box))

    def _copy_button(self, head: QRectF) -> QRect:
        return QRect(self.viewport().width() - 28, round(head.top()) + 7, 18, 18)

    def _button_at(self, point: QPoint) -> int | None:
        if point.x() < self.viewport().width() - 34:
            return None
        for number, line, box in self._visible(QRect(point, point)):
            if line.kind == "code_head" and self._copy_button(box).adjusted(-6, -6, 6, 6).contains(point):
                return number
        return None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        point = event.position().toPoint()
        clickable = self.anchorAt(point) or self._button_at(point) is not None
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor if clickable else Qt.CursorShape.IBeamCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        point = event.position().toPoint()
        if event.button() != Qt.MouseButton.LeftButton or self.textCursor().hasSelection():
            return
        if (head := self._button_at(point)) is not None:
            QGuiApplication.clipboard().setText(self._code(head))
            self._show_copied(head)
            QTimer.singleShot(1500, self, lambda: self._show_copied(None))
        elif address := self.anchorAt(point):
            QDesktopServices.openUrl(QUrl(address))

    def _show_copied(self, head: int | None) -> None:
        self._copied = head
        self.viewport().update()

    def tip_at(self, point: QPoint) -> str:
        return "Copy the code" if self._button_at(point) is not None else self.anchorAt(point) or super().tip_at(point)


def _kind(item: object) -> str:
    return item.kind if isinstance(item, Line) else "table"
