"""What the kernels compute, in NumPy. A pass here is a whole text, from position 0."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import (
    Activation,
    Attention,
    DeltaNet,
    Experts,
    Matrix,
    Model,
    Rotary,
    Vector,
)
from draftlight.runners.cpu.layout import BLOCK
from draftlight.runners.forward import run_pass
from draftlight.vision.spans import PictureSpan, PictureToken, rotary_positions, spans_in

Array = NDArray[Any]


_HADAMARD = (-1.0) ** np.bitwise_count(np.bitwise_and.outer(np.arange(BLOCK), np.arange(BLOCK)))


def hadamard(x: Array) -> Array:
    """The Hadamard transform of each block of 32 in the last axis. `hadamard(x) @ hadamard(w).T / 32` equals `x @ w.T`.

    It spreads an outlier over its block, so that the block's scale suits all of it. That halves the error of 8 bits.
    """
    result: Array = (x.reshape(-1, BLOCK) @ _HADAMARD.astype(x.dtype)).reshape(x.shape)
    return result


def quantised(x: Array) -> Array:
    """Activations as a product sees them: 8-bit integers, with a scale for each block."""
    blocks = np.pad(x, ((0, 0), (0, -x.shape[1] % BLOCK))).astype(np.float32).reshape(len(x), -1, BLOCK)
    peaks = np.maximum(np.abs(blocks).max(-1, keepdims=True), np.float32(2.0**-101))
    integers = np.rint(blocks * (np.float32(127) / peaks))
    result: Array = (integers * (peaks / np.float32(127)).astype(np.float64)).reshape(len(x), -1)[:, : x.shape[1]]
    return result


def rms_norm(x: Array, weight: Array | float, epsilon: float) -> Array:
    result: Array = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight
    return result


def sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-np.clip(x, -80, 80)))
    return result


def activate(x: Array, activation: Activation = "silu") -> Array:
    """GELU is the approximation by tanh."""
    result: Array = x * sigmoid(x if activation == "silu" else (8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    return result


def rotate(x: Array, rotary: Rotary, positions: Array) -> Array:
    """[tokens, heads, size]. The positions are one for each token, or [tokens, 3] for M-RoPE."""
    places = positions[:, rotary.axes] if positions.shape[1:] == (3,) else positions.reshape(-1, 1)
    turns = rotary.scale * np.exp(1j * places * np.array(rotary.frequencies))[:, None]
    first, second, rest = np.split(x, [turns.shape[2], 2 * turns.shape[2]], -1)
    turned = (first + 1j * second) * turns
    return np.concatenate([turned.real, turned.imag, rest], -1)


def delta_rule(queries: Array, keys: Array, values: Array, decays: Array, shares: Array) -> Array:
    """[tokens, heads, size], and [tokens, heads] for the last two."""
    state, results = np.zeros((*keys.shape[1:], values.shape[2])), []
    for query, key, value, decay, share in zip(queries, keys, values, decays, shares, strict=True):
        state = state * decay[:, None, None]
        state = state + np.einsum("hk,hv->hkv", key, (value - np.einsum("hk,hkv->hv", key, state)) * share[:, None])
        results.append(np.einsum("hk,hkv->hv", query, state))
    return np.array(results)


@dataclass
class Steps:
    model: Model
    rounded: Callable[[Array], Array] = quantised
    """What a product does to its inputs."""
    tokens: Sequence[int] = ()
    start: int = 0
    text_length: int = 0
    caches: dict[Attention, Array] = field(default_factory=dict)
    """[positions, 2, kv_heads, size]"""
    hidden: dict[int, Array] = field(default_factory=dict)
    pictures: Sequence[tuple[int, PictureSpan]] = ()
    """All of the text's, by their slots."""

    def embed(self, table: Matrix) -> Array:
        description, rows = self.model.description, self.model[table].floats().astype(np.float64)

        def row(token: int) -> Any:
            if not isinstance(token, PictureToken):
                return rows[token]
            if (per_layer := description.per_layer_embeddings) and table == per_layer.table:
                return rows[per_layer.picture_id]
            return token.span.embeddings()[token.row] / description.embedding_scale

        return np.array([row(token) for token in self.tokens], np.float64)

    def _rotate(self, heads: Array, rotary: Rotary, slots: Array) -> Array:
        grids = rotary_positions(self.pictures, slots.max() + 1)[slots.ravel()]
        return rotate(heads, rotary, grids if rotary.axes else slots)

    def norm(self, residual: Array, weight: Vector | None) -> Array:
        return rms_norm(residual, self.model.floats(weight) if weight else 1.0, self.model.description.norm_epsilon)

    def project(self, inputs: Array, matrices: Sequence[Matrix]) -> Array:
        result: Array = self.rounded(inputs) @ np.concatenate([self.model[matrix].floats() for matrix in matrices]).T
        return result

    def add(self, residual: Array, inputs: Array, matrix: Matrix) -> Array:
        return self.norm_add_scale(self.project(inputs, [matrix]), plus=residual)

    def gate(self, gate_up: Array, activation: Activation, up: Array | None = None) -> Array:
        gate, up = np.split(gate_up, 2, 1) if up is None else (gate_up, up)
        result: Array = activate(gate, activation) * up
        return result

    def attend(self, inputs: Array, attention: Attention) -> Array:
        count, size, group = len(inputs), attention.head_size, attention.heads // attention.kv_heads
        if attention.biases:
            inputs = inputs + np.concatenate([self.model.floats(bias) for bias in attention.biases])
        queries, rest = np.split(inputs, [attention.inputs[0].shape[0]], 1)
        queries, gates = np.split(queries.reshape(count, attention.heads, -1), [size], 2)
        if attention.source is None:
            self._write(rest.reshape(count, -1, attention.kv_heads, size), attention)
        keys, values = self.caches[attention.source or attention].repeat(group, 2).astype(np.float64).swapaxes(0, 1)
        positions, at = self.start + np.arange(count)[:, None], np.arange(len(keys))
        if attention.mask == "prefix":
            positions = np.full_like(positions, self.text_length - 1)
        newest: Any = {"causal": positions, "block": self.start + count - 1, "prefix": positions - 1}[attention.mask]
        for first, span in self.pictures if attention.pictures_both_ways else ():
            inside = span.both_ways & (first <= positions) & (positions < first + span.length)
            newest = np.where(inside, first + span.length - 1, newest)
        oldest = np.maximum(positions + 1 - (attention.window or 2**31), attention.skips_first & (positions > 0))
        queries = self.norm(queries, attention.head_norms[0]) if attention.head_norms else queries
        scores = np.einsum("thi,shi->hts", self._rotate(queries, attention.rotary, positions), keys) * attention.scale
        scores[:, (at < oldest) | (at > newest)] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        result: Array = np.einsum("hts,shi->thi", weights / weights.sum(-1, keepdims=True), values)
        return (result * sigmoid(gates) if attention.gated else result).reshape(count, -1)

    def write_kv(self, inputs: Array, attention: Attention) -> None:
        heads = self.project(inputs, attention.inputs[1:])
        self._write(heads.reshape(len(inputs), -1, attention.kv_heads, attention.head_size), attention)

    def _write(self, heads: Array, attention: Attention) -> None:
        keys = self.norm(heads[:, 0], attention.head_norms[1]) if attention.head_norms else heads[:, 0]
        values = self.norm(heads[:, -1], None) if attention.norms_values else heads[:, -1]
        new = np.stack([self._rotate(keys, attention.rotary, self.start + np.arange(len(keys))), values], 1)
        old = self.caches.get(attention, new)[: self.start]
        self.caches[attention] = np.clip(np.concatenate([old, new]), -65504, 65504).astype(np.float16)

    def gated_delta(self, inputs: Array, net: DeltaNet) -> Array:
        count, floats, width = len(inputs), self.model.floats, net.key_heads * net.key_size
        raw, gates, decays, shares = np.split(inputs, np.cumsum([one.shape[0] for one in net.inputs[:-1]]), 1)
        taps = floats(net.convolution)[:, 0].T
        padded = np.pad(raw, ((len(taps) - 1, 0), (0, 0)))
        convolved = activate(np.sum([tap * padded[n : n + count] for n, tap in enumerate(taps)], 0))
        queries, keys = (
            rms_norm(heads, net.key_size**-0.5, 1e-6 / net.key_size).repeat(net.value_heads // net.key_heads, 1)
            for heads in np.split(convolved[:, : 2 * width].reshape(count, -1, net.key_size), 2, 1)
        )
        values = convolved[:, 2 * width :].reshape(count, net.value_heads, -1)
        decays = np.exp(-np.exp(floats(net.log_rates)) * np.logaddexp(0, decays + floats(net.decay_bias)))
        read = delta_rule(queries * net.key_size**-0.5, keys, values, decays, sigmoid(shares))
        result: Array = self.norm(read, net.norm) * activate(gates.reshape(read.shape))
        return result[:, np.argsort(net.places)].reshape(count, -1)

    def experts(self, inputs: Array, router_inputs: Array, experts: Experts, shared: Array | None) -> Array:
        routed, count = experts.routed, experts.routed.down.stacked
        scores = router_inputs @ np.concatenate([self.model.floats(one) for one in experts.router]).T
        weights = np.exp(scores[:, :count] - scores[:, :count].max(1, keepdims=True))
        chosen = weights * (np.argsort(np.argsort(-weights, 1, kind="stable"), 1) < experts.chosen)
        chosen /= (chosen if experts.renormalises else weights).sum(1, keepdims=True)
        chosen *= self.model.floats(experts.scales) if experts.scales else 1
        stacks = (np.split(self.model[matrix].floats(), count) for matrix in (*routed.gate_up, routed.down))
        result, inputs = np.zeros_like(inputs), self.rounded(inputs)
        for weight, gate, up, down in zip(chosen.T, *stacks, strict=True):
            result += weight[:, None] * (
                self.rounded(self.gate(inputs @ gate.T, routed.activation, inputs @ up.T)) @ down.T
            )
        return result if shared is None else result + shared * sigmoid(scores[:, count:])

    def norm_add_scale(
        self, rows: Array, norm: Vector | None = None, plus: Array | None = None, times: float | Vector = 1
    ) -> Array:
        rows = (self.norm(rows, norm) if norm else rows) + (0 if plus is None else plus)
        return rows * (self.model.floats(times) if isinstance(times, Vector) else times)

    def slice(self, rows: Array, start: int, width: int) -> Array:
        return rows[:, start : start + width]

    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, 1)

    def keep_hidden(self, hidden: Array) -> None:
        self.hidden |= {-1: np.zeros_like(hidden[0]), **dict(enumerate(hidden, self.start))}

    def hidden_before(self) -> Array:
        return np.array([self.hidden[self.start + n - 1] for n in range(len(self.tokens))])

    def logits(self, drafter: Model | None = None) -> Array:
        description = self.model.description
        residual = run_pass(description, self, drafter.description if drafter else None)
        logits, cap = (
            self.project(self.norm(residual, description.final_norm), [description.head]),
            description.logit_cap,
        )
        return cap * np.tanh(logits / cap) if cap else logits


def logits(model: Model, tokens: Sequence[int], rounded: Callable[[Array], Array] = quantised) -> Array:
    return Steps(model, rounded, tokens, pictures=spans_in(tokens)).logits()


def draft_logits(
    target: Model,
    drafter: Model,
    text: Sequence[int],
    guesses: Sequence[int],
    rounded: Callable[[Array], Array] = quantised,
) -> Array:
    """A trained drafter's, for what follows the text and each of a chain of guesses."""
    tensors = ChainMap(dict(drafter.tensors), dict(target.tensors))
    steps = Steps(replace(target, tensors=tensors), rounded, text[:-1], 0, len(text), pictures=spans_in(text))
    steps.logits(drafter)
    steps = replace(steps, model=replace(drafter, tensors=tensors), start=len(text) - 1)
    if block := drafter.description.block:
        return replace(steps, tokens=[text[-1], *[block.mask_token] * (block.size - 1)]).logits()[1 : len(guesses) + 2]
    passes = (replace(steps, tokens=[token], start=steps.start + n) for n, token in enumerate([text[-1], *guesses]))
    return np.concatenate([one.logits() for one in passes])
