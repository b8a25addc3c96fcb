"""A model's weights on the device, with the projections that share an input fused."""

from dataclasses import dataclass

import torch
from torch import Tensor

from draftlight.checkpoint.protocol import Architecture, Checkpoint
from draftlight.runners.cuda.matrices import Matrix, Projection
from draftlight.runners.cuda.memory import matrix_names
from draftlight.runners.cuda.repack import load_projection
from draftlight.runners.protocol import RunnerOptions
from draftlight.system.errors import check_cancel
from draftlight.trace.events import Progress

_EMBEDDING = "model.embed_tokens.weight"


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Vectors are float32."""

    attention_norm: Tensor
    qkv: Projection
    qkv_bias: Tensor | None
    qk_norm: Tensor | None  # [heads + kv_heads, head_size]
    attention_out: Projection
    feed_forward_norm: Tensor
    gate_up: Projection
    down: Projection


@dataclass(frozen=True, kw_only=True)
class Weights:
    architecture: Architecture
    device: torch.device
    dtype: torch.dtype
    """Of the cache, of dense matrices, and of what goes into a product. Sums are float32."""
    embedding: Matrix
    """In RAM."""
    layers: list[Layer]
    final_norm: Tensor
    head: Projection

    def matrices(self) -> list[Matrix]:
        """What a pass reads."""
        projections = [(*layer.qkv, *layer.attention_out, *layer.gate_up, *layer.down) for layer in self.layers]
        return [matrix for projection in (*projections, self.head) for matrix in projection]


def load_weights(
    checkpoint: Checkpoint, options: RunnerOptions, device: torch.device, dtype: torch.dtype, eight_bits: bool
) -> Weights:
    shape, done = checkpoint.architecture(), 0
    names = matrix_names(shape)
    total = sum(rows * columns for rows, columns in (checkpoint.weight(name).shape for name in [*names, _EMBEDDING]))

    def step(count: int) -> None:
        nonlocal done
        done += count
        check_cancel(options.cancel)
        # In 1,024s, since front ends hold a count in 32 bits.
        options.progress(Progress("load", f"Loading {checkpoint.name}", done >> 10, total >> 10))

    def fuse(*names: str) -> Projection:
        return load_projection([checkpoint.weight(name) for name in names], eight_bits, device, dtype, step)

    def vector(*names: str) -> Tensor:
        return torch.cat([torch.tensor(checkpoint.weight(name).floats()) for name in names]).to(device)

    def layer(index: int) -> Layer:
        own = f"model.layers.{index}"
        attention, mlp = f"{own}.self_attn", f"{own}.mlp"
        qk_norm = None
        if shape.qk_norm:
            query, key = vector(f"{attention}.q_norm.weight"), vector(f"{attention}.k_norm.weight")
            qk_norm = torch.stack([query] * shape.heads + [key] * shape.kv_heads)
        return Layer(
            attention_norm=vector(f"{own}.input_layernorm.weight"),
            qkv=fuse(*(f"{attention}.{part}_proj.weight" for part in "qkv")),
            qkv_bias=vector(*(f"{attention}.{part}_proj.bias" for part in "qkv")) if shape.qkv_bias else None,
            qk_norm=qk_norm,
            attention_out=fuse(f"{attention}.o_proj.weight"),
            feed_forward_norm=vector(f"{own}.post_attention_layernorm.weight"),
            gate_up=fuse(f"{mlp}.gate_proj.weight", f"{mlp}.up_proj.weight"),
            down=fuse(f"{mlp}.down_proj.weight"),
        )

    return Weights(
        architecture=shape,
        device=device,
        dtype=dtype,
        layers=[layer(index) for index in range(shape.layers)],
        final_norm=vector("model.norm.weight"),
        head=fuse(names[-1]),
        embedding=load_projection([checkpoint.weight(_EMBEDDING)], False, torch.device("cpu"), dtype, step)[0],
    )
