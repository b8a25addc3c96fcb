"""The search for the fastest draft settings, its results, and the presets."""

from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from draftlight import DraftlightError, Settings
from draftlight.measure import TUNED, Cell, Tuning, measure_cell, save_map, save_tuning, saved_map, tune
from draftlight_app.window.insight.common.job_bar import Context, JobBar, Messages
from draftlight_app.window.insight.common.parts import MARGINS
from draftlight_app.window.insight.tuner.drafts_button import DraftsButton
from draftlight_app.window.insight.tuner.heat_map import settings_of
from draftlight_app.window.insight.tuner.presets_bar import PresetsBar
from draftlight_app.window.insight.tuner.results import Results
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.widgets import column
from draftlight_app.worker import Worker

_SECONDS = {"2½ minutes": 150, "1 minute": 60, "30 seconds": 30}
_HINT = (
    "The tuner records the guesses along a few replies, predicts the speed of a chain at every draft length and "
    "threshold, and then races the best against plain decoding and against Auto, which may draft trees."
)


class TunerPage(QWidget):
    settings_chosen = Signal(dict)
    draft_chosen = Signal(object)

    def __init__(self, worker: Worker, context: Context) -> None:
        super().__init__()
        self._worker, self._context = worker, context
        self._model: str | None = None
        self._tuned_on: list[Messages] = []
        self._waiting: Cell | None = None
        """Its settings apply once its draft has loaded."""
        self.source, self.seconds, self.drafts = QComboBox(), QComboBox(), DraftsButton()
        self.source.addItems(["Built-in prompts", "This chat"])
        self.source.setAccessibleName("Prompts to tune on")
        self.seconds.addItems(list(_SECONDS))
        self.seconds.setAccessibleName("Time for the search")
        self.job, self.presets = JobBar(worker, "Tune", "the tuner", _HINT), PresetsBar(lambda: context()[1])
        self.results = Results()
        self.job.requested.connect(self.start)
        self.job.busy_changed.connect(self.results.measure.setDisabled)
        self.drafts.failed.connect(lambda text: self.job.say(text, "error"))
        self.results.chosen.connect(self._apply)
        self.results.measure_requested.connect(self._measure)
        self.presets.chosen.connect(self.settings_chosen)
        self.presets.reported.connect(self.job.say)
        form = flow(self.source, self.seconds, self.drafts, self.job.button)
        layout = column(form, self.job, self.results, None, self.presets, margins=MARGINS)
        layout.setStretch(2, 1000)
        self.setLayout(layout)

    def showEvent(self, event: QShowEvent) -> None:
        self.show_pair()

    def show_pair(self) -> None:
        info = self._worker.info
        self.presets.show_pair(info)
        self.drafts.show_pair(info)
        self.show_settings(self._context()[1])
        if info is not None and info.model != self._model:
            self._model, self._waiting = info.model, None
            self._show_saved(info.model)
        if info is not None and self._waiting is not None and self._waiting.draft == info.draft:
            # Later than the window, which gives a pair that has just loaded its saved settings.
            QTimer.singleShot(0, self, partial(self.settings_chosen.emit, settings_of(self._waiting)))
            self._waiting = None

    def show_settings(self, settings: Settings) -> None:
        if (info := self._worker.info) is not None:
            self.results.show_settings(info.draft, settings)

    def start(self) -> None:
        prompts, settings = self._questions() if self.source.currentIndex() == 1 else [], self._context()[1]
        if self.source.currentIndex() == 1 and not prompts:
            self.job.say("This chat has no question yet. Send one, or tune on the built-in prompts.", "error")
            return
        search = partial(tune, drafts=tuple(self.drafts.compared), seconds=_SECONDS[self.seconds.currentText()])
        self.job.run(
            lambda emit, cancel: search(self._worker.engine, prompts, settings, progress=emit, cancel=cancel),
            partial(self._keep, prompts=prompts, new_best=True),
        )

    def _questions(self) -> list[Messages]:
        """The chat up to each of its questions, the latest first."""
        messages = self._context()[0]
        return [messages[: end + 1] for end in reversed(range(len(messages))) if messages[end]["role"] == "user"]

    def _measure(self, cell: Cell) -> None:
        if (old := self.results.tuning) is not None:
            prompts = [*self._tuned_on, *self._questions()]
            self.job.run(
                lambda emit, cancel: measure_cell(
                    self._worker.engine, old, cell, prompts, progress=emit, cancel=cancel
                ),
                lambda new: self._keep(new, self._tuned_on, not new.best.is_like(old.best), cell),
            )

    def _show_saved(self, model: str) -> None:
        self.results.show_tuning(None)
        try:
            self.results.show_tuning(tuning := saved_map(model))
        except DraftlightError as error:
            self.job.say(str(error), "error")
        else:
            self.job.say("" if tuning else _HINT)

    def _keep(self, tuning: Tuning, prompts: list[Messages], new_best: bool, cell: Cell | None = None) -> None:
        self._tuned_on = prompts
        self.results.show_tuning(tuning, cell)
        try:
            if new_best:
                save_tuning(tuning)
                self.job.say(f"The best settings are saved as the preset “{TUNED}”.")
                self.presets.show_pair(self._worker.info)
            save_map(tuning)
        except DraftlightError as error:
            self.job.say(str(error), "error")

    def _apply(self, cell: Cell) -> None:
        info, self._waiting = self._worker.info, None
        if info is None or cell.draft == info.draft or cell.draft_max == 0:
            self.settings_chosen.emit(settings_of(cell))
        else:
            self._waiting = cell
            self.draft_chosen.emit(cell.draft)
