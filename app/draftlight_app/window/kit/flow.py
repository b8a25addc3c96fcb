"""A row that wraps, so that large text or a narrow panel cuts nothing off."""

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtWidgets import QLayout, QLayoutItem, QWidget


def flow(*widgets: QWidget, spacing: int = 6, margins: tuple[int, ...] = (0, 0, 0, 0), line_gap: int = 2) -> QLayout:
    """Widgets whose size policy is expanding share the spare room of their line."""
    layout = _Flow(line_gap)
    layout.setSpacing(spacing)
    layout.setContentsMargins(*margins)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


class _Flow(QLayout):
    def __init__(self, line_gap: int) -> None:
        super().__init__()
        self._line_gap = line_gap
        self._items: list[QLayoutItem] = []

    def addItem(self, item: QLayoutItem) -> None:
        self._items.append(item)

    def count(self) -> int:
        return len(self._items)

    def itemAt(self, index: int) -> QLayoutItem | None:
        return self._items[index] if 0 <= index < len(self._items) else None

    def takeAt(self, index: int) -> QLayoutItem | None:
        return self._items.pop(index) if 0 <= index < len(self._items) else None

    def expandingDirections(self) -> Qt.Orientation:
        return Qt.Orientation.Horizontal

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        margins = self.contentsMargins()
        places = self._places(QRect(0, 0, width, 0).marginsRemoved(margins))
        return max((place.bottom() + 1 + margins.bottom() for _, place in places), default=0)

    def minimumSize(self) -> QSize:
        size = QSize(0, 0)
        for item in self._items:
            size = size.expandedTo(item.minimumSize())
        return size.grownBy(self.contentsMargins())

    def sizeHint(self) -> QSize:
        width = sum(item.sizeHint().width() + self.spacing() for item in self._items if not item.isEmpty())
        return QSize(width, self.minimumSize().height())

    def setGeometry(self, area: QRect) -> None:
        super().setGeometry(area)
        for item, place in self._places(self.contentsRect()):
            item.setGeometry(place)

    def _places(self, area: QRect) -> list[tuple[QLayoutItem, QRect]]:
        lines: list[list[tuple[QLayoutItem, int]]] = []
        for item in (item for item in self._items if not item.isEmpty()):
            width = min(item.sizeHint().width(), area.width())
            if not lines or sum(taken + self.spacing() for _, taken in lines[-1]) + width > area.width():
                lines.append([])
            lines[-1].append((item, width))
        places, top = [], area.top()
        for line in lines:
            growing = [item for item, _ in line if item.expandingDirections() & Qt.Orientation.Horizontal]
            spare = area.width() + self.spacing() - sum(width + self.spacing() for _, width in line)
            widths = [width + (spare // len(growing) if item in growing else 0) for item, width in line]
            sizes = [(item, width, _height(item, width)) for (item, _), width in zip(line, widths, strict=True)]
            left, tallest = area.left(), max(height for _, _, height in sizes)
            for item, width, height in sizes:
                places.append((item, QRect(left, top + (tallest - height) // 2, width, height)))
                left += width + self.spacing()
            top += tallest + self._line_gap
        return places


def _height(item: QLayoutItem, width: int) -> int:
    return item.heightForWidth(width) if item.hasHeightForWidth() else item.sizeHint().height()
