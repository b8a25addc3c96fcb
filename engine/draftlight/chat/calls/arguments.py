"""Reads a call's arguments. Each function starts at a place in a text, and gives what it read and where that ends.

They raise `ValueError` for text that is malformed or not yet complete.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from draftlight.chat.calls.format import ID, INDEX, NAME, Json, Tags
from draftlight.chat.markup import units

_QUOTE = re.escape('<|"|>')  # Gemma 4 has a token for it, and so needs no escapes.
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_STRING = re.compile(rf"""{_QUOTE}(.*?){_QUOTE}|(?=")|('(?:[^'\\]|\\.)*')""", re.DOTALL)
_KEY = re.compile(r"""[^:=,{}\[\]()"'<]+""")
_WORD = re.compile(r"[\w.+-]+")
_SPACE = re.compile(r"\s*")
_SLOTS = {NAME: r"""([^\s<>"'(){}\[\]]+?)(?![\w.-])""", ID: r"[\w.:-]*", INDEX: r"\d+"}
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}
ANNOTATIONS = {"type", "title", "description", "default", "examples", "deprecated", "$comment"}


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError(f"{digits} is not JSON")
    return number


JSON = json.JSONDecoder(strict=False, parse_constant=_finite, parse_float=_finite)


@lru_cache(maxsize=256)
def loosely(markup: str) -> re.Pattern[str]:
    """A format's text with any spacing. Its groups are the function's name."""
    return re.compile("".join(rf"\s*{_SLOTS.get(unit) or re.escape(unit)}" for unit in units(markup) if unit.strip()))


def after_space(text: str, place: int) -> int:
    return past(_SPACE, text, place)


def past(pattern: re.Pattern[str], text: str, place: int) -> int:
    """Skips the pattern if it is there."""
    return match.end() if (match := pattern.match(text, place)) else place


def read_value(text: str, place: int) -> tuple[Any, int]:
    """JSON, or one of its relatives: Python's literals, and Gemma's notation with bare keys."""
    place = after_space(text, place)
    if text.startswith("{", place):
        members, place = read_members(text, place + 1, "}")
        return members, place + 1
    if text.startswith("[", place):
        items, place = [], after_space(text, place + 1)
        while not text.startswith("]", place):
            item, place = read_value(text, place)
            items.append(item)
            place = _after_comma(text, place, "]")
        return items, place + 1
    if string := _STRING.match(text, place):
        if string[2]:
            return _python_string(string[2]), string.end()
        return JSON.raw_decode(text, place) if string[1] is None else (string[1], string.end())
    if (word := _WORD.match(text, place)) and word[0] in _WORDS:
        return _WORDS[word[0]], word.end()
    return JSON.raw_decode(text, place)


def read_members(text: str, place: int, end: str) -> tuple[Json, int]:
    """Pairs such as `a: 1` or `a=1`, up to the bracket `end`."""
    members, place = {}, after_space(text, place)
    while not text.startswith(end, place):
        key, place = (bare[0].strip(), bare.end()) if (bare := _KEY.match(text, place)) else read_value(text, place)
        if not (isinstance(key, str) and text.startswith((":", "="), place := after_space(text, place))):
            raise ValueError("Not a member")
        members[key], place = read_value(text, place + 1)
        place = _after_comma(text, place, end)
    return members, place


def _after_comma(text: str, place: int, end: str) -> int:
    if not text.startswith((",", end), place := after_space(text, place)):
        raise ValueError("No comma")
    return after_space(text, place + (text[place] == ","))


def _python_string(literal: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
            return str(ast.literal_eval(literal.replace("\n", "\\n")))
    except SyntaxError:
        raise ValueError("Not a string") from None


def read_tagged(text: str, place: int, tags: Tags, end: str, parameters: Mapping[str, Any]) -> tuple[Json, int]:
    """Arguments that each have their own tags, up to the markup `end`."""
    arguments, argument = {}, _argument(tags, end)
    while not loosely(end).match(text, place):
        if not (found := argument.match(text, place)):
            raise ValueError("Not an argument")
        properties = parameters.get("properties")
        schema = properties.get(found["key"]) if isinstance(properties, Mapping) else None
        arguments[found["key"]], place = _typed(found["value"], schema, parameters), found.end()
    return arguments, place


@lru_cache(maxsize=16)
def _argument(tags: Tags, end: str) -> re.Pattern[str]:
    # Some formats name the value's type. Only the line breaks that the format has are taken off a value.
    same = zip(units(tags.text.rstrip()), units(tags.other), strict=False)
    middle = loosely("".join(unit if unit == other else ID for unit, other in same)).pattern
    edges = (tags.text[len(tags.text.rstrip()) :], tags.after.removesuffix(tags.after.lstrip()))
    left, right = (f"(?:{re.escape(edge)})?" for edge in edges)
    after, before = (
        re.escape(tags.after.strip()),
        f"(?:{loosely(tags.separator).pattern})?{loosely(tags.before).pattern}",
    )
    return re.compile(
        rf'{before} *(?P<key>[^<>"\n]+?){middle}{left}(?P<value>.*?){right}{after}(?={before}|{loosely(end).pattern})',
        re.DOTALL,
    )


def is_bare(schema: object) -> bool:
    """Whether its values are any text, or one of some texts. Only those can stand between tags without quotes."""
    if not isinstance(schema, Mapping) or not schema.keys() <= {*ANNOTATIONS, "enum"}:
        return False
    options = schema.get("enum", [])
    texts = isinstance(options, list) and all(isinstance(option, str) for option in options)
    return texts and schema.get("type", "string" if options else None) == "string"


def _typed(text: str, schema: object, root: Mapping[str, Any]) -> Any:
    """These formats write a text without quotes, so only the schema tells the text "1" from the number."""
    if text.startswith("<![CDATA[") and text.endswith("]]>"):
        return text[9:-3]
    if schema is None or is_bare(schema):
        return text
    try:
        value, end = read_value(text, 0)
    except ValueError:
        return text
    types = _types(schema, root)
    fits = isinstance(value, str) or "string" not in types or _TYPES[type(value)] in types
    return value if fits and not text[end:].strip() else text


def _types(schema: object, root: Mapping[str, Any], depth: int = 0) -> set[str]:
    if not isinstance(schema, Mapping) or depth > 4:
        return set()
    named = schema.get("type", [])
    types = set(map(str, named if isinstance(named, list) else [named]))
    inner = [one for key in ("anyOf", "oneOf", "allOf") if isinstance(schema.get(key), list) for one in schema[key]]
    match str(schema.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(root.get(section), Mapping):
            inner.append(root[section].get(name))
    if isinstance(options := schema.get("enum"), list):
        types |= {_TYPES.get(type(option), "string") for option in options}
    return types.union({"integer"} if "number" in types else (), *(_types(one, root, depth + 1) for one in inner))
