"""Gemma 4: Gemma 3 with wider global heads, layers that share keys, an embedding for each layer, and experts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from draftlight.checkpoint.description import Attention, Description, Experts, GatedMLP, Layer, PerLayerEmbeddings
from draftlight.checkpoint.families import gemma, llama
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues
from draftlight.checkpoint.families.gemma import FULL, SLIDING
from draftlight.checkpoint.families.parts import Parts
from draftlight.checkpoint.families.rotary import read_rotary
from draftlight.checkpoint.tensors import Tensor
from draftlight.system.errors import UnsupportedError

_DEFAULTS = gemma.DEFAULTS | {
    "vocab_size": 262144,
    "num_hidden_layers": 30,
    "sliding_window": 512,
    "global_head_dim": 512,
    "vocab_size_per_layer_input": 262144,
    "hidden_size_per_layer_input": 256,
}
_UNIFIED_DEFAULTS = {"hidden_size_per_layer_input": 0, "sliding_window": 1024, "max_position_embeddings": 262144}
_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
_NAMES = (
    gemma.NAMES
    | llama.EXPERT_NAMES
    | {
        "per_layer_token_embd": "model.embed_tokens_per_layer",
        "per_layer_model_proj": "model.per_layer_model_projection",
        "per_layer_proj_norm": "model.per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
    }
)


def describe(
    config: Config, tensors: Mapping[str, Tensor], prefix: str = "model.", given: Mapping[str, Attention] | None = None
) -> Description:
    """`given` has for each kind of layer the attention to read, where the model has none of its own to share."""
    if config.get("use_bidirectional_attention") == "all":
        raise UnsupportedError("its attention looks ahead")
    count, width, sources = config["num_hidden_layers"], config["hidden_size_per_layer_input"], dict(given or {})

    def one(number: int, parts: Parts) -> Layer:
        kind = FULL if number == count - 1 else gemma.kind_of(config, number)
        attention, shares = _attention(parts, number, kind), number >= count - config.get("num_kv_shared_layers", 0)
        if shares:
            attention = _reading(attention, sources[kind])
        else:
            sources[kind] = attention
        dense = parts.gated(
            "mlp", config["intermediate_size"] * (2 if shares and config.get("use_double_wide_mlp") else 1)
        )
        layer = gemma.layer(parts, attention, _experts(parts, dense) if config.get("enable_moe_block") else dense)
        return replace(_with_own_input(layer, parts, width) if width else layer, scale=parts.vector("layer_scalar", 1))

    parts = Parts(config, prefix)
    description = gemma.scaled(parts.model(tensors, one), config)
    if not width:
        return description
    if config["vocab_size_per_layer_input"] < description.vocab_size:
        raise UnsupportedError("some of its tokens have no embedding for each layer")
    inputs = PerLayerEmbeddings(
        table=parts.matrix("embed_tokens_per_layer", config["vocab_size_per_layer_input"], count * width),
        projection=parts.matrix("per_layer_model_projection", count * width, parts.hidden),
        norm=parts.norm("per_layer_projection_norm", width),
        picture_id=int(config.get("pad_token_id") or 0) % description.vocab_size,
    )
    return replace(description, per_layer_embeddings=inputs)


def _attention(parts: Parts, number: int, kind: str) -> Attention:
    config = parts.config
    keys_are_values, own = kind == FULL and config.get("attention_k_eq_v"), {}
    if "per_layer_config" in config:
        own = {int(layer): values for layer, values in (config["per_layer_config"] or {}).items()}.get(number, {})
    elif kind == FULL:
        kv_heads = (keys_are_values and config.get("num_global_key_value_heads")) or config["num_key_value_heads"]
        own = {"head_dim": config["global_head_dim"], "num_key_value_heads": kv_heads}
    rotary = partial(
        read_rotary, config | {"rope_scaling": (config.get("rope_parameters") or _ROPES)[kind]}, partly=kind == FULL
    )
    attention = replace(parts, config=config | own).attention(rotary, head_norms=True)
    window, inputs = (
        config["sliding_window"] if kind == SLIDING else None,
        attention.inputs[: 2 if keys_are_values else 3],
    )
    return replace(
        attention, window=window, inputs=inputs, norms_values=True, scale=1.0, pictures_both_ways=kind == SLIDING
    )


def _reading(attention: Attention, source: Attention) -> Attention:
    if (attention.head_size, attention.kv_heads) != (source.head_size, source.kv_heads):
        raise ValueError("a layer's heads differ from those whose keys it reads")
    return replace(attention, source=source, inputs=attention.inputs[:1], head_norms=attention.head_norms[:1])


def _experts(parts: Parts, dense: GatedMLP) -> Experts:
    count = parts.config["num_experts"]
    norms = ("pre_feedforward_layernorm_2", "post_feedforward_layernorm_2", "post_feedforward_layernorm_1")
    router_norm = replace(parts.vector("router.scale", parts.hidden), times=parts.hidden**-0.5)
    return replace(
        parts.experts("experts", "router.proj", count, parts.config["top_k_experts"]),
        scales=parts.vector("router.per_expert_scale", count),
        shared=dense,
        norms=(router_norm, *map(parts.norm, norms)),
    )


def _with_own_input(layer: Layer, parts: Parts, width: int) -> Layer:
    gate = parts.matrix("per_layer_input_gate", width, parts.hidden)
    down = parts.matrix("per_layer_projection", parts.hidden, width)
    per_layer_embedding = GatedMLP(gate_up=(gate,), down=down, activation=parts.activation())
    return replace(
        layer, per_layer_mlp=per_layer_embedding, per_layer_result_norm=parts.norm("post_per_layer_input_norm")
    )


def _gemma4(values: GgufValues, config: Config) -> Config:
    windows = gemma.windows(values, config, 6)
    first = {kind: windows["layer_types"].index(f"{kind}_attention") for kind in ("sliding", "full")}
    intermediate, kv_heads = (
        np.broadcast_to(config[key], config["num_hidden_layers"]).tolist()
        for key in ("intermediate_size", "num_key_value_heads")
    )
    divisors = values.numbers("rope_freqs.weight")  # A pair that does not turn has an enormous one.
    full = {
        "rope_type": "proportional",
        "rope_theta": config["rope_parameters"]["rope_theta"],
        "partial_rotary_factor": divisors.count(1.0) / len(divisors),
    }
    own = {
        "intermediate_size": intermediate[0],
        "use_double_wide_mlp": intermediate[-1] != intermediate[0],
        "head_dim": values["attention.key_length_swa"],
        "global_head_dim": config["head_dim"],
        "num_key_value_heads": kv_heads[first["sliding"]],
        "num_global_key_value_heads": kv_heads[first["full"]],
        "attention_k_eq_v": f"blk.{first['full']}.attn_v.weight" not in values.tensors,
        "num_kv_shared_layers": values.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": values.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": config["vocab_size"],
    }
    if count := values.get("expert_count"):
        own |= {"enable_moe_block": True, "num_experts": count, "top_k_experts": values["expert_used_count"]}
        own["moe_intermediate_size"] = values["expert_feed_forward_length"]
    return windows | gemma.two_rotaries(values, full) | own


_GGUF = Gguf("gemma4", _NAMES, _gemma4, needs_rotary_base=True, has_experts=True)
FAMILIES = (
    Family("gemma4_text", _GGUF, describe, _DEFAULTS, "gemma4"),
    Family("gemma4_unified_text", None, describe, _DEFAULTS | _UNIFIED_DEFAULTS, "gemma4_unified"),
)
