"""From a model's config to the `Architecture` of the tuned runners, without importing transformers."""

from collections.abc import Mapping
from typing import Any

from draftlight.checkpoint.protocol import Architecture, Weight
from draftlight.checkpoint.rotary import rotary
from draftlight.system.errors import DraftlightError, UnsupportedError

# What transformers assumes where a config is silent.
_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
FAMILY: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions")
_UNLIMITED_CONTEXT = 131072  # For recurrent models and others whose config states no limit.
_MAX_LAYERS, _MAX_HEAD_SIZE = 1024, 4096


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the language model, which a model that also reads images keeps one level down."""
    inner = config.get("text_config")
    return FAMILY.get(str(config.get("model_type")), {}) | dict(config) | (inner if isinstance(inner, dict) else {})


def max_context(config: Mapping[str, Any]) -> int:
    values = text_config(config)
    limits = (values.get(key) for key in _CONTEXT_KEYS)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), _UNLIMITED_CONTEXT)


def read_architecture(name: str, config: Mapping[str, Any], weights: Mapping[str, Weight]) -> Architecture:
    """Raises `UnsupportedError` outside the family, and `DraftlightError` if the weights contradict the config."""
    try:
        architecture = _describe(config, weights)
        _compare(name, architecture, weights)
    except UnsupportedError as error:
        raise UnsupportedError(f"The tuned runners cannot run {name}: {error}.") from None
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise DraftlightError(f"The description of {name} is damaged: a value is missing or wrong ({error}).") from None
    return architecture


def _describe(config: Mapping[str, Any], weights: Mapping[str, Weight]) -> Architecture:
    family = config.get("model_type")
    if family not in FAMILY:
        raise UnsupportedError(f"its architecture, {family}, is outside the Llama family")
    values = text_config(config)
    if values.get("quantization_config"):
        raise UnsupportedError(f"it is quantised with {values['quantization_config'].get('quant_method', 'a library')}")
    if values.get("hidden_act", "silu") not in ("silu", "swish"):
        raise UnsupportedError(f"its activation is {values['hidden_act']}")
    if values.get("attention_bias") or values.get("mlp_bias"):
        raise UnsupportedError("its output or feed-forward projections have biases")
    layers, heads = values["num_hidden_layers"], values["num_attention_heads"]
    head_size = values.get("head_dim") or values["hidden_size"] // heads
    kv_heads = values.get("num_key_value_heads") or heads
    if not 0 < layers <= _MAX_LAYERS or not 0 < head_size <= _MAX_HEAD_SIZE or head_size % 2 or heads % kv_heads:
        raise ValueError(f"{layers} layers, {heads} heads of size {head_size}, {kv_heads} key heads")
    frequencies, scale = rotary(values, head_size, max_context(config))
    return Architecture(
        layers=layers,
        hidden_size=values["hidden_size"],
        feed_forward_size=values["intermediate_size"],
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        vocab_size=values["vocab_size"],
        norm_epsilon=float(values.get("rms_norm_eps", 1e-6)),
        rotary_frequencies=tuple(frequencies.tolist()),
        rotary_scale=scale,
        qkv_bias=family == "qwen2",
        qk_norm=family == "qwen3",
        tied_head=bool(values.get("tie_word_embeddings")) and not _has_own_head(weights),
        sliding_window=_sliding_window(values),
    )


def _has_own_head(weights: Mapping[str, Weight]) -> bool:
    """Some tied models store the embedding twice. If the two differ, transformers believes the weights."""
    head, embedding = weights.get("lm_head.weight"), weights.get("model.embed_tokens.weight")
    return (
        head is not None and embedding is not None and head.blocks(0, 64).tobytes() != embedding.blocks(0, 64).tobytes()
    )


def _sliding_window(values: Mapping[str, Any]) -> int | None:
    family, layers = values["model_type"], values["num_hidden_layers"]
    window: int | None = values.get("sliding_window")
    if family == "llama" or window is None or not (family == "mistral" or values.get("use_sliding_window")):
        return None
    if values.get("layer_types"):
        sliding = {kind == "sliding_attention" for kind in values["layer_types"]}
    else:
        sliding = {layer >= values.get("max_window_layers", 0) for layer in range(layers)}
    if len(sliding) > 1:
        raise UnsupportedError("only some of its layers have a sliding window")
    return window if sliding == {True} else None


def weight_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Every tensor that a model of the family has."""
    hidden, wide, head = architecture.hidden_size, architecture.feed_forward_size, architecture.head_size
    widths = {"q": architecture.heads * head, "k": architecture.kv_heads * head, "v": architecture.kv_heads * head}
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.o_proj.weight": (hidden, widths["q"]),
        "mlp.gate_proj.weight": (wide, hidden),
        "mlp.up_proj.weight": (wide, hidden),
        "mlp.down_proj.weight": (hidden, wide),
    }
    layer |= {f"self_attn.{part}_proj.weight": (width, hidden) for part, width in widths.items()}
    if architecture.qkv_bias:
        layer |= {f"self_attn.{part}_proj.bias": (width,) for part, width in widths.items()}
    if architecture.qk_norm:
        layer |= {f"self_attn.{part}_norm.weight": (head,) for part in "qk"}
    shapes = {"model.embed_tokens.weight": (architecture.vocab_size, hidden), "model.norm.weight": (hidden,)}
    if not architecture.tied_head:
        shapes["lm_head.weight"] = (architecture.vocab_size, hidden)
    return shapes | {
        f"model.layers.{n}.{key}": shape for n in range(architecture.layers) for key, shape in layer.items()
    }


def _compare(name: str, architecture: Architecture, weights: Mapping[str, Weight]) -> None:
    if "model.embed_tokens.weight" not in weights and "embed_tokens.weight" in weights:
        raise UnsupportedError("its tensors are not named as those of a model that writes text")
    if f"model.layers.{architecture.layers}.input_layernorm.weight" in weights:
        raise DraftlightError(f"{name} contradicts itself: it has more layers than its description says.")
    for key, shape in weight_shapes(architecture).items():
        if key not in weights:
            raise DraftlightError(f"{name} is incomplete: it has no tensor {key}. Download it again.")
        if weights[key].shape != shape:
            raise DraftlightError(
                f"{name} contradicts itself: {key} has the shape {weights[key].shape}, where its description "
                f"needs {shape}. Download it again."
            )
