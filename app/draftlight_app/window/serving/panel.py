"""The server's page. The switch works before the page is first shown; only then are its widgets built."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QWidget

from draftlight_app.store import Preferences
from draftlight_app.window.kit.widgets import column
from draftlight_app.window.serving.controls import Controls
from draftlight_app.window.serving.switch import Switch
from draftlight_app.worker import Worker

if TYPE_CHECKING:
    from draftlight_app.window.serving.watching import Watching


class ServingPanel(QWidget):
    status_changed = Signal(str)
    """Empty while the server is off."""
    failed = Signal(str)
    marked = Signal(object)

    def __init__(self, worker: Worker, preferences: Preferences, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setAccessibleName("Server")
        self.switch = Switch(worker, preferences, self)
        self.toggle = QAction("Serve other programs", self, checkable=True)
        self.controls: Controls | None = None
        self.watching: Watching | None = None
        self._layout = column()
        self.setLayout(self._layout)
        self.toggle.triggered.connect(self.switch.set_on)
        self.switch.changed.connect(self._report)
        self.switch.failed.connect(self.failed)

    def restore(self) -> None:
        """Switch on again if it was left on. Needs the running loop."""
        self.switch.restore()

    async def shutdown(self) -> None:
        await self.switch.shutdown()

    def showEvent(self, event: QShowEvent) -> None:
        if self.watching is None:
            from draftlight_app.window.serving.watching import Watching

            self.controls = Controls(self.switch, self.toggle)
            self.watching = Watching(self.switch, self.controls)
            self.watching.marked.connect(self.marked)
            self._layout.addWidget(self.watching)

    def _report(self) -> None:
        server, count = self.switch.server, self.switch.history.open_count
        self.toggle.setChecked(self.switch.wanted)
        requests = f" · {count} request{'s' * (count != 1)}" if count else ""
        self.status_changed.emit(f"Serving on port {server.port}{requests}" if server else "")
