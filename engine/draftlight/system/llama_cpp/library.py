"""Whether the library is there, and what it can run."""

import functools
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

from packaging.version import Version

from draftlight.system.errors import DraftlightError, UnsupportedError
from draftlight.system.llama_cpp.facts import Installation, LlamaGpu
from draftlight.system.remote import CrashError, Remote

SETUP = "`python launch.py setup llama`"
NO_TOWERS = f"was built without its vision towers (mtmd). {SETUP} installs it anew, with them"
VERSION = "0.3.38"
"""Of llama-cpp-python: the one that is set up, and the oldest that is accepted."""
_BINDING = "draftlight.system.llama_cpp.binding"
_assumed = ContextVar[Installation | None]("assumed", default=None)


def is_turned_off() -> bool:
    return os.environ.get("DRAFTLIGHT_LLAMA_CPP") == "0"


def absence() -> str | None:
    """As `Installation.problem`, as far as that is known without starting the library."""
    if _assumed.get():
        return None
    if is_turned_off():
        return f"is turned off, since DRAFTLIGHT_LLAMA_CPP is 0. {SETUP} installs it"
    if (version := _version()) is None:
        return f"is not installed. {SETUP} installs it"
    if Version(version) < Version(VERSION):
        return f"is too old (llama-cpp-python {version}). {SETUP} renews it"
    return None


@functools.cache
def _version() -> str | None:
    try:
        return importlib.metadata.version("llama-cpp-python")
    except importlib.metadata.PackageNotFoundError:
        return None


def installation() -> Installation:
    """The GPUs' free memory is that of the first call after `look_again`."""
    return Installation(problem=problem) if (problem := absence()) else _assumed.get() or _survey()


@contextmanager
def assuming(gpus: tuple[LlamaGpu, ...]) -> Iterator[None]:
    """On this thread, plans are made as if it were installed and had these GPUs."""
    token = _assumed.set(Installation(VERSION, gpus))
    try:
        yield
    finally:
        _assumed.reset(token)


def forget() -> None:
    """After another build has been installed."""
    importlib.invalidate_caches()
    for known in (_version, _survey, _knows):
        known.cache_clear()


def look_again() -> None:
    if _survey.cache_info().currsize and _survey().gpus:
        _survey.cache_clear()


@functools.cache
def _survey() -> Installation:
    try:
        with closing(Remote(_BINDING)) as remote:
            return Installation(_version() or "", remote.call("gpus"), sees=remote.call("sees"))
    except CrashError as error:
        remedy = "Install or renew the GPU's driver" if getattr(sys, "frozen", False) else f"{SETUP} installs it anew"
        return Installation(problem=f"does not start: {_last_words(error)}. {remedy}")


def refusal(architecture: str) -> str | None:
    """Why it cannot run such a model, if so. It goes on from "llama.cpp …"."""
    if problem := installation().problem:
        return problem
    return None if _knows(architecture) else f"{installation().version} does not know that architecture either"


@functools.cache
def _knows(architecture: str) -> bool:
    with crash_as("llama.cpp cannot tell which models it runs", UnsupportedError), closing(Remote(_BINDING)) as remote:
        return bool(remote.call("knows", architecture))


@contextmanager
def crash_as(what: str, kind: type[DraftlightError] = DraftlightError, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except CrashError as error:
        raise kind(f"{what}: {_last_words(error)}. {remedy}".strip()) from None


def _last_words(error: CrashError) -> str:
    """An assertion of ggml, an uncaught exception of C++, or one of Python."""
    said = re.findall(r"^(?:\S+\.(?:c|cpp|h|cu|m):\d+: | +what\(\): +|(?=\w+Error: ))(.+)", error.output, re.MULTILINE)
    return f"{error} ({said[-1].strip()[:300]})" if said else str(error)
