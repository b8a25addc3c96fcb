"""Brings the tuner's predictions into line with what it measured, and names the winner."""

import math
from dataclasses import replace
from statistics import fmean

from draftlight.measure.cells import Cell, Tuning


def settled(tuning: Tuning) -> Tuning:
    """Auto adapts to any text, so it wins unless another setting has beaten it."""
    cells = _scaled(tuning)
    rivals = [cell for cell in (*cells, tuning.plain) if cell.standing == "faster"]
    return replace(
        tuning,
        cells=cells,
        best=max([tuning.auto, *rivals], key=lambda cell: cell.speed),
        plain=replace(tuning.plain, predicted=tuning.plain.measured),
    )


def _scaled(tuning: Tuning) -> tuple[Cell, ...]:
    """Works on the logarithms of speed-ups, in which plain decoding is 0.

    The measured cells show how far the predictions are off. A cell that is predicted as far from plain as they were
    is corrected by that much, and a nearer one by less: a drafter that finds nothing runs at plain speed on any day.
    """
    raced = [(math.log(cell.unscaled), math.log(tuning.gain(cell))) for cell in tuning.cells if cell.measured]
    error = fmean(measured - predicted for predicted, measured in raced)
    reach = max(fmean(abs(predicted) for predicted, _ in raced), 1e-6)
    # The race took the cells with the best predictions, so the others have no claim to more than it found.
    ceiling = max(0.0, *(measured for _, measured in raced))

    def predicted(cell: Cell) -> float:
        gain = math.log(cell.unscaled)
        return tuning.plain.speed * math.exp(min(gain + error * min(abs(gain) / reach, 1), ceiling))

    return tuple(replace(cell, predicted=predicted(cell)) for cell in tuning.cells)
