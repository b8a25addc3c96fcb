"""Whose memory a runner fills, and how much of it is free."""

from typing import NamedTuple

from draftlight.runners.cpu import memory as cpu_memory
from draftlight.runners.cuda import memory as cuda_memory
from draftlight.runners.llama_cpp import memory as llama_memory
from draftlight.runners.llama_cpp.choice import gpus_for
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.transformers import memory as transformers_memory
from draftlight.system import devices, machine

PLANNERS = {"cpu": cpu_memory, "cuda": cuda_memory, "transformers": transformers_memory, LLAMA_CPP: llama_memory}


class MemoryPlace(NamedTuple):
    name: str
    total: int
    free: int
    overhead: int
    """What the runner takes there, whatever the models."""
    is_cpu: bool = False
    has_kernels: bool = True
    """Fewer bits make a draft faster there."""
    gpu_room: int = 0
    """What llama.cpp may fill on its GPUs."""
    has_cards: bool = False
    """Those have memory of their own."""


def memory_place(runner: str, device: str | None, released: int = 0) -> MemoryPlace:
    main, overhead = machine.main_memory(), PLANNERS[runner].OVERHEAD
    if runner == LLAMA_CPP:
        own = [gpu for gpu in gpus_for(device) if not gpu.integrated]
        total, free = sum(gpu.total_bytes for gpu in own), sum(gpu.free_bytes for gpu in own)
        name, room = "GPU and main memory" if own else "main memory", llama_memory.room_on(gpus_for(device))
        overhead *= 1 + len(own)
        return MemoryPlace(name, main.total + total, main.free + free, overhead, gpu_room=room, has_cards=bool(own))
    gpus = [] if runner == "cpu" else [gpu for gpu in devices.nvidia_gpus() if gpu.is_allowed_by(device)]
    if not gpus:
        is_cpu = device == "cpu" or (device is None and "mps" not in machine.devices())
        place = MemoryPlace("main memory", main.total, main.free, overhead, is_cpu)
    elif runner == "cuda":
        gpu = max(gpus, key=lambda gpu: (gpu.capability >= cuda_memory.AMPERE, gpu.free_bytes))
        has_kernels = gpu.capability >= cuda_memory.AMPERE
        place = MemoryPlace(f"memory on the {gpu.name}", gpu.total_bytes, gpu.free_bytes, overhead, False, has_kernels)
    else:
        total, free = sum(gpu.total_bytes for gpu in gpus), sum(gpu.free_bytes for gpu in gpus)
        place = MemoryPlace("GPU and main memory", main.total + total, main.free + free, overhead * len(gpus))
    return place._replace(free=min(place.total, place.free + released))
