"""The steps of a pass in plain torch: the path without Triton, and what the kernels are checked against."""

# Torch leaves `Tensor.unflatten` without types.
# mypy: disable-error-code="no-untyped-call, no-any-return"

import math

import torch
from torch import Tensor
from torch.nn import functional

from draftlight.checkpoint.protocol import Architecture
from draftlight.runners.cuda.matrices import Dense, Projection
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.network import Attention, Cache
from draftlight.runners.cuda.weights import Layer

SMALLEST_SPAN = 1024
UNPACKED_AT_ONCE = 2**24


class TorchOperations:
    name = "torch operations"

    def __init__(self, shape: Architecture, dtype: torch.dtype) -> None:
        self._shape, self._dtype = shape, dtype

    def spans(self, positions: int) -> list[int]:
        doublings = (SMALLEST_SPAN << step for step in range(positions.bit_length()))
        return [*(span for span in doublings if span + WIDTHS[-1] < positions), positions]

    def project(self, inputs: Tensor, projection: Projection) -> Tensor:
        pieces = []
        for matrix in projection:
            stride = len(matrix) if isinstance(matrix, Dense) else max(8, UNPACKED_AT_ONCE // matrix.columns // 8 * 8)
            for row in range(0, len(matrix), stride):
                pieces.append(_product(inputs, matrix.floats(slice(row, row + stride), self._dtype).T))
        return (pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1))[None]

    def project_into(self, out: Tensor, inputs: Tensor, projection: Projection) -> None:
        out.copy_(self.project(inputs, projection)[0])

    def add_norm(self, stream: Tensor, product: Tensor | None, weight: Tensor) -> Tensor:
        if product is not None:
            stream += product[0]
        return functional.rms_norm(stream, weight.shape, weight, self._shape.norm_epsilon).to(self._dtype)

    def swiglu(self, product: Tensor) -> Tensor:
        gate, up = product[0].chunk(2, 1)
        largest = torch.finfo(self._dtype).max
        return (functional.silu(gate) * up).clamp(-largest, largest).to(self._dtype)

    def attention(self, cache: Cache, start: Tensor, count: int, span: int) -> Attention:
        shape, size = self._shape, self._shape.head_size
        positions = start + torch.arange(count, device=start.device)
        cosine, sine = cache.rotary.index_select(0, positions)[:, None].unbind(2)
        cosine, sine = torch.cat([cosine, cosine], 2), torch.cat([-sine, sine], 2)  # [tokens, 1, head_size]
        earlier = torch.arange(span, device=start.device)
        unseen = earlier > positions[:, None]
        if shape.sliding_window:
            unseen |= earlier <= positions[:, None] - shape.sliding_window
        mask = torch.zeros(count, span, dtype=self._dtype, device=start.device).masked_fill_(unseen, -math.inf)

        def attend(qkv: Tensor, layer: Layer, stored: Tensor) -> Tensor:
            heads = (qkv[0] if layer.qkv_bias is None else qkv[0] + layer.qkv_bias).view(count, -1, size)
            turned = heads[:, : shape.heads + shape.kv_heads]
            if layer.qk_norm is not None:
                turned = functional.rms_norm(turned, (size,), None, shape.norm_epsilon) * layer.qk_norm
            turned = torch.addcmul(turned * cosine, turned.roll(size // 2, 2), sine).to(self._dtype)
            stored[0].index_copy_(1, positions, turned[:, shape.heads :].transpose(0, 1))
            stored[1].index_copy_(1, positions, heads[:, -shape.kv_heads :].to(self._dtype).transpose(0, 1))
            queries = turned[:, : shape.heads].transpose(0, 1).contiguous().unflatten(0, (shape.kv_heads, -1))
            mixed = _attend(queries, stored[0, :, :span], stored[1, :, :span], mask)
            return mixed.permute(2, 0, 1, 3).reshape(count, -1)

        return attend


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Queries are [kv_heads, group, tokens, head_size], and so is the result."""
    _, group, count, size = queries.shape
    if count > WIDTHS[-1]:
        keys, values = (part[:, None].expand(-1, group, -1, -1) for part in (keys, values))
        return functional.scaled_dot_product_attention(queries, keys, values, mask)
    # The fused kernel spreads only queries over the GPU, so with few tokens it would leave most of it idle.
    scores = _product(queries.flatten(1, 2), keys.mT).unflatten(1, (group, count))
    shares = torch.add(mask, scores, alpha=size**-0.5).softmax(3).to(values.dtype)
    return torch.bmm(shares.flatten(1, 2), values).unflatten(1, (group, count))


def _product(left: Tensor, right: Tensor) -> Tensor:
    """As float32: in bfloat16 the logits would come in steps of an eighth, and float16 can overflow."""
    if left.is_cuda and left.dtype != torch.float32:
        return (torch.mm if left.ndim == 2 else torch.bmm)(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()
