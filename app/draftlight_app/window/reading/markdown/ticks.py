"""A rejected guess in code, a table or a formula: a red tick that takes no room, and opens into a label."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QTextCharFormat, QTextCursor, QTextDocument
from PySide6.QtWidgets import QTextEdit

from draftlight import Trace
from draftlight_app.window.kit.theme import mono_font, theme
from draftlight_app.window.reading.legend import mark_format
from draftlight_app.window.state.marks import Place, look_of, rejected_text


class Tick(NamedTuple):
    place: Place
    area: QRect
    """That of a text cursor, just before the correction."""


def paint_ticks(view: QTextEdit, trace: Trace, ticks: Sequence[Tick], opened: Place | None) -> None:
    red, size = QColor(theme().colours.rejected), theme().font_size / 3.5
    with QPainter(view.viewport()) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(red)
        for _, area in ticks:  # A proofreader's caret: it points between two characters, and covers neither.
            x, foot = max(area.left(), size) if area.left() >= 0 else area.left(), area.bottom() + 1.5
            painter.drawPolygon([QPointF(x - size, foot), QPointF(x + size, foot), QPointF(x, foot - 2.2 * size)])
        for tick in ticks:
            if tick.place == opened:
                _paint_label(painter, trace, tick, view.viewport().rect())


def _paint_label(painter: QPainter, trace: Trace, tick: Tick, room: QRect) -> None:
    colours, label, ink = theme().colours, QTextDocument(), QTextCharFormat()
    label.setDefaultFont(mono_font())
    label.setDocumentMargin(3)
    ink.setForeground(QColor(colours.text))
    guess, correction = rejected_text(trace, tick.place)
    cursor = QTextCursor(label)
    cursor.insertText(guess, mark_format(look_of(trace, tick.place)))
    cursor.insertText(f" → {correction}", ink)
    box = QRectF(QPointF(), label.size())
    top = tick.area.top() - box.height() if tick.area.top() >= box.height() else tick.area.bottom() + 2
    box.moveTo(max(min(tick.area.left() - 6, room.width() - box.width()), 0), min(top, room.height() - box.height()))
    painter.setPen(QColor(colours.rejected))
    painter.setBrush(QColor(colours.window))
    painter.drawRoundedRect(box.adjusted(0.5, 0.5, -0.5, -0.5), 5, 5)
    painter.translate(box.topLeft())
    label.drawContents(painter)
