"""The last tuning of each target, with all its cells, kept in a versioned file of its own."""

import msgspec

from draftlight.measure.cells import Tuning
from draftlight.measure.saved import model_key
from draftlight.system.versioned import VersionedFile
from draftlight.trace.settings import Settings

_TARGETS_KEPT = 20


class _Maps(msgspec.Struct):
    maps: dict[str, Tuning] = {}
    """By target, the oldest first."""

    def __post_init__(self) -> None:
        for tuning in self.maps.values():
            cells = (*tuning.cells, tuning.best, tuning.auto, tuning.plain)
            drafters = {(cell.draft, cell.lookup) for cell in tuning.cells}
            if not all(0 < cell.speed < 1e9 and cell.unscaled > 0 for cell in cells):
                raise ValueError("a cell has no speed")
            if not any(cell.measured for cell in tuning.cells):
                raise ValueError("no cell was measured")
            if not {(cell.draft, cell.lookup) for cell in (tuning.best, tuning.auto)} <= drafters:
                raise ValueError("the winner's drafter has no cells")
            for cell in cells:
                Settings(**cell.settings)


_FILE = VersionedFile("tuning_maps.json", _Maps)


def saved_map(model: str) -> Tuning | None:
    return _FILE.read().maps.get(model_key(model))


def save_map(tuning: Tuning) -> None:
    """It changes no setting: `save_tuning` does that."""
    key = model_key(tuning.model)
    with _FILE.editing() as saved:
        others = [(model, kept) for model, kept in saved.maps.items() if model != key]
        saved.maps = dict([*others, (key, tuning)][-_TARGETS_KEPT:])
