"""Guesses from a small model with the target's tokenizer."""

from collections.abc import Sequence

from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Pick, Rule


class ModelDrafter:
    def __init__(self, runner: Runner, target_vocab_size: int) -> None:
        self.runner = runner
        self._narrower = runner.vocab_size < target_vocab_size

    def own_tokens(self, tokens: Sequence[int]) -> list[int]:
        if self._narrower and max(tokens) >= self.runner.vocab_size:
            # Any stand-in will do for an id that the draft lacks: it can only make a guess worse.
            return [token if token < self.runner.vocab_size else 0 for token in tokens]
        return list(tokens)

    def guess(self, tokens: Sequence[int], rule: Rule, position: int) -> Pick | None:
        if len(tokens) > self.runner.context:
            return None
        return self.runner.score(self.own_tokens(tokens), 1).pick(0, rule, tokens, position)
