"""Moves a checkpoint's matrices to a device, a few rows at a time. The GGUF kinds that have a layout lose nothing."""

# Torch leaves `Tensor.unflatten` without types.
# mypy: disable-error-code="no-untyped-call, no-any-return"

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from draftlight.checkpoint.protocol import Weight
from draftlight.runners.cuda.matrices import LAYOUTS, Dense, Matrix, Packed, Projection, split_bits
from draftlight.runners.cuda.memory import TILE, held_as

WEIGHTS_AT_ONCE = 2**23
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def load_projection(
    weights: Sequence[Weight], eight_bits: bool, device: torch.device, dtype: torch.dtype, step: Callable[[int], None]
) -> Projection:
    """`step` hears how many weights each piece had, and may raise to stop."""
    matrices: list[Matrix] = []
    for kind, run in itertools.groupby(weights, lambda weight: held_as(weight.kind, eight_bits)):
        parts = list(run)
        rows, columns = sum(part.shape[0] for part in parts), parts[0].shape[1]
        if kind == "F16":
            matrices.append(Dense(torch.empty(rows, columns, dtype=dtype, device=device)))
        else:
            matrices.append(Packed.zeros(kind, rows, columns, device))
        row, stride = 0, max(1, WEIGHTS_AT_ONCE // columns)
        for part in parts:
            for start in range(0, part.shape[0], stride):
                stop = min(start + stride, part.shape[0])
                _fill(matrices[-1], slice(row + start, row + stop), _read(part, start, stop, device))
                step((stop - start) * columns)
            row += part.shape[0]
    return tuple(matrices)


def _read(weight: Weight, start: int, stop: int, device: torch.device) -> Tensor:
    """GGUF blocks as bytes if their kind has a layout, else floats."""
    if weight.kind in LAYOUTS or weight.kind in _FLOATS:
        return torch.tensor(weight.blocks(start, stop), device=device).view(_FLOATS.get(weight.kind, torch.uint8))
    return torch.tensor(weight.floats(start, stop), device=device)


def _fill(matrix: Matrix, rows: slice, source: Tensor) -> None:
    if isinstance(matrix, Dense):
        matrix.weights[rows] = source
    elif source.is_floating_point():
        _round_to_eight_bits(matrix, rows, source)
    elif matrix.kind in ("Q8_0", "Q4_0"):
        _fill_small_blocks(matrix, rows, source)
    elif matrix.kind == "Q6_K":
        _fill_q6_k(matrix, rows, source.unflatten(1, (-1, 210)))
    else:
        _fill_q4_k_or_q5_k(matrix, rows, source.unflatten(1, (matrix.low.shape[1], -1)))


def _round_to_eight_bits(matrix: Packed, rows: slice, floats: Tensor) -> None:
    groups = pad(floats.float(), (0, -matrix.columns % TILE)).unflatten(1, (-1, TILE // 32, 32))
    scales = (groups.abs().amax(3) / 127).half()
    codes = (groups / scales.float().clamp_min(1e-30)[..., None]).round().clamp(-127, 127)
    matrix.write_codes(rows, codes.to(torch.int8).view(torch.uint8).flatten(2))
    matrix.scales[rows] = scales


def _fill_small_blocks(matrix: Packed, rows: slice, source: Tensor) -> None:
    blocks = source.unflatten(1, (-1, 2 + 4 * matrix.layout.bits))  # A float16 scale, then 32 codes.
    blocks = pad(blocks, (0, 0, 0, -blocks.shape[1] % (TILE // 32))).unflatten(1, (-1, TILE // 32))
    codes = blocks[..., 2:] if matrix.kind == "Q8_0" else split_bits(blocks[..., 2:], 4)
    matrix.write_codes(rows, codes.flatten(2))
    matrix.scales[rows] = _halves(blocks[..., :2])[..., 0]


def _fill_q4_k_or_q5_k(matrix: Packed, rows: slice, blocks: Tensor) -> None:
    codes = split_bits(blocks[..., -128:].unflatten(2, (4, 32)), 4).flatten(2)
    if matrix.kind == "Q5_K":
        codes |= split_bits(blocks[..., 16:48], 1).flatten(2) << 4
    matrix.write_codes(rows, codes)
    matrix.factors[rows] = _halves(blocks[..., :4])
    # Twelve bytes hold sixteen 6-bit numbers: the last four of each sort lend their top bits to the first four's bytes.
    scales, offsets, shared = blocks[..., 4:16].split(4, 2)
    scales = torch.cat([scales & 63, shared & 15 | scales >> 6 << 4], 2).view(torch.int8)
    offsets = torch.cat([offsets & 63, shared >> 4 | offsets >> 6 << 4], 2).view(torch.int8)
    matrix.scales[rows] = torch.cat([scales.unflatten(2, (4, 2)), -offsets.unflatten(2, (4, 2))], 3).flatten(2)


def _fill_q6_k(matrix: Packed, rows: slice, blocks: Tensor) -> None:
    low = split_bits(blocks[..., :128].unflatten(2, (2, 64)), 4).flatten(2)
    high = split_bits(blocks[..., 128:192].unflatten(2, (2, 32)), 2).flatten(2)
    matrix.write_codes(rows, low | high << 4)
    matrix.scales[rows] = blocks[..., 192:208].view(torch.int8)
    matrix.factors[rows, :, :1] = _halves(blocks[..., 208:])


def _halves(pairs: Tensor) -> Tensor:
    return pairs.contiguous().view(torch.float16)
