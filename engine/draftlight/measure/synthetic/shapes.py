"""The sizes of real models, as values of a transformers config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from draftlight.checkpoint.random_model import RandomCheckpoint, llama_config


@dataclass(frozen=True)
class ModelShape:
    label: str
    config: Mapping[str, Any]

    def checkpoint(self, kind: str) -> RandomCheckpoint:
        return RandomCheckpoint(f"{self.label} (synthetic)", self.config, kind)


@dataclass(frozen=True)
class PairShape:
    target: ModelShape
    draft: ModelShape
    target_kind: str = "Q8_0"
    draft_kind: str = "Q8_0"
    context: int = 4096
    prompt_tokens: int = 1024
    reply_tokens: int = 128


def shape(label: str, *sizes: int, **more: Any) -> ModelShape:
    """The sizes are those of `llama_config`."""
    return ModelShape(label, llama_config(*sizes, **more))


_8B = shape("Llama 3.1 8B", 32, 4096, 14336, 32, 8, 128256)
_1B = shape("Llama 3.2 1B", 16, 2048, 8192, 32, 8, 128256, tie_word_embeddings=True)
PAIRS = {
    "8b": PairShape(_8B, _1B),
    "8b-q4": PairShape(_8B, _1B, target_kind="Q4_K"),
    "8b-bf16": PairShape(_8B, _1B, target_kind="BF16", draft_kind="BF16"),
    "1.7b": PairShape(
        shape("SmolLM2 1.7B", 24, 2048, 8192, 32, 32, 49152, tie_word_embeddings=True),
        shape("SmolLM2 135M", 30, 576, 1536, 9, 3, 49152, tie_word_embeddings=True),
    ),
    "tiny": PairShape(
        shape("tiny", 2, 256, 512, 4, 2, 1024),
        shape("tiny draft", 1, 64, 128, 2, 1, 1024),
        context=256,
        prompt_tokens=80,
        reply_tokens=24,
    ),
}
