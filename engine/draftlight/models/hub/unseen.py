"""The footprint of a model that is not on this disk yet, guessed from its size and its config."""

from collections.abc import Mapping
from typing import Any

from draftlight.checkpoint.families import TUNED, max_context, text_config
from draftlight.checkpoint.footprint import Footprint, StoredMatrix, token_bytes
from draftlight.checkpoint.formats import FORMATS

_COLUMNS = 4096  # Any width that no runner pads.


def as_one_matrix(tag: str | None, size: int, parameters: int) -> StoredMatrix:
    """Stands for weights of so many bytes. `tag` is the quantisation in a GGUF file's name, or None for a folder."""
    kind = (tag or "").removeprefix("UD-")
    if kind.startswith(("IQ2", "IQ3", "Q3_K")):  # Such files mix many types, and nearly all are held alike.
        return StoredMatrix("Q3_K", parameters // _COLUMNS, _COLUMNS)
    for name, format in FORMATS.items():
        if kind.startswith(name):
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
