"""Times passes, and whole replies of the real engine, with the same code on both runners."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np
import torch

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.description import Model
from draftlight.checkpoint.footprint import measure, model_footprint
from draftlight.decoding.prefill import prefill
from draftlight.decoding.timing import time_pass
from draftlight.measure.synthetic.reports import Aim, SyntheticReport, Timings
from draftlight.measure.synthetic.scripted import ACCEPTANCE, scripted_engine
from draftlight.measure.synthetic.shapes import DrafterShape, PairShape
from draftlight.measure.trials import record_run
from draftlight.models.memory import estimate
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.prompt_cache import PromptCache
from draftlight.runners.protocol import HEAD_SHARES, Runner, RunnerOptions, ShortHeaded
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.transformers.runner import TransformersRunner
from draftlight.system.errors import NotEnoughMemoryError, check_cancel
from draftlight.trace.events import Progress
from draftlight.trace.settings import Settings

COUNTS = (1, 2, 4, 8, 16, 32)
DRAFT_LENGTHS = (4, 8)
SETTINGS = Settings(seed=1, temperature=0.7)
REPEATS, PATIENCE = 15, 1.5
"""A timing is the median of so many runs, or of as many as fit in so many seconds, but at least three."""


def compare(name: str, pair: PairShape, options: RunnerOptions) -> SyntheticReport:
    large = pair.target.checkpoint(pair.target_kind)
    if isinstance(pair.draft, DrafterShape):
        small, trained = None, pair.draft.model(large, pair.draft_kind)
        guessing = trained
    else:
        small, trained = pair.draft.checkpoint(pair.draft_kind), None
        guessing = small.model()
    footprints, tokenizer = [measure(large), measure(small) if small else model_footprint(guessing)], large.tokenizer()
    plans, notes = estimate(footprints, "cuda", pair.context, options.device).plans, []
    runners, found = {}, tuple[Aim, ...]()
    with _threads(options.threads):
        with ExitStack() as loaded:
            target = loaded.enter_context(closing(CudaRunner(large.model(), replace(options, memory=plans[0]))))
            options = replace(options, device=str(target.device))
            start: Callable[[Model, RunnerOptions], Runner] = target.attach if trained else CudaRunner
            guesses = replace(options, drafting=True, memory=plans[1], head_rows=plans[1].head_rows)
            draft = loaded.enter_context(closing(start(guessing, guesses)))
            if isinstance(draft, ShortHeaded) and draft.head_rows:
                draft.score_only(np.arange(rows := int(HEAD_SHARES[0] * draft.vocab_size)))
                notes.append(f"On the CUDA runner a guess scores {rows:,} tokens, as in an English chat.")
            runners["cuda"] = time_pair(target, draft, tokenizer, pair, options, trained)
            if target.device.type == "cuda":
                read = sum(matrix.nbytes for matrix in target.passes.weights.matrices())
                bandwidth = rated_bandwidth(target.device) if pair.target_kind == "Q8_0" else 0
                found = aims(runners["cuda"], read + footprints[0].kv_bytes_per_token * pair.prompt_tokens, bandwidth)
                found = found[:-1] if footprints[0].routed else found  # More tokens read more experts.
        if small is None:
            notes.append("transformers was not timed: it runs no trained drafter.")
        else:
            try:
                runners["transformers"] = _time_transformers(large, small, tokenizer, pair, options)
            except NotEnoughMemoryError as error:
                notes.append(f"transformers was not timed. {error}")
    if not found:
        notes.append("This ran on the CPU, without graphs or kernels, and says nothing of the speed on a GPU.")
    return SyntheticReport(
        shape=name,
        target=f"{pair.target.label} shape, {pair.target_kind}",
        draft=f"{pair.draft.label} shape, {pair.draft_kind}",
        prompt_tokens=pair.prompt_tokens,
        acceptance=ACCEPTANCE,
        temperature=SETTINGS.temperature,
        runners=runners,
        aims=found,
        notes=tuple(notes),
    )


def _time_transformers(
    target: Checkpoint, draft: Checkpoint, tokenizer: Any, pair: PairShape, options: RunnerOptions
) -> Timings:
    # The draft goes first, since a target that must be spread takes all that is left of the GPU.
    with closing(TransformersRunner(draft, options)) as small, closing(TransformersRunner(target, options)) as large:
        return time_pair(large, small, tokenizer, pair, options)


def time_pair(
    target: Runner, draft: Runner, tokenizer: Any, pair: PairShape, options: RunnerOptions, trained: Model | None = None
) -> Timings:
    tokens = random.Random(0).choices(range(target.vocab_size), k=pair.prompt_tokens + max(pair.reply_tokens, *COUNTS))
    prompt, params = tokens[: pair.prompt_tokens], SamplingParams.of(SETTINGS)
    engine = scripted_engine(target, draft, tokenizer, tokens[len(prompt) :], trained)

    def median(what: str, work: Callable[[], float]) -> float:
        options.progress(Progress("measure", f"Timing {what} on the {target.name} runner"))
        work()
        times: list[float] = []
        while len(times) < 3 or (len(times) < REPEATS and sum(times) < PATIENCE):
            check_cancel(options.cancel)
            times.append(work())
        return statistics.median(times)

    def read() -> float:
        target.reset_cache()
        began = time.perf_counter()
        list(prefill(PromptCache(target), prompt, Event()))
        return time.perf_counter() - began

    def one_pass(runner: Runner, count: int, params: SamplingParams) -> Callable[[], float]:
        return lambda: time_pass(runner, tokens[: len(prompt) + count], count, params, time.perf_counter)

    def replies(what: str, **drafting: Any) -> tuple[float, float]:
        """Tokens a second, and tokens a round."""
        settings, rounds = replace(SETTINGS, max_tokens=length, **drafting), []

        def reply() -> float:
            trace = record_run(engine, " ".join(map(str, prompt)), settings, options.cancel)
            rounds.append(len(trace.rounds))
            return trace.figures.seconds

        return length / median(what, reply), length / rounds[-1]

    reading = median("a prompt", read)
    passes = {count: median(f"{count}-token passes", one_pass(target, count, params)) for count in COUNTS}
    guess = median("a guess", one_pass(draft, 1, replace(params, drafting=True)))
    # A target that waits in RAM takes a second a pass.
    length = max(8, min(pair.reply_tokens, int(3 * PATIENCE / passes[1])))
    fixed = {most: replies(f"draft length {most}", draft_max=most, draft_p_min=0) for most in (0, *DRAFT_LENGTHS)}
    auto = replies("Auto")
    return Timings(
        description=f"{target.description}; draft: {draft.description}",
        notices=tuple(notice.message for notice in (*target.notices, *draft.notices)),
        prompt_tokens_per_second=len(prompt) / reading,
        pass_seconds=passes,
        guess_seconds=guess,
        plain_tokens_per_second=fixed.pop(0)[0],
        tokens_per_second={most: speed for most, (speed, _) in fixed.items()},
        tokens_per_round={most: gain for most, (_, gain) in fixed.items()},
        auto_tokens_per_second=auto[0],
        auto_tokens_per_round=auto[1],
    )


def aims(timings: Timings, bytes_a_pass: int, bandwidth: float) -> tuple[Aim, ...]:
    """A `bandwidth` of 0 leaves out plain's aim, which is for Q8_0 weights."""
    one = timings.pass_seconds[1]
    share = bytes_a_pass * timings.plain_tokens_per_second / max(bandwidth, 1)
    plain = Aim(f"plain, as a share of the memory's rated {bandwidth / 1e9:,.0f} GB/s", share, 0.7, at_least=True)
    return (
        *([plain] if bandwidth else []),
        Aim("a guess, against a target pass", timings.guess_seconds / one, 0.25, at_least=False),
        Aim("checking 8 tokens, against one", timings.pass_seconds[8] / one, 1.15, at_least=False),
    )


def rated_bandwidth(device: torch.device) -> float:
    """Bytes a second, or 0 if the driver does not say."""
    card = torch.cuda.get_device_properties(device)
    return float(2 * card.memory_clock_rate * 1000 * card.memory_bus_width / 8)  # Two transfers a cycle; kHz; bits.


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
