"""What a model computes, as a list of layers. A family writes it, and a runner translates each kind of layer.

`runners/forward.py` puts the parts in order, and `runners/cpu/reference.py` gives each one's arithmetic.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.tensors import ConvertedTensor, Tensor

DRAFT = "draft."
"""Begins the names of a trained drafter's own tensors. Any others that it names are its target's."""
Activation = Literal["silu", "gelu"]


@dataclass(frozen=True)
class Parameter:
    """A tensor that the model needs, by its name in transformers."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Matrix(Parameter):
    """[outputs, inputs], which a runner keeps quantised."""

    stacked: int = 1
    """It is so many experts' matrices, one below the other."""
    as_stored: bool = False
    """With the columns in GGUF's order, since reordering them would mean quantising anew."""


@dataclass(frozen=True)
class Vector(Parameter):
    """Few numbers, which a runner keeps as floats: `(stored + plus) * times`."""

    plus: float = 0.0
    times: float = 1.0


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]
    """Radians per position, with any scaling applied. With n of them, channel i of a head turns with channel n + i."""
    scale: float = 1.0
    """Multiplies cosine and sine (YaRN)."""
    axes: tuple[int, ...] = ()
    """For M-RoPE, which of a picture's time, height and width each frequency follows. In text the three are equal."""

    def table(self, positions: int | NDArray[np.int64]) -> NDArray[np.float32]:
        """[slots, 2, frequencies]: cosines, then sines. Of the first so many positions, or of [slots, 3] of them."""
        places = np.arange(positions)[:, None] if isinstance(positions, int) else positions[:, self.axes or (0,)]
        angles = places * np.array(self.frequencies)
        return np.asarray(np.stack([np.cos(angles), np.sin(angles)], 1) * self.scale, np.float32)


@dataclass(frozen=True, kw_only=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    rotary: Rotary
    window: int | None = None
    """A token sees only this many positions, its own included."""
    inputs: tuple[Matrix, ...]
    """Query, key and value. Without the last, the key's product serves for both. With a `source`, only the query."""
    output: Matrix
    biases: tuple[Vector, ...] = ()
    """Of query, key and value, if they have any."""
    head_norms: tuple[Vector, ...] = ()
    """The RMS norms of each query head and each key head, if there are any."""
    norms_values: bool = False
    """Each value head gets an RMS norm without weights."""
    scale: float
    """Multiplies the scores."""
    gated: bool = False
    """Each query head is followed by as many numbers again, whose sigmoid multiplies the head's result."""
    source: "Attention | None" = None
    """The earlier layer, or the target's, whose keys and values it reads. It then has none of its own."""
    mask: Literal["causal", "block", "prefix"] = "causal"
    """Itself and what is earlier; or the rest of the pass too; or, standing where the text's last token does, only what
    is before that. The last two are for trained drafters."""
    pictures_both_ways: bool = False
    """It has the mask `block` in the pass over a picture whose rows see each other."""
    skips_first: bool = False
    """Later tokens do not see position 0, which has no hidden state before it for a trained drafter to read."""


@dataclass(frozen=True, kw_only=True)
class DeltaNet:
    """A gated delta rule. In place of keys and values, each value head keeps a state of [key_size, value_size]."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    inputs: tuple[Matrix, ...]
    """Queries, keys and values in one; the result's gate; each head's decay; each head's share of an update."""
    convolution: Vector
    """[channels, 1, taps], over the first input of the latest tokens."""
    log_rates: Vector
    decay_bias: Vector
    norm: Vector
    output: Matrix

    @property
    def journal_size(self) -> int:
        """The inputs of a token that it takes to update the state."""
        return self.convolution.shape[0] + 2 * self.value_heads

    @property
    def places(self) -> list[int]:
        """Where each value head's result goes among the inputs of `output`."""
        heads, group = range(self.value_heads), self.value_heads // self.key_heads
        return [head % group * self.key_heads + head // group if self.output.as_stored else head for head in heads]


@dataclass(frozen=True, kw_only=True)
class GatedMLP:
    """down(activation(gate(x)) * up(x))"""

    gate_up: tuple[Matrix, ...]
    down: Matrix
    activation: Activation = "silu"


@dataclass(frozen=True, kw_only=True)
class Experts:
    """A token goes through the few experts with the best scores, which weigh in by the softmax of all scores."""

    routed: GatedMLP
    """Of stacked matrices."""
    chosen: int
    renormalises: bool
    """The weights of the chosen are made to add up to 1."""
    router: tuple[Vector, ...]
    """[experts, hidden], then perhaps [1, hidden]: a score whose sigmoid multiplies the result of `shared`."""
    scales: Vector | None = None
    """One more factor for each expert."""
    shared: GatedMLP | None = None
    """Every token goes through it too."""
    norms: tuple[Vector, ...] = ()
    """Gemma's own for the router's input, the experts' input, the experts' result and that of `shared`."""


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Each part reads an RMS norm of the residual stream, and adds its result to the stream."""

    mixer_norm: Vector
    mixer: Attention | DeltaNet
    mixer_result_norm: Vector | None = None
    feed_forward_norm: Vector
    feed_forward: GatedMLP | Experts
    feed_forward_result_norm: Vector | None = None
    per_layer_mlp: GatedMLP | None = None
    """A third part, which reads the residual without a norm. Its `up` is the layer's own embedding of the token."""
    per_layer_result_norm: Vector | None = None
    scale: Vector | None = None
    """One number, which multiplies the stream at the end."""


@dataclass(frozen=True, kw_only=True)
class PerLayerEmbeddings:
    """Gemma 4's second embedding, with a piece for each layer."""

    table: Matrix
    projection: Matrix
    norm: Vector
    picture_id: int = 0
    """The token that is looked up for a picture's rows."""


@dataclass(frozen=True)
class Block:
    mask_token: int
    size: int
    """The tokens of a pass: the text's last, and a mask for each guess."""


@dataclass(frozen=True, kw_only=True)
class Feed:
    """What a trained drafter reads of its target, and how it guesses. Its `Description` has its head."""

    taps: tuple[int, ...] = ()
    """The target's layers whose outputs it joins. Without any, it joins a token and the final hidden state before."""
    block: Block | None = None
    """It guesses a block in one pass. Otherwise it steps, a token a pass."""
    norms: tuple[Vector, ...] = ()
    join: Matrix
    norm: Vector | None = None
    """The join lies between the norms of its inputs and that of its result, if it has any."""
    back: Matrix | None = None
    """Makes its own hidden state as wide as the target's."""


@dataclass(frozen=True, kw_only=True)
class Description:
    embedding: Matrix
    embedding_scale: float = 1.0
    per_layer_embeddings: PerLayerEmbeddings | None = None
    feed: Feed | None = None
    """None for a model of its own."""
    layers: tuple[Layer, ...]
    final_norm: Vector
    head: Matrix
    """The embedding again, if the two are tied."""
    logit_cap: float | None = None
    """Logits become `cap * tanh(logits / cap)`."""
    norm_epsilon: float

    @property
    def vocab_size(self) -> int:
        return self.head.shape[0]

    @property
    def hidden_size(self) -> int:
        return self.final_norm.shape[0]

    @property
    def attentions(self) -> list[Attention]:
        return [layer.mixer for layer in self.layers if isinstance(layer.mixer, Attention)]

    @property
    def delta_nets(self) -> list[DeltaNet]:
        return [layer.mixer for layer in self.layers if isinstance(layer.mixer, DeltaNet)]

    def owns(self, parameter: Parameter) -> bool:
        return self.feed is None or parameter.name.startswith(DRAFT)

    def tables(self) -> list[Matrix]:
        """Its own matrices in which tokens are looked up."""
        return list(
            filter(
                self.owns, [self.embedding, *([self.per_layer_embeddings.table] if self.per_layer_embeddings else [])]
            )
        )

    def projections(self) -> list[tuple[Matrix, ...]]:
        """Its own matrices that a pass multiplies with. Those that share an input come together."""
        only_read = {(table,) for table in self.tables() if table != self.head}
        found = (group for group in self._groups if isinstance(group[0], Matrix) and group not in only_read)
        return [tuple(one for one in group if isinstance(one, Matrix)) for group in found]

    @property
    def block(self) -> Block | None:
        return self.feed.block if self.feed else None

    def matrices(self) -> list[Matrix]:
        return [matrix for projection in self.projections() for matrix in projection]

    def vectors(self) -> list[Vector]:
        return [one for group in self._groups for one in group if isinstance(one, Vector)]

    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys([*self.tables(), *self.matrices(), *self.vectors()]))

    @cached_property
    def _groups(self) -> list[tuple[Parameter, ...]]:
        parts = (self.per_layer_embeddings, self.feed, self.layers, self.final_norm, self.head)
        return [group for group in dict.fromkeys(_groups_in(parts)) if self.owns(group[0])]


def _groups_in(part: object) -> Iterator[tuple[Parameter, ...]]:
    """The parameters in a part of a description, in the order of its fields. Those in one field come together."""
    if isinstance(part, Parameter):
        yield (part,)
    elif isinstance(part, tuple) and part and all(isinstance(one, Parameter) for one in part):
        yield part
    elif isinstance(part, tuple):
        for one in part:
            yield from _groups_in(one)
    elif is_dataclass(part) and not isinstance(part, Rotary):
        for field in fields(part):
            yield from _groups_in(getattr(part, field.name))


@dataclass(frozen=True)
class Model:
    """All that a tuned runner gets."""

    name: str
    description: Description
    tensors: Mapping[str, Tensor]
    fingerprint: str = ""
    """Hex digits that change when the weights do. Empty for a model without files."""

    def __getitem__(self, parameter: Parameter) -> Tensor:
        tensor, as_stored = self.tensors[parameter.name], isinstance(parameter, Matrix) and parameter.as_stored
        return tensor.source if as_stored and isinstance(tensor, ConvertedTensor) else tensor

    def floats(self, vector: Vector) -> NDArray[np.float32]:
        return (self[vector].floats() + np.float32(vector.plus)) * np.float32(vector.times)
