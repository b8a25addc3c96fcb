"""The pictures in a text that llama.cpp holds. With M-RoPE, a token after one no longer has its slot as position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from draftlight.system.errors import DraftlightError
from draftlight.system.llama_cpp.facts import Encoded


class MissingRowsError(DraftlightError):
    """The child asks for the pictures' rows from the slot `args[0]` on. Its text is right up to the new tokens."""


class Placed(NamedTuple):
    """A span in the text. The cache may hold only its beginning."""

    start: int
    end: int
    advance: int
    """How many positions it takes."""
    both_ways: bool
    pinned: bool
    """Rows share a position in time, which is all that the library cuts by."""


class Supplied(NamedTuple):
    """Some of a span's rows, from the slot `first` on."""

    span: Placed
    first: int
    encoded: Encoded
    placeholder: int


def supply(start: int, both_ways: bool, placeholder: int, encoded: Encoded, slots: range) -> Supplied:
    """The rows in these slots of a span that begins at `start`."""
    length, some = len(encoded.rows), slice(max(slots.start - start, 0), slots.stop - start)
    pinned = not np.array_equal(encoded.positions[:, 0], np.arange(length))
    span = Placed(start, start + length, encoded.advance, both_ways, pinned)
    part = Encoded(encoded.rows[some], encoded.positions[some], encoded.follows[some], encoded.advance)
    return Supplied(span, start + some.start, part, placeholder)


class Pictures:
    def __init__(self) -> None:
        self.placed: list[Placed] = []
        self.supplied: list[Supplied] = []

    def position(self, slot: int) -> int:
        """Of a token in this slot. Inside a pinned span, it is that of the token after the span."""
        shift = 0
        for span in self.placed:
            if span.start < slot < span.end and span.pinned:
                return span.start - shift + span.advance
            shift += (span.end - span.start - span.advance) * (span.end <= slot)
        return slot - shift

    def whole(self, length: int, held: int) -> int:
        """The most of the first `length` slots from which a cache that holds so many can go on."""
        for span in self.placed:
            if span.start < length < span.end and (span.both_ways or (span.pinned and length < held)):
                return span.start
        return length

    def next_pass(self, tokens: Sequence[int], start: int, chunk: int) -> int:
        """How many of these tokens, from the slot `start` on, go in one pass: only text, or only rows of one span."""
        if tokens[0] >= 0:
            some = tokens[:chunk]
            return len(some) if min(some) >= 0 else next(at for at, token in enumerate(some) if token < 0)
        span = self.at(start).span
        return min(len(tokens), span.end - start, len(tokens) if span.both_ways else chunk)

    def at(self, slot: int) -> Supplied:
        for one in self.supplied:
            if one.first <= slot < one.first + len(one.encoded.rows):
                return one
        raise DraftlightError("llama.cpp had to go back further than it said, and lacks a picture. Send it again.")

    def rows(self, start: int, count: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Those of one span, and their positions, [count, 4]."""
        span, first, encoded, _ = self.at(start)
        some = slice(start - first, start - first + count)
        return encoded.rows[some], encoded.positions[some] + self.position(span.start) * encoded.follows[some]

    def place(self, slot: int) -> Placed:
        """The span that the next pass begins or goes on with."""
        if (span := self.at(slot).span) not in self.placed:
            self.placed.append(span)
        return span

    def cut(self, length: int) -> None:
        self.placed = [span for span in self.placed if span.start < length]
