"""What the runner checks at load, with the real weights, and what it falls back to."""

from collections.abc import Callable

import torch
from torch import Tensor

from draftlight.runners.cuda.graphs import Record
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.network import Operations
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.torch_memory import first_line, is_out_of_memory, release
from draftlight.system.errors import CancelledError, UnsupportedError

TOLERANCE = 0.1
"""On `difference`. Rounding to 16 bits gives a few hundredths at most, and a fault about 1."""
GRAPH_TOLERANCE = 0.02
Step = Callable[[str, int, int], None]
"""Reports progress, and raises if the load is stopped."""


class MismatchError(Exception):
    pass


def difference(logits: Tensor, expected: Tensor) -> float:
    """The error of each row against the spread of its logits, averaged. NaN if either holds a NaN."""
    return float(((logits - expected).std(1) / expected.std(1).clamp_min(1e-6)).mean())


def _require(logits: Tensor, expected: Tensor, what: str, tolerance: float = TOLERANCE) -> None:
    if not (logits.isfinite().all() and expected.isfinite().all()):
        raise MismatchError("the logits are not numbers")
    if (found := difference(logits, expected)) > tolerance:
        raise MismatchError(f"{what} differ by {found:.0%}")


def _tokens(passes: Passes, count: int, salt: int = 0) -> list[int]:
    """Low ids, which in most vocabularies are common, well-trained tokens."""
    return [(300 + (37 * index + 101 * salt) % 700) % passes.weights.architecture.vocab_size for index in range(count)]


def check_batches(passes: Passes) -> Tensor:
    """Several tokens against one at a time, and against a prompt's path. Gives the logits of all the tokens."""
    tokens, count = _tokens(passes, WIDTHS[-1] + 1), min(8, passes.context)
    passes.wipe()
    singly = torch.cat([passes.run([token], start, 1).clone() for start, token in enumerate(tokens[:count])])
    passes.wipe()
    _require(passes.run(tokens[:count], 0, count), singly, "several tokens and one at a time")
    passes.wipe()
    prompt = passes.run(tokens, 0, len(tokens))
    _require(prompt[:count], singly, "a prompt and one token at a time")
    return prompt


def check_kernels(passes: Passes, kernels: Operations, expected: Tensor, step: Step) -> None:
    """Switch to `kernels`, compiling each as it is first used."""
    passes.ops = kernels
    for done, width in enumerate(WIDTHS):
        step("Compiling GPU kernels", done, len(WIDTHS))
        passes.wipe()
        _require(passes.run(_tokens(passes, width), 0, width), expected[:width], "the kernels and torch")
    _require(check_batches(passes), expected, "the kernels and torch")


def record_graphs(passes: Passes, record: Record, step: Step) -> None:
    """Each graph is replayed with other tokens, at another position, than it was recorded with."""
    graphs, shapes, start = {}, passes.shapes(), min(5, passes.context)
    for done, shape in enumerate(shapes):
        step("Recording GPU graphs", done, len(shapes))
        work, tokens = passes.work(shape), _tokens(passes, shape[0], salt=done + 1)
        passes.run_with(work, _tokens(passes, shape[0]), 0)
        graphs[shape] = record(work)
        passes.run(_tokens(passes, start), 0, 0)
        replayed = passes.run_with(graphs[shape], tokens, start).clone()
        _require(replayed, passes.run_with(work, tokens, start), "a graph and its eager pass", GRAPH_TOLERANCE)
    passes.graphs = graphs


def start(passes: Passes, kernels: Operations | None, record: Record | None, step: Step) -> list[str]:
    """Take the fastest path that proves right, and tell what was given up."""
    step("Checking the model", 0, 0)
    plain, fallbacks = passes.ops, []
    try:
        expected = check_batches(passes)
    except MismatchError as error:
        raise UnsupportedError(f"The CUDA runner failed its own check: {error}.") from None
    if kernels is not None and (failure := _attempt(lambda: check_kernels(passes, kernels, expected, step))):
        passes.ops = plain
        fallbacks.append(f"The Triton kernels failed their check ({failure}), so slower torch operations are used.")
    if record is not None and (failure := _attempt(lambda: record_graphs(passes, record, step))):
        fallbacks.append(f"CUDA graphs failed their check ({failure}), so passes run without them, which is slower.")
    passes.wipe()
    return fallbacks


def _attempt(check: Callable[[], None]) -> str | None:
    try:
        check()
    except CancelledError:
        raise
    except Exception as error:  # Compilers and drivers raise errors of many kinds.
        if is_out_of_memory(error):
            raise
        release(error)
        return first_line(error)
    return None
