"""SmolVLM: a Llama beside a vision tower. As a GGUF file it is a plain Llama."""

from collections.abc import Mapping

from draftlight.checkpoint.description import Description
from draftlight.checkpoint.families import llama
from draftlight.checkpoint.families.family import Config, Family
from draftlight.checkpoint.tensors import Tensor
from draftlight.system.errors import UnsupportedError


def _describe(config: Config, tensors: Mapping[str, Tensor]) -> Description:
    if (inner := config["text_config"].get("model_type", "llama")) != "llama":
        raise UnsupportedError(f"its language model is a {inner}, not a llama")
    return llama.describe(config, tensors)


FAMILIES = tuple(Family(name, None, _describe, {"max_position_embeddings": 2048}) for name in ("idefics3", "smolvlm"))
