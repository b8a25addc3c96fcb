"""A checkpoint of random weights that exists only in memory, and takes little of that."""

import functools
import math
import zlib
from dataclasses import dataclass
from typing import Any, cast

import gguf
import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.architecture import weight_shapes
from draftlight.checkpoint.protocol import Architecture, Checkpoint, Weight
from draftlight.measure.synthetic.shapes import ModelShape

SPREAD = 0.02
# The `gguf` library cannot write these kinds. Random bytes are valid blocks, given sane float16 factors at these
# places: {byte: the factor that gives weights of about `SPREAD` around zero}.
_FACTORS = {"Q4_K": {0: 8e-5, 2: 6e-4}, "Q5_K": {0: 4e-5, 2: 6.2e-4}, "Q6_K": {208: 1.5e-5}}


class _Pool:
    """Blocks that every matrix cycles through. Their number is a prime above any matrix's rows, so no two are equal."""

    def __init__(self, kind: str, rows: int) -> None:
        self.kind, rng = kind, np.random.default_rng(0)
        count = next(n for n in range(rows + 1, 2 * rows + 3) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        self._how = gguf.GGMLQuantizationType[kind]
        size, width = gguf.GGML_QUANT_SIZES[self._how]
        self.block_size = max(size, 32)
        if kind in _FACTORS:
            self.blocks = rng.integers(0, 256, (count, width), np.uint8)
            for place, factor in _FACTORS[kind].items():
                self.blocks[:, place : place + 2] = np.array([factor], "<f2").view(np.uint8)
        else:
            self.blocks = gguf.quantize(SPREAD * rng.standard_normal((count, 32), np.float32), self._how).view(np.uint8)

    @functools.cached_property
    def floats(self) -> NDArray[np.float32]:
        return np.asarray(gguf.dequantize(self.blocks, self._how), np.float32)


@dataclass(frozen=True)
class _RandomWeight:
    shape: tuple[int, ...]
    pool: _Pool
    offset: int

    @property
    def kind(self) -> str:
        return self.pool.kind if len(self.shape) == 2 else "F32"

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.blocks(0, 1).nbytes

    def floats(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        if len(self.shape) == 1:
            return np.random.default_rng(self.offset).uniform(0.5, 1.5, self.shape).astype(np.float32)[start:stop]
        return self._rows(self.pool.floats, start, stop)

    def blocks(self, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        if len(self.shape) == 1:
            return self.floats(start, stop)[:, None].view(np.uint8)
        return self._rows(self.pool.blocks, start, stop)

    def _rows(self, source: NDArray[Any], start: int, stop: int | None) -> NDArray[Any]:
        rows, blocks = len(range(self.shape[0])[start:stop]), self.shape[1] // self.pool.block_size
        first = (self.offset + start * blocks) % len(source)
        laps, rest = divmod(max(0, first + rows * blocks - len(source)), len(source))
        return np.concatenate([source[first : first + rows * blocks], *[source] * laps, source[:rest]]).reshape(
            rows, -1
        )


class _RandomCheckpoint:
    is_gguf = True  # Like a GGUF file, it is read a tensor at a time.

    def __init__(self, shape: ModelShape, kind: str) -> None:
        self.name, self._config = f"{shape.label} (synthetic)", dict(shape.config)
        self.max_context = self._config["max_position_embeddings"]
        self._architecture = _architecture(self._config)
        shapes = weight_shapes(self._architecture)
        pool = _Pool(kind, max(size[0] for size in shapes.values()))
        self._weights = {name: _RandomWeight(size, pool, zlib.crc32(name.encode())) for name, size in shapes.items()}

    def config(self) -> Any:
        import transformers

        return transformers.AutoConfig.for_model(**self._config)

    def architecture(self) -> Architecture:
        return self._architecture

    def weight(self, name: str) -> Weight:
        return self._weights[name]

    def weight_names(self) -> list[str]:
        return list(self._weights)


def _architecture(config: dict[str, Any]) -> Architecture:
    """With transformers' defaults for what a shape leaves out."""
    size = config["head_dim"]
    return Architecture(
        layers=config["num_hidden_layers"],
        hidden_size=config["hidden_size"],
        feed_forward_size=config["intermediate_size"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_size=size,
        vocab_size=config["vocab_size"],
        norm_epsilon=1e-6,
        rotary_frequencies=tuple(10_000 ** (-pair / size) for pair in range(0, size, 2)),
        qkv_bias=config["model_type"] == "qwen2",
        qk_norm=config["model_type"] == "qwen3",
        tied_head=config["tie_word_embeddings"],
        sliding_window=config.get("sliding_window"),
    )


def random_checkpoint(shape: ModelShape, kind: str) -> Checkpoint:
    """It has what a runner reads, and no files or tokenizer."""
    return cast(Checkpoint, _RandomCheckpoint(shape, kind))
