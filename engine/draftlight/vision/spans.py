"""How a picture stands among a prompt's tokens.

Each of its rows is a negative number that comes from the picture's hash. So whatever compares tokens also tells two
pictures apart, and a runner that meets such a number finds the picture through it.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from draftlight.vision.picture import Picture

Embeddings = NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class PictureSpan:
    """A run of a picture's rows with no token between them: one of SmolVLM's tiles, or else the whole picture."""

    picture: Picture
    part: int = 0
    """Its place among the picture's spans."""
    length: int
    placeholder: int
    """The id that transformers has in place of each row."""
    grid: tuple[int, int] | None = None
    """Its rows and columns, if each row has its own position in height and width (M-RoPE)."""
    both_ways: bool = False
    """In some layers its rows see each other, so they are computed in one pass, and cached all or none."""
    source: str
    """Names the tower and its settings."""
    embed: Callable[["PictureSpan"], Embeddings] = field(repr=False)

    @cached_property
    def key(self) -> int:
        digest = hashlib.sha256(f"{self.source} {self.picture.digest} {self.part} {self.length}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 2

    def tokens(self) -> list[int]:
        return [PictureToken(self, row) for row in range(self.length)]

    def embeddings(self) -> Embeddings:
        """[length, hidden], as the first layer gets them: any scale of the embedding is not applied to them."""
        return self.embed(self)


class PictureToken(int):
    """One row of a span. It fits in 64 bits."""

    span: PictureSpan
    row: int

    def __new__(cls, span: PictureSpan, row: int) -> Self:
        token = super().__new__(cls, -1 - span.key - row)
        token.span, token.row = span, row
        return token

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        """Another process gets only the number."""
        return int, (int(self),)


Layout = Sequence[str | PictureSpan]
"""All that stands in a prompt for one picture."""


class Vision(Protocol):
    """A model's way to see. It loads nothing until it is given a picture."""

    def layout(self, picture: Picture) -> Layout:
        """Any thread may ask, and it needs no tower. An unfit picture is a `PictureError`."""

    def is_encoded(self, span: PictureSpan) -> bool: ...

    def encode(self, span: PictureSpan, cancel: Event | None = None) -> None:
        """Run the tower, and keep the result for the runner."""

    def clear(self) -> None:
        """Forget what was encoded."""

    def close(self) -> None: ...


def spans_in(tokens: Sequence[int], start: int = 0) -> list[tuple[int, PictureSpan]]:
    """Those with a row at `start` or later, each with the place of its first row."""
    found, at = list[tuple[int, PictureSpan]](), start
    if min(tokens[start:], default=0) < 0:
        while at < len(tokens):
            if isinstance(token := tokens[at], PictureToken):
                found.append((at - token.row, token.span))
                at += token.span.length - token.row
            else:
                at += 1
    return found


def placeholder_ids(tokens: Sequence[int]) -> list[int]:
    """The prompt as transformers has it."""
    return [token.span.placeholder if isinstance(token, PictureToken) else token for token in tokens]


def whole_spans(tokens: Sequence[int], length: int) -> int:
    """The most tokens up to `length` that end inside no span whose rows see each other."""
    last = tokens[length - 1] if length else None
    if isinstance(last, PictureToken) and last.span.both_ways and last.row + 1 < last.span.length:
        return length - last.row - 1
    return length


def pass_end(tokens: Sequence[int], start: int, chunk: int) -> int:
    """Of a pass over at most `chunk` tokens. A span whose rows see each other has a pass of its own, however long."""
    end = min(start + chunk, len(tokens))
    for at, span in spans_in(tokens[start:end]):
        if span.both_ways:
            return start + at if at > 0 else min(start + at + span.length, len(tokens))
    return end


def rotary_positions(spans: Sequence[tuple[int, PictureSpan]], slots: int) -> NDArray[np.int64]:
    """[slots, 3]: each slot's position in time, height and width. After a grid, text goes on from its largest."""
    positions = np.repeat(np.arange(slots)[:, None], 3, 1)
    for at, span in spans:
        if span.grid and at < slots:
            rows, columns = np.divmod(np.arange(min(span.length, slots - at)), span.grid[1])
            positions[at : at + span.length] = positions[at] + np.stack([0 * rows, rows, columns], 1)
            positions[at + span.length :] -= span.length - max(span.grid)
    return positions
