"""What the kernels compute, in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.protocol import Architecture
from draftlight.runners.cpu.layout import BLOCK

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


def rotate(x: Array, shape: Architecture) -> Array:
    """[positions, heads, size]"""
    turns = shape.rotary_scale * np.exp(1j * np.outer(np.arange(len(x)), shape.rotary_frequencies))[:, None]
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


def logits(shape: Architecture, weight: Callable[[str], Array], tokens: Sequence[int]) -> Array:
    def product(x: Array, name: str, bias: bool = False) -> Array:
        result: Array = quantised(x) @ weight(f"{name}.weight").T + (weight(f"{name}.bias") if bias else 0)
        return result

    def norm(x: Array, name: str) -> Array:
        return rms_norm(x, weight(f"{name}.weight"), shape.norm_epsilon)

    x = weight("model.embed_tokens.weight")[list(tokens)].astype(np.float64)
    for layer in (f"model.layers.{number}" for number in range(shape.layers)):
        normed = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            product(normed, f"{layer}.self_attn.{name}_proj", shape.qkv_bias).reshape(len(x), -1, shape.head_size)
            for name in "qkv"
        )
        if shape.qk_norm:
            q, k = norm(q, f"{layer}.self_attn.q_norm"), norm(k, f"{layer}.self_attn.k_norm")
        attended = attend(rotate(q, shape), rotate(k, shape), v, shape.sliding_window)
        x = x + product(attended.reshape(len(x), -1), f"{layer}.self_attn.o_proj")
        normed = norm(x, f"{layer}.post_attention_layernorm")
        inner = swiglu(product(normed, f"{layer}.mlp.gate_proj"), product(normed, f"{layer}.mlp.up_proj"))
        x = x + product(inner, f"{layer}.mlp.down_proj")
    return product(norm(x, "model.norm"), "model.embed_tokens" if shape.tied_head else "lm_head")
