"""What the kernels compute, in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import Attention, Model, Parameter, Rotary
from draftlight.runners.cpu.layout import BLOCK
from draftlight.runners.forward import run_layers

Array = NDArray[Any]


_HADAMARD = (-1.0) ** np.bitwise_count(np.bitwise_and.outer(np.arange(BLOCK), np.arange(BLOCK)))


def mix(x: Array) -> Array:
    """The Hadamard transform of each block of 32 in the last axis. `mix(x) @ mix(w).T / 32` equals `x @ w.T`.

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


def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    result: Array = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight
    return result


def swiglu(gate: Array, up: Array) -> Array:
    result: Array = gate / (1 + np.exp(-np.clip(gate, -80, 80))) * up
    return result


def rotate(x: Array, rotary: Rotary) -> Array:
    """[positions, heads, size]"""
    turns = rotary.scale * np.exp(1j * np.outer(np.arange(len(x)), rotary.frequencies))[:, None]
    first, second = np.split(x, 2, -1)
    turned = (first + 1j * second) * turns
    return np.concatenate([turned.real, turned.imag], -1)


def attend(queries: Array, keys: Array, values: Array, window: int | None) -> Array:
    """[positions, heads, size], with fewer heads of keys and values."""
    group = queries.shape[1] // keys.shape[1]
    keys, values = (np.clip(x, -65504, 65504).astype(np.float16).repeat(group, 1) for x in (keys, values))
    scores = np.einsum("thi,shi->hts", queries, keys.astype(np.float64)) / np.sqrt(queries.shape[2])
    distance = np.subtract.outer(np.arange(len(keys)), np.arange(len(keys)))
    scores[:, (distance < 0) | (distance >= (window or len(keys)))] = -np.inf
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    result: Array = np.einsum("hts,shi->thi", weights / weights.sum(-1, keepdims=True), values.astype(np.float64))
    return result


@dataclass
class _Steps:
    model: Model
    stream: Array

    def norm(self, weight: Parameter, x: Array | None = None) -> Array:
        return rms_norm(
            self.stream if x is None else x, self.model[weight].floats(), self.model.description.norm_epsilon
        )

    def project(self, inputs: Array, matrices: Sequence[Parameter]) -> Array:
        result: Array = quantised(inputs) @ np.concatenate([self.model[matrix].floats() for matrix in matrices]).T
        return result

    def attend(self, qkv: Array, attention: Attention, layer: int) -> Array:
        if attention.biases:
            qkv = qkv + np.concatenate([self.model[bias].floats() for bias in attention.biases])
        heads = qkv.reshape(len(qkv), -1, attention.head_size)
        q, k, v = np.split(heads, [attention.heads, attention.heads + attention.kv_heads], 1)
        if attention.head_norms:
            q, k = map(self.norm, attention.head_norms, (q, k))
        return attend(rotate(q, attention.rotary), rotate(k, attention.rotary), v, attention.window).reshape(len(q), -1)

    def swiglu(self, gate_up: Array) -> Array:
        return swiglu(*np.split(gate_up, 2, 1))

    def add(self, inputs: Array, matrix: Parameter) -> None:
        self.stream = self.stream + self.project(inputs, [matrix])


def logits(model: Model, tokens: Sequence[int]) -> Array:
    description = model.description
    steps = _Steps(model, model[description.embedding].floats()[list(tokens)].astype(np.float64))
    run_layers(description, steps)
    return steps.project(steps.norm(description.final_norm), [description.head])
