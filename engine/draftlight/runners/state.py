"""What a runner can save and restore. `prompt_cache` decides when.

Tokens are only ever compared for equality, so the rows of a picture stand among them as numbers from its hash.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from draftlight.runners.protocol import Runner, shared_prefix
from draftlight.system.errors import DraftlightError

Part = NDArray[np.uint8]
PAGE = 128
"""The tokens of a part, where a runner is `paged`."""


class LostStateError(DraftlightError):
    """A saved state is damaged or gone. Its tokens can still be read again."""


@dataclass(frozen=True)
class Blob:
    """Bytes in a layout that only their runner knows."""

    nbytes: int
    parts: Callable[[], Iterable[Part]]
    """Each part is valid until the next is asked for."""
    native: Any = None
    """The same in a form that its runner restores faster."""

    @classmethod
    def of(cls, parts: list[Part]) -> Self:
        return cls(sum(part.nbytes for part in parts), lambda: parts)

    def copy(self) -> Self:
        return self.of([part.copy() for part in self.parts()])


class Snapshot(NamedTuple):
    """A copy of the sliding and recurrent layers. With it, a runner can go on after `floor` or more of its tokens."""

    tokens: list[int]
    floor: int
    data: Blob
    settled: int = 0
    """How many of the tokens a tuned runner's recurrent states have taken in."""

    def usable(self, tokens: Sequence[int]) -> int:
        return shared if (shared := shared_prefix(self.tokens, tokens)) >= self.floor else 0


class State(NamedTuple):
    """All that a runner has cached of one text."""

    tokens: list[int]
    kv: Blob
    snapshots: list[Snapshot] | None
    """None if the runner needs none."""

    @property
    def nbytes(self) -> int:
        return self.kv.nbytes + sum(one.data.nbytes for one in self.snapshots or ())

    def usable(self, tokens: Sequence[int]) -> int:
        """How many of these tokens need not be computed once it is restored."""
        shared = shared_prefix(self.tokens, tokens)
        return shared if self.snapshots is None else reach(self.snapshots, tokens[:shared])


def reach(snapshots: Iterable[Snapshot], tokens: Sequence[int]) -> int:
    """How many of the tokens the best of these snapshots covers."""
    return max((one.usable(tokens) for one in snapshots), default=0)


@runtime_checkable
class Stateful(Runner, Protocol):
    lookback: int
    """How far before its end the floor of a snapshot lies at least, if it follows a prefill."""
    paged: bool
    """Its keys and values come in pages, so a longer text has the same first parts, and a prefix needs only those."""

    @property
    def state_format(self) -> str:
        """Names all that the bytes of a state depend on, but for Draftlight's code. Empty if it cannot save one."""

    @property
    def growth(self) -> int:
        """The bytes of main memory that it takes for each further token. 0 if it took its whole context at load."""

    @property
    def needs_snapshots(self) -> bool:
        """It has sliding or recurrent layers that cannot go far back by themselves."""

    @property
    def tokens(self) -> Sequence[int]:
        """Those whose keys and values it has, in the layers that keep every token."""

    def hold(self, tokens: Sequence[int]) -> None:
        """Leave exactly these tokens in the cache."""

    def snapshot(self) -> Snapshot:
        """After `hold`. Like `save_kv`, it gives nothing that is left over from another text."""

    def restore(self, length: int, snapshot: Snapshot) -> None:
        """Go back to the first `length` tokens."""

    def save_kv(self, lasting: bool) -> Blob:
        """After `hold`. Unless `lasting`, it copies nothing yet, and is valid only until the cache changes.

        For a lasting one the runner may give its own memory away, and is then empty.
        """

    def load_kv(self, state: State, length: int, spent: bool) -> None:
        """Take in at least `length` of the state's tokens. `restore` or `hold` follows. It may keep a `spent` state."""
