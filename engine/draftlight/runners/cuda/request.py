"""All that changes from one pass to the next, in one buffer: a graph reads it there, and one small copy renews it."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch

from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.protocol import shared_prefix
from draftlight.runners.sampling import CONFIDENCE_AMONG, Rule

_PASS = struct.Struct(f"<q{WIDTHS[-1]}q")
_PICKS = struct.Struct("<QQd6i4f")
_SEEN_AT = _PASS.size + _PICKS.size
"""These make up the `Request` of pick.cu."""


class Picks(NamedTuple):
    """What to pick from the last rows of a pass, the first of which follows `text`."""

    text: list[int]
    rule: Rule
    position: int


class Request:
    def __init__(self, vocab_size: int, device: torch.device) -> None:
        self._vocab_size = vocab_size
        self._bytes = bytearray(_SEEN_AT + -(-vocab_size // 64) * 8)
        host = torch.frombuffer(self._bytes, dtype=torch.int64)
        self.buffer = torch.zeros_like(host, device=device)
        self.start, self.tokens = self.buffer[:1], self.buffer[1 : 1 + WIDTHS[-1]]
        self._whole, self._without_seen = ((self.buffer[:size], host[:size]) for size in (None, _SEEN_AT // 8))
        self._seen: list[int] = []
        self._first_places: dict[int, int] = {}

    def send(self, tokens: Sequence[int], start: int, last: int = 0, picks: Picks | None = None) -> None:
        """No real token sees the padding, and a later pass overwrites its keys."""
        _PASS.pack_into(self._bytes, 0, start, *tokens, *[tokens[-1]] * (WIDTHS[-1] - len(tokens)))
        text, rule, position = picks or ([], Rule(), 0)
        top_p, *rest = _numbers(rule, self._vocab_size)
        rows = (len(tokens) - last, last if picks else 0)
        _PICKS.pack_into(self._bytes, _PASS.size, rule.seed, position, top_p, *rows, *rest)
        if penalised := rule.repetition_penalty != 1:
            self._mark(text)
        there, here = self._whole if penalised else self._without_seen
        there.copy_(here, non_blocking=True)  # From memory that is not pinned, CUDA takes its copy before it returns.

    def _mark(self, text: list[int]) -> None:
        """Set the bits of just these tokens. Only the end of a text changes between two passes."""
        kept = shared_prefix(self._seen, text)
        for place, token in enumerate(self._seen[kept:], kept):
            if self._first_places.get(token) == place:
                del self._first_places[token]
                self._bytes[_SEEN_AT + token // 8] &= ~(1 << token % 8)
        for place, token in enumerate(text[kept:], kept):
            self._first_places.setdefault(token, place)
            self._bytes[_SEEN_AT + token // 8] |= 1 << token % 8
        self._seen[kept:] = text[kept:]


@functools.lru_cache(maxsize=8)
def _numbers(rule: Rule, vocab_size: int) -> tuple[float, ...]:
    limit = vocab_size if rule.limit is None else min(rule.limit, vocab_size)
    leaders = max(rule.top_choices, CONFIDENCE_AMONG if rule.drafting else 1)
    if rule.greedy:
        return 1.0, limit, 0, leaders, 1, 1.0, -math.inf, math.inf, rule.repetition_penalty
    top_k = rule.top_k if rule.top_k < limit else 0
    least_kept = math.log(rule.min_p) if rule.min_p else -math.inf
    # Together, the tokens below this hold less than the share that top-p cuts off.
    nucleus = math.log((1 - rule.top_p) / limit * 0.999) if rule.top_p < 1 else -math.inf
    least_listed = max(least_kept, nucleus) if not top_k and (rule.min_p or rule.top_p < 1) else math.inf
    return rule.top_p, limit, top_k, leaders, 0, 1 / rule.temperature, least_kept, least_listed, rule.repetition_penalty
