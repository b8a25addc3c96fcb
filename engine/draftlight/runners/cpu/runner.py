"""The CPU runner: decides what a call has to compute, and hands it to the team."""

from collections.abc import Sequence

import numpy as np

from draftlight.checkpoint.description import Model
from draftlight.checkpoint.formats import describe_weights
from draftlight.runners.cpu.buffers import address, aligned
from draftlight.runners.cpu.kv_cache import KvCache
from draftlight.runners.cpu.layout import TILINGS, Pass
from draftlight.runners.cpu.status import describe, path_for, processor_features
from draftlight.runners.cpu.steps import StepTable
from draftlight.runners.cpu.team import Serve, shared_team
from draftlight.runners.cpu.weights import Weights
from draftlight.runners.protocol import RunnerOptions, shared_prefix
from draftlight.runners.sampling import Floats, HostScores, Rule
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import DraftlightError
from draftlight.system.machine import usable_cores


class CpuRunner:
    name = "cpu"
    cannot_rewind: str | None = None
    branches = False

    def __init__(self, model: Model, options: RunnerOptions, kernels: Serve) -> None:
        self._description = model.description
        path, threads = path_for(processor_features()), options.threads or usable_cores()
        self._tiling, self._team = TILINGS[path], shared_team(kernels, threads)
        weights = Weights(model, options, threads)
        self.vocab_size, self.context, self.notices = model.description.vocab_size, options.context, weights.notices
        held = [(model[parameter], matrix.format) for parameter, matrix in weights.matrices.items()]
        self.description = f"{describe(path, threads)}, {describe_weights(held)}"
        self.chunk = 96 if model.description.hidden_size <= 2048 else 48
        self._table = StepTable(model, weights, self._tiling, self.chunk)
        self._pass = np.zeros(len(Pass._fields), np.int64)
        self._new_tokens = np.zeros(self.chunk, np.int64)
        self._logits = aligned(0).reshape(0, self._table.logits_stride)
        self.forget()

    def cached(self, tokens: Sequence[int]) -> int:
        return shared_prefix(self._tokens, tokens)

    def read(self, tokens: Sequence[int]) -> None:
        if (start := self.cached(tokens)) < len(tokens):
            self._compute(tokens, start, 0)

    def score(self, text: list[int], tree: Tree, rule: Rule, position: int, first: int = ROOT) -> HostScores:
        return HostScores(self.logits(tree.after(text), len(tree.tokens) + 1), text, tree, rule, position)

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        if last > len(self._logits):
            self._logits = aligned(last * self._table.logits_stride).reshape(last, -1)
        self._compute(tokens, min(self.cached(tokens), len(tokens) - last), last)
        return self._logits[:last, : self.vocab_size]

    def forget(self) -> None:
        self._tokens: list[int] = []
        self._cache = KvCache(self._description, self._tiling, self._team.threads, self.context)

    def close(self) -> None:
        self._team.dismiss()
        self.forget()
        for name in ("_table", "_logits"):
            vars(self).pop(name, None)

    def _compute(self, tokens: Sequence[int], start: int, last: int) -> None:
        # The kernels check no bounds.
        if start < 0 or len(tokens) > self.context:
            raise DraftlightError(f"A pass takes from {last} to {self.context:,} tokens, not {len(tokens):,}.")
        if not 0 <= min(tokens[start:]) <= max(tokens[start:]) < self.vocab_size:
            raise DraftlightError(f"The text holds a token id that this model lacks: it has {self.vocab_size:,}.")
        try:
            self._cache.reserve(len(tokens))
        except BaseException:
            self.forget()
            raise
        del self._tokens[start:]
        first_wanted = len(tokens) - last
        for begin in range(start, len(tokens), self.chunk):
            new = tokens[begin : begin + self.chunk]
            self._new_tokens[: len(new)] = new
            wanted = max(begin + len(new) - max(begin, first_wanted), 0)
            logits = address(self._logits[max(begin - first_wanted, 0) :])
            counts = (len(new), begin, wanted)
            self._pass[:] = Pass(address(self._new_tokens), *counts, logits, *self._cache.fields)
            self._team.run(self._table.steps if wanted else self._table.steps_without_logits, address(self._pass))
            self._tokens += new
