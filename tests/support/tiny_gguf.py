"""Tiny models as GGUF files, written by the `gguf` library in the way of llama.cpp's converter."""

import json
from pathlib import Path

import gguf
import numpy as np

from support.tiny import build_model, byte_tokenizer

K_SHAPE = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
"""K types need rows of a multiple of 256 numbers."""
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
    "rope_theta": 500.0,
}
# Where a block keeps its float16 scales, and sizes for them that give weights of about 0.1.
_SCALES = {"Q4_K": {0: 4e-4, 2: 3e-3}, "Q5_K": {0: 2e-4, 2: 3e-3}, "Q6_K": {208: 8e-5}, "Q2_K": {80: 6e-3, 82: 9e-3}}
_SCALES |= {"Q3_K": {108: 2e-3}, "IQ4_NL": {0: 1.4e-3}, "IQ4_XS": {0: 8e-5}, "IQ3_S": {0: 7e-4}, "IQ3_XXS": {0: 7e-4}}
_SCALES |= {kind: {0: 2e-3} for kind in ("IQ2_S", "IQ2_XS", "IQ2_XXS")}
_ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3", "gemma4_text": "gemma4", "qwen3_moe": "qwen3moe"}
_ARCHITECTURES |= {"qwen3_5_text": "qwen35", "qwen3_5_moe_text": "qwen35moe", "gemma4_unified_text": "gemma4"}
_ALWAYS_FLOATS = ("conv1d.weight", "mlp.gate.weight", "router.proj.weight", "shared_expert_gate.weight")
_ROUTER_SCALES = {"scale": "ffn_gate_inp.scale", "per_expert_scale": "ffn_down_exps.scale"}


def random_blocks(kind, rows, columns, rng):
    """Valid blocks of a K or IQ type, which the `gguf` library can read but not write: [rows, bytes a row]."""
    size, width = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = rng.integers(0, 256, (rows * columns // size, width), np.uint8)
    for place, scale in _SCALES[kind].items():
        blocks[:, place : place + 2] = (scale * rng.uniform(0.5, 1.5, (len(blocks), 1))).astype("<f2").view(np.uint8)
    return blocks.reshape(rows, -1)


def _swap(rows, *shape):
    return rows.reshape(*shape, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _regroup(rows, config):
    keys = config.linear_num_key_heads
    return _swap(rows, 1, keys, config.linear_num_value_heads // keys, -1)


def _as_qwen35_stores(name, weight, config):
    if name.endswith("norm.weight"):
        return weight + ("linear_attn" not in name)
    if "linear_attn" not in name or "out_proj" in name:
        return weight.squeeze()
    weight = -np.exp(weight) if "A_log" in name else weight.squeeze()
    before = 2 * config.linear_num_key_heads * config.linear_key_head_dim if "qkv" in name or "conv1d" in name else 0
    return np.concatenate([weight[:before], _regroup(weight[before:], config)])


def write_tokenizer(writer, tokenizer):
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    added = {token["id"]: token["special"] for token in description["added_tokens"]}
    types = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.USER_DEFINED, None: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types([types[added.get(index)] for index in range(len(tokenizer))])
    # The library writes no empty list, and a merge whose result is no token does nothing.
    writer.add_token_merges([" ".join(pair) for pair in description["model"]["merges"]] or ["a b"])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def write_shape(writer, config):
    rope, family = config.rope_parameters, config.model_type
    layers = [config.per_layer_config[n] for n in range(config.num_hidden_layers)] if "gemma4" in family else [config]
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    if family != "qwen3_5_moe_text" and not getattr(config, "use_double_wide_mlp", False):
        writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    kv_heads = [layer.num_key_value_heads for layer in layers]
    writer.add_head_count_kv(kv_heads if len(layers) > 1 else kv_heads[0])
    writer.add_key_length(layers[-1].head_dim)
    writer.add_value_length(layers[-1].head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if "full_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if "moe" in family or getattr(config, "enable_moe_block", False):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok if "moe" in family else config.top_k_experts)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if family == "qwen3_5_moe_text":
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    if family.startswith("qwen3_5"):
        writer.add_rope_dimension_count(int(config.head_dim * rope["partial_rotary_factor"]))
        writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    if getattr(config, "sliding_window", None) and getattr(config, "layer_types", None):
        writer.add_sliding_window(config.sliding_window)
        writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    if getattr(config, "final_logit_softcapping", None):
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if "gemma4" in family:
        _write_gemma4(writer, config, layers)


def _write_gemma4(writer, config, layers):
    own = len(layers) - config.num_kv_shared_layers
    if config.use_double_wide_mlp:
        writer.add_feed_forward_length([config.intermediate_size * (1 + (n >= own)) for n in range(len(layers))])
    writer.add_key_length_swa(layers[0].head_dim)
    writer.add_value_length_swa(layers[0].head_dim)
    writer.add_rope_dimension_count_swa(layers[0].head_dim)
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(getattr(config, "hidden_size_per_layer_input", 0))
    pairs, share = layers[-1].head_dim // 2, config.rope_parameters["full_attention"]["partial_rotary_factor"]
    writer.add_tensor("rope_freqs.weight", np.float32([1 if pair < pairs * share else 1e30 for pair in range(pairs)]))


def weights_of(model):
    """As views, so that writing to one changes the model."""
    scalars = ((name, buffer) for name, buffer in model.named_buffers() if name.endswith("layer_scalar"))
    weights = {name: weight.detach().numpy() for name, weight in (*model.named_parameters(), *scalars)}
    for name in [name for name in weights if name.endswith("mlp.experts.gate_up_proj")]:
        halves = np.split(weights.pop(name), 2, 1)
        weights |= {name.replace("gate_up", half): weight for half, weight in zip(("gate", "up"), halves, strict=True)}
    return weights


def write_weights(writer, weights, config, kind, seed=0, stored_names=None):
    """Each matrix is replaced by exactly what the file stores."""
    architecture, rng = _ARCHITECTURES.get(config.model_type, config.model_type), np.random.default_rng(seed)
    code = next(code for code, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(code, config.num_hidden_layers + 1)
    for name, weight in weights.items():
        stored = weight + (architecture in ("gemma2", "gemma3") and weight.ndim == 1)
        how = gguf.GGMLQuantizationType.F32
        if weight.ndim > 1 and not name.endswith(_ALWAYS_FLOATS):
            how = gguf.GGMLQuantizationType[kind(name) if callable(kind) else kind]
            how = gguf.GGMLQuantizationType.F16 if weight.shape[-1] % gguf.GGML_QUANT_SIZES[how][0] else how
            order = np.arange(weight.shape[-1])
            if "linear_attn.out_proj" in name:
                order = _regroup(order, config)
            stored = weight[..., order].copy()
            if how.name in _SCALES:
                stored = random_blocks(how.name, weight[..., 0].size, len(order), rng).reshape(*weight.shape[:-1], -1)
            else:
                stored = gguf.quantize(stored, how)
            weight[..., order] = gguf.dequantize(stored, how)
        if architecture in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
            stored = _swap(stored, -1, 2, config.head_dim // 2)
        if architecture.startswith("qwen35"):
            stored = _as_qwen35_stores(name, stored, config)
        writer.add_tensor((stored_names or {}).get(name) or _stored_name(name, names), stored, raw_dtype=how)


def _stored_name(name, names):
    layer, _, scale = name.removeprefix("model.layers.").partition(".router.")
    if scale in _ROUTER_SCALES:
        return f"blk.{layer}.{_ROUTER_SCALES[scale]}"
    name = name.replace("dt_bias", "dt_proj.bias") + ".weight" * name.endswith(("_proj", "layer_scalar"))
    return names.get_name(name, try_suffixes=(".weight", ".bias"))


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_gguf(path, family="llama", *, kind="Q8_0", tokenizer=None, parts=1, edit=None, model=None, **options):
    """Write `model` or `build_model(family, **options)`, and return the first file's path and the model in it.

    `kind` is the type of the matrices, or a function from a matrix's name to its type. Matrices of K and IQ types
    are random, and the model's weights are replaced by exactly what the file stores. `edit(writer)` may change
    the header.
    """
    model = model or build_model(family, **options)
    family = model.config.model_type
    config, weights = model.config, weights_of(model)
    per_part = -(-len(weights) // parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, _ARCHITECTURES.get(family, family), split_max_tensors=per_part)
    write_shape(writer, config)
    write_tokenizer(writer, tokenizer or byte_tokenizer())
    if config.rope_parameters.get("rope_type") == "llama3":
        unscaled = config.rope_parameters["rope_theta"] ** (-np.arange(0, config.head_dim, 2) / config.head_dim)
        writer.add_tensor("rope_freqs.weight", np.float32(unscaled / model.model.rotary_emb.inv_freq.numpy()))
    write_weights(writer, weights, config, kind, options.get("seed", 0))
    if edit:
        edit(writer)
    finish(writer)
    return str(writer.format_shard_names(Path(path))[0]), model
