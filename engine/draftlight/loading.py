"""From the names of a target and a draft to a running engine."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from threading import Event

from draftlight.chat.prompt import Prompter
from draftlight.chat.vocabulary import Vocabulary
from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.footprint import measure
from draftlight.checkpoint.vocabulary_fit import PairFit, check_pair
from draftlight.decoding.drafters.model import ModelDrafter
from draftlight.decoding.drafters.translated import TranslatedDrafter
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.timing import measure_draft, measure_target
from draftlight.engine import Engine
from draftlight.info import EngineInfo
from draftlight.models.budget import only_guesses, plan_memory
from draftlight.models.source import open_checkpoint
from draftlight.runners.protocol import MemoryPlan, Runner, RunnerOptions
from draftlight.runners.select import choose_runner, start_runner
from draftlight.system.errors import CancelledError, DraftlightError, NotEnoughMemoryError, check_cancel
from draftlight.trace.events import Notice, OnProgress, Progress

MAX_THREADS = 256


def load(
    model: str | PathLike[str],
    draft: str | PathLike[str] | None = None,
    runner: str = "auto",
    context: int | None = None,
    *,
    device: str | None = None,
    draft_device: str | None = None,
    threads: int | None = None,
    progress: OnProgress | None = None,
    cancel: Event | None = None,
    require_draft: bool = True,
) -> Engine:
    """Load a target and, if given, a draft: each a hub id, a folder or a GGUF file. Downloads what is missing.

    With `require_draft=False`, a draft that fails is a notice in `Engine.info`, not an error.
    """
    _check_whole("context", context, 2, math.inf)
    _check_whole("threads", threads, 1, MAX_THREADS)
    choose_runner(None, runner, device)  # Refuses a bad runner or device before any download.
    if draft_device is not None:
        choose_runner(None, "auto", draft_device)
    report = progress or (lambda _: None)
    target = open_checkpoint(str(model), progress=report, cancel=cancel)
    choice = choose_runner(target, runner, device)
    drafts = _DraftLoader(target, runner, draft_device or device, threads)
    try:
        companion = None if draft is None else drafts.checkpoint(str(draft), report, cancel)[0]
        memory, warnings = plan_memory(target, companion, choice.runner, context, device)
    except DraftlightError as error:
        if draft is None or require_draft or isinstance(error, CancelledError):
            raise
        drafts.failure = error
        memory, warnings = plan_memory(target, None, choice.runner, context, device)
    drafts.memory = memory.plans[1] if memory.plans[1:] else None
    tokenizer = target.tokenizer()
    prompter, vocabulary = Prompter(tokenizer, target.chat_defaults, target.end_ids()), Vocabulary(tokenizer)
    check_cancel(cancel)

    with ExitStack() as on_failure:
        options = RunnerOptions(
            context=memory.context,
            memory=memory.plans[0],
            device=device,
            threads=threads,
            progress=report,
            cancel=cancel,
        )
        started = _start(target, choice.runner, options, runner == "auto")
        pair = LoadedPair(started, vocabulary, prompter.end_ids, time.perf_counter, target.suppressed_ids)
        on_failure.callback(pair.close)
        report(Progress("measure", "Timing the model"))
        measure_target(pair, cancel)
        notices = [*choice.notices, *started.notices, *warnings, *target.notices, *prompter.notices]
        if started.cannot_rewind:
            notices.append(Notice("draft", f"Drafting is off. {started.cannot_rewind}"))
        info = EngineInfo(
            model=str(model),
            runner=started.name,
            description=started.description,
            context=started.context,
            notices=tuple(notices),
            sampling_defaults=dict(target.sampling_defaults),
            can_switch_thinking=prompter.can_switch_thinking,
            has_tools=prompter.format.calls is not None,
            call_format=prompter.format.calls,
            checks_trees=started.branches,
        )
        engine = Engine(pair, prompter, info, drafts.open)
        engine.set_draft(draft, progress=report, cancel=cancel, required=require_draft)
        on_failure.pop_all()
    return engine


@dataclass
class _DraftLoader:
    """Opens draft models for one target."""

    target: Checkpoint
    runner: str
    device: str | None
    threads: int | None
    opened: tuple[Checkpoint, PairFit] | None = None
    failure: DraftlightError | None = None
    memory: MemoryPlan | None = None
    """How `load` fared with the first draft, so that `open` need not try again."""

    def checkpoint(self, name: str, progress: OnProgress, cancel: Event | None) -> tuple[Checkpoint, PairFit]:
        draft = open_checkpoint(name, progress=progress, cancel=cancel)
        if (fit := check_pair(self.target, draft)).kind == "unfit":
            raise DraftlightError(f"{name} cannot draft for {self.target.name}. {fit.reason}")
        self.opened = draft, fit
        return self.opened

    def open(self, pair: LoadedPair, name: str, progress: OnProgress, cancel: Event | None) -> list[Notice]:
        failure, memory, self.failure, self.memory = self.failure, self.memory, None, None
        if failure is not None:
            self.opened = None
            raise failure
        (draft, fit), self.opened = self.opened or self.checkpoint(name, progress, cancel), None
        if pair.target.cannot_rewind:
            raise DraftlightError(f"{self.target.name} can use no draft. {pair.target.cannot_rewind}")
        # A runner that was asked for binds the target. The draft follows it where its own device allows.
        same_kind = self.runner == "transformers" or (self.runner == "cpu") == (self.device in (None, "cpu"))
        choice = choose_runner(draft, self.runner if same_kind else "auto", self.device)
        options = RunnerOptions(
            context=min(pair.target.context, draft.max_context),
            device=self.device,
            threads=self.threads,
            drafting=only_guesses(measure(draft), measure(self.target)),
            memory=memory,
            progress=progress,
            cancel=cancel,
        )
        with ExitStack() as on_failure:
            runner = _start(draft, choice.runner, options, may_hand_over=True)
            on_failure.callback(runner.close)
            if runner.cannot_rewind:
                raise DraftlightError(f"{name} cannot be a draft. {runner.cannot_rewind}")
            told = (notice for notice in (*choice.notices, *runner.notices) if notice.kind != "gpu")
            notices = [replace(notice, message=f"Draft: {notice.message}") for notice in told]
            drafter = ModelDrafter(runner, pair.target.vocab_size)
            if fit.kind == "translated":
                tokenizer = draft.tokenizer()
                encode = Prompter(tokenizer).encode_text
                drafter = TranslatedDrafter(runner, encode, Vocabulary(tokenizer), pair.vocabulary)
                notices.append(Notice("draft", f"Draft {name}: {fit.reason}"))
            on_failure.pop_all()
        pair.set_draft(drafter)
        measure_draft(pair, runner)
        return notices


def _start(checkpoint: Checkpoint, runner: str, options: RunnerOptions, may_hand_over: bool) -> Runner:
    try:
        return start_runner(checkpoint, runner, options, may_hand_over=may_hand_over)
    except MemoryError:
        pass  # Raising in here would keep the traceback, and with it what was loaded.
    raise NotEnoughMemoryError(
        f"Memory ran out while loading {checkpoint.name}. Close other programs, or choose a smaller model."
    )


def _check_whole(name: str, value: int | None, low: int, high: float) -> None:
    if value is not None and (type(value) is not int or not low <= value <= high):
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise DraftlightError(f"{name} must be a whole number {span}, not {value!r}.")
