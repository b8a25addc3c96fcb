"""What the library says about itself."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class LlamaGpu(NamedTuple):
    name: str
    """Such as `Vulkan0` or `CUDA1`."""
    description: str
    total_bytes: int
    free_bytes: int
    integrated: bool
    """Its memory is main memory."""


class Installation(NamedTuple):
    version: str = ""
    gpus: tuple[LlamaGpu, ...] = ()
    problem: str | None = None
    """Why it cannot be used, and the remedy. It goes on from "llama.cpp …"."""
    sees: bool = True
    """It was built with mtmd, which has the vision towers."""


class Encoded(NamedTuple):
    """What a vision tower makes of a picture or a tile."""

    rows: NDArray[np.float32]
    positions: NDArray[np.int32]
    """[rows, 4]: in time, height, width and a fourth axis, if the span begins at 0."""
    follows: NDArray[np.int32]
    """1 for each of those that moves with the span's beginning, else 0."""
    advance: int
    """By how much the text's position goes on."""
