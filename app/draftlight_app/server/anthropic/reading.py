"""Reads a request for a message."""

import json
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from draftlight import validated
from draftlight_app.server.asking import Ask
from draftlight_app.server.errors import invalid
from draftlight_app.server.fields import Neutral, listed, take, take_rest
from draftlight_app.server.messages import Chat, Content, Json, Name, kind_of, part_text, text_of

SIGNATURE = "draftlight:"
"""A thought that is not displayed follows this in its block's signature, and so comes back with the next request."""

_BILLING = "x-anthropic-billing-header:"
_NEUTRAL: Neutral = {
    "mcp_servers": (([],), "the server calls no tools itself. Connect to them from the client."),
    "container": ((), "the server runs no code."),
    "n": ((1,), "use /v1/chat/completions."),
}


@dataclass(kw_only=True)
class MessageAsk(Ask):
    hides_thought: bool = False


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: Content


class _Thought(Struct):
    thinking: str
    signature: str | None = None


class _Call(Struct):
    id: str
    name: Name
    input: Json


class _Result(Struct):
    tool_use_id: str
    content: Content | None = None
    is_error: bool | None = None


class _Tool(Struct):
    name: Name
    input_schema: Json
    description: str | None = None
    strict: bool | None = None
    input_examples: list[Json] | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = None
    display: str | None = None


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json


class _Output(Struct):
    format: _Format | None = None


def read_message(fields: Json) -> MessageAsk:
    ask, chat = MessageAsk(), Chat()
    _take_tools(fields, ask)
    if system := _system(take(fields, "system", Content, "")):
        chat.say("system", system)
    if not (messages := validated(fields.pop("messages", None), list[_Message], "messages")):
        raise invalid("messages", "must be a list of one or more messages.")
    for index, message in enumerate(messages):
        _add_message(message, f"messages[{index}].content", chat, ask)
    ask.prompts, ask.continues = [chat.messages], messages[-1].role == "assistant"
    _set_thinking(take(fields, "thinking", _Thinking, _Thinking("disabled")), ask)
    if output := take(fields, "output_config", _Output, _Output()).format:
        ask.set_schema(output.schema, "output_config.format.schema")
    if older := take(fields, "output_format", _Format, None):
        ask.set_schema(older.schema, "output_format.schema")
    match fields.get("context_management"):
        case {"edits": [] | [{"keep": "all"}]}:  # Claude Code's, which changes nothing.
            del fields["context_management"]
    take_rest(fields, ask, _NEUTRAL, refuse_unknown=False)
    ask.counts_first = ask.stream
    return ask


def _system(content: Content) -> str:
    """Claude Code opens with a block for Anthropic's accounting. It varies, which would spoil the cache."""
    if isinstance(content, str):
        return content
    texts = [part_text(part, f"system[{index}]") for index, part in enumerate(content)]
    return "\n".join(text for text in texts if not (text.startswith(_BILLING) and "\n" not in text))


def _add_message(message: _Message, place: str, chat: Chat, ask: Ask) -> None:
    if isinstance(message.content, str):
        chat.say(message.role, message.content)
        return
    texts = []
    for index, block in enumerate(message.content):
        at = f"{place}[{index}]"
        match message.role, kind_of(block, at):
            case "assistant", "thinking":
                thought = validated(block, _Thought, at)
                chat.think(thought.thinking or (thought.signature or "").partition(SIGNATURE)[2])
            case "assistant", "redacted_thinking":
                ask.notices.append("Another service's encrypted thinking cannot be read, and is left out.")
            case "assistant", "tool_use":
                call = validated(block, _Call, at)
                chat.call(call.id, call.name, call.input)
            case "user", "tool_result":
                result = validated(block, _Result, at)
                text = text_of(result.content, f"{at}.content", ask.notices)
                chat.result(result.tool_use_id, f"Error: {text}" if result.is_error else text)
            case _:
                texts.append(part_text(block, at))
    if texts or message.role == "assistant" or not message.content:
        chat.say(message.role, "\n".join(texts))


def _take_tools(fields: Json, ask: Ask) -> None:
    hosted = []
    for index, item in enumerate(take(fields, "tools", list[Json], list[Json]())):
        if item.get("type") in (None, "custom"):
            tool = validated(item, _Tool, f"tools[{index}]")
            examples = (f"\nExample: {json.dumps(one, ensure_ascii=False)}" for one in tool.input_examples or ())
            description = (tool.description or "") + "".join(examples)
            ask.add_tool(tool.name, description, tool.input_schema, tool.strict, f"tools[{index}].input_schema")
        else:
            hosted.append(str(item["type"]))
    if hosted:
        ask.notices.append(f"Only tools with an input_schema are offered to the model. Left out: {listed(hosted)}.")
    choice = take(fields, "tool_choice", _ToolChoice, _ToolChoice("auto"))
    ask.parallel_calls = not choice.disable_parallel_tool_use
    if choice.type == "tool":
        ask.force_tool(validated(choice.name, str, "tool_choice.name"))
    else:
        ask.tool_choice = "required" if choice.type == "any" else choice.type


def _set_thinking(thinking: _Thinking, ask: MessageAsk) -> None:
    """Off unless asked for, as at Anthropic: clients take the first block for the text."""
    ask.settings["thinking"] = thinking.type != "disabled"
    ask.hides_thought = thinking.display == "omitted"
    if thinking.budget_tokens is not None:
        ask.notices.append("thinking.budget_tokens has no effect here: max_tokens limits thought and answer together.")
