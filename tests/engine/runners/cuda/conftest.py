import shutil
import sys

import pytest

from draftlight.runners.cuda.kernels import nvrtc
from support import emulator
from support.gpu import DEVICE


@pytest.fixture(scope="module")
def cuda_kernels():
    """The CUDA sources run on the GPU if there is one, else in the emulator."""
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE == "cpu":
            if sys.platform != "linux" or not shutil.which("g++"):
                pytest.skip("needs a GPU, or Linux with g++")
            patch.setattr(nvrtc, "load", emulator.load)
        yield
