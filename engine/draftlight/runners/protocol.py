"""What the round needs from a runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from draftlight.runners.sampling import Pick, Rule
from draftlight.trace.events import Notice, OnProgress


@dataclass(frozen=True, kw_only=True)
class RunnerOptions:
    """Each runner's constructor takes a checkpoint and these."""

    context: int
    device: str | None = None
    """`cpu`, `mps`, `cuda` or `cuda:N`. None lets the runner choose."""
    threads: int | None = None
    drafting: bool = False
    """The model only guesses, so the runner may trade exactness for speed."""
    progress: OnProgress = lambda _: None
    cancel: Event | None = None


class Scores(Protocol):
    """The logits of a pass, wherever they lie. Row 0 is the earliest position."""

    def pick(self, row: int, rule: Rule, before: Sequence[int], position: int, guess: int | None = None) -> Pick:
        """Choose the token for reply position `position`, which follows the tokens `before`."""


class Runner(Protocol):
    """A pure function with a memory: it reuses the longest prefix that it has cached, and computes the rest.

    After any exception the cache is still right, if shorter.
    """

    name: str
    """`cpu`, `cuda` or `transformers`."""
    description: str
    """Device and number format, for the user."""
    vocab_size: int
    context: int
    chunk: int
    """How many prompt tokens to read between two checks for Stop."""
    notices: list[Notice]
    """What the user should know about how the runner started."""
    cannot_rewind: str | None
    """Why a rejected guess cannot be taken back cheaply, if so. Such a model decodes plain."""

    def cached(self, tokens: Sequence[int]) -> int:
        """How many of the first tokens need not be computed again."""

    def read(self, tokens: Sequence[int]) -> None:
        """Bring the cache up to these tokens, without computing logits."""

    def score(self, tokens: Sequence[int], last: int) -> Scores:
        """The scores of what follows each of the `last` final tokens, valid until the next call.

        Those tokens are computed even if they are cached.
        """

    def forget(self) -> None:
        """Empty the cache."""

    def close(self) -> None: ...


def shared_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """The number of leading tokens that two lists have in common."""
    low, high = 0, min(len(first), len(second))
    while low < high:  # Slices compare far faster than a loop over tokens.
        middle = (low + high + 1) // 2
        if list(first[low:middle]) == list(second[low:middle]):
            low = middle
        else:
            high = middle - 1
    return low
