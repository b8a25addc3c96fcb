"""All that there is to do on a new GPU: test, tune, profile and time. A step that fails does not stop the others."""

import functools
import importlib.metadata
import platform
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch

from draftlight.measure.synthetic import checks, timing
from draftlight.measure.synthetic.random_model import random_checkpoint
from draftlight.measure.synthetic.reports import Check, GpuReport, SyntheticReport
from draftlight.measure.synthetic.shapes import PairShape
from draftlight.runners.cuda import selfcheck, setup
from draftlight.runners.cuda.graphs import recorder
from draftlight.runners.cuda.matrices import Packed
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.cuda.tiling import TILINGS, save_tiling
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.torch_memory import first_line, release
from draftlight.system import devices
from draftlight.system.errors import CancelledError, check_cancel
from draftlight.system.sizes import format_size
from draftlight.trace.events import Progress


def inspect(name: str, pair: PairShape, options: RunnerOptions) -> GpuReport:
    device = setup.choose_device(options.device)
    options = replace(options, device=str(device))
    system, results = _system(device), []
    tilings: dict[str, float] = {}
    kernels: dict[str, float] = {}
    timed: list[SyntheticReport] = []

    def attempt(what: str, work: Callable[[], str]) -> None:
        check_cancel(options.cancel)
        options.progress(Progress("measure", f"Checking: {what}"))
        try:
            results.append(Check(what, True, work()))
        except CancelledError:
            raise
        except Exception as error:
            detail = str(error) if isinstance(error, selfcheck.MismatchError) else first_line(error)
            results.append(Check(what, False, f"{type(error).__name__}: {detail}"))
            release(error)

    def study() -> str:
        with closing(CudaRunner(random_checkpoint(pair.target, pair.target_kind), options)) as runner:
            tokens = [token % runner.vocab_size for token in range(pair.prompt_tokens)]
            runner.read(tokens)
            with setup.current(device):
                tilings.update(tune(runner, len(tokens), options))
                kernels.update(profile(runner, len(tokens)))
            return runner.description

    def benchmark() -> str:
        timed.append(timing.compare(name, pair, options))
        return "see below"

    on_gpu, problem = device.type == "cuda", None
    if on_gpu:
        with setup.current(device):
            problem = setup.triton_problem(random_checkpoint(pair.draft, "Q8_0").architecture(), device)
        system["kernels"] = f"not used ({problem})" if problem else "Triton"
    for what, test in checks.tests(on_gpu, triton=problem is None).items():
        attempt(what, functools.partial(test, replace(options, progress=lambda _: None)))
    attempt("tuning and profiling", study)
    attempt("timing", benchmark)
    synthetic = timed[0] if timed else None
    return GpuReport(system=system, checks=tuple(results), tilings=tilings, profile=kernels, synthetic=synthetic)


def tune(runner: CudaRunner, start: int, options: RunnerOptions) -> dict[str, float]:
    """Time a pass of 8 tokens with every tiling, and save the fastest for this kind of GPU. The runner is unchanged."""
    passes, weights = runner.passes, runner.passes.weights
    if isinstance(passes.ops, TorchOperations) or not any(isinstance(one, Packed) for one in weights.matrices()):
        return {}
    tokens, own, seconds = list(range(8)), passes.ops, {}
    expected = passes.run(tokens, start, 8).clone()
    try:
        for done, name in enumerate(TILINGS):
            options.progress(Progress("measure", "Tuning the kernels", done, len(TILINGS)))
            passes.ops = setup.triton_operations(weights.architecture, weights.dtype, weights.device, name)
            work, record = passes.work((8, passes.cache.positions)), recorder(weights.device)
            replay = functools.partial(passes.run_with, record(work) if record else work, tokens, start)
            if not selfcheck.difference(replay(), expected) < selfcheck.TOLERANCE:
                raise selfcheck.MismatchError(f"{name} gives other logits")
            seconds[name] = timing.median_seconds(functools.partial(_wait_for, replay), options)
    finally:
        passes.ops = own
    ranked = dict(sorted(seconds.items(), key=lambda entry: entry[1]))
    save_tiling(setup.device_name(weights.device), next(iter(ranked)))
    return ranked


def _wait_for(work: Callable[[], torch.Tensor]) -> float:
    return float(work()[0, 0])


def profile(runner: CudaRunner, start: int, repeats: int = 5) -> dict[str, float]:
    """Seconds of a one-token pass in each of its ten costliest kernels."""
    on_gpu, kinds = runner.device.type == "cuda", torch.profiler.ProfilerActivity
    with warnings.catch_warnings(action="ignore"):
        with torch.profiler.profile(activities=[kinds.CUDA if on_gpu else kinds.CPU]) as profiler:
            for _ in range(repeats):
                _wait_for(lambda: runner.passes.run([0], start, 1))
        events = profiler.key_averages()
    spent = {event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total for event in events}
    costliest = sorted(spent, key=spent.__getitem__, reverse=True)[:10]
    return {name: spent[name] / 1e6 / repeats for name in costliest if spent[name]}


def _system(device: torch.device) -> dict[str, str]:
    found = {"system": f"{platform.platform()}, Python {sys.version.split()[0]}"}
    for gpu in devices.nvidia_gpus():
        found[gpu.device] = (
            f"{gpu.name}, capability {gpu.capability[0]}.{gpu.capability[1]}, {format_size(gpu.free_bytes)} of "
            f"{format_size(gpu.total_bytes)} free"
        )
    found |= {"checked": str(device), "torch": f"{torch.__version__}, CUDA {torch.version.cuda}"}
    for package in ("transformers", "triton", "triton-windows"):
        for installed in importlib.metadata.distributions(name=package):
            found[package] = installed.version
    return found
