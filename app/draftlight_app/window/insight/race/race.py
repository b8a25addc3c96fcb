"""One prompt and seed under two settings, run one after the other and compared."""

import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from draftlight import CancelledError, Engine, Event, Progress, Round, Settings, Trace
from draftlight_app.window.state.definitions import count, setting
from draftlight_app.window.state.token_facts import quoted

Messages = Sequence[Mapping[str, Any]]
_REPORT_SECONDS = 0.5  # Of decoding. Each report wakes the window, which competes with the run that is being timed.


@dataclass(frozen=True)
class Race:
    left: Trace
    right: Trace

    @property
    def speedup(self) -> float | None:
        left, right = self.left.figures.tokens_per_second, self.right.figures.tokens_per_second
        return right / left if left and right else None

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
    if settings.draft_max == 0:
        return "Plain"
    name = f"Length {setting(settings.draft_max)}, threshold {setting(settings.draft_p_min)}"
    if settings.draft_max is None and settings.draft_p_min is None:
        name = "Auto"
    extras = [f"minimum {settings.draft_min}"] * bool(settings.draft_min) + ["no lookup"] * (not settings.lookup)
    return ", ".join([name, *extras, *[f"leniency {settings.leniency:.2f}"] * bool(settings.leniency)])


def last_question(messages: Messages) -> str:
    return next((str(message.get("content", "")) for message in reversed(messages) if message["role"] == "user"), "")


def run_race(
    engine: Engine,
    messages: Messages,
    lanes: tuple[Settings, Settings],
    emit: Callable[[Event], None],
    cancel: threading.Event,
) -> Race:
    """One job for the worker, so that nothing runs between the lanes. They share the left lane's seed."""
    seed = secrets.randbits(32) if lanes[0].seed is None else lanes[0].seed
    info, traces = engine.info, []
    for number, lane in enumerate(lanes):
        settings, name, limit = replace(lane, seed=seed), lane_name(lane), lane.max_tokens or 0
        trace = Trace(
            model=info.model, draft=info.draft, runner=info.runner, prompt=last_question(messages), settings=settings
        )
        message, reported = f"Run {number + 1} of 2: {name}", 0.0
        emit(Progress("measure", message, number * limit, 2 * limit))
        for event in engine.events(messages, settings, cancel):
            trace.add(event)
            if isinstance(event, Round) and trace.figures.seconds - reported >= _REPORT_SECONDS:
                reported = trace.figures.seconds
                emit(Progress("measure", message, number * limit + trace.figures.tokens, 2 * limit))
        if cancel.is_set():
            raise CancelledError("Stopped.")
        traces.append(trace)
    return Race(*traces)


def _token_at(trace: Trace, position: int) -> str:
    tokens = [token for round_ in trace.rounds for token in round_.tokens]
    return quoted(tokens[position].text) if position < len(tokens) else "the end"
