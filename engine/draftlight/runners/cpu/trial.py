"""Tries freshly compiled kernels on a small random model, before any real model depends on them."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.architecture import weight_shapes
from draftlight.checkpoint.protocol import Architecture, Checkpoint
from draftlight.runners.cpu import reference
from draftlight.runners.cpu.runner import CpuRunner
from draftlight.runners.protocol import RunnerOptions

SHAPE = Architecture(
    layers=1,
    hidden_size=64,
    feed_forward_size=96,
    heads=4,
    kv_heads=2,
    head_size=16,
    vocab_size=50,
    norm_epsilon=1e-5,
    rotary_frequencies=tuple(0.5**n for n in range(8)),
)


@dataclass
class _Weight:
    values: NDArray[np.float32]
    kind = "F32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def floats(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        return self.values[start:stop]


class RandomModel:
    """As much of a checkpoint as the CPU runner reads."""

    name, fingerprint = "the trial model", ""

    def __init__(self, shape: Architecture) -> None:
        self._shape, random = shape, np.random.default_rng(0)
        self.values = {
            name: random.normal(1.0 if "norm" in name else 0.0, 0.15, size).astype(np.float32)
            for name, size in weight_shapes(shape).items()
        }

    def architecture(self) -> Architecture:
        return self._shape

    def weight(self, name: str) -> _Weight:
        return _Weight(self.values[name])


def try_kernels(shape: Architecture = SHAPE, length: int = 20) -> None:
    model, tokens = RandomModel(shape), [7 * n % shape.vocab_size for n in range(length)]
    runner = CpuRunner(cast(Checkpoint, model), RunnerOptions(context=length, threads=2))
    try:
        together = runner.score(tokens, length).logits.copy()
        apart = [runner.score(tokens[: n + 1], 1).logits[0].copy() for n in range(length)]
    finally:
        runner.close()
    expected = reference.logits(shape, model.values.__getitem__, tokens)
    if not np.array_equal(together, apart):
        raise ArithmeticError("a token's result depends on the size of the pass")
    if not np.linalg.norm(together - expected) < 0.05 * np.linalg.norm(expected):
        raise ArithmeticError("the results are wrong")
