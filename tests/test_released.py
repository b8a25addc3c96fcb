"""A program written against a release keeps working. `released.json` holds that release's Python interface.

At a release, `python tests/test_released.py` writes it anew.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import re
from pathlib import Path

import pytest

RECORD = Path(__file__).with_name("released.json")
PACKAGES = ("draftlight", "draftlight.models", "draftlight.measure")


def parameters(function):
    """Each as `name`, `name=default`, or with a star before it if it can only be named."""
    found = inspect.signature(function).parameters.values()
    default = lambda one: "" if one.default is one.empty else "=" + re.sub(r" at 0x\w+", "", repr(one.default))  # noqa: E731
    return [f"{'*' * (one.kind is one.KEYWORD_ONLY)}{one.name}{default(one)}" for one in found]


def describe(name, value):
    if isinstance(value, enum.EnumType):
        yield from ((f"{name}.{member.name}", member.value) for member in value)
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield from ((f"{name} is a {base.__name__}", None) for base in value.__mro__[1:-2])
    elif inspect.isclass(value):
        # Only `load` makes an engine.
        yield name, None if value.__name__ == "Engine" else parameters(value)
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in sorted({*fields, *dir(value)}):
            own = getattr(value, member, None)
            if not member.startswith("_"):
                yield f"{name}.{member}", parameters(own) if inspect.isfunction(own) or inspect.ismethod(own) else None
    else:
        yield name, parameters(value) if inspect.isfunction(value) else None


def interface():
    modules = map(importlib.import_module, PACKAGES)
    exported = ((f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__)
    return dict(entry for name, value in exported for entry in describe(name, value))


def still_takes(then, now):
    """Whether every call that fitted `then` fits `now` and means the same."""
    if not isinstance(then, list):
        return then in (None, now)
    placed, names = [one for one in then if one[0] != "*"], {one.lstrip("*") for one in then}
    kept = now[: len(placed)] == placed and names <= {one.lstrip("*") for one in now}
    return kept and all("=" in one or one.lstrip("*") in names for one in now)


def test_all_that_was_released_is_there_and_takes_the_same_calls():
    now, then = interface(), json.loads(RECORD.read_bytes())
    assert {
        name: (was, now.get(name)) for name, was in then.items() if name not in now or not still_takes(was, now[name])
    } == {}


@pytest.mark.parametrize(
    ("now", "fine"),
    [
        (["a", "b=1", "d=0", "*c=2"], True),
        (["a", "b=1", "c=2"], True),
        (["a", "d=0", "b=1", "*c=2"], False),
        (["a", "b=5", "*c=2"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*c=2", "*d"], False),
    ],
)
def test_a_changed_signature_is_told_from_a_grown_one(now, fine):
    assert still_takes(["a", "b=1", "*c=2"], now) == fine


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in interface().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
