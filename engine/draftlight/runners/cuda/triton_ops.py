"""The steps of a pass as Triton kernels: ten launches a layer. Dense products stay with cuBLAS."""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from draftlight.checkpoint.protocol import Architecture
from draftlight.runners.cuda import kernels
from draftlight.runners.cuda.matrices import Packed, Projection
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.network import Attention, Cache
from draftlight.runners.cuda.tiling import Tiling
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.runners.cuda.weights import Layer

ATTENTION_PARTS = 16
_OPTIONS: dict[str, int] = {"enable_fp_fusion": True}  # Triton 3.9 warns unless it is told.


class TritonOperations:
    name = "Triton kernels"

    def __init__(self, shape: Architecture, dtype: torch.dtype, tiling: Tiling, multiprocessors: int) -> None:
        self._shape, self._dtype, self._tiling = shape, dtype, tiling
        self._programs = tiling.programs * multiprocessors
        self._torch = TorchOperations(shape, dtype)

    def spans(self, positions: int) -> list[int]:
        return [positions]

    def project(self, inputs: Tensor, projection: Projection) -> Tensor:
        packed = [matrix for matrix in projection if isinstance(matrix, Packed)]
        if len(packed) < len(projection):
            return self._torch.project(inputs, projection)
        tiles, parts = packed[0].low.shape[1], 1
        if len(inputs) <= WIDTHS[-1]:  # A prompt has tokens enough to fill the GPU.
            wanted = cdiv(self._programs, cdiv(max(map(len, packed)), self._tiling.rows))
            parts = cdiv(tiles, cdiv(tiles, min(wanted, kernels.MOST_PARTS.value)))
        out = inputs.new_empty((parts, len(inputs), sum(map(len, packed))), dtype=torch.float32)
        self._multiply(out, inputs, packed)
        return out

    def project_into(self, out: Tensor, inputs: Tensor, projection: Projection) -> None:
        packed = [matrix for matrix in projection if isinstance(matrix, Packed)]
        if len(packed) < len(projection):
            self._torch.project_into(out, inputs, projection)
        else:
            self._multiply(out[None], inputs, packed)

    def _multiply(self, out: Tensor, inputs: Tensor, matrices: list[Packed]) -> None:
        (parts, count, outputs), tiling, column = out.shape, self._tiling, 0
        tokens = _block(count)
        for matrix in matrices:
            layout = matrix.layout
            # Two programs should fit in the 99 KB of shared memory that a consumer card has.
            stages = 2 if tokens > 16 else max(2, tiling.stages - (layout.bits == 6))
            kernels.packed_product[cdiv(count, tokens), cdiv(len(matrix), tiling.rows), parts](
                inputs,
                *(plane if plane.numel() else None for plane in matrix.planes),
                out[..., column:],
                count,
                len(matrix),
                matrix.columns,
                cdiv(matrix.low.shape[1], parts),
                outputs,
                count * outputs,
                BITS=layout.bits,
                ZERO=layout.zero,
                GROUP=layout.group,
                FACTORS=layout.tile_factors,
                ROWS=tiling.rows,
                TOKENS=tokens,
                num_warps=tiling.warps,
                num_stages=stages,
                **_OPTIONS,
            )
            column += len(matrix)

    def add_norm(self, stream: Tensor, product: Tensor | None, weight: Tensor) -> Tensor:
        (count, size), out = stream.shape, torch.empty_like(stream, dtype=self._dtype)
        source, parts = (stream, 0) if product is None else (product, len(product))
        block = next_power_of_2(size)
        kernels.add_norm[(count,)](
            stream,
            source,
            weight,
            out,
            parts,
            count * size,
            self._shape.norm_epsilon,
            SIZE=size,
            BLOCK=block,
            num_warps=min(16, max(1, block // 256)),
            **_OPTIONS,
        )
        return out

    def swiglu(self, product: Tensor) -> Tensor:
        parts, count, both = product.shape
        out = product.new_empty((count, both // 2), dtype=self._dtype)
        kernels.swiglu[count, cdiv(both // 2, 512)](
            product, out, parts, count * both, SIZE=both // 2, BLOCK=512, **_OPTIONS
        )
        return out

    def attention(self, cache: Cache, start: Tensor, count: int, span: int) -> Attention:
        shape, size = self._shape, self._shape.head_size
        sizes = {"SIZE": size, "BLOCK": max(16, next_power_of_2(size))} | _OPTIONS
        heads = {"HEADS": shape.heads, "KV_HEADS": shape.kv_heads}
        asking = count * shape.heads // shape.kv_heads
        parts, rows = ATTENTION_PARTS if count <= WIDTHS[-1] else 1, _block(asking)
        window = min(shape.sliding_window or cache.positions, cache.positions)

        def attend(qkv: Tensor, layer: Layer, stored: Tensor) -> Tensor:
            queries = stored.new_empty((count, shape.heads * size))
            sums = qkv.new_empty((count * shape.heads, parts, size))
            statistics = qkv.new_empty((count * shape.heads, parts, 2))  # The best score, and the sum of shares.
            out = torch.empty_like(queries)
            kernels.rotate_and_store[count, shape.heads + 2 * shape.kv_heads](
                *(qkv, layer.qkv_bias, layer.qk_norm, cache.rotary, start, queries, stored),
                *(len(qkv), count * qkv.shape[2], cache.positions, shape.norm_epsilon),
                **heads | sizes,
                num_warps=1,
            )
            kernels.attend_part[cdiv(asking, rows), shape.kv_heads, parts](
                *(queries, stored, start, sums, statistics, count, cache.positions, window, size**-0.5),
                **heads | sizes,
                ROWS=rows,
                KEYS=64 if size <= 128 else 32,
                num_stages=2,
            )
            kernels.join_parts[(count * shape.heads,)](sums, statistics, out, PARTS=parts, **sizes)
            return out

        return attend


def _block(count: int) -> int:
    """Tensor cores take 16 rows at the price of one."""
    return min(64, max(16, int(next_power_of_2(count))))
