"""One prompt and seed under two settings, run one after the other and compared."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from draftlight import CancelledError, Engine, Event, Progress, Round, Settings, Trace
from draftlight.internal import LoadMeter, record_run, run_trial
from draftlight_app.store import pictures_in, text_in
from draftlight_app.window.insight.common.job_bar import Messages
from draftlight_app.window.models.rows import ListEntry
from draftlight_app.window.state.captions import made_by
from draftlight_app.window.state.definitions import count
from draftlight_app.window.state.moves import drafting_name, values_of
from draftlight_app.window.state.token_facts import quoted

NO_GUESSING = "No guessing"
_FEWEST_SHARED = 16
_REPORT_SECONDS = 0.5  # Of decoding. Each report wakes the window, which competes with the run that is being timed.


@dataclass(frozen=True, eq=False)
class Race:
    left: Trace
    right: Trace
    """The two replies of the run with the median speed-up."""
    speedups: tuple[float, ...] = ()
    """Of every run."""
    notes: tuple[str, ...] = ()

    @property
    def speedup(self) -> float | None:
        """On the text that both wrote: another text is easier or harder to guess."""
        if self.parting is not None and self.parting < _FEWEST_SHARED:
            return None
        left, right = (_seconds_for(trace, self.parting or trace.figures.tokens) for trace in (self.left, self.right))
        return left / right if left and right else None

    @property
    def range(self) -> str:
        """Empty after a single run."""
        return f"{min(self.speedups):.2f}–{max(self.speedups):.2f}" if len(self.speedups) > 1 else ""

    @property
    def result(self) -> str:
        if self.speedup is None:
            return "The two sides share too little text to compare their speeds."
        shared = "" if self.parting is None else f" on the first {count(self.parting, 'token')}"
        if self.unclear:
            return f"No clear winner: the right side ran {self.range}× as fast{shared} in {len(self.speedups)} runs."
        ratio = f"The right side ran {self.speedup:.2f}× as fast{shared}"
        return f"{ratio} ({self.range} in {len(self.speedups)} runs)." if self.range else f"{ratio}, in a single run."

    @property
    def unclear(self) -> bool:
        """Neither side won every run."""
        return bool(self.range) and min(self.speedups) <= 1 <= max(self.speedups)

    @property
    def row(self) -> ListEntry:
        left, right = (config_name(trace.settings) for trace in (self.left, self.right))
        about = f"{made_by(self.right)}\nSeed {self.left.settings.seed}"
        row = row_of(f"Race: {right}", left, self.left.prompt, self.speedup, about)
        return replace(row, chip="unclear") if self.unclear else row

    @cached_property
    def parting(self) -> int | None:
        """The first position at which the replies differ; None if they are identical."""
        pairs = itertools.zip_longest(self.left.token_ids, self.right.token_ids)
        return next((position for position, (one, other) in enumerate(pairs) if one != other), None)

    @property
    def verdict(self) -> str:
        position = self.parting
        if position is None:
            return f"Identical, token for token: {count(self.left.figures.tokens, 'token')}."
        left, right = (_token_at(trace, position) for trace in (self.left, self.right))
        text = f"They part at token {position + 1}: {left} against {right}."
        if self.left.lenient or self.right.lenient:
            return f"{text} Leniency changes the text."
        if self.left.runner != "cpu":
            return f"{text} On the {self.left.runner} runner, rounding can tip a close choice."
        return text


def config_name(settings: Settings) -> str:
    return NO_GUESSING.lower() if settings.draft_max == 0 else drafting_name(values_of(settings))


def row_of(title: str, rival: str, prompt: str, speedup: float | None, about: str) -> ListEntry:
    """For the history. `speedup` is over the `rival`, if there is one."""
    detail = f"Against {rival} · " * bool(rival) + " ".join(prompt[:100].split())
    return ListEntry(title, detail, f"{speedup:.2f}×" if speedup else "", tooltip=f"{about}\n{detail}")


def last_question(messages: Messages) -> str:
    content = next((message.get("content", "") for message in reversed(messages) if message["role"] == "user"), "")
    return "\n".join(filter(None, [*["[Picture]"] * len(pictures_in(content)), text_in(content)]))


def run_race(
    engine: Engine,
    messages: Messages,
    configs: tuple[Settings, Settings],
    runs: int,
    progress: Callable[[Event], None],
    cancel: threading.Event,
) -> Race:
    """One job for the worker, so that nothing runs between the configs. They take turns to go first."""
    info, meter, started = engine.info, LoadMeter(), itertools.count()
    limit = configs[0].max_tokens or 0

    def run(settings: Settings) -> Trace:
        done, reported = next(started), 0.0
        message = f"Run {done // 2 + 1} of {runs}: {config_name(settings)}"

        def watch(event: Event, trace: Trace) -> None:
            nonlocal reported
            if isinstance(event, Round) and trace.figures.seconds - reported >= _REPORT_SECONDS:
                reported = trace.figures.seconds
                progress(Progress("measure", message, done * limit + trace.figures.tokens, 2 * runs * limit))

        progress(Progress("measure", message, done * limit, 2 * runs * limit))
        trace = record_run(engine, messages, settings, cancel, watch)
        if cancel.is_set():
            raise CancelledError("Stopped.")
        trace.prompt = last_question(messages)
        return trace

    trials = [Race(left, right) for left, right in (run_trial(configs, run, number) for number in range(runs))]
    median = sorted(trials, key=lambda trial: trial.speedup or 0)[len(trials) // 2]
    notes = [notice.message for notice in median.left.notices + median.right.notices] + [meter.WARNING] * meter.busy
    if not info.checks_trees and any((config.draft_width or 1) > 1 for config in configs):
        notes.append("This runner checks no side branches, so the width had no effect.")
    if info.hosting_share and any(config.draft_max == 0 for config in configs):
        notes.append(f"Even without guessing, the loaded drafter adds {info.hosting_share:.1%} to the target's work.")
    speedups = tuple(filter(None, (trial.speedup for trial in trials)))
    return Race(median.left, median.right, speedups, tuple(dict.fromkeys(notes)))


def _seconds_for(trace: Trace, tokens: int) -> float:
    """Until so many were written. A round that goes beyond them counts in part."""
    shares = ((each.seconds, (tokens - each.position) / len(each.tokens)) for each in trace.rounds if each.tokens)
    return sum(seconds * min(share, 1) for seconds, share in shares if share > 0)


def _token_at(trace: Trace, position: int) -> str:
    tokens = [token for round_ in trace.rounds for token in round_.tokens]
    return quoted(tokens[position].text) if position < len(tokens) else "the end"
