"""The messages that wait for the running reply to end, above the composer."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QWidget

from draftlight_app.store import Unsent
from draftlight_app.window.kit.widgets import ElidedLabel, IconButton, column, frame, label, row, tip
from draftlight_app.window.state.conversation import Conversation

_MOST_SHOWN, _LONGEST = 3, 600


class Queued(QWidget):
    taken = Signal()
    """One has returned to the composer, or was removed."""

    def __init__(self, conversation: Conversation) -> None:
        super().__init__()
        self._conversation = conversation
        self._shown: list[Unsent] = []
        self._layout = column(spacing=4)
        self.setLayout(self._layout)
        self.hide()
        conversation.unsent_changed.connect(self._show)

    def _show(self) -> None:
        if (queue := self._conversation.queue) == self._shown:
            return
        self._shown = list(queue)
        for old in self.findChildren(QFrame, options=Qt.FindChildOption.FindDirectChildrenOnly):
            old.hide()
            old.deleteLater()
        lines: list[QWidget] = [self._line(message) for message in queue[:_MOST_SHOWN]]
        if len(queue) > _MOST_SHOWN:
            lines.append(label(f"and {len(queue) - _MOST_SHOWN:,} more after these", "muted"))
        for line in lines:
            self._layout.addWidget(line)
            line.show()
        self.setVisible(bool(queue))

    def _line(self, message: Unsent) -> QFrame:
        names = ", ".join(file.name for file in message.attachments + message.pictures)
        whole = "\n".join(filter(None, (names, message.text[:_LONGEST])))
        text = ElidedLabel(" ".join(whole.replace("\n", " · ", bool(names)).split()))
        edit, remove = IconButton("ph.pencil-simple", "Edit the queued message"), IconButton("ph.x", "Do not send it")
        for button, act in ((edit, self._conversation.edit_queued), (remove, self._conversation.remove_queued)):
            button.clicked.connect(self.taken)  # First, since the button goes, and the keyboard would go anywhere.
            button.clicked.connect(partial(act, message))
        layout = row(label("Queued", "muted"), text, edit, remove, spacing=8, margins=(12, 2, 4, 2))
        layout.setStretch(1, 1)
        line = frame("note")
        line.setToolTip(tip(f"It is sent when the reply has ended.\n\n{whole}"))
        line.setLayout(layout)
        return line
