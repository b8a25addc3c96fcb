"""What the round needs from a drafter. All token ids are the target's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from draftlight.runners.sampling import Pick, Rule
from draftlight.trace.events import Progress, Source
from draftlight.trace.settings import Settings


@dataclass(slots=True)
class Candidate:
    """A guess, with the evidence from which its chance of acceptance is learned."""

    token_id: int
    source: Source
    chance: float
    evidence: tuple[float, ...] = ()
    pick: Pick | None = None
    """A model's own view. Only such a guess has a confidence for the threshold to judge."""


class Guesser(Protocol):
    """The part of a drafter that a draft is made with."""

    free: bool
    """A guess takes no pass of a model, so it is always asked for."""

    def guess(self, text: list[int], rule: Rule, position: int, rival: Candidate | None) -> Candidate | None:
        """The token that follows `text`, at that place of the reply. `rival` is the best guess of the others so far."""


class Drafter(Guesser, Protocol):
    def is_on(self, settings: Settings) -> bool: ...

    def cannot_follow(self, text: list[int]) -> str | None:
        """Why it can guess no more after this text, if so."""

    def unread(self, text: list[int]) -> int:
        """How many tokens it has to read before it can guess."""

    def read(self, text: list[int], cancel: Event) -> Iterator[Progress]: ...

    def learn(self, guesses: Sequence[Candidate | None], text: list[int], added: int) -> None:
        """A round has added so many tokens to the text. `guesses` are this drafter's for them, checked or not."""

    def forget(self) -> None: ...

    def close(self) -> None: ...
