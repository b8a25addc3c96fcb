"""Compiles the Triton kernels for a GPU that need not be present, and shows what the compiler made of them.

    python tests/benchmarks/gpu_kernels.py [--capability 86] [--kinds Q8_0 Q4_K] [--tokens 1 32] [--tilings]

The launches are the runner's own, for one layer of an 8B model. Exits with 1 if a kernel would not fit a consumer card.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton
from triton.backends.compiler import GPUTarget

from draftlight.checkpoint.protocol import Architecture
from draftlight.runners.cuda.matrices import LAYOUTS, Packed
from draftlight.runners.cuda.tiling import DEFAULT, TILINGS
from draftlight.runners.cuda.triton_ops import TritonOperations

SHARED_BYTES = 99 * 1024
SHAPE = Architecture(
    layers=1,
    hidden_size=4096,
    feed_forward_size=14336,
    heads=32,
    kv_heads=8,
    head_size=128,
    vocab_size=128256,
    norm_epsilon=1e-5,
    rotary_frequencies=(),
)


class AbsentGpu(SimpleNamespace):
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def describe(kernel):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", path]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", text).groups()
    jumps = [(int(at, 16), int(to, 16)) for at, to in re.findall(r"/\*(\w{4,})\*/.* BRA(?:\.U)? .*?0x(\w+)", text)]
    at, to = max([(0, 0), *jumps], key=lambda jump: jump[0] - jump[1])
    lines = re.findall(r"/\*(\w{4,})\*/\s+(?:@\S+ )?([A-Z]\w+)", text)
    loop = Counter(name for place, name in lines if to <= int(place, 16) < at)
    commonest = " ".join(f"{name}:{count}" for name, count in loop.most_common(14))
    sizes = f"{registers} registers, {stack} B spilt, {kernel.metadata.shared} B shared"
    return f"{sizes}, {loop.total()} instructions in its loop\n    {commonest}".strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", type=int, default=86)
    parser.add_argument("--kinds", nargs="*", default=list(LAYOUTS))
    parser.add_argument("--tokens", nargs="*", type=int, default=[1, 32, 512])
    parser.add_argument("--dtypes", nargs="*", default=["float16", "bfloat16"])
    parser.add_argument("--tilings", action="store_true")
    args = parser.parse_args()
    triton.runtime.driver.set_active(AbsentGpu(capability=args.capability))
    launch, seen, label = triton.JITFunction.run, {}, ""

    def compile_only(function, *arguments, warmup, **options):
        kernel = launch(function, *arguments, warmup=True, **options)
        if kernel.hash not in seen:
            seen[kernel.hash] = kernel
            print(f"{kernel.name} ({label}): {describe(kernel)}", flush=True)

    triton.JITFunction.run = compile_only
    for tiling in [name for name in TILINGS if name.endswith("4 programs")] if args.tilings else [DEFAULT]:
        ops = TritonOperations(SHAPE, torch.float16, TILINGS[tiling], 28)
        for kind in args.kinds:
            for count in args.tokens:
                label = f"{kind}, {count} tokens, {tiling}"
                ops.project(torch.empty(count, 4096).half(), (Packed.zeros(kind, 4096, 4096, torch.device("cpu")),))
    for name in args.dtypes:
        dtype = getattr(torch, name)
        ops = TritonOperations(SHAPE, dtype, TILINGS[DEFAULT], 28)
        extras = torch.empty(6144) if name == "float16" else None
        for count in args.tokens:
            label = f"{name}, {count} tokens"
            cache = SimpleNamespace(positions=4160, rotary=torch.empty(16))
            attend = ops.attention(cache, torch.zeros(1, dtype=torch.int64), count, 4160)
            layer = SimpleNamespace(qkv_bias=extras, qk_norm=extras)
            attend(torch.empty(2, count, 6144), layer, torch.empty(16, dtype=dtype))
            ops.add_norm(torch.empty(count, 4096), torch.empty(2, count, 4096), torch.empty(4096))
            ops.swiglu(torch.empty(1, count, 2 * 14336))
    return any(kernel.metadata.shared > SHARED_BYTES for kernel in seen.values())


if __name__ == "__main__":
    sys.exit(main())
