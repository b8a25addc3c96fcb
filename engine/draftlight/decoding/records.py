"""Writes down what happened in a round as the records of `events`."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import lru_cache

from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafters.combined import Draft
from draftlight.decoding.drafters.protocol import Candidate
from draftlight.decoding.speculate import Judged
from draftlight.runners.sampling import Pick
from draftlight.trace.events import Choice, Guess, Proposal, Token, Verdict
from draftlight.trace.settings import Settings

_PROPOSED = [field.name for field in fields(Proposal)]


def token(pick: Pick, vocabulary: Vocabulary) -> Token:
    text = vocabulary.label(pick.token_id)
    return Token(token_id=pick.token_id, text=text, logprob=pick.logprob, top_choices=_choices(pick, vocabulary))


def proposal(guess: Candidate, vocabulary: Vocabulary) -> Proposal:
    return Proposal(
        token_id=guess.token_id,
        text=vocabulary.label(guess.token_id),
        source=guess.source,
        draft_probability=math.exp(guess.pick.logprob) if guess.pick else None,
        confidence=guess.pick.confidence if guess.pick else None,
        top_choices=_choices(guess.pick, vocabulary) if guess.pick else (),
    )


def guesses(proposals: Sequence[Proposal], judged: Sequence[Judged]) -> tuple[Guess, ...]:
    """The proposals with their verdicts. Those after a guess that ended the reply are left out."""
    outcomes: list[tuple[Verdict, float | None]] = [
        (verdict, pick.guess_probability) for pick, verdict in judged if verdict is not None
    ]
    if judged[-1][1] is Verdict.REJECTED:
        outcomes += [(Verdict.DISCARDED, None)] * (len(proposals) - len(outcomes))
    return tuple(
        Guess(**{name: getattr(proposed, name) for name in _PROPOSED}, verdict=verdict, target_probability=probability)
        for proposed, (verdict, probability) in zip(proposals, outcomes, strict=False)
    )


def settings_used(settings: Settings, draft: Draft, bar: float) -> Settings:
    """With the numbers that automatic pacing came to in this round."""
    length, threshold = settings.draft_max, settings.draft_p_min
    if threshold is None:
        lowest = min([1.0, bar, *(guess.pick.confidence for guess in draft.guesses if guess.pick)])
        threshold = math.floor(lowest * 100) / 100
    return _with_pace(settings, len(draft.guesses) if length is None else length, threshold)


@lru_cache(maxsize=256)
def _with_pace(settings: Settings, length: int, threshold: float) -> Settings:
    return replace(settings, draft_max=length, draft_p_min=threshold)


def _choices(pick: Pick, vocabulary: Vocabulary) -> tuple[Choice, ...]:
    return tuple(Choice(token_id, vocabulary.label(token_id), chance) for token_id, chance in pick.top_choices)
