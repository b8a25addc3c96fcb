"""Decides how far to draft: as far as expected tokens a second rise.

At the peak, one more guess is worth exactly the tokens that its time would earn at the running rate. So each step
compares the chance that a guess is reached and accepted with that rate times what the guess adds to the round.
"""

from collections.abc import Sequence

from draftlight.decoding.estimates import PassCosts, Recent
from draftlight.trace.settings import MAX_DRAFT, Settings

PROBE_SHARE = 0.02
"""The most of the time that may go into finding out whether a draft model that did not pay now does."""
LEAST_LOOKUP_CHANCE = 0.25
"""Under a fixed length, a lookup guess needs this chance: it has no confidence for a threshold to judge."""
_HIGHEST_BAR = 0.25
_MEMORY = 0.97


class Pacer:
    """What has been learned about one pair on this machine. It outlives a reply."""

    def __init__(self, costs: PassCosts) -> None:
        self.costs = costs
        self.guess_seconds = Recent()
        self.read_seconds = Recent()
        """What the draft model takes for each token that it has to catch up on."""
        self.model_acceptance = 0.65
        self._tokens = self._passes = 1.0
        self._probe_credit = 0.0
        self._idle_rounds = 0

    @property
    def rate(self) -> float:
        """Tokens a second. Plain decoding can always be had, so never less than that."""
        return max(self._tokens / self._passes, 1.0) / self.costs.by_guesses[0]

    def observe_verdict(self, accepted: bool) -> None:
        """Of a guess that the draft model took part in."""
        weight = min(0.02 * (1 + self._idle_rounds), 0.25)  # A probe speaks for all the rounds since the last.
        self.model_acceptance += weight * (accepted - self.model_acceptance)
        self._idle_rounds = 0

    def observe_round(self, tokens: int, guesses: int, model_steps: int, check_seconds: float) -> None:
        self.costs.observe(guesses + 1, check_seconds)
        table = self.costs.by_guesses
        passes = (table[guesses] + model_steps * self.guess_seconds.value) / table[0]
        self._tokens, self._passes = _MEMORY * self._tokens + tokens, _MEMORY * self._passes + passes
        if not model_steps:
            self._idle_rounds += 1
            self._probe_credit += PROBE_SHARE * check_seconds

    def model_pays(self) -> bool:
        """Whether rounds with the draft model beat plain decoding at some length."""
        table, tokens, reach = self.costs.by_guesses, 1.0, 1.0
        for guesses in range(1, 9):
            reach *= self.model_acceptance
            tokens += reach
            if tokens * table[0] > table[guesses] + guesses * self.guess_seconds.value:
                return True
        return False

    def afford_probe(self, unread: int) -> bool:
        """Spend saved-up time on one guess of an idle draft model, if there is enough."""
        cost = self.guess_seconds.value + unread * self.read_seconds.value
        if self._probe_credit < cost:
            return False
        self._probe_credit = 0.0
        return True


class Pace:
    """The decisions of one round. `chances` always holds each guess's own chance, for the draft so far."""

    def __init__(self, pacer: Pacer, settings: Settings, room: int, probing: bool = False) -> None:
        self.limit = min(MAX_DRAFT if settings.draft_max is None else settings.draft_max, room)
        self._settings, self._pacer = settings, pacer
        self._auto = settings.draft_max is None
        self._table, self._rate = pacer.costs.by_guesses, pacer.rate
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
        trusted = lookup_chance > min(self._pacer.model_acceptance, 0.5)
        if trusted and 3 * reach * (1 - lookup_chance) < self._guess:
            return False
        if guesses < max(self._owed, self._settings.draft_min):
            return True
        if not self._auto and self._settings.draft_p_min is not None:
            return True
        return guesses == 0 or reach >= self.bar(guesses)

    def takes_lookup(self, guesses: int, reach: float, chance: float) -> bool:
        if not self._auto:
            return chance >= LEAST_LOOKUP_CHANCE and (self._settings.draft_p_min is not None or reach >= 0.1)
        return reach * chance >= max(0.02, 0.5 * self._added_check(guesses))

    def keep(self, chances: Sequence[float]) -> int:
        """How many of the drafted guesses are worth their check."""
        least = self._settings.draft_min
        if len(chances) < least:
            return 0
        if not self._auto:
            return len(chances)
        worth, reach, tokens = [-self._rate * self._table[0]], 1.0, 0.0
        for guesses, chance in enumerate(chances, 1):
            reach *= chance
            tokens += reach
            worth.append(tokens - self._rate * self._table[guesses])
        lengths = list(range(max(least, 1), len(worth)))
        return max(lengths if self._owed and lengths else [0, *lengths], key=worth.__getitem__)

    def _added_check(self, guesses: int) -> float:
        """In tokens, what one more guess adds to the check. A step in the costs is spread over the next few."""
        ahead = range(guesses + 1, min(guesses + 3, MAX_DRAFT) + 1)
        slopes = ((self._table[later] - self._table[guesses]) / (later - guesses) for later in ahead)
        return self._rate * min(slopes, default=0.0)
