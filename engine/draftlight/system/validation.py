"""Checks parsed JSON against a type with msgspec, and says what is wrong in the words of a user."""

import re
import reprlib
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from draftlight.system.errors import DraftlightError

T = TypeVar("T")
_NOUNS: dict[object, str] = {types.StrType: "text", types.BoolType: "true or false", types.IntType: "a whole number"}
_OBJECTS, _LISTS = (types.StructType, types.DataclassType, types.DictType), (types.CollectionType, types.TupleType)


class InvalidError(DraftlightError):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place or 'It'} {problem}")
        self.place, self.problem = place, problem
        """The place is a path such as `messages[0].role`."""


def validated(data: object, kind: type[T], place: str = "") -> T:
    """`place` names `data` itself. A `description` in a field's `msgspec.Meta` says what that field must be."""
    try:
        return msgspec.convert(data, kind)
    except UnicodeEncodeError:
        raise InvalidError(place, "holds half of a surrogate pair, which is no character.") from None
    except msgspec.ValidationError as error:
        message, _, path = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
    missing = re.findall(r"^Object missing required field `(.*)`", message)
    expected, value = types.type_info(kind), data
    # msgspec leaves out the keys of a dict, so the walk ends at one.
    for step in re.findall(r"\w+", path.partition("[...]")[0]) + missing * ("[...]" not in path):
        expected, value = _inside(expected, value, step)
        place += f"[{step}]" if step.isdigit() else f".{step}" if place else step
    if "[...]" in path:
        raise InvalidError(place, f"has a wrong entry. {message}.")
    found = "but it is missing" if value is None else f"not {reprlib.repr(value)}"
    raise InvalidError(place, f"must be {_describe(expected)}, {found}.")


def _inside(kind: Any, value: Any, step: str) -> tuple[Any, object]:
    match kind:
        case types.Metadata():
            return _inside(kind.type, value, step)
        case types.UnionType():
            wanted = _LISTS if step.isdigit() else _OBJECTS
            return _inside(next(k for k in kind.types if isinstance(getattr(k, "type", k), wanted)), value, step)
        case types.StructType() | types.DataclassType():
            return next(field.type for field in kind.fields if field.encode_name == step), value.get(step)
        case types.TupleType():
            return kind.item_types[int(step)], value[int(step)]
    return kind.item_type, value[int(step)]


def _describe(kind: Any) -> str:
    match kind:
        case types.Metadata():
            return str((kind.extra_json_schema or {}).get("description") or _describe(kind.type))
        case types.UnionType():
            return " or ".join(_describe(member) for member in kind.types if not isinstance(member, types.NoneType))
        case types.EnumType():
            return f"one of {', '.join(member.value for member in kind.cls)}"
        case types.LiteralType():
            return "one of " * (len(kind.values) > 1) + ", ".join(map(str, kind.values))
        case types.IntType() | types.FloatType():
            span = "" if kind.ge is None else f" from {kind.ge}" + ("" if kind.le is None else f" to {kind.le}")
            return _NOUNS.get(type(kind), "a number") + span
        case types.TupleType():
            return f"a list of {len(kind.item_types)}"
        case types.CollectionType():
            return "a list" + ("" if kind.max_length is None else f" of at most {kind.max_length}")
    return _NOUNS.get(type(kind), "an object")
