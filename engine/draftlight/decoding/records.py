"""Writes down what happened in a round as the records of `events`."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafting import Draft
from draftlight.runners.sampling import Pick
from draftlight.trace.events import Choice, Guess, Proposal, Token, Verdict
from draftlight.trace.settings import Settings

_SET_ID, _SET_TEXT, _SET_PROBABILITY = (vars(Choice)[field.name].__set__ for field in fields(Choice))


class Judged(NamedTuple):
    """A token that a round adds, and the node that guessed for its place. A bonus has none."""

    pick: Pick
    node: int | None = None
    verdict: Verdict = Verdict.DISCARDED


def tokens(path: Sequence[Judged], vocabulary: Vocabulary) -> tuple[Token, ...]:
    label = vocabulary.label
    return tuple(
        Token(
            token_id=pick.token_id,
            text=label(pick.token_id),
            logprob=pick.logprob,
            top_choices=_choices(pick, vocabulary),
        )
        for pick, _, _ in path
    )


def proposals(draft: Draft, vocabulary: Vocabulary) -> tuple[Proposal, ...]:
    return tuple(
        Proposal(
            token_id=guess.token_id,
            text=vocabulary.label(guess.token_id),
            source=guess.source,
            draft_probability=math.exp(guess.pick.logprob) if guess.pick else None,
            confidence=guess.pick.confidence if guess.pick else None,
            top_choices=_choices(guess.pick, vocabulary) if guess.pick else (),
        )
        for guess in draft.guesses
    )


def guesses(proposed: Sequence[Proposal], path: Sequence[Judged]) -> tuple[Guess, ...]:
    """The proposals with their verdicts. Those after a guess that ended the reply are left out."""
    outcomes: list[tuple[Proposal, Verdict, float | None]] = [
        (proposed[node], verdict, pick.guess_probabilities[0]) for pick, node, verdict in path if node is not None
    ]
    if path[-1].verdict is Verdict.REJECTED:
        outcomes += [(later, Verdict.DISCARDED, None) for later in proposed[len(outcomes) :]]
    return tuple(
        Guess(
            token_id=one.token_id,
            text=one.text,
            source=one.source,
            draft_probability=one.draft_probability,
            confidence=one.confidence,
            top_choices=one.top_choices,
            verdict=verdict,
            target_probability=probability,
        )
        for one, verdict, probability in outcomes
    )


def settings_used(settings: Settings, draft: Draft) -> Settings:
    """With the numbers that automatic pacing came to in this round."""
    length, threshold = settings.draft_max, settings.draft_p_min
    if threshold is None:
        lowest = min([1.0, draft.bar, *(guess.pick.confidence for guess in draft.guesses if guess.pick)])
        threshold = math.floor(lowest * 100) / 100
    used = object.__new__(Settings)  # Checking every value again would take a tenth of a round's own time.
    vars(used).update(vars(settings), draft_max=len(draft.guesses) if length is None else length, draft_p_min=threshold)
    return used


def _choices(pick: Pick, vocabulary: Vocabulary) -> tuple[Choice, ...]:
    """A round has dozens. Their slots are filled directly, which takes half the time of a frozen record's own way."""
    choices = []
    for token_id, probability in pick.top_choices:
        choices.append(choice := object.__new__(Choice))
        _SET_ID(choice, token_id)
        _SET_TEXT(choice, vocabulary.label(token_id))
        _SET_PROBABILITY(choice, probability)
    return tuple(choices)
