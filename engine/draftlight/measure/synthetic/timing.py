"""Times passes and whole rounds, with the same code on both runners."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import torch

from draftlight.measure.synthetic.random_model import random_checkpoint
from draftlight.measure.synthetic.reports import Aim, SyntheticReport, Timings
from draftlight.measure.synthetic.shapes import PairShape
from draftlight.runners.cuda.memory import cache_bytes_per_token
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.protocol import Runner, RunnerOptions
from draftlight.runners.sampling import Rule
from draftlight.runners.transformers import TransformersRunner
from draftlight.system.errors import NotEnoughMemoryError, check_cancel
from draftlight.trace.events import Progress

COUNTS = (1, 2, 4, 8, 16, 32)
DRAFT_LENGTHS = (4, 8)
ACCEPTANCE = 0.8
RULE = Rule(seed=1, temperature=0.7)
REPEATS, PATIENCE = 15, 1.5
"""A timing is the median of so many runs, or of as many as fit in so many seconds, but at least three."""


def compare(name: str, pair: PairShape, options: RunnerOptions) -> SyntheticReport:
    checkpoints = random_checkpoint(pair.target, pair.target_kind), random_checkpoint(pair.draft, pair.draft_kind)
    runners, notes = {}, []
    with _threads(options.threads):
        with ExitStack() as loaded:
            target = loaded.enter_context(closing(CudaRunner(checkpoints[0], options)))
            options = replace(options, device=str(target.device))
            draft = loaded.enter_context(closing(CudaRunner(checkpoints[1], replace(options, drafting=True))))
            runners["cuda"] = time_pair(target, draft, pair, options)
            aims = _aims(target, runners["cuda"], pair) if target.device.type == "cuda" else ()
        try:
            with ExitStack() as loaded:
                # The draft goes first, since a target that must be spread takes all that is left of the GPU.
                small, large = (
                    loaded.enter_context(closing(TransformersRunner(one, options))) for one in reversed(checkpoints)
                )
                runners["transformers"] = time_pair(large, small, pair, options)
        except NotEnoughMemoryError as error:
            notes.append(f"transformers was not timed. {error}")
    if not aims:
        notes.append("This ran on the CPU, without graphs or kernels, and says nothing of the speed on a GPU.")
    return SyntheticReport(
        shape=name,
        target=f"{pair.target.label} shape, {pair.target_kind}",
        draft=f"{pair.draft.label} shape, {pair.draft_kind}",
        prompt_tokens=pair.prompt_tokens,
        acceptance=ACCEPTANCE,
        temperature=RULE.temperature,
        runners=runners,
        aims=aims,
        notes=tuple(notes),
    )


def time_pair(target: Runner, draft: Runner, pair: PairShape, options: RunnerOptions) -> Timings:
    tokens = random.Random(0).choices(range(target.vocab_size), k=pair.prompt_tokens + COUNTS[-1])
    prompt = tokens[: pair.prompt_tokens]

    def timed(what: str, work: Callable[[], object]) -> float:
        options.progress(Progress("measure", f"Timing {what} on the {target.name} runner"))
        return median_seconds(work, options)

    def read() -> None:
        target.forget()
        for end in range(target.chunk, len(prompt) + target.chunk, target.chunk):
            target.read(prompt[:end])

    def check(runner: Runner, count: int, rule: Rule) -> Callable[[], object]:
        return lambda: _pick_all(runner, tokens[: len(prompt) + count], count, count, rule, 0)

    reading = timed("a prompt", read)
    passes = {count: timed(f"{count}-token passes", check(target, count, RULE)) for count in COUNTS}
    guess = timed("a guess", check(draft, 1, replace(RULE, drafting=True)))
    speeds, gains = {}, {}
    # A target that waits in RAM takes a second a pass.
    length = max(8, min(pair.reply_tokens, int(10 * PATIENCE / passes[1])))
    for guesses in (0, *DRAFT_LENGTHS):
        options.progress(Progress("measure", f"Timing rounds of {guesses} guesses on the {target.name} runner"))
        script = accepted_counts(guesses, pair.reply_tokens)
        gains[guesses] = 1 + statistics.mean(script)
        rounds = script[: max(2, len(script) * length // pair.reply_tokens)]
        speeds[guesses] = gains[guesses] * len(rounds) / play(target, draft, prompt, guesses, rounds, options)
    return Timings(
        description=f"{target.description}; draft: {draft.description}",
        notices=tuple(notice.message for notice in (*target.notices, *draft.notices)),
        prompt_tokens_per_second=len(prompt) / reading,
        pass_seconds=passes,
        guess_seconds=guess,
        plain_tokens_per_second=speeds.pop(0),
        tokens_per_second=speeds,
        tokens_per_round={guesses: gains[guesses] for guesses in DRAFT_LENGTHS},
    )


def accepted_counts(guesses: int, tokens: int) -> list[int]:
    """For each round of a reply of about so many tokens. Even quantiles, since so few draws would miss the rate."""
    reached = [ACCEPTANCE**place for place in range(1, guesses + 1)]
    rounds = max(1, round(tokens / (1 + sum(reached))))
    counts = [sum((index + 0.5) / rounds < chance for chance in reached) for index in range(rounds)]
    random.Random(0).shuffle(counts)
    return counts


def play(
    target: Runner, draft: Runner, prompt: list[int], guesses: int, script: list[int], options: RunnerOptions
) -> float:
    """Seconds for rounds that do all the work of real ones, but take their verdicts from the script."""
    tokens, drafting = list(prompt), replace(RULE, drafting=True)
    target.read(tokens)
    draft.read(tokens)
    began = time.perf_counter()
    for accepted in script:
        check_cancel(options.cancel)
        position, trial = len(tokens) - len(prompt), list(tokens)
        for step in range(guesses):
            trial.append(_pick_all(draft, trial, 1, 1, drafting, position + step))
        own = _pick_all(target, trial, guesses + 1, accepted + 1, RULE, position)
        tokens = [*trial[: len(tokens) + accepted], own]
    return time.perf_counter() - began


def _pick_all(runner: Runner, tokens: list[int], last: int, rows: int, rule: Rule, position: int) -> int:
    """Score the `last` tokens, pick in the first `rows` rows, and give the last pick."""
    scores, first = runner.score(tokens, last), len(tokens) - last + 1
    guesses = [*tokens[first:], None]
    picks = [scores.pick(row, rule, tokens[: first + row], position + row, guesses[row]) for row in range(rows)]
    return picks[-1].token_id


def median_seconds(work: Callable[[], object], options: RunnerOptions) -> float:
    """`work` must wait for the device."""
    work()
    times: list[float] = []
    while len(times) < 3 or (len(times) < REPEATS and sum(times) < PATIENCE):
        check_cancel(options.cancel)
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _aims(target: CudaRunner, timings: Timings, pair: PairShape) -> tuple[Aim, ...]:
    weights = target.passes.weights
    read = sum(matrix.nbytes for matrix in weights.matrices())
    read += cache_bytes_per_token(weights.architecture) * pair.prompt_tokens
    return aims(timings, read, rated_bandwidth(target.device))


def aims(timings: Timings, bytes_a_pass: int, bandwidth: float) -> tuple[Aim, ...]:
    one = timings.pass_seconds[1]
    share = bytes_a_pass * timings.plain_tokens_per_second / max(bandwidth, 1)
    plain = Aim(f"plain, as a share of the memory's rated {bandwidth / 1e9:,.0f} GB/s", share, 0.65, at_least=True)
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
