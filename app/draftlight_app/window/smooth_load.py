"""Loads a model on the worker without freezing the window."""

import ctypes
import os
import sys
from pathlib import Path
from typing import Any

import draftlight
from draftlight import Engine
from draftlight_app.window.state import collector


def load(**arguments: Any) -> Engine:
    if sys.platform == "linux" and _BEFORE_TORCH not in sys.meta_path:
        sys.meta_path.insert(0, _BEFORE_TORCH)
    with collector.loading():
        return draftlight.load(**arguments)


class _BeforeTorch:
    """An import holds the GIL while torch's libraries start up; `dlopen`, called as a foreign function, does not.

    Only some runners import torch, so this waits among the import system's finders, and itself finds nothing.
    """

    def find_spec(self, name: str, *_: object) -> None:
        # torch imports this module early, before its libraries. Its own name is also looked up without an import.
        if name != "torch._utils" or not (folders := getattr(sys.modules.get("torch"), "__path__", None)):
            return
        dlopen = ctypes.CDLL(None).dlopen
        dlopen.argtypes, dlopen.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_void_p
        folder = Path(folders[0]) / "lib"
        # A failure is left for the import to meet and report.
        if dlopen(os.fsencode(folder / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL):
            dlopen(os.fsencode(folder / "libtorch.so"), os.RTLD_NOW)


_BEFORE_TORCH = _BeforeTorch()
