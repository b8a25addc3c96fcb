"""Strips of figures and tabs grow with the text size only so far, or they would leave a small window no room."""

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from draftlight_app.window.kit.theme import theme

_MOST_POINTS = 14


def dense_size() -> int:
    return min(theme().font_size, _MOST_POINTS)


class Dense(QObject):
    """Keeps all text in `widget` within `dense_size`."""

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self._own = widget.styleSheet()
        theme().changed.connect(self._apply)
        self._apply()

    def _apply(self) -> None:
        widget, capped = self.parent(), theme().font_size > _MOST_POINTS
        assert isinstance(widget, QWidget)
        widget.setStyleSheet(self._own + f"* {{ font-size: {_MOST_POINTS}pt; }}" * capped)
