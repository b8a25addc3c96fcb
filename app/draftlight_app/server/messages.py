"""OpenAI's messages and tools, in the form that chat templates expect."""

import hashlib
import json
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from draftlight import validated
from draftlight_app.server.errors import invalid, unsupported

Json = dict[str, Any]


class _Function(Struct):
    name: Annotated[str, Meta(min_length=1, description="a name")]
    description: str | None = None
    parameters: Json | None = None


class _Tool(Struct):
    type: Literal["function"]
    function: _Function


class _Called(Struct):
    name: str
    arguments: Any = None


class _Call(Struct):
    function: _Called
    id: Any = None


class _Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: Any = None


def read_messages(items: Any) -> list[Json]:
    if not (messages := validated(items, list[_Message], "messages")):
        raise invalid("messages", "must be a list of one or more messages.")
    names: dict[str, str] = {}
    return [_message(message, items[index], f"messages[{index}]", names) for index, message in enumerate(messages)]


def read_tools(items: object) -> list[Json]:
    def described(function: _Function) -> Json:
        parameters = {"type": "object", "properties": {}} if function.parameters is None else function.parameters
        return {"name": function.name, "description": function.description or "", "parameters": parameters}

    return [{"type": "function", "function": described(t.function)} for t in validated(items, list[_Tool], "tools")]


def _message(read: _Message, item: Json, place: str, names: dict[str, str]) -> Json:
    """`names` collects the function of each call so far, by its id."""
    for field in ("function_call", "audio"):
        if item.get(field):
            raise unsupported(f"{place}.{field}", "send text, or tool_calls.")
    if read.content is None and read.role != "assistant":
        raise invalid(f"{place}.content", "must be text or a list of text parts.")
    message: Json = {"role": "system" if read.role == "developer" else read.role, "content": read.content or ""}
    if isinstance(read.content, list):
        message["content"] = "\n".join(_text(part, f"{place}.content[{n}]") for n, part in enumerate(read.content))
    message |= {key: item[key] for key in ("name", "reasoning_content") if isinstance(item.get(key), str)}
    if read.tool_calls:
        message["tool_calls"] = [_call(call, f"{place}.tool_calls[{n}]") for n, call in enumerate(read.tool_calls)]
        names.update({call["id"]: call["function"]["name"] for call in message["tool_calls"]})
    if read.role == "tool":
        message["tool_call_id"] = call_id = _short_id(read.tool_call_id)
        if call_id in names:
            message["name"] = names[call_id]
    return message


def _text(part: _Part, place: str) -> str:
    if part.type not in ("text", "refusal"):
        raise unsupported(place, f"the model reads only text, not {part.type[:40]}.")
    return validated(getattr(part, part.type), str, f"{place}.{part.type}")


def _call(call: _Call, place: str) -> Json:
    arguments = call.function.arguments or {}
    try:  # Templates write the arguments out as JSON themselves.
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        raise invalid(f"{place}.function.arguments", "must be JSON.") from None
    function = {"name": call.function.name, "arguments": arguments}
    return {"id": _short_id(call.id), "type": "function", "function": function}


def _short_id(call_id: object) -> str:
    """Mistral's templates insist on nine letters and digits."""
    if isinstance(call_id, str) and re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9]
