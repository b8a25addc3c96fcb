"""The one rule that picks a token, for greedy and sampled text, target and draft.

The token at reply position i is the argmax of the filtered, temperature-scaled logits plus Gumbel noise that depends
only on (seed, i, token id). That is an exact sample, and two models that use the same noise tend to agree.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from draftlight.runners.tree import Tree
from draftlight.system.errors import DraftlightError
from draftlight.trace.settings import Settings

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

CONFIDENCE_AMONG = 10
GREEDY_BELOW = 1e-6
WEIGHT_OF_BEST = 2**40
"""Top-p adds up whole numbers on this scale, so that its cut does not depend on the order or rounding of a sum."""
# SplitMix64's constants (Steele, Lea and Flood, 2014).
STRIDE, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1
_LUCKY = np.uint64(2**64 - 2**54)  # Below this hash, the noise is below `_USUAL_NOISE`.
_USUAL_NOISE, _LEAST_NOISE = 6.94, -3.62
NOT_FINITE = "The model gave scores that are not numbers. Its weights may be damaged: download it again."


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Applied in this order: penalty, temperature, top-k, top-p, min-p. Ties go to the lower token id."""

    seed: int = 0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    top_choices: int = 0
    drafting: bool = False
    """Also compute `Pick.confidence` and `Pick.margin`."""
    limit: int | None = None
    """Only ids below this may be picked: the other model of the pair, or the tokenizer, has no more."""

    @classmethod
    def of(cls, settings: Settings, *, drafting: bool = False, limit: int | None = None) -> Self:
        return cls(
            seed=settings.seed or 0,
            temperature=settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p,
            min_p=settings.min_p,
            repetition_penalty=settings.repetition_penalty,
            top_choices=settings.top_choices,
            drafting=drafting,
            limit=limit,
        )

    @property
    def greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW


class Pick(NamedTuple):
    token_id: int
    logprob: float
    guess_probability: float = 0.0
    top_choices: tuple[tuple[int, float], ...] = ()
    """(token id, probability), likeliest first."""
    confidence: float = 0.0
    """The top probability among the ten best tokens, before temperature and noise."""
    margin: float = 0.0
    """How far the token's logit led the runner-up's, noise included: it would take that much to change the pick."""


def position_key(seed: int, position: int) -> int:
    """The 64 bits from which all noise at one reply position follows."""
    return _mix(_mix(seed + STRIDE) + STRIDE * (position + 1))


def _mix(value: int) -> int:
    value &= _MASK
    value = (value ^ value >> 30) * MIX_1 & _MASK
    value = (value ^ value >> 27) * MIX_2 & _MASK
    return value ^ value >> 31


def _hashes(key: int, ids: Ids) -> NDArray[np.uint64]:
    value = ids.view(np.uint64) * np.uint64(STRIDE)
    value += np.uint64(key)
    value ^= value >> np.uint64(30)
    value *= np.uint64(MIX_1)
    value ^= value >> np.uint64(27)
    value *= np.uint64(MIX_2)
    return value


def noise(key: int, ids: Ids) -> NDArray[np.float64]:
    """Standard Gumbel noise for each token id."""
    uniform = ((_hashes(key, ids) >> np.uint64(12)) + 0.5) * 2.0**-52  # Never 0 or 1, so the noise is finite.
    result: NDArray[np.float64] = -np.log(-np.log(uniform))
    return result


class HostScores(NamedTuple):
    """A pass's logits in main memory: a row for the text, then one for each node. A row is picked from when asked."""

    logits: Floats
    text: list[int]
    tree: Tree
    rule: Rule
    position: int

    def pick(self, node: int) -> Pick:
        path, children = self.tree.path(node), self.tree.children(node)
        guess = self.tree.tokens[children[0]] if children else None
        return pick(self.logits[node + 1], self.rule, chain(self.text, path), self.position + len(path), guess)


def pick(logits: Floats, rule: Rule, before: Iterable[int], position: int, guess: int | None = None) -> Pick:
    """The token for reply position `position`, which follows the tokens `before`. `pick.cu` computes the same."""
    logits = logits[: rule.limit]
    ids = _all_ids(len(logits))
    if rule.repetition_penalty != 1:
        logits = _penalise(logits, before, rule.repetition_penalty)
    best = int(logits.argmax())
    if not math.isfinite(logits[best]):
        raise DraftlightError(NOT_FINITE)
    scaled = logits - logits[best]
    confidence = margin = 0.0
    if rule.drafting:
        leaders = scaled[_largest(scaled, CONFIDENCE_AMONG)]
        confidence = 1 / float(np.exp(leaders).sum())
        margin = -float(leaders[1]) if len(leaders) > 1 else math.inf
    if not rule.greedy:
        scaled, ids = _filter(scaled * np.float32(1 / rule.temperature), ids, rule)
        best, lead = _noisy_argmax(scaled, ids, position_key(rule.seed, position))
        margin = lead * rule.temperature
    log_total = math.log(np.exp(scaled).sum())

    def probability(column: int) -> float:
        return math.exp(float(scaled[column]) - log_total)

    column = len(ids) if guess is None else int(ids.searchsorted(guess))
    likeliest = _largest(scaled, rule.top_choices).tolist() if rule.top_choices else []
    return Pick(
        int(ids[best]),
        float(scaled[best]) - log_total,
        probability(column) if column < len(ids) and ids[column] == guess else 0.0,
        tuple((int(ids[column]), probability(column)) for column in likeliest),
        confidence,
        margin,
    )


_IDS = np.arange(2**18, dtype=np.int64)


def _all_ids(count: int) -> Ids:
    return _IDS[:count] if count <= len(_IDS) else np.arange(count, dtype=np.int64)


def _penalise(logits: Floats, before: Iterable[int], penalty: float) -> Floats:
    columns = np.fromiter(set(before), np.int64)
    columns = columns[columns < len(logits)]
    logits = logits.copy()
    values = logits[columns]
    logits[columns] = np.where(values > 0, values / np.float32(penalty), values * np.float32(penalty))
    return logits


def _largest(scaled: Floats, count: int) -> Ids:
    """The columns of the `count` largest values, largest first. The maximum is 0."""
    # Few tokens come near the best one, and a comparison costs far less than a partition of them all.
    for floor in (-8.0, -16.0, -32.0, -math.inf):
        columns = np.flatnonzero(scaled >= floor)
        if len(columns) >= count:
            break
    if len(columns) > 8 * count:
        values = scaled[columns]
        columns = columns[values >= np.partition(values, -count)[-count]]
    return columns[np.argsort(-scaled[columns], kind="stable")[:count]]


def _filter(scaled: Floats, ids: Ids, rule: Rule) -> tuple[Floats, Ids]:
    if 0 < rule.top_k < len(ids):
        kept = np.sort(_largest(scaled, rule.top_k))
        scaled, ids = scaled[kept], ids[kept]
    if rule.top_p < 1:
        weights = (np.exp(scaled) * np.float32(WEIGHT_OF_BEST)).astype(np.int64)
        total = int(weights.sum())
        # Together, the tokens below this weight hold less than the share that top-p cuts off.
        near = np.flatnonzero(weights >= int((1 - rule.top_p) * total / len(ids) * 0.999))
        near = near[np.argsort(-scaled[near], kind="stable")]
        count = int(np.cumsum(weights[near]).searchsorted(rule.top_p * total)) + 1
        kept = np.sort(near[:count])
        scaled, ids = scaled[kept], ids[kept]
    if rule.min_p > 0:
        kept = np.flatnonzero(scaled >= math.log(rule.min_p))
        scaled, ids = scaled[kept], ids[kept]
    return scaled, ids


@lru_cache(maxsize=64)
def _lucky_among_all(key: int, count: int) -> Ids:
    """Cached, because the draft asks for a position, often more than once, before the target does."""
    return np.flatnonzero(_hashes(key, _all_ids(count)) >= _LUCKY)


def _noisy_argmax(scaled: Floats, ids: Ids, key: int) -> tuple[int, float]:
    """The winning column, and its lead over the next."""
    # The best logit scores at least `_LEAST_NOISE`, so a token far below it wins only with a lucky hash.
    possible = scaled >= _LEAST_NOISE - _USUAL_NOISE
    possible[_lucky_among_all(key, len(ids)) if ids[-1] == len(ids) - 1 else _hashes(key, ids) >= _LUCKY] = True
    columns = np.flatnonzero(possible)
    scores = scaled[columns] + noise(key, ids[columns])
    winner = int(scores.argmax())
    top, scores[winner] = float(scores[winner]), -math.inf
    return int(columns[winner]), top - float(scores.max())
