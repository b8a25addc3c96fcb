"""What a vision tower will take once a picture comes."""

import math

from draftlight.checkpoint.tower import Tower
from draftlight.vision.place import is_packed

KEPT_BYTES = 128 * 10**6
"""Of main memory, for the rows of the latest pictures."""
LIBRARY_BYTES = 350 * 10**6
"""Of main memory, for torch and transformers, which the CPU runner otherwise does without."""
MOST_ROWS = 2048
"""Of a picture for Qwen, which is enough for 1920 × 1080 pixels. Its own limit of 16,384 would fill a context."""
_PIXEL_BYTES = 200 * 10**6
"""A picture on its way through the processor."""
_MATRIX_BYTES = {"cpu": 34 / 32, "cuda": 2}
"""For each weight of its layers' matrices, by runner. Elsewhere they are floats."""
_PATCH_BYTES = 80
"""For each channel of each patch: a layer's activations and their temporaries."""


def tower_bytes(tower: Tower, runner: str) -> int:
    """Weights and activations, beside a model on this runner."""
    vision = tower.config.get("vision_config") or {}

    def number(key: str, default: int) -> int:
        return value if type(value := vision.get(key)) is int and value > 0 else default

    if tower.config["model_type"].startswith("qwen"):
        patches = MOST_ROWS * number("spatial_merge_size", 2) ** 2
    elif tower.config["model_type"].startswith("gemma4"):
        patches = max(tower.picture_rows, 280) * number("pooling_kernel_size", 3) ** 2
    else:
        patches = (number("image_size", 224) // number("patch_size", 16)) ** 2
    activations = patches * number("hidden_size", 768) * _PATCH_BYTES
    packed = _MATRIX_BYTES.get(runner, 4)
    weights = sum(
        math.prod(one.shape) * (packed if is_packed(name, one.shape) else 4) for name, one in tower.tensors.items()
    )
    return int(weights) + activations + _PIXEL_BYTES
