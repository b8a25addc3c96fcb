"""The bottom line: the runner in use, the server, and the legend."""

from PySide6.QtWidgets import QStatusBar

from draftlight_app.window.kit.widgets import ElidedLabel, set_role, tip
from draftlight_app.window.reading.legend import Legend
from draftlight_app.window.state.captions import runner_text
from draftlight_app.window.state.definitions import count
from draftlight_app.window.state.marks import Mark, View
from draftlight_app.window.state.session import Session


class StatusBar(QStatusBar):
    def __init__(self, session: Session) -> None:
        super().__init__(sizeGripEnabled=False)
        self._session, self._view = session, View.MARKS
        self.runner, self.server, self.legend = ElidedLabel(role="muted"), ElidedLabel(role="muted"), Legend()
        self.setContentsMargins(10, 0, 10, 0)
        self.addPermanentWidget(self.runner)
        self.addPermanentWidget(self.server, 1)
        self.addPermanentWidget(self.legend)
        self.server.setContentsMargins(16, 0, 0, 0)
        session.loader.changed.connect(self._show_runner)
        session.drafting.changed.connect(self._show_legend)
        session.shown_changed.connect(self._show_legend)
        self._show_runner()
        self._show_legend()

    def set_view(self, view: View) -> None:
        self._view = view
        self._show_legend()

    def _show_runner(self) -> None:
        """The notices of the load stay here after their banners are dismissed."""
        info, loading = self._session.loader.info, self._session.loader.loading
        notices = [notice.message for notice in info.notices] if info else []
        text = runner_text(info) if info else "Loading…" if loading else "No model is loaded"
        self.runner.setText(f"{text} · {count(len(notices), 'notice')}" if notices else text)
        self.runner.setToolTip(tip("\n\n".join(notices) or "The runner is the code that computes the model's passes."))
        set_role(self.runner, "warning" if notices else "muted")

    def _show_legend(self) -> None:
        trace = self._session.shown_trace
        lenient = self._session.drafting.values["leniency"] or (trace is not None and trace.lenient)
        absent = {Mark.TOLERATED: not lenient, Mark.DISCARDED: self._view is View.MARKS}
        marks = [mark for mark in Mark if self._view is not View.TEXT and not absent.get(mark)]
        self.legend.show_marks(marks, light=self._view is View.MARKS)
