"""Guesses from a small model with the target's tokenizer."""

import math
from collections.abc import Iterator, Sequence
from threading import Event

from draftlight.decoding.drafters.protocol import Candidate
from draftlight.decoding.estimates import Calibration
from draftlight.decoding.prefill import prefill
from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Pick, Rule
from draftlight.runners.tree import NO_GUESSES, ROOT
from draftlight.trace.events import Progress, Source
from draftlight.trace.settings import Settings

_PRIOR = (-1.1, 0.5, 1.2, 0.7, -0.3)
"""Starting weights of the evidence, fitted to SmolLM2's replies in chat."""


class ModelDrafter:
    free = False

    def __init__(self, runner: Runner, target_vocab_size: int) -> None:
        self.runner = runner
        self._narrower = runner.vocab_size < target_vocab_size
        self._calibration = Calibration(_PRIOR)

    def is_on(self, settings: Settings) -> bool:
        return True

    def cannot_follow(self, text: list[int]) -> str | None:
        if len(self.own_tokens(text)) < self.runner.context:
            return None
        return f"The draft model's context of {self.runner.context:,} tokens is full, so the target goes on without it."

    def unread(self, text: list[int]) -> int:
        own = self.own_tokens(text)
        return len(own) - self.runner.cached(own)

    def read(self, text: list[int], cancel: Event) -> Iterator[Progress]:
        return prefill(self.runner, self.own_tokens(text)[:-1], "The draft is reading the prompt", cancel)

    def guess(self, text: list[int], rule: Rule, position: int, rival: Candidate | None) -> Candidate | None:
        if (pick := self._pick(text, rule, position)) is None:
            return None
        confidence, support = min(pick.confidence, 0.995), rival.chance if rival else 0.0
        for_and_against = (support, 0.0) if rival and rival.token_id == pick.token_id else (0.0, support)
        evidence = (1.0, math.log(confidence / (1 - confidence)), math.sqrt(min(pick.margin, 9.0)), *for_and_against)
        return Candidate(pick.token_id, Source.MODEL, self._calibration.chance(evidence), evidence, pick)

    def learn(self, guesses: Sequence[Candidate | None], text: list[int], added: int) -> None:
        for guess, token in zip(guesses, text[-added:], strict=False):
            if guess:
                self._calibration.observe(guess.evidence, guess.token_id == token)

    def forget(self) -> None:
        self.runner.forget()

    def close(self) -> None:
        self.runner.close()

    def own_tokens(self, text: list[int]) -> list[int]:
        """The text as the draft model reads it."""
        if self._narrower and max(text) >= self.runner.vocab_size:
            # Any stand-in will do for an id that the draft lacks: it can only make a guess worse.
            return [token if token < self.runner.vocab_size else 0 for token in text]
        return text

    def _pick(self, text: list[int], rule: Rule, position: int) -> Pick | None:
        if len(text) > self.runner.context:
            return None
        return self.runner.score(self.own_tokens(text), NO_GUESSES, rule, position).pick(ROOT)
