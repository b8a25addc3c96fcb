"""Where a vision tower runs, and what its model's runner lends it."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from draftlight.checkpoint.tensors import Tensor
from draftlight.vision.spans import Embeddings

Product = Callable[[Embeddings, Embeddings | None], Embeddings]
"""From rows of inputs and any bias to rows of outputs."""
_LEAST_WIDTH = 128


class Place(NamedTuple):
    device: str = "cpu"
    threads: int = 1
    watch: Callable[[], AbstractContextManager[None]] = nullcontext
    """Surrounds the tower's work, to notice a GPU that dies or hangs."""
    linear: Callable[[Tensor], Product] | None = None
    """Packs a matrix for kernels that are several times as fast as torch's floats."""


def is_packed(name: str, shape: tuple[int, ...]) -> bool:
    """Whether `linear` takes this tensor. The layers' matrices are nearly all the work, so the others stay exact."""
    return len(shape) == 2 and min(shape) >= _LEAST_WIDTH and bool(re.search(r"\.(layers|blocks)\.\d+\.", name))
