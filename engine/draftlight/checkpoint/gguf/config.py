"""From a GGUF header to the `config.json` that the model had before it was converted."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from draftlight.checkpoint.gguf.header import Header
from draftlight.system.errors import UnsupportedError

Config = dict[str, Any]
_MAX_LAYERS = 1024
_YARN_KEYS = {
    "beta_fast": "yarn_beta_fast",
    "beta_slow": "yarn_beta_slow",
    "attention_factor": "yarn_attn_factor",
    "truncate": "yarn_truncate",
}


class _Values:
    """A header's values, by their keys without the architecture's prefix."""

    def __init__(self, header: Header) -> None:
        self.tensors = header.tensors
        prefix = f"{header.values['general.architecture']}."
        self._values = {
            key.removeprefix(prefix): value for key, value in header.values.items() if key.startswith(prefix)
        }

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return value.tolist() if isinstance(value, np.ndarray) else value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._values else default

    def numbers(self, tensor: str) -> list[float]:
        if len(self.tensors[tensor].shape) != 1 or self.tensors[tensor].shape[0] > 4096:
            raise ValueError(tensor)
        return [float(number) for number in self.tensors[tensor].floats()]


def refusal(values: Mapping[str, Any]) -> str | None:
    """Why no runner can run a file with these values, if that is so. The first values of a header are enough."""
    architecture, role = str(values["general.architecture"])[:40], str(values.get("general.type"))
    if architecture == "clip" or role == "mmproj":
        return "it is an mmproj file, the image reader of another model, and writes no text"
    if role in ("adapter", "imatrix"):
        return f"it is an {role} for another model, and no model itself"
    if "bert" in architecture or "embed" in architecture or values.get(f"{architecture}.pooling_type"):
        return "it is an embedding model, and writes no text"
    if any(".hadamard." in key for key in values):
        return "its weights are stored with a Hadamard transform, which the runners do not apply"
    if architecture not in _FAMILIES or values.get(f"{architecture}.expert_count"):
        kind = f"{architecture} with experts" if architecture in _FAMILIES else architecture
        return f"its architecture, {kind}, cannot be read from GGUF. Its safetensors version may work"
    return None


def read_config(header: Header) -> Config:
    """Raises `UnsupportedError` with a reason, and `KeyError` or the like for a value that is missing or wrong."""
    if reason := refusal(header.values):
        raise UnsupportedError(reason)
    architecture, values = header.values["general.architecture"], _Values(header)
    if architecture in ("gemma3", "gemma4", "qwen35") and values.get("rope.freq_base") is None:
        raise UnsupportedError("it leaves its rotary settings to the tool that it was made for. Get it from the hub")
    layers, hidden = values["block_count"] - values.get("nextn_predict_layers", 0), values["embedding_length"]
    if not 0 < layers <= _MAX_LAYERS:
        raise ValueError(f"{layers} layers")
    vocabulary, width = header.tensors["token_embd.weight"].shape
    if width != hidden:
        raise ValueError(f"embedding_length {hidden}")
    config = {
        "model_type": architecture,
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": values["feed_forward_length"],
        "num_hidden_layers": layers,
        "num_attention_heads": values["attention.head_count"],
        "num_key_value_heads": values.get("attention.head_count_kv", values["attention.head_count"]),
        "head_dim": values.get("attention.key_length") or hidden // values["attention.head_count"],
        "max_position_embeddings": values["context_length"],
        "rms_norm_eps": values["attention.layer_norm_rms_epsilon"],
        "rope_parameters": _rotary(values),
        "tie_word_embeddings": "output.weight" not in header.tensors,
        "pad_token_id": None,
    }
    config |= {key: header.values.get(f"tokenizer.ggml.{key}") for key in ("bos_token_id", "eos_token_id")}
    if (share := values.get("rope.dimension_count", config["head_dim"]) / config["head_dim"]) != 1:
        config["rope_parameters"]["partial_rotary_factor"] = share
    return config | _FAMILIES[architecture](values, config)


def _rotary(values: _Values) -> Config:
    rope = {"rope_type": "default", "rope_theta": float(values.get("rope.freq_base", 10000))}
    factor = float(values.get("rope.scaling.factor") or values.get("rope.scale_linear") or 1)
    kind = values.get("rope.scaling.type", "linear")
    trained = values.get("rope.scaling.original_context_length", values["context_length"])
    if "rope_freqs.weight" in values.tensors:
        # Llama 3 stores its scaling as one divisor a pair. In transformers, only `longrope` takes such a list.
        divisors = [divisor * (factor if kind == "linear" else 1) for divisor in values.numbers("rope_freqs.weight")]
        return rope | _divisors(divisors, divisors, 1.0, values["context_length"], values)
    if "rope_factors_long.weight" in values.tensors:
        short, long = (values.numbers(f"rope_factors_{length}.weight") for length in ("short", "long"))
        return rope | _divisors(short, long, values.get("rope.scaling.attn_factor", 1.0), trained, values)
    if kind == "none" or factor == 1:
        return rope
    if kind == "linear":
        return rope | {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        given = {name: values.get(f"rope.scaling.{key}") for name, key in _YARN_KEYS.items()}
        rope |= {name: value for name, value in given.items() if value is not None}
        return rope | {"rope_type": kind, "factor": factor, "original_max_position_embeddings": trained}
    raise UnsupportedError(f"its rotary scaling, {kind}, is unknown")


def _divisors(short: list[float], long: list[float], scale: float, trained: int, values: _Values) -> Config:
    return {
        "rope_type": "longrope",
        "short_factor": short,
        "long_factor": long,
        "attention_factor": scale,
        "factor": values["context_length"] / trained,
        "original_max_position_embeddings": trained,
    }


def _llama(values: _Values, config: Config) -> Config:
    return {
        "attention_bias": "blk.0.attn_output.bias" in values.tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in values.tensors,
    }


def _phi3(values: _Values, config: Config) -> Config:
    return {
        "original_max_position_embeddings": values.get(
            "rope.scaling.original_context_length", values["context_length"]
        ),
        "sliding_window": values.get("attention.sliding_window") or None,
    }


def _windows(values: _Values, config: Config, period: int) -> Config:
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


def _two_rotaries(values: _Values, full: Config) -> Config:
    sliding = {"rope_type": "default", "rope_theta": float(values.get("rope.freq_base_swa", 10000))}
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


def _gemma2(values: _Values, config: Config) -> Config:
    capping = {"attn_logit_softcapping": values.get("attn_logit_softcapping", 50.0)}
    return _windows(values, config, 2) | _query_scale(config, 46) | capping


def _gemma3(values: _Values, config: Config) -> Config:
    own = {"model_type": "gemma3_text"} | _two_rotaries(values, config["rope_parameters"])
    return _windows(values, config, 6) | _query_scale(config, 62) | own


def _gemma4(values: _Values, config: Config) -> Config:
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
        "model_type": "gemma4_text",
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


def _qwen35(values: _Values, config: Config) -> Config:
    value_heads = values["ssm.time_step_rank"]
    attends = [f"blk.{layer}.attn_q.weight" in values.tensors for layer in range(config["num_hidden_layers"])]
    sections = {"mrope_section": values["rope.dimension_sections"][:3], "mrope_interleaved": True}
    return {
        "model_type": "qwen3_5_text",
        "layer_types": ["full_attention" if full else "linear_attention" for full in attends],
        "linear_conv_kernel_dim": values["ssm.conv_kernel"],
        "linear_num_key_heads": values["ssm.group_count"],
        "linear_key_head_dim": values["ssm.state_size"],
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": values["ssm.inner_size"] // value_heads,
        "rope_parameters": {"partial_rotary_factor": 1.0} | config["rope_parameters"] | sections,
    }


_FAMILIES: dict[str, Callable[[_Values, Config], Config]] = {
    "llama": _llama,
    "qwen2": lambda _values, _config: {},
    "qwen3": lambda values, _config: {"attention_bias": "blk.0.attn_output.bias" in values.tensors},
    "phi3": _phi3,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "qwen35": _qwen35,
}
