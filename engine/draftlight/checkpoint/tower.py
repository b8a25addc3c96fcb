"""A model's vision tower on disk, whatever its file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftlight.checkpoint.tensors import Tensor

QWENS = ("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe", "qwen4_exp")
SEEING = ("idefics3", "smolvlm", *QWENS, "gemma3", "gemma4", "gemma4_unified")
"""The model types whose towers can be run."""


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

    @property
    def picture_rows(self) -> int:
        """The most rows of a picture if they see each other, which takes them all in one pass. Otherwise 0."""
        family, text = self.config["model_type"], self.config.get("text_config") or {}
        if family == "gemma3":
            rows = self.config.get("mm_tokens_per_image", 256)
        elif text.get("use_bidirectional_attention", "vision" if family == "gemma4_unified" else None) == "vision":
            rows = self.processor.get("max_soft_tokens", 280)
        else:
            return 0
        return min(rows, 4096) if isinstance(rows, int) and rows > 0 else 0


def published_processor(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the maker gives the image processor of every model of the family, for files that lack them."""
    family, vision = config["model_type"], config.get("vision_config") or {}
    if family.startswith("gemma4"):
        return {key: vision[key] for key in ("patch_size", "pooling_kernel_size") if key in vision}
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    if family.startswith("qwen"):
        cutting = {"patch_size": vision.get("patch_size", 16), "merge_size": vision.get("spatial_merge_size", 2)}
        return colours | cutting | {"size": {"shortest_edge": 256**2, "longest_edge": 4096**2}}  # Pixels in all.
    side = vision.get("image_size", 224)
    if family == "gemma3":
        return colours | {"size": {"height": side, "width": side}}
    return colours | {"size": {"longest_edge": 4 * side}, "max_image_size": {"longest_edge": side}}
