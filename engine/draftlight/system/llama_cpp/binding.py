"""The library itself. Only a child process imports this."""

import ctypes
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError
from draftlight.system.llama_cpp.facts import LlamaGpu

# A pass has hundreds of barriers, so threads that sleep at once are slow. Those that spin for long take the cores
# from the draft, which runs between two passes. These spin for a millisecond or two.
os.environ.pop("OMP_WAIT_POLICY", None)
os.environ.setdefault("GOMP_SPINCOUNT", "100000")
os.environ.setdefault("KMP_BLOCKTIME", "1")
os.environ["GGML_NO_BACKTRACE"] = "1"  # An abort would start a debugger.

import llama_cpp

llama: Any = llama_cpp
_INFO, _ERROR = 2, 4  # ggml_log_level
_DISCRETE, _INTEGRATED = 1, 2  # ggml_backend_dev_type
_OUT_OF_MEMORY = ("to allocate", "out of memory", "outofdevicememory", "bad_alloc")
_errors: list[str] = []


def _log(level: int, text: bytes, _data: object) -> None:
    if _INFO <= level <= _ERROR:
        sys.stderr.buffer.write(text)
        sys.stderr.flush()
    if level == _ERROR:
        _errors.append(text.decode(errors="replace").strip())


LOG = llama.llama_log_callback(_log)
llama.llama_log_set(LOG, None)
llama.llama_backend_init()


def failure(what: str) -> DraftlightError:
    """With what the library has logged since the last one. Its first error is the cause."""
    said, _errors[:] = " ".join(_errors).lower(), _errors[:1]
    cause = _errors.pop().split(": ", 1)[-1].rstrip(".")[:300] if _errors else "it gave no reason"
    kind = NotEnoughMemoryError if any(words in said for words in _OUT_OF_MEMORY) else UnsupportedError
    return kind(f"llama.cpp cannot {what}: {cause}.")


def ggml(name: str, result: Any, *arguments: Any) -> Any:
    """Call a function of ggml. The Python package declares none of them, and they lie in two libraries."""
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(llama.__file__).with_name("lib"))
    libraries = (llama._ctypes_extensions.load_shared_library(one, folder) for one in ("ggml", "ggml-base"))
    function = next(getattr(library, name) for library in libraries if hasattr(library, name))
    function.restype = result
    return function(*arguments)


def devices() -> dict[str, ctypes.c_void_p]:
    count = ggml("ggml_backend_dev_count", ctypes.c_size_t)
    found = (ctypes.c_void_p(ggml("ggml_backend_dev_get", ctypes.c_void_p, ctypes.c_size_t(n))) for n in range(count))
    return {ggml("ggml_backend_dev_name", ctypes.c_char_p, device).decode(): device for device in found}


def gpus() -> tuple[LlamaGpu, ...]:
    """Those of the first backend that has any, and integrated ones only if there are no others."""
    found, on_a_mac = [], (platform.system(), platform.machine()) == ("Darwin", "arm64")
    for name, device in devices().items():
        if (kind := ggml("ggml_backend_dev_type", ctypes.c_int, device)) in (_DISCRETE, _INTEGRATED):
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            ggml("ggml_backend_dev_memory", None, device, ctypes.byref(free), ctypes.byref(total))
            description = ggml("ggml_backend_dev_description", ctypes.c_char_p, device).decode(errors="replace")
            found.append(LlamaGpu(name, description, total.value, free.value, on_a_mac or kind == _INTEGRATED))
    found = [gpu for gpu in found if not gpu.integrated] or found
    return tuple(gpu for gpu in found if gpu.name.rstrip("0123456789") == found[0].name.rstrip("0123456789"))


def sees() -> bool:
    try:
        import llama_cpp.mtmd_cpp  # noqa: F401
    except (FileNotFoundError, RuntimeError):  # The package's errors for a library that is missing or does not load.
        return False
    return True


def load_model(files: list[Path], name: str, **values: Any) -> Any:
    """`values` are fields of `llama_model_params`."""
    params, _errors[:] = llama.llama_model_default_params(), []
    for field, value in values.items():
        setattr(params, field, value)
    paths = (ctypes.c_char_p * len(files))(*map(os.fsencode, files))
    if not (model := llama.llama_model_load_from_splits(paths, len(files), params)):
        raise failure(f"load {name}")
    return model


def knows(architecture: str) -> bool:
    """Its C interface lists none, so it is given a file that holds only the name."""
    import gguf

    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "probe.gguf"), architecture or "?")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        try:
            load_model([path], architecture, vocab_only=True)
        except UnsupportedError as error:
            return "unknown model architecture" not in str(error)
    return True
