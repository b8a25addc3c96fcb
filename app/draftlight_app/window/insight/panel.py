"""The side panel. It builds a page when it is first opened, and draws only the page that can be seen."""

from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QButtonGroup, QStackedWidget, QWidget

from draftlight import Settings, Trace
from draftlight_app.window.insight.charts.page import ChartsPage
from draftlight_app.window.insight.common.exporting import ExportButton
from draftlight_app.window.insight.common.job_bar import Context, JobBar
from draftlight_app.window.insight.common.parts import scrolled
from draftlight_app.window.insight.common.series import Series
from draftlight_app.window.insight.inspect.page import InspectPage
from draftlight_app.window.insight.race.page import RacePage
from draftlight_app.window.insight.replay.page import ReplayPage
from draftlight_app.window.insight.runs.page import RunsPage
from draftlight_app.window.insight.throttle import Throttle
from draftlight_app.window.insight.tuner.page import TunerPage
from draftlight_app.window.kit.dense import Dense
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.widgets import button, column, frame, row
from draftlight_app.window.state.marks import Place
from draftlight_app.worker import Worker

PAGES = ("inspect", "charts", "replay", "runs", "race", "tuner")
_BETWEEN_STEPS_MS = 10


class InsightPanel(QWidget):
    """Without a `context` there is no chat to run, so the pages that run one are left out."""

    selected = Signal(object)
    """The `Place` that the user went to in the panel."""
    settings_chosen = Signal(dict)
    draft_chosen = Signal(object)
    run_again = Signal()
    busy_changed = Signal(bool)
    """A race or a search has taken the worker, or given it back."""

    def __init__(self, worker: Worker, context: Context | None = None, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setAccessibleName("Insight")
        self._worker, self._context = worker, context
        self.trace: Trace | None = None
        self._series = Series(Trace())
        self._settings: Settings | None = None
        self.versions: Callable[[], list[Trace]] = list
        """Gives all versions of the shown reply, the oldest first."""
        self._hovered: Place | None = None
        self._selected: Place | None = None
        self._names = PAGES if context else PAGES[:3]
        self._pages: dict[str, QWidget] = {}
        self._jobs: list[JobBar] = []
        self._throttle = Throttle(self._draw, self)
        self._export = ExportButton(lambda: self.trace)
        self.stack, self.tabs = QStackedWidget(), QButtonGroup(self)
        self._areas = {name: scrolled() for name in self._names}
        for number, (name, area) in enumerate(self._areas.items()):
            tab = button(name.capitalize(), "flat")
            tab.setCheckable(True)
            self.tabs.addButton(tab, number)
            self.stack.addWidget(area)
        self.tabs.button(0).setChecked(True)
        self.tabs.idToggled.connect(lambda: self.stack.setCurrentIndex(self.tabs.checkedId()))
        self.stack.currentChanged.connect(self._draw)
        bar = frame("bar")  # A tab bar would hide its last tabs where these wrap.
        bar.setLayout(row(flow(*self.tabs.buttons(), spacing=0), self._export, spacing=0, margins=(5, 4, 2, 4)))
        Dense(bar)
        self.setLayout(column(bar, self.stack, spacing=0))
        self.setFocusProxy(self.tabs.button(0))

    def page(self, name: str) -> QWidget:
        if name not in self._pages:
            self._pages[name] = self._build(name)
        if (area := self._areas[name]).widget() is None:
            area.setWidget(self._pages[name])
            self._draw()
        return self._pages[name]

    def show_page(self, name: str) -> None:
        if name in self._names:
            self.tabs.button(self._names.index(name)).setChecked(True)

    def show_trace(self, trace: Trace | None) -> None:
        if trace is not self.trace:
            self.trace, self._hovered, self._selected = trace, None, None
            self._draw()

    def refresh(self) -> None:
        """The trace has grown. Call this as often as you like."""
        if self.trace is not None and self.trace.finished is not None:
            self._draw()
        elif self.isVisible():
            self._throttle.ask()

    def inspect(self, place: Place | None) -> None:
        """What the pointer is on. With None, the views go back to the selection."""
        self._hovered = place
        self._show_place()

    def select(self, place: Place | None) -> None:
        self._hovered, self._selected = None, place
        self._show_place()

    def show_settings(self, settings: Settings) -> None:
        self._settings = settings
        if isinstance(page := self._visible_page(), ChartsPage | RunsPage | TunerPage):
            page.show_settings(settings)

    def show_pair(self) -> None:
        for page in self._pages.values():
            if isinstance(page, RacePage | TunerPage):
                page.show_pair()

    def export_trace(self) -> None:
        self._export.export_trace()

    def export_html(self) -> None:
        self._export.export_html()

    def stop(self) -> None:
        for job in self._jobs:
            job.stop()

    def save_state(self) -> dict[str, Any]:
        return {"page": self._names[self.stack.currentIndex()], "export_folder": self._export.folder}

    def restore_state(self, state: Mapping[str, Any]) -> None:
        self.show_page(str(state.get("page")))
        if isinstance(folder := state.get("export_folder"), str):
            self._export.folder = folder

    def showEvent(self, event: QShowEvent) -> None:
        self._draw()

    def _visible_page(self) -> QWidget | None:
        if not self.isVisible():
            return None
        name = self._names[self.stack.currentIndex()]
        if name not in self._pages:
            # Building a page and first painting it are two steps: together they would stall the event loop.
            self._pages[name] = self._build(name)
            self._pages[name].setParent(self)
            QTimer.singleShot(_BETWEEN_STEPS_MS, self, lambda: self.page(name))
        return self._areas[name].widget()

    def _build(self, name: str) -> QWidget:
        if name == "inspect":
            inspect = InspectPage()
            inspect.selected.connect(self._choose)
            return inspect
        if name == "charts":
            charts = ChartsPage()
            charts.threshold_chosen.connect(self._choose_threshold)
            return charts
        if name == "replay":
            return ReplayPage()
        if name == "runs":
            runs = RunsPage()
            runs.run_again.connect(self.run_again)
            runs.settings_chosen.connect(self.settings_chosen)
            return runs
        assert self._context is not None
        page = (RacePage if name == "race" else TunerPage)(self._worker, self._context)
        if isinstance(page, TunerPage):
            page.settings_chosen.connect(self.settings_chosen)
            page.draft_chosen.connect(self.draft_chosen)
        page.job.busy_changed.connect(self._report_busy)
        self._jobs.append(page.job)
        return page

    def _draw(self) -> None:
        match page := self._visible_page():
            case InspectPage():
                page.show_series(self._current_series())
                page.show_place(self._hovered or self._selected)
            case ChartsPage():
                page.show_series(self._current_series(), self._settings)
            case ReplayPage():
                page.show_trace(self.trace)
            case RunsPage():
                page.show_runs(self.trace, self.versions(), self._settings)
            case RacePage():
                page.show_context()

    def _current_series(self) -> Series:
        if self._series.trace is not self.trace:
            self._series = Series(Trace() if self.trace is None else self.trace)
        self._series.catch_up()
        return self._series

    def _show_place(self) -> None:
        if isinstance(page := self._visible_page(), InspectPage):
            page.show_series(self._current_series())
            page.show_place(self._hovered or self._selected)

    def _choose(self, place: Place) -> None:
        self.select(place)
        self.selected.emit(place)

    def _choose_threshold(self, threshold: float) -> None:
        self.settings_chosen.emit({"draft_p_min": threshold})

    def _report_busy(self) -> None:
        self.busy_changed.emit(any(job.busy for job in self._jobs))
