"""What the CUDA runner will take of a GPU's memory, known before torch is imported."""

from dataclasses import dataclass

from draftlight.checkpoint.protocol import Architecture, Checkpoint

TILE = 256
"""Packed rows are padded to a multiple of this many weights."""
WIDTHS = (1, 4, 8, 16, 32, 64)
"""The token counts that have graphs. A pass is padded to the next, so the cache has spare positions."""
WORKSPACE = 450_000_000
"""Bytes for one model's activations, logits and graphs."""
CUDA_CONTEXT = 400_000_000
"""Bytes that CUDA takes from a GPU once a process uses it. Not part of `Budget.total`."""
DRAFT_ROOM = 0.15
"""A target keeps 16 bits only if this share of its size stays free for a draft."""

FLOAT_KINDS = ("F32", "F16", "BF16")
_BITS = {"F16": 16, "Q8_0": 8.5, "Q4_0": 4.5, "Q4_K": 4.625, "Q5_K": 5.625, "Q6_K": 6.625}


@dataclass(frozen=True, kw_only=True)
class Budget:
    weights: int
    cache: int
    eight_bits: bool
    """Float matrices are rounded to 8 bits."""

    @property
    def total(self) -> int:
        return self.weights + self.cache + WORKSPACE


def held_as(kind: str, eight_bits: bool) -> str:
    """How a matrix that is stored as `kind` is held. `F16` stands for either 16-bit float."""
    if kind in FLOAT_KINDS:
        return "Q8_0" if eight_bits else "F16"
    return kind if kind in _BITS else "Q8_0"


def matrix_names(architecture: Architecture) -> list[str]:
    """The matrices on the GPU. The embedding stays in RAM, since a pass reads only a few of its rows."""
    parts = [f"self_attn.{part}" for part in "qkvo"] + [f"mlp.{part}" for part in ("gate", "up", "down")]
    names = [f"model.layers.{layer}.{part}_proj.weight" for layer in range(architecture.layers) for part in parts]
    return [*names, "model.embed_tokens.weight" if architecture.tied_head else "lm_head.weight"]


def cache_bytes_per_token(architecture: Architecture) -> int:
    return 2 * 2 * architecture.layers * architecture.kv_heads * architecture.head_size


def budget(checkpoint: Checkpoint, context: int, eight_bits: bool) -> Budget:
    architecture, bits, rounded = checkpoint.architecture(), 0.0, False
    for weight in map(checkpoint.weight, matrix_names(architecture)):
        kind, (rows, columns) = held_as(weight.kind, eight_bits), weight.shape
        bits += _BITS[kind] * rows * (columns if kind == "F16" else -(-columns // TILE) * TILE)
        rounded |= eight_bits and weight.kind in FLOAT_KINDS
    cache = cache_bytes_per_token(architecture) * (context + WIDTHS[-1])
    return Budget(weights=int(bits / 8), cache=cache, eight_bits=rounded)


def choose_budget(checkpoint: Checkpoint, context: int, free: int, drafting: bool = False) -> Budget:
    """What the runner picks with so many bytes free. The result may still be too big.

    A draft takes 8 bits, which halves the cost of a guess and cannot change the text.
    """
    exact = budget(checkpoint, context, eight_bits=False)
    if not drafting and exact.total + DRAFT_ROOM * exact.weights <= free:
        return exact
    return budget(checkpoint, context, eight_bits=True)
