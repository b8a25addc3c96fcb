"""Guesses from a small model with the target's tokenizer."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from threading import Event

from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafters.head_rows import HeadRows
from draftlight.decoding.drafters.pictures import DraftPictures
from draftlight.decoding.drafters.protocol import Candidate, Drafter, Path, Places
from draftlight.decoding.drafters.token_order import TokenOrder
from draftlight.decoding.estimates import Calibration
from draftlight.decoding.pacing import Pacer
from draftlight.decoding.prefill import prefill
from draftlight.runners.prompt_cache import PromptCache
from draftlight.runners.protocol import Runner, ShortHeaded
from draftlight.runners.sampling import SampledToken, SamplingParams
from draftlight.runners.tree import ROOT, Tree
from draftlight.trace.events import Progress, Source
from draftlight.trace.settings import MAX_DRAFT, Settings
from draftlight.vision.spans import spans_in

_PRIOR = (-0.7, 0.7, 0.9, 0.5, -0.7)
_RUNNER_UP_PRIOR = (0.0, 1.3, -0.2, 1.3, -0.2)
"""Starting weights of the evidence for a first choice and for the later ones, fitted to SmolLM2's replies in chat."""
_LESSONS = 3
"""So many runners-up are learned from. Later ones are seldom checked."""


class ModelDrafter(Drafter):
    free = False
    name: str | None = None
    """As `Proposal.drafter`."""
    block = 0
    """As in `Pacer`."""

    def __init__(self, runner: Runner, target_vocab_size: int) -> None:
        self.runner, self.cache, self.branches = runner, PromptCache(runner, self.own_tokens), runner.branches
        self.head: HeadRows | None = None
        """Without one, it scores every token."""
        self.pictures: DraftPictures | None = None
        """For a target that can see."""
        self._narrower = runner.vocab_size < target_vocab_size
        self._calibration, self._runner_up_calibration = Calibration(_PRIOR), Calibration(_RUNNER_UP_PRIOR)
        self._nodes: dict[Path, int] = {}
        self._nodes_after = 0
        """The tree that the runner holds, and the length of the text that it follows."""

    def shorten_head(self, vocabulary: Vocabulary) -> None:
        """If the runner has room for a short head. The vocabulary is the draft's own."""
        if isinstance(runner := self.runner, ShortHeaded) and runner.head_rows:
            self.head = HeadRows(runner, TokenOrder(vocabulary.pieces(self.runner.vocab_size), vocabulary.control))

    def follow(self, text: list[int], position: int, params: SamplingParams, pacer: Pacer) -> None:
        if self.head:
            self.head.follow(self.own_tokens(text), position, params, pacer)

    def overlooks(self, token: int) -> bool:
        return self.head is not None and self.head.lacks(token)

    def is_on(self, settings: Settings) -> bool:
        return True

    def cannot_follow(self, text: list[int]) -> str | None:
        if len(self.own_tokens(text)) < self.runner.context:
            return None
        return f"The draft model's context of {self.runner.context:,} tokens is full, so the target goes on without it."

    def unread(self, text: list[int]) -> int:
        own = self.own_tokens(text)
        return len(own) - self.runner.cached(own)

    def must_look(self, text: list[int]) -> bool:
        if (vision := self.cache.vision) is None:
            return False
        own = self.own_tokens(text)
        return not all(vision.is_encoded(span) for _, span in spans_in(own, self.runner.cached(own)))

    def prefill(self, text: list[int], cancel: Event) -> Iterator[Progress]:
        return prefill(self.cache, self.own_tokens(text)[:-1], cancel, draft=True)

    def guess(self, text: list[int], places: Places, params: SamplingParams, position: int) -> list[Candidate | None]:
        if self.head and params.constraint:
            for path in places:
                self.head.admit(params, [*text[len(text) - position :], *path])
        samples: Sequence[SampledToken | None]
        if self.branches and len(text) + MAX_DRAFT <= self.runner.context:
            samples = self._pick_together(text, list(places), params, position)
        else:
            samples = [self._pick(text, path, params, position) for path in places]
        return [
            sampled and self._first(sampled, rival) for sampled, rival in zip(samples, places.values(), strict=True)
        ]

    def alternatives(self, first: Candidate) -> Iterator[Candidate]:
        """Each one's evidence is for its being right if all before it are wrong."""
        sampled, left = first.sampled, 1 - first.chance
        assert sampled
        weights = [math.exp(-min(one.gap - sampled.margin, 30.0)) for one in sampled.runners_up]
        for rank, (token, logprob, gap) in enumerate(sampled.runners_up):
            lead = math.log(weights[rank] / (sum(weights[rank + 1 :]) + weights[-1]))
            evidence = (1.0, min(lead, 4.0), math.sqrt(min(gap, 9.0)), *_support(token, first.rival))
            left -= (chance := left * self._runner_up_calibration.chance(evidence))
            own = SampledToken(token, logprob, (), sampled.top_choices, sampled.confidence)
            yield Candidate(token, Source.MODEL, chance, evidence, own, drafter=self.name)

    def learn(self, guesses: Sequence[Candidate | None], text: list[int], added: int) -> None:
        for guess, token in zip(guesses, text[-added:], strict=False):
            if guess:
                self._calibration.observe(guess.evidence, guess.token_id == token)
                for other in islice(self.alternatives(guess), 0 if guess.token_id == token else _LESSONS):
                    self._runner_up_calibration.observe(other.evidence, other.token_id == token)
                    if other.token_id == token:
                        break

    def reset_cache(self) -> None:
        self.cache.forget_pictures()
        self.runner.reset_cache()

    def close(self) -> None:
        self.cache.close()

    def own_tokens(self, text: list[int]) -> list[int]:
        """The text as the draft model reads it."""
        return self._known(self.pictures(text) if self.pictures else text)

    def _known(self, text: list[int]) -> list[int]:
        if self._narrower and max(text, default=0) >= self.runner.vocab_size:
            # Any stand-in will do for an id that the draft lacks: it can only make a guess worse.
            return [token if token < self.runner.vocab_size else 0 for token in text]
        return text

    def _first(self, sampled: SampledToken, rival: Candidate | None) -> Candidate:
        confidence = min(sampled.confidence, 0.995)
        odds, lead = math.log(confidence / (1 - confidence)), math.sqrt(min(sampled.margin, 9.0))
        evidence = (1.0, odds, lead, *_support(sampled.token_id, rival))
        chance = self._calibration.chance(evidence)
        return Candidate(sampled.token_id, Source.MODEL, chance, evidence, sampled, rival, self.name)

    def _pick_together(
        self, text: list[int], paths: list[Path], params: SamplingParams, position: int
    ) -> list[SampledToken]:
        """In one pass, which adds the paths to the tree that the runner holds."""
        nodes = self._nodes
        if () in paths or self._nodes_after != len(text):
            nodes.clear()
        self._add(paths)
        if len(nodes) > MAX_DRAFT:
            nodes.clear()
            self._add(paths)
        self._nodes_after, asked = len(text), [nodes.get(path, ROOT) for path in paths]
        tree = Tree(self._known([path[-1] for path in nodes]), [nodes.get(path[:-1], ROOT) for path in nodes])
        scores = self.runner.score(self.own_tokens(text), tree, params, position, min(asked))
        return list(map(scores.sample, asked))

    def _add(self, paths: list[Path]) -> None:
        """Missing parents come first, so that the runner computes the paths themselves last."""
        if missing := [path for path in paths if path and path not in self._nodes]:
            self._add([path[:-1] for path in missing])
            for path in missing:
                self._nodes.setdefault(path, len(self._nodes))

    def _pick(self, text: list[int], path: Path, params: SamplingParams, position: int) -> SampledToken | None:
        return self._pick_after(self.own_tokens(text), self._known(list(path)), params, position)

    def _pick_after(
        self, text: list[int], chain: list[int], params: SamplingParams, position: int
    ) -> SampledToken | None:
        """Guesses go to the runner as a chain, since a recurrent layer takes back text only at great cost."""
        if not 0 < len(text) <= self.runner.context - len(chain):
            return None
        last = len(chain) - 1
        return self.runner.score(text, Tree.chain(chain), params, position, last).sample(last)


def _support(token: int, rival: Candidate | None) -> tuple[float, float]:
    """For the token, and against it."""
    if rival is None:
        return 0.0, 0.0
    return (rival.chance, 0.0) if rival.token_id == token else (0.0, rival.chance)
