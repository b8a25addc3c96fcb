"""The one rule that picks a token, for greedy and sampled text, target and draft.

The token at reply position i is the argmax of the filtered, temperature-scaled logits plus Gumbel noise that depends
only on (seed, i, token id). That is an exact sample, and two models that use the same noise tend to agree.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from draftlight.runners.tree import Tree
from draftlight.system.errors import DraftlightError
from draftlight.trace.settings import MAX_WIDTH, Settings

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

CONFIDENCE_AMONG = 10
GREEDY_BELOW = 1e-6
WEIGHT_OF_BEST = 2**40
"""Top-p adds up whole numbers on this scale, so that its cut does not depend on the order or rounding of a sum."""
_SUPPRESSING = -1e6  # A bias that leaves a token no chance, unless a constraint allows no other.
# SplitMix64's constants (Steele, Lea and Flood, 2014).
STRIDE, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1
_LEAST_FLOAT = float(np.finfo(np.float32).min)
_LUCKY = np.uint64(2**64 - 2**54)  # Below this hash, the noise is below `_USUAL_NOISE`.
_USUAL_NOISE, _LEAST_NOISE = 6.94, -3.62
NOT_FINITE = "The model gave scores that are not numbers. Its weights may be damaged: download it again."
NOTHING_ALLOWED = "The required format allows none of the model's tokens at this point of the reply."


class Constraint(Protocol):
    """What a reply may say. Like a runner, it is given the whole reply, and finds for itself what it has seen."""

    def allowed(self, reply: Sequence[int]) -> NDArray[np.uint32] | None:
        """The tokens that may come next, a bit for each, lowest first. None allows all."""

    def forced(self, reply: Sequence[int]) -> int | None:
        """The likely next token, if only one text can come next."""


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """Applied in this order: repetition, presence and frequency penalties, bias, constraint, temperature, top-k,
    top-p, min-p. Ties go to the lower token id.
    """

    seed: int = 0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()
    constraint: Constraint | None = None
    top_choices: int = 0
    drafting: bool = False
    """Also compute `SampledToken.confidence` and `SampledToken.runners_up`."""
    limit: int | None = None
    """Only ids below this may be picked: the other model of the pair, or the tokenizer, has no more."""

    @classmethod
    def of(
        cls,
        settings: Settings,
        constraint: Constraint | None = None,
        *,
        drafting: bool = False,
        limit: int | None = None,
        suppressed: Iterable[int] = (),
    ) -> Self:
        return cls(
            seed=settings.seed or 0,
            temperature=settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p,
            min_p=settings.min_p,
            repetition_penalty=settings.repetition_penalty,
            presence_penalty=settings.presence_penalty,
            frequency_penalty=settings.frequency_penalty,
            logit_bias=tuple((dict(settings.logit_bias) | dict.fromkeys(suppressed, _SUPPRESSING)).items()),
            constraint=constraint,
            top_choices=settings.top_choices,
            drafting=drafting,
            limit=limit,
        )

    @property
    def greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW

    @property
    def penalises(self) -> bool:
        return bool(self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty)

    @property
    def adjusts(self) -> bool:
        """There is a step before the temperature."""
        return self.penalises or bool(self.logit_bias) or self.constraint is not None

    def allowed(self, reply: Sequence[int], vocab_size: int) -> NDArray[np.uint32] | None:
        """The constraint's mask, with no words past the vocabulary. Tokens past its end are ruled out."""
        if self.constraint is None or (words := self.constraint.allowed(reply)) is None:
            return None
        whole, rest = divmod(min(vocab_size, self.limit or vocab_size), 32)
        words = words[: whole + bool(rest)]
        if self.drafting and not (words[:whole].any() or (words[whole:] & 2**rest - 1).any()):
            return None  # The draft lacks every allowed token. Its guess will be wrong, which is no error.
        return words


class RunnerUp(NamedTuple):
    token_id: int
    logprob: float
    gap: float
    """How far its logit lay behind the pick's, noise included: it would take that much to change the pick."""


class SampledToken(NamedTuple):
    token_id: int
    logprob: float
    guess_probabilities: tuple[float, ...] = ()
    """Of the node's children."""
    top_choices: tuple[tuple[int, float], ...] = ()
    """(token id, probability), likeliest first."""
    confidence: float = 0.0
    """The top probability among the ten best tokens, before temperature and noise."""
    runners_up: tuple[RunnerUp, ...] = ()
    """The next best under the same noise, best first: `MAX_WIDTH - 1` at most."""

    @property
    def margin(self) -> float:
        return self.runners_up[0].gap if self.runners_up else math.inf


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


class Scored(NamedTuple):
    """The tokens that a short head has scored."""

    ids: Ids
    """Ascending."""
    columns: Ids
    """Where each one's logit lies."""

    def spread(self, logits: Floats, vocab_size: int) -> Floats:
        """With a column for every token."""
        whole = np.full((*logits.shape[:-1], vocab_size), -np.inf, np.float32)
        whole[..., self.ids] = logits[..., self.columns]
        return whole


class HostScores(NamedTuple):
    """A pass's logits in main memory: the last row is the last node's. A row is picked from when asked."""

    logits: Floats
    text: list[int]
    tree: Tree
    params: SamplingParams
    position: int
    scored: Scored | None = None

    def sample(self, node: int) -> SampledToken:
        tree = self.tree
        path, guesses = tree.path(node), [tree.tokens[child] for child in tree.children(node)]
        row = self.logits[node - len(tree.tokens)]
        return pick(row, self.params, self.text + path, self.position + len(path), guesses, self.scored)


def pick(
    logits: Floats,
    params: SamplingParams,
    before: Sequence[int],
    position: int,
    guesses: Sequence[int] = (),
    scored: Scored | None = None,
) -> SampledToken:
    """The token for reply position `position`, which follows the tokens `before`. `pick.cu` computes the same."""
    if scored is None:
        logits = adjusted(logits[: params.limit], params, before, position)
        ids = _all_ids(len(logits))
    else:
        ids = scored.ids[: None if params.limit is None else scored.ids.searchsorted(params.limit)]
        if params.adjusts:
            logits = adjusted(scored.spread(logits, len(logits))[: params.limit], params, before, position)[ids]
        else:
            logits = logits[scored.columns[: len(ids)]]
    if not math.isfinite(logits[best := int(logits.argmax())]):
        raise no_pick(params, float(logits[best]))
    scaled, confidence = logits - logits[best], 0.0
    ranked, scores = [best], [0.0]
    if params.drafting:
        leaders = _largest(scaled, CONFIDENCE_AMONG)
        confidence = 1 / float(np.exp(scaled[leaders]).sum())
        ranked, scores = leaders[:MAX_WIDTH].tolist(), scaled[leaders].tolist()
    if not params.greedy:
        scaled, ids = _filter(scaled * np.float32(1 / params.temperature), ids, params)
        ranked, scores = _noisy_best(
            scaled, ids, position_key(params.seed, position), MAX_WIDTH if params.drafting else 1
        )
    log_total, unit = math.log(np.exp(scaled).sum()), 1.0 if params.greedy else params.temperature

    def logprob(column: int) -> float:
        return float(scaled[column]) - log_total

    def probability(token: int) -> float:
        column = int(ids.searchsorted(token))
        return math.exp(logprob(column)) if column < len(ids) and ids[column] == token else 0.0

    likeliest = _largest(scaled, params.top_choices).tolist() if params.top_choices else []
    return SampledToken(
        int(ids[ranked[0]]),
        logprob(ranked[0]),
        tuple(map(probability, guesses)),
        tuple((int(ids[column]), math.exp(logprob(column))) for column in likeliest),
        confidence,
        tuple(
            RunnerUp(int(ids[column]), logprob(column), (scores[0] - score) * unit)
            for column, score in zip(ranked[1:], scores[1:], strict=False)
        ),
    )


def no_pick(params: SamplingParams, best_logit: float) -> DraftlightError:
    return DraftlightError(NOTHING_ALLOWED if best_logit == -math.inf and params.constraint else NOT_FINITE)


_IDS = np.arange(2**18, dtype=np.int64)


def _all_ids(count: int) -> Ids:
    return _IDS[:count] if count <= len(_IDS) else np.arange(count, dtype=np.int64)


def adjusted(logits: Floats, params: SamplingParams, before: Sequence[int], position: int) -> Floats:
    """The steps before the temperature. The reply is the last `position` tokens of `before`. See also `adjust.cu`."""
    if not params.adjusts:
        return logits
    logits, reply, size = logits.copy(), before[max(0, len(before) - position) :], len(logits)
    if (penalty := np.float32(params.repetition_penalty)) != 1:
        columns = np.fromiter((token for token in set(before) if 0 <= token < size), np.int64)
        logits[columns] = np.where(logits[columns] > 0, logits[columns] / penalty, logits[columns] * penalty)
    if params.presence_penalty or params.frequency_penalty:
        written = np.array([token for token in reply if 0 <= token < size], np.int64)
        columns, counts = np.unique(written, return_counts=True)
        logits[columns] -= np.float32(params.presence_penalty) + np.float32(params.frequency_penalty) * counts.astype(
            "f4"
        )
    for token, bias in params.logit_bias:
        if token < size:
            logits[token] += np.float32(bias)
    if (allowed := params.allowed(reply, size)) is not None:
        logits[np.unpackbits(allowed.view(np.uint8), count=size, bitorder="little") == 0] = -np.inf
    return logits


def _largest(scaled: NDArray[np.floating], count: int) -> Ids:
    """The columns of the `count` largest finite values, largest first. The maximum is 0."""
    # Few tokens come near the best one, and a comparison costs far less than a partition of them all.
    for floor in (-8.0, -16.0, -32.0, _LEAST_FLOAT):
        columns = np.flatnonzero(scaled >= floor)
        if len(columns) >= count:
            break
    if len(columns) > 8 * count:
        values = scaled[columns]
        columns = columns[values >= np.partition(values, -count)[-count]]
    return columns[np.argsort(-scaled[columns], kind="stable")[:count]]


def _filter(scaled: Floats, ids: Ids, params: SamplingParams) -> tuple[Floats, Ids]:
    if 0 < params.top_k < len(ids):
        kept = np.sort(_largest(scaled, params.top_k))
        scaled, ids = scaled[kept], ids[kept]
    if params.top_p < 1:
        weights = (np.exp(scaled) * np.float32(WEIGHT_OF_BEST)).astype(np.int64)
        total = int(weights.sum())
        # Together, the tokens below this weight hold less than the share that top-p cuts off.
        near = np.flatnonzero(weights >= int((1 - params.top_p) * total / len(ids) * 0.999))
        near = near[np.argsort(-scaled[near], kind="stable")]
        count = int(np.cumsum(weights[near]).searchsorted(params.top_p * total)) + 1
        kept = np.sort(near[:count])
        scaled, ids = scaled[kept], ids[kept]
    if params.min_p > 0:
        kept = np.flatnonzero(scaled >= math.log(params.min_p))
        scaled, ids = scaled[kept], ids[kept]
    return scaled, ids


@lru_cache(maxsize=64)
def _lucky_among_all(key: int, count: int) -> Ids:
    """Cached, because the draft asks for a position, often more than once, before the target does."""
    return np.flatnonzero(_hashes(key, _all_ids(count)) >= _LUCKY)


def _noisy_best(scaled: Floats, ids: Ids, key: int, count: int) -> tuple[list[int], list[float]]:
    """The winning column and the next best among those that could have won, with their scores."""
    # The best logit scores at least `_LEAST_NOISE`, so a token far below it wins only with a lucky hash.
    possible = scaled >= _LEAST_NOISE - _USUAL_NOISE
    possible[_lucky_among_all(key, len(ids)) if ids[-1] == len(ids) - 1 else _hashes(key, ids) >= _LUCKY] = True
    columns = np.flatnonzero(possible)
    scores = scaled[columns] + noise(key, ids[columns])
    order = _largest(scores - scores.max(), count) if count > 1 else scores.argmax(0, keepdims=True)
    return columns[order].tolist(), scores[order].tolist()
