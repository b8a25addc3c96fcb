"""The keys and values of the tokens read so far, and the other buffers that grow with the chat."""

import itertools

import numpy as np

from draftlight.checkpoint.description import Description, Rotary
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import BUNDLE, PANEL, Tiling

_STEP = 256  # positions


def rotary_offsets(description: Description) -> dict[Rotary, int]:
    """Where each of a model's rotations begins in the table of turns, in floats a position."""
    rotaries = dict.fromkeys(layer.mixer.rotary for layer in description.layers)
    starts = itertools.accumulate((2 * len(rotary.frequencies) for rotary in rotaries), initial=0)
    return dict(zip(rotaries, starts, strict=False))


class KvCache:
    """Laid out as `layout.Heads` and `layout.Pass` say."""

    def __init__(self, description: Description, tiling: Tiling, threads: int, context: int) -> None:
        self._description, self._tiling, self._threads, self._context = description, tiling, threads, context
        self.capacity = 0
        self._layers = [aligned(0, np.uint16) for _ in description.layers]
        self.fields: tuple[int, ...] = ()
        """The last four of a `Pass`."""

    def reserve(self, positions: int) -> None:
        """Grow a layer at a time, so that the cache is never held twice. After a `MemoryError` it must be dropped."""
        if positions <= self.capacity:
            return
        span, old = self._tiling.span, self.capacity
        new = min(round_up(max(positions, old * 5 // 4), _STEP), round_up(self._context, span))
        for number, layer in enumerate(self._description.layers):
            heads, width = layer.mixer.kv_heads, round_up(layer.mixer.head_size, span)
            before = self._layers[number].reshape(heads, 2, old * width)
            grown = self._layers[number] = aligned(heads * 2 * new * width, np.uint16)
            grown.reshape(heads, 2, -1)[:, 0, : old * width] = before[:, 0]
            values = grown.reshape(heads, 2, width // span, new * span)[:, 1]
            values[..., : old * span] = before[:, 1].reshape(heads, width // span, old * span)
        self._table = np.array([address(layer) for layer in self._layers], np.int64)
        turns = np.concatenate([rotary.table(new).ravel() for rotary in rotary_offsets(self._description)])
        self._turns = aligned(len(turns))
        self._turns[:] = turns
        self._scratch = aligned(self._threads * BUNDLE * (new + PANEL))
        self.capacity = new
        self.fields = (address(self._table), new, address(self._turns), address(self._scratch))
