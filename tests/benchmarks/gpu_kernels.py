"""Compiles the kernels for a GPU that need not be present, and shows what the compilers made of them.

    python tests/benchmarks/gpu_kernels.py [--capability 86] [--tokens 1 32] [--only Q8_0 BF16 picks float16]

The Triton launches are the runner's own, for one layer of each kind in models of real shapes (`--shapes`). Exits with 1
if a kernel would not fit a consumer card.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton
from triton.backends.compiler import GPUTarget

from draftlight.checkpoint.description import Attention, Experts
from draftlight.checkpoint.formats import FORMATS
from draftlight.measure.synthetic.shapes import PAIRS
from draftlight.runners.cuda.kernels import adjust, nvrtc, pick, product
from draftlight.runners.cuda.kernels.triton_ops import TritonOperations
from draftlight.runners.cuda.layers import AttentionLayer, RecurrentLayer, Router
from draftlight.runners.cuda.matrices import Dense, Packed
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


def attend(ops, dtype, mixer, count, extras):
    request, width = Request(1, CPU), sum(matrix.shape[0] for matrix in mixer.inputs)
    cache = torch.empty(1, 1, 1600 if mixer.window else 4160, dtype=dtype)
    bias, norm = (torch.empty(16) if own or extras else None for own in (mixer.biases, mixer.head_norms))
    layer = AttentionLayer(mixer, cache, torch.empty(4160, 2, len(mixer.rotary.frequencies)), bias, norm)
    for tree in (None, request.branching)[: 1 + (count <= 64 and mixer.mask == "causal")]:
        ops.attention(request.marks.start, count, 4160, tree)(torch.empty(count, width), layer)


def launch_layers(ops, dtype, description, count, extras):
    """Of a layer that was compiled before, nothing is compiled again."""
    marks, rows, some = Request(1, CPU).marks, torch.empty(count, description.hidden_size), torch.empty(16)
    for added in (None, rows):
        ops.add_norm(rows, added, some)
    for layer in description.layers:
        mixer, part = layer.mixer, layer.feed_forward
        if isinstance(mixer, Attention):
            attend(ops, dtype, mixer, count, extras)
            if mixer.pictures_both_ways:
                attend(ops, dtype, replace(mixer, mask="block"), count, extras)
        else:
            channels = mixer.convolution.shape[0]
            journal, taps = torch.empty(1, channels + 2 * mixer.value_heads), torch.empty(4, channels)
            ops.gated_delta(rows, RecurrentLayer(mixer, some, journal, taps, some, some, some, some.long()), marks)
        if isinstance(part, Experts):
            router = Router(
                part, torch.empty(sum(one.shape[0] for one in part.router), rows.shape[1]), part.scales and some
            )
            _, weights = ops.route(rows, router, marks)
            ops.weigh(rows.repeat(part.chosen, 1), weights, rows if part.router[1:] else None)
            part = part.routed
        ops.gate(torch.empty(count, 2 * part.down.shape[1]), part.activation)
        if layer.per_layer_mlp:
            ops.gate(rows, part.activation, rows)
        if layer.mixer_result_norm:
            ops.norm_add_scale(rows, rows, some, rows, some)
            ops.norm_add_scale(rows.to(dtype), rows, None, None, 1)


def launch_drafters(ops, dtype, description, count):
    """The attention of the trained drafters, with the last layer's heads."""
    mixer = description.attentions[-1]
    reading = replace(mixer, mask="prefix", source=mixer, inputs=mixer.inputs[:1])
    if mixer.gated:
        attend(ops, dtype, replace(mixer, skips_first=True), count, False)
        attend(ops, dtype, replace(mixer, heads=0, gated=False, inputs=mixer.inputs[1:]), count, False)
    else:
        attend(ops, dtype, reading if mixer.norms_values else replace(mixer, mask="block"), count, False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", type=int, default=86)
    parser.add_argument("--tokens", nargs="*", type=int, default=[1, 32, 512])
    parser.add_argument("--only", nargs="*", default=[*MATRICES, "picks", "float16", "bfloat16"])
    parser.add_argument("--shapes", nargs="*", default=["8b", "qwen3.5-moe", "gemma4"], choices=list(PAIRS))
    parser.add_argument("--brief", action="store_true", help="of a Triton kernel, show only its shared memory")
    args = parser.parse_args()
    capability, overlap = divmod(args.capability, 10), args.capability >= 90
    for kind in (kind for kind in args.only if kind in MATRICES):
        for count in (count for count in args.tokens if count <= 64):
            cubin = nvrtc.compile_source("product.cu", product.macros_for(MATRICES[kind], count, overlap), capability)
            print(f"product ({kind}, {count} tokens): {describe(cubin, 'product')}", flush=True)
        for grouped in (False, True):
            matrix = replace(MATRICES[kind], columns=2048)
            cubin = nvrtc.compile_source("product.cu", product.expert_macros(matrix, grouped, overlap), capability)
            print(f"experts ({kind}{', a prompt' * grouped}): {describe(cubin, 'expert_product')}", flush=True)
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
            shared = kernel.metadata.shared
            found = f"{shared} B shared" if args.brief else describe(kernel.asm["cubin"], kernel.name, shared)
            print(f"{kernel.name} ({label}): {found}", flush=True)

    triton.JITFunction.run = compile_only
    for name in (name for name in args.only if name.endswith("float16")):
        dtype = getattr(torch, name)
        ops = TritonOperations(1e-5, dtype, overlap)
        for shape, count in itertools.product(args.shapes, args.tokens):
            description, label = PAIRS[shape].target.description, f"{shape}, {name}, {count} tokens"
            launch_layers(ops, dtype, description, count, extras=shape == "8b" and name == "float16")
            if count <= 32:
                label += ", drafting"
                launch_drafters(ops, dtype, description, count)
    return any(kernel.metadata.shared > SHARED_BYTES for kernel in seen.values())


if __name__ == "__main__":
    sys.exit(main())
