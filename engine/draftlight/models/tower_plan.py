"""The memory of a pair's vision towers. llama.cpp's own are in that runner's plan."""

from collections.abc import Sequence

from draftlight.checkpoint.footprint import Footprint
from draftlight.runners.cpu.status import processor_features
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.protocol import MemoryPlan
from draftlight.vision.memory import KEPT_BYTES, LIBRARY_BYTES, tower_bytes


def towers_bytes(models: Sequence[Footprint], plans: Sequence[MemoryPlan], on_gpu: bool) -> int:
    """A draft's is never loaded for a target that cannot see."""
    towers = [
        model.tower for model, plan in zip(models, plans, strict=True) if model.tower and plan.runner != LLAMA_CPP
    ]
    if not towers or not (models[0].tower or getattr(models[0], "mmproj", None)):
        return 0
    if on_gpu:
        return sum(tower_bytes(tower, True) for tower in towers)
    halves = "+avx512bf16" in processor_features()
    return LIBRARY_BYTES * (plans[0].runner == "cpu") + sum(tower_bytes(one, halves) + KEPT_BYTES for one in towers)
