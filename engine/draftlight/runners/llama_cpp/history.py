"""Which tokens llama.cpp's cache holds, and how it goes back.

Attention layers go back to any length, and sliding ones while they still have the window before it. Recurrent layers
go back within the last pass, in some architectures and by a few tokens. To take back other guesses, they return to the
latest copy of their state and read the tokens after it again. Going further back is up to the prompt cache.
"""

from collections.abc import Sequence
from typing import Any, Protocol

_BACKLOG = 4
"""So many accepted tokens are read again in a pass that checks guesses. More get a pass of their own, once."""
_STALE = 32
"""In plain decoding the latest copy is renewed after so many tokens."""


class Cache(Protocol):
    recurrent: bool
    undo: int
    """A recurrent model can take back so many of a pass's tokens, once, if that pass had at most one more."""

    @property
    def window(self) -> int: ...

    def next_pass(self, tokens: Sequence[int], start: int) -> int:
        """How many of these tokens it takes at once."""

    def whole(self, length: int) -> int:
        """As much of this length as it can go on from. Some pictures cannot be cut."""

    def run(self, tokens: Sequence[int], start: int, last: int) -> None: ...

    def first_position(self) -> int:
        """That the sliding layers hold."""

    def cut(self, length: int) -> bool: ...

    def save(self) -> Any: ...

    def restore(self, snapshot: Any) -> None: ...


class History:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.clear()

    def clear(self) -> None:
        self._cache.cut(0)
        self._tokens: list[int] = []
        self._latest: tuple[int, Any] = 0, None
        """After how many tokens the recurrent state was last copied, and that copy."""
        self._undoable, self._was_plain = 0, False

    def usable(self, shared: int) -> int:
        """How many of the first `shared` tokens can be kept."""
        shared = (cache := self._cache).whole(shared)
        surplus = len(self._tokens) - shared
        if cache.recurrent:
            direct = surplus <= self._undoable
        else:
            direct = not (surplus and cache.window) or cache.first_position() <= max(0, shared - cache.window + 1)
        return shared if direct else self._copied_by(shared)

    def advance(self, shared: int, new: Sequence[int], last: int, guesses: int) -> None:
        """Hold the first `shared` tokens and then the new ones. So many of the last get logits, or are guesses."""
        wanted = [*self._tokens[:shared], *new]
        try:
            self._go_back(self._cache.whole(shared))
            if last:
                self._prepare(wanted, len(wanted) - last, len(wanted) - guesses)
            self._run(wanted, last)
            self._was_plain = bool(last) and not guesses
        except Exception:
            self.clear()  # Some layers may have gone on, and others not.
            raise

    def restore(self, length: int, snapshot: Any) -> None:
        """Of the layers that forget, as they were after so many tokens. If the others cannot follow, none is kept."""
        if self._cache.whole(length) < length:
            self.clear()
            return
        self._cache.restore(snapshot)
        self._cache.cut(length)
        self._tokens[length:], self._undoable = [], 0
        self._latest = (length, snapshot) if self._cache.recurrent else (0, None)

    def _copied_by(self, length: int) -> int:
        copied = self._latest[0]
        return copied if copied <= length and self._cache.whole(copied) == copied else 0

    def _go_back(self, length: int) -> None:
        if length == len(self._tokens):
            return
        if self.usable(length) == length and self._cache.cut(length):
            self._tokens[length:], self._undoable = [], 0
            self._latest = self._latest if self._copied_by(length) else (0, None)
        elif self._copied_by(length):
            self.restore(*self._latest)
        else:
            self.clear()

    def _prepare(self, wanted: list[int], first_output: int, text_length: int) -> None:
        """Leave one pass to do, whose guesses can be taken back."""
        cache, guessing = self._cache, len(wanted) > text_length
        long = len(self._tokens) + cache.next_pass(wanted[len(self._tokens) :], len(self._tokens)) < len(wanted)
        if long or (cache.recurrent and guessing and first_output - len(self._tokens) > _BACKLOG):
            self._run(wanted[: min(first_output, text_length)])
        length = len(self._tokens)
        if not cache.recurrent or length > text_length or not (gap := length - self._copied_by(length)):
            return
        undoable = length < text_length and len(wanted) - length <= cache.undo + 1
        # The first plain pass after others may only be timed, and is then made again with guesses.
        if (not undoable) if guessing else (gap >= _STALE or not self._was_plain):
            self._latest = length, cache.save()

    def _run(self, wanted: list[int], last: int = 0) -> None:
        while rest := wanted[len(self._tokens) :]:
            new = rest[: self._cache.next_pass(rest, len(self._tokens))]
            self._cache.run(new, len(self._tokens), last)
            self._tokens += new
            self._undoable = len(new) - 1 if len(new) <= self._cache.undo + 1 else 0
