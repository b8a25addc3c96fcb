"""What the CPU runner would use on this machine, found without importing Numba."""

import os
from contextlib import suppress

from draftlight.system.machine import usable_cores

PATHS = {
    "avx512-vnni": ("AVX-512 VNNI", {"avx512f", "avx512bw", "avx512vnni"}),
    "avx-vnni": ("AVX-VNNI", {"avx2", "fma", "f16c", "avxvnni"}),
    "avx512": ("AVX-512", {"avx512f", "avx512bw"}),
    "avx2": ("AVX2", {"avx2", "fma", "f16c"}),
    "neon": ("Arm NEON", {"neon", "dotprod"}),
    "portable": ("portable", set()),
}
"""Each vector path's title and the processor features that it needs, fastest first."""


def path_for(features: str) -> str:
    """`features` is LLVM's list, such as `+avx2,-avx512f`."""
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return next(path for path, (_, needed) in PATHS.items() if needed <= present)


def processor_features() -> str:
    """Those that Numba compiles for."""
    if (forced := os.environ.get("NUMBA_CPU_FEATURES")) is not None:
        return forced
    if os.environ.get("NUMBA_CPU_NAME") == "generic":
        return ""
    from llvmlite import binding

    features = ""
    with suppress(RuntimeError):
        features = str(binding.get_host_cpu_features().flatten())
    # LLVM lists few features on macOS, but every Apple processor has these.
    return features + ",+neon,+dotprod" if binding.get_host_cpu_name().startswith("apple-m") else features


def describe(path: str, threads: int) -> str:
    return f"{PATHS[path][0]}, {threads} thread{'s' * (threads != 1)}"


def cpu_runner_status() -> str:
    """The vector path and the number of threads."""
    return describe(path_for(processor_features()), usable_cores())
