"""The table of requests."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from draftlight_app.server import State
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import tip
from draftlight_app.window.serving.history import History, Request

_COLUMNS = ("Time", "State", "Route", "Request", "Tokens", "Tokens/s", "Accepted")
_LONGEST_ROUTE = 24
"""Characters. A refused request may have asked for any path."""


class RequestList(QTreeWidget):
    chosen = Signal(object)
    """The `Request` that the user went to."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history
        self._items: dict[Request, QTreeWidgetItem] = {}
        self.setAccessibleName("Requests")
        self.setHeaderLabels(_COLUMNS)
        self.setStyleSheet("QTreeView::item { padding: 3px 4px; }")
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(_COLUMNS.index("Request"), QHeaderView.ResizeMode.Stretch)
        self.itemSelectionChanged.connect(self._choose)
        theme().changed.connect(self._recolour)

    def refresh(self, changed: set[Request], shown: Request | None, busy_with: str) -> None:
        blocked = self.blockSignals(True)
        for request in self._items.keys() - set(self._history.requests):
            self.takeTopLevelItem(self.indexOfTopLevelItem(self._items.pop(request)))
        for index, request in enumerate(self._history.requests):
            if request not in self._items:
                self._items[request] = QTreeWidgetItem()
                self.insertTopLevelItem(index, self._items[request])
            elif request not in changed and request.state is not State.QUEUED:
                continue
            _fill(self._items[request], request)
            if request.state is State.QUEUED and busy_with:
                self._items[request].setText(_COLUMNS.index("State"), f"Queued behind {busy_with}")
        if shown in self._items and not self._items[shown].isSelected():
            self.setCurrentItem(self._items[shown])
        self.blockSignals(blocked)

    def _choose(self) -> None:
        for request, item in self._items.items():
            if item.isSelected():
                self.chosen.emit(request)
                return

    def _recolour(self) -> None:
        for request, item in self._items.items():
            _fill(item, request)


def _fill(item: QTreeWidgetItem, request: Request) -> None:
    route = request.route.rpartition("/v1/")[2].removesuffix("/completions")[:_LONGEST_ROUTE]
    part = " {}/{}".format(*request.part) if request.part[1] > 1 else ""
    question = " ".join((request.question or request.problem)[:200].split())
    texts = [request.arrived, request.state.capitalize(), route + part, question]
    item.setToolTip(_COLUMNS.index("Route"), tip(request.route[:200]))
    if request.trace is not None:
        figures = request.trace.figures
        speed, rate = figures.tokens_per_second, figures.acceptance_rate
        texts += [f"{figures.tokens:,}", "" if speed is None else f"{speed:.1f}", "" if rate is None else f"{rate:.0%}"]
    for column, text in enumerate(texts):
        item.setText(column, text)
    colours = theme().colours
    inks = {State.RUNNING: colours.accent, State.FAILED: colours.danger, State.REFUSED: colours.danger}
    item.setForeground(_COLUMNS.index("State"), QColor(inks.get(request.state, colours.muted)))
