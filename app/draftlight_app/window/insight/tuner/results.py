"""What the tuner found: its verdict, the drafters, and the heat map of one of them."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from draftlight import Settings
from draftlight.measure import Cell, LoadMeter, Tuning
from draftlight_app.window.insight.common.parts import KeyEntry, key_row, paragraph
from draftlight_app.window.insight.common.plot import blend
from draftlight_app.window.insight.common.table import Row, Table
from draftlight_app.window.insight.tuner.heat_map import HeatMap, describe_cell
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.widgets import button, column, tip
from draftlight_app.window.state.definitions import FIGURES

_CHAINS = "Each cell is a chain, and applying one takes any fixed width off. Only Auto may draft trees."


class Results(QWidget):
    chosen = Signal(object)
    measure_requested = Signal(object)
    """Each with a `Cell`."""

    def __init__(self) -> None:
        super().__init__()
        self.tuning: Tuning | None = None
        self._grids: list[list[Cell]] = []
        self._applied = False
        """The caption lists what a click has changed, and must outlast that change."""
        self.best, self.busy, self.about = paragraph(1), paragraph(1, "warning"), paragraph(1, "muted")
        self.best.setToolTip(tip(f"{FIGURES['tuner_speedup']} {FIGURES['measured']}"))
        self.busy.setText(LoadMeter.WARNING)
        self.use_best, self.measure = button("Apply the best"), button("Measure this cell")
        self.measure.setToolTip(tip("Race the selected cell against Auto and plain decoding, on the same prompts."))
        self.drafters = Table("Drafters. The heat map shows the one that is selected.", ["Drafter", "Best chain"])
        self.map, self.caption = HeatMap(), paragraph(3, "muted")
        self.map.setToolTip(tip(FIGURES["tuner_speedup"]))
        self.use_best.clicked.connect(lambda: self.tuning and self._choose(self.tuning.best))
        self.measure.clicked.connect(lambda: self.measure_requested.emit(self.map.current))
        self.drafters.picked.connect(self._show_grid)
        self.map.chosen.connect(self._choose)
        self.map.pointed.connect(self._describe)
        key = key_row(
            [
                KeyEntry("faster", "tuner_speedup", "box", lambda c: blend(c.surface, c.accepted, 0.4)),
                KeyEntry("slower than plain", "tuner_speedup", "box", lambda c: blend(c.surface, c.rejected, 0.4)),
                KeyEntry("measured", "measured", "outline", lambda colours: colours.text),
                KeyEntry("in use", "in_use", "outline", lambda colours: colours.accent),
            ]
        )
        parts = (self.best, self.busy, self.drafters, key, self.map, self.caption)
        self.setLayout(column(*parts, flow(self.use_best, self.measure), self.about, spacing=4))
        self.hide()

    def show_tuning(self, tuning: Tuning | None, cell: Cell | None = None) -> None:
        """It opens on `cell`, or else on the winner."""
        self.tuning = tuning
        self.setVisible(tuning is not None)
        if tuning is None:
            return
        self.best.setText(tuning.verdict)
        self.busy.setVisible(tuning.busy)
        made = f"Tuned on {tuning.date}, at temperature {tuning.sampling.temperature:g}, on the {tuning.runner} runner."
        self.about.setText(" ".join([_CHAINS, made, *tuning.notices]))
        grids: dict[object, list[Cell]] = {}
        for each in tuning.cells:
            grids.setdefault((each.draft, each.lookup), []).append(each)
        winner = tuning.auto if tuning.best.draft_max == 0 else tuning.best
        first = grids.pop((winner.draft, winner.lookup))
        self._grids = [first, *sorted(grids.values(), key=lambda cells: -_top(cells).speed)]
        shown = cell or winner
        drafters = [(cells[0].draft, cells[0].lookup) for cells in self._grids]
        number = drafters.index((shown.draft, shown.lookup))
        self.drafters.show_rows([_row(tuning, _top(cells)) for cells in self._grids], number)
        self._show_grid(number, shown)

    def show_settings(self, draft: str | None, settings: Settings) -> None:
        self.map.show_settings(draft, settings)
        if not self._applied and (cell := self.map.current) is not None:
            self._describe(cell)

    def _show_grid(self, number: int, wanted: Cell | None = None) -> None:
        if self.tuning is not None:
            cells = self._grids[number]
            start = next((cell for cell in cells if wanted and cell.is_like(wanted)), _top(cells))
            self.map.show_cells(self.tuning, cells, start)
            self._describe(start)

    def _describe(self, cell: Cell) -> None:
        self._applied = False
        if self.tuning is not None:
            self.caption.setText(f"{describe_cell(self.tuning, cell)} {self.map.offer(cell)}")

    def _choose(self, cell: Cell) -> None:
        if self.tuning is not None:
            changed, self._applied = self.map.changes(cell), True
            done = f"Applied: {changed}." if changed else "It is in use already."
            self.caption.setText(f"{describe_cell(self.tuning, cell)} {done}")
            self.chosen.emit(cell)


def _top(cells: list[Cell]) -> Cell:
    return max(cells, key=lambda cell: cell.rank)


def _row(tuning: Tuning, top: Cell) -> Row:
    gain = f"{tuning.gain(top):.2f}× {'measured' if top.measured else 'predicted'}"
    drafter = top.draft or "Guesses copied from earlier text, with no draft model."
    return Row([top.drafter, gain], f"{drafter}\n{describe_cell(tuning, top)}")
