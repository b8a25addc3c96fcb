"""What the CUDA runner will take of a GPU's memory, known before torch is imported."""

from dataclasses import replace

from draftlight.checkpoint.footprint import Footprint, StoredMatrix
from draftlight.checkpoint.formats import EIGHT_BITS, FLOAT_KINDS, FORMATS, Format
from draftlight.runners.protocol import MemoryPlan
from draftlight.runners.snapshots import full_kv_bytes_per_token, snapshot_bytes

AMPERE = (8, 0)
"""The compute capability that the matrix kernels need."""
TILE = 256
"""Rows are padded to a multiple of this many weights."""
WIDTHS = (1, 4, 8, 16, 32, 64)
"""The token counts that have graphs. A pass is padded to the next, so the cache has spare positions."""
CHUNKS = (512, 1024, 2048)
"""How many tokens of a prompt are read at once."""
WIDENED_A_TOKEN = 2**16
"""For a prompt, so many weights are widened at once for each token of the chunk: all of an 8B's matrix at 2,048."""
WORKSPACE = 450_000_000
"""Bytes for one model's logits, graphs, and the activations of the smallest chunk."""
HOSTED_WORKSPACE = 100_000_000
"""For a trained drafter, whose few layers work beside its target's."""
HEAD_LIST = 5
"""Bytes for each token of a drafter's vocabulary, to say which rows of its head are scored."""
OVERHEAD = 400_000_000
"""Bytes that CUDA takes from a GPU once a process uses it."""


def held_as(kind: str, high_precision: bool) -> Format | None:
    """The format of a matrix that is stored as `kind`. None is 16-bit floats."""
    return None if high_precision and kind in FLOAT_KINDS else FORMATS.get(kind, EIGHT_BITS)


def matrix_bytes(matrix: StoredMatrix, high_precision: bool) -> int:
    format = held_as(matrix.kind, high_precision)
    tile = 2 * TILE if format is None else TILE * format.bits // 8 + 16 + (4 if format.factors else 16 * format.offset)
    return matrix.copies * matrix.rows * -(-matrix.columns // TILE) * tile


def plan(model: Footprint, context: int, room: int, drafting: bool = False, picture_rows: int = 0) -> MemoryPlan:
    """The least that will do, which may not fit, and then each improvement that there is room for.

    A draft's floats take 8 bits, which halves the cost of a guess and cannot change the text. Snapshots lie in main
    memory, and do not count. `picture_rows` is for a footprint that does not know its tower.
    """

    def weights(high_precision: bool) -> int:
        return sum(matrix_bytes(matrix, high_precision) for matrix in model.matrices) + model.vector_bytes

    def with_chunk(plan: MemoryPlan, chunk: int) -> MemoryPlan:
        # A trained drafter keeps its target's 16-bit hidden states, and has a matrix that takes two side by side.
        kept = full_kv_bytes_per_token(model, chunk, context) + (0 if model.embedding else model.widest)
        cache = kept * (context + WIDTHS[-1]) + snapshot_bytes(model, chunk, context)
        # Gate and up in float32 with their temporaries, a row of attention's mask, and the widened weights.
        token = 32 * model.widest + 4 * context + 2 * WIDENED_A_TOKEN
        # Each chosen expert's result, sorted and put back; a recurrent layer's steps; each layer's own input.
        more = 10 * model.routed * model.widest + (40 * model.widest if model.state_bytes else 0)
        more += 16 * model.layer_table.columns if model.layer_table else 0
        least = WORKSPACE if model.embedding else HOSTED_WORKSPACE
        return replace(plan, cache=cache, workspace=least + (chunk - CHUNKS[0]) * token + chunk * more, chunk=chunk)

    def if_it_fits(better: MemoryPlan) -> MemoryPlan:
        return better if better.total <= room else chosen

    tables = [table for table in (None if model.tied else model.embedding, model.layer_table) if table]
    chosen = MemoryPlan(runner="cuda", weights=weights(False), cache=0, embedding_on_gpu=not tables)
    least_chunk = max(CHUNKS[0], model.picture_rows, picture_rows)
    chosen = with_chunk(chosen, least_chunk)
    if not drafting:
        chosen = if_it_fits(replace(chosen, weights=weights(True), high_precision=True))
    with_tables = chosen.weights + sum(matrix_bytes(table, True) for table in tables)
    chosen = if_it_fits(replace(chosen, weights=with_tables, embedding_on_gpu=True))
    for chunk in CHUNKS[1:]:
        if least_chunk < chunk < 2 * context:
            chosen = if_it_fits(with_chunk(chosen, chunk))
    return chosen
