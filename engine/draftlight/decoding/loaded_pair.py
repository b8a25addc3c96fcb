"""A loaded target and its drafters, with what has been learned about their costs. It outlives a reply."""

from collections.abc import Callable

from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafters.lookup import LookupDrafter
from draftlight.decoding.drafters.model import ModelDrafter
from draftlight.decoding.drafters.protocol import Drafter
from draftlight.decoding.estimates import PassCosts
from draftlight.decoding.pacing import Pacer
from draftlight.decoding.pair_cache import PairCache
from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Constraint, SamplingParams
from draftlight.trace.settings import Settings


class LoadedPair:
    def __init__(
        self,
        target: Runner,
        vocabulary: Vocabulary,
        end_ids: frozenset[int],
        clock: Callable[[], float],
        suppressed_ids: frozenset[int] = frozenset(),
    ) -> None:
        self.target, self.vocabulary, self.end_ids, self.clock = target, vocabulary, end_ids, clock
        self._suppressed_ids, self.costs, self.cache = suppressed_ids, PassCosts(), PairCache(target, end_ids)
        self.drafters: list[Drafter] = []
        """The cheapest comes first."""
        self.set_draft(None)

    def params(
        self, settings: Settings, constraint: Constraint | None = None, *, drafting: bool = False
    ) -> SamplingParams:
        limit = self.target.vocab_size if drafting else None
        return SamplingParams.of(settings, constraint, drafting=drafting, limit=limit, suppressed=self._suppressed_ids)

    def set_draft(self, drafter: ModelDrafter | None) -> None:
        for old in self.drafters:
            old.close()
        self.drafters = [] if self.target.cannot_rewind else [LookupDrafter(), *filter(None, [drafter])]
        self.cache.set_draft(drafter.cache if drafter else None)
        self.pacer = Pacer(self.costs, drafter.block if drafter else 0)

    def reset_cache(self) -> None:
        self.cache.clear()
        self.cache.target.forget_pictures()
        self.target.reset_cache()
        for drafter in self.drafters:
            drafter.reset_cache()

    def close(self) -> None:
        self.set_draft(None)
        self.cache.clear()
        self.cache.target.close()
