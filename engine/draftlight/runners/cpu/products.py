"""Kernels that read packed weights: the matrix product, and the embedding.

    weights = scales * integers - minima                    # [outputs, inputs], see `PanelFormat`
    activations = cell_scales * cell_integers               # [tokens, inputs]
    out = activations @ weights.T

Sums inside a block are integers, and blocks are added in order, so a token's result is the same in any tile.
"""

from dataclasses import dataclass

from llvmlite import ir

from draftlight.runners.cpu.code import F32, FLOATS, I8, I32, I64, INTS, LANES, Code, Value, Variable
from draftlight.runners.cpu.layout import (
    BLOCK,
    CELL_HALF_SUM,
    CELL_OFFSET,
    CELL_SCALE,
    CELL_SUM,
    FORMATS,
    PANEL,
    TILINGS,
    Embed,
    Multiply,
    PanelFormat,
    Pass,
)
from draftlight.runners.cpu.vectors import centres_weights, dot, fma, load_halves, mix

_AHEAD, _AHEAD_A_ROW = 4096, 1536  # bytes to prefetch; more rows need more lead to keep memory busy
_EACH_BYTE = 0x01010101
_BYTES = ir.VectorType(I8, LANES)


@dataclass
class _Block:
    """Decodes one block of a panel, a piece at a time, so that few registers are in use at once."""

    code: Code
    format: PanelFormat
    panel: Value
    index: Value

    def __post_init__(self) -> None:
        self._unit = self.panel + self.index // self.format.blocks * self.format.unit_bytes
        self._within = self.index % self.format.blocks
        self.parts = [range(4), range(4, 8)] if self.format.group == 16 else [range(8)]
        """The quads that share a scale. Quad n is the four inputs from 4 * n on."""

    def integers(self, quad: int) -> Value:
        def stored(vector: int) -> Value:
            return self.code.load(INTS, self._unit + self._within * self.format.block_bytes + 64 * vector)

        if self.format.bits == 8:
            return stored(quad)
        integers = (stored(quad % 4) >> quad // 4 * 4) & (0x0F * _EACH_BYTE)
        if upper_bits := self.format.bits - 4:
            vector, bit = divmod(quad * upper_bits, 8)
            upper = stored(4 + vector) << (4 - bit) if bit <= 4 else stored(4 + vector) >> (bit - 4)
            integers |= upper & ((1 << upper_bits) - 1 << 4) * _EACH_BYTE
        return integers

    def scale(self, part: int) -> Value:
        """weight = scale * integer - minimum"""
        if not self.format.factors:
            return load_halves(self.code, self._unit + self.format.scales_at + 32 * self._within)
        return self._small_scale(self._within * len(self.parts) + part, 0)

    def minimum(self, part: int) -> Value:
        if self.format.factors == 2:
            return self._small_scale(self._within + 8, 32)
        return self.scale(part) * float(self.format.zero)

    def _small_scale(self, number: Value, factor_at: int) -> Value:
        scales = self._unit + self.format.scales_at
        integer = self.code.load(_BYTES, scales + 64 + LANES * number).convert("sext", I32)
        return integer.convert("sitofp", F32) * load_halves(self.code, scales + factor_at)


def tile(
    code: Code,
    panel: Value,
    units: Value,
    cells: Value,
    cell_stride: Value,
    out: Value,
    stride: Value,
    add: Value,
    ahead: Value,
    ahead_step: Value,
    *,
    format: PanelFormat,
    rows: int,
) -> None:
    """One panel times `rows` tokens. Meanwhile it prefetches from `ahead` on, `ahead_step` bytes for each block."""
    cell_bytes = TILINGS[code.path].cell_bytes
    totals = [Variable(code.constant(0.0, FLOATS)) for _ in range(rows)]
    lines = -(-format.unit_bytes // format.blocks // 64)
    line_step = code.least(ahead_step // lines + 4, 64)
    with code.loop(0, units * format.blocks) as index:
        for line in range(lines):
            code.prefetch(ahead + index * ahead_step + line * line_step)
        block = _Block(code, format, panel, index)
        row_cells = [cells + index * cell_stride + row * cell_bytes for row in range(rows)]
        for part, quads in enumerate(block.parts):
            offsets = format.bits == 8 and not centres_weights(code)
            starts = [code.constant(code.load(I32, cell + CELL_OFFSET) if offsets else 0, INTS) for cell in row_cells]
            sums = dot(block.integers, quads, format.bits, row_cells, starts)
            weight_scale = block.scale(part)
            for total, cell, integers in zip(totals, row_cells, sums, strict=True):
                scale = weight_scale * code.load(F32, cell + CELL_SCALE)
                total.value = fma(integers.convert("sitofp", F32), scale, total.value)
        if format.bits < 8:  # Its offset has been taken off in integers.
            last = block.minimum(len(block.parts) - 1)
            terms = [(last * -1.0, CELL_SUM)]
            if len(block.parts) == 2:
                terms.append((last - block.minimum(0), CELL_HALF_SUM))
            for minimum, field in terms:
                for total, cell in zip(totals, row_cells, strict=True):
                    total.value = fma(minimum, code.load(F32, cell + field), total.value)
    for row, total in enumerate(totals):
        with code.when(add > 0):
            total.value += code.load(FLOATS, out + row * stride)
        code.store(total.value, out + row * stride)


def tile_rows(count: Value, most: int) -> Value:
    """The rows of each tile but the last, when `count` rows are shared evenly among as few tiles as possible."""
    tiles = (count + (most - 1)) // most
    return (count + tiles - 1) // tiles


def multiply_tasks(code: Code, step: Multiply, run: Pass) -> Value:
    return code.constant((step.panels + step.panels_a_task - 1) // step.panels_a_task)


def multiply(code: Code, step: Multiply, run: Pass, task: Value, _thread: Value) -> None:
    """Cells are [tiles, blocks, rows]."""
    tiling, is_head = TILINGS[code.path], step.final > 0
    count = code.select(is_head, run.last, run.count)
    out = code.select(is_head, run.logits, step.out)
    rows = tile_rows(count, tiling.product_rows)
    tiles = (count + rows - 1) // rows
    for number in code.cases(step.format, range(len(FORMATS))):
        format = FORMATS[number]
        panel_bytes = step.units * format.unit_bytes
        # With several tiles, each fetches its share of the next panel, so that memory never waits for arithmetic.
        share, ahead_step = panel_bytes // tiles, format.unit_bytes // format.blocks // tiles
        first = task * step.panels_a_task
        with code.loop(first, code.least(first + step.panels_a_task, step.panels)) as place:
            panel = step.weights + place * panel_bytes
            ahead = panel + code.most(code.select(tiles > 1, panel_bytes, 0), _AHEAD + _AHEAD_A_ROW * rows)
            with code.loop(0, tiles) as index:
                row = index * rows
                cells = step.cells + row * step.blocks * tiling.cell_bytes
                target = out + 4 * (row * step.stride + PANEL * place)
                arguments = (panel, step.units, cells, rows * tiling.cell_bytes, target, 4 * step.stride, step.add)
                for size in code.cases(code.least(rows, count - row), range(1, tiling.product_rows + 1)):
                    code.apart(tile, *arguments, ahead + index * share, ahead_step, format=format, rows=size)


def embed(code: Code, step: Embed, run: Pass, task: Value, _thread: Value) -> None:
    """A token's row is one lane of a panel."""
    token = code.load(I64, run.tokens + 8 * task)
    lane, out = token % PANEL, step.out + 4 * task * step.stride
    for number in code.cases(step.format, range(len(FORMATS))):
        format = FORMATS[number]
        panel = step.weights + token // PANEL * step.units * format.unit_bytes
        with code.loop(0, step.units * format.blocks) as index:
            block = _Block(code, format, panel, index)
            for part, quads in enumerate(block.parts):
                scale, minimum = block.scale(part).lane(lane), block.minimum(part).lane(lane)
                for quad in quads:
                    four = block.integers(quad).lane(lane).view(I8).convert("uitofp", F32)
                    code.store(four * scale - minimum, out + 4 * (BLOCK * index + 4 * quad))
    with code.when(step.mixed > 0), code.loop(out, out + 4 * step.stride - 4 * BLOCK, 4 * BLOCK) as at:
        for n, floats in enumerate(mix(code.load(FLOATS, at), code.load(FLOATS, at + 4 * LANES))):
            code.store(floats, at + 4 * LANES * n)
