"""What the round needs from a runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any, Protocol, runtime_checkable

from draftlight.runners.sampling import Floats, Ids, SampledToken, SamplingParams
from draftlight.runners.tree import ROOT, Tree
from draftlight.trace.events import Notice, OnProgress

SMALLEST_CONTEXT = 1024
"""Of those that are left to Draftlight. A model fits somewhere if it fits with this one."""
USABLE = 0.9
"""The share of the free memory that a context and a runner's improvements may be chosen to fill."""
HEAD_SHARES = (1 / 4, 3 / 8, 1 / 2)
"""The widths of a drafter's short head, as shares of its vocabulary."""
_LIKELY_REWIND = 40  # tokens; more than a draft
_RUN = 256  # tokens


@dataclass(frozen=True, kw_only=True)
class MemoryPlan:
    """What a runner will take for one model, in bytes, and the choices that follow from the room that it has."""

    runner: str
    weights: int
    cache: int
    """Keys and values, when the context is full."""
    workspace: int = 0
    high_precision: bool = False
    """Float weights keep 16 bits on the CUDA runner and not 8, or get 32 on transformers' CPU and not 16."""
    embedding_on_gpu: bool = False
    chunk: int = 512
    """The most tokens of a prompt that the CUDA runner or llama.cpp reads at once."""
    gpu_layers: int = 0
    host_experts: tuple[int, ...] = ()
    """llama.cpp puts so many of the last layers on GPUs, the head counted, but not the experts of these layers."""
    gpu_bytes: int = 0
    """What it takes of them."""
    expert_cache: int = 0
    """Bytes of the GPUs that keep the most used of those experts. They are part of the workspace."""
    kv_8bit: bool = False
    """llama.cpp's keys and values have 8 bits."""
    table_on_disk: bool = False
    """llama.cpp reads the rows of a second embedding from the file as it needs them."""
    undo: int = 0
    """How many copies of a recurrent state llama.cpp keeps to take guesses back."""
    flash: bool = True
    """llama.cpp may use flash attention."""
    tower: int = 0
    """What llama.cpp's vision tower takes once a picture comes. It is no part of the `total`."""
    picture_pass: int = 0
    """llama.cpp has room for a pass of so many rows that see each other, even if a chunk is shorter."""
    tower_on_cpu: bool = False
    """The GPU has no room for the vision tower."""
    head_rows: int = 0
    """As in `RunnerOptions`. Their memory is part of the workspace."""

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.workspace


@dataclass(frozen=True, kw_only=True)
class RunnerOptions:
    """Each runner's constructor takes a model and these."""

    context: int
    device: str | None = None
    """`cpu`, `mps`, `cuda` or `cuda:N`. None lets the runner choose."""
    threads: int | None = None
    drafting: bool = False
    """The model only guesses, so the runner may trade exactness for speed."""
    head_rows: int = 0
    """For a drafter: the most rows that a short head may have. With 0, the head is always whole."""
    sees: bool = False
    """It may be given the rows of pictures."""
    picture_rows: int = 0
    """The most rows of a picture that see each other. One pass must hold them."""
    memory: MemoryPlan | None = None
    """None lets the runner plan for this model alone, with what is free."""
    progress: OnProgress = lambda _: None
    cancel: Event | None = None


class Scores(Protocol):
    def sample(self, node: int) -> SampledToken:
        """The token that follows a node, or `ROOT`. The node's children are the guesses for it."""


class Runner(Protocol):
    """A pure function with a memory: it reuses the longest prefix that it has cached, and computes the rest.

    Among the tokens may be the rows of pictures, as `vision/spans.py` says.
    After any exception the cache is still right, if shorter.
    """

    name: str
    """`cpu`, `cuda`, `llama.cpp` or `transformers`."""
    description: str
    """Device and number format, for the user."""
    vocab_size: int
    context: int
    chunk: int
    """How many prompt tokens to read between two checks for Stop."""
    notices: list[Notice]
    """What the user should know about how the runner started."""
    cannot_rewind: str | None
    """Why a rejected guess cannot be taken back cheaply, if so. Such a model decodes plain."""
    branches: bool
    """It takes any tree, and gives a node the bits that it would have in a chain. Otherwise it is given only chains."""

    def cached(self, tokens: Sequence[int]) -> int:
        """How many of the first tokens need not be computed again."""

    def prefill(self, tokens: Sequence[int]) -> None:
        """Bring the cache up to these tokens, without computing logits."""

    def score(self, text: list[int], tree: Tree, params: SamplingParams, position: int, first: int = ROOT) -> Scores:
        """One pass over the text's last token and the tree, valid until the next call.

        `position` is the place in the reply of the token that follows the text. Only the nodes from `first` on are
        picked from, so a draft model that grows its tree need not compute the earlier ones again.
        """

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        """Of what follows each of the `last` final tokens, which are computed even if they are cached."""

    def reset_cache(self) -> None:
        """Empty the cache."""

    def close(self) -> None: ...


@runtime_checkable
class Host(Protocol):
    """A runner that can run a trained drafter, which reads its hidden states."""

    def attach(self, drafter: Any, options: RunnerOptions) -> Runner:
        """The drafter as a runner, until that is closed. The host has one at a time, and empties its cache for it.

        A tuned runner takes a `Model`, and llama.cpp a `LibraryDrafter`.
        Its cache is the host's: `cached`, `prefill` and `reset_cache` act on that, and `score` first has the host
        prefill all but the text's last token. One with a `Block` takes no tree that is deeper than its block less two.
        """


@runtime_checkable
class ShortHeaded(Protocol):
    """A runner that can score some rows of its head alone, which makes a guess cheaper."""

    head_rows: int
    """The most that `score_only` takes. With 0, it takes none."""

    def score_only(self, ids: Ids | None) -> None:
        """From now on every other token has the logit -inf. The ids ascend, and None is the whole vocabulary."""


def shared_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """The number of leading tokens that two lists have in common."""
    size = min(len(first), len(second))
    # Slices compare far faster than a loop over tokens, and the lists usually part near their end.
    for low in (size - 1, size - _LIKELY_REWIND):
        if low <= 0 or first[:low] == second[:low]:
            break
    else:
        low = next((at for at in range(0, size, _RUN) if first[at : at + _RUN] != second[at : at + _RUN]), 0)
    return next((at for at in range(max(low, 0), size) if first[at] != second[at]), size)
