"""Shares the free memory between a target and its draft. Front ends show this plan, and loading obeys it."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.description import Model
from draftlight.checkpoint.drafters import TrainedDrafter
from draftlight.checkpoint.drafters.library import LibraryDrafter
from draftlight.checkpoint.footprint import Footprint, measure, model_footprint
from draftlight.models.head_plan import USABLE_WITH_HEAD, long_head, with_short_head
from draftlight.models.memory_place import PLANNERS, MemoryPlace, memory_place
from draftlight.models.tower_plan import towers_bytes
from draftlight.runners.llama_cpp import memory as llama_memory
from draftlight.runners.llama_cpp.choice import offer
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.protocol import SMALLEST_CONTEXT, USABLE, MemoryPlan
from draftlight.runners.select import auto_runner
from draftlight.system import devices, machine
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError
from draftlight.system.sizes import format_size
from draftlight.trace.events import Notice

Fitted = Model | LibraryDrafter
"""A trained drafter that has been fitted to its target, for a tuned runner or for llama.cpp."""
LARGEST_CONTEXT = 65536
"""Of those that are left to Draftlight."""
_FIRST_CONTEXT = 16384
"""Up to here the context comes before all else that memory could buy."""
_SPARE_SHARE = 0.5
"""Of the memory that is then left, what more context may take. The rest is for other chats, and a later draft."""
_FILLED_SHARE = 1 / 16
"""The same for llama.cpp without a GPU, which fills all of its cache at load, whether or not a chat uses it."""
AMPLE_CONTEXT = 8192
"""What a pair that Draftlight chooses must leave room for. A model that thinks fills less in one reply."""
_STEP = 256
_DRAFT_ROOM = 0.3
"""Bytes for each of a target's parameters that its improvements leave for a draft: Llama 1B takes 0.25 of the 8B's."""
_USABLE_MAPPED = 0.97
"""As `USABLE`, for experts that make way for llama.cpp's cache of them: the system can drop their mapped pages."""


@dataclass(frozen=True, kw_only=True)
class MemoryEstimate:
    weights: tuple[int, ...]
    """Bytes of the target and, if there is one, the draft."""
    caches: tuple[int, ...]
    """Their keys and values when the context is full."""
    workspace: int
    towers: int = 0
    """The vision towers, which are loaded when the first picture comes."""
    context: int
    free: int
    total: int
    place: str
    """Whose memory it is: `main memory` or a GPU's."""
    notes: tuple[str, ...] = ()
    plans: tuple[MemoryPlan, ...] = field(default=(), repr=False)
    """What each model's runner is to do."""

    @property
    def needed(self) -> int:
        return sum(self.weights) + sum(self.caches) + self.workspace + self.towers

    @property
    def fits(self) -> bool:
        return self.needed <= self.free

    @property
    def summary(self) -> str:
        return f"Needs {format_size(self.needed)} of {self.place}; {format_size(self.free)} is free."

    @property
    def details(self) -> str:
        parts = [f"{role} {format_size(size)}" for role, size in zip(("Target", "draft"), self.weights, strict=False)]
        parts += [f"for pictures {format_size(self.towers)}"] * bool(self.towers)
        caches = f"{'caches' if len(self.caches) > 1 else 'cache'} for {self.context:,} tokens"
        parts += [f"{caches} {format_size(sum(self.caches))}", f"working memory {format_size(self.workspace)}."]
        return " ".join([", ".join(parts), *self.notes])


def offer_if_it_fits(model: Footprint) -> str:
    """For the refusal of a GGUF file that all the memory together would hold at its own size."""
    room = machine.main_memory().total + sum(card.total_bytes for card in devices.nvidia_gpus())
    return offer() if model.is_gguf and llama_memory.plan(model, SMALLEST_CONTEXT, 0).total < room else ""


def released_by(loaded: Sequence[Footprint]) -> int:
    """The least that unloading these models adds to the free memory.

    The CPU runner and llama.cpp map their weights from a file, and such pages count as free already. What llama.cpp
    has free on its GPUs is known from before the load.
    """
    held = ((model, auto_runner(model).runner) for model in loaded)
    plans = (PLANNERS[used].plan(model, 0, 0) for model, used in held if used not in ("cpu", LLAMA_CPP))
    return sum(plan.weights + plan.workspace for plan in plans)


def fit_drafter(drafter: TrainedDrafter, target: Checkpoint, runner: str) -> Fitted:
    """Raises `DraftlightError` with the reason if that runner cannot run the two together."""
    if runner == LLAMA_CPP:
        return drafter.fit_library(target)
    model = drafter.fit(target)
    if runner == "transformers":
        raise drafter.refusal(target, "it reads hidden states, which the transformers runner does not give")
    return model


def footprint_of(model: Checkpoint | Fitted) -> Footprint:
    if isinstance(model, LibraryDrafter):
        return model.footprint
    return model_footprint(model) if isinstance(model, Model) else measure(model)


def likely_fit(drafter: TrainedDrafter, target: Checkpoint) -> Fitted:
    """For the runner that `auto` takes for the two."""
    runner = LLAMA_CPP if drafter.needs_llama_cpp else auto_runner(measure(target)).runner
    return fit_drafter(drafter, target, runner)


def fitted_footprint(drafter: TrainedDrafter, target: Checkpoint) -> Footprint | None:
    """None if the drafter does not fit the target."""
    with suppress(DraftlightError):
        return footprint_of(likely_fit(drafter, target))
    return None


def pair_runner(models: Sequence[Footprint]) -> str:
    """What `auto` takes for a target and perhaps a draft."""
    return LLAMA_CPP if any(one.hosted and one.needs_llama_cpp for one in models) else auto_runner(models[0]).runner


def only_guesses(draft: Footprint, target: Footprint) -> bool:
    """Whether a draft may trade exactness for speed. One of the target's size stays exact."""
    return 2 * draft.parameters < target.parameters


def estimate(
    models: Sequence[Footprint],
    runner: str,
    context: int | None,
    device: str | None = None,
    released: int = 0,
    frugal: bool = False,
) -> MemoryEstimate:
    """For a target and perhaps a draft. `released` is what will be freed before they load.

    The context comes first. What room it leaves goes to the runners' improvements, unless they are to be `frugal`.
    """
    place = memory_place(runner, device, released)
    need = _without_towers(models, runner, place, context, frugal)
    on_gpu = runner == "cuda" and place.name != "main memory"
    if not (towers := towers_bytes(models, need.plans, on_gpu)):
        return need
    # A chat without pictures gives up nothing for them but context beyond what is ample.
    beside = _without_towers(models, runner, place._replace(overhead=place.overhead + towers), context, frugal)
    if beside.fits and beside.context >= min(need.context, AMPLE_CONTEXT) and _choices(beside) == _choices(need):
        return replace(beside, workspace=beside.workspace - towers, towers=towers)
    more = format_size(towers_bytes(models, need.plans, False))
    note = f"Pictures {'are encoded on the processor, and ' * on_gpu}need {more} of main memory besides."
    plans = tuple(replace(plan, tower_on_cpu=plan.tower_on_cpu or plan.runner != LLAMA_CPP) for plan in need.plans)
    return replace(need, notes=(*need.notes, note), plans=plans)


def _without_towers(
    models: Sequence[Footprint], runner: str, place: MemoryPlace, context: int | None, frugal: bool
) -> MemoryEstimate:
    if context is None:
        context = _largest_context(models, runner, place, _FIRST_CONTEXT, USABLE) or SMALLEST_CONTEXT
        if context == _FIRST_CONTEXT < models[0].max_context:
            context = _spare_context(models, runner, place)
        if runner == LLAMA_CPP:
            context = llama_memory.choose_context(
                models[0], context, place.gpu_room, lambda size: _plan(models, runner, place, size).plans[0]
            )
    return _plan(models, runner, place, context, frugal)


def is_ample(need: MemoryEstimate, target: Footprint) -> bool:
    """Whether a load by this plan gets `AMPLE_CONTEXT`, or all that the target was made for."""
    return need.fits and need.context >= min(AMPLE_CONTEXT, target.max_context)


def crowding(
    models: Sequence[Footprint], runner: str, context: int | None, device: str | None = None, released: int = 0
) -> str | None:
    """Why a draft that the user has not named is left out: the context comes first."""
    paired, alone = (estimate(some, runner, context, device, released, frugal=True) for some in (models, models[:1]))
    if not paired.fits:
        return f"it would not fit in the free {paired.place} beside a context of {alone.context:,} tokens"
    if paired.context < min(AMPLE_CONTEXT, alone.context):
        return f"its memory would shorten the context from {alone.context:,} to {paired.context:,} tokens"
    return None


def plan_memory(
    target: Checkpoint,
    draft: Checkpoint | Fitted | None,
    runner: str,
    context: int | None,
    device: str | None,
    keep_context: bool = False,
) -> tuple[MemoryEstimate, list[Notice]]:
    """The plan to load with, and warnings. Raises `NotEnoughMemoryError` for a pair that plainly cannot fit.

    `keep_context` refuses a draft that is `crowding`.
    """
    models = [footprint_of(one) for one in (target, draft) if one]
    if keep_context and draft and (why := crowding(models, runner, context, device)):
        raise NotEnoughMemoryError(f"The drafter is left out, since {why}. Name it as the draft to use it anyway.")
    need, notices = estimate(models, runner, context, device), []
    if context is not None and context > target.max_context:
        message = f"The context is {target.max_context:,} tokens, not {context:,}: the model was made for no more."
        notices.append(Notice("memory", message))
    if need.fits:
        if context is None and need.context < min(target.max_context, _FIRST_CONTEXT) // 4:
            notices.append(Notice("memory", f"Memory is short, so the context is only {need.context:,} tokens."))
        return need, notices
    names = target.name if draft is None else f"{target.name} with {draft.name}"
    facts = f"{names}: {need.summary} {need.details} {_remedy(need.context, models, runner, device)}"
    # A GPU that is too small hands over to the transformers runner, which spreads the model.
    last_resort = "transformers" if runner == "cuda" else runner
    least = estimate(models, last_resort, min(need.context, SMALLEST_CONTEXT), device, frugal=True)
    # A system can swap other programs out, so somewhat more than what is free may still run.
    if least.needed > min(least.total, 2 * least.free):
        raise NotEnoughMemoryError(f"Not enough memory for {facts}{offer_if_it_fits(models[0])}")
    return need, [*notices, Notice("memory", f"Memory is short for {facts}")]


def plan_head_rows(target: Footprint, draft: Footprint, runner: str, context: int, reserved: int) -> int:
    """For a draft that the target's plan did not foresee. `reserved` is free now, but promised to the target."""
    if long_head(target, draft, runner) is None:
        return 0
    drafting = only_guesses(draft, target)
    plan = PLANNERS[runner].plan(draft, min(context, draft.max_context), 0, drafting)
    room = int(USABLE_WITH_HEAD * machine.main_memory().free) - reserved - plan.total
    return with_short_head(plan, target, draft, drafting, room).head_rows


def _plan(
    models: Sequence[Footprint], runner: str, place: MemoryPlace, context: int, frugal: bool = True
) -> MemoryEstimate:
    context = min(context, models[0].max_context)

    cheap_draft = bool(models[1:]) and place.has_kernels and only_guesses(models[1], models[0])

    def plan(number: int, room: int) -> MemoryPlan:
        model = models[number]
        own = _own_runner(model, runner, number > 0)
        drafting = number > 0 and cheap_draft
        room = 0 if frugal or (own == "transformers" and not place.is_cpu) else room
        if own == LLAMA_CPP:
            others = [plan(1, 0)] if models[1:] and not number else []
            apart = any(other.runner != "cpu" for other in others) and not models[1].hosted  # In a second process.
            left = place._replace(gpu_room=max(place.gpu_room - llama_memory.OVERHEAD * apart, 0))
            return _llama_plan(model, others, left, min(context, model.max_context), drafting, frugal or number > 0)
        found: MemoryPlan = PLANNERS[own].plan(model, min(context, model.max_context), room, drafting)
        return found

    room = int(USABLE * place.free) - place.overhead
    plans = [plan(0, room - (plan(1, 0).total if models[1:] else int(_DRAFT_ROOM * models[0].parameters)))]
    plans += [plan(1, room - plans[0].total)] if models[1:] else []
    if models[1:] and not frugal:
        left = int(USABLE_WITH_HEAD * place.free) - place.overhead - plans[0].total - plans[1].total
        plans[1] = with_short_head(plans[1], models[0], models[1], cheap_draft, left)
    return MemoryEstimate(
        weights=tuple(plan.weights for plan in plans),
        caches=tuple(plan.cache for plan in plans),
        workspace=place.overhead + sum(plan.workspace for plan in plans),
        context=context,
        free=place.free,
        total=place.total,
        place=place.name,
        notes=tuple(dict.fromkeys(filter(None, map(partial(_note, place), models, plans)))),
        plans=tuple(plans),
    )


def _llama_plan(
    model: Footprint, drafts: list[MemoryPlan], place: MemoryPlace, context: int, drafting: bool, frugal: bool
) -> MemoryPlan:
    """A draft that a GPU can take comes first there."""
    room = place.gpu_room - sum(draft.total for draft in drafts if draft.runner != "cpu")
    all_room = int(USABLE * place.free) - place.overhead - sum(draft.total for draft in drafts)
    found = llama_memory.plan(model, context, room, drafting, all_room)
    if frugal or not place.has_cards:  # A built-in GPU would keep each cached expert twice in the same memory.
        return found
    in_main = found.total + found.tower - found.gpu_bytes
    in_main += sum(draft.total for draft in drafts if draft.runner == "cpu")
    spare = int(_USABLE_MAPPED * machine.main_memory().free) - llama_memory.OVERHEAD - in_main
    return llama_memory.with_expert_cache(model, found, room, spare)


def _own_runner(model: Footprint, runner: str, is_draft: bool) -> str:
    """In a pair whose target is on `runner`."""
    if model.hosted and runner == LLAMA_CPP:
        return runner
    if is_draft and (runner == LLAMA_CPP or not model.tuned):
        return auto_runner(model).runner if runner != "transformers" or model.needs_llama_cpp else runner
    return LLAMA_CPP if model.needs_llama_cpp else runner if model.tuned or runner == LLAMA_CPP else "transformers"


def _largest_context(models: Sequence[Footprint], runner: str, place: MemoryPlace, limit: int, share: float = 1) -> int:
    """0 if not even the smallest fits in that share of the free memory."""
    sizes = range(SMALLEST_CONTEXT, min(limit, 1 << 20) + 1, _STEP)
    fitting = bisect_right(sizes, share * place.free, key=lambda size: _plan(models, runner, place, size).needed)
    return sizes[fitting - 1] if fitting else 0


def _spare_context(models: Sequence[Footprint], runner: str, place: MemoryPlace) -> int:
    """The largest that leaves the runners every improvement that they have at `_FIRST_CONTEXT`, so it costs no time."""
    first = _plan(models, runner, place, _FIRST_CONTEXT, frugal=False)
    share = _FILLED_SHARE if runner == LLAMA_CPP and not place.gpu_room else _SPARE_SHARE
    limit = first.needed + share * (USABLE * place.free - first.needed)

    def costs_something(context: int) -> bool:
        need = _plan(models, runner, place, context, frugal=False)
        return need.needed > limit or _choices(need) != _choices(first)

    sizes = range(_FIRST_CONTEXT + _STEP, LARGEST_CONTEXT + 1, _STEP)
    return _FIRST_CONTEXT + _STEP * bisect_right(sizes, False, key=costs_something)


def _choices(need: MemoryEstimate) -> list[MemoryPlan]:
    return [replace(plan, cache=0, workspace=0, gpu_bytes=0) for plan in need.plans]


def _note(place: MemoryPlace, model: Footprint, plan: MemoryPlan) -> str | None:
    if plan.runner == LLAMA_CPP:
        behind = place.gpu_room and llama_memory.left_behind(model, plan)
        told = [f"With llama.cpp, {behind} stay in main memory."] if behind else []
        return " ".join(told + llama_memory.notes(model, plan))
    if plan.runner == "transformers":
        return "The transformers runner unpacks GGUF weights to 16 bits or more." if model.is_gguf else None
    if model.widened:
        return f"{' and '.join(model.widened)} weights are widened to 8 bits, so they take more than in the file."
    return None


def _remedy(wanted: int, models: Sequence[Footprint], runner: str, device: str | None) -> str:
    place = memory_place(runner, device)
    if context := _largest_context(models, runner, place, wanted):
        return f"A context of {context:,} would fit."
    if len(models) > 1 and (context := _largest_context(models[:1], runner, place, _FIRST_CONTEXT)):
        return f"The target would fit without a draft, with a context of {min(context, models[0].max_context):,}."
    if runner == "cuda" and estimate(models, "cpu", None).fits:
        return "The pair would fit on the CPU (--device cpu), and a smaller one on the GPU."
    least = _plan(models, runner, place, SMALLEST_CONTEXT)
    room = least.free - least.workspace - sum(least.caches)
    smaller = f", or choose models of under {format_size(room)} together" if room > 0 else ""
    return f"Close other programs{smaller}."
