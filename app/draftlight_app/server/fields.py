"""Reads the body of a request. A field is honoured, is harmless, or is named in a refusal or a notice.

Each function takes the fields that it reads out of `fields`.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from draftlight import DraftlightError, InvalidError, Settings, validated
from draftlight.internal import DRAFT_SETTINGS, EFFORTS
from draftlight_app.server.asking import Ask
from draftlight_app.server.errors import ApiError, invalid, unsupported
from draftlight_app.server.messages import Json

T = TypeVar("T")
Neutral = Mapping[str, tuple[tuple[object, ...], str]]
"""Fields that are accepted only with the values that change nothing, and what to say about other values."""

_Alternatives = Annotated[int, Meta(ge=0, le=20)]  # OpenAI's limit.
_SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "seed", "max_tokens", "stop", "thinking"),
)
_SETTINGS = {name: name for name in (*_SAMPLING, *DRAFT_SETTINGS)} | {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "repeat_penalty": "repetition_penalty",
    "speculative.n_max": "draft_max",
    "speculative.n_min": "draft_min",
    "speculative.p_min": "draft_p_min",
}
"""A field's name in `Settings`. The last four are llama.cpp's."""
_HARMLESS = {
    *("model", "user", "metadata", "client_metadata", "store", "service_tier", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control", "cache_prompt"),
    *("keep_alive", "n_keep"),
}


def read_body(body: bytes | bytearray, read: Callable[[Json], T]) -> T:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        where = f" (line {error.lineno}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        raise ApiError(400, f"The body is not valid JSON in UTF-8{where}.", code="invalid_json") from None
    if not isinstance(document, dict):
        raise ApiError(400, "The body must be a JSON object.", code="invalid_json")
    try:
        return read(without_nulls(document))
    except InvalidError as error:
        raise invalid(error.place, error.problem) from None


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def take(fields: Json, name: str, kind: Any, default: T) -> T:
    value: T = validated(fields.pop(name), kind, name) if name in fields else default
    return value


def take_alternatives(fields: Json, name: str) -> int | None:
    value = fields.pop(name, False)
    return None if value is False else 1 if value is True else validated(value, _Alternatives, name)


def take_effort(effort: object, ask: Ask) -> None:
    if effort is not None:
        ask.settings["thinking"] = effort not in ("none", "minimal")
        take_level(effort, ask)


def take_level(effort: object, ask: Ask) -> None:
    """Without switching thinking on or off."""
    if effort in EFFORTS:
        ask.settings["reasoning_effort"] = effort
    elif effort is not None:
        ask.notices.append(f"The effort {listed([str(effort)])} is none of {', '.join(EFFORTS)}, so it has no effect.")


def take_rest(fields: Json, ask: Ask, neutral: Neutral, *, refuse_unknown: bool) -> None:
    """The fields that every API has, and the verdict on all others."""
    _take_settings(fields, ask)
    ask.stream = take(fields, "stream", bool, False)
    unknown = []
    for name, value in fields.items():
        if name in neutral:
            if value not in neutral[name][0]:
                raise unsupported(name, neutral[name][1])
        elif name not in _HARMLESS:
            if refuse_unknown:
                raise unsupported(name[:100], "this endpoint has no such field.")
            unknown.append(name)
    if unknown:
        ask.notices.append(f"These fields have no effect here: {listed(unknown)}.")


def listed(names: list[str]) -> str:
    """A client's words, for a notice."""
    return ascii(", ".join(dict.fromkeys(names))[:300])[1:-1]


def _take_settings(fields: Json, ask: Ask) -> None:
    options = fields.pop("chat_template_kwargs", {})
    if isinstance(options, dict):
        take_level(options.pop("reasoning_effort", None), ask)
    match options:
        case {"enable_thinking": bool(thinking), **rest} if not rest:
            ask.settings["thinking"] = thinking
        case other if other != {}:
            allowed = "it may only hold enable_thinking, true or false, and reasoning_effort."
            raise unsupported("chat_template_kwargs", allowed)
    for name, setting in _SETTINGS.items():
        if name in fields:
            ask.settings[setting] = _translated(setting, fields.pop(name))
            try:
                Settings(**{setting: ask.settings[setting]})
            except DraftlightError as error:
                message = str(error).replace(setting, name, 1)[:300]
                raise ApiError(400, message, param=name, code="invalid_value") from None


def _translated(setting: str, value: Any) -> object:
    """Clients of other local servers write -1 for "none"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    match setting, value:
        case ("max_tokens" | "seed", -1) | ("draft_max" | "draft_width" | "draft_p_min", "auto"):
            return None
        case "top_k", -1:
            return 0
        case "seed", int() if -(2**63) <= value < 0:
            return value % 2**64
        case "stop", str() | list():
            return [stop for stop in ([value] if isinstance(value, str) else value) if stop != ""]
        case "logit_bias", dict():
            return {int(key) if re.fullmatch("[0-9]{1,10}", key) else key: bias for key, bias in value.items()}
    return value
