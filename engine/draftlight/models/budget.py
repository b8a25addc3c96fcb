"""How much memory a pair needs against what is free, and the context that fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from draftlight.checkpoint.protocol import Checkpoint
from draftlight.models.footprint import Footprint, measure
from draftlight.runners.cuda.memory import CUDA_CONTEXT, WORKSPACE
from draftlight.system import devices, machine
from draftlight.system.errors import NotEnoughMemoryError
from draftlight.system.sizes import format_size
from draftlight.trace.events import Notice

LARGEST_CONTEXT, SMALLEST_CONTEXT = 16384, 1024
"""The range of a context that is left to Draftlight."""
_STEP = 256
_CPU_WORKSPACE, _TORCH_WORKSPACE = 200 * 10**6, 600 * 10**6
_CUDA_PADDING = 1.03
_USABLE = 0.9  # Of the free memory, for choosing a context.


@dataclass(frozen=True, kw_only=True)
class MemoryEstimate:
    weights: tuple[int, ...]
    """Bytes of the target and, if there is one, the draft."""
    caches: tuple[int, ...]
    """Their keys and values when the context is full."""
    workspace: int
    context: int
    free: int
    total: int
    place: str
    """Whose memory it is: `main memory` or a GPU's."""
    notes: tuple[str, ...] = ()

    @property
    def needed(self) -> int:
        return sum(self.weights) + sum(self.caches) + self.workspace

    @property
    def fits(self) -> bool:
        return self.needed <= self.free

    @property
    def summary(self) -> str:
        return f"Needs {format_size(self.needed)} of {self.place}; {format_size(self.free)} is free."

    @property
    def details(self) -> str:
        parts = [f"{role} {format_size(size)}" for role, size in zip(("Target", "draft"), self.weights, strict=False)]
        caches = f"{'caches' if len(self.caches) > 1 else 'cache'} for {self.context:,} tokens"
        parts += [f"{caches} {format_size(sum(self.caches))}", f"working memory {format_size(self.workspace)}."]
        return " ".join([", ".join(parts), *self.notes])


def weight_bytes(model: Footprint, runner: str) -> int:
    """The least that a runner takes. With room to spare, the GPU and transformers runners keep more bits."""
    if runner == "transformers" or not model.tuned:
        return 2 * model.parameters
    return int((model.packed_bytes - model.table_bytes) * _CUDA_PADDING) if runner == "cuda" else model.packed_bytes


def likely_runner(target: Footprint, device: str | None = None) -> str:
    """What `auto` will take, as far as that is known without importing torch."""
    if not target.tuned or device == "mps":
        return "transformers"
    return "cuda" if device != "cpu" and devices.nvidia_gpus() else "cpu"


def estimate(
    models: Sequence[Footprint], runner: str, context: int | None, device: str | None = None, released: int = 0
) -> MemoryEstimate:
    """For a target and perhaps a draft. `released` is what will be freed before they load."""
    memory, place, overhead = _room(runner, device)
    empty = MemoryEstimate(
        weights=tuple(weight_bytes(model, runner) for model in models),
        caches=(),
        workspace=overhead + (WORKSPACE * len(models) if runner == "cuda" else 0),
        context=0,
        free=min(memory.total, memory.free + released),
        total=memory.total,
        place=place,
        notes=tuple(dict.fromkeys(note for model in models if (note := _note(model, runner)))),
    )
    if context is None:
        usable = replace(empty, free=int(empty.free * _USABLE))
        context = _largest_context(usable, models, LARGEST_CONTEXT) or SMALLEST_CONTEXT
    return _with_context(empty, models, context)


def plan_context(
    target: Checkpoint, draft: Checkpoint | None, runner: str, context: int | None, device: str | None
) -> tuple[int, list[Notice]]:
    """The context to load with, and warnings. Raises `NotEnoughMemoryError` for a pair that plainly cannot fit."""
    models = [measure(checkpoint) for checkpoint in (target, draft) if checkpoint is not None]
    need, notices = estimate(models, runner, context, device), []
    if context is not None and context > target.max_context:
        message = f"The context is {target.max_context:,} tokens, not {context:,}: the model was made for no more."
        notices.append(Notice("memory", message))
    if need.fits:
        if context is None and need.context < min(target.max_context, LARGEST_CONTEXT) // 4:
            notices.append(Notice("memory", f"Memory is short, so the context is only {need.context:,} tokens."))
        return need.context, notices
    names = target.name if draft is None else f"{target.name} with {draft.name}"
    facts = f"{names}: {need.summary} {need.details} {_remedy(need, models, runner)}"
    # A GPU that is too small hands over to the transformers runner, which spreads the model.
    last_resort = estimate(models, "transformers", need.context, device) if runner == "cuda" else need
    least = _with_context(last_resort, models, min(need.context, SMALLEST_CONTEXT))
    # A system can swap other programs out, so somewhat more than what is free may still run.
    if least.needed > min(least.total, 2 * least.free):
        raise NotEnoughMemoryError(f"Not enough memory for {facts}")
    return need.context, [*notices, Notice("memory", f"Memory is short for {facts}")]


def _room(runner: str, device: str | None) -> tuple[machine.Memory, str, int]:
    main = machine.main_memory()
    gpus = [] if runner == "cpu" or device in ("cpu", "mps") else devices.nvidia_gpus()
    gpus = [gpu for gpu in gpus if device in (None, "cuda", gpu.device)]
    if not gpus:
        return main, "main memory", _TORCH_WORKSPACE if runner == "transformers" else _CPU_WORKSPACE
    if runner == "cuda":
        gpu = max(gpus, key=lambda gpu: gpu.free_bytes)
        return machine.Memory(gpu.total_bytes, gpu.free_bytes), f"memory on the {gpu.name}", CUDA_CONTEXT
    total, free = sum(gpu.total_bytes for gpu in gpus), sum(gpu.free_bytes for gpu in gpus)
    return machine.Memory(main.total + total, main.free + free), "GPU and main memory", _TORCH_WORKSPACE * len(gpus)


def _with_context(need: MemoryEstimate, models: Sequence[Footprint], context: int) -> MemoryEstimate:
    context = min(context, models[0].max_context)
    caches = tuple(model.token_bytes * min(context, model.max_context) for model in models)
    return replace(need, context=context, caches=caches)


def _largest_context(need: MemoryEstimate, models: Sequence[Footprint], limit: int) -> int | None:
    sizes = range(min(limit, 1 << 20) // _STEP * _STEP, SMALLEST_CONTEXT - 1, -_STEP)
    return next((size for size in sizes if _with_context(need, models, size).fits), None)


def _note(model: Footprint, runner: str) -> str | None:
    if runner == "transformers" or not model.tuned:
        return "The transformers runner unpacks GGUF weights to 16 bits or more." if model.is_gguf else None
    if model.widened:
        return f"{' and '.join(model.widened)} weights are widened to 8 bits, so they take more than in the file."
    return None


def _remedy(need: MemoryEstimate, models: Sequence[Footprint], runner: str) -> str:
    if context := _largest_context(need, models, need.context):
        return f"A context of {context:,} would fit."
    alone = replace(need, weights=need.weights[:1])
    if len(models) > 1 and (context := _largest_context(alone, models[:1], LARGEST_CONTEXT)):
        return f"The target would fit without a draft, with a context of {context:,}."
    if runner == "cuda" and estimate(models, "cpu", None).fits:
        return "The pair would fit on the CPU (--device cpu), and a smaller one on the GPU."
    room = need.free - need.workspace - sum(_with_context(need, models, SMALLEST_CONTEXT).caches)
    smaller = f", or choose models of under {format_size(room)} together" if room > 0 else ""
    return f"Close other programs{smaller}."
