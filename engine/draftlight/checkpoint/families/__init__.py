"""The model families. Each is one file, which reads its configs and names its tensors. None imports transformers."""

from collections.abc import Mapping
from typing import Any

from draftlight.checkpoint.description import Description
from draftlight.checkpoint.families import gemma, gemma4, llama, phi3, qwen, qwen35, smollm3, smolvlm
from draftlight.checkpoint.families.family import Family, SamplingByThinking
from draftlight.checkpoint.tensors import Tensor
from draftlight.system.errors import DraftlightError, UnsupportedError

_FILES = (llama, qwen, smollm3, phi3, gemma, gemma4, qwen35, smolvlm)
_FAMILIES: dict[str, Family] = {family.model_type: family for file in _FILES for family in file.FAMILIES}
BY_ARCHITECTURE = {family.gguf.architecture: (family, family.gguf) for family in _FAMILIES.values() if family.gguf}
_FAMILIES |= {family.wrapper: family for family in _FAMILIES.values() if family.wrapper}
DESCRIBERS = {name: family.describe for name, family in _FAMILIES.items() if family.describe}
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions")
_UNLIMITED_CONTEXT = 131072  # For recurrent models and others whose config states no limit.


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the language model, which a model that also reads images keeps one level down."""
    inner, family = config.get("text_config"), _FAMILIES.get(str(config.get("model_type")))
    return {**(family.defaults if family else {}), **config, **(inner if isinstance(inner, dict) else {})}


def max_context(config: Mapping[str, Any]) -> int:
    values = text_config(config)
    limits = (values.get(key) for key in _CONTEXT_KEYS)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), _UNLIMITED_CONTEXT)


def published_sampling(config: Mapping[str, Any]) -> SamplingByThinking:
    family = _FAMILIES.get(str(config.get("model_type")))
    return family.sampling if family else {}


def describe(name: str, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Description:
    """Raises `UnsupportedError` for a model that the tuned runners cannot express."""
    values: dict[str, Any] = text_config(config) | {"max_position_embeddings": max_context(config)}
    try:
        if (family := str(config.get("model_type"))) not in DESCRIBERS:
            raise UnsupportedError(f"its architecture, {family}, is not one of theirs")
        if quantisation := values.get("quantization_config"):
            raise UnsupportedError(f"it is quantised with {quantisation.get('quant_method', 'a library')}")
        return DESCRIBERS[family](values, tensors)
    except UnsupportedError as error:
        raise UnsupportedError(f"The tuned runners cannot run {name}: {error}.") from None
    except DraftlightError as error:
        raise DraftlightError(f"{name} contradicts itself: {error}.") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise DraftlightError(f"The description of {name} is damaged: a value is missing or wrong ({error}).") from None
