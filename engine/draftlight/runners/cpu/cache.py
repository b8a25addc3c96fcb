"""The keys and values of the tokens read so far, and the other buffers that grow with the chat."""

import numpy as np

from draftlight.checkpoint.protocol import Architecture
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import PANEL, Tiling

_STEP = 256  # positions


class Cache:
    """Laid out as `layout.Heads` and `layout.Pass` say."""

    def __init__(self, shape: Architecture, tiling: Tiling, threads: int, context: int) -> None:
        self._shape, self._tiling, self._threads, self._context = shape, tiling, threads, context
        self._width = round_up(shape.head_size, tiling.span)
        self.capacity = 0
        self._layers = [aligned(0, np.uint16) for _ in range(shape.layers)]
        self.fields: tuple[int, ...] = ()
        """The last four of a `Pass`."""

    def reserve(self, positions: int) -> None:
        """Grow a layer at a time, so that the cache is never held twice. After a `MemoryError` it must be dropped."""
        if positions <= self.capacity:
            return
        shape, span, width, old = self._shape, self._tiling.span, self._width, self.capacity
        new = min(round_up(max(positions, old * 5 // 4), _STEP), round_up(self._context, span))
        for number, layer in enumerate(self._layers):
            grown = self._layers[number] = aligned(shape.kv_heads * 2 * new * width, np.uint16)
            before, after = layer.reshape(shape.kv_heads, 2, old * width), grown.reshape(shape.kv_heads, 2, -1)
            after[:, 0, : old * width] = before[:, 0]
            runs = width // span
            values = grown.reshape(shape.kv_heads, 2, runs, new * span)[:, 1]
            values[..., : old * span] = before[:, 1].reshape(shape.kv_heads, runs, old * span)
        self._table = np.array([address(layer) for layer in self._layers], np.int64)
        angles = np.outer(np.arange(new), shape.rotary_frequencies)
        self._turns = aligned(new * shape.head_size)
        self._turns[:] = (np.stack([np.cos(angles), np.sin(angles)], 1) * shape.rotary_scale).ravel()
        self._scratch = aligned(self._threads * self._tiling.attention_rows * (new + PANEL))
        self.capacity = new
        self.fields = (address(self._table), new, address(self._turns), address(self._scratch))
