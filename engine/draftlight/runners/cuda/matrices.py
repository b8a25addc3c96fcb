"""Weight matrices as they lie on the device: 16-bit floats, or GGUF's integers in a layout that a kernel reads well.

A packed row is a run of tiles of 256 weights, and each weight is

    tile scale * group scale * (code - zero) + tile offset * group offset

where a kind leaves out the factors that it lacks. Below 8 bits, 16-bit number j of a tile's `low` holds the low four
bits of weights j, 64 + j, 128 + j and 192 + j, so that one shift and one mask unpack two neighbours at once. The bits
above those are in byte j of `high` at 6 bits, and in its nibble j at 5 bits, in the same order.
"""

# Torch leaves `Tensor.unflatten` without types.
# mypy: disable-error-code="no-untyped-call, no-any-return"

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from draftlight.runners.cuda.memory import TILE


@dataclass(frozen=True)
class Layout:
    bits: int
    zero: int
    group: int = 32
    """So many neighbouring weights share a scale."""
    tile_factors: int = 0
    """1 if a tile has a scale, 2 if it has an offset too."""


LAYOUTS = {
    "Q8_0": Layout(8, zero=0),
    "Q4_0": Layout(4, zero=8),
    "Q4_K": Layout(4, zero=0, tile_factors=2),
    "Q5_K": Layout(5, zero=0, tile_factors=2),
    "Q6_K": Layout(6, zero=32, group=16, tile_factors=1),
}


@dataclass(frozen=True)
class Dense:
    weights: Tensor  # [rows, columns]
    kind = "F16"

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes

    def floats(self, rows: slice | Tensor, dtype: torch.dtype) -> Tensor:
        return self.weights[rows].to(dtype)


@dataclass(frozen=True)
class Packed:
    kind: str
    columns: int
    low: Tensor  # uint8 [rows, tiles, 128], or signed bytes [rows, tiles, 256] at 8 bits
    high: Tensor  # uint8 [rows, tiles, 0, 32 or 64]
    scales: Tensor
    """float16 [rows, tiles, 8]. Under tile factors, int8 [rows, tiles, 16]: for each 64 weights, four scales, or two
    scales and two offsets."""
    factors: Tensor  # float16 [rows, tiles, 0 or 2]

    @classmethod
    def zeros(cls, kind: str, rows: int, columns: int, device: torch.device) -> Self:
        layout, tiles = LAYOUTS[kind], -(-columns // TILE)
        wide = layout.bits == 8

        def plane(width: int, dtype: torch.dtype) -> Tensor:
            return torch.zeros(rows, tiles, width, dtype=dtype, device=device)

        return cls(
            kind,
            columns,
            low=plane(TILE if wide else TILE // 2, torch.uint8),
            high=plane(0 if wide else (layout.bits - 4) * 32, torch.uint8),
            scales=plane(16, torch.int8) if layout.tile_factors else plane(8, torch.float16),
            factors=plane(2 if layout.tile_factors else 0, torch.float16),
        )

    def __len__(self) -> int:
        return len(self.low)

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.kind]

    @property
    def planes(self) -> tuple[Tensor, ...]:
        return self.low, self.high, self.scales, self.factors

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self.planes)

    def write_codes(self, rows: slice, codes: Tensor) -> None:
        """`codes` is uint8 [rows, tiles, 256]."""
        bits = self.layout.bits
        if bits == 8:
            self.low[rows] = codes
            return
        codes = codes.unflatten(2, (4, 64)).mT.flatten(2)
        self.low[rows] = _join_fields(codes & 15, 4)
        if bits > 4:
            self.high[rows] = _join_fields(codes >> 4, bits - 4)

    def floats(self, rows: slice | Tensor, dtype: torch.dtype) -> Tensor:
        layout, codes = self.layout, self.low[rows]
        if layout.bits < 8:
            codes = _fields(codes, 4)
            if layout.bits > 4:
                codes |= _fields(self.high[rows], layout.bits - 4) << 4
            codes = codes.unflatten(2, (64, 4)).mT.flatten(2)
        signed = codes.view(torch.int8).unflatten(2, (4, -1, layout.group))  # [rows, tiles, 4, groups, group]
        if layout.zero:
            signed = signed - layout.zero
        scales = self.scales[rows].to(dtype).unflatten(2, (4, -1, 1))
        factors = self.factors[rows][..., None, None, None]
        if layout.tile_factors == 2:
            weights = signed * (scales[..., :2, :] * factors[:, :, 0]) + scales[..., 2:, :] * factors[:, :, 1]
        else:
            weights = signed * (scales * factors[:, :, 0] if layout.tile_factors else scales)
        return weights.flatten(1)[:, : self.columns]


Matrix = Dense | Packed
Projection = tuple[Matrix, ...]
"""Matrices that read the same input, with their outputs side by side. Neighbours of one kind are one matrix."""


def _places(bits: int, beside: Tensor) -> Tensor:
    return torch.arange(0, 8, bits, dtype=torch.uint8, device=beside.device)


def _fields(packed: Tensor, bits: int) -> Tensor:
    """Each byte as its fields, lowest first, side by side."""
    return (packed[..., None] >> _places(bits, packed) & (1 << bits) - 1).flatten(-2)


def _join_fields(fields: Tensor, bits: int) -> Tensor:
    return (fields.unflatten(-1, (-1, 8 // bits)) << _places(bits, fields)).sum(-1, dtype=torch.uint8)


def split_bits(packed: Tensor, bits: int) -> Tensor:
    """Bytes [..., n] as their fields [..., 8 / bits, n], lowest first."""
    return packed.unsqueeze(-2) >> _places(bits, packed)[:, None] & (1 << bits) - 1
