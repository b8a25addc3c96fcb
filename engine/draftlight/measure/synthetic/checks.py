"""The tests that need a GPU, in a form that a user can run. Each gives a detail, or raises.

Their reference is the CUDA runner in float32 on the CPU, which the test suite holds equal to transformers.
"""

import functools
import math
import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch

from draftlight.measure.synthetic.random_model import random_checkpoint
from draftlight.measure.synthetic.shapes import shape
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.cuda.selfcheck import MismatchError, difference
from draftlight.runners.device_scores import DeviceScores
from draftlight.runners.protocol import Runner, RunnerOptions
from draftlight.runners.sampling import HostScores, Rule
from draftlight.runners.torch_memory import release
from draftlight.runners.transformers import TransformersRunner
from draftlight.system.errors import NotEnoughMemoryError
from draftlight.system.sizes import format_size

CONTEXT = 1200
SMALL = {
    "Llama": shape("small Llama", 2, 512, 1280, 4, 2, 1100),
    "Qwen2.5": shape("small Qwen2.5", 2, 256, 512, 4, 1, 1100, model_type="qwen2", tie_word_embeddings=True),
    "Qwen3": shape("small Qwen3", 2, 256, 512, 5, 1, 1100, model_type="qwen3", head_dim=128),
    "Mistral": shape("small Mistral", 2, 256, 512, 4, 2, 1100, model_type="mistral", sliding_window=100),
}
_STEPS = [(1, 1), (2, 1), (5, 3), (130, 2), (147, 17), (140, 1), (180, 33), (1020, 1), (1028, 8), (CONTEXT, 4)]
"""(length, rows scored): prompts, drafts, a rejection, a second context bucket and a full context."""
_RULES = [
    Rule(top_choices=5, drafting=True),
    Rule(seed=2**64 - 1, temperature=0.7, drafting=True),
    Rule(seed=1, temperature=3.0),
    Rule(seed=2, temperature=0.8, top_k=40, top_p=0.9, repetition_penalty=1.3),
    Rule(seed=3, temperature=0.6, top_p=0.9, limit=100_000),
    Rule(seed=4, temperature=1.0, min_p=0.05),
]
Test = Callable[[RunnerOptions], str]


def logits(family: str, kind: str, start: Callable[..., Runner], options: RunnerOptions) -> str:
    checkpoint, options = random_checkpoint(SMALL[family], kind), replace(options, context=CONTEXT)
    tokens, worst = random.Random(0).choices(range(1100), k=CONTEXT), 0.0
    with (
        closing(start(checkpoint, options)) as runner,
        closing(CudaRunner(checkpoint, replace(options, device="cpu"))) as reference,
    ):
        for length, last in _STEPS:
            found, expected = (_logits(one, tokens[:length], last) for one in (runner, reference))
            error = difference(found, expected)
            if not error < 0.05:
                raise MismatchError(f"scoring {last} of {length} tokens differs from the CPU by {error:.1%}")
            worst = max(worst, error)
        if runner.notices:
            raise MismatchError(" ".join(notice.message for notice in runner.notices))
        return f"within {worst:.2%} of the CPU ({runner.description})"


def _logits(runner: Runner, tokens: list[int], last: int) -> torch.Tensor:
    scores = runner.score(tokens, last)
    assert isinstance(scores, DeviceScores | HostScores)
    return torch.as_tensor(scores.logits).float().cpu()


def sampling(options: RunnerOptions) -> str:
    rows = 4 * torch.randn(6, 128_256, generator=torch.Generator().manual_seed(0))
    tokens = [7, 8, *rows[:-1].argmax(1).tolist()]
    host, there = HostScores(rows.numpy()), rows.to(options.device)
    for rule in _RULES:
        scores = DeviceScores(there, tokens)
        for row, guess in enumerate([*tokens[2:], None]):
            found, expected = (one.pick(row, rule, tokens[: 2 + row], row, guess) for one in (scores, host))
            if found.token_id != expected.token_id or not math.isclose(found.logprob, expected.logprob, abs_tol=1e-3):
                raise MismatchError(f"{rule} picks {found}, and the CPU {expected}")
    return f"{len(rows) * len(_RULES)} picks equal the CPU's"


def memory(options: RunnerOptions) -> str:
    """Loads a model of 0.3 GB with room for half of it, and then again with all the room there is."""
    device = torch.device(options.device or "cuda")
    checkpoint = random_checkpoint(shape("medium", 4, 2048, 8192, 16, 4, 16_000), "Q8_0")
    release()
    before, total = torch.cuda.memory_allocated(device), torch.cuda.get_device_properties(device).total_memory
    allowed = torch.cuda.get_per_process_memory_fraction(device)
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(device) + 150e6) / total, device)
    try:
        CudaRunner(checkpoint, options).close()
    except NotEnoughMemoryError:
        left = torch.cuda.memory_allocated(device) - before
    else:
        raise MismatchError("a model loaded that cannot fit")
    finally:
        torch.cuda.set_per_process_memory_fraction(allowed, device)
    CudaRunner(checkpoint, options).close()
    left = max(left, torch.cuda.memory_allocated(device) - before)
    if left > 80e6:  # cuBLAS keeps a workspace for each stream.
        raise MismatchError(f"{format_size(left)} stayed allocated")
    return f"{format_size(max(left, 0))} stayed allocated"


def tests(on_gpu: bool, triton: bool = True) -> dict[str, Test]:
    without_triton = functools.partial(CudaRunner, kernels=False)
    usual = CudaRunner if triton else without_triton
    cases: list[tuple[str, str, Callable[..., Runner], str]] = [
        *(("Llama", kind, usual, "") for kind in ("BF16", "F16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K")),
        *((family, "Q8_0", usual, "") for family in ("Qwen2.5", "Qwen3", "Mistral")),
        ("Qwen3", "BF16", without_triton, ", without Triton"),
        ("Mistral", "Q4_K", without_triton, ", without Triton"),
        ("Mistral", "BF16", TransformersRunner, ", on the transformers runner"),
    ]
    found: dict[str, Test] = {
        f"{family}, {kind}{note}": functools.partial(logits, family, kind, start)
        for family, kind, start, note in (cases if on_gpu else cases[-2:])
    }
    return found | {"sampling": sampling} | ({"out of memory, and unloading": memory} if on_gpu else {})
