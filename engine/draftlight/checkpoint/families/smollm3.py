"""SmolLM3: Llama, without rotation in every fourth layer."""

from collections.abc import Mapping
from dataclasses import replace

from draftlight.checkpoint.description import Attention, Description, Rotary
from draftlight.checkpoint.families import llama
from draftlight.checkpoint.families.family import Config, Family
from draftlight.checkpoint.tensors import Tensor

# A GGUF file does not hold the interval: llama.cpp assumes this one too.
_DEFAULTS = {"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "no_rope_layer_interval": 4}


def _describe(config: Config, tensors: Mapping[str, Tensor]) -> Description:
    def vary(layer: int, attention: Attention) -> Attention:
        turning, kinds = config.get("no_rope_layers"), config.get("layer_types")
        turns = turning[layer] if turning else (layer + 1) % config["no_rope_layer_interval"]
        slides = kinds[layer] == "sliding_attention" if kinds else config.get("use_sliding_window") and not turns
        rotary = attention.rotary if turns else Rotary((0.0,) * (attention.head_size // 2))
        return replace(attention, rotary=rotary, window=config.get("sliding_window") if slides else None)

    return llama.describe(config, tensors, vary)


FAMILIES = (
    Family(
        "smollm3", replace(llama.GGUF, architecture="smollm3"), _describe, _DEFAULTS | {"tie_word_embeddings": True}
    ),
)
