"""The steps of a pass. A record holds integers and addresses on the Python side, and emitted values inside a kernel.

Float buffers are [tokens, stride], in float32. A single float is given by its bits.
"""

from enum import IntEnum, auto
from typing import Any, NamedTuple


class Pass(NamedTuple):
    """What changes from one pass to the next."""

    tokens: Any = 0
    count: Any = 0
    start: Any = 0
    """The slot of the first token. The text's tokens lie in the slots of their positions."""
    last: Any = 0
    """How many final tokens need logits."""
    logits: Any = 0
    tree_at: Any = 0
    """The slot of a tree's first node."""
    tree_masks: Any = 0
    """64 bits for each node: those of itself and its ancestors."""
    settled: Any = 0
    """The position of the recurrent states, as the pass begins."""
    visits: Any = 0
    visit_count: Any = 0
    """The `Visit`s that take a recurrent state through the pass."""
    moves: Any = 0
    move_count: Any = 0
    """Pairs of slots, from and to."""
    pictures: Any = 0
    """If the pass has any, for each token the address of the row that replaces its embedding, or 0."""
    cache: Any = 0
    """The address of each layer's."""
    capacity: Any = 0
    turns: Any = 0
    """The `Rotary.table` of each rotation, one after the other."""
    scratch: Any = 0
    """[threads, BUNDLE, capacity + 16]"""


class Visit(NamedTuple):
    """A token updates a state, which it reads in one of three places and writes to one of the last two."""

    slot: Any
    source: Any
    target: Any


ZEROS, SETTLED, WORKING = range(3)


class Embed(NamedTuple):
    weights: Any
    format: Any
    units: Any
    out: Any
    stride: Any
    uses_hadamard: Any
    picture_size: Any = 0
    """The floats of a picture's row, or 0 for a table that pictures do not replace."""


class Quantise(NamedTuple):
    """Floats to qblocks, after an RMS norm if there is a `norm`, or gated if there is an `up`."""

    source: Any
    stride: Any
    blocks: Any
    qblocks: Any
    uses_hadamard: Any
    """The weights were transformed in each block, so the activations must be too: see `reference.hadamard`."""
    norm: Any = 0
    size: Any = 0
    epsilon: Any = 0
    up: Any = 0
    up_stride: Any = 0
    gelu: Any = 0
    final: Any = 0
    """Only for the tokens that need logits."""
    chosen: Any = 1
    groups: Any = 0
    """For experts, the rows of a token, and each row's `Group`."""


class Multiply(NamedTuple):
    weights: Any
    format: Any
    units: Any
    panels: Any
    panels_a_task: Any
    qblocks: Any
    """[blocks, tokens]"""
    totals: Any
    totals_stride: Any
    """Each thread has room there for a task's results."""
    out: Any
    stride: Any
    add: Any = 0
    """Add to what `out` holds."""
    final: Any = 0
    """The head: only for the tokens that need logits, and into the pass's buffer for them."""
    cap: Any = 0
    """As `Description.logit_cap`."""
    active: Any = 0
    expert_bytes: Any = 0
    blocks: Any = 0
    """For experts: `Routing.active`, the size of one's weights, and the blocks of a row's qblocks."""


class NormAddScale(NamedTuple):
    """out = (rms_norm(source) * norm + plus) * times. `norm` and `plus` may be 0 for none."""

    source: Any
    stride: Any
    size: Any
    norm: Any
    epsilon: Any
    plus: Any
    plus_stride: Any
    times: Any
    out: Any
    out_stride: Any


class Ring(NamedTuple):
    """Float rows by slot, of which it keeps the latest, and a buffer of the pass's that they go to or come from."""

    ring: Any
    slots: Any
    size: Any
    rows: Any = 0
    stride: Any = 0


class Heads(NamedTuple):
    """One layer's attention. Its cache is [kv_heads, 2, slots * width] in float16.

    A head's keys are [slots / span, width, span], and its values [width / span, slots, span].
    """

    layer: Any
    ring: Any
    """The slots of a sliding layer that keeps only the latest, or 0 for as many as the pass's `capacity`."""
    kv_heads: Any
    group: Any
    """Query heads for each key head."""
    size: Any
    width: Any
    """`size`, rounded up to a span."""
    window: Any
    mask: Any
    skips_first: Any
    scale: Any
    turning: Any
    """The pairs of channels that its rotation turns."""
    turns_at: Any
    """That rotation's table begins at so many floats for each position of the capacity."""
    inputs: Any
    stride: Any
    keys_at: Any
    values_at: Any
    """Without queries, `keys_at` is 0. Without keys, it is -1."""
    gated: Any
    bias: Any
    query_norm: Any
    key_norm: Any
    norms_values: Any
    epsilon: Any
    rotated: Any
    """[kv_heads, tokens * (group + 1), width + 16]: a head's queries token by token, then its keys."""
    out: Any = 0
    out_stride: Any = 0
    tasks: Any = 1
    """Into how many tasks a key head's queries should be split, so that every thread has work."""


MASKS = ("causal", "block", "prefix")
"""`Heads.mask` is an index of these."""


class Delta(NamedTuple):
    """One recurrent layer. A value head's state is [value_size / 16, key_size, 16]."""

    key_heads: Any
    group: Any
    """Value heads for each key head."""
    key_size: Any
    value_size: Any
    inputs: Any
    stride: Any
    gates_at: Any
    decays_at: Any
    shares_at: Any
    journal: Any
    """[JOURNAL, channels + 2 * value heads]: a slot's inputs, without the gates."""
    taps: Any
    convolution: Any
    """[taps, channels], the newest token's first."""
    rates: Any
    decay_bias: Any
    norm: Any
    epsilon: Any
    states: Any
    zeros: Any
    scratch: Any
    scratch_stride: Any
    """Each thread has room there for a piece of a state, and then for the rows that `recurrence.py` describes."""
    places: Any
    out: Any
    out_stride: Any


class Group(NamedTuple):
    """The rows, one for each token that chose it, that an expert works on. Their qblocks are [blocks, rows]."""

    expert: Any
    first: Any
    rows: Any


class Routing(NamedTuple):
    """One layer's experts, for all their steps but the products."""

    experts: Any
    chosen: Any
    renormalises: Any
    inputs: Any
    stride: Any
    size: Any
    router: Any
    router_tiles: Any
    """[router_tiles, size, span] in float16."""
    scales: Any
    scores: Any
    scores_stride: Any
    choices: Any
    weights: Any
    """[tokens, chosen]: the experts, which then become their rows, and what each one's result weighs."""
    active: Any
    """How many experts have rows, then the `Group` of each."""
    groups: Any
    """The `Group` of each row."""
    tallies: Any
    """Room for a `Group` for each expert."""
    qblocks: Any
    blocks: Any
    grouped_qblocks: Any
    results: Any
    results_stride: Any
    shared: Any
    shared_stride: Any
    out: Any
    out_stride: Any


class Kernel(IntEnum):
    EMBED = auto()
    QUANTISE = auto()
    MULTIPLY = auto()
    NORM_ADD_SCALE = auto()
    KEEP = auto()
    RECALL = auto()
    MOVE_ROWS = auto()
    MOVE_HEADS = auto()
    ROTATE = auto()
    ATTEND = auto()
    GATED_DELTA = auto()
    SCORE = auto()
    CHOOSE = auto()
    GROUP = auto()
    SPREAD = auto()
    COMBINE = auto()


STEP_FIELDS = 1 + len(Heads._fields)
"""A step is a `Kernel`, then its record."""
