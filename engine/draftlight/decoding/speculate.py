"""The check at the heart of a round: one pass of the target judges every guess."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Pick, Rule
from draftlight.trace.events import Verdict

Judged = tuple[Pick, Verdict | None]


def check(
    target: Runner,
    tokens: Sequence[int],
    guesses: Sequence[int],
    rule: Rule,
    position: int,
    leniency: float,
    end_ids: frozenset[int],
) -> Iterator[Judged]:
    """Yield the tokens that the round adds, each with the verdict on the guess for its place.

    The target picks what it would have picked on its own, so without leniency the guesses decide only how many tokens
    a pass gives, never which.
    """
    before = list(tokens)
    scores = target.score([*before, *guesses], len(guesses) + 1)
    for row, guess in enumerate(guesses):
        pick = scores.pick(row, rule, before, position + row, guess)
        if pick.token_id == guess:
            yield pick, Verdict.ACCEPTED
        elif _tolerable(pick, leniency) and end_ids.isdisjoint((guess, pick.token_id)):
            yield replace(pick, token_id=guess, logprob=math.log(pick.guess_probability)), Verdict.TOLERATED
        else:
            yield pick, Verdict.REJECTED  # The correction. The guesses after it are discarded.
            return
        before.append(guess)
    yield scores.pick(len(guesses), rule, before, position + len(guesses)), None  # The bonus.


def _tolerable(pick: Pick, leniency: float) -> bool:
    return leniency > 0 and pick.guess_probability > (1 - leniency) * math.exp(pick.logprob)
