"""Gemma 3: sliding layers between global ones, and a norm after each part too. Gemma 2 is only read from GGUF."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from draftlight.checkpoint.description import Attention, Description, Experts, GatedMLP, Layer
from draftlight.checkpoint.families import llama
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues
from draftlight.checkpoint.families.parts import Parts
from draftlight.checkpoint.families.rotary import read_rotary
from draftlight.checkpoint.tensors import ConvertedTensor, FileTensor, Tensor
from draftlight.system.errors import UnsupportedError

SLIDING, FULL = "sliding_attention", "full_attention"
DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
}
NAMES = llama.NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def _describe(config: Config, tensors: Mapping[str, Tensor]) -> Description:
    if config.get("attn_logit_softcapping") or config.get("use_bidirectional_attention"):
        raise UnsupportedError("its attention caps its scores, or looks ahead")
    given = config.get("rope_parameters") or {}
    ropes = {
        SLIDING: {"rope_theta": config.get("rope_local_base_freq", 1e4)} | (given.get(SLIDING) or {}),
        FULL: {"rope_theta": config.get("rope_theta", 1e6)}
        | (given.get(FULL) or {})
        | (config.get("rope_scaling") or {}),
    }

    def one(number: int, parts: Parts) -> Layer:
        kind = kind_of(config, number)
        rotary = partial(read_rotary, config | {"rope_scaling": ropes[kind]})
        window, scale = config["sliding_window"] if kind == SLIDING else None, config["query_pre_attn_scalar"] ** -0.5
        attention = parts.attention(rotary, head_norms=True)
        return layer(parts, replace(attention, window=window, scale=scale, pictures_both_ways=True))

    return scaled(Parts(config, norm_offset=1).model(tensors, one), config)


def kind_of(config: Config, number: int) -> str:
    kinds = config.get("layer_types")
    return str(kinds[number]) if kinds else SLIDING if (number + 1) % config["sliding_window_pattern"] else FULL


def layer(parts: Parts, attention: Attention, feed_forward: GatedMLP | Experts | None = None) -> Layer:
    return replace(
        parts.layer(attention, feed_forward),
        mixer_result_norm=parts.norm("post_attention_layernorm"),
        feed_forward_norm=parts.norm("pre_feedforward_layernorm"),
        feed_forward_result_norm=parts.norm("post_feedforward_layernorm"),
    )


def scaled(description: Description, config: Config) -> Description:
    cap = config.get("final_logit_softcapping")
    return replace(description, embedding_scale=description.hidden_size**0.5, logit_cap=float(cap) if cap else None)


def windows(values: GgufValues, config: Config, period: int) -> Config:
    window, pattern = values.get("attention.sliding_window"), values.get("attention.sliding_window_pattern", period)
    if not isinstance(pattern, list):
        pattern = [(layer + 1) % pattern for layer in range(config["num_hidden_layers"])]
    return {
        "sliding_window": window or config["max_position_embeddings"],
        "layer_types": ["sliding_attention" if window and slides else "full_attention" for slides in pattern],
        "final_logit_softcapping": values.get("final_logit_softcapping"),
    }


def _query_scale(config: Config, largest: int) -> Config:
    """The file omits this. Only the 27B models, known by their number of layers, do not use the head's size."""
    is_largest = config["num_hidden_layers"] == largest
    return {
        "query_pre_attn_scalar": config["hidden_size"] // config["num_attention_heads"]
        if is_largest
        else config["head_dim"]
    }


def two_rotaries(values: GgufValues, full: Config) -> Config:
    sliding = {"rope_type": "default", "rope_theta": float(values.get("rope.freq_base_swa", 10000))}
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


def _gemma2(values: GgufValues, config: Config) -> Config:
    capping = {"attn_logit_softcapping": values.get("attn_logit_softcapping", 50.0)}
    return windows(values, config, 2) | _query_scale(config, 46) | capping


def _gemma3(values: GgufValues, config: Config) -> Config:
    return windows(values, config, 6) | _query_scale(config, 62) | two_rotaries(values, config["rope_parameters"])


def restore_norm(name: str, tensor: FileTensor, _config: Config) -> Tensor:
    """These norms multiply by 1 + w, which is what GGUF stores."""
    return ConvertedTensor(tensor, lambda values: values - np.float32(1)) if name.endswith("norm.weight") else tensor


FAMILIES = (
    Family("gemma2", Gguf("gemma2", NAMES, _gemma2, llama.stacks, restore_norm)),
    Family(
        "gemma3_text",
        Gguf("gemma3", NAMES, _gemma3, llama.stacks, restore_norm, needs_rotary_base=True),
        _describe,
        DEFAULTS,
        "gemma3",
    ),
)
