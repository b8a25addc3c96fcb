"""Which runner serves a model, and the hand-over when that one cannot start."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.footprint import Footprint, measure
from draftlight.runners.cuda import memory as cuda_memory
from draftlight.runners.cuda.choice import tuned_cards, why_passed_over
from draftlight.runners.llama_cpp.choice import gpus_for, gpus_to_set_up, is_worth_using, offer
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.protocol import SMALLEST_CONTEXT, Runner, RunnerOptions
from draftlight.system import devices, machine
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError
from draftlight.system.llama_cpp import library
from draftlight.trace.events import Notice

RUNNERS = ("auto", "cpu", "cuda", "transformers", LLAMA_CPP)


@dataclass(frozen=True)
class RunnerChoice:
    runner: str
    reason: str
    notices: tuple[Notice, ...] = ()


def auto_runner(
    model: Footprint | None, device: str | None = None, context: int | None = None, *, now: bool = False
) -> RunnerChoice:
    """The one rule for `auto`. None stands for a folder of the Llama family.

    Lists and plans count the cards as empty, and import no torch. A load asks for `now`, and does neither.
    """
    library_reads = model is not None and model.is_gguf and not library.absence()
    if library_reads and now:
        library.look_again()
    if model and not model.tuned:
        runner = LLAMA_CPP if library_reads and not library.installation().problem else "transformers"
        return RunnerChoice(runner, "No tuned runner supports this model.")
    cards = _cards(device, now)
    gpus = gpus_for(device) if model and library_reads and not _holds(cards, model, context, now) else []
    if any(map(is_worth_using, gpus)):
        why = "The file is too large for the CUDA runner on" if cards else "No tuned runner can use"
        return RunnerChoice(LLAMA_CPP, f"{why} the {cards[0].name if cards else gpus[0].description}.")
    if device == "mps":
        return RunnerChoice("transformers", "No tuned runner can use Apple's GPU.")
    if cards or (device or "").startswith("cuda"):
        return RunnerChoice("cuda", "There is an NVIDIA GPU.")
    return RunnerChoice("cpu", "The device is the CPU." if device else "There is no usable NVIDIA GPU.")


def _cards(device: str | None, now: bool) -> list[devices.Gpu]:
    cards = tuned_cards(device)
    return (tuned_cards(device, devices.usable_gpus()) if devices.has_cuda() else []) if cards and now else cards


def _holds(cards: list[devices.Gpu], model: Footprint, context: int | None, now: bool) -> bool:
    least = cuda_memory.plan(model, min(context or SMALLEST_CONTEXT, model.max_context), 0).total
    return any(least + cuda_memory.OVERHEAD <= (card.free_bytes if now else card.total_bytes) for card in cards)


def choose_runner(
    checkpoint: Checkpoint | None = None, runner: str = "auto", device: str | None = None, context: int | None = None
) -> RunnerChoice:
    """The runner that `load` tries first, with what the user should know. Refuses one that was asked for in vain."""
    if runner not in RUNNERS:
        raise DraftlightError(f"The runner must be one of {', '.join(RUNNERS)}, not {runner!r}.")
    devices.check_device(device, for_torch=runner != LLAMA_CPP)
    if runner == LLAMA_CPP:
        return _asked_for_llama_cpp(checkpoint, device)
    if runner != "auto" and checkpoint and checkpoint.needs_llama_cpp:
        raise UnsupportedError(
            f"The {runner} runner cannot run {checkpoint.name}: {checkpoint.needs_llama_cpp}. Use the runner auto."
        )
    if runner == "cpu" and device not in (None, "cpu"):
        raise DraftlightError(f"The cpu runner cannot use the device {device}. Leave out one of the two.")
    if runner == "cuda" and device is None:
        devices.require_cuda()
    if runner != "auto":
        return RunnerChoice(runner, "It was asked for.", _idle_gpu(runner == "cpu" or device == "cpu", asked=True))
    choice = auto_runner(measure(checkpoint) if checkpoint else None, device, context, now=True)
    if choice.runner == LLAMA_CPP:
        return replace(choice, notices=_idle_beside_llama_cpp(device))
    on_cpu = device == "cpu" or (device is None and not devices.has_cuda())
    idle = _idle_gpu(on_cpu, asked=device == "cpu")
    try:
        if checkpoint is not None:
            checkpoint.model()
    except UnsupportedError as error:
        return replace(choice, reason=str(error), notices=(*idle, _hand_over(choice.runner, error, checkpoint)))
    if choice.runner == "cpu" and not on_cpu:
        why = why_passed_over(devices.usable_gpus()[0])
        other = f"llama.cpp can use it for GGUF files, after {library.SETUP}." if not gpus_for(None) else ""
        return RunnerChoice("cpu", why, (Notice("gpu", f"{why} {other}".strip()),))
    if on_cpu and not (device or idle) and checkpoint and checkpoint.is_gguf:
        idle = _not_set_up()
    return replace(choice, notices=idle)


def _not_set_up() -> tuple[Notice, ...]:
    """Only for a GPU that is surely much faster than the processor."""
    gpus = [gpu for gpu in gpus_to_set_up() if not gpu.integrated or gpu.name.startswith("MTL")][:1]
    remedy = f"Set llama.cpp up for it in the window's list of models, or with {library.SETUP}"
    return tuple(Notice("gpu", f"The {gpu.description} goes unused. {remedy}.") for gpu in gpus)


def _asked_for_llama_cpp(checkpoint: Checkpoint | None, device: str | None) -> RunnerChoice:
    if checkpoint:
        library.look_again()
    if problem := library.installation().problem:
        raise DraftlightError(f"llama.cpp {problem}.")
    if checkpoint and not checkpoint.is_gguf:
        raise DraftlightError(f"The llama.cpp runner reads only GGUF files, and {checkpoint.name} is none.")
    if device not in (None, "cpu") and not gpus_for(device):
        raise DraftlightError(f"This build of llama.cpp cannot use {device}. {library.SETUP} makes one that can.")
    return RunnerChoice(LLAMA_CPP, "It was asked for.", _idle_beside_llama_cpp(device))


def _idle_beside_llama_cpp(device: str | None) -> tuple[Notice, ...]:
    if device == "cpu" or gpus_for(device):
        return _idle_gpu(device == "cpu", asked=True)
    idle = [name for own, (name, _) in machine.devices().items() if own != "cpu"][:1]
    remedy = f"{library.SETUP} makes a build that can"
    told = (Notice("gpu", f"The {name} goes unused, because llama.cpp cannot use it. {remedy}.") for name in idle)
    return tuple(told) or _not_set_up()


def start_runner(
    checkpoint: Checkpoint,
    runner: str,
    options: RunnerOptions,
    *,
    may_hand_over: bool,
    prove: Callable[[Runner], None] = lambda _: None,
) -> Runner:
    """`prove` may raise as a runner does that cannot start."""
    failures: dict[str, DraftlightError] = {}
    while True:
        try:
            with ExitStack() as on_failure:
                started = _construct(checkpoint, runner, options)
                on_failure.callback(started.close)
                prove(started)
                on_failure.pop_all()
            break
        except (UnsupportedError, NotEnoughMemoryError) as error:
            failures[runner] = type(error)(*error.args)  # Without the traceback, which holds what was loaded.
        first, last = next(iter(failures.values())), failures[runner]
        others = _stand_ins(checkpoint, runner, last, options.device) if may_hand_over else []
        if (runner := next((other for other in others if other not in failures), "")) == "":
            # The first says what would fit.
            raise first if all(isinstance(one, NotEnoughMemoryError) for one in (first, last)) else last
    started.notices[:0] = [_hand_over(runner, error, checkpoint) for error in failures.values()]
    return started


def _stand_ins(checkpoint: Checkpoint, failed: str, error: DraftlightError, device: str | None) -> list[str]:
    """llama.cpp and transformers can spread a model over GPUs and main memory. On the CPU no runner saves any."""
    short = isinstance(error, NotEnoughMemoryError)
    if checkpoint.needs_llama_cpp or failed == "transformers" or (short and failed != "cuda"):
        return []
    if failed == LLAMA_CPP:
        return [*["cpu"] * (device is None and not _cards(None, True) and measure(checkpoint).tuned), "transformers"]
    helps = checkpoint.is_gguf and not library.installation().problem and (failed == "cpu" or gpus_for(device))
    return [*[LLAMA_CPP] * bool(helps), "transformers"]


def _construct(checkpoint: Checkpoint, runner: str, options: RunnerOptions) -> Runner:
    plan = options.memory if options.memory and options.memory.runner == runner else None
    rows = checkpoint.tower.picture_rows if checkpoint.tower else 0
    options = replace(options, context=min(options.context, checkpoint.max_context), memory=plan)
    options = replace(options, sees=checkpoint.tower is not None, picture_rows=rows)
    # Imported here, because each takes seconds and a load needs only one.
    if runner == "cpu":
        from draftlight.runners.cpu.compiling import compiled_pass
        from draftlight.runners.cpu.runner import CpuRunner

        return CpuRunner(checkpoint.model(), options, compiled_pass(options.progress, options.cancel))
    if runner == "cuda":
        from draftlight.runners.cuda.runner import CudaRunner

        return CudaRunner(checkpoint.model(), options)
    if runner == LLAMA_CPP:
        from draftlight.runners.llama_cpp.runner import LlamaCppRunner

        return LlamaCppRunner(checkpoint, options)
    from draftlight.runners.transformers.runner import TransformersRunner

    return TransformersRunner(checkpoint, options)


def _hand_over(runner: str, error: DraftlightError, checkpoint: Checkpoint | None) -> Notice:
    if runner != "transformers":
        return Notice("runner", f"The {runner} runner stands in. {error}")
    better = offer() if checkpoint and checkpoint.is_gguf else ""
    return Notice("runner", f"The slower transformers runner is in use. {error}{better}")


def _idle_gpu(on_cpu: bool, asked: bool) -> tuple[Notice, ...]:
    if not on_cpu or not (gpus := devices.nvidia_gpus()):
        return ()
    message = f"The {gpus[0].name} goes unused, because the CPU was asked for." if asked else devices.unusable_gpu()
    return (Notice("gpu", message),) if message else ()
