"""How the packed product is spread over a GPU. `draftlight bench --check-gpu` times the choices and keeps the best."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from draftlight.system.folders import folder


@dataclass(frozen=True)
class Tiling:
    rows: int
    """Rows of weights that one program reads."""
    warps: int
    stages: int
    programs: int
    """A product is cut into parts until each multiprocessor has so many programs."""


TILINGS = {
    f"{rows} rows, {warps} warps, {stages} stages, {programs} programs": Tiling(rows, warps, stages, programs)
    for rows, warps, stages in [(64, 4, 3), (64, 4, 2), (32, 2, 3), (32, 2, 4), (128, 8, 2)]
    for programs in (4, 2, 8)
}
DEFAULT = next(iter(TILINGS))
_VERSION = 1


def saved_tiling(gpu: str) -> str:
    """A key of `TILINGS`."""
    name = _read().get(gpu)
    return name if isinstance(name, str) and name in TILINGS else DEFAULT


def save_tiling(gpu: str, name: str) -> None:
    _path().parent.mkdir(parents=True, exist_ok=True)
    _path().write_text(json.dumps({"version": _VERSION, "gpus": _read() | {gpu: name}}), encoding="utf-8")


def _path() -> Path:
    return folder("cache") / "gpu-tilings.json"


def _read() -> dict[str, object]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Only speed depends on this file.
        document = json.loads(_path().read_text(encoding="utf-8"))
        if document["version"] == _VERSION:
            return dict(document["gpus"])
    return {}
