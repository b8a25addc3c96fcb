"""Qwen2.5, which is Llama with biases, and Qwen3, which norms its query and key heads."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from draftlight.checkpoint.description import Attention, Description
from draftlight.checkpoint.families import llama
from draftlight.checkpoint.families.family import Config, Family, Gguf
from draftlight.checkpoint.tensors import Tensor

_DEFAULTS = {
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}


def _describe(config: Config, tensors: Mapping[str, Tensor], **extras: bool) -> Description:
    def vary(layer: int, attention: Attention) -> Attention:
        kinds = config.get("layer_types")
        slides = kinds[layer] == "sliding_attention" if kinds else layer >= config["max_window_layers"]
        return replace(
            attention, window=config["sliding_window"] if slides and config.get("use_sliding_window") else None
        )

    return llama.describe(config, tensors, vary, **extras)


FAMILIES = (
    Family("qwen2", Gguf("qwen2", llama.NAMES, stacks=llama.stacks), partial(_describe, biases=True), _DEFAULTS),
    Family(
        "qwen3",
        Gguf("qwen3", llama.NAMES, llama.GGUF.config, llama.stacks),
        partial(_describe, head_norms=True),
        _DEFAULTS | {"head_dim": 128},
    ),
)
