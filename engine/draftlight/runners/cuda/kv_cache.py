"""The keys and values of all layers side by side, so that one step moves a token's in all of them."""

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from draftlight.checkpoint.description import Attention
from draftlight.runners.slots import Moves
from draftlight.trace.settings import MAX_DRAFT

_MOVES = struct.Struct(f"<{2 * MAX_DRAFT}q")


class KvCache:
    def __init__(self, mixers: Sequence[Attention], positions: int, dtype: torch.dtype, device: torch.device) -> None:
        rows: dict[int, list[int]] = {}  # For each head size, how many keys and values each of its layers has.
        for mixer in mixers:
            rows.setdefault(mixer.head_size, []).append(2 * mixer.kv_heads)
        whole = {size: torch.zeros(sum(rows[size]), positions, size, dtype=dtype, device=device) for size in rows}
        pieces = {size: iter(torch.split(whole[size], rows[size])) for size in rows}
        self.layers: list[Tensor] = [next(pieces[m.head_size]).view(2, m.kv_heads, positions, -1) for m in mixers]
        # Torch indexes an element at a time. Head sizes are even, and nearly always a multiple of four.
        self._words = [part.view(torch.int32 if size % 4 else torch.int64) for size, part in whole.items()]
        self._spare = positions - 1
        self._bytes = bytearray(_MOVES.size)
        self._here = torch.frombuffer(self._bytes, dtype=torch.int64)
        self._moves = torch.zeros_like(self._here, device=device)

    def send(self, moves: Moves) -> None:
        """A graph makes a fixed number of moves, so the rest take a slot that no text reaches onto itself."""
        sources, targets = zip(*moves, *[(self._spare, self._spare)] * (MAX_DRAFT - len(moves)), strict=True)
        _MOVES.pack_into(self._bytes, 0, *sources, *targets)
        self._moves.copy_(self._here, non_blocking=True)

    def move(self) -> None:
        """Make the moves that were sent. All are read before any is written."""
        for words in self._words:
            words.index_copy_(1, self._moves[MAX_DRAFT:], words.index_select(1, self._moves[:MAX_DRAFT]))

    def wipe(self) -> None:
        """A faulty pass may have left NaN in the cache, which a share of zero does not hide."""
        for words in self._words:
            words.zero_()
