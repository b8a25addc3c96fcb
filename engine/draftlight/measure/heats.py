"""The tuner's race. In a heat every cell writes one reply, and a lap is one heat for each prompt."""

from collections.abc import Sequence
from dataclasses import replace

from draftlight.measure.cells import Cell, Standing
from draftlight.trace.figures import Figures

Heat = dict[Cell, Figures]
Lap = list[Heat]

_MARGIN = 1.03
"""Less than this is within the noise of a short race."""


def speed(cell: Cell, heats: Sequence[Heat]) -> float:
    return sum(heat[cell].tokens for heat in heats) / sum(heat[cell].seconds for heat in heats)


def results(laps: Sequence[Lap], auto: Cell, plain: Cell, plain_speed: float | None = None) -> dict[Cell, Cell]:
    """Each cell with what the race adds to its measurements.

    With `plain_speed`, speeds are put on the scale of an earlier race in which plain decoding ran at that speed.
    """
    heats = [heat for lap in laps for heat in lap]
    scale = plain_speed / speed(plain, heats) if plain_speed else 1.0

    def result(cell: Cell) -> Cell:
        runs = (*cell.runs, *(speed(cell, lap) / speed(plain, lap) for lap in laps))
        measured = ((cell.measured or 0) * len(cell.runs) + scale * speed(cell, heats) * len(laps)) / len(runs)
        return replace(
            cell, measured=measured, runs=runs, standing=None if cell == auto else _standing(cell, auto, laps)
        )

    return {cell: result(cell) for cell in heats[0]}


def _standing(cell: Cell, auto: Cell, laps: Sequence[Lap]) -> Standing:
    return "faster" if _beats(cell, auto, laps) else "slower" if _beats(auto, cell, laps) else "tied"


def _beats(one: Cell, other: Cell, laps: Sequence[Lap]) -> bool:
    """By a margin, in every lap, and in most heats."""
    heats = [heat for lap in laps for heat in lap]
    return (
        speed(one, heats) > _MARGIN * speed(other, heats)
        and all(speed(one, lap) > speed(other, lap) for lap in laps)
        and 2 * sum(speed(one, [heat]) > speed(other, [heat]) for heat in heats) > len(heats)
    )
