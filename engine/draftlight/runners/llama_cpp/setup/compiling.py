"""Compiles llama-cpp-python. DRAFTLIGHT_WHEELS names the folder that keeps the wheels, and CMAKE_ARGS adds options."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from threading import Event

from draftlight.runners.cpu.status import processor_features
from draftlight.runners.llama_cpp.setup.pip import pip
from draftlight.system.errors import DraftlightError
from draftlight.system.folders import folder as own_folder
from draftlight.system.llama_cpp.library import VERSION
from draftlight.trace.events import OnProgress, Progress

PLATFORM = sys.platform
VULKAN_HEADER = Path("/usr/include/vulkan/vulkan_core.h")
OPTIONS = {"cuda": "GGML_CUDA", "rocm": "GGML_HIP", "vulkan": "GGML_VULKAN", "metal": "GGML_METAL", "cpu": None}
_REQUIREMENT = f"llama-cpp-python=={VERSION}"
_TOOLS = {
    "cuda": ("nvcc", "the CUDA Toolkit"),
    "rocm": ("hipconfig", "ROCm's HIP SDK"),
    "vulkan": ("glslc", "a Vulkan SDK of 2024 or later (on Debian 13: glslc, libvulkan-dev and spirv-headers)"),
}
"""A program that shows that a build's tools are there, and what brings it."""
_COMPILERS = {
    "darwin": "Xcode's command line tools (xcode-select --install)",
    "win32": "Visual Studio's Build Tools for C++, and start Draftlight from their Developer Command Prompt",
}


def output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, errors="replace", check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _compiler() -> str | None:
    if PLATFORM == "darwin" and not output_of("xcode-select", "-p"):
        return None  # Its `c++` is then only an offer to install one.
    return next(filter(shutil.which, (os.environ.get("CXX", "c++"), "cl", "g++", "clang++")), None)


def _has_tools(build: str) -> bool:
    if build == "vulkan" and VULKAN_HEADER.is_file():
        # With headers as old as Debian 12's, the build fails only after it has compiled all shaders.
        elsewhere = "VULKAN_SDK" in os.environ or "Vulkan_INCLUDE_DIR" in os.environ.get("CMAKE_ARGS", "")
        if not elsewhere and b"VkLayerSettingsCreateInfoEXT" not in VULKAN_HEADER.read_bytes():
            return False
    return build not in _TOOLS or bool(shutil.which(_TOOLS[build][0]))


def first_with_tools(builds: tuple[str, ...]) -> str:
    build = next(filter(_has_tools, builds), None)
    missing = [] if _compiler() else [_COMPILERS.get(PLATFORM, "a C++ compiler (on Debian: g++)")]
    if build is None:
        missing.append(" or ".join(f"{_TOOLS[one][1]}, with `{_TOOLS[one][0]}` on the PATH," for one in builds)[:-1])
    if missing or build is None:
        raise DraftlightError(f"To compile llama.cpp, install {'; and '.join(missing)}.")
    return build


def _cmake_options(build: str, portable: bool) -> list[str]:
    options = ["-DLLAVA_BUILD=ON", "-DMTMD_VIDEO=OFF"]  # The first is the package's name for mtmd, which sees pictures.
    options += [*[f"-D{OPTIONS[build]}=ON"] * (build != "cpu"), *["-DGGML_NATIVE=OFF"] * portable]
    if "+amx-int8" in processor_features() and PLATFORM == "linux":
        # With GCC 12, the stores that configure AMX's tiles are optimised away, and the first product crashes.
        major = output_of(_compiler() or "c++", "-dumpversion").partition(".")[0].strip()
        options += [f"-DCMAKE_{name}_FLAGS=-mno-amx-int8" for name in ("C", "CXX")] * (int(major or 0) < 14)
    return [*options, *shlex.split(os.environ.get("CMAKE_ARGS", ""))]


def _wheel_folder(build: str, portable: bool) -> Path:
    """A build uses every instruction of the processor that made it, so it serves only one like that."""
    features = sorted(processor_features().split(","))
    facts = _REQUIREMENT, _cmake_options(build, portable), PLATFORM, platform.libc_ver(), features
    kept = os.environ.get("DRAFTLIGHT_WHEELS") or own_folder("cache") / "wheels"
    return Path(kept) / f"llama-{build}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


def kept_wheel(build: str, portable: bool) -> Path | None:
    return next(_wheel_folder(build, portable).glob("*.whl"), None)


def compile_wheel(build: str, portable: bool, why: str, progress: OnProgress, cancel: Event | None) -> Path:
    """`why` is told with the progress: what was wrong with the published wheel, if one was tried."""
    message, most = f"Compiling llama.cpp's {build} build, which can take an hour. {why}".rstrip(". "), 0

    def hear(printed: str) -> None:
        nonlocal most
        for done, total, percent in re.findall(r"^ *\[(?:(\d+)/(\d+)| *(\d+)%)\]", printed, re.MULTILINE):
            if (steps := int(total or 100)) >= most:  # The shaders' generator counts a few steps of its own.
                most = steps
                progress(Progress("compile", message, int(done or percent), steps))

    progress(Progress("compile", message))
    (folder := _wheel_folder(build, portable)).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as work:
        # The package also asks for the library of llama.cpp's programs, which is half the build, and never loads it.
        (without := Path(work, "without.cmake")).write_text("set(LLAMA_BUILD_COMMON OFF)\n")
        options = [*_cmake_options(build, portable), f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={without.as_posix()}"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count())
        # pip's own cache would hand back a wheel that was built with other options.
        flags = ["--verbose", "--no-deps", "--no-cache-dir", "--no-binary", "llama-cpp-python", "--wheel-dir", work]
        flags += [f"--config-settings=cmake.args={option}" for option in options]
        pip("wheel", *flags, _REQUIREMENT, hear=hear, cancel=cancel, CMAKE_ARGS="", CMAKE_BUILD_PARALLEL_LEVEL=jobs)
        folder.mkdir(exist_ok=True)
        wheel = next(Path(work).glob("*.whl"))
        return wheel.replace(folder / wheel.name)
