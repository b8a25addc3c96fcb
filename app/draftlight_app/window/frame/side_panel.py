"""The panel on the right: the chat's settings, or insight into a reply. Each is made when it is first opened."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QStackedWidget

from draftlight_app.store import Message
from draftlight_app.window.chat.settings_panel import SettingsPanel
from draftlight_app.window.state.alerts import Alert
from draftlight_app.window.state.background import in_thread, spawn
from draftlight_app.window.state.marks import Place
from draftlight_app.window.state.session import Session

if TYPE_CHECKING:
    from draftlight_app.window.insight.panel import InsightPanel


class SidePanel(QStackedWidget):
    changed = Signal()
    round_selected = Signal(object, int)
    """A message, and the number of a round in it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.page = ""
        """`settings`, `insight`, or nothing when it is shut."""
        self.settings: SettingsPanel | None = None
        self.insight: InsightPanel | None = None
        self._insight_state: Mapping[str, Any] = {}
        self._selection: tuple[int, Place] | None = None
        self.setMinimumWidth(380)
        self.hide()
        session.shown_changed.connect(self._show_trace)
        session.drafting.changed.connect(self._show_settings)
        session.conversation.settings_changed.connect(self._show_settings)

    def toggle(self, page: str) -> None:
        self.open("" if page == self.page else page)

    def open(self, page: str) -> None:
        self.page = page if page in ("settings", "insight") else ""
        if page == "settings":
            if self.settings is None:
                self.settings = SettingsPanel(self._session)
                self.addWidget(self.settings)
            self.setCurrentWidget(self.settings)
        elif page == "insight":
            self.with_insight(self._raise_insight)
        self.setVisible(bool(self.page))
        self.changed.emit()

    def with_insight(self, act: Callable[["InsightPanel"], object]) -> None:
        if self.insight is None:
            spawn(self._make_insight(act))
        else:
            act(self.insight)

    def inspect(self, message: Message) -> None:
        self._session.show(message)
        self.open("insight")

    def hover(self, message: Message, place: Place | None) -> None:
        if self.insight is None or self.page != "insight":
            return
        if place is not None and self._session.conversation.live is None and not self._shows(message):
            self._session.show(message)
        if self._shows(message):
            self.insight.inspect(place)

    def select(self, message: Message, place: Place) -> None:
        if not self._shows(message):
            self._session.show(message)
        self._selection = (message.id, place)
        if self.insight is not None:
            self.insight.select(place)

    def refresh(self) -> None:
        if self.insight is not None:
            self.insight.refresh()

    def state(self) -> dict[str, Any]:
        return {"page": self.page, "insight": self.insight.save_state() if self.insight else self._insight_state}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._insight_state = saved if isinstance(saved := state.get("insight"), dict) else {}
        self.open(str(state.get("page")))

    def _shows(self, message: Message) -> bool:
        return self._session.shown is not None and self._session.shown.id == message.id

    async def _make_insight(self, act: Callable[["InsightPanel"], object]) -> None:
        # Importing pyqtgraph takes half a second.
        module = await in_thread(lambda: import_module("draftlight_app.window.insight.panel"))
        if self.insight is None:
            session = self._session
            self.insight = panel = module.InsightPanel(session.worker, session.question)
            panel.restore_state(self._insight_state)
            panel.selected.connect(self._selected)
            panel.settings_chosen.connect(session.drafting.change)
            panel.draft_chosen.connect(session.loader.set_draft)
            panel.busy_changed.connect(self._show_busy)
            session.loader.changed.connect(panel.show_pair)
            session.loader.about_to_change.connect(self.stop_jobs)
            self.addWidget(panel)
            self._show_settings()
            self._show_trace()
            if self._selection and session.shown and session.shown.id == self._selection[0]:
                panel.select(self._selection[1])
        act(self.insight)

    def _raise_insight(self, panel: "InsightPanel") -> None:
        if self.page == "insight":
            self.setCurrentWidget(panel)

    def _selected(self, place: Place) -> None:
        if self._session.shown is not None:
            self.round_selected.emit(self._session.shown, place.round)

    def _show_trace(self) -> None:
        if self.insight is not None:
            self.insight.show_trace(self._session.shown_trace)
            self.insight.refresh()

    def _show_settings(self) -> None:
        if self.insight is not None:
            self.insight.show_settings(self._session.settings)

    def stop_jobs(self) -> None:
        if self.insight is not None:
            self.insight.stop()

    def _show_busy(self, busy: bool) -> None:
        self._session.alerts.clear("busy")
        if busy:
            text = "A measurement is using the model. Replies wait until it ends."
            self._session.alerts.add(Alert("busy", text, "warning", ("Stop it", self.stop_jobs)))
