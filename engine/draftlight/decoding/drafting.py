"""The drafters of one reply: who takes part in a round, and what they learn from it."""

from collections.abc import Iterator
from threading import Event as Flag

from draftlight.decoding.budget import Budget, Limits
from draftlight.decoding.draft import Draft, grow
from draftlight.decoding.drafters.grammar import GrammarGuesser
from draftlight.decoding.drafters.protocol import Drafter, Guesser
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.runners.sampling import Constraint
from draftlight.trace.events import Event, Notice
from draftlight.trace.settings import Settings

_READ_WITH_A_GUESS = 64
"""Between rounds, a model that is no more tokens behind reads them in the pass of its next guess."""


class Drafting:
    def __init__(self, pair: LoadedPair, settings: Settings, constraint: Constraint | None, cancel: Flag) -> None:
        self._pair, self._cancel = pair, cancel
        self._params = pair.params(settings, constraint, drafting=True)
        self._grammar: list[Guesser] = (
            [GrammarGuesser(constraint)] if constraint and not pair.target.cannot_rewind else []
        )
        self._ready: list[Drafter] = []
        self._retired: set[Drafter] = set()
        self._probe_depth = 0
        """So many guesses are checked whatever they promise, for pacing to learn from."""

    def is_on(self, settings: Settings) -> bool:
        return settings.draft_max != 0 and bool(self._grammar or self._offers(settings))

    def _offers(self, settings: Settings) -> list[Drafter]:
        return [one for one in self._pair.drafters if one.is_on(settings)] if settings.draft_max != 0 else []

    def prepare(
        self, text: list[int], position: int, settings: Settings, first: bool = False, idle: bool = False
    ) -> Iterator[Event]:
        """Choose the next round's drafters, and let them catch up. A model that does not pay is only probed.

        A picture costs far more than a probe may, so such a model looks at one only when `idle`: nobody waits.
        """
        pacer, self._ready, self._probe_depth = self._pair.pacer, [], 0
        for drafter in self._offers(settings):
            if drafter in self._retired:
                continue
            if not drafter.free and settings.draft_max is None:
                if pacer.model_pays():
                    self._probe_depth = max(self._pair.costs.overdue - 1, 0)
                elif drafter.must_look(text):
                    if not idle:
                        continue
                elif not first and pacer.afford_probe(drafter.unread(text)):
                    self._probe_depth = 1
                else:
                    continue
            if reason := drafter.cannot_follow(text):
                self._retired.add(drafter)
                yield Notice("draft", reason)
                continue
            if drafter.unread(text) > (0 if first or drafter.free else _READ_WITH_A_GUESS):
                yield from drafter.prefill(text, self._cancel)
            drafter.limit_depth(settings.draft_max)
            drafter.follow(text, position, self._params, pacer)
            self._ready.append(drafter)

    def propose(self, text: list[int], position: int, settings: Settings, room: int) -> Draft:
        pair = self._pair
        if not self.is_on(settings):
            return Draft()
        slots = pair.target.context - len(text) if pair.target.branches else 0
        budget = Budget(pair.pacer, settings, Limits.of(settings, room, slots, self._probe_depth))
        ready = [drafter for drafter in self._ready if drafter in pair.drafters]  # The draft may have been swapped.
        return grow(
            [*self._grammar, *ready], text, self._params, position, budget, pair.end_ids, pair.clock, self._cancel
        )

    def observe(self, draft: Draft, text: list[int], added: int) -> set[int]:
        """Learn from the tokens that a round added. Guesses that were dropped count too.

        Gives those of the tokens that the draft model was asked for, and that its short head lacked.
        """
        paths, overlooked = [tuple(text[-added : end - added]) for end in range(added)], set()
        for drafter in self._ready:
            answers = list(map(draft.answers.get(drafter, {}).get, paths))
            drafter.learn(answers, text, added)
            for guess, token in () if drafter.free else zip(answers, text[-added:], strict=False):
                if guess:
                    self._pair.pacer.observe_verdict(guess.token_id == token)
                    overlooked |= {token} if drafter.overlooks(token) else set()
        return overlooked
