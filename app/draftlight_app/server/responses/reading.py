"""Reads a request for a response."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from draftlight import validated
from draftlight_app.server.asking import Ask
from draftlight_app.server.errors import invalid, unsupported
from draftlight_app.server.fields import Neutral, listed, take, take_alternatives, take_effort, take_rest
from draftlight_app.server.messages import (
    Chat,
    Content,
    Json,
    Name,
    after,
    content_of,
    kind_of,
    parsed_arguments,
    text_of,
)

FREE_TEXT = "input"
"""Models know only functions, so a custom tool is one with this string as its argument."""

_NOT_STORED = "responses are not stored. Send the whole conversation in input, and set store to false."
_NEUTRAL: Neutral = {
    "previous_response_id": ((), _NOT_STORED),
    "conversation": ((), _NOT_STORED),
    "prompt": ((), "prompts are not stored. Send the text in instructions."),
    "background": ((False,), "a response cannot be fetched later. Stream it instead."),
    "n": ((1,), "use /v1/chat/completions."),
}
_ECHOED = ("instructions", "max_output_tokens", "metadata", "reasoning", "text", "tool_choice", "tools", "truncation")


@dataclass(kw_only=True)
class ResponseAsk(Ask):
    echo: Json
    """The fields that a response repeats."""
    tool_names: dict[str, Json] = field(default_factory=dict)
    """The `name` and `namespace` of each tool, by the one name that the model knows."""
    custom_tools: set[str] = field(default_factory=set)


class _Named(Struct):
    name: Name
    namespace: str | None = None


class _Grammar(Struct):
    syntax: str = ""
    definition: str = ""


class _Tool(Struct):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: _Grammar | None = None
    tools: list[Json] = []


class _Allowed(Struct):
    mode: Literal["auto", "required"]
    tools: list[Json]


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class _Mail(Struct):
    author: str
    recipient: str
    content: Content


class _Reasoning(Struct):
    content: list[Json] | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None


class _Call(_Named, kw_only=True):
    call_id: str
    arguments: Any = None
    input: str = ""


class _Result(Struct):
    call_id: str
    output: Content


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    schema: Json | None = None


class _Text(Struct):
    format: _Format | None = None
    verbosity: str | None = None


def read_response(fields: Json) -> ResponseAsk:
    ask = ResponseAsk(prompt_field="input", echo={name: fields[name] for name in _ECHOED if name in fields})
    _add_tools(take(fields, "tools", list[Json], []), "tools", ask)
    take_effort(take(fields, "reasoning", Json, Json()).get("effort"), ask)
    chat = Chat()
    if instructions := take(fields, "instructions", str, ""):
        chat.say("system", instructions)
    items: Content = take(fields, "input", Content, [])
    for index, item in enumerate([{"role": "user", "content": items}] if isinstance(items, str) else items):
        _add_item(item, f"input[{index}]", chat, ask)
    ask.prompts = [chat.messages]
    ask.continues = take(fields, "continue_final_message", bool, False)
    ask.parallel_calls = take(fields, "parallel_tool_calls", bool, True)
    ask.trim = take(fields, "truncation", Literal["auto", "disabled"], "disabled") == "auto"
    _choose_tool(fields.pop("tool_choice", "auto"), ask)
    _set_text(take(fields, "text", _Text, _Text()), ask)
    ask.logprobs = take_alternatives(fields, "top_logprobs") or None
    # All else that can be included belongs to hosted tools, or stands in for a thought that is given in the clear.
    if "message.output_text.logprobs" in take(fields, "include", list[str], list[str]()):
        ask.logprobs = ask.logprobs or 0
    if take(fields, "store", bool, False):
        ask.notices.append("The response is not stored, so previous_response_id cannot name it.")
    fields.pop("stream_options", None)  # They only switch padding off, and there is none.
    take_rest(fields, ask, _NEUTRAL, refuse_unknown=False)
    if not chat.messages:
        raise invalid("input", "must be text, or a list of one or more items.")
    return ask


def _flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _add_tools(items: list[Json], place: str, ask: ResponseAsk, namespace: _Tool | None = None) -> None:
    hosted = []
    for index, item in enumerate(items):
        at = f"{place}[{index}]"
        if (kind := kind_of(item, at)) not in ("function", "custom", "namespace"):
            hosted.append(kind)
            continue
        tool = validated(item, _Tool, at)
        if kind == "namespace":
            if namespace:
                raise unsupported(at, "a namespace cannot hold another.")
            _add_tools(tool.tools, f"{at}.tools", ask, tool)
            continue
        name = _flat_name(tool.name, namespace.name if namespace else None)
        ask.tool_names[name] = {"name": tool.name} | ({"namespace": namespace.name} if namespace else {})
        description = "\n".join(one.description for one in (namespace, tool) if one and one.description)
        if kind == "custom":
            ask.custom_tools.add(name)
            ask.add_tool(name, description, _free_text_schema(tool, ask), False, at)
        else:
            ask.add_tool(name, description, tool.parameters, tool.strict, f"{at}.parameters")
    if hosted:
        ask.notices.append(f"Only function and custom tools are offered to the model. Left out: {listed(hosted)}.")


def _free_text_schema(tool: _Tool, ask: Ask) -> Json:
    about = "The tool's whole input, as plain text."
    if tool.format and tool.format.definition:
        about += f" It must follow this {tool.format.syntax} grammar:\n{tool.format.definition}"
        ask.notices.append(f"The grammar of the tool {listed([tool.name])} is shown to the model, but not enforced.")
    properties = {FREE_TEXT: {"type": "string", "description": about}}
    return {"type": "object", "properties": properties, "required": [FREE_TEXT], "additionalProperties": False}


def _add_item(item: Json, place: str, chat: Chat, ask: ResponseAsk) -> None:
    match item.get("type") or ("item_reference" if item.keys() == {"id"} else "message"):
        case "message":
            message = validated(item, _Message, place)
            chat.say(message.role, content_of(message.content, f"{place}.content", message.role, ask.agent_notices))
        case "agent_message":  # Between Codex and its sub-agents.
            mail = validated(item, _Mail, place)
            content = content_of(mail.content, f"{place}.content", "user", ask.notices)
            chat.say("user", after(f"From {mail.author} to {mail.recipient}:\n", content))
        case "configuration_update":
            take_effort(validated(item.get("reasoning") or {}, Json, f"{place}.reasoning").get("effort"), ask)
        case "reasoning":
            reasoning = validated(item, _Reasoning, place)
            key = "content" if reasoning.content else "summary"
            if thought := text_of(getattr(reasoning, key), f"{place}.{key}"):
                chat.think(thought)
            elif reasoning.encrypted_content:
                ask.notices.append("Another service's encrypted reasoning cannot be read, and is left out.")
        case "function_call" | "custom_tool_call" as kind:
            call = validated(item, _Call, place)
            given = call.arguments if kind == "function_call" else {FREE_TEXT: call.input}
            arguments = parsed_arguments(given, f"{place}.arguments")
            chat.call(call.call_id, _flat_name(call.name, call.namespace), arguments)
        case "function_call_output" | "custom_tool_call_output":
            result = validated(item, _Result, place)
            chat.result(result.call_id, content_of(result.output, f"{place}.output", "tool", ask.notices))
        case "additional_tools":
            _add_tools(validated(item.get("tools"), list[Json], f"{place}.tools"), f"{place}.tools", ask)
        case "item_reference":
            raise unsupported(place, _NOT_STORED)
        case str(kind) if ask.tools and kind != "compaction_trigger":  # As in a session that began at OpenAI.
            ask.notices.append(f"An item of the type {listed([kind])} is left out: the model cannot read it.")
        case kind:
            raise unsupported(place, f"the model cannot read an item of the type {str(kind)[:40]}.")


def _choose_tool(choice: object, ask: Ask) -> None:
    def name(item: object, place: str) -> str:
        named = validated(item, _Named, place)
        return _flat_name(named.name, named.namespace)

    match choice:
        case "auto" | "none" | "required":
            ask.tool_choice = choice
        case {"type": "function" | "custom"}:
            ask.force_tool(name(choice, "tool_choice"))
        case {"type": "allowed_tools"}:
            allowed = validated(choice, _Allowed, "tool_choice")
            own = [
                (index, tool) for index, tool in enumerate(allowed.tools) if tool.get("type") in ("function", "custom")
            ]
            ask.allow_tools([name(tool, f"tool_choice.tools[{index}]") for index, tool in own], allowed.mode)
        case _:
            raise invalid(
                "tool_choice", 'must be "auto", "none", "required", a function, a custom tool or allowed_tools.'
            )


def _set_text(text: _Text, ask: Ask) -> None:
    if text.format and text.format.type == "json_schema":
        ask.set_schema(validated(text.format.schema, Json, "text.format.schema"), "text.format.schema")
    elif text.format and text.format.type == "json_object":
        ask.set_schema(None, "text.format")
    if text.verbosity not in (None, "medium"):
        ask.notices.append("text.verbosity has no effect here. Ask for it in the prompt.")
