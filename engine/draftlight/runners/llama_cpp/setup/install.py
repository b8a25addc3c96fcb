"""Chooses the build, and installs it."""

import os
import tempfile
from pathlib import Path
from threading import Event

from draftlight.runners.llama_cpp.setup import compiling, published
from draftlight.runners.llama_cpp.setup.pip import pip
from draftlight.system.errors import DraftlightError, check_cancel
from draftlight.system.llama_cpp import hardware, library
from draftlight.trace.events import OnProgress, Progress


def suitable_builds(portable: bool = False) -> tuple[str, ...]:
    """The fastest first. Of several GPUs a card counts, and not the one that is built into the processor."""
    if asked := os.environ.get("DRAFTLIGHT_LLAMA_BUILD"):
        if asked not in compiling.OPTIONS:
            known = ", ".join(compiling.OPTIONS)
            raise DraftlightError(f"DRAFTLIGHT_LLAMA_BUILD must be one of {known}, not {asked!r}.")
        return (asked,)
    if portable:
        return ("metal",) if compiling.PLATFORM == "darwin" else ("vulkan",)
    if not (gpus := hardware.present_gpus()):
        return ("cpu",)
    if not gpus[0].name.startswith("Vulkan"):
        return ("metal",) if gpus[0].name.startswith("MTL") else ("cuda",)
    names = " ".join(gpu.description for gpu in gpus)
    return ("cuda", "vulkan") if "NVIDIA" in names else ("rocm", "vulkan") if "Radeon" in names else ("vulkan",)


def expected_work() -> str:
    if any(map(published.is_published, suitable_builds())):
        return "This downloads llama-cpp-python from its makers, or else compiles it."
    return "This downloads llama-cpp-python and compiles it, which needs a compiler and can take an hour."


def install_llama_cpp(progress: OnProgress, cancel: Event | None = None, *, portable: bool = False) -> None:
    """A `portable` build is for the packaged application: it suits other machines, and need not run on this one."""
    builds = suitable_builds(portable)
    try:
        build = _install_first(builds, portable, progress, cancel)
    except OSError as error:
        raise DraftlightError(f"llama.cpp cannot be set up: {error}") from None
    if build != "cpu" and not portable and not library.installation().gpus:
        raise DraftlightError(f"The {build} build is installed, but finds no GPU. Install or renew the GPU's driver.")


def _install_first(builds: tuple[str, ...], portable: bool, progress: OnProgress, cancel: Event | None) -> str:
    """Of a wheel that was compiled here before, a published one, and a new one."""
    why, kept = "", next((build for build in builds if compiling.kept_wheel(build, portable)), None)
    if not kept and (build := next(filter(published.is_published, builds), None)):
        try:
            with tempfile.TemporaryDirectory() as folder:
                wheel = published.download_wheel(build, Path(folder), progress, cancel)
                _install(wheel, portable, progress, cancel)
            if not (portable or library.installation().sees):
                raise DraftlightError("Its makers' wheel cannot see pictures.")
            return build
        except DraftlightError as error:
            check_cancel(cancel)
            why = str(error)
    try:
        build = kept or compiling.first_with_tools(builds)
    except DraftlightError as error:
        raise DraftlightError(f"llama.cpp was not set up. {why} {error}".replace("  ", " ")) from None
    wheel = compiling.kept_wheel(build, portable) or compiling.compile_wheel(build, portable, why, progress, cancel)
    _install(wheel, portable, progress, cancel)
    return build


def _install(wheel: Path, portable: bool, progress: OnProgress, cancel: Event | None) -> None:
    """Once begun it is not stopped, since half a package would be left."""
    check_cancel(cancel)
    progress(Progress("load", "Installing llama.cpp"))
    try:
        pip("install", "--force-reinstall", "--no-deps", wheel)  # All builds have one version number.
        pip("install", wheel)
    finally:
        library.forget()
    if not portable and (problem := library.installation().problem):
        raise DraftlightError(f"llama.cpp {problem}.")
