"""Sampling from logits that lie on a GPU.

The device reduces every row of a pass to a shortlist, in a dozen or two launches that queue behind the pass itself, and
one copy of a few kilobytes brings them back. `HostScores` then applies the rule to the shortlist, so the rule exists
once. If a shortlist might lack a token that matters, as with a nearly flat distribution, the whole row is fetched.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from draftlight.runners.sampling import (
    CONFIDENCE_AMONG,
    MIX_1,
    MIX_2,
    STRIDE,
    Floats,
    HostScores,
    Pick,
    Rule,
    position_key,
)
from draftlight.runners.torch_memory import is_out_of_memory, release
from draftlight.system.errors import NotEnoughMemoryError

LIKELIEST = 256
LUCKIEST = 4
"""Tokens by logit plus noise. The device's noise is float32, so the host decides among a few."""
ROWS_AT_ONCE = 33


@dataclass(frozen=True)
class _Shortlist:
    rule: Rule
    position: int
    guess: int | None
    before: list[int] | None
    """Kept only under a penalty."""
    entries: Floats
    """[id, logit after the penalty, probability before the filters] by [likeliest in order, luckiest, guess]."""


class DeviceScores:
    """`logits` is [rows, vocabulary], and its last row follows the whole of `tokens`."""

    def __init__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        self.logits = logits
        self._guesses = list(tokens[len(tokens) - len(logits) + 1 :])
        self._shortlists: dict[int, _Shortlist] = {}

    def pick(self, row: int, rule: Rule, before: Sequence[int], position: int, guess: int | None = None) -> Pick:
        known = self._shortlists.get(row)
        if (
            known is None
            or (known.rule, known.position) != (rule, position)
            or guess not in (None, known.guess)
            or (known.before is not None and known.before != list(before))
        ):
            self._fetch(row, rule, before, position, guess)
        pick = _decide(self._shortlists[row].entries, rule, position, guess, self._width(rule))
        return pick or HostScores(self.logits[row : row + 1].cpu().float().numpy()).pick(
            0, rule, before, position, guess
        )

    def _width(self, rule: Rule) -> int:
        return self.logits.shape[1] if rule.limit is None else min(rule.limit, self.logits.shape[1])

    def _fetch(self, row: int, rule: Rule, before: Sequence[int], position: int, guess: int | None) -> None:
        """Also for the later rows, as they will be asked for if the guesses are accepted."""
        logits = self.logits[row : row + ROWS_AT_ONCE, : self._width(rule)]
        path = self._guesses[row : row + len(logits) - 1]
        guesses = [guess, *self._guesses[row + 1 :], None][: len(logits)]
        try:
            entries = _shortlist(logits.float(), rule, before, path, position, guesses).cpu().numpy()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            release(error)
            raise NotEnoughMemoryError(
                "The GPU ran out of memory while choosing a token. Close other programs that use it; a smaller context "
                "or a shorter draft would fit."
            ) from error
        for step, own in enumerate(entries):
            seen = None if rule.repetition_penalty == 1 else [*before, *path[:step]]
            self._shortlists[row + step] = _Shortlist(rule, position + step, guesses[step], seen, own)


def _shortlist(
    logits: Tensor, rule: Rule, before: Sequence[int], path: list[int], position: int, guesses: list[int | None]
) -> Tensor:
    rows, width = logits.shape
    if rule.repetition_penalty != 1:
        logits = _penalise(logits, before, path, rule.repetition_penalty)
    scaled = logits if rule.greedy else logits * (1 / rule.temperature)
    columns = [logits.topk(min(max(LIKELIEST, 2 * rule.top_k), width)).indices]
    if not rule.greedy and _unfiltered(rule, width):
        keys = _upload([[_signed(position_key(rule.seed, position + step))] for step in range(rows)], logits)
        columns.append((scaled + _noise(keys, width)).topk(min(LUCKIEST, width)).indices)
    columns.append(_upload([[guess if guess is not None and guess < width else 0] for guess in guesses], logits))
    ids = torch.cat(columns, 1)
    return torch.stack([ids.float(), logits.gather(1, ids), scaled.softmax(1).gather(1, ids)], 1)


def _decide(entries: Floats, rule: Rule, position: int, guess: int | None, width: int) -> Pick | None:
    """None if a token outside the shortlist could change the result."""
    count = min(max(LIKELIEST, 2 * rule.top_k), width)
    ids, first = np.unique(entries[0].astype(np.int64), return_index=True)
    logits, share = entries[1], float(entries[2, first].sum(dtype=np.float64))
    if not (math.isfinite(logits[0]) and share > 0):
        return None
    rule = replace(rule, repetition_penalty=1.0, limit=None, top_k=rule.top_k if rule.top_k < width else 0)
    partial = False
    if count < width:
        # The tokens above the last of the likeliest are all there, however the device broke a tie.
        sure = int(np.count_nonzero(logits[:count] > logits[count - 1]))
        if sure < max(CONFIDENCE_AMONG, rule.top_choices, 0 if rule.greedy else rule.top_k):
            return None
        if rule.greedy or _unfiltered(rule, width):
            partial = True
        elif rule.top_k:
            pass
        elif rule.top_p < 1 and entries[2, :sure].sum(dtype=np.float64) > rule.top_p + 1e-5:
            rule = replace(rule, top_p=rule.top_p / share)
        elif entries[2, count - 1] < 0.999 * rule.min_p * entries[2, 0] and (rule.top_p == 1 or share < rule.top_p):
            rule = replace(rule, top_p=1.0)  # If it is set, it cuts less than min-p does.
        else:
            return None
    pick = HostScores(logits[None, first], ids).pick(0, rule, (), position, guess)
    if not partial:
        return pick
    return replace(
        pick,
        logprob=pick.logprob + math.log(min(share, 1.0)),
        guess_probability=pick.guess_probability * min(share, 1.0),
        top_choices=tuple((token, probability * min(share, 1.0)) for token, probability in pick.top_choices),
    )


def _unfiltered(rule: Rule, width: int) -> bool:
    return not 0 < rule.top_k < width and rule.top_p == 1 and rule.min_p == 0


def _penalise(logits: Tensor, before: Sequence[int], path: list[int], penalty: float) -> Tensor:
    """Row r has seen `before` and the first r tokens of `path`."""
    rows, width = logits.shape
    seen = torch.zeros(rows, width + 1, dtype=torch.bool, device=logits.device)  # The last column takes all else.
    seen.index_fill_(1, _upload([width, *(token for token in set(before) if token < width)], logits), True)
    own = [[min(token, width) for token in path[:row]] + [width] * (rows - row) for row in range(rows)]
    seen.scatter_(1, _upload(own, logits), True)
    return torch.where(seen[:, :width], torch.where(logits > 0, logits / penalty, logits * penalty), logits)


def _noise(keys: Tensor, width: int) -> Tensor:
    """`sampling.noise` for every id. Torch lacks unsigned arithmetic, but signed products wrap to the same bits."""
    value = torch.arange(width, device=keys.device) * _signed(STRIDE) + keys
    value ^= value >> 30 & 2**34 - 1
    value *= _signed(MIX_1)
    value ^= value >> 27 & 2**37 - 1
    value *= _signed(MIX_2)
    # One less the uniform number: float32 is exact enough near 0, where the winners are, but not near 1.
    rest = ((~value >> 12 & 2**52 - 1).float() + 0.5) * 2.0**-52
    return -(-(-rest).log1p()).log()


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _upload(numbers: list[int] | list[list[int]], beside: Tensor) -> Tensor:
    """A blocking copy would wait for the pass, and the launches after it would no longer be hidden."""
    return torch.tensor(numbers, dtype=torch.int64).to(beside.device, non_blocking=True)
