"""Which token wrote which characters of a reply, and what became of each guess. No Qt."""

from bisect import bisect_right
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from draftlight import Round, Trace, Verdict

LONGEST_LINE = 2000
"""Qt lays a whole line out again when it grows, so one of more characters is shown in parts."""


class Mark(StrEnum):
    ACCEPTED = "accepted"
    TOLERATED = "tolerated"
    REJECTED = "rejected"
    DISCARDED = "discarded"
    PENDING = "pending"
    TARGET = "target"


MEANINGS = {
    Mark.ACCEPTED: "A guess that the target agreed with.",
    Mark.TOLERATED: "A guess that leniency let through, though the target would have chosen another token.",
    Mark.REJECTED: "The first guess of a round that the target disagreed with. Its correction follows.",
    Mark.DISCARDED: "A guess after a rejected one, which the target never judged.",
    Mark.PENDING: "A guess that the target is checking now.",
    Mark.TARGET: "The target's own token: a correction, or the bonus after a draft that was right throughout.",
}


class Place(NamedTuple):
    """`rounds[round].tokens[index]`, or with `guess` the rejected or discarded `rounds[round].guesses[index]`."""

    round: int
    index: int  # type: ignore[assignment]  # Hides tuple.index, which nobody calls on a place.
    guess: bool = False


def place_of(trace: Trace, position: int) -> Place:
    """The token at this position in the reply."""
    number = bisect_right(trace.rounds, position, key=lambda round_: round_.position) - 1
    return Place(number, position - trace.rounds[number].position)


def mark_of(trace: Trace, place: Place) -> Mark:
    guesses = trace.rounds[place.round].guesses
    if place.index >= len(guesses):
        return Mark.TARGET
    verdict = guesses[place.index].verdict
    return Mark(verdict) if place.guess or verdict in (Verdict.ACCEPTED, Verdict.TOLERATED) else Mark.TARGET


def lost_guesses(round_: Round) -> list[int]:
    """The indexes of the guesses that did not reach the reply."""
    lost = (Verdict.REJECTED, Verdict.DISCARDED)
    return [index for index, guess in enumerate(round_.guesses) if guess.verdict in lost]


def one_line(text: str) -> str:
    """A guess as it is shown: one that never reached the reply must not break the reply's lines."""
    return text.replace("\r", "").replace("\n", "↵")


class MarkedText:
    """The answer or the thought of a growing trace, with the token behind every character."""

    def __init__(self, trace: Trace | None = None, *, thought: bool = False, text: str = "") -> None:
        self.trace = trace
        self.text = text
        self._thought = thought
        self._rounds = 0
        self._ends: list[int] = []
        self._tokens: list[tuple[Place, Mark]] = []

    def update(self) -> None:
        if self.trace is None:
            return
        new, end = [], len(self.text)
        for round_ in self.trace.rounds[self._rounds :]:
            for span in round_.spans:
                if span.thought == self._thought and span.text:
                    place = place_of(self.trace, span.position)
                    new.append(span.text)
                    end += len(span.text)
                    self._ends.append(end)
                    self._tokens.append((place, mark_of(self.trace, place)))
        self._rounds = len(self.trace.rounds)
        self.text += "".join(new)

    def cut(self, start: int, end: int) -> Iterator[tuple[int, int, Place | None, Mark]]:
        """The characters from `start` to `end`, token by token."""
        number = bisect_right(self._ends, start)
        while start < end and number < len(self._ends):
            stop = min(end, self._ends[number])
            yield start, stop, *self._tokens[number]
            start, number = stop, number + 1
        if start < end:
            yield start, end, None, Mark.TARGET
