"""Chooses the rows of its head that a drafter scores. A token outside them cannot be guessed, and that is all.

The head has a few widths, each of which holds the narrower ones and every token of the chat. The replies show how often
each width would have missed a token, and the timings at load what it saves.
"""

from collections.abc import Callable, Sequence

import numpy as np

from draftlight.decoding.drafters.token_order import TokenOrder
from draftlight.decoding.pacing import Pacer
from draftlight.runners.protocol import HEAD_SHARES, ShortHeaded, shared_prefix
from draftlight.runners.sampling import Ids, SamplingParams

_MOST_MISSES = 0.035
"""The share of the text that a width may miss, whatever it saves. This also bounds the harm of a wrong timing."""
_MEMORY = 128
"""The share of misses is that of about so many tokens."""
_NARROWING = 1.25
"""A narrower head must be the better one even if it missed so many times as much. A change costs a copy."""
_ALLOWED = 256
"""Where a constraint allows few of the rows, so many of the tokens that it allows are added."""
_WHOLE = len(HEAD_SHARES)


class HeadRows:
    def __init__(self, runner: ShortHeaded, order: TokenOrder) -> None:
        self._runner, self._order = runner, order
        self._shares = np.array([*HEAD_SHARES, 1.0])
        self._sizes = [int(share * len(order)) for share in HEAD_SHARES]
        self._usable = [*(width for width, size in enumerate(self._sizes) if size <= runner.head_rows), _WHOLE]
        self._guess_passes = self._shares
        """What a guess costs at each width, in plain passes of the target."""
        self._width = _WHOLE
        self._ids: Ids | None = None
        """What the runner scores. None is every token."""
        self._misses = np.zeros(_WHOLE + 1)
        """For each width. They outlast a chat, as its user's language does."""
        self._text: list[int] = []
        self._rank([])

    @property
    def share(self) -> float:
        """Of the vocabulary, that is scored now."""
        return 1.0 if self._ids is None else len(self._ids) / len(self._order)

    def lacks(self, token: int) -> bool:
        return self._ids is not None and (token >= len(self._order) or bool(self._least_width[token] > self._width))

    def measure(self, guess_passes: Callable[[], float]) -> None:
        """Time a guess at the narrowest width and with the whole head, by turns. The narrowest stays in use."""
        times: dict[int, list[float]] = {_WHOLE: [], 0: []}
        for self._width in [*times] * 3:
            self._apply()
            times[self._width].append(guess_passes())
        self._guess_passes = np.interp(self._shares, self._shares[[0, _WHOLE]], [min(times[0]), min(times[_WHOLE])])

    def follow(self, text: list[int], position: int, params: SamplingParams, pacer: Pacer) -> None:
        """Before a round. The text has grown, or it is another. Its last `position` tokens are the reply.

        Only replies count for the misses: a prompt's names and instructions say little of the words to come.
        """
        same, before = shared_prefix(self._text, text), self._width
        counted = max(same, len(text) - position)
        if changed := same < len(self._text) or bool((self._order.weights(text) > self._weights).any()):
            self._rank(text)
        changed |= self._add(_words(text[0 if changed else same : counted]))
        self._count_misses(written := _words(text[counted:]))
        self._text = text[:]
        favoured = [token for token, bias in params.logit_bias if bias > 0 and token < len(self._order)]
        changed |= self._add(written + favoured)
        self._width = max(self._usable, key=lambda width: self._rate(width, before, pacer))
        if self._width != before or (changed and self._width != _WHOLE):
            self._apply()

    def admit(self, params: SamplingParams, reply: Sequence[int]) -> None:
        """Before a guess for the token after `reply`: see that the constraint leaves it a choice."""
        if self._ids is None or (words := params.allowed(reply, len(self._order))) is None:
            return
        allowed = np.unpackbits(words.view(np.uint8), count=len(self._order), bitorder="little").view(bool)
        if np.count_nonzero(allowed & (self._least_width <= self._width)) < _ALLOWED:
            ids = np.flatnonzero(allowed)
            if self._add(ids[np.argsort(self._keys[ids])[:_ALLOWED]]):
                self._apply()

    def _rank(self, text: list[int]) -> None:
        self._weights = self._order.weights(text)
        self._keys = self._order.keys(self._weights)
        self._least_width = np.full(len(self._order), _WHOLE, np.uint8)
        """For each token, the narrowest head that has it."""
        likeliest = np.argpartition(self._keys, self._sizes)
        for width in reversed(range(_WHOLE)):
            self._least_width[likeliest[: self._sizes[width]]] = width

    def _count_misses(self, tokens: list[int]) -> None:
        """A token is missed only once."""
        ids, firsts = np.unique(np.array(tokens, np.int64), return_index=True)
        weights = np.exp((firsts + 1 - len(tokens)) / _MEMORY) / _MEMORY
        missed = self._least_width[ids] > np.arange(_WHOLE + 1)[:, None]
        self._misses = self._misses * np.exp(-len(tokens) / _MEMORY) + missed @ weights
        self._misses = self._misses.clip(max=1.5 * _MOST_MISSES)  # So that a width soon returns with its language.

    def _add(self, ids: Ids | list[int]) -> bool:
        """To every width. Tells whether the present one lacked any."""
        changed = bool((self._least_width[ids] > self._width).any())
        self._least_width[ids] = 0
        return changed

    def _rate(self, width: int, now: int, pacer: Pacer) -> float:
        """Tokens a second at a width."""
        if (misses := self._misses[width] * (_NARROWING if width < now else 1)) > _MOST_MISSES:
            return 0.0
        seconds = self._guess_passes[width] * pacer.check_seconds(0)
        return pacer.best_tokens_per_second(pacer.model_acceptance * (1 - misses), seconds)

    def _apply(self) -> None:
        ids = np.flatnonzero(self._least_width <= self._width)
        self._ids = ids if self._width != _WHOLE and len(ids) <= self._runner.head_rows else None
        self._runner.score_only(self._ids)


def _words(tokens: list[int]) -> list[int]:
    """Without the rows of pictures."""
    return [token for token in tokens if token >= 0]
