"""Turns rows of weights into panels, as `layout.PanelFormat` describes them."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.tensors import Tensor
from draftlight.runners.cpu.buffers import round_up
from draftlight.runners.cpu.layout import BLOCK, FIVE_BITS, PANEL, Q8_0, PanelFormat
from draftlight.runners.cpu.reference import hadamard
from draftlight.system.errors import DraftlightError

Bytes = NDArray[np.uint8]
WEIGHTS_A_JOB = 2**18
"""For one call of `pack`, so that its temporaries stay in the processor's cache."""
_NIBBLES = 0x0F0F0F0F
_LEVELS = -np.arange(14, 17.1, 0.5, dtype=np.float32)  # Where a block's largest weight may land among 5-bit integers.


class Rows(NamedTuple):
    integers: NDArray[Any]
    """[rows, blocks, 32], unsigned bytes."""
    factors: NDArray[np.float16]
    """[rows, units, 2], or 4 with offsets."""
    small_scales: NDArray[Any] | None = None
    """[rows, units, 8 to 32]"""


def pack(weight: Tensor, start: int, stop: int, format: PanelFormat, uses_hadamard: bool) -> Bytes:
    """Rows `start` to `stop` as [panels, bytes]. Rows stored in that format move without loss, if untransformed."""
    if weight.kind == format.name and not uses_hadamard:
        rows = _read(weight.blocks(start, stop), format)
    else:
        with np.errstate(all="ignore"):  # Numbers that are not finite are refused below.
            blocks = _in_blocks(weight.floats(start, stop), format)
            rows = _QUANTISERS[format](hadamard(blocks) * np.float32(1 / BLOCK) if uses_hadamard else blocks)
    if not np.isfinite(rows.factors).all():
        raise DraftlightError("The model holds weights that are not numbers. Download or convert it again.")
    return _interleave(rows, format)


def _in_blocks(floats: NDArray[np.float32], format: PanelFormat) -> NDArray[np.float32]:
    if missing := -floats.shape[1] % (BLOCK * format.blocks):
        floats = np.pad(floats, ((0, 0), (0, missing)))
    return floats.reshape(len(floats), -1, BLOCK)


def _peaks(blocks: NDArray[np.float32]) -> NDArray[np.float32]:
    magnitudes = np.abs(blocks).ravel()
    for _ in range(5):  # NumPy is slow to reduce a short axis.
        magnitudes = np.maximum(magnitudes[::2], magnitudes[1::2])
    return magnitudes.reshape(len(blocks), -1, 1)


def _quantise_8(blocks: NDArray[np.float32]) -> Rows:
    # A scale is rounded up, so that the integers fit the scale that is really stored, however small it is.
    scales = np.nextafter((_peaks(blocks) / np.float32(127)).astype(np.float16), np.float16(np.inf))
    integers = np.rint(blocks * (1 / scales.astype(np.float32))).astype(np.int8)
    return Rows(integers.view(np.uint8) ^ 128, scales.reshape(len(blocks), -1, 2))


def _quantise_5(blocks: NDArray[np.float32]) -> Rows:
    """Tries a few steps for each block, and keeps the one with the least squared error."""
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
    units = blocks / np.where(peaks == 0, 1, peaks)

    def rounded(levels: NDArray[np.float32] | np.float32) -> tuple[NDArray[np.float32], ...]:
        integers = np.clip(np.rint(units * levels), -16, 15)
        overlap = np.einsum("rbi,rbi->rb", integers, blocks)
        scales = overlap / np.maximum(np.einsum("rbi,rbi->rb", integers, integers), 1)
        return integers, scales, overlap * scales

    best = np.argmax([rounded(levels)[2] for levels in _LEVELS], 0)
    integers, scales, _ = rounded(_LEVELS[best][..., None])
    return Rows((integers + 16).astype(np.uint8), scales.astype(np.float16).reshape(len(blocks), -1, 2))


def _read(stored: Bytes, format: PanelFormat) -> Rows:
    codes, factors, small_scales = format.read(stored, np.concatenate)
    halves = np.ascontiguousarray(factors).view(np.float16)
    if format.factors:
        halves = np.pad(halves, ((0, 0), (0, 0), (0, 2 - format.factors)))
    else:  # A unit is two blocks of the file.
        codes, halves = (np.pad(part, ((0, 0), (0, part.shape[1] % 2), (0, 0))) for part in (codes, halves))
    return Rows(
        codes.reshape(len(stored), -1, BLOCK), halves.reshape(len(stored), -1, 4 if format.offset else 2), small_scales
    )


def _interleave(rows: Rows, format: PanelFormat) -> Bytes:
    count, units = rows.factors.shape[:2]
    panels = round_up(count, PANEL) // PANEL

    def side_by_side(array: NDArray[np.generic]) -> Bytes:
        """[rows, units, items] to [panels, units, items * 16 lanes], as bytes."""
        array = np.pad(array, ((0, -count % PANEL), (0, 0), (0, 0))) if count % PANEL else array
        return np.ascontiguousarray(array.reshape(panels, PANEL, units, -1).transpose(0, 2, 3, 1)).view(np.uint8)

    quads: NDArray[Any] = np.ascontiguousarray(rows.integers).view(np.uint32)  # [rows, blocks, 8]
    if format.bits < 8:
        low, high = quads & _NIBBLES, quads >> 4 & _NIBBLES
        pieces = [low[..., :4] | low[..., 4:] << 4]
        if upper_bits := format.bits - 4:
            share = 8 // upper_bits  # quads in a vector of upper bits
            pieces.append(reduce(or_, (high[..., n::share] << n * upper_bits for n in range(share))))
        quads = np.concatenate(pieces, -1)
    parts: list[NDArray[Any]] = [quads.reshape(count, units, -1), rows.factors]
    if rows.small_scales is not None:
        parts.append(rows.small_scales)
    return np.concatenate([side_by_side(part).reshape(panels, units, -1) for part in parts], -1).reshape(panels, -1)


_QUANTISERS = {Q8_0: _quantise_8, FIVE_BITS: _quantise_5}
