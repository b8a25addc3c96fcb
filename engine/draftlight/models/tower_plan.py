"""The memory of a pair's vision towers."""

from collections.abc import Sequence

from draftlight.checkpoint.footprint import Footprint
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.protocol import MemoryPlan
from draftlight.vision.memory import KEPT_BYTES, LIBRARY_BYTES, tower_bytes


def towers_bytes(models: Sequence[Footprint], plans: Sequence[MemoryPlan], on_gpu: bool) -> int:
    """A draft's is never loaded for a target that cannot see."""
    pairs = zip(models, plans, strict=True)
    towers = [(model.tower, plan.runner) for model, plan in pairs if model.tower and plan.runner != LLAMA_CPP]
    if not (models[0].tower or models[0].mmproj):
        return 0
    in_library = sum(plan.tower for plan in plans)
    if not towers:
        return in_library
    if on_gpu:
        return in_library + sum(tower_bytes(tower, "cuda") for tower, _ in towers)
    torch = LIBRARY_BYTES * (plans[0].runner in ("cpu", LLAMA_CPP))
    on_cpu = (tower_bytes(tower, runner if runner == "cpu" else "transformers") for tower, runner in towers)
    return in_library + torch + sum(on_cpu) + KEPT_BYTES * len(towers)
