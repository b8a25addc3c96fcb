"""A short table that is as high as its rows. The first column wraps, so that no figure is ever cut."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from draftlight_app.window.kit.dense import Dense
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import tip

_PADDING = 6


class Row(NamedTuple):
    texts: Sequence[str]
    tooltip: str = ""


class Table(QTableWidget):
    """Hidden while it is empty."""

    picked = Signal(int)
    """The user went to this row."""

    def __init__(self, name: str, titles: Sequence[str]) -> None:
        super().__init__(0, len(titles))
        self.setAccessibleName(name)
        self.setHorizontalHeaderLabels(titles)
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.SingleSelection)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTabKeyNavigation(False)
        self.setStyleSheet("QTableView { outline: 0; }")
        Dense(self)
        self.verticalHeader().hide()
        header = self.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        header.setHighlightSections(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.sectionResized.connect(self._fit)
        self.itemSelectionChanged.connect(self._pick)
        theme().changed.connect(self._fit)
        self.hide()

    def show_rows(self, rows: Sequence[Row], current: int | None = None) -> None:
        blocked = self.blockSignals(True)
        self.setRowCount(len(rows))
        for number, (texts, tooltip) in enumerate(rows):
            for column, text in enumerate(texts):
                item = QTableWidgetItem(text)
                item.setToolTip(tip(tooltip))
                self.setItem(number, column, item)
        if current is not None:
            self.selectRow(current)
        self.blockSignals(blocked)
        self.setVisible(bool(rows))
        self._fit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def _pick(self) -> None:
        if self.selectedItems():
            self.picked.emit(self.selectedItems()[0].row())

    def _fit(self) -> None:
        for row in range(self.rowCount()):
            self.setRowHeight(row, self.sizeHintForRow(row) + _PADDING)
        header = self.horizontalHeader().sizeHint().height()
        self.setFixedHeight(header + self.verticalHeader().length() + 2 * self.frameWidth())
