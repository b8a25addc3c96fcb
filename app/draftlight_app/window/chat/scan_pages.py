"""Asks which pages of a PDF the model gets as pictures."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from draftlight import DraftlightError
from draftlight.internal import MAX_PICTURES_A_MESSAGE
from draftlight_app.store import Scan, joined, write_ranges
from draftlight_app.window.kit.widgets import STRETCH, button, column, label, row
from draftlight_app.window.state.attaching import Box
from draftlight_app.window.state.definitions import count

_OFFERED = 4
"""A page can take over a thousand tokens, and on a CPU many seconds."""


class ScanPages(QDialog):
    """Once it is accepted, `numbers` are the user's choice."""

    def __init__(self, scan: Scan, box: Box, parent: QWidget) -> None:
        super().__init__(parent)
        self._scan, self._box = scan, box
        self.numbers: list[int] = []
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Give pages as pictures")
        blank = "" if len(scan.without_text) == scan.pages else f" Without text: {_written(scan.without_text)[:200]}."
        limit = f"A message takes up to {MAX_PICTURES_A_MESSAGE} pictures, and each fills some of the context."
        heading = f"{scan.name} has {count(scan.pages, 'page')}.{blank} {limit}"
        self.pages = QLineEdit(_written(scan.without_text[: min(_OFFERED, box.picture_room or 1)]))
        self.pages.setPlaceholderText("Such as 3-7, 12")
        self.pages.setAccessibleName("Pages")
        self.pages.textChanged.connect(self._choose)
        self._problem = label(role="error", wrap=True)
        cancel, self._add = button("Cancel"), button("Add as Pictures", "primary")
        cancel.setAutoDefault(False)
        cancel.clicked.connect(self.reject)
        self._add.setDefault(True)
        self._add.clicked.connect(self.accept)
        lines = label(heading, wrap=True), row(label("Pages"), self.pages), self._problem, STRETCH
        self.setLayout(column(*lines, row(STRETCH, cancel, self._add), spacing=10, margins=(14, 12, 14, 12)))
        self.resize(self.fontMetrics().averageCharWidth() * 70, self.fontMetrics().height() * 11)
        self._choose()
        self.pages.selectAll()

    def _choose(self) -> None:
        problem, self.numbers = "", []
        try:
            if typed := self.pages.text().strip():
                self.numbers = self._scan.choose(typed, self._box.picture_room)
        except DraftlightError as error:
            problem = str(error)
        self._problem.setText(problem)
        self._add.setEnabled(bool(self.numbers))


def _written(numbers: tuple[int, ...]) -> str:
    return write_ranges(joined((number - 1, number) for number in numbers))
