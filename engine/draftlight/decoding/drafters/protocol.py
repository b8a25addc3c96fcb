"""What a drafter gives, and what the round needs from one that uses a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Pick, Rule
from draftlight.trace.events import Source


@dataclass(slots=True)
class Candidate:
    """A guess, with the evidence from which its chance of acceptance is learned."""

    token_id: int
    source: Source
    chance: float
    evidence: tuple[float, ...]
    pick: Pick | None = None
    """The draft model's own view, in the target's token ids."""


class Drafter(Protocol):
    """Guesses one token at a time. All token ids are the target's."""

    runner: Runner

    def own_tokens(self, tokens: Sequence[int]) -> list[int]:
        """The text as the draft model reads it."""

    def guess(self, tokens: Sequence[int], rule: Rule, position: int) -> Pick | None:
        """The token for reply position `position`, or None if there is no guess."""
