"""Which token wrote which characters of a reply, and what became of each guess. No Qt."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from enum import StrEnum
from math import inf
from typing import NamedTuple

from draftlight import Round, Source, Trace, Verdict

LONGEST_LINE = 1500
"""Qt lays a whole line out again when it grows, so one of more characters is shown in parts."""


class View(StrEnum):
    """How replies are shown."""

    TEXT = "text"
    MARKS = "marks"
    TOKENS = "tokens"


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


class Look(NamedTuple):
    mark: Mark = Mark.TARGET
    lookup: bool = False


PLAIN = Look()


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


def from_lookup(trace: Trace, place: Place) -> bool:
    """The guess, or the token that was guessed, came from earlier text and not from a draft model."""
    guessed = mark_of(trace, place) is not Mark.TARGET
    return guessed and trace.rounds[place.round].guesses[place.index].source is Source.LOOKUP


def look_of(trace: Trace, place: Place) -> Look:
    return Look(mark_of(trace, place), from_lookup(trace, place))


def pending_guesses(trace: Trace) -> list[tuple[str, Look]]:
    return [(one_line(guess.text), Look(Mark.PENDING, guess.source is Source.LOOKUP)) for guess in trace.pending]


def lost_guesses(round_: Round) -> list[int]:
    """The indexes of the guesses that did not reach the reply."""
    lost = (Verdict.REJECTED, Verdict.DISCARDED)
    return [index for index, guess in enumerate(round_.guesses) if guess.verdict in lost]


def one_line(text: str) -> str:
    """A guess as it is shown: one that never reached the reply must not break the reply's lines."""
    return text.replace("\r", "").replace("\n", "↵")


def rejected_text(trace: Trace, place: Place) -> tuple[str, str]:
    """A rejected guess and its correction, on their own. Spaces show only where nothing else would tell them apart."""
    round_ = trace.rounds[place.round]
    texts = [one_line(tokens[place.index].text) for tokens in (round_.guesses, round_.tokens)]
    same = texts[0].strip() == texts[1].strip()
    guess, correction = (
        text.strip() if text.strip() and not same else text.replace(" ", "·").replace("\t", "⇥") for text in texts
    )
    return guess or "∅", correction or "∅"


class Rejection(NamedTuple):
    offset: int
    """Where its correction begins in the text, after any spaces."""
    place: Place


class MarkedText:
    """The answer or the thought of a growing trace, with the token behind every character."""

    def __init__(self, trace: Trace | None = None, *, thought: bool = False, text: str = "") -> None:
        self.trace = trace
        self.text = text
        self.rejections: list[Rejection] = []
        self._thought = thought
        self._rounds = 0
        self._ends: list[int] = []
        self._tokens: list[tuple[Place, Look]] = []
        self._unplaced: deque[tuple[int, Place]] = deque()
        """Rejected guesses, by their position in the reply, whose corrections have no text yet."""
        self._ours = not thought
        """The last span belongs to this text."""

    def update(self) -> None:
        if self.trace is None:
            return
        new, end = [], len(self.text)
        for number, round_ in enumerate(self.trace.rounds[self._rounds :], self._rounds):
            for index, guess in enumerate(round_.guesses):
                if guess.verdict is Verdict.REJECTED:
                    self._unplaced.append((round_.position + index, Place(number, index, guess=True)))
            for span in round_.spans:
                self._ours = span.thought == self._thought
                self._place_rejections(span.position, end + len(span.text) - len(span.text.lstrip(" ")))
                if self._ours and span.text:
                    new.append(span.text)
                    end += len(span.text)
                    self._ends.append(end)
                    self._tokens.append((place := place_of(self.trace, span.position), look_of(self.trace, place)))
        if self.trace.finished is not None:
            self._place_rejections(inf, end)
        self._rounds = len(self.trace.rounds)
        self.text += "".join(new)

    def _place_rejections(self, position: float, offset: int) -> None:
        while self._unplaced and self._unplaced[0][0] <= position:
            _, place = self._unplaced.popleft()
            if self._ours:
                self.rejections.append(Rejection(offset, place))

    def cut(self, start: int, end: int) -> Iterator[tuple[int, int, Place | None, Look]]:
        """The characters from `start` to `end`, token by token."""
        number = bisect_right(self._ends, start)
        while start < end and number < len(self._ends):
            stop = min(end, self._ends[number])
            yield start, stop, *self._tokens[number]
            start, number = stop, number + 1
        if start < end:
            yield start, end, None, PLAIN
