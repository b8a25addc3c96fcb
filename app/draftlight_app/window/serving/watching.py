"""The requests, one of their replies in the chat's colours, and the inspector beside it."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QSplitter, QWidget

from draftlight_app.server import State
from draftlight_app.window.insight.panel import InsightPanel
from draftlight_app.window.kit.widgets import STRETCH, ElidedLabel, button, column, label, row, set_role, tip
from draftlight_app.window.reading.token_view import TokenView
from draftlight_app.window.serving.history import Request
from draftlight_app.window.serving.request_list import RequestList
from draftlight_app.window.serving.switch import Switch
from draftlight_app.window.state.marks import legend_of

_FRAME_MS, _WAITING_MS = 33, 250
_INSIGHT_WIDTH = 340
"""Pixels. In fewer, a round and the top choices cannot be read."""
_NOTHING_YET = "Requests appear here while they are answered. They are not saved."


class Watching(QSplitter):
    marked = Signal(object)
    """The names of the marks that the shown reply needs in the legend."""

    def __init__(self, switch: Switch, controls: QWidget) -> None:
        super().__init__()
        self._switch = switch
        self.shown: Request | None = None
        self._changed: set[Request] = set()
        self._timer = QTimer(self, singleShot=True)
        self.requests, self.reply, self.insight = RequestList(switch.history), TokenView(), InsightPanel(switch.worker)
        self.follow = QCheckBox("Follow new requests")
        self.follow.setChecked(True)
        self.stop, self.clear = button("Stop request"), button("Clear", "flat")
        self.question, self.note = ElidedLabel(role="heading"), label(wrap=True)
        self._lay_out(controls)

        self._timer.timeout.connect(self._draw)
        switch.request_changed.connect(self._heard)
        self.requests.chosen.connect(self._choose)
        self.follow.toggled.connect(self._draw)
        self.stop.clicked.connect(self._stop)
        self.clear.clicked.connect(self._clear)
        self.reply.hovered.connect(self.insight.inspect)
        self.reply.selected.connect(self.insight.select)
        self.insight.selected.connect(self.reply.select)

    def showEvent(self, event: QShowEvent) -> None:
        self._draw()

    def _lay_out(self, controls: QWidget) -> None:
        listing, reading, main = QWidget(), QWidget(), QWidget()
        heading = row(label("Requests", "heading"), STRETCH, self.follow, self.clear)
        listing.setLayout(column(heading, self.requests, margins=(0, 0, 0, 10)))
        asked = row(self.question, self.stop)
        asked.setStretch(0, 1)
        reading.setLayout(column(asked, self.note, self.reply, margins=(0, 10, 0, 0)))
        halves = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=1)
        halves.addWidget(listing)
        halves.addWidget(reading)
        halves.setSizes([300, 500])
        layout = column(controls, halves, spacing=14, margins=(18, 14, 18, 12))
        layout.setStretch(1, 1)
        main.setLayout(layout)
        self.setHandleWidth(1)
        self.addWidget(main)
        self.addWidget(self.insight)
        self.insight.setMinimumWidth(_INSIGHT_WIDTH)
        self.setStretchFactor(0, 1)
        self.setCollapsible(0, False)

    def _heard(self, request: Request) -> None:
        self._changed = (self._changed | {request}).intersection(self._switch.history.requests)
        if self.isVisible() and not 0 <= self._timer.remainingTime() <= _FRAME_MS:
            self._timer.start(_FRAME_MS)

    def _choose(self, request: Request) -> None:
        self.shown = request
        self.follow.setChecked(request is self._latest())
        self._draw()

    def _latest(self) -> Request | None:
        """The one that is being answered, or else the newest that is not waiting."""
        requests = self._switch.history.requests
        begun = [request for request in requests if request.state is not State.QUEUED]
        return next((r for r in begun if r.state is State.RUNNING), next(iter(begun or requests), None))

    def _stop(self) -> None:
        if self._switch.server is not None and self.shown is not None:
            self._switch.server.cancel(self.shown.number)

    def _clear(self) -> None:
        self._switch.history.forget()
        self.shown = None
        self.follow.setChecked(True)
        self._draw()

    def _draw(self) -> None:
        if self.follow.isChecked():
            self.shown = self._latest()
        shown, trace = self.shown, self.shown.trace if self.shown else None
        self.requests.refresh(self._changed, shown, self._switch.worker.busy_with)
        if trace is not self.reply.trace:
            self.reply.set_trace(trace)
            self.insight.show_trace(trace)
        elif shown in self._changed:
            self.reply.refresh()
            self.insight.refresh()
        self._changed = set()
        if self.isVisible():
            self.marked.emit(legend_of(trace))
        question = shown.question if shown else ""
        self.question.setText(" ".join(question[:300].split()))
        self.question.setVisible(bool(question))
        self.question.setToolTip(tip(question))
        self.stop.setVisible(shown is not None and shown.state.open)
        self.note.setText(_note(shown, self._switch.worker.busy_with))
        if self.isVisible() and any(request.state is State.QUEUED for request in self._switch.history.requests):
            self._timer.start(_WAITING_MS)  # What they wait for changes without a word from the server.
        self.note.setVisible(bool(self.note.text()))
        set_role(self.note, "error" if shown and shown.state in (State.FAILED, State.REFUSED) else "muted")


def _note(request: Request | None, busy_with: str) -> str:
    if request is None:
        return _NOTHING_YET
    if request.problem:
        return request.problem
    if request.trace is None:
        return f"Waiting for {busy_with or 'its turn'}."
    if request.state is State.RUNNING and not request.trace.rounds:
        return "Reading the prompt."
    return " ".join(notice.message for notice in request.trace.notices)
