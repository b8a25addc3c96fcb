"""What a model computes, as a list of layers. A family writes it, and a runner translates each kind of layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.tensors import Tensor


@dataclass(frozen=True)
class Parameter:
    """A tensor that the model needs, by its name in transformers. A matrix is [outputs, inputs]."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]
    """Radians per position for each of `head_size / 2` pairs, with any scaling applied. Zeros turn nothing."""
    scale: float = 1.0
    """Multiplies cosine and sine (YaRN)."""

    def table(self, positions: int) -> NDArray[np.float32]:
        """[positions, 2, head_size / 2]: cosines, then sines."""
        angles = np.outer(np.arange(positions), self.frequencies)
        return np.asarray(np.stack([np.cos(angles), np.sin(angles)], 1) * self.scale, np.float32)


@dataclass(frozen=True, kw_only=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    rotary: Rotary
    window: int | None = None
    """A token sees only this many positions, its own included."""
    qkv: tuple[Parameter, ...]
    output: Parameter
    biases: tuple[Parameter, ...] = ()
    """Of query, key and value, if they have any."""
    head_norms: tuple[Parameter, ...] = ()
    """The RMS norms of each query head and each key head, if there are any."""


@dataclass(frozen=True, kw_only=True)
class Gated:
    """down(silu(gate(x)) * up(x))"""

    gate_up: tuple[Parameter, ...]
    down: Parameter


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Each half reads an RMS norm of the residual stream, and adds its result to the stream."""

    mixer_norm: Parameter
    mixer: Attention
    feed_forward_norm: Parameter
    feed_forward: Gated


@dataclass(frozen=True, kw_only=True)
class Description:
    embedding: Parameter
    layers: tuple[Layer, ...]
    final_norm: Parameter
    head: Parameter
    """The embedding again, if the two are tied."""
    norm_epsilon: float

    @property
    def vocab_size(self) -> int:
        return self.embedding.shape[0]

    @property
    def hidden_size(self) -> int:
        return self.embedding.shape[1]

    def projections(self) -> Iterator[tuple[Parameter, ...]]:
        """The matrices that a pass reads, in its order. Those that share an input come together."""
        for layer in self.layers:
            yield from (layer.mixer.qkv, (layer.mixer.output,), layer.feed_forward.gate_up, (layer.feed_forward.down,))
        yield (self.head,)

    def matrices(self) -> list[Parameter]:
        return [matrix for projection in self.projections() for matrix in projection]

    def vectors(self) -> Iterator[Parameter]:
        for layer in self.layers:
            yield from (layer.mixer_norm, *layer.mixer.biases, *layer.mixer.head_norms, layer.feed_forward_norm)
        yield self.final_norm

    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys([self.embedding, *self.matrices(), *self.vectors()]))


@dataclass(frozen=True)
class Model:
    """All that a tuned runner gets."""

    name: str
    description: Description
    tensors: Mapping[str, Tensor]
    fingerprint: str = ""
    """Hex digits that change when the weights do. Empty for a model without files."""

    def __getitem__(self, parameter: Parameter) -> Tensor:
        return self.tensors[parameter.name]
