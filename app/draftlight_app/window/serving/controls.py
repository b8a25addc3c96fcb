"""The switch, the port, and the address to give to other programs."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QGuiApplication
from PySide6.QtWidgets import QCheckBox, QFrame

from draftlight_app.window.kit.numbers import WholeBox
from draftlight_app.window.kit.widgets import STRETCH, IconButton, column, label, row, set_role
from draftlight_app.window.serving.switch import Switch

_OFF = "Editors and scripts on this machine can use the loaded pair through OpenAI's or Anthropic's API."
_ON = "Give this base URL to the other program. Any model name and API key will do."


class Controls(QFrame):
    def __init__(self, switch: Switch, toggle: QAction) -> None:
        super().__init__()
        self._switch = switch
        self.setProperty("role", "card")
        self.on = QCheckBox(toggle.text())
        self.port = WholeBox(minimum=1, maximum=2**16 - 1, value=switch.port)
        self.port.setKeyboardTracking(False)
        self.port.setAccessibleName("Port")
        self.port.setButtonSymbols(WholeBox.ButtonSymbols.NoButtons)
        self.url, self.hint = label(role="heading"), label(wrap=True)
        self.url.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy = IconButton("ph.copy", "Copy the base URL")
        top = row(self.on, STRETCH, label("Port"), self.port)
        self.setLayout(column(top, row(self.url, self.copy, STRETCH), self.hint, margins=(14, 10, 14, 12)))

        self.on.clicked.connect(self.port.interpretText)
        self.on.clicked.connect(toggle.trigger)
        self.port.valueChanged.connect(switch.set_port)
        self.copy.clicked.connect(self._copy)
        switch.changed.connect(self._draw)
        self._draw()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.url.text())

    def _draw(self) -> None:
        switch = self._switch
        url = switch.server.url if switch.server and switch.wanted else ""
        self.on.setChecked(switch.wanted)
        self.port.setEnabled(not switch.wanted)
        self.url.setText(url)
        self.url.setVisible(bool(url))
        self.copy.setVisible(bool(url))
        self.hint.setText(switch.error or (_ON if url else _OFF))
        set_role(self.hint, "error" if switch.error else "muted")
