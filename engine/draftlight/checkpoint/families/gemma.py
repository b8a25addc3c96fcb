"""Gemma 2 to 4, which run on the transformers runner."""

import numpy as np

from draftlight.checkpoint.families import llama
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues
from draftlight.checkpoint.tensors import ConvertedTensor, FileTensor, Tensor

_NAMES = llama.NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_NAMES_4 = _NAMES | {
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "layer_output_scale.weight": "layer_scalar",
}


def _windows(values: GgufValues, config: Config, period: int) -> Config:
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


def _two_rotaries(values: GgufValues, full: Config) -> Config:
    sliding = {"rope_type": "default", "rope_theta": float(values.get("rope.freq_base_swa", 10000))}
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


def _gemma2(values: GgufValues, config: Config) -> Config:
    capping = {"attn_logit_softcapping": values.get("attn_logit_softcapping", 50.0)}
    return _windows(values, config, 2) | _query_scale(config, 46) | capping


def _gemma3(values: GgufValues, config: Config) -> Config:
    return _windows(values, config, 6) | _query_scale(config, 62) | _two_rotaries(values, config["rope_parameters"])


def _gemma4(values: GgufValues, config: Config) -> Config:
    windows = _windows(values, config, 6)
    first = {kind: windows["layer_types"].index(f"{kind}_attention") for kind in ("sliding", "full")}
    wide, kv_heads = (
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
        "intermediate_size": wide[0],
        "use_double_wide_mlp": wide[-1] != wide[0],
        "head_dim": values["attention.key_length_swa"],
        "global_head_dim": config["head_dim"],
        "num_key_value_heads": kv_heads[first["sliding"]],
        "num_global_key_value_heads": kv_heads[first["full"]],
        "attention_k_eq_v": f"blk.{first['full']}.attn_v.weight" not in values.tensors,
        "num_kv_shared_layers": values.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": values.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": config["vocab_size"],
    }
    return windows | _two_rotaries(values, full) | own


def restore_norm(name: str, tensor: FileTensor, _config: Config) -> Tensor:
    """These norms multiply by 1 + w, which is what GGUF stores."""
    return ConvertedTensor(tensor, lambda values: values - np.float32(1)) if name.endswith("norm.weight") else tensor


FAMILIES = (
    Family("gemma2", Gguf("gemma2", _NAMES, _gemma2, llama.stacks, restore_norm)),
    Family("gemma3_text", Gguf("gemma3", _NAMES, _gemma3, llama.stacks, restore_norm, needs_rotary_base=True)),
    Family("gemma4_text", Gguf("gemma4", _NAMES_4, _gemma4, needs_rotary_base=True)),
)
