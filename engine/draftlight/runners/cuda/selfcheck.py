"""What the runner checks at load, with the real weights, and what it falls back to."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from draftlight.runners.cuda import guard, long_check, picture_check
from draftlight.runners.cuda.graphs import Record, Work
from draftlight.runners.cuda.kernels.pick import DeviceScores, Picker
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.network import Operations, Products
from draftlight.runners.cuda.passes import Passes, Shape
from draftlight.runners.cuda.request import MOST_ROWS, Picks
from draftlight.runners.cuda.short_head import ShortHead
from draftlight.runners.sampling import HostScores, SampledToken, SamplingParams, adjusted
from draftlight.runners.snapshots import JOURNAL
from draftlight.runners.torch_memory import first_line, is_out_of_memory, release
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import CancelledError, UnsupportedError
from draftlight.system.gpu_history import GpuFaultError, Part
from draftlight.trace.settings import MAX_DRAFT

TOLERANCE = 0.1
"""On `difference`. Rounding to 16 bits gives a few hundredths at most, and a fault about 1."""
GRAPH_TOLERANCE = 0.02


class _Arbitrary:
    """A constraint whose mask differs with each reply."""

    def allowed(self, reply: Sequence[int]) -> NDArray[np.uint32] | None:
        return np.full(4000, 0x11111111 << sum(reply) % 4, np.uint32) if len(reply) % 3 else None

    def forced(self, reply: Sequence[int]) -> None:
        return None


RULES = [
    SamplingParams(top_choices=20, drafting=True, repetition_penalty=1.3),
    SamplingParams(seed=2**64 - 1, temperature=0.7, drafting=True),
    SamplingParams(seed=1, temperature=3.0, drafting=True),
    SamplingParams(seed=2, temperature=0.8, top_k=40, top_p=0.9, top_choices=5, drafting=True),
    SamplingParams(seed=3, temperature=1.5, top_p=0.9, limit=100_000, drafting=True),
    SamplingParams(seed=4, temperature=1.0, min_p=0.05, drafting=True),
    SamplingParams(
        seed=5,
        temperature=0.7,
        presence_penalty=1.5,
        frequency_penalty=0.3,
        logit_bias=((1, 9.0), (6, -9.0)),
        constraint=_Arbitrary(),
        drafting=True,
    ),
]
"""Between them they reach every branch of the picking kernels."""
Step = Callable[[str, int, int], None]
"""Reports progress, and raises if the load is stopped."""


class MismatchError(Exception):
    pass


class Kernels(NamedTuple):
    products: Products
    ops: Operations
    overlap: bool = False
    suspect: Part = "cuda"
    """What later starts go without, if the GPU fails with these."""

    @property
    def name(self) -> str:
        return f"{self.products.name}, {self.ops.name}{', overlapping' * self.overlap}"


def difference(logits: Tensor, expected: Tensor) -> float:
    """The error of each row against the spread of its logits, averaged. NaN if either holds a NaN."""
    return float(((logits - expected).std(1) / expected.std(1).clamp_min(1e-6)).mean())


def require_close(logits: Tensor, expected: Tensor, what: str, tolerance: float = TOLERANCE) -> None:
    if not (logits.isfinite().all() and expected.isfinite().all()):
        raise MismatchError("the logits are not numbers")
    if (found := difference(logits, expected)) > tolerance:
        raise MismatchError(f"{what} differ by {found:.0%}")


def some_tokens(passes: Passes, count: int, salt: int = 0) -> list[int]:
    """Low ids, which in most vocabularies are common, well-trained tokens."""
    return [(300 + (37 * index + 101 * salt) % 700) % passes.weights.description.vocab_size for index in range(count)]


def some_tree(tokens: Sequence[int]) -> Tree:
    """Two branches at first, and five after 32 nodes, some ten deep."""
    return Tree(tokens, [max(ROOT, node - 2 - node // 8) for node in range(len(tokens))])


def check_batches(passes: Passes) -> Tensor:
    """Several tokens against one at a time, and against a prompt's path. Gives the logits of all the tokens."""
    tokens, count = some_tokens(passes, WIDTHS[-1] + 1), min(8, passes.context)
    passes.cache.wipe()
    # Recurrent states follow a token behind, so that both they and the journals are read.
    steps = (([token], at, 1, (max(0, at - 2), max(0, at - 1))) for at, token in enumerate(tokens[:count]))
    singly = torch.cat([passes.run(*one).clone() for one in steps])
    passes.cache.wipe()
    require_close(passes.run(tokens[:count], 0, count), singly, "several tokens and one at a time")
    passes.cache.wipe()
    prompt = passes.run(tokens, 0, len(tokens))
    require_close(prompt[:count], singly, "a prompt and one token at a time")
    return prompt


class Expected(NamedTuple):
    """The logits that torch operations give."""

    short: Tensor
    long: Sequence[Tensor]
    pictures: Sequence[Tensor]
    picture_rows: int


def check_kernels(passes: Passes, kernels: Kernels, in_torch: Expected, step: Step) -> None:
    """Switch to `kernels`, compiling each as it is first used."""
    expected, long, pictures, picture_rows = in_torch
    passes.use(kernels.products, kernels.ops)
    for done, width in enumerate(WIDTHS):
        step("Compiling GPU kernels", done, len(WIDTHS))
        passes.cache.wipe()
        require_close(passes.run(some_tokens(passes, width), 0, width), expected[:width], "the kernels and torch")
    require_close(check_batches(passes), expected, "the kernels and torch")
    step("Checking the kernels on a long text", 0, 0)
    for found, wanted in zip(long_check.logits(passes), long, strict=True):
        require_close(found, wanted, "in a long text, the kernels and torch", long_check.tolerance(passes))
    if pictures:
        step("Checking the kernels on pictures", 0, 0)
        for found, wanted in zip(picture_check.logits(passes, picture_rows), pictures, strict=True):
            require_close(found, wanted, "with a picture, the kernels and torch")


def check_picks(
    passes: Passes, tokens: list[int], start: int, tree: Tree, params: SamplingParams, work: Work | None = None
) -> Tensor:
    """Run a pass, and hold the device's picks against the host's from the same logits. Gives those logits."""
    first = max(ROOT, len(tree.tokens) - len(tokens))
    picks = Picks([*tokens[-2:], *tokens], params, len(tokens) + 1, first)  # The guesses occur in prompt and reply.
    found = logits = passes.queue(tokens, start, tree, picks, work).clone()
    if passes.picker is None:
        return logits
    passes.wait()
    last = len(tree.tokens) - 1
    nodes = sorted({first, (first + last) // 2, last})
    picked = [DeviceScores(passes.picker.results, tree, picks).sample(node) for node in nodes]
    if params.adjusts:
        logits = passes.queue(tokens, start, tree, None, work).clone()
    host = HostScores(logits.cpu().numpy(), picks.text, tree, params, picks.position)
    for node, pick in zip(nodes, picked, strict=True):
        row, path = node - len(tree.tokens), tree.path(node)
        expected = adjusted(host.logits[row], params, picks.text + path, picks.position + len(path))
        if not np.allclose(found[row].cpu().numpy(), expected, rtol=0, atol=1e-3):
            raise MismatchError("the penalties, biases or masks are not the CPU's")
        require_same_pick(pick, host.sample(node))
    return logits


def require_same_pick(found: SampledToken, expected: SampledToken) -> None:
    """Rounding may flip a tie of the noise, or move the last of a long tail across top-p's cut."""

    def numbers(pick: SampledToken) -> list[float]:
        return [math.exp(pick.logprob), *pick.guess_probabilities, pick.confidence, *dict(pick.top_choices).values()]

    if found.token_id != expected.token_id:
        if not expected.margin < 1e-4:
            raise MismatchError(f"token {found.token_id} was picked, where the CPU picks {expected.token_id}")
    elif len(found.top_choices) != len(expected.top_choices) or not all(
        math.isclose(*pair, rel_tol=0.01, abs_tol=1e-4) for pair in zip(numbers(found), numbers(expected), strict=True)
    ):
        raise MismatchError("the probabilities are not the CPU's")
    # A runner-up may be the token that crosses that cut, so most of them must agree, not all.
    ours, theirs = ({one.token_id for one in pick.runners_up} for pick in (found, expected))
    if len(ours ^ theirs) > 2:
        raise MismatchError("the runners-up are not the CPU's")


def start_picker(passes: Passes, overlap: bool, trusted: bool = False) -> None:
    passes.picker = Picker(passes.weights.description.vocab_size, passes.weights.device, overlap)
    for salt, params in enumerate(() if trusted else RULES):
        tokens = some_tokens(passes, 4, salt)
        check_picks(passes, tokens, 0, Tree.chain(tokens[2:]), params)


def start_short_head(passes: Passes, step: Step, trusted: bool) -> list[str]:
    """Before any graph is recorded. Tells what was given up."""
    whole, reader, size = passes.network, passes.host or passes, passes.weights.description.vocab_size
    # Runs and gaps, the last row, and a count that fills no block.
    ids = np.union1d(np.flatnonzero(np.arange(size) ** 2 % 41 < 11), [size - 1])
    start, picker = min(5, passes.context), passes.picker

    def logits(width: int) -> Tensor:
        reader.cache.wipe()
        reader.run(some_tokens(passes, start), 0, 0)
        passes.logits.fill_(math.nan)
        tokens = some_tokens(passes, width, salt=1)
        return check_picks(passes, tokens, start, Tree.chain(tokens[1:][-2:]), RULES[3])

    def check() -> None:
        short = whole._replace(short_head=ShortHead(size, passes.weights.device))
        passes.network = short
        for done, width in enumerate(() if trusted else passes.widths):
            step("Checking the drafter's short head", done, len(passes.widths))
            passes.network, passes.picker = whole, None
            expected = logits(width)
            passes.network, passes.picker = short, picker
            passes.score_only(ids)
            if (found := logits(width)).isneginf().sum().item() != width * (size - len(ids)):
                raise MismatchError("it scores other rows than were asked for")
            require_close(found[:, ids], expected[:, ids], "its rows and the whole head's", GRAPH_TOLERANCE)
        passes.score_only(None)

    if not (failure := attempt(check, "short head")):
        return []
    passes.network, passes.picker = whole, picker
    return [f"The short head failed its check ({failure}), so a guess scores every token, which is slower."]


def record_graphs(passes: Passes, record: Record, step: Step, branches: bool = False) -> dict[Shape, Work]:
    """Each graph is replayed with other tokens, another position, tree and sampling than it was recorded with."""
    graphs, shapes = {}, passes.shapes(branches)
    for done, shape in enumerate(shapes):
        step("Recording GPU graphs for trees" if branches else "Recording GPU graphs", done, len(shapes))
        width, work = shape[0], passes.work(shape)
        # The pass is repeated, which it cannot be once it has filled a journal over the tokens before it.
        start = 0 if passes.cache.recurrent and width == JOURNAL else min(5, passes.context)
        passes.queue(some_tokens(passes, width), 0, work=work)
        graphs[shape] = record(work)
        (passes.host or passes).run(some_tokens(passes, start or 1), 0, 0)
        tokens = some_tokens(passes, width, salt=done + 1)
        guesses = tokens[1:][-MAX_DRAFT:]
        tree = some_tree(guesses or tokens * 2) if branches else Tree.chain(guesses)
        if branches and (feed := passes.weights.description.feed) and not feed.block:  # It takes one level a pass.
            tree = Tree(level := tokens if guesses else tokens * 2, [ROOT] * len(level))
        replayed = check_picks(passes, tokens, start, tree, RULES[done % len(RULES)], graphs[shape])
        eager = passes.queue(tokens, start, tree, work=work)
        require_close(replayed, eager, "a graph and its eager pass", GRAPH_TOLERANCE)
    return graphs


def first_inexact_width(passes: Passes) -> int | None:
    """The narrowest pass in which a token's logits have other bits than in a pass of its own."""
    start, count = min(100, passes.context), min(MOST_ROWS, passes.context)  # Past attention's first block of keys.
    tokens = some_tokens(passes, count, salt=1)
    passes.run(some_tokens(passes, start), 0, 0, (0, start))
    settled = start, start
    singly = torch.cat([passes.run([token], at, 1, settled).clone() for at, token in enumerate(tokens, start)])
    for size in sorted({min(width, count) for width in WIDTHS[1:]}):
        if not torch.equal(passes.run(tokens[:size], start, size, settled), singly[:size]):
            return size
    return None


def start(
    passes: Passes,
    offers: Sequence[Kernels],
    picks: bool,
    record: Record | None,
    step: Step,
    short_head: bool = False,
    trusted: bool = False,
    picture_rows: int | None = None,
) -> tuple[Kernels, list[str]]:
    """Take the first of the offered kernels that prove right, and tell what was given up.

    What is `trusted` has passed before. Only its graphs are checked, since they are new. `picture_rows` is None for a
    model that cannot see.
    """
    chosen, told = (offers[0], []) if trusted else _choose(passes, offers, step, picture_rows)
    passes.use(chosen.products, chosen.ops)
    passes.cache.wipe()
    if picks and (failure := attempt(lambda: start_picker(passes, chosen.overlap, trusted), "picks")):
        passes.picker = None
        told.append(f"Picking tokens on the GPU failed its check ({failure}), so the CPU picks them, which is slower.")
    told += start_short_head(passes, step, trusted) if short_head else []
    if record and (failure := attempt(lambda: passes.graphs.update(record_graphs(passes, record, step)), "graphs")):
        told.append(f"CUDA graphs failed their check ({failure}), so passes run without them, which is slower.")
    passes.cache.wipe()
    return chosen, told


def _choose(
    passes: Passes, offers: Sequence[Kernels], step: Step, picture_rows: int | None
) -> tuple[Kernels, list[str]]:
    step("Checking the model", 0, 0)
    chosen, failures = Kernels(passes.network.products, passes.network.ops), []
    try:
        short = check_batches(passes)
        pictures = [] if picture_rows is None else picture_check.logits(passes, picture_rows)
        if not all(one.isfinite().all() for one in pictures):
            raise MismatchError("with a picture, the logits are not numbers")
    except MismatchError as error:
        raise UnsupportedError(f"The CUDA runner failed its own check: {error}.") from None
    expected = Expected(short, long_check.logits(passes) if offers else [], pictures, picture_rows or 0)
    for kernels in offers:
        check = functools.partial(check_kernels, passes, kernels, expected, step)
        if not (failure := attempt(check, kernels.suspect)):
            chosen = kernels
            break
        failures.append(f"The GPU kernels failed their check ({failure})")
    return chosen, [f"{failure}, so a slower path is used: {chosen.name}." for failure in failures[:1]]


def attempt(check: Callable[[], None], suspect: Part, needed: bool = True) -> str | None:
    """Why it failed, if so. Running out of memory ends the load, unless what is checked is not `needed`."""
    try:
        with guard.guarded(suspect, guard.CHECK_PATIENCE):
            check()
            guard.wait()
    except (CancelledError, GpuFaultError):
        raise
    except Exception as error:  # Compilers and drivers raise errors of many kinds.
        if needed and is_out_of_memory(error):
            raise
        release(error)
        return first_line(error)
    return None
