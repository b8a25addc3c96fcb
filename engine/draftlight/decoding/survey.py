"""The drafters' guesses along one reply, from which the speed of any fixed chain can be predicted.

One seed gives one text, so every setting meets the same guesses wherever a draft is still right. A prediction runs the
real drafting on the recorded guesses. Past a wrong guess, they stand in for those that a model would have made.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import NamedTuple

from draftlight.decoding.budget import Budget
from draftlight.decoding.draft import grow
from draftlight.decoding.drafters.protocol import Candidate, Guesser, Places
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.pacing import Pacer
from draftlight.runners.sampling import Pick, Rule
from draftlight.system.errors import check_cancel
from draftlight.trace.events import Source
from draftlight.trace.settings import MAX_DRAFT, Settings

_RIGHT, _MODEL_WRONG, _LOOKUP_WRONG = range(3)
"""The tokens of a replay."""


@dataclass(frozen=True, slots=True)
class Place:
    """What the drafters guessed for one token of the reply, given all the tokens before it."""

    confidence: float | None
    """None if the draft model had no guess."""
    model_right: bool
    lookup_chance: float
    """0 if lookup had no guess."""
    lookup_right: bool
    model_chance: float = 1.0


class _Recorded(Guesser):
    """A drafter that says what the real one said."""

    def __init__(self, guesses: Sequence[Candidate | None], free: bool) -> None:
        self._guesses, self.free, self.wide = guesses, free, False

    def guess(self, text: list[int], places: Places, rule: Rule, position: int) -> list[Candidate | None]:
        ((path, rival),) = places.items()
        if self.free and path[-1:] == (_LOOKUP_WRONG,):
            # A copy from the wrong place runs on, while the true text has lost its match.
            return [Candidate(_LOOKUP_WRONG, Source.LOOKUP, 0.5)]
        guess = self._guesses[position + len(path)]
        return [replace(guess, rival=rival) if guess and rival else guess]


class _Costs(NamedTuple):
    by_guesses: list[float]


@dataclass(frozen=True)
class Survey:
    places: tuple[Place, ...]
    guess_seconds: float
    """One step of the draft model."""

    def predict(
        self,
        pass_seconds: Callable[[int], float],
        *,
        draft_max: int,
        draft_p_min: float = 0.0,
        draft_min: int = 0,
        model: bool = True,
        lookup: bool = True,
    ) -> float:
        """The seconds that decoding this reply would take."""
        costs = [pass_seconds(min(guesses, draft_max) + 1) for guesses in range(MAX_DRAFT + 1)]
        pacer, never, seconds, at = Pacer(_Costs(costs)), Event(), 0.0, 0
        pacer.guess_seconds.observe(self.guess_seconds)
        length = 0 if draft_min > draft_max else min(draft_max, MAX_DRAFT)
        settings = Settings(draft_max=length, draft_p_min=draft_p_min, draft_min=min(draft_min, length))
        drafters = [_Recorded(list(map(_lookup_guess, self.places)), free=True)] * lookup
        drafters += [_Recorded(list(map(_model_guess, self.places)), free=False)] * model
        while at < len(self.places):
            budget = Budget(pacer, settings, len(self.places) - at - 1)
            draft = grow(drafters, [], Rule(), at, budget, frozenset(), float, never)
            added = [*(guess.token_id == _RIGHT for guess in draft.guesses), False].index(False) + 1
            steps, check = [(1, self.guess_seconds)] * len(draft.model_passes), costs[len(draft.guesses)]
            pacer.observe_round(added, len(draft.guesses), steps, check, 0.0)
            seconds, at = seconds + len(steps) * self.guess_seconds + check, at + added
        return seconds


def _lookup_guess(place: Place) -> Candidate | None:
    token = _RIGHT if place.lookup_right else _LOOKUP_WRONG
    return Candidate(token, Source.LOOKUP, place.lookup_chance) if place.lookup_chance else None


def _model_guess(place: Place) -> Candidate | None:
    if place.confidence is None:
        return None
    token = _RIGHT if place.model_right else _MODEL_WRONG
    return Candidate(token, Source.MODEL, place.model_chance, pick=Pick(token, 0.0, confidence=place.confidence))


def record(pair: LoadedPair, prompt: list[int], reply: Sequence[int], rule: Rule, cancel: Event | None) -> Survey:
    text, places = list(prompt), []
    for position, token in enumerate(reply):
        check_cancel(cancel)
        said: dict[bool, Candidate | None] = {}
        for drafter in pair.drafters:
            if drafter.free:
                list(drafter.read(text, Event()))
            began = pair.clock()
            said[drafter.free] = drafter.guess(text, {(): said.get(True)}, rule, position)[0]
            if said.get(False):
                pair.pacer.guess_seconds.observe(pair.clock() - began)
        found, asked = said.get(True), said.get(False)
        places.append(
            Place(
                asked.pick.confidence if asked and asked.pick else None,
                asked is not None and asked.token_id == token,
                found.chance if found else 0.0,
                found is not None and found.token_id == token,
                asked.chance if asked else 0.0,
            )
        )
        text.append(token)
    return Survey(tuple(places), pair.pacer.guess_seconds.value)
