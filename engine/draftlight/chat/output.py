"""What a caller asks of a reply's form: a JSON schema, or tool calls. It is checked without a model."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from draftlight.chat.calls.format import Json, Tool, function_of
from draftlight.system.errors import DraftlightError
from draftlight.system.validation import InvalidError

ToolChoice = str | Mapping[str, Any]

MAX_CHARACTERS = 200_000
"""Of all the schemas of one reply together, as compact JSON."""
MAX_DEPTH, MAX_PROPERTIES = 64, 2000
"""Of each schema. The time to compile an object grows with the square of its properties."""
_STACK, _stack_lock = 128 * 2**20, threading.Lock()
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""No white space is left to the model: it cannot loop on it, and all between two values is forced."""
_ANY_LAYOUT = {"whitespace_pattern": r"[ \t\r\n]{1,40}"}
_COMBINING = ("$ref", "anyOf", "oneOf")
_OPEN_ON_PURPOSE = {"additionalProperties", "patternProperties", "minProperties"}


@dataclass(frozen=True)
class Output:
    schema: Json | None
    tools: Sequence[Tool]
    """Those that the prompt describes."""
    callable: dict[str, Json | None]
    """By name, the schema that a tool's arguments are held to, if any."""
    must_call: bool
    parallel: bool

    @property
    def constrained(self) -> bool:
        return self.schema is not None or any(schema is not None for schema in self.callable.values())


def check_output(
    schema: Mapping[str, Any] | None = None, tools: Sequence[Tool] = (), tool_choice: ToolChoice = "auto"
) -> None:
    """Raises the `InvalidError` that `Engine.events` would, for a schema that is unsupported or too large."""
    read_output(schema, tools, tool_choice)


def read_output(
    schema: Mapping[str, Any] | None, tools: Sequence[Tool], choice: ToolChoice, parallel: bool = True
) -> Output:
    if not all(isinstance(tool, Mapping) for tool in tools):
        raise InvalidError("tools", "must be a list of objects that each describe a function.")
    named = function_of(choice).get("name") if isinstance(choice, Mapping) else None
    if not isinstance(named, str) and choice not in ("auto", "none", "required"):
        raise InvalidError("tool_choice", 'must be "auto", "none" or "required", or name a function.')
    tools, must_call = () if choice == "none" else tools, choice not in ("auto", "none")
    room = MAX_CHARACTERS

    def checked(value: object, place: str) -> Json:
        nonlocal room
        text = _as_text(value, place)
        if (room := room - len(text)) < 0:
            raise InvalidError(place, f"is too large: a reply's schemas may have {MAX_CHARACTERS:,} characters in all.")
        if problem := _problem(text):
            raise InvalidError(place, f"is not a supported JSON schema: {problem}")
        return _closed(json.loads(text))

    held: dict[str, Json | None] = {}
    for index, function in enumerate(map(function_of, tools)):
        if named in (None, name := str(function.get("name"))):
            parameters = function.get("parameters") or {"properties": {}}
            if isinstance(parameters, Mapping):
                empty = parameters.get("properties") == {} and parameters.keys() <= {"type", "properties"}
                parameters = {**parameters, "type": "object"} | ({"additionalProperties": False} if empty else {})
            strict = must_call or function.get("strict") is True
            held[name] = checked(parameters, f"tools[{index}].function.parameters") if strict else None
    if must_call and not held:
        raise InvalidError(
            "tool_choice", f"names {named[:100]}, which is not among the tools." if named else "needs tools."
        )
    return Output(None if schema is None else checked(schema, "schema"), tools, held, must_call, parallel)


def json_rule(schema: Json, any_layout: bool = False) -> str:
    """The schema as a rule's body in llguidance's Lark."""
    return "%json " + json.dumps(schema | {"x-guidance": _ANY_LAYOUT if any_layout else _ONE_LINE})


def guidance() -> Any:
    try:
        import llguidance
    except ImportError as error:
        raise DraftlightError(f"Constrained output needs llguidance ({error}). Install Draftlight again.") from None
    return llguidance


def compiling(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls it on a deep stack. llguidance recurses for each property and reference, and an overflow is fatal."""
    with ThreadPoolExecutor(1, "draftlight-grammar") as pool:
        with _stack_lock:
            usual = threading.stack_size(_STACK)
            try:
                result = pool.submit(function, *arguments, **options)
            finally:
                threading.stack_size(usual)
        return result.result()


def _as_text(schema: object, place: str) -> str:
    if not isinstance(schema, Mapping):
        raise InvalidError(place, "must be a JSON schema, as an object.")
    level: list[Any] = [dict(schema)]
    for _ in range(MAX_DEPTH + 1):
        inside = (one.values() if isinstance(one, dict) else one for one in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)][:MAX_CHARACTERS]
    if level:
        raise InvalidError(place, f"is too large: it may nest {MAX_DEPTH} levels deep.")
    named = (part.get(key) for part in _parts(dict(schema)) for key in ("properties", "required"))
    if len({str(name) for names in named if isinstance(names, dict | list) for name in names}) > MAX_PROPERTIES:
        raise InvalidError(place, f"is too large: it may name {MAX_PROPERTIES:,} properties.")
    try:
        text = json.dumps(dict(schema), separators=(",", ":"), allow_nan=False, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError) as error:
        raise InvalidError(place, f"is not JSON: {error}.") from None
    return text


@lru_cache(maxsize=128)
def _problem(schema: str) -> str:
    grammar = f"start: {json_rule(_closed(json.loads(schema)))}"
    failed, messages = compiling(guidance().LLMatcher.validate_grammar_with_warnings, grammar)
    if not failed:
        return ""
    # The message goes on to quote the grammar, which is not the caller's text.
    problem = " ".join(line.strip()[:150] for line in messages[0].partition("\n   1 |")[0].splitlines()[:6])
    problem = problem.removeprefix("at 1(8): ").removeprefix("failed to compile JSON schema: ")
    return re.sub("Enable 'coerce_one_of'.*", "Use anyOf", problem).rstrip(".") + "."


def _closed(schema: Json) -> Json:
    """An object that lists its properties gets no others, unless it says so. A model would go on inventing them."""
    parts = list(_parts(schema))
    merged = (part for part in parts if "allOf" in part or ("properties" in part and part.keys() & _COMBINING))
    if not any(merged):  # Where schemas are merged, each lists only some of the properties.
        for part in parts:
            listed, required = part.get("properties"), part.get("required", [])
            if (
                listed
                and isinstance(listed, dict)
                and isinstance(required, list)
                and not part.keys() & _OPEN_ON_PURPOSE
            ):
                part |= {"additionalProperties": False} if all(str(key) in listed for key in required) else {}
    return schema


def _parts(schema: object) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
                value = list(value.values())
            elif key not in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
                continue
            for inner in value if isinstance(value, list) else [value]:
                yield from _parts(inner)
