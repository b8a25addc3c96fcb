"""Which GPUs this machine has. Asking the driver takes milliseconds, where importing torch takes seconds."""

import contextlib
import ctypes
import functools
import platform
import re
import sys
from dataclasses import dataclass
from typing import Any

from draftlight.system.errors import DraftlightError, UnsupportedError

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


@dataclass(frozen=True, kw_only=True)
class Gpu:
    index: int
    """The N of `cuda:N`."""
    name: str
    total_bytes: int
    free_bytes: int
    """The total, on the rare system that cannot tell."""
    capability: tuple[int, int]

    @property
    def device(self) -> str:
        return f"cuda:{self.index}"


def nvidia_gpus() -> list[Gpu]:
    """The NVIDIA GPUs that this process may use, whether or not torch can."""
    driver, count = _library("libcuda.so.1", "nvcuda.dll"), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    return [_describe(driver, index) for index in range(count.value)]


def unusable_gpu() -> str | None:
    """If there is an NVIDIA GPU and torch cannot use it: why, and the remedy. Imports torch only if there is one."""
    gpus = nvidia_gpus()
    if not gpus:
        return None
    import torch

    name, remedy = gpus[0].name, "Install a build that suits it from pytorch.org."
    if torch.version.cuda is None:
        return f"The {name} goes unused, because this build of torch has no CUDA. {remedy}"
    if not torch.cuda.is_available():
        return f"The {name} goes unused, because its driver cannot run CUDA {torch.version.cuda}. Update the driver."
    if not usable_gpus():
        return f"The {name} goes unused, because this build of torch has no code for it. {remedy}"
    return None


def usable_gpus() -> list[Gpu]:
    """The GPUs that this build of torch has code for. Imports torch."""
    import torch

    return [gpu for gpu in nvidia_gpus() if built_for(gpu.capability, torch.cuda.get_arch_list())]


def built_for(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Machine code (`sm_86`) runs on later GPUs of its generation, and PTX (`compute_86`) on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def has_cuda() -> bool:
    """There is an NVIDIA GPU, and torch can use it."""
    return bool(nvidia_gpus()) and unusable_gpu() is None


def require_cuda() -> None:
    """Refuse the CUDA runner on a machine where it cannot run."""
    if not nvidia_gpus():
        raise UnsupportedError(
            "The CUDA runner needs an NVIDIA GPU with its driver, and none was found. Use the runner auto."
        )
    if problem := unusable_gpu():
        raise UnsupportedError(problem)


def has_mps() -> bool:
    """Torch can use an Apple GPU. Imports torch only on Apple silicon."""
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return False
    import torch

    return torch.backends.mps.is_available()


def check_device(device: str | None) -> None:
    """Refuse a device that is misspelt or absent."""
    if device is None or device == "cpu":
        return
    if device == "mps":
        if not has_mps():
            raise DraftlightError("The device mps needs a Mac with Apple silicon. Leave the device out, or use cpu.")
        return
    named = re.fullmatch(r"cuda(?::(0|[1-9][0-9]{0,2}))?", device)
    if not named:
        raise DraftlightError(f"The device must be cpu, mps, cuda or cuda:N, not {device!r}.")
    gpus = nvidia_gpus()
    if not gpus:
        raise DraftlightError(
            f"The device {device} needs an NVIDIA GPU with its driver, and none was found. Leave the device out, or "
            "use cpu."
        )
    if int(named[1] or 0) >= len(gpus):
        present = ", ".join(f"{gpu.device} ({gpu.name})" for gpu in gpus)
        raise DraftlightError(f"There is no device {device}. This machine has {present}.")
    if problem := unusable_gpu():
        raise DraftlightError(problem)
    if named[1] and int(named[1]) not in [gpu.index for gpu in usable_gpus()]:
        raise DraftlightError(f"This build of torch has no code for {device}. Choose another device.")


@functools.cache
def _library(unix: str, windows: str) -> Any:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(windows if sys.platform == "win32" else unix)
    return None


def _describe(driver: Any, index: int) -> Gpu:
    device, major, minor, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    driver.cuDeviceGet(ctypes.pointer(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetPCIBusId(bus, len(bus), device)
    driver.cuDeviceTotalMem_v2(ctypes.pointer(total), device)
    driver.cuDeviceGetAttribute(ctypes.pointer(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.pointer(minor), _CAPABILITY_MINOR, device)
    free = _free_bytes(bus.value)
    return Gpu(
        index=index,
        name=name.value.decode(errors="replace"),
        total_bytes=total.value,
        free_bytes=total.value if free is None else min(free, total.value),
        capability=(major.value, minor.value),
    )


def _free_bytes(bus: bytes) -> int | None:
    """From NVML, since CUDA tells only a process that has spent hundreds of megabytes on a context."""
    nvml = _library("libnvidia-ml.so.1", "nvml.dll")
    if nvml is None or nvml.nvmlInit_v2():
        return None
    handle, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()  # total, free, used
    try:
        if nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.pointer(handle)):
            return None
        return None if nvml.nvmlDeviceGetMemoryInfo(handle, memory) else int(memory[1])
    finally:
        nvml.nvmlShutdown()
