"""Feeds tokens to the network through fixed buffers, by a graph where there is one."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from draftlight.runners.cuda.graphs import Work
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.network import Cache, Operations, forward
from draftlight.runners.cuda.weights import Weights

Shape = tuple[int, int]
"""A token count from `WIDTHS`, and a context bucket."""


class Passes:
    def __init__(self, weights: Weights, context: int, ops: Operations) -> None:
        shape, device = weights.architecture, weights.device
        self.weights, self.context, self.ops = weights, context, ops
        self.cache = Cache(weights, context + WIDTHS[-1])
        self.graphs: dict[Shape, Work] = {}
        self._start = torch.zeros(1, dtype=torch.int64, device=device)
        self._stream = torch.zeros(WIDTHS[-1], shape.hidden_size, dtype=torch.float32, device=device)
        self._logits = torch.zeros(WIDTHS[-1], shape.vocab_size, dtype=torch.float32, device=device)

    def shapes(self) -> list[Shape]:
        """Largest first, so that later graphs fit in the memory of earlier ones."""
        return [(width, span) for width in WIDTHS[::-1] for span in self.ops.spans(self.cache.positions)[::-1]]

    def work(self, shape: Shape) -> Work:
        """A pass over the fixed buffers."""
        width, span = shape
        buffers = (self._stream[:width], self._start, span, self._logits[:width])
        return functools.partial(forward, self.weights, self.ops, self.cache, *buffers)

    def run(self, tokens: Sequence[int], start: int, last: int) -> Tensor:
        """Queue a pass of tokens from position `start`. The logits of the `last` ones are valid until the next."""
        count = len(tokens)
        if count > WIDTHS[-1]:
            logits = self._logits[:last] if last <= WIDTHS[-1] else self._logits.new_empty(last, self._logits.shape[1])
            self._start.fill_(start)
            stream = self._embed(tokens).to(self.weights.device)
            forward(self.weights, self.ops, self.cache, stream, self._start, start + count, logits)
            return logits
        width = next(width for width in WIDTHS if width >= count)
        span = next(span for span in self.ops.spans(self.cache.positions) if span >= start + width)
        work = self.graphs.get((width, span)) or self.work((width, span))
        # No real token sees the padding, and a later pass overwrites its keys.
        return self.run_with(work, [*tokens, *[tokens[-1]] * (width - count)], start)[count - last : count]

    def run_with(self, work: Work, tokens: Sequence[int], start: int) -> Tensor:
        # From memory that is not pinned, CUDA takes its copy before the call returns.
        self._stream[: len(tokens)].copy_(self._embed(tokens), non_blocking=True)
        self._start.fill_(start)
        work()
        return self._logits[: len(tokens)]

    def wipe(self) -> None:
        """A faulty pass may have left NaN in the cache, which a share of zero does not hide."""
        for stored in self.cache.layers:
            stored.zero_()

    def _embed(self, tokens: Sequence[int]) -> Tensor:
        return self.weights.embedding.floats(torch.tensor(tokens), torch.float32).contiguous()
