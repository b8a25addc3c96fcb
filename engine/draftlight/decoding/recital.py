"""A paragraph that a model is asked to repeat. One that was read rightly predicts nearly all of the second copy."""

from threading import Event
from typing import NamedTuple

from draftlight.chat.prompt import Prompter
from draftlight.decoding.prefill import prefill
from draftlight.runners.prompt_cache import PromptCache
from draftlight.runners.protocol import Runner
from draftlight.system.errors import check_cancel

_PARAGRAPH = (
    "On Tuesday the baker sold 47 green umbrellas to a quiet pilot, who paid with onions. Later a wooden fox "
    "crossed platform 92, singing about cold volcanoes and his sister's broken ladder. Nobody painted the seventh "
    "engine, so the library swam north."
)
"""Little of it can be guessed without looking back."""
_SCORED = 40
"""Tokens at its end. Before them, a model may still wish to begin in its own way."""


class Recital(NamedTuple):
    tokens: list[int]

    @classmethod
    def of(cls, prompter: Prompter) -> "Recital":
        """As a chat, since a model that was tuned for chat can be lost in plain text."""
        request = [{"role": "user", "content": f"Repeat this text exactly:\n\n{_PARAGRAPH}"}]
        return cls(prompter.encode(request, thinking=False).ids + prompter.encode_text(_PARAGRAPH))

    def fits(self, runner: Runner) -> bool:
        return len(self.tokens) <= runner.context and max(self.tokens) < runner.vocab_size

    def share(self, runner: Runner, cancel: Event | None = None) -> float:
        """Of the second copy's tokens, that are the model's first choice. Its cache is empty afterwards."""
        list(prefill(PromptCache(runner), self.tokens[: -_SCORED - 1], cancel or Event()))
        check_cancel(cancel)
        samples = runner.logits(self.tokens[:-1], _SCORED).argmax(1)
        runner.reset_cache()
        return float((samples == self.tokens[-_SCORED:]).mean())
