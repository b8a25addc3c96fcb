"""Reads the body of a request. A field is honoured, is harmless, or is refused by name."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from draftlight import DRAFT_SETTINGS, DraftlightError, InvalidError, Settings, validated
from draftlight_app.server.errors import ApiError, invalid, unsupported
from draftlight_app.server.messages import Json, read_messages, read_tools

_COMPLETION_TOKENS = 16  # OpenAI's default for /v1/completions.
_Alternatives = Annotated[int, Meta(ge=0, le=20)]  # OpenAI's limit.
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "max_tokens", "stop", "thinking")
_SETTINGS = {name: name for name in (*_SAMPLING, *DRAFT_SETTINGS)} | {
    "max_completion_tokens": "max_tokens",
    "repeat_penalty": "repetition_penalty",
    "speculative.n_max": "draft_max",
    "speculative.n_min": "draft_min",
    "speculative.p_min": "draft_p_min",
}
"""A field's name in `Settings`. The last four are llama.cpp's."""
_HARMLESS = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "cache_prompt", "keep_alive", "n_keep"),
}
_PENALTY, _ONE = "use repetition_penalty instead.", "send one request for each reply."
_NEUTRAL: dict[str, tuple[tuple[object, ...], str]] = {
    "n": ((1,), _ONE),
    "best_of": ((1,), _ONE),
    "frequency_penalty": ((0,), _PENALTY),
    "presence_penalty": ((0,), _PENALTY),
    "logit_bias": (({},), "leave it out."),
    "response_format": (({"type": "text"},), "the output cannot be constrained. Ask for the format in the prompt."),
    "modalities": ((["text"],), "the model writes only text."),
    "echo": ((False,), "the prompt is not scored or repeated."),
    "suffix": (("",), "write the model's fill-in-the-middle tokens in the prompt instead."),
    "functions": (([],), "use tools instead."),
    "function_call": (("none", "auto"), "use tool_choice instead."),
    "tools": (([],), "use /v1/chat/completions."),
    "tool_choice": (("none", "auto"), 'a call cannot be forced. Use "auto" or "none".'),
    "verbosity": (("medium",), "ask for it in the prompt."),
    "ignore_eos": ((False,), "leave it out."),
}
"""Fields that are accepted only with the values that change nothing, and what to say about other values."""


@dataclass(kw_only=True)
class Ask:
    prompt: str | list[Json]
    settings: Json = field(default_factory=dict)
    """Those that the request sets, by the names of `Settings`."""
    tools: list[Json] = field(default_factory=list)
    parallel_calls: bool = True
    stream: bool = False
    stream_usage: bool = False
    logprobs: int | None = None
    """How many alternatives to give for each token; None for no log-probabilities at all."""

    @property
    def chat(self) -> bool:
        return not isinstance(self.prompt, str)

    @property
    def question(self) -> str:
        """For display."""
        asked = [self.prompt] if isinstance(self.prompt, str) else [message["content"] for message in self.prompt]
        return asked[-1][:2000].encode(errors="replace").decode()


def read_ask(body: bytes, chat: bool) -> Ask:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        where = f" (line {error.lineno}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        raise ApiError(400, f"The body is not valid JSON in UTF-8{where}.", code="invalid_json") from None
    if not isinstance(document, dict):
        raise ApiError(400, "The body must be a JSON object.", code="invalid_json")
    try:
        return _ask({name: value for name, value in document.items() if value is not None}, chat)
    except InvalidError as error:
        raise invalid(error.place, error.problem) from None


def _ask(fields: Json, chat: bool) -> Ask:
    ask = _chat(fields) if chat else _completion(fields)
    ask.settings |= _settings(fields)
    ask.stream = _flag(fields, "stream")
    ask.stream_usage = _flag(validated(fields.pop("stream_options", {}), Json, "stream_options"), "include_usage")
    for name, value in fields.items():
        if name in _NEUTRAL:
            if value not in _NEUTRAL[name][0]:
                raise unsupported(name, _NEUTRAL[name][1])
        elif name not in _HARMLESS:
            raise unsupported(name[:100], "this endpoint has no such field.")
    return ask


def _chat(fields: Json) -> Ask:
    """Like the functions below, it takes the fields that it reads out of `fields`."""
    ask = Ask(prompt=read_messages(fields.pop("messages", None)), tools=read_tools(fields.pop("tools", [])))
    if fields.get("tool_choice") == "none":
        ask.tools = []
    ask.parallel_calls = _flag(fields, "parallel_tool_calls", default=True)
    alternatives = _count(fields, "top_logprobs")
    if _flag(fields, "logprobs"):
        ask.logprobs = alternatives or 0
    elif alternatives:
        raise invalid("top_logprobs", "needs logprobs to be true.")
    if "reasoning_effort" in fields:
        ask.settings["thinking"] = fields.pop("reasoning_effort") not in ("none", "minimal")
    match fields.pop("chat_template_kwargs", {}):
        case {"enable_thinking": bool(thinking), **rest} if not rest:
            ask.settings["thinking"] = thinking
        case other if other != {}:
            raise unsupported("chat_template_kwargs", "it may only hold enable_thinking, true or false.")
    return ask


def _completion(fields: Json) -> Ask:
    match fields.pop("prompt", None):
        case str(prompt) | [str(prompt)]:
            return Ask(prompt=prompt, logprobs=_count(fields, "logprobs"), settings={"max_tokens": _COMPLETION_TOKENS})
    raise invalid("prompt", "must be one string. Token ids and batches are not supported.")


def _settings(fields: Json) -> Json:
    settings: Json = {}
    for name, setting in _SETTINGS.items():
        if name in fields:
            settings[setting] = _translated(setting, fields.pop(name))
            try:
                Settings(**{setting: settings[setting]})
            except DraftlightError as error:
                message = str(error).replace(setting, name, 1)[:300]
                raise ApiError(400, message, param=name, code="invalid_value") from None
    return settings


def _translated(setting: str, value: Any) -> object:
    """Clients of other local servers write -1 for "none"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    match setting, value:
        case ("max_tokens" | "seed", -1) | ("draft_max" | "draft_p_min", "auto"):
            return None
        case "top_k", -1:
            return 0
        case "seed", int() if -(2**63) <= value < 0:
            return value % 2**64
        case "stop", str() | list():
            return [stop for stop in ([value] if isinstance(value, str) else value) if stop != ""]
    return value


def _flag(fields: Json, name: str, default: bool = False) -> bool:
    return default if fields.get(name) is None else validated(fields.pop(name), bool, name)


def _count(fields: Json, name: str) -> int | None:
    value = fields.pop(name, False)
    return None if value is False else 1 if value is True else validated(value, _Alternatives, name)
