"""Decides how far to draft: as far as expected tokens a second rise.

At the peak, one more guess is worth exactly the tokens that its time would earn at the running rate. So each step
compares the chance that a guess is reached and accepted with that rate times what the guess adds to the round.
"""

import math
from collections.abc import Sequence
from typing import Protocol

from draftlight.decoding.drafters.protocol import Candidate
from draftlight.decoding.estimates import Recent
from draftlight.trace.settings import MAX_DRAFT, Settings

PROBE_SHARE = 0.02
"""The most of the time that may go into finding out whether a draft model that did not pay now does."""
LEAST_LOOKUP_CHANCE = 0.25
"""Under a fixed length, a lookup guess needs this chance: it has no confidence for a threshold to judge."""
_LEAST_LOOKUP_REACH = 0.1
"""Under a fixed length and an automatic threshold, lookup goes on while its next guess is so likely to be reached."""
_LEAST_WORTH = 0.02
"""Tokens that a lookup guess must promise under Auto. Below that, the costs' own error decides."""
_HIGHEST_BAR = 0.25
"""A fixed length asks for drafting, so there an automatic threshold never demands more than this."""
_MEMORY = 0.97
"""The running rate looks back about 30 rounds."""


class Costs(Protocol):
    @property
    def by_guesses(self) -> list[float]: ...


class Pacer:
    """What has been learned about one pair on this machine. It outlives a reply."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self.guess_seconds = Recent()
        self.read_seconds = Recent()
        """What the draft model takes for each token that it has to catch up on."""
        self.host_seconds = Recent()
        """What the round's own code takes for each guess. Beside a GPU's pass that is not small."""
        self.model_acceptance = 0.65  # As for SmolLM2 in chat, until there are verdicts.
        self._tokens = self._passes = 1.0
        self._probe_credit = 0.0
        self._idle_rounds = 0

    def check_seconds(self, guesses: int) -> float:
        """A round with so many guesses, without the draft model's passes."""
        return self._costs.by_guesses[guesses] + guesses * self.host_seconds.value

    @property
    def rate(self) -> float:
        """Tokens a second. Plain decoding can always be had, so never less than that."""
        return max(self._tokens / self._passes, 1.0) / self.check_seconds(0)

    def observe_verdict(self, accepted: bool) -> None:
        """Of a guess that the draft model took part in."""
        weight = min(0.02 * (1 + self._idle_rounds), 0.25)  # A probe speaks for all the rounds since the last.
        self.model_acceptance += weight * (accepted - self.model_acceptance)
        self._idle_rounds = 0

    def observe_round(self, tokens: int, guesses: int, model: Sequence[float], check: float, host: float) -> None:
        """The seconds of each of the draft model's guesses, of the check, and of all else."""
        if model:
            self.guess_seconds.observe(*model)
        if guesses:
            self.host_seconds.observe(host / (guesses + 1))
        passes = (self.check_seconds(guesses) + len(model) * self.guess_seconds.value) / self.check_seconds(0)
        self._tokens, self._passes = _MEMORY * self._tokens + tokens, _MEMORY * self._passes + passes
        if not model:
            self._idle_rounds += 1
            self._probe_credit += PROBE_SHARE * check

    def model_pays(self) -> bool:
        """Whether rounds with the draft model beat plain decoding at some length."""
        plain, tokens, reach = self.check_seconds(0), 1.0, 1.0
        for guesses in range(1, 9):
            reach *= self.model_acceptance
            tokens += reach
            if tokens * plain > self.check_seconds(guesses) + guesses * self.guess_seconds.value:
                return True
        return False

    def afford_probe(self, unread: int) -> bool:
        """Spend saved-up time on one guess of an idle draft model, if there is enough."""
        cost = self.guess_seconds.value + unread * self.read_seconds.value
        if self._probe_credit < cost:
            return False
        self._probe_credit = 0.0
        return True


class Budget:
    """The decisions of one round. `chances` always holds each guess's own chance, for the draft so far."""

    def __init__(self, pacer: Pacer, settings: Settings, room: int, probing: bool = False) -> None:
        self.limit = min(MAX_DRAFT if settings.draft_max is None else settings.draft_max, room)
        self._settings, self._pacer = settings, pacer
        self._auto = settings.draft_max is None
        self._seconds, self._rate = pacer.check_seconds, pacer.rate
        self._guess = self._rate * pacer.guess_seconds.value  # in tokens
        self._owed = int(probing or not self._auto)
        """Guesses that are checked whatever they promise."""

    def bar(self, guesses: int) -> float:
        """The chance of being reached that the model's next guess needs, after so many guesses."""
        bar = (self._guess + self._added_check(guesses)) / max(self._pacer.model_acceptance, 0.01)
        return bar if self._auto else min(bar, _HIGHEST_BAR)

    def asks_model(self, guesses: int, reach: float, lookup_chance: float) -> bool:
        """Whether to spend a step of the draft model on the next guess."""
        # Where lookup is wrong, the model may save the rest of the round. A replay of real replies gave the factor.
        trusted = lookup_chance > 0.5 or lookup_chance > self._pacer.model_acceptance
        if trusted and 3 * reach * (1 - lookup_chance) < self._guess:
            return False
        if guesses < self._owed or guesses < self._settings.draft_min:
            return True
        if not self._auto and self._settings.draft_p_min is not None:
            return True
        return guesses == 0 or reach >= self.bar(guesses)

    def takes(self, guess: Candidate, guesses: int, reach: float) -> bool:
        """Whether a guess joins the draft."""
        if guess.pick:
            return guess.pick.confidence >= (self._settings.draft_p_min or 0)
        if self._auto:
            return reach * guess.chance >= max(_LEAST_WORTH, 0.5 * self._added_check(guesses))
        reached = self._settings.draft_p_min is not None or reach >= _LEAST_LOOKUP_REACH
        return reached and guess.chance >= LEAST_LOOKUP_CHANCE

    def keep(self, chances: Sequence[float]) -> int:
        """How many of the drafted guesses are worth their check."""
        least = self._settings.draft_min
        if len(chances) < least:
            return 0
        if not self._auto:
            return len(chances)
        worth, reach, tokens = [-self._rate * self._seconds(0)], 1.0, 0.0
        for guesses, chance in enumerate(chances, 1):
            reach *= chance
            tokens += reach
            worth.append(tokens - self._rate * self._seconds(guesses))
        lengths = list(range(max(least, 1), len(worth)))
        return max(lengths if self._owed and lengths else [0, *lengths], key=worth.__getitem__)

    def _added_check(self, guesses: int) -> float:
        """In tokens, what one more guess adds to the check. A step in the costs is spread over the next few."""
        now, slope = self._seconds(guesses), 0.0 if guesses == MAX_DRAFT else math.inf
        for later in range(guesses + 1, min(guesses + 3, MAX_DRAFT) + 1):
            slope = min(slope, (self._seconds(later) - now) / (later - guesses))
        return self._rate * slope
