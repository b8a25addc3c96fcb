"""Kernels that read packed weights: the matrix product, and the embedding.

    weights = scales * integers - minima                    # [outputs, inputs], see `PanelFormat`
    activations = qblock_scales * qblock_integers               # [tokens, inputs]
    out = activations @ weights.T

Sums inside a block are integers, and blocks are added in order, so a token's result is the same in any tile.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from draftlight.runners.cpu.code import F32, FLOATS, I8, I32, I64, INTS, LANES, Code, Value, Variable
from draftlight.runners.cpu.groups import (
    STAGE_BYTES,
    HeldGroup,
    StagedGroup,
    WeightGroup,
    lead_of,
    parts_of,
    stream_level,
    table_of,
)
from draftlight.runners.cpu.layout import BLOCK, FORMATS, PANEL, QBLOCK_OFFSET, QBLOCK_SCALE, TILINGS, PanelFormat
from draftlight.runners.cpu.records import Embed, Group, Multiply, Pass
from draftlight.runners.cpu.rows import copy
from draftlight.runners.cpu.vectors import centres_weights, dot, float_bits, fma, hadamard, sigmoid

_LINES_A_TILE = 3  # prefetches for each panel


def multiply_tasks(code: Code, step: Multiply, run: Pass) -> Value:
    matrices = Variable(code.constant(1))
    with code.when(step.active > 0):
        matrices.value = code.load(I64, step.active)
    return matrices.value * code.constant(step.panels // step.panels_a_task)


def multiply(code: Code, step: Multiply, run: Pass, task: Value, thread: Value) -> None:
    """A task's panels are read side by side, a block of each at a time: one core streams several faster than one."""
    is_head, panels = step.final > 0, step.panels_a_task
    fields = [Variable(code.constant(value)) for value in Group(0, 0, code.select(is_head, run.last, run.count))]
    with code.when(step.active > 0):
        found = code.record(Group, step.active + 8 + 8 * len(fields) * (task // (step.panels // panels)))
        for field, value in zip(fields, found, strict=True):
            field.value = value
    (expert, first_row, count), task = (field.value for field in fields), task % (step.panels // panels)
    qblocks = step.qblocks + first_row * step.blocks * TILINGS[code.path].qblock_bytes
    totals = step.totals + thread * step.totals_stride  # [panels, tokens, 16]
    with code.loop(0, panels * count) as row:
        code.store(code.constant(0.0, FLOATS), totals + 4 * PANEL * row)
    most, unit = TILINGS[code.path].product_rows, Variable(code.constant(1.0, F32))
    for number in code.cases(step.format, range(len(FORMATS))):
        format = FORMATS[number]
        first = step.weights + expert * step.expert_bytes + task * panels * step.units * format.unit_bytes
        arguments = (first, table_of(code, format), panels, step.units, qblocks, count, totals)
        unit.value = code.constant(format.unit, F32)
        for rows in code.cases(code.select(count > most, 0, count), range(most + 1)):
            code.apart(sweep, *arguments, format=format, rows=rows)
    out = code.select(is_head, run.logits, step.out) + 4 * (first_row * step.stride + PANEL * task * panels)
    with code.loop(0, panels) as panel, code.loop(0, count) as row:
        total = Variable(code.load(FLOATS, totals + 4 * PANEL * (panel * count + row)) * unit.value)
        at = out + 4 * (row * step.stride + PANEL * panel)
        with code.when(step.add > 0):
            total.value += code.load(FLOATS, at)
        with code.when(step.cap > 0):
            cap = float_bits(step.cap)
            # The last term keeps a NaN, which `exp` would turn into a number.
            total.value = (sigmoid(total.value * (2.0 / cap)) * 2.0 - 1.0) * cap + total.value * 0.0
        code.store(total.value, at)


def sweep(
    code: Code,
    first: Value,
    table: Value,
    panels: Value,
    units: Value,
    qblocks: Value,
    count: Value,
    totals: Value,
    *,
    format: PanelFormat,
    rows: int,
) -> None:
    """Adds the products of some panels with `count` tokens to `totals`. `rows` is that count if they are one tile.

    Otherwise it is 0, and each block is decoded once and then serves tile after tile. Either way a weight is read once.
    """
    tiling, panel_bytes, block_bytes = TILINGS[code.path], units * format.unit_bytes, format.unit_bytes // format.blocks
    lines, most = -(-block_bytes // 64), tiling.held_rows
    tiles, staged = count // most, tiling.staged and not rows
    kind: Callable[..., WeightGroup] = WeightGroup if rows else HeldGroup
    kind = partial(StagedGroup, stage=code.scratch(STAGE_BYTES)) if staged else kind
    with code.loop(0, units * format.blocks) as index, code.loop(0, panels, tiling.product_panels) as place:
        starts = [first + (place + n) * panel_bytes for n in range(tiling.product_panels)]
        lead = lead_of(format, index, panels, panel_bytes)
        own_totals = [totals + 4 * PANEL * (place + n) * count for n in range(tiling.product_panels)]
        for part in parts_of(format):
            groups = [kind(format, table, panel, index, part) for panel in starts]
            tile = partial(_tile, groups, qblocks + index * count * tiling.qblock_bytes, own_totals)
            fetched = [] if part else starts
            if rows:
                _prefetch(fetched, [lead + 64 * line for line in range(lines)])
                tile(code.constant(0), rows)
                continue
            # The requests are spread among the tiles: in one burst, they would hold up the arithmetic.
            step = code.least(block_bytes // (tiles * _LINES_A_TILE) + 4, 64)
            with code.loop(tiles * _LINES_A_TILE, lines) as line:
                _prefetch(fetched, [lead + 64 * line])
            for number in _tile_numbers(tiles, first_apart=staged):
                _prefetch(fetched, [lead + (number * _LINES_A_TILE + n) * step for n in range(_LINES_A_TILE)])
                tile(number * most, most)
            for left in code.cases(count % most, range(1, most)):
                tile(tiles * most, left)


def _tile_numbers(tiles: Value, first_apart: bool) -> Iterator[Value]:
    """Emits the caller's loop body for each tile. One that is apart has code of its own."""
    if first_apart:
        yield tiles.code.constant(0)
    with tiles.code.loop(int(first_apart), tiles) as number:
        yield number


def _prefetch(panels: list[Value], offsets: list[Value]) -> None:
    for offset, panel in product(offsets, panels):
        panel.code.prefetch(panel + offset, stream_level(panel.code))


def _tile(groups: list[WeightGroup], qblocks: Value, totals: list[Value], first: Value, rows: int) -> None:
    """One group of a few panels, times `rows` tokens from `first` on."""
    code, format = qblocks.code, groups[0].format
    if isinstance(groups[0], StagedGroup):
        qblocks = code.opaque(qblocks + first * TILINGS[code.path].qblock_bytes)
        totals, first = [code.opaque(one + 4 * PANEL * first) for one in totals], code.constant(0)
    row_qblocks = [qblocks + (first + row) * TILINGS[code.path].qblock_bytes for row in range(rows)]
    offsets = format.integer_bits == 8 and not centres_weights(code)
    starts = [code.constant(code.load(I32, qblock + QBLOCK_OFFSET) if offsets else 0, INTS) for qblock in row_qblocks]
    sums = dot([group.operands for group in groups], groups[0].quads, format.integer_bits, row_qblocks, starts)
    results = []
    for group, own_sums, own_totals in zip(groups, sums, totals, strict=True):
        scale, correction = group.scale(), group.correction()
        for row, (integers, qblock) in enumerate(zip(own_sums, row_qblocks, strict=True)):
            total = code.load(FLOATS, at := own_totals + 4 * PANEL * (first + row))
            total = fma(integers.convert("sitofp", F32), scale * code.load(F32, qblock + QBLOCK_SCALE), total)
            results.append(
                (total if correction is None else fma(correction, code.load(F32, qblock + group.sum_field), total), at)
            )
    for total, at in results:
        code.store(total, at)


def embed(code: Code, step: Embed, run: Pass, task: Value, _thread: Value) -> None:
    """A token's row is one lane of a panel."""
    token = code.load(I64, run.tokens + 8 * task)
    lane, out = token % PANEL, step.out + 4 * task * step.stride
    for number in code.cases(step.format, range(len(FORMATS))):
        format = FORMATS[number]
        panel = step.weights + token // PANEL * step.units * format.unit_bytes
        with code.loop(0, step.units * format.blocks) as index:
            for part in parts_of(format):
                group = WeightGroup(format, table_of(code, format), panel, index, part)
                scale, minimum = group.scale().lane(lane), group.minimum().lane(lane)
                for quad in group.quads:
                    four = group.integers(quad).lane(lane).view(I8).convert("uitofp", F32)
                    code.store((four * scale - minimum) * format.unit, out + 4 * (BLOCK * index + 4 * quad))
    with code.when(step.uses_hadamard > 0), code.loop(out, out + 4 * step.stride - 4 * BLOCK, 4 * BLOCK) as at:
        for n, floats in enumerate(hadamard(code.load(FLOATS, at), code.load(FLOATS, at + 4 * LANES))):
            code.store(floats, at + 4 * LANES * n)
    with code.when(run.pictures > 0), code.when((row := code.load(I64, run.pictures + 8 * task)) > 0):
        copy(row, out, step.picture_size)
