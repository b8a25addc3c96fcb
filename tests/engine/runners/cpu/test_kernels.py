import os
import subprocess
import sys

import pytest

from draftlight.runners.cpu.status import processor_features
from support import kernel_checks

OTHER_PATHS = {
    "avx-vnni": ("haswell", "+avx2,+fma,+f16c,+avxvnni"),
    "avx512": ("haswell", "+avx2,+fma,+f16c,+avx512f,+avx512bw"),
    "avx2": ("haswell", "+avx2,+fma,+f16c"),
    "portable": ("generic", ""),
}


@pytest.mark.parametrize("check", kernel_checks.CHECKS)
def test_the_kernels_equal_numpy(check):
    check()


@pytest.mark.parametrize("path", OTHER_PATHS)
def test_the_kernels_of_other_vector_paths_equal_numpy(path):
    name, features = OTHER_PATHS[path]
    if path == kernel_checks.PATH or not set(filter(None, features.split(","))) <= set(processor_features().split(",")):
        pytest.skip("This is the processor's own path, or one that it cannot run.")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    child = subprocess.run([sys.executable, kernel_checks.__file__], env=environment, capture_output=True, text=True)
    assert child.stdout.strip() == path, child.stderr
