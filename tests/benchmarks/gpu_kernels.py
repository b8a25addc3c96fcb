"""Compiles the kernels for a GPU that need not be present, and shows what the compilers made of them.

    python tests/benchmarks/gpu_kernels.py [--capability 86] [--tokens 1 32] [--only Q8_0 BF16 picks float16]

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

from draftlight.checkpoint.formats import FORMATS
from draftlight.measure.synthetic.shapes import PAIRS
from draftlight.runners.cuda.kernels import adjust, nvrtc, pick, product
from draftlight.runners.cuda.kernels.triton_ops import TritonOperations
from draftlight.runners.cuda.matrices import Dense, Packed
from draftlight.runners.cuda.network import AttentionLayer
from draftlight.runners.cuda.request import Request

SHARED_BYTES = 99 * 1024
CPU = torch.device("cpu")
MATRICES = {name: Packed.zeros(format, 1, 1, CPU) for name, format in FORMATS.items()}
MATRICES |= {"F16": Dense.zeros(torch.float16, 1, 1, CPU), "BF16": Dense.zeros(torch.bfloat16, 1, 1, CPU)}


class AbsentGpu(SimpleNamespace):
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def describe(cubin, name, shared=0):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", "-fun", name, path]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack, fixed = re.search(rf"Function {name}:\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", text).groups()
    jumps = [(int(at, 16), int(to, 16)) for at, to in re.findall(r"/\*(\w{4,})\*/.* BRA(?:\.U)? .*?0x(\w+)", text)]
    at, to = max([(0, 0), *jumps], key=lambda jump: jump[0] - jump[1])
    lines = re.findall(r"/\*(\w{4,})\*/\s+(?:@\S+ )?([A-Z]\w+)", text)
    loop = Counter(name for place, name in lines if to <= int(place, 16) < at)
    commonest = " ".join(f"{name}:{count}" for name, count in loop.most_common(14))
    sizes = f"{registers} registers, {stack} B spilt, {shared + int(fixed)} B shared"
    return f"{sizes}, {loop.total()} instructions in its loop\n    {commonest}".strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", type=int, default=86)
    parser.add_argument("--tokens", nargs="*", type=int, default=[1, 32, 512])
    parser.add_argument("--only", nargs="*", default=[*MATRICES, "picks", "float16", "bfloat16"])
    args = parser.parse_args()
    capability, overlap = divmod(args.capability, 10), args.capability >= 90
    for kind in (kind for kind in args.only if kind in MATRICES):
        for count in (count for count in args.tokens if count <= 64):
            cubin = nvrtc.compile_source("product.cu", product.macros_for(MATRICES[kind], count, overlap), capability)
            print(f"product ({kind}, {count} tokens): {describe(cubin, 'product')}", flush=True)
    for name in ("find_peaks", "shortlist", "decide") * ("picks" in args.only):
        print(f"{name}: {describe(nvrtc.compile_source('pick.cu', pick.macros_for(overlap), capability), name)}")
    if "picks" in args.only:
        print(f"adjust: {describe(nvrtc.compile_source('adjust.cu', adjust.MACROS, capability), 'adjust')}")
    triton.runtime.driver.set_active(AbsentGpu(capability=args.capability))
    launch, seen, label = triton.JITFunction.run, {}, ""

    def compile_only(function, *arguments, warmup, **options):
        kernel = launch(function, *arguments, warmup=True, **options)
        if kernel.hash not in seen:
            seen[kernel.hash] = kernel
            print(
                f"{kernel.name} ({label}): {describe(kernel.asm['cubin'], kernel.name, kernel.metadata.shared)}",
                flush=True,
            )

    triton.JITFunction.run = compile_only
    mixer, request = PAIRS["8b"].target.checkpoint("Q8_0").description.layers[0].mixer, Request(1, CPU)
    for name in (name for name in args.only if name.endswith("float16")):
        dtype, extras = getattr(torch, name), torch.empty(6144) if name == "float16" else None
        ops, layer = (
            TritonOperations(1e-5, dtype, overlap),
            AttentionLayer(mixer, torch.empty(16, dtype=dtype), torch.empty(4160), extras, extras),
        )
        for count in args.tokens:
            label = f"{name}, {count} tokens"
            ops.attention(request.start, count, 4160)(torch.empty(count, 6144), layer)
            for added in (None, torch.empty(count, 4096)):
                ops.add_norm(torch.empty(count, 4096), added, torch.empty(4096))
            ops.swiglu(torch.empty(count, 2 * 14336))
            if count <= 64:
                label = f"{name}, a tree of {count} tokens"
                ops.attention(request.start, count, 4160, request.branching)(torch.empty(count, 6144), layer)
    return any(kernel.metadata.shared > SHARED_BYTES for kernel in seen.values())


if __name__ == "__main__":
    sys.exit(main())
