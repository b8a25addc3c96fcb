"""What servers offer and answer, as plain records."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from draftlight.internal import Picture

_LONGEST_NAME = 64


@dataclass(frozen=True, kw_only=True)
class ServerTool:
    server: str
    name: str
    alias: str
    """What the model calls it."""
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)
    host: str = ""
    """Where its arguments go. Empty for this machine."""

    @property
    def schema(self) -> dict[str, Any]:
        function = {"name": self.alias, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool = False
    cut: bool = field(default=False, compare=False)
    pictures: tuple[Picture, ...] = ()
    """The text has a line for each."""


class State(StrEnum):
    OFF = "off"
    IDLE = "idle"
    """It is on, and starts when it is needed."""
    STARTING = "starting"
    RUNNING = "running"
    FAILED = "failed"


@dataclass(frozen=True)
class Status:
    state: State
    tools: tuple[ServerTool, ...] = ()
    problem: str = ""


class Toolbox:
    """The tools of one turn, each under a name of its own."""

    def __init__(self, tools: Sequence[ServerTool] = (), problems: Sequence[tuple[str, str]] = ()) -> None:
        self.problems = list(problems)
        """Each server that gives no tools, with the reason."""
        self._by_alias: dict[str, ServerTool] = {}
        uses = Counter(plain_name(tool.name) for tool in tools)
        for tool in tools:
            alias = stem = plain_name(tool.name if uses[plain_name(tool.name)] == 1 else f"{tool.server}_{tool.name}")
            number = 1
            while alias in self._by_alias or (alias != plain_name(tool.name) and alias in uses):
                alias = f"{stem[: _LONGEST_NAME - 5]}_{(number := number + 1)}"
            self._by_alias[alias] = replace(tool, alias=alias)

    @property
    def tools(self) -> list[ServerTool]:
        return list(self._by_alias.values())

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [tool.schema for tool in self.tools]

    def find(self, alias: str) -> ServerTool | None:
        return self._by_alias.get(alias)


def plain_name(name: str) -> str:
    """One that every call format can write."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[-_LONGEST_NAME:] or "_"
