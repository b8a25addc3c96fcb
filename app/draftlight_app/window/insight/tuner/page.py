"""The search for the fastest draft settings, its heat map, and the presets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QHeaderView, QMenu, QTreeWidget, QTreeWidgetItem, QWidget

from draftlight import DraftlightError, Settings
from draftlight.measure import TUNED, Cell, Tuning, save_tuning, tune
from draftlight.models import drafts_for, local_models, look_up, short_name
from draftlight_app.window.insight.common.job_bar import Context, JobBar
from draftlight_app.window.insight.common.parts import MARGINS, KeyEntry, key_row, narrow, paragraph
from draftlight_app.window.insight.common.plot import blend
from draftlight_app.window.insight.tuner.heat_map import HeatMap, cell_name, describe_cell, gain_of
from draftlight_app.window.insight.tuner.presets_bar import PresetsBar
from draftlight_app.window.kit.widgets import button, column, row, tip
from draftlight_app.window.state.background import in_thread, spawn
from draftlight_app.window.state.definitions import FIGURES
from draftlight_app.worker import Worker

_SECONDS = {"2½ minutes": 150, "1 minute": 60, "30 seconds": 30}
_HINT = (
    "The tuner records the draft's guesses along a few replies, predicts the speed of every draft length and "
    "threshold, and then times the best against Auto and plain decoding."
)
_MOST_ROWS = 4


def drafts_on_disk(model: str) -> list[str]:
    """The models that could draft for this target. It reads many files, so call it on a thread."""
    models = local_models()
    target = next((each for each in models if each.name == model), None) or look_up(model)
    return [each.model.name for each in drafts_for(target, models) if each.model.ready and each.fit.kind != "unfit"]


class TunerPage(QWidget):
    settings_chosen = Signal(dict)
    draft_chosen = Signal(object)

    def __init__(self, worker: Worker, context: Context) -> None:
        super().__init__()
        self._worker, self._context = worker, context
        self.tuning: Tuning | None = None
        self.find_drafts: Callable[[str], list[str]] = drafts_on_disk
        self.compared: list[str] = []
        """Drafts to try beside the loaded one."""
        self._model: str | None = None
        self._grids: list[list[Cell]] = []
        self._waiting: Cell | None = None
        """Its settings apply once its draft has loaded."""
        self.source, self.seconds, self.drafts = narrow(QComboBox()), narrow(QComboBox()), button("Compare drafts…")
        self.source.addItems(["Built-in prompts", "This chat"])
        self.source.setAccessibleName("Prompts to tune on")
        self.seconds.addItems(list(_SECONDS))
        self.seconds.setAccessibleName("Time for the search")
        self.drafts.setToolTip(tip("Try other draft models on this disk too, on the same replies."))
        self.drafts_menu = QMenu(self)
        self.job, self.presets = JobBar(worker, "Tune", _HINT), PresetsBar(lambda: context()[1])
        self.results = self._make_results()
        self.job.requested.connect(self.start)
        self.drafts.clicked.connect(self._look_for_drafts)
        self.presets.chosen.connect(self.settings_chosen)
        self.presets.reported.connect(self.job.say)
        form = row(self.source, self.seconds, self.job.button)
        layout = column(form, row(self.drafts, None), self.job, self.results, None, self.presets, margins=MARGINS)
        layout.setStretch(3, 1000)
        self.setLayout(layout)
        self.results.hide()

    def _make_results(self) -> QWidget:
        self.best, self.use_best = paragraph(2), button("Apply")
        self.best.setToolTip(tip(f"{FIGURES['measured']} {FIGURES['tuner_speedup']}"))
        self.use_best.setAccessibleName("Apply the fastest settings")
        self.use_best.clicked.connect(self._apply_best)
        self.drafters = QTreeWidget()
        self.drafters.setRootIsDecorated(False)
        self.drafters.setAccessibleName("Drafters. The heat map shows the one that is selected.")
        self.drafters.setHeaderLabels(["Drafter", "Its best cell"])
        self.drafters.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.drafters.header().setStretchLastSection(False)
        self.drafters.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.drafters.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.drafters.currentItemChanged.connect(self._show_grid)
        self.map, self.caption = HeatMap(), paragraph(2, "muted")
        self.map.setToolTip(tip(FIGURES["tuner_speedup"]))
        self.map.chosen.connect(self._apply)
        self.map.pointed.connect(self._describe)
        key = key_row(
            [
                KeyEntry(
                    "predicted", "predicted", "box", lambda colours: blend(colours.surface, colours.accepted, 0.4)
                ),
                KeyEntry("measured", "measured", "outline", lambda colours: colours.text),
                KeyEntry("in use", "in_use", "outline", lambda colours: colours.accent),
                KeyEntry(
                    "below plain", "tuner_speedup", "box", lambda colours: blend(colours.surface, colours.rejected, 0.4)
                ),
            ]
        )
        results = QWidget()
        results.setLayout(column(row(self.best, self.use_best), self.drafters, key, self.map, self.caption, spacing=4))
        self.use_best.setFixedWidth(self.use_best.sizeHint().width() + 8)
        return results

    def showEvent(self, event: QShowEvent) -> None:
        self.show_pair()

    def show_pair(self) -> None:
        info = self._worker.info
        self.presets.show_pair(info)
        self.drafts.setEnabled(info is not None)
        if info is not None and info.model != self._model:
            self._model, self.compared, self.tuning, self._waiting = info.model, [], None, None
            self.results.hide()
            self._name_drafts()
        if info is not None and self._waiting is not None and self._waiting.draft == info.draft:
            # Later than the window, which gives a pair that has just loaded its saved settings.
            QTimer.singleShot(0, self, partial(self.settings_chosen.emit, self._waiting.settings))
            self._waiting = None
        self.show_settings(self._context()[1])

    def show_settings(self, settings: Settings) -> None:
        if self.tuning is not None and (info := self._worker.info) is not None:
            self.map.show_settings(info.draft, settings)

    def start(self) -> None:
        messages, settings = self._context()
        prompts: list[Any] = []
        if self.source.currentIndex() == 1:
            prompts = [messages[: end + 1] for end in reversed(range(len(messages))) if messages[end]["role"] == "user"]
            if not prompts:
                self.job.say("This chat has no question yet. Send one, or tune on the built-in prompts.", "error")
                return
        search = partial(tune, drafts=tuple(self.compared), seconds=_SECONDS[self.seconds.currentText()])
        self.job.run(
            lambda emit, cancel: search(self._worker.engine, prompts, settings, progress=emit, cancel=cancel),
            self._keep,
        )

    def show_tuning(self, tuning: Tuning) -> None:
        self.tuning, self._model, gain = tuning, tuning.model, partial(gain_of, plain=tuning.plain)
        best, auto = tuning.best, f"Auto ran {gain(tuning.auto):.2f}×"
        text = f"Fastest: {cell_name(best)}"
        if best.draft_max != 0:
            text += f", {gain(best):.2f}× plain's {tuning.plain.speed:.1f} tokens/s, with {best.drafter}"
        self.best.setText(f"{text}." if best.draft_max is None else f"{text}. {auto}.")
        grids: dict[object, list[Cell]] = {}
        for cell in tuning.cells:
            grids.setdefault((cell.draft, cell.lookup), []).append(cell)
        self._grids = sorted(grids.values(), key=lambda cells: -max(map(gain, cells)))
        self.drafters.clear()
        for cells in self._grids:
            top = max(cells, key=gain)
            kind = "measured" if top.measured else "predicted"
            item = QTreeWidgetItem(self.drafters, [top.drafter, f"{gain(top):.2f}× {kind}"])
            item.setToolTip(0, tip(top.draft or "Guesses copied from earlier text, with no draft model."))
            item.setToolTip(1, tip(f"{describe_cell(top, tuning.plain)}\n{FIGURES[kind]}"))
        self.results.show()
        rows = min(len(self._grids), _MOST_ROWS) * self.drafters.sizeHintForRow(0)
        self.drafters.setFixedHeight(rows + self.drafters.header().sizeHint().height() + 4)
        if (first := self.drafters.topLevelItem(0)) is not None:
            self.drafters.setCurrentItem(first)
        self.show_settings(self._context()[1])

    def _keep(self, tuning: Tuning) -> None:
        self.show_tuning(tuning)
        try:
            save_tuning(tuning)
        except DraftlightError as error:
            self.job.say(str(error), "error")
        else:
            self.job.say(" ".join([f"The fastest settings are saved as the preset “{TUNED}”.", *tuning.notices]))
            self.presets.show_pair(self._worker.info)

    def _show_grid(self, item: QTreeWidgetItem | None) -> None:
        if item is not None and (tuning := self.tuning) is not None:
            cells = self._grids[self.drafters.indexOfTopLevelItem(item)]
            self.map.show_cells(cells, tuning.plain, max(gain_of(cell, tuning.plain) for cell in tuning.cells))
            self.caption.setText("Speed-up over plain decoding. Click a cell to apply it.")

    def _describe(self, cell: Cell) -> None:
        self.caption.setText(describe_cell(cell, self.map.plain))

    def _apply_best(self) -> None:
        if self.tuning is not None:
            self._apply(self.tuning.best)

    def _apply(self, cell: Cell) -> None:
        info, self._waiting = self._worker.info, None
        text = f"{describe_cell(cell, self.map.plain)} Applied"
        if info is None or cell.draft == info.draft or cell.draft_max == 0:
            self.caption.setText(f"{text}.")
            self.settings_chosen.emit(cell.settings)
        else:
            self.caption.setText(f"{text}, with {short_name(cell.draft) if cell.draft else 'no model'} as the draft.")
            self._waiting = cell
            self.draft_chosen.emit(cell.draft)

    def _look_for_drafts(self) -> None:
        spawn(self._offer_drafts())

    async def _offer_drafts(self) -> None:
        if (info := self._worker.info) is None:
            return
        self.drafts.setText("Looking for drafts…")
        try:
            names = await in_thread(lambda: self.find_drafts(info.model))
        except DraftlightError as error:
            self.job.say(str(error), "error")
            return
        finally:
            self._name_drafts()
        self.drafts_menu.clear()
        for name in dict.fromkeys(filter(None, (info.draft, *names))):
            action = self.drafts_menu.addAction(
                short_name(name).replace("&", "&&") + " (loaded)" * (name == info.draft)
            )
            action.setCheckable(True)
            action.setChecked(name == info.draft or name in self.compared)
            action.setEnabled(name != info.draft)
            action.toggled.connect(partial(self._compare, name))
        if not set(names) - {info.draft}:
            self.drafts_menu.addAction("No other model on this disk can draft for this target").setEnabled(False)
        self.drafts_menu.popup(self.drafts.mapToGlobal(self.drafts.rect().bottomLeft()))

    def _compare(self, name: str, wanted: bool) -> None:
        self.compared = [other for other in self.compared if other != name] + [name] * wanted
        self._name_drafts()

    def _name_drafts(self) -> None:
        more = len(self.compared)
        self.drafts.setText(f"Compare drafts: {more} more…" if more else "Compare drafts…")
