"""Reads a request for a chat completion, or for a completion of raw text."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from draftlight import validated
from draftlight_app.server.asking import Ask
from draftlight_app.server.config import MAX_CHOICES
from draftlight_app.server.errors import invalid, unsupported
from draftlight_app.server.fields import Neutral, take, take_alternatives, take_effort, take_rest, without_nulls
from draftlight_app.server.messages import Content, Json, Name, call, content_of, parsed_arguments

_COMPLETION_TOKENS = 16  # OpenAI's default for /v1/completions.
_Count = Annotated[int, Meta(ge=1, le=128)]  # OpenAI's limit.
_ONLY_CHAT = "use /v1/chat/completions."
_NEUTRAL: Neutral = {
    "modalities": ((["text"],), "the model writes only text."),
    "echo": ((False,), "the prompt is not scored or repeated."),
    "suffix": (("",), "write the model's fill-in-the-middle tokens in the prompt instead."),
    "functions": (([],), "use tools instead."),
    "function_call": (("none", "auto"), "use tool_choice instead."),
    "tools": (([],), _ONLY_CHAT),
    "tool_choice": (("none", "auto"), _ONLY_CHAT),
    "verbosity": (("medium",), "ask for it in the prompt."),
    "ignore_eos": ((False,), "leave it out."),
}


@dataclass(kw_only=True)
class CompletionAsk(Ask):
    chat: bool
    stream_usage: bool = False


class _Function(Struct):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class _Tool(Struct):
    type: Literal["function"]
    function: _Function


class _Allowed(Struct):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _Called(Struct):
    name: str
    arguments: Any = None


class _Call(Struct):
    function: _Called
    id: Any = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: Any = None


class _NamedSchema(Struct):
    schema: Json


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = None
    schema: Json | None = None
    """Where llama.cpp's clients put it."""


def read_chat(fields: Json) -> CompletionAsk:
    ask, items = CompletionAsk(chat=True), fields.pop("messages", None)
    if not (messages := validated(items, list[_Message], "messages")):
        raise invalid("messages", "must be a list of one or more messages.")
    ask.prompts = [[_message(read, items[index], f"messages[{index}]", ask) for index, read in enumerate(messages)]]
    ask.continues = take(fields, "continue_final_message", bool, False)
    if ask.continues and messages[-1].role != "assistant":
        raise invalid("continue_final_message", "needs the last message to be the assistant's.")
    if take(fields, "add_generation_prompt", bool, not ask.continues) == ask.continues:  # vLLM's clients send both.
        raise invalid("add_generation_prompt", "must be false with continue_final_message, and true without it.")
    _take_tools(fields, ask)
    alternatives = take_alternatives(fields, "top_logprobs")
    if take(fields, "logprobs", bool, False):
        ask.logprobs = alternatives or 0
    elif alternatives:
        raise invalid("top_logprobs", "needs logprobs to be true.")
    take_effort(fields.pop("reasoning_effort", None), ask)
    return _finished(fields, ask)


def read_completion(fields: Json) -> CompletionAsk:
    prompt = fields.pop("prompt", None)
    prompts = prompt if isinstance(prompt, list) else [prompt]
    if not prompts or not all(isinstance(text, str) for text in prompts):
        raise invalid("prompt", "must be a string or a list of strings. Token ids are not supported.")
    ask = CompletionAsk(chat=False, prompts=prompts, prompt_field="prompt", settings={"max_tokens": _COMPLETION_TOKENS})
    ask.logprobs = take_alternatives(fields, "logprobs")
    return _finished(fields, ask)


def _finished(fields: Json, ask: CompletionAsk) -> CompletionAsk:
    n = fields.pop("n", 1)
    ask.n = 1 if n == 1 else validated(n, _Count, "n")  # Some clients write 1.0.
    if ask.choices > MAX_CHOICES:
        raise invalid("prompt", f"and n ask for {ask.choices:,} choices, but the limit is {MAX_CHOICES:,}.")
    if output := take(fields, "response_format", _Format, None):
        _set_format(output, ask)
    ask.stream_usage = take(without_nulls(take(fields, "stream_options", Json, {})), "include_usage", bool, False)
    best_of = {"best_of": ((1, ask.n), "ask for n choices, and pick the best yourself.")}
    take_rest(fields, ask, {**_NEUTRAL, **best_of}, refuse_unknown=True)
    return ask


def _set_format(output: _Format, ask: Ask) -> None:
    if output.type == "json_schema" and output.schema is None:
        place = "response_format.json_schema"
        ask.set_schema(validated(output.json_schema, _NamedSchema, place).schema, f"{place}.schema")
    elif output.type != "text":
        ask.set_schema(output.schema, "response_format.schema")


def _take_tools(fields: Json, ask: Ask) -> None:
    for index, tool in enumerate(take(fields, "tools", list[_Tool], list[_Tool]())):
        own, place = tool.function, f"tools[{index}].function.parameters"
        ask.add_tool(own.name, own.description, own.parameters, own.strict, place)
    ask.parallel_calls = take(fields, "parallel_tool_calls", bool, True)
    match fields.pop("tool_choice", "auto"):
        case "auto" | "none" | "required" as mode:
            ask.tool_choice = mode
        case {"type": "function", "function": {"name": str(name)}}:
            ask.force_tool(name)
        case {"type": "allowed_tools", "allowed_tools": given}:
            allowed = validated(given, _Allowed, "tool_choice.allowed_tools")
            ask.allow_tools([tool.function.name for tool in allowed.tools], allowed.mode)
        case _:
            named = '{"type": "function", "function": {"name": …}}'
            raise invalid("tool_choice", f'must be "auto", "none", "required", {named} or allowed_tools.')


def _message(read: _Message, item: Json, place: str, ask: Ask) -> Json:
    for field in ("function_call", "audio"):
        if item.get(field):
            raise unsupported(f"{place}.{field}", "send text, or tool_calls.")
    if read.content is None and read.role != "assistant":
        raise invalid(f"{place}.content", "must be text or a list of parts.")
    content = content_of(read.content, f"{place}.content", read.role, ask.notices if read.role == "tool" else None)
    message: Json = {"role": "system" if read.role == "developer" else read.role, "content": content}
    message |= {key: item[key] for key in ("name", "reasoning_content") if isinstance(item.get(key), str)}
    for index, made in enumerate(read.tool_calls or ()):
        arguments = parsed_arguments(made.function.arguments, f"{place}.tool_calls[{index}].function.arguments")
        message.setdefault("tool_calls", []).append(call(made.id, made.function.name, arguments))
    if read.role == "tool":
        message["tool_call_id"] = str(read.tool_call_id)
    return message
