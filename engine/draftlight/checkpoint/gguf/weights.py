"""GGUF's tensors under the names of transformers, with what llama.cpp's converter did to them undone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.protocol import Weight
from draftlight.checkpoint.tensors import ConvertedWeight, FileWeight
from draftlight.system.errors import UnsupportedError

_OUTSIDE_LAYERS = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}
_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_GEMMA = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_OWN_NAMES = {
    "phi3": {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"},
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA,
    "gemma4_text": _GEMMA
    | {
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
    },
    "qwen3_5_text": {
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
        "ssm_a": "linear_attn.A_log",
        "ssm_dt.bias": "linear_attn.dt_bias",
    },
}
_NORMS_AROUND_ZERO = ("gemma2", "gemma3_text", "qwen3_5_text")  # These multiply by 1 + w, which is what GGUF stores.
_NOT_WEIGHTS = ("rope_freqs.", "rope_factors_", "v.", "a.", "mm.", "mtp.")  # Rotary tables; image and sound readers.
_IN_LAYER = re.compile(r"blk\.(\d{1,4})\.(.+)")


def read_weights(tensors: Mapping[str, FileWeight], config: Mapping[str, Any]) -> dict[str, Weight]:
    layer_names = _LAYER | _OWN_NAMES.get(config["model_type"], {})
    weights: dict[str, Weight] = {}
    for stored, tensor in _unfused(tensors, config):
        match = _IN_LAYER.fullmatch(stored)
        if stored.startswith(_NOT_WEIGHTS) or (match and "nextn." in stored):
            continue
        if match and int(match[1]) >= config["num_hidden_layers"]:
            if any(name.startswith(f"blk.{config['num_hidden_layers']}.nextn.") for name in tensors):
                continue  # An extra layer that predicts further ahead, which transformers does not use.
            raise ValueError(f"{stored} lies beyond the last layer")
        name = (
            f"model.layers.{match[1]}.{_rename(match[2], layer_names)}" if match else _rename(stored, _OUTSIDE_LAYERS)
        )
        weights[name] = _restore(name, tensor, config)
    return weights


def _unfused(tensors: Mapping[str, FileWeight], config: Mapping[str, Any]) -> Iterator[tuple[str, FileWeight]]:
    """The converter may stack matrices that share an input. The first of a stack takes the rows that are left."""
    stacks: dict[str, tuple[str, dict[str, int]]] = {}
    if config["model_type"] == "qwen3_5_text":
        heads = config["linear_num_value_heads"]
        stacks["attn_qkv_gate"] = "attn_qkv", {"attn_gate": heads * config["linear_value_head_dim"]}
        stacks["ssm_beta_alpha"] = "ssm_beta", {"ssm_alpha": heads}
    elif config["model_type"] not in ("phi3", "gemma4_text"):
        width = config["num_key_value_heads"] * config["head_dim"]
        stacks["attn_qkv"] = "attn_q", {"attn_k": width, "attn_v": width}
    for name, tensor in tensors.items():
        stack = next((stack for stack in stacks if name.startswith("blk.") and f".{stack}." in name), None)
        if stack is None:
            yield name, tensor
            continue
        first, others = stacks[stack]
        offset, row_bytes = tensor.offset, tensor.nbytes // tensor.shape[0]
        for part, rows in ({first: tensor.shape[0] - sum(others.values())} | others).items():
            if type(rows) is not int or rows < 1:
                raise ValueError(f"the shape of {name}")
            piece = replace(tensor, offset=offset, nbytes=rows * row_bytes, shape=(rows, *tensor.shape[1:]))
            yield name.replace(stack, part), piece
            offset += piece.nbytes


def _rename(name: str, names: Mapping[str, str]) -> str:
    module, _, part = name.rpartition(".")
    if name in names:
        return names[name]
    if module not in names or part not in ("weight", "bias"):
        raise UnsupportedError(f"it holds a tensor, {name[:80]}, that its architecture does not usually have")
    return f"{names[module]}.{part}"


def _restore(name: str, tensor: FileWeight, config: Mapping[str, Any]) -> Weight:
    family = config["model_type"]
    if family == "llama" and (".q_proj." in name or ".k_proj." in name):
        # GGUF rotates neighbouring rows together; transformers rotates the two halves of a head.
        return replace(tensor, order=_transposed(tensor.shape[0], -1, config["head_dim"] // 2, 2, axes=(0, 2, 1)))
    if ".linear_attn." in name:
        return _restore_linear_attention(name.partition(".linear_attn.")[2], tensor, config)
    if family in _NORMS_AROUND_ZERO and name.endswith("norm.weight"):
        return ConvertedWeight(tensor, lambda values: values - np.float32(1))
    return tensor


def _transposed(count: int, *shape: int, axes: tuple[int, ...]) -> NDArray[np.intp]:
    return np.arange(count).reshape(shape).transpose(axes).ravel()


def _restore_linear_attention(name: str, tensor: FileWeight, config: Mapping[str, Any]) -> Weight:
    """GGUF lists the first value head of every key head, then the second; transformers keeps each group together."""
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]

    def regrouped(count: int) -> NDArray[np.intp]:
        return _transposed(count, heads // keys, keys, -1, axes=(1, 0, 2))

    if name == "norm.weight":
        return tensor
    if name == "out_proj.weight":
        columns = regrouped(tensor.shape[1])
        return tensor if heads == keys else ConvertedWeight(tensor, lambda values: values[:, columns])
    fused = name in ("in_proj_qkv.weight", "conv1d.weight")
    before = min(2 * keys * config["linear_key_head_dim"], tensor.shape[0]) if fused else 0  # Queries and keys.
    tensor = replace(tensor, order=np.concatenate([np.arange(before), before + regrouped(tensor.shape[0] - before)]))
    if name == "conv1d.weight":
        return replace(tensor, shape=(tensor.shape[0], 1, tensor.shape[-1]))
    return ConvertedWeight(tensor, lambda values: np.log(-values)) if name == "A_log" else tensor
