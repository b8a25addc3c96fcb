"""Stand-ins that let the CPU test what the CUDA runner does on a GPU."""

import importlib.util
import os

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from draftlight.models.source import open_checkpoint
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.protocol import RunnerOptions
from draftlight.system import devices

HAS_TRITON = importlib.util.find_spec("triton") is not None
DEVICE = "cuda" if devices.has_cuda() else "cpu"
"""Where the kernel tests run: on a real GPU if there is one, else in Triton's interpreter."""
needs_triton = pytest.mark.skipif(
    not HAS_TRITON or (DEVICE == "cpu" and os.environ.get("TRITON_INTERPRET") != "1"), reason="needs Triton"
)
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs an NVIDIA GPU")


def cuda_runner(path, *, nvrtc=None, triton=None, **options):
    options = RunnerOptions(**{"context": 200, "device": "cpu"} | options)
    return CudaRunner(open_checkpoint(str(path)).model(), options, nvrtc=nvrtc, triton=triton)


def some_tokens(count, seed=0):
    return torch.randint(256, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def logits_of(runner, tokens, last):
    return torch.tensor(runner.logits(tokens, last))


def reference_logits(model, tokens, last):
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0, -last:]


class Tape(TorchDispatchMode):
    """Like a CUDA graph: it replays the same operations on the same memory, with Python's values baked in."""

    FORBIDDEN = ("_local_scalar_dense", "is_nonzero", "nonzero", "lift_fresh", "masked_select", "equal")
    """These wait for the device or copy from the host, which ends a real capture."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation.overloadpacket.__name__ in self.FORBIDDEN:
            raise RuntimeError(f"{operation} is not permitted when stream is capturing")
        result = operation(*arguments, **keywords or {})
        if not operation.is_view:
            self.steps.append((operation, arguments, keywords or {}, result))
        return result

    def replay(self):
        for operation, arguments, keywords, result in self.steps:
            for kept, fresh in zip(tree_leaves(result), tree_leaves(operation(*arguments, **keywords)), strict=True):
                if fresh.data_ptr() != kept.data_ptr():
                    kept.copy_(fresh)


class NoMixing(TorchDispatchMode):
    """With `meta` standing in for a GPU: only a copy may take tensors of two devices."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        places = {
            leaf.device.type for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf) and leaf.ndim
        }
        assert len(places) < 2 or operation is torch.ops.aten.copy_.default, f"{operation} mixes devices"
        return operation(*arguments, **keywords or {})


def record_on_tape(work):
    with Tape() as tape:
        work()
    return tape.replay
