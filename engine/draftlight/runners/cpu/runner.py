"""The CPU runner: decides what a call has to compute, and hands it to the team."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import Model
from draftlight.checkpoint.formats import describe_weights
from draftlight.runners.cpu.buffers import address, aligned
from draftlight.runners.cpu.kv_cache import KvCache
from draftlight.runners.cpu.layout import TILINGS, Pass
from draftlight.runners.cpu.status import describe, path_for, processor_features
from draftlight.runners.cpu.steps import StepTable
from draftlight.runners.cpu.team import Serve, shared_team
from draftlight.runners.cpu.weights import Weights
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import Floats, HostScores, Rule
from draftlight.runners.slots import Moves, Slots
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import DraftlightError
from draftlight.system.machine import usable_cores
from draftlight.trace.settings import MAX_DRAFT


class CpuRunner:
    name = "cpu"
    cannot_rewind: str | None = None
    branches = True

    def __init__(self, model: Model, options: RunnerOptions, kernels: Serve) -> None:
        self._description = model.description
        path, threads = path_for(processor_features()), options.threads or usable_cores()
        self._tiling, self._team = TILINGS[path], shared_team(kernels, threads)
        weights = Weights(model, options, threads)
        self.vocab_size, self.context, self.notices = model.description.vocab_size, options.context, weights.notices
        held = [(model[parameter], matrix.format) for parameter, matrix in weights.matrices.items()]
        self.description = f"{describe(path, threads)}, {describe_weights(held)}"
        self.chunk = 96 if model.description.hidden_size <= 2048 else 48
        self._table = StepTable(model, weights, self._tiling, self.chunk, threads)
        self._pass = np.zeros(len(Pass._fields), np.int64)
        self._new_tokens, self._lineages = np.zeros((2, self.chunk), np.int64)
        self._logits = aligned(0).reshape(0, self._table.logits_stride)
        self.forget()

    def cached(self, tokens: Sequence[int]) -> int:
        return self._slots.cached(tokens)

    def read(self, tokens: Sequence[int]) -> None:
        if self.cached(tokens) < len(tokens):
            self._compute(tokens, NO_GUESSES, 0, self._slots.keep(tokens, len(tokens)))

    def score(self, text: list[int], tree: Tree, rule: Rule, position: int, first: int = ROOT) -> HostScores:
        logits = self._compute(text, tree, len(tree.tokens) - first, self._slots.keep_for(text, tree, first))
        return HostScores(logits, text, tree, rule, position)

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        return self._compute(tokens, NO_GUESSES, last, self._slots.keep(tokens, max(len(tokens) - last, 0)))

    def forget(self) -> None:
        self._slots = Slots()
        self._cache = KvCache(self._description, self._tiling, self._team.threads, self.context)

    def close(self) -> None:
        self._team.dismiss()
        self.forget()
        for name in ("_table", "_logits"):
            vars(self).pop(name, None)

    def _compute(self, text: Sequence[int], tree: Tree, last: int, moves: Moves) -> Floats:
        """Whatever the slots lack of text and tree. If that fails, the moves may be owed, so nothing stays cached."""
        try:
            self._run(text, tree, last, np.array(moves, np.int64))
        except BaseException:
            self.forget()
            raise
        self._slots.text += text[len(self._slots.text) :]
        self._slots.tree = Tree(tuple(tree.tokens), tuple(tree.parents))
        return self._logits[:last, : self.vocab_size]

    def _run(self, text: Sequence[int], tree: Tree, last: int, moves: NDArray[np.int64]) -> None:
        known, known_nodes, end = len(self._slots.text), len(self._slots.tree.tokens), len(text) + len(tree.tokens)
        tokens = [*text[known:], *tree.tokens[known_nodes:]]
        lineages = [0] * (len(text) - known) + _lineages(tree)[known_nodes:]
        # The kernels check no bounds.
        if not last <= end <= self.context or len(tree.tokens) > MAX_DRAFT:
            raise DraftlightError(f"A pass takes from {last} to {self.context:,} tokens, not {end:,}.")
        if not 0 <= min(tokens) <= max(tokens) < self.vocab_size:
            raise DraftlightError(f"The text holds a token id that this model lacks: it has {self.vocab_size:,}.")
        self._cache.reserve(end)
        if last > len(self._logits):
            self._logits = aligned(last * self._table.logits_stride).reshape(last, -1)
        first_wanted = len(tokens) - last
        for at in range(0, len(tokens), self.chunk):
            count = min(self.chunk, len(tokens) - at)
            self._new_tokens[:count], self._lineages[:count] = tokens[at : at + count], lineages[at : at + count]
            wanted = max(at + count - max(at, first_wanted), 0)
            logits = address(self._logits[max(at - first_wanted, 0) :])
            rows = (address(self._new_tokens), count, known + known_nodes + at, wanted, logits)
            places = (len(text), address(self._lineages), address(moves), 0 if at else len(moves))
            self._pass[:] = Pass(*rows, *places, *self._cache.fields)
            self._team.run(self._table.steps if wanted else self._table.steps_without_logits, address(self._pass))


def _lineages(tree: Tree) -> list[int]:
    lineages: list[int] = []
    for node, parent in enumerate(tree.parents):
        lineages.append(1 << node | (0 if parent == ROOT else lineages[parent]))
    return lineages
