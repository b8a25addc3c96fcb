"""A model's vision tower on disk, whatever its file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftlight.checkpoint.tensors import Tensor


@dataclass(frozen=True, kw_only=True)
class Tower:
    config: Mapping[str, Any]
    """What the whole model's `config.json` holds or would hold: `model_type`, `vision_config` and `text_config`."""
    processor: Mapping[str, Any]
    """The values of its image processor, as in `preprocessor_config.json`."""
    tensors: Mapping[str, Tensor]
    """Of the tower and its projection, by their names within transformers' base model, such as `visual.…`."""
    files: Sequence[Path]
    """Those that hold them."""
