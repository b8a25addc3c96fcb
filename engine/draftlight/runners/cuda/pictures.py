"""What pictures change in a pass: some of its first rows, and with M-RoPE the table of rotations. No kernel knows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from draftlight.checkpoint.description import Description, Matrix
from draftlight.runners.cuda.layers import Layers
from draftlight.vision.spans import PictureSpan, PictureToken, rotary_positions, spans_in


def sees_ahead(token: int) -> bool:
    return isinstance(token, PictureToken) and token.span.both_ways


def last_pass_start(tokens: Sequence[int], chunk: int) -> int:
    """The earliest place from which one pass can reach the end of these tokens."""
    start = max(len(tokens) - chunk, 0)
    for at, span in spans_in(tokens, start):
        if span.both_ways:
            start = at + span.length if at + span.length < len(tokens) else at
    return start


class PictureRows:
    """Those among the tokens of one pass, on the device."""

    def __init__(self, tokens: Sequence[int], description: Description, device: torch.device) -> None:
        per_layer = description.per_layer_embeddings
        self.ids = [token if token >= 0 else per_layer.picture_id if per_layer else 0 for token in tokens]
        """What to look up in the tables."""
        self._per_layer_table, self._rows = per_layer and per_layer.table, list[tuple[int, Tensor]]()
        for at, span in spans_in(tokens):
            # The pass multiplies all rows by the scale. They stay float32, like the residual.
            rows = span.embeddings()[max(-at, 0) : len(tokens) - at] / description.embedding_scale
            self._rows.append((max(at, 0), torch.from_numpy(rows).to(device)))

    def overlay(self, table: Matrix, looked_up: Tensor) -> Tensor:
        """In place. Any table but the layers' own is an embedding: the model's, or its trained drafter's."""
        for at, rows in () if table == self._per_layer_table else self._rows:
            looked_up[at : at + len(rows)] = rows
        return looked_up


class Positions:
    """Keeps M-RoPE's tables, which go by slot, in step with the text. They stay where the graphs read them."""

    def __init__(self) -> None:
        self._grids: set[tuple[int, tuple[int, int] | None]] | None = set()
        """What the tables were written for. None after an interrupted write."""

    def place(self, spans: Sequence[tuple[int, PictureSpan]], layers: Layers) -> None:
        before, grids = self._grids, {(at, span.grid) for at, span in spans}
        if grids == before:
            return
        first, self._grids = 0 if before is None else min(at for at, _ in before ^ grids), None
        for rotary, table in {one.attention.rotary: one.rotary for one in layers.attentions.values()}.items():
            if rotary.axes:
                table[first:].copy_(torch.from_numpy(rotary.table(rotary_positions(spans, len(table))[first:])))
        self._grids = grids
