"""Which tokens end a reply, and how the model's maker would have it sampled."""

from collections.abc import Iterable, Mapping
from typing import Any

from draftlight.system.errors import DraftlightError
from draftlight.trace.settings import Settings

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")


def token_ids(values: Iterable[Any]) -> frozenset[int]:
    """The ids among values that are each an id, a list of ids or nothing."""
    flat = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return frozenset(item for item in flat if type(item) is int and item >= 0)


def sampling_advice(values: Mapping[str, Any]) -> dict[str, float]:
    """Those values that are valid settings."""
    advice = {}
    for name in _SAMPLING:
        try:
            advice[name] = getattr(Settings(**{name: values[name]}), name)
        except (KeyError, DraftlightError):
            continue
    return advice
