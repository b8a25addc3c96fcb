"""Lookup and the draft model together: each place in a draft takes the likelier guess, so one continues the other."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from draftlight.decoding.drafters.lookup import Lookup, Match
from draftlight.decoding.drafters.protocol import Candidate, Drafter
from draftlight.decoding.estimates import Calibration, PassCosts
from draftlight.decoding.pacing import Pace, Pacer
from draftlight.runners.sampling import Pick, Rule
from draftlight.trace.events import Source
from draftlight.trace.settings import Settings

# Starting weights, in the order of the evidence below.
_LOOKUP_PRIOR = (-0.7, 1.0, -1.4)
_MODEL_PRIOR = (-1.1, 0.5, 1.2, 0.7, -0.3)


@dataclass
class Draft:
    guesses: list[Candidate] = field(default_factory=list)
    """Those to check."""
    model_guesses: list[Candidate | None] = field(default_factory=list)
    """What the draft model said at each place, checked or not."""


class Drafting:
    """The drafters of one pair, and what has been learned about them."""

    def __init__(self, model: Drafter | None, costs: PassCosts, clock: Callable[[], float]) -> None:
        self.model = model
        self.pacer = Pacer(costs)
        self._clock = clock
        self._lookup_calibration = Calibration(_LOOKUP_PRIOR)
        self._model_calibration = Calibration(_MODEL_PRIOR)

    def draft(
        self,
        tokens: Sequence[int],
        position: int,
        *,
        lookup: Lookup | None,
        rule: Rule | None,
        pace: Pace,
        settings: Settings,
        end_ids: frozenset[int],
        cancelled: Callable[[], bool],
    ) -> Draft:
        """Guess what follows `tokens`. Without a `rule` the draft model rests."""
        draft, text, reach = Draft(), list(tokens), 1.0
        match = lookup.match() if lookup else None
        while (count := len(draft.guesses)) < pace.limit and not cancelled():
            found = self.from_lookup(lookup, match) if lookup and match else None
            asked = None
            if rule and pace.asks_model(count, reach, found.chance if found else 0.0):
                asked = self.from_model(text, rule, position + count, found)
            draft.model_guesses.append(asked)
            if asked and not (found and _overrules(found, asked)):
                if asked.pick and asked.pick.confidence < (settings.draft_p_min or 0):
                    break
                guess = asked
            elif found and pace.takes_lookup(count, reach, found.chance):
                guess = found
            else:
                break
            draft.guesses.append(guess)
            if guess.token_id in end_ids:
                break
            text.append(guess.token_id)
            reach *= guess.chance
            match = lookup.follow(match, guess.token_id) if lookup and match else None
        del draft.guesses[pace.keep([guess.chance for guess in draft.guesses]) :]
        return draft

    def from_lookup(self, lookup: Lookup, match: Match) -> Candidate | None:
        if (token := lookup.guess(match)) is None:
            return None
        evidence = (1.0, math.log(min(match.length, 48)), math.log1p(lookup.rivals(match)))
        return Candidate(token, Source.LOOKUP, self._lookup_calibration.chance(evidence), evidence)

    def from_model(self, tokens: Sequence[int], rule: Rule, position: int, found: Candidate | None) -> Candidate | None:
        if self.model is None:
            return None
        began = self._clock()
        if (pick := self.model.guess(tokens, rule, position)) is None:
            return None
        self.pacer.guess_seconds.observe(self._clock() - began)
        evidence = _model_evidence(pick, found)
        return Candidate(pick.token_id, Source.MODEL, self._model_calibration.chance(evidence), evidence, pick)

    def learn(self, draft: Draft, added: Sequence[int], lookup: Lookup | None) -> None:
        """Learn from the tokens that a round added, and give them to `lookup`. Guesses that were dropped count too."""
        for guess, token in zip(draft.model_guesses, added, strict=False):
            if guess:
                self._model_calibration.observe(guess.evidence, guess.token_id == token)
                self.pacer.observe_verdict(guess.token_id == token)
        if lookup:
            for token in added:
                if found := self.from_lookup(lookup, lookup.match()):
                    self._lookup_calibration.observe(found.evidence, found.token_id == token)
                lookup.extend([token])


def _model_evidence(pick: Pick, found: Candidate | None) -> tuple[float, ...]:
    confidence = min(pick.confidence, 0.995)
    agrees = found is not None and found.token_id == pick.token_id
    support = found.chance if found else 0.0
    return (
        1.0,
        math.log(confidence / (1 - confidence)),
        math.sqrt(min(pick.margin, 9.0)),
        support if agrees else 0.0,
        0.0 if agrees else support,
    )


def _overrules(found: Candidate, asked: Candidate) -> bool:
    # If the two differ, lookup can be right only where the model is wrong.
    return found.token_id != asked.token_id and found.chance * (1 - asked.chance) > asked.chance
