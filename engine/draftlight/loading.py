"""From the names of a target and a draft to a running engine."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from threading import Event
from typing import NamedTuple

from draftlight.chat.prompt import Prompter
from draftlight.chat.vocabulary import Vocabulary
from draftlight.checkpoint.base import OWN_DRAFTER, Checkpoint
from draftlight.checkpoint.description import Model
from draftlight.checkpoint.drafters import BUILT_IN, TrainedDrafter
from draftlight.checkpoint.drafters.trained import hosting_share
from draftlight.checkpoint.footprint import Footprint, measure, model_footprint
from draftlight.checkpoint.tensors import fingerprint
from draftlight.checkpoint.vocabulary_fit import PairFit, check_pair
from draftlight.decoding.drafters.hosted import HostedDrafter
from draftlight.decoding.drafters.model import ModelDrafter
from draftlight.decoding.drafters.pictures import DraftPictures, TokensOf
from draftlight.decoding.drafters.translated import TranslatedDrafter, untranslated
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.timing import measure_draft, measure_hosted, measure_target
from draftlight.engine import Engine
from draftlight.info import EngineInfo
from draftlight.models.head_plan import long_head
from draftlight.models.hub.names import short_name
from draftlight.models.memory import Fitted, fit_drafter, only_guesses, plan_head_rows, plan_memory
from draftlight.models.sight import cannot_see, vision_for
from draftlight.models.source import open_checkpoint, open_draft
from draftlight.models.state_room import state_room
from draftlight.proving import Proof
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.protocol import Host, MemoryPlan, Runner, RunnerOptions
from draftlight.runners.select import RunnerChoice, choose_runner, start_runner
from draftlight.system.errors import CancelledError, DraftlightError, NotEnoughMemoryError, check_cancel
from draftlight.trace.events import Notice, OnProgress, Progress
from draftlight.trace.settings import MAX_DRAFT

MAX_THREADS = 256
_LEAST_CONTEXT = 2 * MAX_DRAFT
"""For a trained drafter, which guesses in the target's slots after the text."""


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
    keep_context: bool = False,
) -> Engine:
    """Load a target and, if given, a draft: each a hub id, a folder or a GGUF file. Downloads what is missing.

    A draft is a small model or a trained drafter. `BUILT_IN` names the one that is among the target's own weights.
    With `require_draft=False`, a draft that fails is a notice in `Engine.info`, not an error.
    With `keep_context`, a draft fails if its memory would shorten the context to under 8,192 tokens.
    """
    _check_whole("context", context, 2, math.inf)
    _check_whole("threads", threads, 1, MAX_THREADS)
    choose_runner(None, runner, device)  # Refuses a bad runner or device before any download.
    if draft_device is not None:
        choose_runner(None, "auto", draft_device)
    report = progress or (lambda _: None)
    target = open_checkpoint(str(model), progress=report, cancel=cancel)
    choice = choose_runner(target, runner, device, context)
    drafts = _DraftLoader(target, runner, choice, device, draft_device, threads)
    try:
        companion = None if draft is None else drafts.look_ahead(str(draft), report, cancel)
        memory, warnings = plan_memory(target, companion, drafts.choice.runner, context, device, keep_context)
        choice = drafts.choice
    except DraftlightError as error:
        if draft is None or require_draft or isinstance(error, CancelledError):
            raise
        drafts.failure = error
        memory, warnings = plan_memory(target, None, choice.runner, context, device)
    drafts.memory = memory.plans[1] if memory.plans[1:] else None
    room, tokenizer = state_room(memory), target.tokenizer()
    prompter, vocabulary = Prompter(tokenizer, target.chat_defaults, target.end_ids()), Vocabulary(tokenizer)
    drafts.prompter, drafts.proof = prompter, (proof := Proof(target, prompter))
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
        prove = partial(proof.require, options=options, may_refuse=runner == "auto")
        start = partial(start_runner, target, choice.runner, options, may_hand_over=runner == "auto", prove=prove)
        started = _within_memory(target.name, start)
        drafts.reserved = memory.plans[0].total if started.name == "cpu" else 0
        pair = LoadedPair(started, vocabulary, prompter.end_ids, time.perf_counter, target.suppressed_ids)
        on_failure.callback(pair.close)
        pair.cache.pool.room = room
        prompter.vision = pair.cache.target.vision = vision_for(target, started, options)
        prompter.cannot_see = "" if prompter.vision else cannot_see(target, started)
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
            sampling_defaults=target.sampling(prompter.reasoning.on_by_default),
            sampling_by_thinking={on: target.sampling(on) for on in (True, False) if prompter.can_switch_thinking},
            can_switch_thinking=prompter.can_switch_thinking,
            reasoning=prompter.reasoning,
            has_tools=prompter.format.calls is not None,
            call_format=prompter.format.calls,
            sees=prompter.vision is not None,
            cannot_see=prompter.cannot_see,
            checks_trees=started.branches,
        )
        engine = Engine(pair, prompter, info, drafts.open)
        engine.set_draft(draft, progress=report, cancel=cancel, required=require_draft)
        on_failure.pop_all()
    return engine


class _Separate(NamedTuple):
    model: Checkpoint
    fit: PairFit


@dataclass
class _DraftLoader:
    target: Checkpoint
    asked: str
    choice: RunnerChoice
    """The runner that the caller asked for, and the one that the target will try first."""
    device: str | None
    draft_device: str | None
    threads: int | None
    prompter: Prompter = field(init=False)
    proof: Proof = field(init=False)
    reserved: int = 0
    """Main memory that the target needs and that counts as free: mapped weights, and a cache that fills later."""
    ahead: _Separate | TrainedDrafter | None = None
    failure: DraftlightError | None = None
    memory: MemoryPlan | None = None
    """How `load` fared with the first draft, so that `open` need not try again."""

    def look_ahead(self, name: str, progress: OnProgress, cancel: Event | None) -> Checkpoint | Fitted:
        """What the memory plan needs of the first draft. A drafter that only llama.cpp can run takes that runner."""
        self.ahead = found = self._find(name, progress, cancel)
        if isinstance(found, _Separate):
            return found.model
        if found.needs_llama_cpp and self.asked == "auto" and self.choice.runner != LLAMA_CPP:
            found.fit_library(self.target)
            why = f"{found.needs_llama_cpp}, which only the llama.cpp runner can run"
            try:
                choice = choose_runner(self.target, LLAMA_CPP, self.device)
            except DraftlightError as error:
                raise found.refusal(self.target, f"{why}. {error}") from None
            notice = Notice("runner", f"The runner is llama.cpp because of {short_name(name)}: {why}.")
            self.choice = replace(choice, notices=(notice, *choice.notices))
        return fit_drafter(found, self.target, self.choice.runner)

    def open(
        self, pair: LoadedPair, info: EngineInfo, name: str, progress: OnProgress, cancel: Event | None
    ) -> EngineInfo:
        ahead, failure, memory = self.ahead, self.failure, self.memory
        self.ahead = self.failure = self.memory = None
        if failure is not None:
            raise failure
        found = ahead or self._find(name, progress, cancel)
        options = RunnerOptions(context=0, threads=self.threads, memory=memory, progress=progress, cancel=cancel)
        if isinstance(found, TrainedDrafter):
            return self._attach(name, found, options, pair, info)
        return self._start(name, found, options, pair, info)

    def _find(self, name: str, progress: OnProgress, cancel: Event | None) -> _Separate | TrainedDrafter:
        draft = open_draft(name, self.target, progress=progress, cancel=cancel)
        if isinstance(draft, TrainedDrafter):
            return draft
        if (fit := check_pair(self.target, draft)).kind == "unfit":
            raise DraftlightError(f"{name} cannot draft for {self.target.name}. {fit.reason}")
        return _Separate(draft, fit)

    def _for_guessing(
        self, draft: Footprint, runner: str, options: RunnerOptions
    ) -> tuple[RunnerOptions, list[Notice]]:
        target, plan = measure(self.target), options.memory
        if plan and plan.runner == runner:
            rows = plan.head_rows
        else:
            rows = plan_head_rows(target, draft, runner, options.context, self.reserved)
        message = "Memory is too short for a short head, so each guess scores every token, which is slower."
        notices = [Notice("memory", message)] if long_head(target, draft, runner) and not rows else []
        return replace(options, drafting=only_guesses(draft, target), head_rows=rows), notices

    def _attach(
        self, name: str, drafter: TrainedDrafter, options: RunnerOptions, pair: LoadedPair, info: EngineInfo
    ) -> EngineInfo:
        host, context = pair.target, pair.target.context
        model = fit_drafter(drafter, self.target, host.name)
        assert isinstance(host, Host)
        if context < _LEAST_CONTEXT:
            raise drafter.refusal(self.target, f"it needs a context of at least {_LEAST_CONTEXT} tokens")
        options, told = replace(options, context=context, device=self.device), list[Notice]()
        if isinstance(model, Model):
            options, told = self._for_guessing(model_footprint(model), host.name, options)
            block = model.description.block.size - 1 if model.description.block else 0
            share = hosting_share(model.description, self.target.description)
        else:
            block, share = model.block_guesses, model.hosting_share
        runner = _within_memory(name, partial(host.attach, model, options))
        pair.set_draft(guest := HostedDrafter(runner, drafter.kind, block))
        if objection := self.proof.objection(name, model.fingerprint, runner, options):
            return _without_draft(pair, info, objection)
        guest.shorten_head(pair.vocabulary)
        measure_hosted(pair, guest)
        notices = [*info.notices, *_about_the_draft(*told, *runner.notices)]
        if name == BUILT_IN:
            notices = [one for one in notices if one not in self.target.notices]
            notices += self.target.notices_but(OWN_DRAFTER)
        if self.draft_device not in (None, self.device):
            notices.append(
                Notice("draft", f"A trained drafter runs where its target does, not on {self.draft_device}.")
            )
        return replace(info, draft=name, trained_drafter=drafter.kind, hosting_share=share, notices=tuple(notices))

    def _start(
        self, name: str, found: _Separate, options: RunnerOptions, pair: LoadedPair, info: EngineInfo
    ) -> EngineInfo:
        (draft, fit), device = found, self.draft_device or self.device
        if pair.target.cannot_rewind:
            raise DraftlightError(f"{self.target.name} can use no draft. {pair.target.cannot_rewind}")
        # A runner that was asked for binds the target. The draft follows it where its own device allows.
        same_kind = self.asked == "transformers" or (self.asked == "cpu") == (device in (None, "cpu"))
        if self.asked == "llama.cpp" or draft.needs_llama_cpp:  # A tuned runner guesses faster, if it can.
            same_kind = False
        choice = choose_runner(draft, self.asked if same_kind else "auto", device)
        options = replace(options, context=pair.target.context, device=device)
        options, told = self._for_guessing(measure(draft), choice.runner, options)
        with ExitStack() as on_failure:
            runner = _within_memory(name, partial(start_runner, draft, choice.runner, options, may_hand_over=True))
            on_failure.callback(runner.close)
            if runner.cannot_rewind:
                raise DraftlightError(f"{name} cannot be a draft. {runner.cannot_rewind}")
            notices = _about_the_draft(*choice.notices, *told, *runner.notices)
            drafter, vocabulary = ModelDrafter(runner, pair.target.vocab_size), pair.vocabulary
            if fit.kind == "translated":
                tokenizer = draft.tokenizer()
                encode, vocabulary = Prompter(tokenizer).encode_text, Vocabulary(tokenizer)
                drafter = TranslatedDrafter(runner, encode, vocabulary, pair.vocabulary)
                notices.append(Notice("draft", f"Draft {name}: {fit.reason}"))
            if self.prompter.vision:
                drafter.pictures = DraftPictures(self.prompter.encode_picture, _draft_sight(drafter, draft, options))
            on_failure.pop_all()
        pair.set_draft(drafter)
        if fit.kind == "same" and (objection := self.proof.objection(name, fingerprint(draft.files), runner, options)):
            return _without_draft(pair, info, objection)
        drafter.shorten_head(vocabulary)
        measure_draft(pair, drafter)
        return replace(info, draft=name, notices=(*info.notices, *notices))


def _draft_sight(drafter: ModelDrafter, draft: Checkpoint, options: RunnerOptions) -> TokensOf | None:
    if (vision := vision_for(draft, drafter.runner, options)) is None:
        return None
    prompter = Prompter(draft.tokenizer())
    prompter.vision = drafter.cache.vision = vision
    if isinstance(drafter, TranslatedDrafter):
        return lambda picture: untranslated(prompter.encode_picture(picture))
    return prompter.encode_picture


def _without_draft(pair: LoadedPair, info: EngineInfo, why: Notice) -> EngineInfo:
    pair.set_draft(None)
    return replace(info, notices=(*info.notices, why))


def _about_the_draft(*notices: Notice) -> list[Notice]:
    return [replace(notice, message=f"Draft: {notice.message}") for notice in notices if notice.kind != "gpu"]


def _within_memory(name: str, start: Callable[[], Runner]) -> Runner:
    try:
        return start()
    except MemoryError:
        pass  # Raising in here would keep the traceback, and with it what was loaded.
    raise NotEnoughMemoryError(f"Memory ran out while loading {name}. Close other programs, or choose a smaller model.")


def _check_whole(name: str, value: int | None, low: int, high: float) -> None:
    if value is not None and (type(value) is not int or not low <= value <= high):
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise DraftlightError(f"{name} must be a whole number {span}, not {value!r}.")
