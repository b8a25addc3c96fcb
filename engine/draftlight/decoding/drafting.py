"""All drafters together: each place in a draft takes the likeliest guess, so one drafter can continue another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event as Flag

from draftlight.decoding.drafters.protocol import Candidate, Drafter, Guesser
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.pacing import Budget
from draftlight.runners.sampling import Constraint, Rule
from draftlight.runners.tree import Tree
from draftlight.trace.events import Event, Notice
from draftlight.trace.settings import Settings

_READ_WITH_A_GUESS = 64
"""Between rounds, a model that is no more tokens behind reads them in the pass of its next guess."""


@dataclass
class Draft:
    guesses: list[Candidate] = field(default_factory=list)
    """Those to check, as the nodes of `tree`."""
    answers: dict[Guesser, list[Candidate | None]] = field(default_factory=dict)
    """What each drafter said at each place, checked or not."""
    model_seconds: list[float] = field(default_factory=list)
    """Of each guess that was not free."""
    bar: float = 0.0
    """The chance that pacing asked of the second guess."""

    @property
    def tree(self) -> Tree:
        return Tree.chain([guess.token_id for guess in self.guesses])


def grow(
    drafters: Sequence[Guesser],
    text: list[int],
    rule: Rule,
    position: int,
    budget: Budget,
    end_ids: frozenset[int],
    clock: Callable[[], float],
    cancel: Flag,
) -> Draft:
    """Guess what follows `text`, as far as the budget allows. The cheapest drafter comes first."""
    draft, text, reach = Draft(answers={drafter: [] for drafter in drafters}, bar=budget.bar(1)), text[:], 1.0
    while (count := len(draft.guesses)) < budget.limit and not cancel.is_set():
        best = None
        for drafter, answers in draft.answers.items():
            guess = None
            if drafter.free:
                guess = drafter.guess(text, rule, position + count, best)
            elif budget.asks_model(count, reach, best.chance if best else 0.0):
                began = clock()
                if guess := drafter.guess(text, rule, position + count, best):
                    draft.model_seconds.append(clock() - began)
            answers.append(guess)
            if guess and not (best and _overrules(best, guess)):
                best = guess
        if best is None or not budget.takes(best, count, reach):
            break
        draft.guesses.append(best)
        if best.token_id in end_ids:
            break
        text.append(best.token_id)
        reach *= best.chance
    del draft.guesses[budget.keep([guess.chance for guess in draft.guesses]) :]
    return draft


def _overrules(earlier: Candidate, later: Candidate) -> bool:
    # The later guess was made knowing the earlier, which can be right only where the later is wrong.
    return earlier.token_id != later.token_id and earlier.chance * (1 - later.chance) > later.chance


class Drafting:
    """The drafting of one reply."""

    def __init__(self, pair: LoadedPair, settings: Settings, constraint: Constraint | None, cancel: Flag) -> None:
        self._pair, self._cancel = pair, cancel
        self._rule = Rule.of(settings, constraint, drafting=True, limit=pair.target.vocab_size)
        self._ready: list[Drafter] = []
        self._retired: set[Drafter] = set()
        self._probing = False

    def offers(self, settings: Settings) -> list[Drafter]:
        return [one for one in self._pair.drafters if one.is_on(settings)] if settings.draft_max != 0 else []

    def prepare(self, text: list[int], settings: Settings, first: bool = False) -> Iterator[Event]:
        """Choose the next round's drafters, and let them catch up. A model that does not pay is only probed."""
        pacer, self._ready, self._probing = self._pair.pacer, [], False
        for drafter in self.offers(settings):
            if drafter in self._retired:
                continue
            if not (drafter.free or settings.draft_max is not None or pacer.model_pays()):
                self._probing = not first and pacer.afford_probe(drafter.unread(text))
                if not self._probing:
                    continue
            if reason := drafter.cannot_follow(text):
                self._retired.add(drafter)
                yield Notice("draft", reason)
                continue
            if drafter.unread(text) > (0 if first or drafter.free else _READ_WITH_A_GUESS):
                yield from drafter.read(text, self._cancel)
            self._ready.append(drafter)

    def propose(self, text: list[int], position: int, settings: Settings, room: int) -> Draft:
        pair = self._pair
        if not self.offers(settings):
            return Draft()
        budget = Budget(pair.pacer, settings, room, self._probing)
        ready = [drafter for drafter in self._ready if drafter in pair.drafters]  # The draft may have been swapped.
        return grow(ready, text, self._rule, position, budget, pair.end_ids, pair.clock, self._cancel)

    def observe(self, draft: Draft, text: list[int], added: int) -> None:
        """Learn from the tokens that a round added. Guesses that were dropped count too."""
        for drafter in self._ready:
            answers = draft.answers.get(drafter, [])
            drafter.learn(answers, text, added)
            for guess, token in () if drafter.free else zip(answers, text[-added:], strict=False):
                if guess:
                    self._pair.pacer.observe_verdict(guess.token_id == token)
