"""What the CPU runner will take of main memory."""

from draftlight.checkpoint.footprint import Footprint, StoredMatrix
from draftlight.runners.cpu.layout import FIVE_BITS, Q8_0, STORED_FORMATS, PanelFormat, Panels
from draftlight.runners.protocol import MemoryPlan
from draftlight.runners.snapshots import SNAPSHOTS, full_kv_bytes_per_token, snapshot_bytes

OVERHEAD = 200 * 10**6
"""Bytes for the compiled kernels, the buffers of a pass and the tokenizer."""


def held_as(kind: str, drafting: bool) -> PanelFormat:
    """A guess costs what its weights take to stream, so a draft's 8-bit and float matrices get five bits."""
    format = next((format for format in STORED_FORMATS if format.name == kind), Q8_0)
    return FIVE_BITS if drafting and format is Q8_0 else format


def chunk_for(model: Footprint) -> int:
    """The most tokens of a pass. A mixture needs many, for each expert to get several."""
    return 256 if model.routed else 96 if model.hidden_size <= 2048 else 48


def matrix_bytes(stored: StoredMatrix, drafting: bool) -> int:
    return stored.copies * Panels(held_as(stored.kind, drafting), stored.rows, stored.columns).nbytes


def plan(model: Footprint, context: int, room: int, drafting: bool = False) -> MemoryPlan:
    weights = sum(matrix_bytes(matrix, drafting) for matrix in model.matrices) + model.vector_bytes
    # Of the embedding a guess reads one row, so it keeps its bits.
    if (table := model.embedding) and not (model.tied and held_as(table.kind, drafting) is not FIVE_BITS):
        weights += matrix_bytes(table, False)
    weights += matrix_bytes(model.layer_table, False) if model.layer_table else 0
    sizes = (model, max(chunk_for(model), model.picture_rows), context)
    cache = full_kv_bytes_per_token(*sizes) * context + (1 + SNAPSHOTS) * snapshot_bytes(*sizes)
    return MemoryPlan(runner="cpu", weights=weights, cache=cache)
