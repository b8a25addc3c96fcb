import os
import shutil
import sys

import numpy as np
import pytest

from draftlight.runners.cuda.kernels import nvrtc
from support import emulator
from support.gpu import DEVICE, HAS_TRITON, taped


@pytest.fixture(scope="module")
def cuda_kernels():
    """The CUDA sources run on the GPU if there is one, else in the emulator."""
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE == "cpu":
            if sys.platform != "linux" or not shutil.which("g++"):
                pytest.skip("needs a GPU, or Linux with g++")
            patch.setattr(nvrtc, "load", lambda *arguments: taped(emulator.load(*arguments)))
        yield


@pytest.fixture
def triton_kernels(monkeypatch):
    """They run on the GPU if there is one, else in Triton's interpreter."""
    if not HAS_TRITON or (DEVICE == "cpu" and os.environ.get("TRITON_INTERPRET") != "1"):
        pytest.skip("needs Triton")
    if DEVICE != "cpu":
        yield
        return
    from triton import language
    from triton.runtime import interpreter

    def dot(_, left, right, total, *__):
        """Like a tensor core, and unlike BLAS, it gives a row the same bits wherever it stands."""
        products = left.data[:, :, None].astype(np.float32) * right.data.astype(np.float32)
        return interpreter.TensorHandle(products.sum(1) + total.data, total.dtype.scalar)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", dot)
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", taped(interpreter.InterpretedFunction.run))
    # The interpreter patches the language anew in each call within a kernel, which takes most of its time.
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", lambda self, *a, **k: self.rewrite()(*a, **k))
    patches = interpreter._patch_lang(language.max.fn)
    yield
    patches.restore()
