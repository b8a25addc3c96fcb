"""A list of models: for each a name, a line about it, and a label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetrics, QPainter
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from draftlight.internal import format_size
from draftlight.models import ModelInfo
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import tip

_PAD, _GAP = 10, 6
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_TONES = {"fast": "good", "slow": "warning", "incomplete": "warning", "unsupported": "bad"}


@dataclass(frozen=True)
class ListEntry:
    title: str
    detail: str = ""
    chip: str = ""
    tone: str = ""
    """`good`, `warning`, `bad`, or nothing for a neutral chip."""
    key: str | None = None
    """Names the row across refills. A row without one is a heading."""
    enabled: bool = True
    tooltip: str = ""


def facts(model: ModelInfo) -> str:
    size = format_size(model.size) if model.size else ""
    origin = "Your folder" if model.origin == "folder" else model.origin
    return " · ".join(filter(None, (model.drafter, model.format, size, origin)))


def sight(model: ModelInfo) -> str:
    """Whether a target takes pictures, in a sentence or two."""
    if model.mmproj_path and model.sees:
        return f"It sees pictures, with its mmproj file of {format_size(model.mmproj_size)}."
    if model.mmproj:
        later = "" if model.ready else " Draftlight asks before it downloads that."
        size = f" ({format_size(model.mmproj.size)})" * bool(model.mmproj.size)
        return f"It can see pictures once it has its mmproj file{size}.{later}"
    if model.sees:
        return "It sees pictures."
    return f"It cannot see pictures: {model.cannot_see}." if model.cannot_see else ""


def model_row(model: ModelInfo, speed: str = "") -> ListEntry:
    """A speed takes the place of the label `fast`, which says nothing of a model's size."""
    mark = "sees · " if model.sees else "can see · " * bool(model.mmproj)
    detail = mark + facts(model) if model.footprint else model.reason
    chip = speed if speed and model.badge == "fast" else model.badge
    detail = f"{speed} · {detail}" if speed and chip != speed else detail
    tone = _TONES.get(chip, "")
    about = f"{model.name}\n{model.reason} {sight(model)}".rstrip()
    return ListEntry(model.title, detail, chip, tone, model.name, tooltip=about)


class RowList(QListWidget):
    picked = Signal(str)
    """The user moved to the row with this key."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.rows: list[ListEntry] = []
        self.setAccessibleName(name)
        self.setProperty("role", "bare")
        self.setMouseTracking(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setItemDelegate(_Painter(self))
        self.currentRowChanged.connect(self._moved)
        theme().changed.connect(self.doItemsLayout)

    def fill(self, rows: Sequence[ListEntry], current: str | None) -> None:
        with QSignalBlocker(self):
            if list(rows) != self.rows:
                self._replace(rows)
            self.setCurrentRow(
                next((n for n, row in enumerate(rows) if current is not None and row.key == current), -1)
            )

    def _replace(self, rows: Sequence[ListEntry]) -> None:
        scrolled = self.verticalScrollBar().value()
        self.clear()  # Measures the old rows one last time.
        self.rows = list(rows)
        for row in rows:
            item = QListWidgetItem(", ".join(filter(None, (row.title, row.chip, row.detail))))
            item.setToolTip(tip(row.tooltip))
            if row.key is None or not row.enabled:
                item.setFlags(Qt.ItemFlag.NoItemFlags)
            self.addItem(item)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def _moved(self, index: int) -> None:
        if index >= 0 and (key := self.rows[index].key) is not None:
            self.picked.emit(key)


class _Painter(QStyledItemDelegate):
    def __init__(self, view: RowList) -> None:
        super().__init__(view)
        self._view = view

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        line = self._view.fontMetrics().height()
        return QSize(0, line + 2 * _GAP + 4 if self._view.rows[index.row()].key is None else 2 * line + 2 * _GAP + 4)

    def paint(self, painter: QPainter, option: Any, index: QModelIndex | QPersistentModelIndex) -> None:
        row, colours = self._view.rows[index.row()], theme().colours
        area, small = option.rect.adjusted(_PAD, _GAP + 1, -_PAD, -_GAP - 1), QFont(self._view.font())
        small.setPointSize(theme().font_size - 1)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if row.key is None:
            small.setWeight(QFont.Weight.DemiBold)
            _write(painter, area.adjusted(0, 3, 0, 3), row.title, small, colours.muted)
        else:
            selected = option.state & QStyle.StateFlag.State_Selected
            if selected or (row.enabled and option.state & QStyle.StateFlag.State_MouseOver):
                painter.setPen(QColor(colours.accent) if selected else Qt.PenStyle.NoPen)
                painter.setBrush(QColor(colours.raised))
                painter.drawRoundedRect(option.rect.toRectF().adjusted(0.5, 1.5, -0.5, -1.5), 7, 7)
            half = area.height() // 2
            first = QRect(area.left(), area.top(), area.width(), half)
            taken = _chip(painter, first, row, small)
            ink = colours.text if row.enabled else colours.muted
            _write(painter, first.adjusted(0, 0, -taken, 0), row.title, self._view.font(), ink)
            _write(painter, first.translated(0, half + 1), row.detail, small, colours.muted)
        painter.restore()


def _write(painter: QPainter, area: QRect, text: str, font: QFont, colour: str) -> None:
    painter.setFont(font)
    painter.setPen(QColor(colour))
    painter.drawText(area, _LEFT, QFontMetrics(font).elidedText(text, Qt.TextElideMode.ElideRight, area.width()))


def _chip(painter: QPainter, line: QRect, row: ListEntry, font: QFont) -> int:
    """Draw a row's label at the end of its line, and return the width taken."""
    if not row.chip:
        return 0
    colours = theme().colours
    ink, fill = {
        "good": (colours.accepted, colours.accepted_fill),
        "warning": (colours.warning, colours.warning_fill),
        "bad": (colours.rejected, colours.rejected_fill),
    }.get(row.tone, (colours.muted, colours.surface))
    width = QFontMetrics(font).horizontalAdvance(row.chip) + 2 * _GAP + 2
    box = QRect(line.right() - width, line.top(), width, line.height())
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(fill))
    painter.drawRoundedRect(box, 5, 5)
    _write(painter, box.adjusted(_GAP + 1, 0, 0, 0), row.chip, font, ink)
    return width + _GAP
