"""Qwen3.5 and later: gated-delta layers between those of attention. They run on the transformers runner."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.families import gemma, llama
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues, Stacks, transposed
from draftlight.checkpoint.tensors import ConvertedTensor, FileTensor, Tensor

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


def _stacks(config: Config) -> Stacks:
    heads = config["linear_num_value_heads"]
    return {
        "attn_qkv_gate": ("attn_qkv", {"attn_gate": heads * config["linear_value_head_dim"]}),
        "ssm_beta_alpha": ("ssm_beta", {"ssm_alpha": heads}),
    }


def _restore(name: str, tensor: FileTensor, config: Config) -> Tensor:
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


FAMILIES = (Family("qwen3_5_text", Gguf("qwen35", _NAMES, _qwen35, _stacks, _restore, needs_rotary_base=True)),)
