"""Hands the passes of one table of steps to the thread pool."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from draftlight.runners.cpu.buffers import address, aligned
from draftlight.runners.cpu.kv_cache import KvCache
from draftlight.runners.cpu.records import SETTLED, WORKING, ZEROS, Pass, Visit
from draftlight.runners.cpu.short_head import ShortHead
from draftlight.runners.cpu.steps import StepTable
from draftlight.runners.cpu.thread_pool import ThreadPool
from draftlight.runners.sampling import Floats, Ids, Scored
from draftlight.runners.slots import Moves
from draftlight.runners.tree import ROOT, Tree
from draftlight.vision.spans import PictureToken, spans_in


class Passes:
    def __init__(self, table: StepTable, cache: KvCache, pool: ThreadPool, short_head: ShortHead | None = None) -> None:
        self.table, self._cache, self._pool, self._short_head = table, cache, pool, short_head
        self._logits = aligned(0).reshape(0, table.logits_stride)
        self.scored: Scored | None = None
        """What the columns of the logits stand for, unless the head is whole."""

    def score_only(self, ids: Ids | None) -> None:
        self.scored = None  # Whole, in case the copying is interrupted.
        self.table.use_head(None)
        if ids is not None:
            assert self._short_head
            self.scored = self._short_head.hold(ids)
            self.table.use_head((address(self._short_head.memory), len(ids)))

    def by_token(self, logits: Floats) -> Floats:
        return self.scored.spread(logits, logits.shape[1]) if self.scored else logits

    def logits(self, rows: int) -> NDArray[np.float32]:
        """Room for so many, which later calls use again."""
        if rows > len(self._logits):
            self._logits = aligned(rows * self.table.logits_stride).reshape(rows, -1)
        return self._logits[:rows]

    def move(self, moves: Moves) -> None:
        pairs = np.array(moves, np.int64)
        self._run(self.table.moving, Pass(moves=address(pairs), move_count=len(moves), **self._cache.fields))

    def run(
        self,
        steps: NDArray[np.int64],
        tokens: Sequence[int],
        start: int,
        tree_at: int,
        tree: Tree,
        logits: NDArray[np.float32],
        settled: tuple[int, int] | None = None,
    ) -> None:
        """The last tokens fill the rows of `logits`. `settled` is where any recurrent states are, and are to be."""
        self._cache.reserve(start + len(tokens))
        visits = list(_visits(*settled, start, start + len(tokens), tree_at, tree)) if settled else []
        numbers = np.array([*tokens, *_tree_masks(tree), *(number for visit in visits for number in visit)], np.int64)
        at, fields = address(numbers), self._cache.fields
        rows = (at, len(tokens), start, len(logits), address(logits), tree_at, at + 8 * len(tokens))
        recurrence = (settled[0] if settled else 0, at + 8 * (len(tokens) + len(tree.tokens)), len(visits))
        if spans := spans_in(tokens):
            _embeddings, addresses = self._pictures(tokens)  # The name keeps their memory.
            per_layer = self.table.description.per_layer_embeddings
            numbers[np.flatnonzero(addresses)] = per_layer.picture_id if per_layer else 0
            fields = fields | {"pictures": address(addresses)}
            steps = self.table.both_ways(steps) if spans[0][1].both_ways else steps
        self._run(steps, Pass(*rows, *recurrence, **fields))

    def _pictures(self, tokens: Sequence[int]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The rows of the pass's pictures, before the embedding's scale, and `Pass.pictures`."""
        model = self.table.description
        embeddings = aligned(len(tokens) * model.hidden_size).reshape(len(tokens), -1)
        addresses = np.zeros(len(tokens), np.int64)
        for place, token in enumerate(tokens):
            if isinstance(token, PictureToken):
                embeddings[place] = token.span.embeddings()[token.row] / model.embedding_scale
                addresses[place] = address(embeddings[place])
        return embeddings, addresses

    def _run(self, steps: NDArray[np.int64], run: Pass) -> None:
        fields = np.array(run, np.int64)
        self._pool.run(steps, address(fields))


def _tree_masks(tree: Tree) -> list[int]:
    tree_masks: list[int] = []
    for node, parent in enumerate(tree.parents):
        tree_masks.append(1 << node | (0 if parent == ROOT else tree_masks[parent]))
    return tree_masks


def _visits(before: int, after: int, start: int, end: int, tree_at: int, tree: Tree) -> Iterator[Visit]:
    """A node that does not follow the one before it starts again from the settled state."""
    for slot in range(before, after):
        yield Visit(slot, SETTLED if slot else ZEROS, SETTLED)
    visited: list[int] = []
    for slot in range(max(min(tree_at, end) - 1, start), end):
        path = [
            *range(after, min(slot + 1, tree_at)),
            *(tree_at + node for node in tree.path_to(max(slot - tree_at, ROOT))),
        ]
        for number in range(len(visited) if path[: len(visited)] == visited else 0, len(path)):
            yield Visit(path[number], WORKING if number else SETTLED if after else ZEROS, WORKING)
        visited = path
