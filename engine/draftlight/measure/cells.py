"""What the tuner found."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from draftlight.measure.saved import TUNED, save_preset
from draftlight.trace.settings import Settings

Standing = Literal["faster", "tied", "slower"]
_STANDINGS = {"faster": "faster than Auto", "tied": "tied with Auto", "slower": "slower than Auto"}


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One drafter at one draft length and threshold."""

    draft: str | None
    lookup: bool
    draft_max: int | None
    draft_p_min: float | None
    predicted: float | None = None
    """Scaled to agree with the cells that were measured."""
    measured: float | None = None
    """Like `predicted`, in tokens a second."""
    runs: tuple[float, ...] = ()
    """The speed-up over plain decoding in each run over the prompts."""
    standing: Standing | None = None
    """Against Auto, in the last race that both ran."""
    unscaled: float = 1.0
    """The speed-up that was predicted before anything was measured."""

    @property
    def speed(self) -> float:
        return self.measured or self.predicted or 0.0

    @property
    def name(self) -> str:
        if self.draft_max is None:
            return "Auto"
        if self.draft_max == 0:
            return "plain decoding"
        return f"draft length {self.draft_max}" + (f", threshold {self.draft_p_min or 0:.2f}" if self.draft else "")

    @property
    def rank(self) -> tuple[float, bool, float]:
        """For sorting by speed. Among equals, a measured cell goes above a predicted one."""
        return round(self.speed, 6), self.measured is not None, self.unscaled

    def is_like(self, other: "Cell") -> bool:
        """The same drafter and settings, whatever was measured."""
        return (self.draft, self.settings) == (other.draft, other.settings)

    @property
    def drafter(self) -> str:
        if self.draft_max == 0:
            return "plain"
        model = [re.split(r"[/\\]", self.draft.rstrip("/\\"))[-1]] if self.draft else []
        return " + ".join(model + ["lookup"] * self.lookup)

    @property
    def settings(self) -> dict[str, Any]:
        return {"draft_max": self.draft_max, "draft_min": 0, "draft_p_min": self.draft_p_min, "lookup": self.lookup}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    model: str
    cells: tuple[Cell, ...]
    """The fixed settings, for every drafter."""
    best: Cell
    """Measured. It may be `auto` or `plain`."""
    auto: Cell
    plain: Cell
    notices: tuple[str, ...] = ()
    seconds: float = 0.0
    busy: bool = False
    """Other programs took the processor during a race."""
    runner: str = ""
    date: str = ""
    """The day of the search, as 2026-12-31."""
    sampling: Settings = field(default_factory=Settings)
    heats: tuple[tuple[str, int], ...] = ()
    """A fingerprint of each raced prompt, and the most tokens of its reply. `measure_cell` runs the same."""

    def gain(self, cell: Cell) -> float:
        """The speed-up over plain decoding: measured if the cell was, and otherwise predicted."""
        return cell.speed / self.plain.speed

    def describe(self, cell: Cell) -> str:
        """Such as "1.50× measured (1.46–1.53 in 3 runs), tied with Auto"."""
        if not cell.measured:
            return f"{self.gain(cell):.2f}× predicted"
        runs = f" ({min(cell.runs):.2f}–{max(cell.runs):.2f} in {len(cell.runs)} runs)" if len(cell.runs) > 1 else ""
        return f"{self.gain(cell):.2f}× measured{runs}" + (f", {_STANDINGS[cell.standing]}" if cell.standing else "")

    @property
    def verdict(self) -> str:
        best, fixed = self.best, self.best_fixed
        if best.draft_max == 0:
            return f"Best: plain decoding, at {best.speed:.1f} tokens/s. Auto: {self.describe(self.auto)}."
        text = f"Best: {best.name}, with {best.drafter}: {self.describe(best)}."
        if best.draft_max is not None:
            text += f" Auto: {self.describe(self.auto)}."
        elif fixed.draft_max == 0:
            text += " No fixed setting beat plain decoding."
        else:
            text = f"No setting clearly beat Auto, with {best.drafter}: {self.describe(best)}."
            text += f" The closest was {fixed.name}: {self.describe(fixed)}."
        return f"{text} Plain decoding ran at {self.plain.speed:.1f} tokens/s."

    @property
    def best_fixed(self) -> Cell:
        """The fastest cell that another program could follow: Auto has no match there."""
        if self.best.draft_max is not None:
            return self.best
        return max((*self.cells, self.plain), key=lambda cell: cell.measured or 0.0)


def save_tuning(tuning: Tuning) -> None:
    save_preset(tuning.model, tuning.best.draft, TUNED, tuning.best.settings, best_draft=True)
