"""Both drafters' guesses along one reply, from which the speed of any fixed setting can be predicted.

One seed gives one text, so every setting meets the same guesses wherever a draft is still right. Past a wrong guess,
the guesses recorded along the true text stand in for those that the draft would have made.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event

from draftlight.decoding.drafters.lookup import Lookup
from draftlight.decoding.pacing import LEAST_LOOKUP_CHANCE
from draftlight.decoding.pair import Pair
from draftlight.runners.sampling import Rule
from draftlight.system.errors import check_cancel

_TRUSTED_LOOKUP = 0.9


@dataclass(frozen=True, slots=True)
class Place:
    """What the drafters guessed for one token of the reply, given all the tokens before it."""

    confidence: float | None
    """None if the draft model had no guess."""
    model_right: bool
    lookup_chance: float
    """0 if lookup had no guess."""
    lookup_right: bool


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
        seconds, at = 0.0, 0
        while at < len(self.places):
            right: list[bool] = []
            for place in self.places[at : min(at + draft_max, len(self.places) - 1)]:
                chance = place.lookup_chance if lookup else 0.0
                if model and place.confidence is not None and chance < _TRUSTED_LOOKUP:
                    seconds += self.guess_seconds
                    if place.confidence < draft_p_min:
                        break
                    right.append(place.model_right)
                elif chance >= LEAST_LOOKUP_CHANCE:
                    right.append(place.lookup_right)
                    if not place.lookup_right and not model:
                        # A copy from the wrong place runs on, while the true text has lost its match.
                        right += [False] * (min(draft_max, len(self.places) - 1 - at) - len(right))
                        break
                else:
                    break
            if len(right) < draft_min:
                right = []
            seconds += pass_seconds(len(right) + 1)
            at += [*right, False].index(False) + 1
        return seconds


def record(pair: Pair, prompt: list[int], reply: Sequence[int], rule: Rule, cancel: Event | None) -> Survey:
    drafting, lookup, places = pair.drafting, Lookup(), []
    lookup.extend(prompt)
    for position, token in enumerate(reply):
        check_cancel(cancel)
        found = drafting.from_lookup(lookup, lookup.match())
        asked = drafting.from_model(lookup.tokens, rule, position, found)
        places.append(
            Place(
                asked.pick.confidence if asked and asked.pick else None,
                asked is not None and asked.token_id == token,
                found.chance if found else 0.0,
                found is not None and found.token_id == token,
            )
        )
        lookup.extend([token])
    return Survey(tuple(places), drafting.pacer.guess_seconds.value)
