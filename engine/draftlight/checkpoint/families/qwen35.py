"""Qwen3.5 and later: gated-delta layers between those of gated attention, dense or with experts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import DeltaNet, Description, Experts, Layer, Rotary
from draftlight.checkpoint.families import gemma, llama, qwen
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues, Stacks, transposed
from draftlight.checkpoint.families.parts import Parts
from draftlight.checkpoint.families.rotary import read_rotary
from draftlight.checkpoint.tensors import ConvertedTensor, FileTensor, Tensor
from draftlight.system.errors import UnsupportedError

_DEFAULTS = {
    "head_dim": 256,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32768,
    "partial_rotary_factor": 0.25,
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
_MIXTURE_DEFAULTS = {
    "num_key_value_heads": 2,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
_SAMPLING = {
    True: {"temperature": 1.0, "top_k": 20, "top_p": 0.95, "presence_penalty": 1.5},
    False: {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "presence_penalty": 1.5},
}
"""For general tasks, from the model cards. The models up to 9B have no generation_config.json."""
_MAX_TAPS, _MAX_HEAD_SIZE = 8, 512
_NAMES = llama.NAMES | {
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
}
_MIXTURE_NAMES = qwen.MIXTURE_NAMES | {"ffn_gate_inp_shexp": "mlp.shared_expert_gate"}
_MIXTURE_NAMES |= {f"ffn_{part}_shexp": f"mlp.shared_expert.{part}_proj" for part in ("gate", "up", "down")}


def _describe(config: Config, tensors: Mapping[str, Tensor]) -> Description:
    def layer(number: int, parts: Parts) -> Layer:
        kinds = config.get("layer_types")
        recurs = kinds[number] == "linear_attention" if kinds else (number + 1) % config["full_attention_interval"]
        if recurs:
            return parts.layer(_delta_net(parts.within("linear_attn"), tensors), _experts(parts))
        return attention_layer(parts)

    return Parts(config, norm_offset=1).model(tensors, layer)


def attention_layer(parts: Parts) -> Layer:
    attention = parts.attention(partial(_rotary, parts.config), head_norms=True, gated=True)
    return parts.layer(attention, _experts(parts))


def _rotary(config: Config, head_size: int) -> Rotary:
    """The frequencies follow time, height and width by turns, and time alone once the others have their sections."""
    rotary = read_rotary(config, head_size, partly=True)
    sections = (config.get("rope_scaling") or config.get("rope_parameters") or {}).get("mrope_section", (11, 11, 10))
    return replace(rotary, axes=tuple(n % 3 * (n < 3 * sections[n % 3]) for n in range(len(rotary.frequencies))))


def _experts(parts: Parts) -> Experts | None:
    if "moe" not in (config := parts.config)["model_type"]:
        return None
    experts = parts.experts("mlp.experts", "mlp.gate", config["num_experts"], config["num_experts_per_tok"])
    router = (*experts.router, parts.vector("mlp.shared_expert_gate.weight", 1, parts.hidden))
    shared = parts.gated("mlp.shared_expert", config["shared_expert_intermediate_size"])
    return replace(experts, router=router, shared=shared)


def _delta_net(parts: Parts, tensors: Mapping[str, Tensor]) -> DeltaNet:
    config = parts.config
    keys, values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    key_size, value_size, taps = (config[f"linear_{name}_dim"] for name in ("key_head", "value_head", "conv_kernel"))
    if (
        values % keys
        or not 0 < taps <= _MAX_TAPS
        or not 0 < min(key_size, value_size) <= max(key_size, value_size) <= _MAX_HEAD_SIZE
    ):
        raise ValueError(f"{values} value heads of size {value_size}, {keys} key heads of size {key_size}, {taps} taps")
    if parts.activation() != "silu" or key_size % 4:
        raise UnsupportedError("its recurrent layers use no SiLU, or their key size is no multiple of 4")
    widths = {"qkv": 2 * keys * key_size + values * value_size, "z": values * value_size, "a": values, "b": values}
    output = parts.matrix("out_proj", parts.hidden, widths["z"])
    return DeltaNet(
        key_heads=keys,
        value_heads=values,
        key_size=key_size,
        value_size=value_size,
        inputs=tuple(parts.matrix(f"in_proj_{name}", width, parts.hidden) for name, width in widths.items()),
        convolution=parts.vector("conv1d.weight", widths["qkv"], 1, taps),
        log_rates=parts.vector("A_log", values),
        decay_bias=parts.vector("dt_bias", values),
        norm=parts.vector("norm.weight", value_size),
        output=replace(output, as_stored=isinstance(tensors.get(output.name), ConvertedTensor)),
    )


def _qwen35(values: GgufValues, config: Config) -> Config:
    value_heads = values["ssm.time_step_rank"]
    attends = [f"blk.{layer}.attn_q.weight" in values.tensors for layer in range(config["num_hidden_layers"])]
    sections = {"mrope_section": values["rope.dimension_sections"][:3], "mrope_interleaved": True}
    return {
        "layer_types": ["full_attention" if full else "linear_attention" for full in attends],
        "linear_conv_kernel_dim": values["ssm.conv_kernel"],
        "linear_num_key_heads": values["ssm.group_count"],
        "linear_key_head_dim": values["ssm.state_size"],
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": values["ssm.inner_size"] // value_heads,
        "rope_parameters": {"partial_rotary_factor": 1.0} | config["rope_parameters"] | sections,
    }


def _qwen35_moe(values: GgufValues, config: Config) -> Config:
    shared = {"shared_expert_intermediate_size": values["expert_shared_feed_forward_length"]}
    return _qwen35(values, config) | qwen.mixture(values) | shared


def _stacks(config: Config) -> Stacks:
    heads = config["linear_num_value_heads"]
    return {
        "attn_qkv_gate": ("attn_qkv", {"attn_gate": heads * config["linear_value_head_dim"]}),
        "ssm_beta_alpha": ("ssm_beta", {"ssm_alpha": heads}),
    }


def _restore(name: str, tensor: FileTensor, config: Config) -> Tensor:
    if name.endswith(".shared_expert_gate.weight"):
        return replace(tensor, shape=(1, tensor.shape[-1]))
    _, linear, own = name.partition(".linear_attn.")
    return _restore_linear_attention(own, tensor, config) if linear else gemma.restore_norm(name, tensor, config)


def _restore_linear_attention(name: str, tensor: FileTensor, config: Config) -> Tensor:
    """GGUF lists the first value head of every key head, then the second; transformers keeps each group together."""
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]

    def regrouped(count: int) -> NDArray[np.intp]:
        return transposed(count, heads // keys, keys, -1, axes=(1, 0, 2))

    if name == "norm.weight":
        return tensor
    if name == "out_proj.weight":
        columns = regrouped(tensor.shape[1])
        return tensor if heads == keys else ConvertedTensor(tensor, lambda values: values[:, columns])
    fused = name in ("in_proj_qkv.weight", "conv1d.weight")
    before = min(2 * keys * config["linear_key_head_dim"], tensor.shape[0]) if fused else 0  # Queries and keys.
    tensor = replace(tensor, order=np.concatenate([np.arange(before), before + regrouped(tensor.shape[0] - before)]))
    if name == "conv1d.weight":
        return replace(tensor, shape=(tensor.shape[0], 1, tensor.shape[-1]))
    return ConvertedTensor(tensor, lambda values: np.log(-values)) if name == "A_log" else tensor


_GGUF = Gguf("qwen35", _NAMES, _qwen35, _stacks, _restore, needs_rotary_base=True)
_MIXTURE_GGUF = replace(
    _GGUF, architecture="qwen35moe", names=_NAMES | _MIXTURE_NAMES, config=_qwen35_moe, has_experts=True
)
FAMILIES = (
    Family("qwen3_5_text", _GGUF, _describe, _DEFAULTS, "qwen3_5", _SAMPLING),
    Family("qwen3_5_moe_text", _MIXTURE_GGUF, _describe, _DEFAULTS | _MIXTURE_DEFAULTS, "qwen3_5_moe", _SAMPLING),
)
