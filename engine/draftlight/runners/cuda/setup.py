"""What the CUDA runner decides before it reads a weight: device, kernels, number format, and whether the model fits."""

import contextlib
import os
import sys
from typing import Any

import torch

from draftlight.checkpoint.protocol import Architecture, Checkpoint
from draftlight.runners.cuda.matrices import Packed
from draftlight.runners.cuda.memory import WORKSPACE, Budget, cache_bytes_per_token, held_as, matrix_names
from draftlight.runners.cuda.network import Operations
from draftlight.runners.cuda.tiling import TILINGS, saved_tiling
from draftlight.runners.torch_memory import first_line, is_out_of_memory
from draftlight.system import devices
from draftlight.system.errors import NotEnoughMemoryError, UnsupportedError
from draftlight.system.sizes import format_size

AMPERE = (8, 0)


def choose_device(wanted: str | None) -> torch.device:
    if wanted == "cpu":
        return torch.device("cpu")
    if wanted == "mps":
        raise UnsupportedError("The CUDA runner needs an NVIDIA GPU, and mps is Apple's. Use the runner auto.")
    devices.require_cuda()
    devices.check_device(wanted)
    if wanted in (None, "cuda"):
        return torch.device(max(devices.usable_gpus(), key=lambda gpu: gpu.free_bytes).device)
    return torch.device(str(wanted))


def current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton and graphs work on the current device, not on that of their tensors."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def choose_dtype(checkpoint: Checkpoint, eight_bits: bool, device: torch.device, kernels: bool) -> torch.dtype:
    """Packed weights unpack fastest to float16. Dense ones keep their format if the GPU has it."""
    if device.type == "cpu":
        return torch.float16 if kernels else torch.float32
    kinds = {checkpoint.weight(name).kind for name in matrix_names(checkpoint.architecture())}
    dense = all(held_as(kind, eight_bits) == "F16" for kind in kinds)
    wide = dense and kinds != {"F16"} and torch.cuda.get_device_capability(device) >= AMPERE
    return torch.bfloat16 if wide else torch.float16


def triton_operations(
    shape: Architecture, dtype: torch.dtype, device: torch.device, tiling: str | None = None
) -> Operations:
    from draftlight.runners.cuda.triton_ops import TritonOperations

    processors = torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4
    return TritonOperations(shape, dtype, TILINGS[tiling or saved_tiling(device_name(device))], processors)


def triton_problem(shape: Architecture, device: torch.device) -> str | None:
    """Why Triton cannot run here, if so. It needs a C compiler, which only a launch reveals."""
    if os.environ.get("DRAFTLIGHT_TRITON") == "0":
        return "DRAFTLIGHT_TRITON is 0"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < AMPERE:
        return "Triton needs an RTX 30 series GPU or a later one"
    try:
        inputs = torch.zeros(1, 256, dtype=torch.float16, device=device)
        triton_operations(shape, inputs.dtype, device).project(inputs, (Packed.zeros("Q8_0", 64, 256, device),))
    except ImportError:
        return f"Triton is missing: pip install {'triton-windows' if sys.platform == 'win32' else 'triton'}"
    except Exception as error:  # Compilers and drivers raise errors of many kinds.
        if is_out_of_memory(error):
            raise
        return f"Triton cannot compile, for which it needs a C compiler and Python's headers: {first_line(error)}"
    return None


def too_big(checkpoint: Checkpoint, needs: Budget, context: int, free: int, where: str) -> NotEnoughMemoryError:
    """Says what would fit. After an allocation has failed, `free` was evidently too hopeful."""
    room, shape = min(free, needs.total - WORKSPACE // 2), checkpoint.architecture()
    tokens = (context - -(-(needs.total - room) // cache_bytes_per_token(shape))) // 256 * 256
    parameters = sum(rows * columns for rows, columns in (checkpoint.weight(n).shape for n in matrix_names(shape)))
    for_weights = room - WORKSPACE - min(needs.cache, 4096 * cache_bytes_per_token(shape))
    if tokens >= 512:
        remedy = f"A context of {tokens:,} tokens would fit."
    elif 0.62 * parameters <= for_weights:  # Bytes a weight in Q4_K_M.
        remedy = f"Its Q4_K_M GGUF file would fit, with a context of {min(context, 4096):,} tokens."
    elif for_weights > 0:
        remedy = f"A model file of up to {format_size(for_weights)} would fit."
    else:
        remedy = "No model would fit: close other programs that use it, or choose another device."
    return NotEnoughMemoryError(
        f"{checkpoint.name} needs about {format_size(needs.total)} with a context of {context:,} tokens, and the "
        f"{where} has {format_size(free)} free. {remedy}"
    )
