"""The replay inside the side panel."""

from PySide6.QtWidgets import QWidget

from draftlight import Trace
from draftlight_app.window.insight.common.parts import MARGINS, paragraph
from draftlight_app.window.insight.replay.view import ReplayView
from draftlight_app.window.insight.replay.window import ReplayWindow, sample_trace
from draftlight_app.window.kit.widgets import IconButton, column


class ReplayPage(QWidget):
    """With no reply to show, it offers the sample."""

    def __init__(self) -> None:
        super().__init__()
        self.view, self.note = ReplayView(), paragraph(1, "muted")
        self.note.setText("No reply is selected, so this is a recorded one.")
        self.enlarge = IconButton("ph.projector-screen", "Open in large type, for a projector")
        self.enlarge.clicked.connect(self._open_large)
        self.view.controls.addWidget(self.enlarge)
        self._sample: Trace | None = None
        self.setLayout(column(self.note, self.view, margins=MARGINS))

    def show_trace(self, trace: Trace | None) -> None:
        self.note.setVisible(trace is None)
        if trace is None:
            trace = self._sample = self._sample or sample_trace()
        if trace is self.view.playback.source:
            self.view.refresh()
        else:
            self.view.set_trace(trace)

    def _open_large(self) -> None:
        self.view.pause()
        window = ReplayWindow(self.view.playback.source, self)
        window.view.seek(self.view.playback.done)
        window.show()
