"""The few numbers about a model from which its memory on any runner follows."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from draftlight.checkpoint.architecture import FAMILY, max_context, text_config
from draftlight.checkpoint.protocol import Checkpoint
from draftlight.models.hub.names import quantisation
from draftlight.system.errors import UnsupportedError

KEPT_KINDS = ("Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K")
"""The tuned runners hold these as they are stored, and everything else as Q8_0."""
_Q8_BYTES = 34 / 32


@dataclass(frozen=True, kw_only=True)
class Footprint:
    parameters: int
    packed_bytes: int
    """Its weights on a tuned runner."""
    token_bytes: int
    """The 16-bit keys and values of one token."""
    max_context: int
    tuned: bool
    """The tuned runners can run it."""
    widened: tuple[str, ...] = ()
    """Its types of under 8 bits that the tuned runners widen."""
    table_bytes: int = 0
    """The part of `packed_bytes` that only looks tokens up, and so stays off a GPU."""
    is_gguf: bool = False


def measure(checkpoint: Checkpoint) -> Footprint:
    weights = {name: checkpoint.weight(name) for name in checkpoint.weight_names()}
    try:
        tuned, tied = True, checkpoint.architecture().tied_head
    except UnsupportedError:
        tuned, tied = False, True
    if tuned and tied:
        weights.pop("lm_head.weight", None)
    counts = {name: math.prod(weight.shape) for name, weight in weights.items()}
    packed = {
        name: weight.nbytes if weight.kind in KEPT_KINDS else int(counts[name] * _Q8_BYTES)
        for name, weight in weights.items()
    }
    return Footprint(
        parameters=sum(counts.values()),
        packed_bytes=sum(packed.values()),
        token_bytes=_token_bytes(checkpoint.config_values),
        max_context=checkpoint.max_context,
        tuned=tuned,
        widened=tuple(sorted({w.kind for name, w in weights.items() if w.nbytes < counts[name]} - {*KEPT_KINDS})),
        table_bytes=0 if tied else packed["model.embed_tokens.weight"],
        is_gguf=checkpoint.is_gguf,
    )


def guess_folder(config: Mapping[str, Any], size: int) -> Footprint:
    """For safetensors files that are not here yet."""
    values = text_config(config)
    is_wide = (values.get("dtype") or values.get("torch_dtype") or "float32") == "float32"
    parameters = size // (1 if values.get("quantization_config") else 4 if is_wide else 2)
    return Footprint(
        parameters=parameters,
        packed_bytes=int(parameters * _Q8_BYTES),
        token_bytes=_token_bytes(config),
        max_context=max_context(config),
        tuned=config["model_type"] in FAMILY and not values.get("quantization_config"),
    )


def guess_gguf(values: Mapping[str, Any], path: str, size: int) -> Footprint:
    """For a GGUF file that is not here yet, from the start of its header and the quantisation in its name."""
    family, tag = values["general.architecture"], quantisation(path) or "Q4_K_M"
    bits = int(re.findall(r"\d+", tag)[0])
    parameters = int(size * 8 / (bits if bits >= 16 else bits + 0.7))
    kept = tag.removeprefix("UD-").startswith(KEPT_KINDS)
    keys = {
        "num_hidden_layers": "block_count",
        "hidden_size": "embedding_length",
        "num_attention_heads": "attention.head_count",
        "num_key_value_heads": "attention.head_count_kv",
        "head_dim": "attention.key_length",
        "max_position_embeddings": "context_length",
    }
    config = {name: int(np.max(values.get(f"{family}.{key}", 0))) for name, key in keys.items()}
    return Footprint(
        parameters=parameters,
        packed_bytes=size if kept else int(parameters * _Q8_BYTES),
        token_bytes=_token_bytes(config),
        max_context=max_context(config),
        tuned=family in FAMILY,
        widened=() if kept or bits >= 8 else (tag,),
        is_gguf=True,
    )


def _token_bytes(config: Mapping[str, Any]) -> int:
    values = text_config(config)

    def number(*keys: str) -> int:
        return next((values[key] for key in keys if type(values.get(key)) is int and values[key] > 0), 0)

    layers, heads = number("num_hidden_layers", "n_layer", "num_layers"), number("num_attention_heads", "n_head")
    if isinstance(kinds := values.get("layer_types"), list):
        layers = sum(str(kind).endswith("attention") and kind != "linear_attention" for kind in kinds)
    head_size = number("head_dim") or number("hidden_size", "n_embd") // max(heads, 1)
    return 2 * 2 * layers * (number("num_key_value_heads") or heads) * head_size
