"""The table of steps that makes up a model's pass, and the buffers between the steps."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.protocol import Architecture, Checkpoint
from draftlight.runners.cpu import layout
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import BLOCK, FORMATS, PANEL, STEP_FIELDS, Embed, Heads, Multiply, Quantise, Tiling
from draftlight.runners.cpu.weights import EMBEDDING, HEAD, PROJECTIONS, Matrix, Weights

_BYTES_A_TASK = 2**15


class Plan:
    def __init__(
        self, checkpoint: Checkpoint, shape: Architecture, weights: Weights, tiling: Tiling, chunk: int
    ) -> None:
        self._checkpoint, self._shape, self._weights, self._chunk = checkpoint, shape, weights, chunk
        self._held: list[NDArray[Any]] = []
        """The steps hold only addresses."""
        self._steps: list[tuple[int, ...]] = []
        self.width = round_up(shape.head_size, tiling.span)
        head, embedding = weights.matrices[HEAD], weights.matrices[EMBEDDING]
        self.logits_stride = head.panels * PANEL

        # Strides are a line longer than they need be, so that the tokens of a tile do not share cache sets.
        queries, keys, _, output, gate, _, _ = self._layer(0)
        self._hidden, self._queries, self._inner = (m.panels * PANEL for m in (output, queries, gate))
        self._keys = keys.panels * PANEL
        self._x = self._floats(self._hidden)
        self._qkv = self._floats(self._queries + 2 * self._keys)
        self._attended = self._floats(self._queries)
        self._gate_up = self._floats(2 * self._inner)
        self._rotated = self._floats((shape.heads + shape.kv_heads) * (self.width + PANEL))[0]
        self._no_bias = self._hold(aligned(self._queries + 2 * self._keys))
        blocks = max(self._hidden, self._queries, self._inner) // BLOCK
        self._cells = self._hold(aligned((chunk + tiling.product_rows) * blocks * tiling.cell_bytes, np.uint8))
        self._to_cells = (self._cells, weights.mixed)
        self._epsilon = int(np.float32(shape.norm_epsilon).view(np.uint32))

        source = weights.address(embedding)
        self._add(
            layout.EMBED, Embed(source, FORMATS.index(embedding.format), embedding.units, *self._x, weights.mixed)
        )
        for layer in range(shape.layers):
            self._add_layer(layer)
        self._normalise("model.norm.weight", final=1)
        self._multiply([head], self._hidden, (0, self.logits_stride), final=1)
        self.steps = np.array(self._steps, np.int64)
        self.steps_without_logits = self.steps[: np.flatnonzero(self.steps[:, 0] == layout.ROTATE)[-1] + 1]

    def _layer(self, layer: int) -> list[Matrix]:
        return [self._weights.matrices[f"model.layers.{layer}.{name}.weight"] for name in PROJECTIONS]

    def _add_layer(self, layer: int) -> None:
        prefix = f"model.layers.{layer}."
        queries, keys, values, output, gate, up, down = self._layer(layer)
        self._normalise(prefix + "input_layernorm.weight")
        self._multiply([queries, keys, values], self._hidden, self._qkv)
        heads = self._heads(layer, prefix + "self_attn.")
        self._add(layout.ROTATE, heads)
        self._add(layout.ATTEND, heads)
        self._add(layout.QUANTISE, Quantise(*self._attended, self._queries // BLOCK, *self._to_cells))
        self._multiply([output], self._queries, self._x, add=1)
        self._normalise(prefix + "post_attention_layernorm.weight")
        self._multiply([gate, up], self._hidden, self._gate_up)
        up_at = self._gate_up[0] + 4 * self._inner
        self._add(layout.QUANTISE, Quantise(*self._gate_up, self._inner // BLOCK, *self._to_cells, up=up_at))
        self._multiply([down], self._inner, self._x, add=1)

    def _heads(self, layer: int, prefix: str) -> Heads:
        shape = self._shape
        sizes = {"q_proj.bias": self._queries, "k_proj.bias": self._keys, "v_proj.bias": self._keys}
        query_norm, key_norm = (
            self._vectors({f"{prefix}{name}_norm.weight": self.width}) if shape.qk_norm else 0 for name in "qk"
        )
        return Heads(
            layer=layer,
            kv_heads=shape.kv_heads,
            group=shape.heads // shape.kv_heads,
            size=shape.head_size,
            width=self.width,
            window=shape.sliding_window or 2**31,
            qkv=self._qkv[0],
            stride=self._qkv[1],
            keys_at=self._queries,
            values_at=self._queries + self._keys,
            bias=self._vectors({prefix + name: n for name, n in sizes.items()}) if shape.qkv_bias else self._no_bias,
            query_norm=query_norm,
            key_norm=key_norm,
            epsilon=self._epsilon,
            rotated=self._rotated,
            out=self._attended[0],
            out_stride=self._attended[1],
        )

    def _normalise(self, name: str, final: int = 0) -> None:
        norm, size = self._vectors({name: self._hidden}), self._shape.hidden_size
        step = Quantise(*self._x, self._hidden // BLOCK, *self._to_cells, norm, size, self._epsilon, final=final)
        self._add(layout.QUANTISE, step)

    def _multiply(
        self, matrices: list[Matrix], inputs: int, out: tuple[int, int], add: int = 0, final: int = 0
    ) -> None:
        """Matrices of the same inputs, whose outputs lie side by side. Neighbours of one format make one step."""
        fused = matrices[:1]
        for matrix in matrices[1:]:
            if matrix.format is fused[-1].format:
                fused[-1] = replace(fused[-1], rows=PANEL * (fused[-1].panels + matrix.panels))
            else:
                fused.append(matrix)
        at, stride = out
        for matrix in fused:
            source = (self._weights.address(matrix), FORMATS.index(matrix.format), matrix.units, matrix.panels)
            share = max(_BYTES_A_TASK // matrix.panel_bytes, 1)
            self._add(layout.MULTIPLY, Multiply(*source, share, self._cells, inputs // BLOCK, at, stride, add, final))
            at += 4 * PANEL * matrix.panels

    def _add(self, kind: int, record: tuple[int, ...]) -> None:
        self._steps.append((kind, *record) + (0,) * (STEP_FIELDS - 1 - len(record)))

    def _hold(self, array: NDArray[Any]) -> int:
        self._held.append(array)
        return address(array)

    def _floats(self, width: int) -> tuple[int, int]:
        """The address and the stride of a buffer with a row for each token."""
        return self._hold(aligned(self._chunk * (width + PANEL))), width + PANEL

    def _vectors(self, sizes: dict[str, int]) -> int:
        """Small tensors one after the other, each filled up with zeros to its size."""
        joined, at = aligned(sum(sizes.values())), 0
        for name, size in sizes.items():
            vector = self._checkpoint.weight(name).floats()
            joined[at : at + len(vector)] = vector
            at += size
        return self._hold(joined)
