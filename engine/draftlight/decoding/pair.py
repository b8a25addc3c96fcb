"""A loaded target and its drafters: the parts that a reply works with."""

from collections.abc import Callable, Sequence
from threading import Event

from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafters.combined import Drafting
from draftlight.decoding.drafters.lookup import Lookup
from draftlight.decoding.drafters.protocol import Drafter
from draftlight.decoding.estimates import PassCosts
from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Rule
from draftlight.system.errors import check_cancel


class Pair:
    def __init__(
        self, target: Runner, vocabulary: Vocabulary, end_ids: frozenset[int], clock: Callable[[], float]
    ) -> None:
        self.target, self.vocabulary, self.end_ids, self.clock = target, vocabulary, end_ids, clock
        self.costs = PassCosts()
        self.drafting = Drafting(None, self.costs, clock)
        self._lookup = Lookup()

    def set_drafter(self, drafter: Drafter | None) -> None:
        if self.drafting.model is not None:
            self.drafting.model.runner.close()
        self.drafting = Drafting(drafter, self.costs, self.clock)

    def take_lookup(self, tokens: Sequence[int]) -> Lookup:
        """A lookup over these tokens. The last reply's serves again if the chat only grew."""
        lookup, self._lookup = self._lookup, Lookup()
        if lookup.tokens != tokens[: len(lookup.tokens)]:
            lookup = Lookup()
        lookup.extend(tokens[len(lookup.tokens) :])
        return lookup

    def return_lookup(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def time_pass(self, tokens: Sequence[int], count: int, rule: Rule) -> float:
        """Time a pass over the last `count` tokens; those before must be cached."""
        began = self.clock()
        self.target.score(tokens, count).pick(0, rule, tokens, 0)
        seconds = self.clock() - began
        self.costs.observe(count, seconds)
        return seconds

    def measure_target(self, cancel: Event | None) -> None:
        """Give pacing a first picture of the costs. The rounds refine it."""
        if self.target.cannot_rewind:
            return
        filler = _filler(self.target)
        self.target.score(filler[:2], 2)  # The first pass also pays for warming up.
        spent = 0.0
        for count in (1, 4, 1, 8, 2, 16, 6, 12):
            check_cancel(cancel)
            if count <= len(filler) and (spent < 1.5 or count <= 4):
                spent += self.time_pass(filler[:count], count, Rule())
        self.target.forget()

    def measure_draft(self) -> None:
        if self.drafting.model is None:
            return
        runner, pacer = self.drafting.model.runner, self.drafting.pacer
        filler = _filler(runner)
        runner.score(filler[:2], 2)
        for _ in range(3):
            began = self.clock()
            runner.score(filler[:1], 1).pick(0, Rule(drafting=True), filler[:1], 0)
            pacer.guess_seconds.observe(self.clock() - began)
        began = self.clock()
        runner.read(filler)
        pacer.read_seconds.observe((self.clock() - began) / len(filler))
        runner.forget()

    def forget(self) -> None:
        self.target.forget()
        self._lookup = Lookup()
        if self.drafting.model is not None:
            self.drafting.model.runner.forget()

    def close(self) -> None:
        self.set_drafter(None)
        self.target.close()


def _filler(runner: Runner) -> list[int]:
    return [token % runner.vocab_size for token in range(min(16, runner.context))]
