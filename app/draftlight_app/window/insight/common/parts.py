"""Small pieces that several views use: a row of figures, a chart's key, a token's chip."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPaintEvent
from PySide6.QtWidgets import QComboBox, QLabel, QScrollArea, QSizePolicy, QWidget

from draftlight_app.window.insight.common.plot import pen, small_font
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.theme import Colours, reading_font, theme
from draftlight_app.window.kit.widgets import column, label, tip
from draftlight_app.window.state.definitions import FIGURES, NONE
from draftlight_app.window.state.marks import Mark

MARGINS = (12, 8, 12, 8)
Shape = Literal["box", "line", "dashes", "outline"]


def heading(text: str, key: str = "") -> QLabel:
    widget = label(text, "heading", wrap=True)
    widget.setToolTip(tip(FIGURES[key]) if key else "")
    return widget


def paragraph(lines: int, role: str = "") -> QLabel:
    """Keeps room for so many lines, so that what is below it stays put while its text changes."""
    return _Paragraph(lines, role)


def scrolled(page: QWidget | None = None) -> QScrollArea:
    """With a large font or a low window a page scrolls, and does not make the window grow."""
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    if page is not None:
        area.setWidget(page)
    return area


def narrow(box: QComboBox) -> QComboBox:
    """It takes its share of a row, however long its items are."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(4)
    box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def set_type_size(text: QLabel, scale: float) -> None:
    # Under an application's style sheet, only a style sheet sets a label's font for good.
    text.setStyleSheet(f"QLabel {{ font-size: {reading_font(scale).pointSizeF():.1f}pt; }}")


class _Paragraph(QLabel):
    def __init__(self, lines: int, role: str) -> None:
        super().__init__()
        self._lines = lines
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setWordWrap(True)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)
        policy = self.sizePolicy()
        policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
        self.setSizePolicy(policy)

    def heightForWidth(self, width: int) -> int:
        return max(super().heightForWidth(width), self._lines * self.fontMetrics().lineSpacing() + 2)


class FigureRow(QWidget):
    """Figures over their names. The keys are those of `FIGURES`, which gives the tooltips."""

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        self.values = {key: label(NONE, "heading") for key in names}
        cells = []
        for key, value in self.values.items():
            cell = QWidget()
            cell.setToolTip(tip(FIGURES[key]))
            cell.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
            cell.setLayout(column(value, label(names[key], "muted"), spacing=0))
            value.setAccessibleDescription(f"{names[key]}. {FIGURES[key]}")
            cells.append(cell)
        self.setLayout(flow(*cells, spacing=10))

    def show_values(self, **values: str) -> None:
        for key, widget in self.values.items():
            widget.setText(values.get(key, NONE))


class KeyEntry(QWidget):
    """One entry of a chart's key."""

    def __init__(self, text: str, key: str, shape: Shape, colour: Callable[[Colours], str | QColor]) -> None:
        super().__init__()
        self._text, self._shape, self._colour = text, shape, colour
        self.setToolTip(tip(FIGURES[key]))
        self.setAccessibleName(f"{text}. {FIGURES[key]}")

    def sizeHint(self) -> QSize:
        metrics = QFontMetricsF(small_font())
        return QSize(round(metrics.horizontalAdvance(self._text)) + 19, round(metrics.height()) + 2)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def paintEvent(self, event: QPaintEvent) -> None:
        colour, middle = QColor(self._colour(theme().colours)), self.height() / 2
        with QPainter(self) as painter:
            if self._shape == "box":
                painter.fillRect(QRectF(3, middle - 5, 10, 10), colour)
            else:
                style = Qt.PenStyle.DotLine if self._shape == "dashes" else Qt.PenStyle.SolidLine
                painter.setPen(pen(colour.name(), 1.5 * self.devicePixelRatio(), style))
                if self._shape == "outline":
                    painter.drawRect(QRectF(3, middle - 5, 10, 10))
                else:
                    painter.drawLine(QPointF(0, middle), QPointF(13, middle))
            painter.setFont(small_font())
            painter.setPen(QColor(theme().colours.muted))
            painter.drawText(self.rect().adjusted(17, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, self._text)


def key_row(entries: Iterable[KeyEntry]) -> QWidget:
    widget = QWidget()
    widget.setLayout(flow(*entries, spacing=8))
    return widget


def mark_colours(mark: Mark) -> tuple[str, str]:
    """Ink and fill."""
    colours = theme().colours
    return {
        Mark.ACCEPTED: (colours.accepted, colours.accepted_fill),
        Mark.TOLERATED: (colours.tolerated, colours.tolerated_fill),
        Mark.REJECTED: (colours.rejected, colours.rejected_fill),
        Mark.DISCARDED: (colours.discarded, colours.window),
        Mark.PENDING: (colours.pending, colours.window),
        Mark.TARGET: (colours.text, colours.raised),
    }[mark]


def paint_chip(painter: QPainter, area: QRectF, text: str, mark: Mark, font: QFont) -> None:
    """A token in a rounded box. As in the transcript, a lost guess is struck out and a pending one dotted."""
    ink, fill = mark_colours(mark)
    font = QFont(font)
    font.setStrikeOut(mark in (Mark.REJECTED, Mark.DISCARDED))
    font.setItalic(mark in (Mark.DISCARDED, Mark.PENDING))
    edge = theme().colours.border if mark in (Mark.TARGET, Mark.DISCARDED) else ink
    style = Qt.PenStyle.DotLine if mark is Mark.PENDING else Qt.PenStyle.SolidLine
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(pen(edge, painter.device().devicePixelRatio(), style))
    painter.setBrush(QColor(fill))
    painter.drawRoundedRect(area.adjusted(0.5, 0.5, -0.5, -0.5), area.height() / 5, area.height() / 5)
    painter.setFont(font)
    painter.setPen(QColor(ink))
    text = QFontMetricsF(font).elidedText(text, Qt.TextElideMode.ElideRight, area.width() - 4)
    painter.drawText(area, Qt.AlignmentFlag.AlignCenter, text)
