"""Reads a request for a message."""

import json
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from draftlight import validated
from draftlight_app.server.asking import Ask
from draftlight_app.server.errors import invalid, unsupported
from draftlight_app.server.fields import Neutral, listed, take, take_level, take_rest
from draftlight_app.server.messages import (
    Chat,
    Content,
    Json,
    Name,
    Piece,
    after,
    content_of,
    joined,
    kind_of,
    pieces_of,
)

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
    withdrawn_tools: set[str] = field(default_factory=set)


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: Content | None = None
    clear_at: Literal["next_user_message", "never"] | None = None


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
    effort: str | None = None
    format: _Format | None = None


def read_message(fields: Json) -> MessageAsk:
    ask, chat = MessageAsk(), Chat()
    for index, tool in enumerate(take(fields, "tools", list[Json], list[Json]())):
        _add_tool(tool, f"tools[{index}]", ask)
    if system := _system(take(fields, "system", Content, "")):
        chat.say("system", system)
    if not (messages := validated(fields.pop("messages", None), list[_Message], "messages")):
        raise invalid("messages", "must be a list of one or more messages.")
    last_asked = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    for index, message in enumerate(messages):
        pieces = _add_blocks(message, f"messages[{index}].content", chat, ask)
        cleared = message.clear_at == "next_user_message" and index < last_asked
        if (pieces and not cleared) or message.role == "assistant" or (message.role == "user" and not message.content):
            chat.say(message.role, joined(pieces))
    ask.drop_tools(ask.withdrawn_tools)
    _choose_tool(take(fields, "tool_choice", _ToolChoice, _ToolChoice("auto")), ask)
    ask.prompts, ask.continues = [chat.messages], messages[-1].role == "assistant"
    _set_thinking(take(fields, "thinking", _Thinking, _Thinking("disabled")), ask)
    config = take(fields, "output_config", _Output, _Output())
    take_level(config.effort, ask)
    if output := config.format:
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
    texts = [str(text) for n, part in enumerate(content) for text in pieces_of(part, f"system[{n}]", "system")]
    return "\n".join(text for text in texts if not (text.startswith(_BILLING) and "\n" not in text))


def _add_blocks(message: _Message, place: str, chat: Chat, ask: MessageAsk) -> list[Piece]:
    """All but the message's texts and pictures, which are returned."""
    if message.content is None and message.role != "system":
        raise invalid(place, "must be text or a list, but it is missing.")
    if not isinstance(message.content, list):
        return [message.content] if message.content else []
    pieces: list[Piece] = []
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
                content = content_of(result.content, f"{at}.content", "tool", ask.notices)
                chat.result(result.tool_use_id, after("Error: ", content) if result.is_error else content)
            case "system", "tool_addition" | "tool_removal":
                _change_tools(block, at, ask)
            case _:
                pieces += pieces_of(block, at, message.role, ask.agent_notices)
    return pieces


def _add_tool(item: Json, place: str, ask: Ask) -> None:
    if item.get("type") not in (None, "custom"):
        ask.notices.append(f"The tool {listed([str(item['type'])])} has no input_schema, and is left out.")
        return
    tool = validated(item, _Tool, place)
    examples = (f"\nExample: {json.dumps(one, ensure_ascii=False)}" for one in tool.input_examples or ())
    description = (tool.description or "") + "".join(examples)
    ask.add_tool(tool.name, description, tool.input_schema, tool.strict, f"{place}.input_schema")


def _change_tools(block: Json, place: str, ask: MessageAsk) -> None:
    """A template names the tools once, so it gets those that are on offer at the chat's end."""
    match block["type"], block.get("tool"):
        case "tool_removal", {"type": "tool_reference", "name": str(name)}:
            ask.withdrawn_tools.add(name)
        case "tool_addition", {"type": "tool_reference", "name": str(name)}:
            ask.withdrawn_tools.discard(name)
        case "tool_addition", {"type": "tool_definition", "definition": {"name": str(name)} as definition}:
            ask.withdrawn_tools.discard(name)
            ask.drop_tools({name})
            _add_tool(definition, f"{place}.tool.definition", ask)
        case _:
            raise unsupported(f"{place}.tool", "it must be a tool_reference, or add a tool_definition.")


def _choose_tool(choice: _ToolChoice, ask: Ask) -> None:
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
