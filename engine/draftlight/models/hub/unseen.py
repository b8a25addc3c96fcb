"""The footprint of a model that is not on this disk yet, guessed from its size and the start of its description."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from draftlight.checkpoint.families import TUNED, max_context, text_config
from draftlight.checkpoint.footprint import Footprint, StoredMatrix, token_bytes
from draftlight.checkpoint.formats import FORMATS
from draftlight.models.hub.names import quantisation

_COLUMNS = 4096  # Any width that no runner pads.
_GGUF_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
}


def as_one_matrix(tag: str | None, size: int, parameters: int) -> StoredMatrix:
    """Stands for weights of so many bytes. `tag` is the quantisation in a GGUF file's name, or None for a folder."""
    for name, format in FORMATS.items():
        if tag and tag.removeprefix("UD-").startswith(name):
            return StoredMatrix(name, size * format.block // format.stored_bytes // _COLUMNS, _COLUMNS)
    return StoredMatrix(tag or "BF16", parameters // _COLUMNS, _COLUMNS)


def guess_folder(config: Mapping[str, Any], size: int) -> Footprint:
    values = text_config(config)
    is_wide = (values.get("dtype") or values.get("torch_dtype") or "float32") == "float32"
    parameters = size // (1 if values.get("quantization_config") else 4 if is_wide else 2)
    tuned = config["model_type"] in TUNED and not values.get("quantization_config")
    return Footprint(
        parameters=parameters,
        token_bytes=token_bytes(config),
        max_context=max_context(config),
        matrices=(as_one_matrix(None, size, parameters),) if tuned else (),
    )


def guess_gguf(values: Mapping[str, Any], path: str, size: int) -> Footprint:
    family, tag = values["general.architecture"], quantisation(path) or "Q4_K_M"
    bits = int(re.findall(r"\d+", tag)[0])
    parameters = int(size * 8 / (bits if bits >= 16 else bits + 0.7))  # Scales take about 0.7 bits a weight.
    config = {name: int(np.max(values.get(f"{family}.{key}", 0))) for name, key in _GGUF_KEYS.items()}
    return Footprint(
        parameters=parameters,
        token_bytes=token_bytes(config),
        max_context=max_context(config),
        matrices=(as_one_matrix(tag, size, parameters),) if family in TUNED else (),
        is_gguf=True,
    )
