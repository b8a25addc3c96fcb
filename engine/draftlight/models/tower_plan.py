"""The memory of a pair's vision towers."""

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
    if not (models[0].tower or models[0].mmproj):
        return 0
    in_library = sum(plan.tower for plan in plans)
    if not towers:
        return in_library
    if on_gpu:
        return in_library + sum(tower_bytes(tower, True) for tower in towers)
    halves = "+avx512bf16" in processor_features()
    torch = LIBRARY_BYTES * (plans[0].runner in ("cpu", LLAMA_CPP))
    return in_library + torch + sum(tower_bytes(one, halves) + KEPT_BYTES for one in towers)
