"""Phi 3 and 4, which run on the transformers runner."""

from draftlight.checkpoint.families import llama
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues

_NAMES = llama.NAMES | {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}


def _phi3(values: GgufValues, config: Config) -> Config:
    return {
        "original_max_position_embeddings": values.get(
            "rope.scaling.original_context_length", values["context_length"]
        ),
        "sliding_window": values.get("attention.sliding_window") or None,
    }


FAMILIES = (Family("phi3", Gguf("phi3", _NAMES, _phi3)),)
