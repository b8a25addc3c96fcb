"""The quantised formats that the tuned runners hold without loss. A format is one entry of `FORMATS`.

Both runners pack from what `unpack` gives, and plan their memory from the entry's numbers. A weight is

    factors[0] * (code - zero)                              with no small scales
    factors[0] * small scale * (code - zero)                with one factor over them
    factors[0] * small scale * code - factors[1] * minimum  with two
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from draftlight.checkpoint.tensors import Tensor

Bytes = Any
"""Unsigned bytes, of NumPy for the CPU runner and of torch for the CUDA runner, which unpacks on its device."""
Concatenate = Callable[[list[Bytes], int], Bytes]
FLOAT_KINDS = ("F32", "F16", "BF16")


class Unpacked(NamedTuple):
    """Each is [rows, blocks, bytes]."""

    codes: Bytes
    """One for each weight."""
    factors: Bytes
    """One or two float16 numbers."""
    small_scales: Bytes = None
    """Sixteen signed bytes: a scale for each group, then under two factors a minimum for each."""


@dataclass(frozen=True)
class Format:
    name: str
    """As in GGUF."""
    bits: int
    zero: int
    factors: int = 0
    """How many factors stand over a block's small scales. With 0, a block is one group and has none."""
    group: int = 32
    """So many neighbouring weights share a scale."""
    stored_bytes: int = 0
    """Of a block in the file."""
    unpack: Callable[[Bytes, Concatenate], Unpacked] | None = field(default=None, repr=False)

    @property
    def block(self) -> int:
        """The weights in a block of the file."""
        return 256 if self.factors else self.group

    def read(self, rows: Bytes, concatenate: Concatenate) -> Unpacked:
        """`rows` is [rows, bytes a row], as stored."""
        assert self.unpack is not None
        return self.unpack(rows.reshape(len(rows), -1, self.stored_bytes), concatenate)


def _fields(packed: Bytes, bits: int, run: int, concatenate: Concatenate) -> Bytes:
    """In each run of so many bytes: the lowest field of every byte, then the next field of every byte, and so on."""
    runs = (packed[..., at : at + run] for at in range(0, packed.shape[-1], run))
    return concatenate([part >> shift & (1 << bits) - 1 for part in runs for shift in range(0, 8, bits)], -1)


def _q8_0(blocks: Bytes, _: Concatenate) -> Unpacked:
    return Unpacked(blocks[..., 2:] ^ 128, blocks[..., :2])


def _q4_0(blocks: Bytes, concatenate: Concatenate) -> Unpacked:
    return Unpacked(_fields(blocks[..., 2:], 4, 16, concatenate), blocks[..., :2])


def _q4_k(blocks: Bytes, concatenate: Concatenate) -> Unpacked:
    # Twelve bytes hold sixteen 6-bit numbers: the last four of each sort lend their top bits to the first four's bytes.
    scales, minima, shared = (blocks[..., at : at + 4] for at in (4, 8, 12))
    small = [scales & 63, shared & 15 | scales >> 6 << 4, minima & 63, shared >> 4 | minima >> 6 << 4]
    return Unpacked(_fields(blocks[..., -128:], 4, 32, concatenate), blocks[..., :4], concatenate(small, -1))


def _q5_k(blocks: Bytes, concatenate: Concatenate) -> Unpacked:
    low = _q4_k(blocks, concatenate)
    return low._replace(codes=low.codes | _fields(blocks[..., 16:48], 1, 32, concatenate) << 4)


def _q6_k(blocks: Bytes, concatenate: Concatenate) -> Unpacked:
    low, high = _fields(blocks[..., :128], 4, 64, concatenate), _fields(blocks[..., 128:192], 2, 32, concatenate)
    return Unpacked(low | high << 4, blocks[..., 208:], blocks[..., 192:208])


FORMATS = {
    format.name: format
    for format in (
        Format("Q8_0", bits=8, zero=128, stored_bytes=34, unpack=_q8_0),
        Format("Q4_0", bits=4, zero=8, stored_bytes=18, unpack=_q4_0),
        Format("Q4_K", bits=4, zero=0, factors=2, stored_bytes=144, unpack=_q4_k),
        Format("Q5_K", bits=5, zero=0, factors=2, stored_bytes=176, unpack=_q5_k),
        Format("Q6_K", bits=6, zero=32, factors=1, group=16, stored_bytes=210, unpack=_q6_k),
    )
}
EIGHT_BITS = FORMATS["Q8_0"]
"""What holds every other type."""


def describe_weights(held: Iterable[tuple[Tensor, Format | None]]) -> str:
    """For the user: the commonest types, and which of them run in another format. None keeps the floats."""
    counts: Counter[tuple[str, int]] = Counter()
    for tensor, format in held:
        counts[tensor.kind, format.bits if format and format.name != tensor.kind else 0] += math.prod(tensor.shape)
    return " + ".join(
        f"{kind} weights run at {bits} bits" if bits else kind for (kind, bits), _ in counts.most_common(3)
    )
