"""Launches adjust.cu, and keeps the counts that it needs: an entry for each token with a penalty or a bias."""

import struct
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from draftlight.runners.cuda.kernels import nvrtc
from draftlight.runners.cuda.request import MOST_ROWS, Picks
from draftlight.runners.protocol import shared_prefix
from draftlight.runners.tree import Tree
from draftlight.trace.settings import MAX_DRAFT

_BLOCKS, _THREADS = 32, 256
MACROS: nvrtc.Macros = (("NODES", MAX_DRAFT), ("BLOCKS", _BLOCKS), ("THREADS", _THREADS))
_HEADER = struct.Struct(f"<3i3f{MAX_DRAFT}i{MAX_DRAFT}i")
_ENTRY = np.dtype([("token", "i4"), ("in_prompt", "i4"), ("in_reply", "i4"), ("bias", "f4")])
"""These make up its `Adjustments`."""


class Adjuster:
    """Its copies come from pinned memory, so a pass must have ended before the next is adjusted."""

    def __init__(self, vocab_size: int, device: torch.device) -> None:
        self._launch, self._vocab_size = nvrtc.load("adjust.cu", MACROS, device), vocab_size
        pinned = device.type == "cuda"
        self._table = torch.zeros(_HEADER.size + vocab_size * _ENTRY.itemsize, dtype=torch.uint8, pin_memory=pinned)
        self._masks = torch.zeros(MOST_ROWS, -(-vocab_size // 32), dtype=torch.int32, pin_memory=pinned)
        self._table_there, self._masks_there = (torch.zeros_like(t, device=device) for t in (self._table, self._masks))
        self._entries = self._table.numpy()[_HEADER.size :].view(_ENTRY)
        self._places: dict[int, int] = {}
        """Each token's entry. One that no longer counts changes no logit, and stays until the next reply."""
        self._counted: list[int] = []
        self._counted_for: object = None

    def adjust(self, logits: Tensor, tree: Tree, picks: Picks) -> None:
        """Queue the work on these rows, the first of which is that of node `picks.first`."""
        params, spare = picks.params, [0] * (MAX_DRAFT - len(tree.tokens))
        self._count(tree, picks)
        _HEADER.pack_into(
            self._table.numpy().data,
            0,
            *(picks.first, len(self._places), self._send_masks(tree, picks)),
            *(params.repetition_penalty, params.presence_penalty, params.frequency_penalty),
            *(*tree.tokens, *spare, *tree.parents, *spare),
        )
        size = _HEADER.size + len(self._places) * _ENTRY.itemsize
        self._table_there[:size].copy_(self._table[:size], non_blocking=True)
        arguments = (self._table_there, self._masks_there, logits, self._vocab_size)
        self._launch("adjust", len(logits) * _BLOCKS, _THREADS, arguments)

    def _count(self, tree: Tree, picks: Picks) -> None:
        """Within a reply only the end of the text changes, and only that is counted again."""
        params, in_reply = picks.params, self._entries["in_reply"]
        text = picks.text if params.penalises else []
        prompt, kept = max(0, len(text) - picks.position), shared_prefix(self._counted, text)
        counted_for = prompt, params.repetition_penalty != 1, params.logit_bias
        fresh, self._counted_for = kept < prompt or counted_for != self._counted_for, None  # In case of an interrupt.
        if fresh:
            self._places, self._counted, kept = {}, text[:prompt], prompt
            if params.repetition_penalty != 1:
                self._entries["in_prompt"][self._places_of(set(self._counted))] = 1
            for token, bias in params.logit_bias:
                if token < self._vocab_size:
                    self._entries["bias"][self._place(token)] = bias
        for place in self._places_of(self._counted[kept:]):
            in_reply[place] -= 1
        for place in self._places_of(text[kept:]):
            in_reply[place] += 1
        for token in tree.tokens if params.penalises else ():
            self._place(token)
        self._counted[kept:], self._counted_for = text[kept:], counted_for

    def _places_of(self, tokens: Iterable[int]) -> list[int]:
        """A picture's rows have none."""
        return [self._place(token) for token in tokens if token >= 0]

    def _place(self, token: int) -> int:
        if token not in self._places:
            self._entries[len(self._places)] = token, 0, 0, 0
        return self._places.setdefault(token, len(self._places))

    def _send_masks(self, tree: Tree, picks: Picks) -> int:
        """Gives the words in a row's mask, or 0 if there are no masks."""
        text, params, position, first = picks
        if params.constraint is None:
            return 0
        reply, nodes = text[max(0, len(text) - position) :], range(first, len(tree.tokens))
        masks = self._masks[: len(nodes)]
        for node, row in zip(nodes, masks.numpy().view(np.uint32), strict=True):
            if (allowed := params.allowed(reply + tree.path(node), self._vocab_size)) is None:
                row[:] = 2**32 - 1
            else:
                row[: len(allowed)], row[len(allowed) :] = allowed, 0
        self._masks_there[: len(nodes)].copy_(masks, non_blocking=True)
        return masks.shape[1]
