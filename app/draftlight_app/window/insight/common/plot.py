"""A themed pyqtgraph plot that is cheap to redraw. Subclasses get plain Qt mouse and key events."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QHelpEvent, QPainter, QPaintEvent, QPen, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QSizePolicy, QToolTip, QWidget

from draftlight_app.window.kit.dense import dense_size
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import tip

Ticks = Sequence[tuple[float, str]]
ABOVE, BELOW, CENTRED = -1, 1, 0


class Note(NamedTuple):
    """Text at a point of the data."""

    x: float
    y: float
    text: str
    colour: str
    side: int = CENTRED
    bold: bool = False


def pen(colour: str, width: float = 1.0, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QPen:
    made = QPen(QColor(colour), width, style)
    made.setCosmetic(True)
    made.setCapStyle(Qt.PenCapStyle.FlatCap)
    return made


def blend(base: str, colour: str, share: float) -> QColor:
    pairs = zip(QColor(base).getRgb(), QColor(colour).getRgb(), strict=True)  # type: ignore[call-overload]
    return QColor(*(round(one + share * (other - one)) for one, other in pairs))


def small_font(bold: bool = False, size: int | None = None) -> QFont:
    font = QFont()
    font.setPointSize(max((size or theme().font_size) - 2, 7))
    font.setBold(bold)
    return font


def highest(*rows: NDArray[np.float64]) -> float:
    """Of all values that are known, and 0 if there are none."""
    return float(np.fmax.reduce(np.concatenate(rows), initial=0))


def round_step(span: float, most: int) -> float:
    """The least of 1, 2, 5, 10, 20… (or their tenths) that cuts `span` into at most `most` parts."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if span <= most * factor * power)


def even_ticks(low: float, high: float, most: int, least_step: float = 0.0) -> Ticks:
    step = max(round_step(high - low, most), least_step)
    values = (index * step for index in range(int(low / step), int(high / step) + 1))
    return [(value, f"{value:g}") for value in values if value >= low]


class Plot(QWidget):
    """It has no `PlotItem`, whose menus take long to build and outlive it. Items are made once and then reused."""

    PIXELS_A_POINT = 26
    """The width that the plot needs for each point of its type. In less, its labels would run together."""
    LEAST_LINES = 7

    def __init__(self, name: str, x_title: str = "", y_title: str = "") -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.notes: list[Note] = []
        self.titles = x_title, y_title
        self._view = pg.GraphicsView(self, background=None)
        self._view.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._view.setStyleSheet("background: transparent")
        self._box = pg.ViewBox(enableMenu=False, enableMouse=False, defaultPadding=0)
        self._box.disableAutoRange()
        self._axes = [pg.AxisItem(side, linkView=self._box, maxTickLength=3) for side in ("bottom", "left")]
        self._ticks: list[Ticks] = [[], []]
        grid = self._view.centralLayout
        grid.setSpacing(0)
        grid.setContentsMargins(0, 7, 14, 0)
        grid.addItem(self._axes[1], 0, 0)
        grid.addItem(self._box, 0, 1)
        grid.addItem(self._axes[0], 1, 1)
        self._overlay = _Overlay(self)
        self._style_axes()
        theme().changed.connect(self._restyle)

    @property
    def type_size(self) -> int:
        """The theme's, as far as the plot is wide enough for it."""
        return min(theme().font_size, max(self.width() // self.PIXELS_A_POINT + 2, 10))

    def draw(self) -> None:
        """Give every item its data and the theme's colours."""
        raise NotImplementedError

    def describe(self, x: float, y: float) -> str:
        """The tooltip at this point of the data."""
        return ""

    def add(self, item: Any) -> Any:
        self._box.addItem(item, ignoreBounds=True)
        return item

    def add_bars(self) -> Any:
        return self.add(pg.BarGraphItem(x=[], height=[], width=0.7, pen=QPen(Qt.PenStyle.NoPen)))

    def add_curve(self) -> Any:
        return self.add(pg.PlotCurveItem(antialias=True, connect="finite"))

    def frame(self, x: tuple[float, float], y: tuple[float, float], x_ticks: Ticks, y_ticks: Ticks) -> None:
        self._box.setRange(xRange=x, yRange=y, padding=0)
        for axis, old, new in zip(self._axes, self._ticks, (x_ticks, y_ticks), strict=True):
            if new != old or not new:
                axis.setTicks([new])
        self._ticks = [x_ticks, y_ticks]
        self._overlay.update()

    def to_data(self, point: QPointF) -> tuple[float, float]:
        spot = self._box.mapSceneToView(point)
        return spot.x(), spot.y()

    def to_pixels(self, x: float, y: float) -> QPointF:
        return QPointF(self._box.mapViewToScene(QPointF(x, y)))

    @property
    def area(self) -> QRectF:
        """The part inside the axes."""
        return QRectF(self._box.sceneBoundingRect())

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            point = QPointF(event.pos())
            if self.area.contains(point) and (text := self.describe(*self.to_data(point))):
                QToolTip.showText(event.globalPos(), tip(text), self)
                return True
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._view.resize(self.size())
        self._overlay.resize(self.size())
        if self.type_size != self._styled_size:
            self._style_axes()
        if self.isVisible():
            self.draw()

    def showEvent(self, event: QShowEvent) -> None:
        self.draw()  # While it was hidden, the part inside the axes had no size to place labels by.

    def _style_axes(self) -> None:
        self._styled_size = self.type_size
        colours, line = theme().colours, self.type_size * 1.5
        for axis in self._axes:
            axis.setPen(pen(colours.border))
            axis.setTextPen(pen(colours.muted))
            axis.setStyle(tickFont=small_font(size=self.type_size), tickTextOffset=3, hideOverlappingLabels=False)
        self._axes[0].setHeight(6 + line * (1.9 if self.titles[0] else 1))
        self._axes[1].setWidth(line * 3)
        # A height that followed the width would bring a scroll bar, which changes the width.
        self.setMinimumHeight(round(dense_size() * 1.5 * self.LEAST_LINES))

    def _restyle(self) -> None:
        self._style_axes()
        self.draw()


class _Overlay(QWidget):
    """Notes and axis titles, as plain text. pyqtgraph's text items read markup, and cost a document each."""

    def __init__(self, plot: Plot) -> None:
        super().__init__(plot)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)

    def paintEvent(self, event: QPaintEvent) -> None:
        plot, colours, centred = self.parent(), theme().colours, Qt.AlignmentFlag.AlignCenter
        assert isinstance(plot, Plot)
        with QPainter(self) as painter:
            fonts = {bold: small_font(bold, plot.type_size) for bold in (False, True)}
            painter.setFont(fonts[False])
            line, area = painter.fontMetrics().height(), plot.area
            origin = plot.to_pixels(0, 0)
            unit = plot.to_pixels(1, 1) - origin
            for note in plot.notes:
                x, y = origin.x() + note.x * unit.x(), origin.y() + note.y * unit.y()
                painter.setFont(fonts[note.bold])
                painter.setPen(QColor(note.colour))
                painter.drawText(QRectF(x - 100, y + (note.side - 1) * line / 2, 200, line), centred, note.text)
            if plot.hasFocus():
                painter.setPen(QColor(colours.accent))
                painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
            painter.setFont(fonts[False])
            painter.setPen(QColor(colours.muted))
            painter.drawText(QRectF(area.left(), self.height() - line - 1, area.width(), line), centred, plot.titles[0])
            painter.rotate(-90)
            painter.drawText(QRectF(-area.center().y() - 200, 1, 400, line), centred, plot.titles[1])
