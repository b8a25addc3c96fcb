"""What the llama.cpp runner will take, and which of it lies on a GPU."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from draftlight.checkpoint.file_layout import FileLayer, FileLayout
from draftlight.checkpoint.footprint import Footprint
from draftlight.runners.protocol import SMALLEST_CONTEXT, USABLE, MemoryPlan
from draftlight.system.llama_cpp.facts import LlamaGpu
from draftlight.system.sizes import format_size
from draftlight.trace.settings import MAX_DRAFT
from draftlight.vision.memory import KEPT_BYTES

NAME = "llama.cpp"
OVERHEAD = 400 * 10**6
"""Bytes on each device, for the driver or the child process."""
ROWS = MAX_DRAFT + 1
"""The most tokens of a pass that get logits."""
GPU_CHUNK = 512
WANTED_CONTEXT = 16384
"""What a model gets even if parts of it must then leave the GPUs."""
EXPERTS_ON_CPU = 0.9
"""The share of the expert cache's misses that the CPU computes, which beats uploading them from a mapped file."""
_LEAST_CACHED = 1 / 16
"""The share of the experts in main memory below which a cache hits too seldom."""
_Q8_SHARE = 34 / 64
"""The bytes of 32 keys or values at 8 bits, over those at 16."""
_RETREATS = (0.8, 0.6, 0.3)
"""The shares of the GPUs' room to plan for, if they cannot hold what was planned."""
_UNDO_BYTES = 512 * 10**6
"""For the copies of a recurrent state that let llama.cpp take back guesses by itself, one for each."""
_MOST_UNDO = 16
_MOST_SCORES = 10**9
"""Bytes. On a CPU, a pass without flash attention is up to a fifth quicker, but holds all of a chunk's scores."""
_USUAL_LAYERS = 32
_GOLDEN = (5**0.5 - 1) / 2


def layout_of(model: Footprint) -> FileLayout:
    """Of a model whose header has not been read, equal layers are assumed."""
    if model.layout:
        return model.layout
    layer = FileLayer(model.packed_bytes // _USUAL_LAYERS, kv_bytes_per_token=model.kv_bytes_per_token // _USUAL_LAYERS)
    return FileLayout((layer,) * _USUAL_LAYERS, 0, model.packed_bytes, hidden_size=model.hidden_size)


def room_on(gpus: Sequence[LlamaGpu]) -> int:
    return sum(max(int(USABLE * gpu.free_bytes) - OVERHEAD, 1) for gpu in gpus)


def plan(model: Footprint, context: int, room: int, drafting: bool = False, all_room: float = math.inf) -> MemoryPlan:
    """`room` is on the GPUs, and `all_room` in all memory together.

    The KV cache gets 8 bits only if 16 would push layers off the GPUs, take half their room from experts, or not fit.
    """
    layout = layout_of(model)
    exact = _split(model, context, room, drafting, kv_8bit=False)
    if not layout.takes_8bit_kv:
        return exact
    small = _split(model, context, room, drafting, kv_8bit=True)
    crowds = bool(exact.host_experts) and 2 * kv_bytes(model, context) > room
    helps = small.gpu_layers > exact.gpu_layers or crowds or exact.total > all_room >= small.total
    return small if helps and small.cache < exact.cache else exact


def kv_bytes(model: Footprint, context: int) -> int:
    """At 16 bits."""
    return sum(layer.kv_bytes_per_token * _slots(layer, context) for layer in layout_of(model).layers)


def _slots(layer: FileLayer, context: int) -> int:
    return min(context, -(-(layer.window + GPU_CHUNK) // 256) * 256) if layer.window else context


def _split(model: Footprint, context: int, room: int, drafting: bool, kv_8bit: bool) -> MemoryPlan:
    """A token reads few of the experts, so they leave the GPUs first, then a vision tower, then the first layers."""
    layout, mmproj = layout_of(model), model.mmproj
    tower = mmproj.weights + mmproj.workspace + OVERHEAD if mmproj else 0  # It has a process of its own.
    layers, state = layout.layers, sum(layer.state_bytes for layer in layout.layers)
    undo = min(_UNDO_BYTES // state, _MOST_UNDO) if state and not drafting else 0

    def cache(layer: FileLayer) -> int:
        keys_and_values = layer.kv_bytes_per_token * _slots(layer, context)
        return int(keys_and_values * (_Q8_SHARE if kv_8bit else 1)) + layer.state_bytes * (1 + undo)

    # The logits here and in the library; a chunk's activations, about 16 rows of floats a token; its mask.
    workspace = 2 * 4 * ROWS * layout.vocab_size + GPU_CHUNK * (64 * layout.hidden_size + 4 * context)
    found = MemoryPlan(runner=NAME, weights=layout.size - layout.on_disk, cache=sum(map(cache, layers)))
    found = replace(
        found, workspace=workspace, undo=undo, chunk=GPU_CHUNK, kv_8bit=kv_8bit, table_on_disk=layout.on_disk > 0
    )
    if mmproj:
        found = replace(found, tower=tower + KEPT_BYTES, picture_pass=mmproj.one_pass, tower_on_cpu=True)
    left, count = room - workspace, 0
    for size in (layout.head, *(layer.weights + cache(layer) for layer in reversed(layers))):
        if size > left:
            break
        left, count = left - size, count + 1
    if not count:  # Stop waits for a chunk. A mixture needs a long one, for each expert to get several tokens.
        chunk = 256 if any(layer.experts for layer in layers) else 64
        scores = 4 * chunk * context * layout.hidden_size // 64
        flash = kv_8bit or scores > _MOST_SCORES
        scores = scores * max(chunk, found.picture_pass) // chunk
        return replace(found, chunk=chunk, flash=flash, workspace=workspace + scores * (not flash))
    if count > len(layers) and 0 < tower <= left:
        found, left = replace(found, tower_on_cpu=False), left - tower
    kept_out = []
    for number in _spread(range(len(layers) + 1 - count, len(layers))):
        if count > len(layers) and layers[number].experts <= left:
            left -= layers[number].experts
        elif layers[number].experts:
            kept_out.append(number)
    return replace(found, gpu_layers=count, host_experts=tuple(sorted(kept_out)), gpu_bytes=room - left)


def _spread(numbers: range) -> list[int]:
    """Each beginning of this order is spread evenly, since llama.cpp gives each of several GPUs a run of layers."""
    return sorted(numbers, key=lambda number: number * _GOLDEN % 1)


def with_expert_cache(model: Footprint, plan: MemoryPlan, room: int, spare: int) -> MemoryPlan:
    """Gives the GPUs' room for experts to a cache of those that are read most, which beats whole layers of them.

    Cached experts lie in main memory too, of which `spare` bytes are left. Layers make way for the cache until it holds
    half of the experts that are not on a GPU; beyond that, nearly every read hits anyway.
    """
    layers = layout_of(model).layers
    if not plan.host_experts or plan.gpu_layers <= len(layers):
        return plan
    on_host, largest = list(plan.host_experts), max(layer.experts for layer in layers)
    size = room - plan.gpu_bytes - largest  # A prompt's pass copies a layer's experts to the GPU.
    for number in reversed(_spread(range(len(layers)))):
        ample = size >= max(sum(layers[one].experts for one in on_host) / 2, largest)
        if number not in on_host and 0 < layers[number].experts <= spare and not ample:
            on_host.append(number)
            size, spare = size + layers[number].experts, spare - layers[number].experts
    if size < max(_LEAST_CACHED * sum(layers[one].experts for one in on_host), largest):
        return plan
    hosted = tuple(sorted(on_host))
    return replace(plan, host_experts=hosted, expert_cache=size, workspace=plan.workspace + size, gpu_bytes=room)


def retreats(model: Footprint, first: MemoryPlan, context: int, room: int, drafting: bool) -> list[MemoryPlan]:
    """What to try if the GPUs cannot run the first plan. Only the first of them may keep the expert cache."""
    plans = [plan(model, context, int(room * share), drafting) for share in _RETREATS]
    plans[:0] = [with_expert_cache(model, plans[0], int(room * _RETREATS[0]), first.expert_cache)]
    return [one for one in dict.fromkeys(plans) if one.gpu_bytes < first.gpu_bytes]


def choose_context(model: Footprint, largest: int, room: int, plan_for: Callable[[int], MemoryPlan]) -> int:
    """Of those up to the `largest` that all memory holds. One beyond `WANTED_CONTEXT` must cost next to nothing."""
    sizes, wanted = range(SMALLEST_CONTEXT, largest + 1, 256), min(WANTED_CONTEXT, largest)

    def most(holds: Callable[[int], bool]) -> int:
        count = bisect_right(sizes, False, key=lambda size: not holds(size))
        return sizes[count - 1] if count else 0

    def is_whole(size: int, kv_8bit: bool) -> bool:
        found = plan_for(size)
        return not (room and left_behind(model, found)) and (kv_8bit or not found.kv_8bit)

    if (exact := most(partial(is_whole, kv_8bit=False))) >= wanted:
        beside_tower = most(lambda size: size <= exact and not plan_for(size).tower_on_cpu)
        return beside_tower if beside_tower >= wanted else exact
    if any(layer.experts for layer in layout_of(model).layers):  # The context costs it only cached experts.
        return wanted
    # A dense model loses much of its speed with the first layers that leave, which a shorter context can prevent.
    whole = most(partial(is_whole, kv_8bit=True))
    return min(whole, wanted) if whole >= WANTED_CONTEXT // 2 else wanted


def notes(model: Footprint, plan: MemoryPlan) -> list[str]:
    """What the user should know of a plan, apart from what is `left_behind`."""
    cache, table = format_size(plan.expert_cache), format_size(layout_of(model).on_disk)
    told = {
        f"The GPU keeps {cache} of the experts that are read most.": plan.expert_cache,
        "The KV cache has 8 bits, not 16, to leave room for the context; replies can differ a little.": plan.kv_8bit,
        f"A table of {table} stays on the disk, and is read as needed.": layout_of(model).on_disk,
    }
    return [note for note, holds in told.items() if holds]


def left_behind(model: Footprint, plan: MemoryPlan) -> str | None:
    """What stays in main memory though there is a GPU, if anything does."""
    count = len(layout_of(model).layers)
    parts = [f"{min(count, count + 1 - plan.gpu_layers)} of its {count} layers"] * (plan.gpu_layers <= count)
    if plan.host_experts:
        some = f"the experts of {len(plan.host_experts)} of its {count} layers"
        parts.append("all the experts" if parts or len(plan.host_experts) == count else some)
    return " and ".join(parts) or None
