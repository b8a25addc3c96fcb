"""What the round needs from a drafter. All token ids are the target's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from draftlight.decoding.pacing import Pacer
from draftlight.runners.sampling import SampledToken, SamplingParams
from draftlight.trace.events import Progress, Source
from draftlight.trace.settings import Settings

Path = tuple[int, ...]
"""The guesses that lead from the text to a place in a draft."""


@dataclass(slots=True)
class Candidate:
    """A guess, with the evidence from which its chance of acceptance is learned."""

    token_id: int
    source: Source
    chance: float
    """If the walk comes to its place."""
    evidence: tuple[float, ...] = ()
    sampled: SampledToken | None = None
    """A model's own view of the place. Only such a guess has a confidence for the threshold to judge."""
    rival: "Candidate | None" = None
    """What the cheaper drafters had guessed."""
    drafter: str | None = None
    """As in `Proposal`."""


Places = Mapping[Path, Candidate | None]
"""Where guesses are wanted, each with the best guess of the other drafters so far."""


class Guesser(Protocol):
    """The part of a drafter that a draft is made with."""

    free: bool
    """A guess takes no pass of a model, so it is always asked for."""
    branches: bool
    """It guesses for several places at about the cost of one. Otherwise it is asked for one of each level."""

    def guess(self, text: list[int], places: Places, params: SamplingParams, position: int) -> list[Candidate | None]:
        """A first choice for each place. `position` is that of the token after `text`, in the reply."""

    def alternatives(self, first: Candidate) -> Iterator[Candidate]:
        """Its next choices for the same place, best first."""
        return iter(())


class Drafter(Guesser, Protocol):
    def is_on(self, settings: Settings) -> bool: ...

    def cannot_follow(self, text: list[int]) -> str | None:
        """Why it can guess no more after this text, if so."""

    def unread(self, text: list[int]) -> int:
        """How many tokens it has to read before it can guess."""

    def must_look(self, text: list[int]) -> bool:
        """Among those is a picture for which it has to run its vision tower."""
        return False

    def prefill(self, text: list[int], cancel: Event) -> Iterator[Progress]: ...

    def follow(self, text: list[int], position: int, params: SamplingParams, pacer: Pacer) -> None:
        """Before each round that it takes part in."""
        return

    def limit_depth(self, depth: int | None) -> None:
        """The next round takes at most so many guesses in a row. None leaves that to pacing."""
        return

    def overlooks(self, token: int) -> bool:
        """It could not have guessed this token in the last round, as its head was short of it."""
        return False

    def learn(self, guesses: Sequence[Candidate | None], text: list[int], added: int) -> None:
        """A round has added so many tokens to the text. `guesses` are this drafter's for them, checked or not."""

    def reset_cache(self) -> None: ...

    def close(self) -> None: ...
