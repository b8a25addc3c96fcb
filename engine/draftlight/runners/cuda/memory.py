"""What the CUDA runner will take of a GPU's memory, known before torch is imported."""

from dataclasses import replace

from draftlight.checkpoint.footprint import Footprint, StoredMatrix
from draftlight.checkpoint.formats import EIGHT_BITS, FLOAT_KINDS, FORMATS, Format
from draftlight.runners.protocol import MemoryPlan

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
OVERHEAD = 400_000_000
"""Bytes that CUDA takes from a GPU once a process uses it."""


def held_as(kind: str, wide: bool) -> Format | None:
    """The format of a matrix that is stored as `kind`. None is 16-bit floats."""
    return None if wide and kind in FLOAT_KINDS else FORMATS.get(kind, EIGHT_BITS)


def matrix_bytes(matrix: StoredMatrix, wide: bool) -> int:
    format = held_as(matrix.kind, wide)
    tile = 2 * TILE if format is None else TILE * format.bits // 8 + 16 + (4 if format.factors else 0)
    return matrix.copies * matrix.rows * -(-matrix.columns // TILE) * tile


def plan(model: Footprint, context: int, room: int, drafting: bool = False) -> MemoryPlan:
    """The least that will do, which may not fit, and then each improvement that there is room for.

    A draft's floats take 8 bits, which halves the cost of a guess and cannot change the text.
    """

    def weights(wide: bool) -> int:
        return sum(matrix_bytes(matrix, wide) for matrix in model.matrices)

    def if_it_fits(better: MemoryPlan) -> MemoryPlan:
        return better if better.total <= room else chosen

    cache = model.token_bytes * (context + WIDTHS[-1])
    chosen = MemoryPlan(
        runner="cuda", weights=weights(False), cache=cache, workspace=WORKSPACE, embedding_on_gpu=model.tied
    )
    if not drafting:
        chosen = if_it_fits(replace(chosen, weights=weights(True), wide=True))
    if model.embedding and not model.tied:
        chosen = if_it_fits(
            replace(chosen, weights=chosen.weights + matrix_bytes(model.embedding, True), embedding_on_gpu=True)
        )
    # Gate and up in float32 with their temporaries, a row of attention's mask, and the widened weights.
    token = 32 * model.widest + 4 * context + 2 * WIDENED_A_TOKEN
    for chunk in CHUNKS[1:]:
        if chunk < 2 * context:
            chosen = if_it_fits(replace(chosen, workspace=WORKSPACE + (chunk - CHUNKS[0]) * token, chunk=chunk))
    return chosen
