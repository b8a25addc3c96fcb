"""The tests that need a GPU, in a form that a user can run. Each gives a detail, or raises.

Their reference is the CUDA runner in float32 on the CPU, which the test suite holds equal to transformers.
"""

import functools
import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.families.gemma import FULL, SLIDING
from draftlight.checkpoint.footprint import measure
from draftlight.checkpoint.formats import FORMATS
from draftlight.measure.synthetic.shapes import GEMMA_4, QWEN_35, DrafterShape, shape
from draftlight.runners.cuda import setup
from draftlight.runners.cuda.kernels.pick import DeviceScores, Picker
from draftlight.runners.cuda.memory import plan
from draftlight.runners.cuda.picture_check import made_up_span
from draftlight.runners.cuda.request import Picks, Request
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.cuda.selfcheck import RULES, MismatchError, difference, require_same_pick, some_tree
from draftlight.runners.protocol import Runner, RunnerOptions
from draftlight.runners.sampling import HostScores, SampledToken, SamplingParams
from draftlight.runners.torch_memory import release
from draftlight.runners.transformers.runner import TransformersRunner
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import NotEnoughMemoryError
from draftlight.system.sizes import format_size
from draftlight.trace.settings import MAX_DRAFT

CONTEXT = 1200
_RING_CHUNK = 80
"""With chunks so short, sliding layers have rings in that context."""
_HYBRID = QWEN_35 | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_EXPERTS: dict[str, Any] = {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
_SLIDING: dict[str, Any] = {"sliding_window": 100, "layer_types": [SLIDING, FULL] * 2}
_GEMMA = GEMMA_4 | _SLIDING | {"final_logit_softcapping": 30.0}
_GEMMA_EXPERTS = {"enable_moe_block": True, "top_k_experts": 4, "attention_k_eq_v": True, **_EXPERTS}
SMALL = {
    "Llama": shape("small Llama", 2, 512, 1280, 4, 2, 1100),
    "Qwen2.5": shape("small Qwen2.5", 2, 256, 512, 4, 1, 1100, model_type="qwen2", tie_word_embeddings=True),
    "Qwen3": shape("small Qwen3", 2, 256, 512, 5, 1, 1100, model_type="qwen3", head_dim=128),
    "Mistral": shape("small Mistral", 2, 256, 512, 4, 2, 1100, model_type="mistral", sliding_window=100),
    "SmolLM3": shape("small SmolLM3", 2, 256, 512, 4, 2, 1100, model_type="smollm3", no_rope_layer_interval=2),
    "Qwen3 MoE": shape("small Qwen3 MoE", 2, 256, 512, 4, 2, 1100, model_type="qwen3_moe", **_EXPERTS),
    "Qwen3.5": shape("small Qwen3.5", 4, 256, 512, 4, 1, 1100, **_HYBRID),
    "Qwen3.5 MoE": shape(
        "small Qwen3.5 MoE", 4, 256, 512, 4, 1, 1100, **_HYBRID | _EXPERTS | {"model_type": "qwen3_5_moe_text"}
    ),
    "Gemma 3": shape("small Gemma 3", 4, 256, 512, 4, 2, 1100, model_type="gemma3_text", head_dim=256, **_SLIDING),
    "Gemma 4": shape(
        "small Gemma 4", 4, 256, 512, 4, 1, 1100, **_GEMMA, num_kv_shared_layers=2, vocab_size_per_layer_input=1100
    ),
    "Gemma 4 MoE": shape(
        "small Gemma 4 MoE", 4, 256, 512, 4, 2, 1100, **_GEMMA | _GEMMA_EXPERTS, hidden_size_per_layer_input=0
    ),
}
DRAFTERS = {
    "Qwen3.5": DrafterShape("MTP"),
    "Gemma 4": DrafterShape("assistant", shape("", 4, 256, 512, 2, 1, 1100, **_GEMMA).config),
    "Llama": DrafterShape(
        "DFlash", shape("", 2, 512, 512, 4, 2, 1100, mask_token_id=0, target_layer_ids=[0, 1], block_size=10).config
    ),
}
"""By their targets."""
_STEPS = [(1, 1), (2, 1), (5, 3), (130, 2), (147, 17), (140, 1), (180, 33), (1020, 1), (1028, 8), (CONTEXT, 4)]
"""(length, rows scored): prompts, drafts, a rejection, a second context bucket and a full context."""
Test = Callable[[RunnerOptions], str]
Start = Callable[[Checkpoint, RunnerOptions], Runner]


def cuda_runner(checkpoint: Checkpoint, options: RunnerOptions, **kernels: bool) -> CudaRunner:
    return CudaRunner(checkpoint.model(), options, **kernels)


def with_rings(start: Start, checkpoint: Checkpoint, options: RunnerOptions) -> Runner:
    least = plan(measure(checkpoint), options.context, 0)
    return start(checkpoint, replace(options, memory=replace(least, chunk=_RING_CHUNK)))


def logits(family: str, kind: str, start: Start, options: RunnerOptions) -> str:
    checkpoint, options = SMALL[family].checkpoint(kind), replace(options, context=CONTEXT)
    tokens, worst = random.Random(0).choices(range(1100), k=CONTEXT), 0.0
    with (
        closing(start(checkpoint, options)) as runner,
        closing(cuda_runner(checkpoint, replace(options, device="cpu"))) as reference,
    ):
        for length, last in _STEPS:
            error = difference(*(torch.tensor(one.logits(tokens[:length], last)) for one in (runner, reference)))
            if not error < 0.05:
                raise MismatchError(f"scoring {last} of {length} tokens differs from the CPU by {error:.1%}")
            worst = max(worst, error)
        if told := runner.fallbacks if isinstance(runner, CudaRunner) else [one.message for one in runner.notices]:
            raise MismatchError(" ".join(told))
        return f"within {worst:.2%} of the CPU ({runner.description})"


def pictures(family: str, start: Callable[..., Any], options: RunnerOptions) -> str:
    """Made-up rows: two pictures, rounds after them, and an edit that puts another in the first one's place.

    Float16 moves these logits by up to 0.3%, and wrong positions by 5 to 9%.
    """
    checkpoint, rng, worst = SMALL[family].checkpoint("Q8_0"), np.random.default_rng(0), 0.0
    description = checkpoint.description
    both_ways = any(one.pictures_both_ways for one in description.attentions)
    options = replace(options, context=CONTEXT, sees=True, picture_rows=_RING_CHUNK * both_ways)

    def words(count: int) -> list[int]:
        return [int(token) for token in rng.integers(description.vocab_size, size=count)]

    def picture(*grid: int) -> list[int]:
        rows = rng.standard_normal((grid[0] * grid[1], description.hidden_size), np.float32)
        has_grid = any(one.rotary.axes for one in description.attentions)
        return made_up_span(rows, str(grid), (grid[0], grid[1]) if has_grid else None, both_ways).tokens()

    before = words(300)
    first = [*before, *picture(10, 8), *words(3)]
    second, edited = [*first, *words(40), *picture(3, 7), *words(2)], [*before, *picture(4, 9), *words(9)]
    steps = [(first, 83), (second, 23), *((second + words(count), count) for count in (1, 8)), (edited, 45)]
    with (
        closing(start(checkpoint, options)) as runner,
        closing(cuda_runner(checkpoint, replace(options, device="cpu"))) as reference,
    ):
        if runner.fallbacks:
            raise MismatchError(" ".join(runner.fallbacks))
        guests = [
            host.attach(DRAFTERS[family].model(checkpoint, "Q8_0"), replace(options, drafting=True))
            for host in (runner, reference)
            if family in DRAFTERS
        ]
        for text, last in [*steps, (before, 1)]:
            for ours, cpu, rows in [(runner, reference, last), *([(guests[0], guests[1], 1)] if guests else [])]:
                if not (error := difference(*(torch.tensor(one.logits(text, rows)) for one in (ours, cpu)))) < 0.02:
                    whose = "the logits" if ours is runner else "the drafter's logits"
                    raise MismatchError(f"after {len(text)} tokens, {whose} differ from the CPU's by {error:.1%}")
                worst = max(worst, error)
    return f"within {worst:.2%} of the CPU"


def equal_bits(family: str, kind: str, options: RunnerOptions) -> str:
    with closing(cuda_runner(SMALL[family].checkpoint(kind), replace(options, context=CONTEXT))) as runner:
        if runner.inexact_width:
            raise MismatchError(f"a pass of {runner.inexact_width} tokens rounds differently from a pass of one")
        if runner.tree_problem:
            raise MismatchError(runner.tree_problem)
        # Past 1,024 tokens, a part of attention has a block of the text before one of the tree.
        for length in (1, 60, 1084, 1150) if runner.branches else ():
            require_plain_picks(runner, length, random.Random(length))
    return "a token's logits have the same bits in a pass of any width" + ", and in a tree" * runner.branches


def random_tree(rng: random.Random, vocab_size: int) -> Tree:
    parents = [rng.randrange(max(ROOT, node - 5), node) for node in range(MAX_DRAFT)]
    return Tree(rng.sample(range(vocab_size), MAX_DRAFT), parents)


def growing_trees(family: str, kind: str, start: Callable[..., CudaRunner], options: RunnerOptions) -> str:
    """As a draft, which adds to its tree pass by pass and needs no equal bits."""
    checkpoint, options = SMALL[family].checkpoint(kind), replace(options, context=CONTEXT, drafting=True)
    rng, half, worst = random.Random(0), MAX_DRAFT // 2, 0.0
    with (
        closing(start(checkpoint, options)) as runner,
        closing(cuda_runner(checkpoint, replace(options, device="cpu"))) as reference,
    ):
        if runner.tree_problem:
            raise MismatchError(runner.tree_problem)
        for length in (60, 1084):
            text, tree = rng.choices(range(runner.vocab_size), k=length), random_tree(rng, runner.vocab_size)
            runner.score(text, Tree(tree.tokens[:half], tree.parents[:half]), SamplingParams(), 0)
            runner.score(text, tree, SamplingParams(), 0, half)
            expected = [torch.tensor(reference.logits(text + tree.path(node), 1)) for node in range(half, MAX_DRAFT)]
            if not (error := difference(runner.passes.logits[:half].cpu(), torch.cat(expected))) < 0.05:
                raise MismatchError(f"after {length} tokens, a tree differs from the CPU's chains by {error:.1%}")
            worst = max(worst, error)
    return f"within {worst:.2%} of the CPU's chains"


def trained_drafter(family: str, start: Callable[..., CudaRunner], options: RunnerOptions) -> str:
    """Rounds in which the target keeps some of the guesses, so that the drafter reads what either model wrote."""
    checkpoint, options = SMALL[family].checkpoint("Q8_0"), replace(options, context=CONTEXT)
    drafter, rng, worst = DRAFTERS[family].model(checkpoint, "Q8_0"), random.Random(0), 0.0
    with (
        closing(start(checkpoint, options)) as runner,
        closing(cuda_runner(checkpoint, replace(options, device="cpu"))) as reference,
    ):
        guests = [host.attach(drafter, replace(options, drafting=True)) for host in (runner, reference)]
        text = rng.choices(range(runner.vocab_size), k=124)
        for node in (5, ROOT, 2, 7):
            tree = some_tree(rng.sample(range(runner.vocab_size), 8))
            found, expected = (guest.rows(text, tree).cpu() for guest in guests)
            if not (error := difference(found, expected)) < 0.05:
                raise MismatchError(f"after {len(text)} tokens, its logits differ from the CPU's by {error:.1%}")
            for host in (runner, reference):
                host.score(text, tree if host.branches else Tree.chain(tree.path(node)), SamplingParams(), 0)
            text, worst = [*text, *tree.path(node), 0], max(worst, error)
        if guests[0].notices:
            raise MismatchError(" ".join(notice.message for notice in guests[0].notices))
        return f"within {worst:.2%} of the CPU ({guests[0].description})"


def require_plain_picks(runner: Runner, length: int, rng: random.Random) -> None:
    """A random tree after a text of this length: its nodes, and the token after a branch, against plain passes."""
    text, params = rng.choices(range(runner.vocab_size), k=length), SamplingParams(temperature=1, top_choices=20)
    tree, nodes = random_tree(rng, runner.vocab_size), range(ROOT, MAX_DRAFT)

    def plain(path: list[int]) -> SampledToken:
        return runner.score(text + path, NO_GUESSES, params, len(path)).sample(ROOT)

    runner.prefill(text[:-1])
    scores, beyond = runner.score(text, tree, params, 0), [*tree.path(nodes[-1]), 0]
    found = [*(scores.sample(node)._replace(guess_probabilities=()) for node in nodes), plain(beyond)]
    if found != [*(plain(tree.path(node)) for node in nodes), plain(beyond)]:
        raise MismatchError(f"after {length} tokens, a tree's probabilities are not those of plain passes")


def device_scores(picker: Picker, rows: torch.Tensor, tree: Tree, picks: Picks) -> DeviceScores:
    """The picking kernels alone, on these logits, the last of which are the last node's."""
    tokens = [picks.text[-1], *tree.tokens][-len(rows) :]
    picker.adjust_and_pick(Request(rows.shape[1], rows.device), rows.clone(), tokens, len(picks.text), tree, picks)
    rows.cpu()  # Waits for the kernels.
    return DeviceScores(picker.results, tree, picks)


def sampling(options: RunnerOptions) -> str:
    rows = 4 * torch.randn(6, 128_256, generator=torch.Generator().manual_seed(0))
    best, there = rows.argmax(1).tolist(), rows.to(options.device)
    text, tree = [best[0], *best[3:]], some_tree(best[:-1])
    with setup.current(there.device):
        picker = Picker(rows.shape[1], there.device, overlap=False)
        for params in RULES:
            ours = device_scores(picker, there, tree, Picks(text, params, 2))
            for node in range(ROOT, len(tree.tokens)):
                require_same_pick(ours.sample(node), HostScores(rows.numpy(), text, tree, params, 2).sample(node))
    return f"{len(rows) * len(RULES)} picks equal the CPU's"


def memory(options: RunnerOptions) -> str:
    """Loads a model of 0.3 GB with room for half of it, and then again with all the room there is."""
    device = torch.device(options.device or "cuda")
    checkpoint = shape("medium", 4, 2048, 8192, 16, 4, 16_000).checkpoint("Q8_0")
    release()
    before, total = torch.cuda.memory_allocated(device), torch.cuda.get_device_properties(device).total_memory
    allowed = torch.cuda.get_per_process_memory_fraction(device)
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(device) + 150e6) / total, device)
    try:
        cuda_runner(checkpoint, options).close()
    except NotEnoughMemoryError:
        left = torch.cuda.memory_allocated(device) - before
    else:
        raise MismatchError("a model loaded that cannot fit")
    finally:
        torch.cuda.set_per_process_memory_fraction(allowed, device)
    cuda_runner(checkpoint, options).close()
    left = max(left, torch.cuda.memory_allocated(device) - before)
    if left > 80e6:  # cuBLAS keeps a workspace for each stream.
        raise MismatchError(f"{format_size(left)} stayed allocated")
    return f"{format_size(max(left, 0))} stayed allocated"


def tests(on_gpu: bool, nvrtc: bool = True, triton: bool = True) -> dict[str, Test]:
    usual = functools.partial(cuda_runner, nvrtc=nvrtc, triton=triton)
    without_triton, without_kernels = (functools.partial(usual, nvrtc=on, triton=False) for on in (nvrtc, False))
    cases: list[tuple[str, str, Start, str]] = [
        *(("Llama", kind, usual, "") for kind in ("BF16", "F16", *FORMATS)),
        *((family, "Q8_0", usual, "") for family in SMALL if family != "Llama"),
        ("Qwen3.5 MoE", "Q4_K", usual, ""),
        ("Qwen3.5 MoE", "F16", usual, ""),
        ("Gemma 4", "BF16", usual, ""),
        ("Gemma 4", "Q8_0", functools.partial(with_rings, usual), ", with rings and tables in RAM"),
        ("Qwen3.5 MoE", "Q8_0", without_kernels, ", without kernels"),
        ("Gemma 4", "Q8_0", functools.partial(with_rings, without_kernels), ", with rings, without kernels"),
        ("Qwen3", "BF16", without_triton, ", without Triton"),
        ("Mistral", "Q4_K", without_triton, ", without Triton"),
        ("Mistral", "Q4_K", without_kernels, ", without kernels"),
        ("Mistral", "BF16", TransformersRunner, ", on the transformers runner"),
    ]
    found: dict[str, Test] = {
        f"{family}, {kind}{note}": functools.partial(logits, family, kind, start)
        for family, kind, start, note in (cases if on_gpu else cases[-2:])
    }
    found["a draft's trees, without kernels"] = functools.partial(growing_trees, "Mistral", "Q8_0", without_kernels)
    if on_gpu:
        found["a draft's trees"] = functools.partial(growing_trees, "Qwen3", "Q8_0", usual)
        for family, drafter in DRAFTERS.items():
            found[f"{drafter.label} for {family}"] = functools.partial(trained_drafter, family, usual)
        for family in ("Llama", "Qwen3.5", "Gemma 3", "Gemma 4"):
            found[f"pictures, {family}"] = functools.partial(pictures, family, usual)
        in_ram = functools.partial(with_rings, usual)
        found["pictures, Gemma 4, with rings and tables in RAM"] = functools.partial(pictures, "Gemma 4", in_ram)
    if on_gpu and nvrtc:
        found["sampling"] = sampling
    if on_gpu and nvrtc and triton:
        newer = [(family, "Q8_0") for family in ("Qwen3.5 MoE", "Gemma 4", "Gemma 4 MoE")]
        for family, kind in (("Llama", "Q8_0"), ("Llama", "BF16"), ("Qwen3", "Q4_K"), ("Mistral", "Q8_0"), *newer):
            found[f"one seed, one text, {family}, {kind}"] = functools.partial(equal_bits, family, kind)
    return found | ({"out of memory, and unloading": memory} if on_gpu else {})
