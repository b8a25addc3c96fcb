"""What has failed on this machine's NVIDIA cards, and which models have passed the checks there.

After a fault CUDA is lost to the process. So the part that was at work is written down, and the next start leaves it
out. Another card, driver or release begins afresh.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Literal

import msgspec

from draftlight.system import devices
from draftlight.system.errors import DraftlightError
from draftlight.system.versioned import VersionedFile

Part = Literal["overlap", "triton", "picks", "short head", "trees", "graphs", "tower", "cuda"]
_NAMES: dict[Part, str] = {
    "overlap": "overlapping kernels",
    "triton": "the GPU kernels of attention and norms",
    "picks": "picks on the GPU",
    "short head": "the drafter's short head",
    "trees": "trees of guesses",
    "graphs": "CUDA graphs",
    "tower": "the GPU for encoding pictures",
    "cuda": "the CUDA runner",
}
_KEPT_PASSES = 100
_PACKAGES = ("draftlight", "torch", "triton", "triton-windows", "cuda-bindings")


class GpuFaultError(DraftlightError):
    """The GPU has failed, and only a new process can use it again."""

    hung = False
    """The thread that was using it may never return."""


class _History(msgspec.Struct):
    setup: str = ""
    failed: dict[Part, str] = {}
    """With the cause."""
    passed: list[str] = []


_log = logging.getLogger(__name__)
_FILE = VersionedFile("gpu.json", _History, on_damage=lambda kept: _log.warning("A damaged file is now %s.", kept))
_faults: list[GpuFaultError] = []
_listeners: list[Callable[[GpuFaultError], object]] = []


def left_out() -> dict[Part, str]:
    """The parts that have failed before, each with a sentence for the user."""
    return {
        part: f"Draftlight goes without {_NAMES[part]}, because the GPU failed with that before ({cause}). A new "
        "driver or release tries again, as does `draftlight doctor --retry-gpu`."
        for part, cause in _read().failed.items()
    }


def has_passed(key: str) -> bool:
    return key in _read().passed


def note_pass(key: str) -> None:
    try:
        with _editing() as history:
            history.passed = [*history.passed[1 - _KEPT_PASSES :], key]
    except DraftlightError as error:
        _log.warning("The GPU's checks will run again at the next load. %s", error)


def retry_gpu() -> None:
    """Forget the GPU's faults and passes, so that the next load tries and checks every part."""
    with _editing() as history:
        history.failed, history.passed = {}, []


def report_fault(part: Part, cause: str, hung: bool = False) -> GpuFaultError:
    """Write it down, and tell the listeners. Only a process's first fault counts: all others follow from it."""
    if _faults:
        return _faults[0]
    try:
        with _editing() as history:
            history.failed[part], history.passed = cause, []
        remedy = f"Restart Draftlight, and it will go on without {_NAMES[part]}."
    except DraftlightError as error:
        remedy = f"Restart Draftlight with `--device cpu`, since it could not note this down. {error}"
    _faults.append(fault := GpuFaultError(f"The GPU has stopped working ({cause}). {remedy}"))
    fault.hung = hung
    _log.error("%s", fault)
    for listener in _listeners[:]:
        listener(fault)
    return fault


def require_no_fault() -> None:
    if _faults:
        raise _faults[0]


def has_fault() -> bool:
    return bool(_faults)


def on_gpu_fault(listener: Callable[[GpuFaultError], object]) -> Callable[[], None]:
    """`listener` is called once, on any thread. Gives a function that removes it."""
    _listeners.append(listener)
    return lambda: _listeners.remove(listener) if listener in _listeners else None


def _setup() -> str:
    packages = (f"{name} {version}" for name in _PACKAGES if (version := _version(name)))
    return ", ".join([*(gpu.name for gpu in devices.nvidia_gpus()), f"driver {devices.nvidia_driver()}", *packages])


@cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _read() -> _History:
    history = _FILE.read()
    return history if history.setup and history.setup == _setup() else _History()


@contextmanager
def _editing() -> Iterator[_History]:
    with _FILE.editing() as history:
        if history.setup != (setup := _setup()):
            history.setup, history.failed, history.passed = setup, {}, []
        yield history
