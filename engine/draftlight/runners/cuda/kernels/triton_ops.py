"""Launches the Triton kernels: six a layer."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, knobs, next_power_of_2
from triton.runtime.cache import FileCacheManager

from draftlight.runners.cuda.kernels import triton_kernels as kernels
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.network import Attend, AttentionLayer
from draftlight.runners.cuda.request import Branching
from draftlight.system.compiled_code import is_intact, seal
from draftlight.trace.settings import MAX_DRAFT

ATTENTION_PARTS = 16


class SealedCache(FileCacheManager):  # type: ignore[misc]
    """Triton's own cache would run a damaged kernel or launcher. This one has it compiled again."""

    def has_file(self, filename: str) -> bool:
        return is_intact(Path(self.cache_dir, filename))

    def get_group(self, filename: str) -> dict[str, str] | None:
        group: dict[str, str] | None = super().get_group(filename)
        return group if group and all(is_intact(Path(path)) for path in group.values()) else None

    def put(self, *arguments: Any, **options: Any) -> str:
        path: str = super().put(*arguments, **options)
        seal(Path(path))
        return path


class TritonOperations:
    name = "Triton steps"

    def __init__(self, epsilon: float, dtype: torch.dtype, overlap: bool = False) -> None:
        """`overlap` needs compute capability 9.0."""
        knobs.cache.manager_class = knobs.cache.manager_class or SealedCache
        self._epsilon, self._dtype = epsilon, dtype
        # Triton 3.9 warns unless it is told about fusion.
        self._options = {"enable_fp_fusion": True, "OVERLAP": overlap} | ({"launch_pdl": True} if overlap else {})

    def spans(self, positions: int) -> list[int]:
        return [positions]

    def add_norm(self, stream: Tensor, product: Tensor | None, weight: Tensor) -> Tensor:
        (count, size), out = stream.shape, torch.empty_like(stream, dtype=self._dtype)
        block = next_power_of_2(size)
        options = {"SIZE": size, "BLOCK": block, "num_warps": min(16, max(1, block // 256))} | self._options
        kernels.add_norm[(count,)](stream, product, weight, out, self._epsilon, **options)
        return out

    def swiglu(self, product: Tensor) -> Tensor:
        count, size = len(product), product.shape[1] // 2
        out = product.new_empty((count, size), dtype=self._dtype)
        kernels.swiglu[count, cdiv(size, 512)](product, out, SIZE=size, BLOCK=512, **self._options)
        return out

    def attention(self, start: Tensor, count: int, span: int, tree: Branching | None = None) -> Attend:
        # One block size for every width: another size takes other instructions, which round differently.
        parts, rows = (ATTENTION_PARTS, 16) if count <= WIDTHS[-1] else (1, 64)
        base, lags, detours = tree or (None, None, None)

        def attend(qkv: Tensor, layer: AttentionLayer) -> Tensor:
            shape, size, positions = layer.attention, layer.attention.head_size, len(layer.rotary)
            sizes = {"SIZE": size, "BLOCK": max(16, next_power_of_2(size))} | self._options
            heads = {"HEADS": shape.heads, "KV_HEADS": shape.kv_heads}
            queries = layer.cache.new_empty((count, shape.heads * size))
            sums = qkv.new_empty((count * shape.heads, parts, size))
            statistics = qkv.new_empty((count * shape.heads, parts, 2))  # The best score, and the sum of shares.
            out, window = torch.empty_like(queries), min(shape.window or positions, positions)
            kernels.rotate_and_store[count, shape.heads + 2 * shape.kv_heads](
                *(qkv, layer.bias, layer.norm, layer.rotary, start, lags),
                *(queries, layer.cache, positions, self._epsilon),
                **heads | sizes,
                num_warps=1,
            )
            group = shape.heads // shape.kv_heads
            tokens = cdiv(rows + group - math.gcd(rows, group), group)  # The most that a query block has rows of.
            kernels.attend_part[cdiv(count * group, rows), shape.kv_heads, parts + (2 * tokens if tree else 0)](
                *(queries, layer.cache, start, base, lags, detours),
                *(sums, statistics, count, positions, window, size**-0.5),
                **heads | sizes,
                ROWS=rows,
                KEYS=64 if size <= 128 else 32,
                TOKENS=tokens,
                DEPTHS=MAX_DRAFT,
                num_stages=2,
            )
            kernels.join_parts[(count * shape.heads,)](sums, statistics, out, PARTS=parts, **sizes)
            return out

        return attend
