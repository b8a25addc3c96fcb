"""Compiles this folder's CUDA sources with NVRTC, which torch's CUDA build ships, and launches their kernels."""

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from draftlight.system.compiled_code import is_intact, kernel_folder, seal
from draftlight.system.files import replace_file

Macros = tuple[tuple[str, int], ...]
Launch = Callable[[str, int, int, tuple[Tensor | int, ...]], None]
"""Queues the named kernel, with so many blocks of so many threads. Its arguments are pointers and 32-bit integers."""


def _checked(result: tuple[Any, ...]) -> Any:
    """NVIDIA's functions give a status, and then their result."""
    if int(result[0]):
        raise RuntimeError(result[0].name.replace("_", " ").lower())
    return result[-1]


def compile_source(source: str, macros: Macros, capability: tuple[int, int]) -> bytes:
    """Machine code for that compute capability, from the disk if it has been compiled before."""
    from cuda.bindings import nvrtc

    text = b"#line 1\n".join(Path(__file__).with_name(name).read_bytes() for name in ("common.cu", source))
    options = [b"--gpu-architecture=sm_%d%d" % capability, *(f"-D{name}={value}".encode() for name, value in macros)]
    key = hashlib.sha256(repr((text, options, nvrtc.nvrtcVersion()[1:])).encode()).hexdigest()
    path = kernel_folder() / "cuda" / f"{key[:24]}.cubin"
    if is_intact(path):
        return path.read_bytes()
    program = _checked(nvrtc.nvrtcCreateProgram(text, source.encode(), 0, [], []))
    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = b" " * _checked(nvrtc.nvrtcGetProgramLogSize(program))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(log.decode(errors="replace").rstrip("\0"))
        code: bytes = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    with contextlib.suppress(OSError):  # Then the next start compiles again, and says that it does.
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [code])
        seal(path)
    return code


@functools.cache
def load(source: str, macros: Macros, device: torch.device) -> Launch:
    """The device must be current. With the macro `OVERLAP`, a kernel may start before the one ahead of it has ended."""
    from cuda.bindings import driver

    code = compile_source(source, macros, torch.cuda.get_device_capability(device))
    module = _checked(driver.cuModuleLoadData(code))
    function = functools.cache(lambda name: _checked(driver.cuModuleGetFunction(module, name.encode())))
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1

    def launch(name: str, blocks: int, threads: int, arguments: tuple[Tensor | int, ...]) -> None:
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.hStream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
        if ("OVERLAP", 1) in macros:
            config.attrs, config.numAttrs = [attribute], 1
        values = tuple(one if isinstance(one, int) else one.data_ptr() for one in arguments)
        types = tuple(ctypes.c_int if isinstance(one, int) else ctypes.c_void_p for one in arguments)
        _checked(driver.cuLaunchKernelEx(config, function(name), (values, types), 0))

    return launch
