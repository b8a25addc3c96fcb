"""Which drafts suit a target, which pair on this disk is best, and what a pair will take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from threading import Event

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.vocabulary_fit import SAME, TRANSLATED, PairFit, check_pair, vocabulary_digest
from draftlight.models import budget
from draftlight.models.budget import MemoryEstimate
from draftlight.models.hub.cache import hub_folder
from draftlight.models.hub.download import SPARE_DISK
from draftlight.models.library.inventory import ModelInfo, local_models
from draftlight.models.library.recommended import catalogue_drafts, known_vocabulary, suits
from draftlight.models.source import open_local
from draftlight.runners.cpu import packed_cache
from draftlight.system import machine
from draftlight.system.errors import DraftlightError, check_cancel
from draftlight.system.sizes import format_size

_LARGEST_DRAFT = 0.5  # Of the target's parameters. Beyond this, guessing costs more than it can save.


@dataclass(frozen=True)
class DraftOption:
    model: ModelInfo
    fit: PairFit


@dataclass(frozen=True, kw_only=True)
class Needs:
    memory: MemoryEstimate
    download: int
    """Bytes to fetch."""
    packed: int
    """Bytes that the CPU runner keeps on disk to start quickly, if there is room."""
    free_disk: int

    @property
    def disk_fits(self) -> bool:
        return not self.download or self.download + SPARE_DISK <= self.free_disk

    @property
    def disk_summary(self) -> str:
        parts = [f"{format_size(self.download)} to download" if self.download else "Nothing to download"]
        parts += [f"{format_size(self.packed)} for a packed copy"] if self.packed else []
        return f"{', '.join(parts)}; {format_size(self.free_disk)} of disk is free."


def needs(
    target: ModelInfo, draft: ModelInfo | None = None, context: int | None = None, *, loaded: Sequence[ModelInfo] = ()
) -> Needs:
    """The memory and disk that a pair will take on the runner that `auto` picks, in place of the `loaded` models."""
    if target.footprint is None:
        raise DraftlightError(f"{target.name} cannot be loaded. {target.reason}")
    models = [model.footprint for model in (target, draft) if model and model.footprint]
    runner = budget.likely_runner(target.footprint)
    leaving = [(model.footprint, budget.likely_runner(model.footprint)) for model in loaded if model.footprint]
    # The CPU runner maps its weights from a file, and such pages count as free already.
    released = sum(
        budget.estimate([model], used, 0, frugal=True).weights[0] for model, used in leaving if used != "cpu"
    )
    memory = budget.estimate(models, runner, context, released=released)
    packed = sum(plan.weights for plan in memory.plans if plan.runner == "cpu")
    return Needs(
        memory=memory,
        download=sum(model.missing for model in (target, draft) if model),
        packed=min(packed, packed_cache.cache_cap()),
        free_disk=machine.free_disk(hub_folder()),
    )


def drafts_for(
    target: ModelInfo, models: Sequence[ModelInfo] | None = None, cancel: Event | None = None
) -> list[DraftOption]:
    """Every other model on this disk, and matching ones to download: the best first, and the unfit last."""
    others = [model for model in (local_models(cancel) if models is None else models) if model.name != target.name]
    opened, vocabulary = _vocabulary(target)
    ready = {model.name for model in (target, *others) if model.ready}
    offers = [model for model in catalogue_drafts(vocabulary or "") if model.name not in ready | {target.name}]
    options = [DraftOption(model, SAME) for model in offers if not _too_large(target, model)]
    offered = {option.model.name for option in options}
    for model in others:
        check_cancel(cancel)
        if model.name not in offered:
            options.append(DraftOption(model, _fit(target, opened, vocabulary, model)))
    return sorted(options, key=_rank)


def _vocabulary(target: ModelInfo) -> tuple[Checkpoint | None, str | None]:
    """The target, if it is on this disk, and its vocabulary's digest, if that is known."""
    if not target.ready or target.path is None:
        return None, known_vocabulary(target.name)
    opened = open_local(target.name, target.path)
    return opened, vocabulary_digest(opened)


def _too_large(target: ModelInfo, draft: ModelInfo) -> bool:
    ours, theirs = target.footprint, draft.footprint
    return ours is not None and theirs is not None and theirs.parameters > _LARGEST_DRAFT * ours.parameters


def _fit(target: ModelInfo, opened: Checkpoint | None, vocabulary: str | None, draft: ModelInfo) -> PairFit:
    if not draft.ready or draft.path is None:
        return PairFit("unfit", draft.reason)
    if _too_large(target, draft):
        return PairFit("unfit", "It is over half the target's size, so guessing would cost more than it saves.")
    if vocabulary is None:
        return PairFit("unfit", "The vocabularies can be compared once the target is downloaded.")
    try:
        checkpoint = open_local(draft.name, draft.path)
        if opened is not None:
            return check_pair(opened, checkpoint)
        if vocabulary_digest(checkpoint) == vocabulary:
            return SAME
    except DraftlightError as error:
        return PairFit("unfit", str(error))
    return TRANSLATED


def _rank(option: DraftOption) -> tuple[int, ...]:
    model = option.model
    kind = ("same", "translated", "unfit").index(option.fit.kind)
    size = model.footprint.parameters if model.footprint else 0
    return kind, not model.ready, model.label != "fast", not model.for_chat, size


def best_draft(options: Sequence[DraftOption]) -> ModelInfo | None:
    """The first that is on this disk and shares the target's vocabulary."""
    return next((option.model for option in options if option.fit.kind == "same" and option.model.ready), None)


def local_pairs(
    models: Sequence[ModelInfo], cancel: Event | None = None
) -> Iterator[tuple[ModelInfo, ModelInfo | None]]:
    """The targets among some models, the best for this machine first, each with its best draft."""

    def merit(model: ModelInfo) -> tuple[bool, bool, bool, int]:
        fine, size = suits(model, None), model.footprint.parameters if model.footprint else 0
        return model.for_chat, model.label == "fast", fine, size if fine else -size

    ready = [model for model in models if model.ready]
    drafts = sorted(ready, key=lambda model: _rank(DraftOption(model, SAME)))
    for target in sorted(ready, key=merit, reverse=True):
        check_cancel(cancel)
        try:
            opened, vocabulary = _vocabulary(target)
        except DraftlightError:
            continue  # Its tokenizer is damaged.
        yield target, next((draft for draft in drafts if _fit(target, opened, vocabulary, draft) == SAME), None)


def best_local_pair() -> tuple[str, str | None] | None:
    """The names of the best target on this disk and of its draft. Uses no network."""
    for target, draft in local_pairs(local_models()):
        return target.name, draft.name if draft else None
    return None
