"""One prompt and seed under two settings, run one after the other and compared."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

from draftlight import CancelledError, Engine, Event, Progress, Round, Settings, Trace
from draftlight.measure import LoadMeter
from draftlight_app.window.insight.common.job_bar import Messages
from draftlight_app.window.state.definitions import capital, count, decimal
from draftlight_app.window.state.moves import drafting_name, values_of
from draftlight_app.window.state.token_facts import quoted

_REPORT_SECONDS = 0.5  # Of decoding. Each report wakes the window, which competes with the run that is being timed.


@dataclass(frozen=True)
class Race:
    left: Trace
    right: Trace
    """The two replies of the run with the median speed-up."""
    speedups: tuple[float, ...] = ()
    """Of every run."""
    busy: bool = False

    @property
    def speedup(self) -> float | None:
        left, right = self.left.figures.tokens_per_second, self.right.figures.tokens_per_second
        return right / left if left and right else None

    @property
    def range(self) -> str:
        """Empty after a single run."""
        return f"{min(self.speedups):.2f}–{max(self.speedups):.2f}" if len(self.speedups) > 1 else ""

    @property
    def result(self) -> str:
        ratio = f"The right lane ran {decimal(self.speedup, 2, '×')} as fast"
        if not self.range:
            return f"{ratio} in a single run."
        unclear = " Neither lane won every run." if min(self.speedups) <= 1 <= max(self.speedups) else ""
        return f"{ratio} ({self.range} in {len(self.speedups)} runs).{unclear}"

    @property
    def matches(self) -> list[bool]:
        """For each position of the longer reply: whether both have the same token there."""
        return [one == other for one, other in zip_longest(self.left.token_ids, self.right.token_ids)]

    @property
    def parting(self) -> int | None:
        """The first position at which the replies differ; None if they are identical."""
        return next((position for position, equal in enumerate(self.matches) if not equal), None)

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
            return f"{text} On the {self.left.runner} runner, rounding can flip a near tie."
        return text


def lane_name(settings: Settings) -> str:
    return capital(drafting_name(values_of(settings)))


def last_question(messages: Messages) -> str:
    return next((str(message.get("content", "")) for message in reversed(messages) if message["role"] == "user"), "")


def run_race(
    engine: Engine,
    messages: Messages,
    lanes: tuple[Settings, Settings],
    runs: int,
    emit: Callable[[Event], None],
    cancel: threading.Event,
) -> Race:
    """One job for the worker, so that nothing runs between the lanes. They take turns to go first."""
    info, meter, heats = engine.info, LoadMeter(), []
    limit, question = lanes[0].max_tokens or 0, last_question(messages)

    def run(settings: Settings, done: int) -> Trace:
        trace = Trace(model=info.model, draft=info.draft, runner=info.runner, prompt=question, settings=settings)
        message, reported = f"Run {done // 2 + 1} of {runs}: {lane_name(settings)}", 0.0
        emit(Progress("measure", message, done * limit, 2 * runs * limit))
        for event in engine.events(messages, settings, cancel):
            trace.add(event)
            if isinstance(event, Round) and trace.figures.seconds - reported >= _REPORT_SECONDS:
                reported = trace.figures.seconds
                emit(Progress("measure", message, done * limit + trace.figures.tokens, 2 * runs * limit))
        if cancel.is_set():
            raise CancelledError("Stopped.")
        return trace

    for number in range(runs):
        order = -1 if number % 2 else 1
        left, right = [run(lane, 2 * number + turn) for turn, lane in enumerate(lanes[::order])][::order]
        heats.append(Race(left, right))
    median = sorted(heats, key=lambda heat: heat.speedup or 0)[len(heats) // 2]
    return Race(median.left, median.right, tuple(filter(None, (heat.speedup for heat in heats))), meter.busy)


def _token_at(trace: Trace, position: int) -> str:
    tokens = [token for round_ in trace.rounds for token in round_.tokens]
    return quoted(tokens[position].text) if position < len(tokens) else "the end"
