"""The CPU runner: decides what a call has to compute, and hands it to the team."""

from collections.abc import Sequence

import numpy as np

from draftlight.checkpoint.protocol import Checkpoint
from draftlight.runners.cpu.buffers import address, aligned
from draftlight.runners.cpu.cache import Cache
from draftlight.runners.cpu.compiling import compiled_pass
from draftlight.runners.cpu.layout import TILINGS, Pass
from draftlight.runners.cpu.plan import Plan
from draftlight.runners.cpu.status import describe, path_for, processor_features
from draftlight.runners.cpu.team import shared_team
from draftlight.runners.cpu.weights import Weights
from draftlight.runners.protocol import RunnerOptions, shared_prefix
from draftlight.runners.sampling import HostScores
from draftlight.system.errors import DraftlightError
from draftlight.system.machine import usable_cores


class CpuRunner:
    name = "cpu"
    cannot_rewind: str | None = None

    def __init__(self, checkpoint: Checkpoint, options: RunnerOptions) -> None:
        shape = self._shape = checkpoint.architecture()
        path, threads = path_for(processor_features()), options.threads or usable_cores()
        self._tiling = TILINGS[path]
        self._team = shared_team(compiled_pass(options.progress, options.cancel), threads)
        weights = Weights(checkpoint, shape, options, threads)
        self.vocab_size, self.context, self.notices = shape.vocab_size, options.context, weights.notices
        formats = sorted({matrix.format.name for matrix in weights.matrices.values()})
        self.description = f"{describe(path, threads)}, {' + '.join(formats)}"
        self.chunk = 96 if shape.hidden_size <= 2048 else 48
        self._plan = Plan(checkpoint, shape, weights, self._tiling, self.chunk)
        self._pass = np.zeros(len(Pass._fields), np.int64)
        self._new_tokens = np.zeros(self.chunk, np.int64)
        self._logits = aligned(0).reshape(0, self._plan.logits_stride)
        self.forget()

    def cached(self, tokens: Sequence[int]) -> int:
        return shared_prefix(self._tokens, tokens)

    def read(self, tokens: Sequence[int]) -> None:
        if (start := self.cached(tokens)) < len(tokens):
            self._compute(tokens, start, 0)

    def score(self, tokens: Sequence[int], last: int) -> HostScores:
        if last > len(self._logits):
            self._logits = aligned(last * self._plan.logits_stride).reshape(last, -1)
        self._compute(tokens, min(self.cached(tokens), len(tokens) - last), last)
        return HostScores(self._logits[:last, : self.vocab_size])

    def forget(self) -> None:
        self._tokens: list[int] = []
        self._cache = Cache(self._shape, self._tiling, self._team.threads, self.context)

    def close(self) -> None:
        self._team.dismiss()
        self.forget()
        for name in ("_plan", "_logits"):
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
            self._team.run(self._plan.steps if wanted else self._plan.steps_without_logits, address(self._pass))
            self._tokens += new
