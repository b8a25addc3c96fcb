"""Timing and checking the CUDA runner on random-weight models, which need no download. Light at import."""

from threading import Event

from draftlight.measure.synthetic.reports import GpuReport, SyntheticReport
from draftlight.measure.synthetic.shapes import PAIRS, PairShape
from draftlight.runners.protocol import RunnerOptions
from draftlight.system import devices
from draftlight.system.errors import DraftlightError
from draftlight.trace.events import OnProgress

__all__ = ["SHAPES", "GpuReport", "SyntheticReport", "check_gpu", "run_synthetic"]

SHAPES = tuple(PAIRS)
"""The first is the default."""


def run_synthetic(
    name: str = SHAPES[0],
    *,
    device: str | None = None,
    threads: int | None = None,
    progress: OnProgress | None = None,
    cancel: Event | None = None,
) -> SyntheticReport:
    """Time passes and whole replies on the CUDA runner and on transformers. Without a GPU, both run on the CPU."""
    pair = _pair(name)
    if device is None and not devices.has_cuda():
        if name != "tiny":
            raise _no_gpu(f"Timing the {name} shapes", "Try --synthetic tiny, or insist with --device cpu.")
        device = "cpu"
    options = _options(pair, device, threads, progress, cancel)
    from draftlight.measure.synthetic.timing import compare

    return compare(name, pair, options)


def check_gpu(
    name: str = SHAPES[0], *, device: str | None = None, progress: OnProgress | None = None, cancel: Event | None = None
) -> GpuReport:
    """Test the GPU's results against the CPU's, profile a pass, and time the engine."""
    pair = _pair(name)
    if device is None and not devices.has_cuda():
        raise _no_gpu("The GPU check", "To try the check itself, use --check-gpu tiny --device cpu.")
    options = _options(pair, device, None, progress, cancel)
    from draftlight.measure.synthetic.inspection import inspect

    return inspect(name, pair, options)


def _pair(name: str) -> PairShape:
    if name not in PAIRS:
        raise DraftlightError(f"The shape must be one of {', '.join(PAIRS)}, not {name!r}.")
    return PAIRS[name]


def _no_gpu(what: str, remedy: str) -> DraftlightError:
    cause = devices.unusable_gpu() or f"{what} needs an NVIDIA GPU with its driver, and none was found."
    return DraftlightError(f"{cause} {remedy}")


def _options(
    pair: PairShape, device: str | None, threads: int | None, progress: OnProgress | None, cancel: Event | None
) -> RunnerOptions:
    devices.check_device(device)
    report = progress or (lambda _: None)
    return RunnerOptions(context=pair.context, device=device, threads=threads, progress=report, cancel=cancel)
