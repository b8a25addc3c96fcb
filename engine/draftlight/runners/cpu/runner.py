"""The CPU runner: decides what a call has to compute, and hands it to the thread pool."""

import math
from collections.abc import Sequence

import numpy as np

from draftlight.checkpoint.description import Description, Model
from draftlight.checkpoint.footprint import model_footprint
from draftlight.checkpoint.formats import describe_weights
from draftlight.checkpoint.tensors import Tensor
from draftlight.runners.cpu.hosted import HostedRunner
from draftlight.runners.cpu.kv_cache import KvCache
from draftlight.runners.cpu.layout import TILINGS
from draftlight.runners.cpu.linear import Linear
from draftlight.runners.cpu.memory import chunk_for
from draftlight.runners.cpu.passes import Passes
from draftlight.runners.cpu.short_head import ShortHead
from draftlight.runners.cpu.status import describe, path_for, processor_features
from draftlight.runners.cpu.steps import StepTable
from draftlight.runners.cpu.thread_pool import Serve, shared_pool
from draftlight.runners.cpu.weights import Weights
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import Floats, HostScores, Ids, SamplingParams
from draftlight.runners.slots import Moves
from draftlight.runners.snapshots import UNSETTLED
from draftlight.runners.state import Blob, Snapshot, State
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import DraftlightError
from draftlight.system.machine import usable_cores
from draftlight.trace.settings import MAX_DRAFT
from draftlight.vision.spans import PictureToken, pass_end


class CpuRunner:
    name = "cpu"
    cannot_rewind: str | None = None
    branches, paged, lookback = True, True, UNSETTLED

    def __init__(self, model: Model, options: RunnerOptions, kernels: Serve) -> None:
        self._description, self._facts = model.description, (model.fingerprint, options.drafting)
        self._path, threads = path_for(processor_features()), options.threads or usable_cores()
        self._pool, self._weights = shared_pool(kernels, threads), Weights(model, options, threads)
        self.vocab_size, self.context, self.head_rows = model.description.vocab_size, options.context, options.head_rows
        self.description, self.notices = self._describe(model, self._weights), self._weights.notices
        self.chunk = chunk_for(model_footprint(model))
        self._pass_rows = max(self.chunk, options.picture_rows)
        self.changes = 0
        """Counts what may have overwritten a hosted drafter's guesses in the cache."""
        self._arrange(None, self._weights)

    def cached(self, tokens: Sequence[int]) -> int:
        return self._cache.slots.cached(tokens)

    def prefill(self, tokens: Sequence[int]) -> None:
        if self.cached(tokens) < len(tokens):
            self._compute(tokens, NO_GUESSES, 0, self._cache.slots.keep(tokens, len(tokens)))

    def score(
        self, text: list[int], tree: Tree, params: SamplingParams, position: int, first: int = ROOT
    ) -> HostScores:
        logits = self._compute(text, tree, len(tree.tokens) - first, self._cache.slots.keep_for(text, tree, first))
        return HostScores(logits, text, tree, params, position, self._passes.scored)

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        moves = self._cache.slots.keep(tokens, max(len(tokens) - last, 0))
        return self._passes.by_token(self._compute(tokens, NO_GUESSES, last, moves))

    def score_only(self, ids: Ids | None) -> None:
        self._passes.score_only(ids)

    def reset_cache(self) -> None:
        self._cache.clear()
        self._hidden_from, self.changes = math.inf, self.changes + 1
        """The first slot from which every pass has gone through all layers, and its hidden state is still kept."""

    def close(self) -> None:
        self._pool.dismiss()
        for name in ("_passes", "_cache", "_weights", "_guest"):
            vars(self).pop(name, None)

    def linear(self, weight: Tensor) -> Linear:
        """Lends the kernels and their threads to a vision tower."""
        return Linear(self._pool, TILINGS[self._path], weight)

    def attach(self, drafter: Model, options: RunnerOptions) -> HostedRunner:
        weights = Weights(drafter, options, self._pool.threads, self._weights)
        self._arrange(drafter.description, weights, (drafter.fingerprint, options.drafting))
        passes = self._passes_of(drafter.description, None, weights, options.head_rows)
        about = self._describe(drafter, weights), weights.notices, options.head_rows
        return HostedRunner(self, drafter.description, passes, *about)

    def detach(self, drafter: Description) -> None:
        if vars(self).get("_guest") is drafter:
            self._arrange(None, self._weights)

    def hold(self, tokens: Sequence[int], needs_hidden: bool = False) -> None:
        """Leave exactly these tokens in the cache, each in its slot. `needs_hidden` is for the last one's state."""
        again = needs_hidden and (self._hidden_from >= len(tokens) or self.cached(tokens) < len(tokens))
        self._compute(tokens, NO_GUESSES, 0, self._cache.slots.keep(tokens, max(len(tokens) - again, 0)), again)

    @property
    def needs_snapshots(self) -> bool:
        return self._cache.slots.needs_snapshots

    @property
    def tokens(self) -> Sequence[int]:
        return self._cache.slots.text

    def snapshot(self) -> Snapshot:
        return self._cache.snapshot()

    def save_kv(self, lasting: bool) -> Blob:
        kv = self._cache.save(give_away=lasting)
        if lasting:
            self.reset_cache()
        return kv

    def load_kv(self, state: State, length: int, spent: bool) -> None:
        self.reset_cache()
        self._cache.load(state, length, spent)

    def restore(self, length: int, snapshot: Snapshot) -> None:
        (self._cache.block.view(np.uint8)[:],) = snapshot.data.parts()
        self._cache.slots.restore(length, snapshot)
        self._hidden_from, self.changes = math.inf, self.changes + 1

    def _arrange(self, drafter: Description | None, weights: Weights, facts: object = None) -> None:
        sizes = (TILINGS[self._path], self._pool.threads, self._pass_rows, self.context)
        self._guest, self._cache = drafter, KvCache(self._description, drafter, *sizes)
        self.growth, rings = self._cache.bytes_per_token, list(self._cache.rings.values())
        self.state_format = repr((self.name, self._path, self._facts, facts, rings))
        self._passes = self._passes_of(self._description, drafter, weights, self.head_rows)
        self.reset_cache()

    def _passes_of(self, model: Description, drafter: Description | None, weights: Weights, head_rows: int) -> Passes:
        sizes = (TILINGS[self._path], self._pass_rows, self._pool.threads)
        table = StepTable(model, drafter, weights, self._cache, *sizes)
        short = ShortHead(weights.packed(model.head), weights.find(model.head).panels, head_rows) if head_rows else None
        return Passes(table, self._cache, self._pool, short)

    def _describe(self, model: Model, weights: Weights) -> str:
        held = [(model[matrix], weights.find(matrix).panels.format) for matrix in model.description.matrices()]
        return f"{describe(self._path, self._pool.threads)}, {describe_weights(held)}"

    def _compute(self, text: Sequence[int], tree: Tree, last: int, moves: Moves, hidden: bool = False) -> Floats:
        """Whatever the slots lack of text and tree. If that fails, the moves may be owed, so nothing stays cached."""
        slots, self.changes = self._cache.slots, self.changes + 1
        try:
            if moves:
                self._passes.move(moves)
            logits = self._run(text, tree, last, hidden)
        except BaseException:
            self.reset_cache()
            raise
        slots.text += text[len(slots.text) :]
        slots.tree = Tree(tuple(tree.tokens), tuple(tree.parents))
        return logits[:, : self.vocab_size]

    def _run(self, text: Sequence[int], tree: Tree, last: int, hidden: bool) -> Floats:
        slots, table, end = self._cache.slots, self._passes.table, len(text) + len(tree.tokens)
        tokens = [*text[len(slots.text) :], *tree.tokens[len(slots.tree.tokens) :]]
        # The kernels check no bounds.
        if not last <= end <= self.context or len(tree.tokens) > MAX_DRAFT:
            raise DraftlightError(f"A pass takes from {last} to {self.context:,} tokens, not {end:,}.")
        self.check(tokens)
        self._cache.place_pictures(text)
        logits, first_wanted, at = self._passes.logits(last), len(tokens) - last, 0
        while at < len(tokens):
            part, start = tokens[at : pass_end(tokens, at, self.chunk)], end - len(tokens) + at
            if len(part) > self._pass_rows:
                raise DraftlightError(f"A picture has {len(part):,} rows, and a pass takes {self._pass_rows:,}.")
            wanted = logits[max(at - first_wanted, 0) : max(at + len(part) - first_wanted, 0)]
            whole = len(wanted) or (hidden and start + len(part) == end)
            steps = table.steps if len(wanted) else table.without_logits if whole else table.reading
            settled = slots.begin_pass(start, len(part), len(text), reading=not len(wanted))
            self._passes.run(steps, part, start, len(text), tree, wanted, settled if self._cache.states else None)
            self._hidden_from = max(min(self._hidden_from, start), start - 1) if whole else math.inf
            at += len(part)
        return logits

    def check(self, tokens: Sequence[int]) -> None:
        if not all(0 <= token < self.vocab_size or isinstance(token, PictureToken) for token in tokens):
            raise DraftlightError(f"The text holds a token id that this model lacks: it has {self.vocab_size:,}.")
