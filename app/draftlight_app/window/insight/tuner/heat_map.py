"""The tuner's grid for one drafter: speed-up by draft length and threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFocusEvent, QKeyEvent, QMouseEvent

from draftlight import Settings
from draftlight.measure import Cell
from draftlight_app.window.insight.common.plot import Note, Plot, blend, pen
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.state.definitions import FIGURES, setting

Spot = tuple[int, int]
_OUTLINE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1), (np.nan, np.nan)])


def cell_name(cell: Cell) -> str:
    if cell.draft_max == 0:
        return "plain decoding"
    if cell.draft_max is None:
        return "Auto"
    return f"length {cell.draft_max}" + (f", threshold {setting(cell.draft_p_min)}" if cell.draft else "")


def gain_of(cell: Cell, plain: Cell) -> float:
    """A prediction is held against plain's prediction: the machine may have been busier then than in the race."""
    return cell.speed / (plain.speed if cell.measured else plain.predicted or plain.speed)


def describe_cell(cell: Cell, plain: Cell) -> str:
    kinds = {"measured": replace(cell, predicted=None), "predicted": replace(cell, measured=None)}
    parts = [
        f"{kind} {gain_of(one, plain):.2f}× ({one.speed:.1f} tokens/s)" for kind, one in kinds.items() if one.speed
    ]
    name = cell_name(cell)
    return f"{name[0].upper()}{name[1:]}: {', '.join(parts)}."


class HeatMap(Plot):
    chosen = Signal(object)
    pointed = Signal(object)
    """Each with a `Cell`."""

    def __init__(self) -> None:
        name = "Speed-up by draft length and threshold. The arrow keys move, and Enter applies a cell."
        super().__init__(name, "draft length", "threshold")
        self.cells: dict[Spot, Cell] = {}
        self.plain = Cell(draft=None, lookup=False, draft_max=0, draft_p_min=None, measured=1.0)
        self._most = 1.0
        self.spot: Spot | None = None
        """Where the keyboard is."""
        self._lengths: list[int] = []
        self._thresholds: list[float] = []
        self._in_force: tuple[str | None, Settings] | None = None
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.tiles = self.add_bars()
        self.measured, self.applied, self._focus = (self.add_curve() for _ in range(3))

    def show_cells(self, cells: Sequence[Cell], plain: Cell, most: float) -> None:
        """The speed-up `most` gets the deepest colour, so that the maps of several drafters can be compared."""
        self._lengths = sorted({cell.draft_max or 0 for cell in cells})
        self._thresholds = sorted({cell.draft_p_min or 0 for cell in cells})
        self.cells = {
            (self._lengths.index(cell.draft_max or 0), self._thresholds.index(cell.draft_p_min or 0)): cell
            for cell in cells
        }
        self.plain, self._most = plain, most
        self.spot = max(self.cells, key=lambda spot: gain_of(self.cells[spot], plain), default=None)
        self.draw()

    def show_settings(self, draft: str | None, settings: Settings) -> None:
        self._in_force = draft, settings
        self.draw()

    def draw(self) -> None:
        colours, ratio, spots = theme().colours, self.devicePixelRatio(), np.array(list(self.cells)).reshape(-1, 2)
        brushes, self.notes = [], []
        for (x, y), cell in self.cells.items():
            gain = gain_of(cell, self.plain)
            if gain >= 1:
                share = (gain - 1) / max(self._most - 1, 0.2)
                brushes.append(blend(colours.surface, colours.accepted, 0.55 * min(share, 1) ** 1.5))
            else:
                brushes.append(blend(colours.surface, colours.rejected, min(0.1 + (1 - gain) * 0.6, 0.5)))
            text = f"{gain:.1f}" if gain < 9.95 else f"{gain:.0f}"
            self.notes.append(Note(x, y, text, colours.text, bold=cell.measured is not None))
        self.tiles.setOpts(x=spots[:, 0], y=spots[:, 1], width=0.96, height=0.94, brushes=brushes or None)
        for curve, chosen, size, line in (
            (
                self.measured,
                [at for at, cell in self.cells.items() if cell.measured],
                0.44,
                pen(colours.text, 1.5 * ratio),
            ),
            (
                self.applied,
                [at for at, cell in self.cells.items() if self._applies(cell)],
                0.5,
                pen(colours.accent, 2.5 * ratio),
            ),
            (
                self._focus,
                [self.spot] if self.spot and self.hasFocus() else [],
                0.36,
                pen(colours.text, ratio, Qt.PenStyle.DotLine),
            ),
        ):
            points = (np.array(chosen).reshape(-1, 1, 2) + size * _OUTLINE).reshape(-1, 2)
            curve.setData(points[:, 0], points[:, 1], pen=line, connect="finite", antialias=False)
        # Lookup alone has one row, which would otherwise fill the plot.
        columns, rows = max(len(self._lengths), 1), len(self._thresholds)
        self.frame(
            (-0.56, columns - 0.44),
            (-0.56, max(rows, 6) - 0.44),
            [(x, str(length)) for x, length in enumerate(self._lengths)],
            [(y, f"{threshold:g}" if rows > 1 else "any") for y, threshold in enumerate(self._thresholds)],
        )

    def describe(self, x: float, y: float) -> str:
        cell = self.cells.get((round(x), round(y)))
        if cell is None:
            return ""
        return f"{describe_cell(cell, self.plain)}\n{FIGURES['measured' if cell.measured else 'predicted']}"

    def mousePressEvent(self, event: QMouseEvent) -> None:
        x, y = self.to_data(event.position())
        if event.button() == Qt.MouseButton.LeftButton and (spot := (round(x), round(y))) in self.cells:
            self._move(spot)
            self.chosen.emit(self.cells[spot])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key
        moves = {key.Key_Left: (-1, 0), key.Key_Right: (1, 0), key.Key_Up: (0, 1), key.Key_Down: (0, -1)}
        if self.spot and (move := moves.get(key(event.key()))):
            self._move((self.spot[0] + move[0], self.spot[1] + move[1]))
        elif self.spot and event.key() in (key.Key_Return, key.Key_Enter, key.Key_Space):
            self.chosen.emit(self.cells[self.spot])
        else:
            super().keyPressEvent(event)

    def focusInEvent(self, event: QFocusEvent) -> None:
        self.draw()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self.draw()

    def _move(self, spot: Spot) -> None:
        if spot in self.cells:
            self.spot = spot
            self.draw()
            self.pointed.emit(self.cells[spot])

    def _applies(self, cell: Cell) -> bool:
        if self._in_force is None:
            return False
        draft, settings = self._in_force
        return draft == cell.draft and all(getattr(settings, name) == value for name, value in cell.settings.items())
