"""The footprint of a model that is not on this disk yet, guessed from its size and its config."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from draftlight.checkpoint.description import Description, Model
from draftlight.checkpoint.families import describe, max_context, text_config
from draftlight.checkpoint.footprint import Footprint, StoredMatrix, kv_bytes_per_token, model_footprint
from draftlight.checkpoint.formats import FORMATS
from draftlight.checkpoint.tensors import FileTensor
from draftlight.checkpoint.tower import SEEING
from draftlight.models.hub.names import quantisation
from draftlight.system.errors import UnsupportedError

_COLUMNS = 4096  # Any width that no runner pads.
_FLOATS = "BF16"
_DRAFTER_TOKEN = 16_384
"""Bytes that a trained drafter is taken to keep for each token: a few layers' keys and values, or a hidden state."""


def guess_model(name: str, config: Mapping[str, Any], size: int, tag: str | None = None) -> Footprint:
    """`tag` is the quantisation in a GGUF file's name, or None for a folder."""
    with suppress(UnsupportedError):
        found = _stored_as(describe(name, config, {}), _kind(tag))
        # A file's name states its commonest type. The others are wider, and make up the rest of its size.
        if tag and (rest := size - found.packed_bytes - found.vector_bytes) > 0:
            wider, idle = _as_one_matrix(_kind(tag), rest), sum(matrix.packed_bytes for matrix in found.idle)
            unread = wider._replace(rows=wider.rows * (idle + found.table_bytes) // found.packed_bytes)
            found = replace(found, matrices=(*found.matrices, wider), idle=(*found.idle, unread))
        return replace(found, max_context=max_context(config), is_gguf=tag is not None)
    values = text_config(config)
    is_wide = (values.get("dtype") or values.get("torch_dtype") or "float32") == "float32"
    parameters = size // (1 if values.get("quantization_config") else 4 if is_wide else 2)
    return Footprint(
        parameters=parameters, kv_bytes_per_token=kv_bytes_per_token(config), max_context=max_context(config)
    )


def promises_tower(config: Mapping[str, Any]) -> bool:
    return config["model_type"] in SEEING and isinstance(config.get("vision_config"), dict)


def guess_built_in(name: str, config: Mapping[str, Any], tag: str | None = None) -> Footprint | None:
    """Of the MTP layer that a config promises: one attention layer, and the matrix that joins its two inputs."""
    values = text_config(config)
    if not values.get("mtp_num_hidden_layers"):
        return None
    one_layer = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "tie_word_embeddings": True}
    try:
        layer = describe(name, values | one_layer | {"model_type": config["model_type"], "text_config": None}, {})
    except UnsupportedError:
        return None
    join = replace(layer.head, shape=(layer.hidden_size, 2 * layer.hidden_size))  # The head is the target's.
    found = _stored_as(replace(layer, embedding=join, head=join), _kind(tag))
    return replace(found, embedding=None, head=None, hosted=True)


def guess_drafter(size: int, file: str | None = None) -> Footprint:
    """A trained drafter's weights, and an allowance for its cache, which is known once it is fitted to a target.

    `file` is its name as GGUF. One that states no quantisation is taken to have 8 bits, as most do.
    """
    weights = _as_one_matrix(_kind(file and (quantisation(file) or "Q8_0")), size)
    parameters = weights.rows * weights.columns
    return Footprint(parameters=parameters, kv_bytes_per_token=_DRAFTER_TOKEN, matrices=(weights,), hosted=True)


def _kind(tag: str | None) -> str:
    return next((name for name in FORMATS if (tag or "").removeprefix("UD-").startswith(name)), _FLOATS)


def _as_one_matrix(kind: str, size: int) -> StoredMatrix:
    """Stands for weights of so many bytes."""
    weights = size // 2 if kind == _FLOATS else size * FORMATS[kind].block // FORMATS[kind].stored_bytes
    return StoredMatrix(kind, max(1, weights // _COLUMNS), _COLUMNS)


def _stored_as(description: Description, kind: str) -> Footprint:
    tensors = {one.name: FileTensor(Path(), 0, 0, one.shape, kind) for one in description.parameters()}
    return model_footprint(Model("", description, tensors))
