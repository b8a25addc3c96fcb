"""The reading view: rendered Markdown that keeps the marks of its tokens."""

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
from PySide6.QtWidgets import QToolTip, QWidget

from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import icon, tip
from draftlight_app.window.reading.markdown.items import Line
from draftlight_app.window.reading.markdown.parse import Parsed, Parser
from draftlight_app.window.reading.markdown.styles import Styles
from draftlight_app.window.reading.markdown.writer import Writer
from draftlight_app.window.reading.trace_text import TraceText
from draftlight_app.window.state.marks import Mark, MarkedText, Place, lost_guesses, one_line

_CHARACTERS_A_STEP = 1000
_MOST_WAITING = 1000
"""Characters that are parsed again and again while formulas before them are being drawn."""
_SCHEMES = ("http", "https", "mailto")


class ReadingView(TraceText):
    def __init__(
        self, source: MarkedText, parent: QWidget | None = None, *, marked: bool = True, quiet: bool = False
    ) -> None:
        super().__init__(parent)
        self.source = source
        self.live = False
        """The text is still growing."""
        self.markdown = self.show_rejected = True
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
        self._writer = Writer(self, self.pieces, self.source, self._styles, self._marked)
        self._fed, self._waiting, self._growing = 0, False, False
        self._ghosts: list[tuple[int, int]] = []

    def refresh(self) -> None:
        self._later.stop()
        self.source.update()
        text, fed, parsed = self.source.text, self._fed, None
        if not self._waiting or fed - self._parser.closed_at < _MOST_WAITING:
            fed = min(fed + _CHARACTERS_A_STEP, len(text))
        growing = self.live or fed < len(text)
        if (fed, growing, False) != (self._fed, self._growing, self._waiting):
            self._fed, self._growing = fed, growing
            parsed = (
                self._parser.parse(text[:fed], growing=growing) if self.markdown else self._parser.plain(text[:fed])
            )
            self._waiting = parsed.waiting
        self._edit(lambda cursor: self._write(cursor, parsed))
        if self._waiting or fed < len(text):
            self._later.start(50 if self._waiting else 0)

    def _write(self, cursor: QTextCursor, parsed: Parsed | None) -> None:
        while self._ghosts:
            start, end = self._ghosts.pop()
            cursor.setPosition(start)
            cursor.setPosition(end, QTextCursor.MoveMode.KeepAnchor)
            cursor.removeSelectedText()
        if parsed:
            self._writer.write(cursor, parsed.closed, parsed.open)
        if self.live and self._marked and self._fed == len(self.source.text):
            self._write_ghosts(cursor)

    def _write_ghosts(self, cursor: QTextCursor) -> None:
        """At the live end: the guesses that the last round lost, before its correction, then those being checked."""
        trace, written = self.source.trace, self._writer.written
        if trace is None:
            return
        last = written[-1] if written else None
        in_code = last is not None and isinstance(last.item, Line) and last.item.kind == "code_foot"
        end = self.document().characterCount() - 1
        end = last.before if last and in_code else end - 1 if last and last.table else end
        ghosts = [(end, [(one_line(guess.text), Mark.PENDING) for guess in trace.pending])]
        if self.show_rejected and trace.rounds and (lost := lost_guesses(round_ := trace.rounds[-1])):
            correction, at = Place(len(trace.rounds) - 1, lost[0]), end
            for piece in reversed(self.pieces):
                if piece.place != correction:
                    break
                at = piece.start
            ghosts.append((at, [(one_line(round_.guesses[i].text), Mark(round_.guesses[i].verdict)) for i in lost]))
        for at, guesses in ghosts:
            cursor.setPosition(at)
            self._write_guesses(cursor, guesses, self._styles.char("code" if in_code else "text"))
            self._ghosts.append((at, cursor.position()))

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
                at = written[number].start
                for start, end in self._ghosts:
                    at += end - start if start < at else 0
                yield number, line, document.documentLayout().blockBoundingRect(document.findBlock(at))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._writer.decorated:
            with QPainter(self.viewport()) as painter:
                self._paint_behind(painter, event.rect())
        super().paintEvent(event)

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
            # Another scheme could start a program or open a file at a model's word.
            if QUrl(address).scheme() in _SCHEMES:
                QDesktopServices.openUrl(QUrl(address))
            else:
                QToolTip.showText(self.mapToGlobal(point), tip(f"Only web and mail links open: {address}"), self)

    def _show_copied(self, head: int | None) -> None:
        self._copied = head
        self.viewport().update()

    def tip_at(self, point: QPoint) -> str:
        return "Copy the code" if self._button_at(point) is not None else self.anchorAt(point) or super().tip_at(point)


def _kind(item: object) -> str:
    return item.kind if isinstance(item, Line) else "table"
