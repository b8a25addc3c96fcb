"""Runs one tool call of a turn: asks the user, calls the server, and cuts the result to the context. No Qt."""

import asyncio
import json
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from draftlight import Called
from draftlight.internal import CannotSeeError, Picture
from draftlight_app.fitting import Count, picture_tokens
from draftlight_app.store import AttachedPicture, Call, Outcome
from draftlight_app.store.text import whole_characters
from draftlight_app.tools import Servers, ServerTool, Toolbox

_LEAST_RESULT_TOKENS = 64
_SHORT = 120
"""Characters of an argument: about a line."""
_HIDDEN = ("Cc", "Cf", "Zl", "Zp")
"""Unicode's categories of control characters, of those that turn or join text, and of other line ends."""


class Permission(Enum):
    ONCE = auto()
    ALWAYS = auto()
    NO = auto()


@dataclass(kw_only=True)
class Tools:
    servers: Servers
    names: Sequence[str]
    """Of the servers whose tools the model is offered."""
    ask: Callable[[ServerTool, Call], Awaitable[Permission]]
    """Puts a call to the user. Nothing else can permit one."""
    ask_again: bool = False
    """A call may have run without its result being known, so earlier permissions do not count in this turn."""
    _renewed: set[ServerTool] = field(default_factory=set)

    async def permitted(self, tool: ServerTool, call: Call) -> bool:
        if self.servers.allows(tool) and (tool in self._renewed or not self.ask_again):
            return True
        permission = await self.ask(tool, call)
        if permission is Permission.ALWAYS:
            self.servers.allow(tool)
            self._renewed.add(tool)
        return permission is not Permission.NO

    async def run(self, tool: ServerTool, call: Call, room: int, count: Count) -> Call:
        """With its result, in at most `room` tokens."""
        result = await self.servers.call(tool, call.arguments)
        whole = whole_characters(result.text)
        pictures, tokens = await asyncio.to_thread(_first_pictures, result.pictures, room, count)
        text = await asyncio.to_thread(_start_of, whole, max(room - tokens, _LEAST_RESULT_TOKENS), count)
        note = f"\n\n[The result is cut here, after {len(text):,} characters: the rest does not fit the context.]"
        outcome, cut = Outcome.FAILED if result.failed else Outcome.DONE, text != whole
        text += note * cut
        if len(pictures) < len(result.pictures):
            text += f"\n\n[From picture {len(pictures) + 1} on, all are left out: they do not fit the context.]"
            cut = True
        attached = (AttachedPicture.of(one, f"{tool.alias}, picture {n}") for n, one in enumerate(pictures, 1))
        return replace(call, outcome=outcome, result=text, cut=cut or result.cut, pictures=tuple(attached))


def new_call(called: Called, number: int, toolbox: Toolbox) -> Call:
    """`number` counts the chat's calls. Python reads NaN and half a surrogate pair as JSON, but nothing else does."""
    written = whole_characters(json.dumps([called.call.name, called.call.arguments], ensure_ascii=False))
    name, arguments = json.loads(written, parse_constant=str)
    call = Call(id=f"call{number:05}", name=name, arguments=arguments, start=called.start, end=called.end)
    return replace(call, server=tool.server, host=tool.host) if (tool := toolbox.find(name)) else call


def argument_lines(call: Call) -> str:
    """For the user to judge: each whole, with no character hidden. Long ones come last, or they would hide the rest."""
    lines = sorted(_arguments(call), key=lambda line: len(line) if len(line) > _SHORT or "\n" in line else 0)
    return "\n".join(line.replace("\n", "\n    ") for line in lines) or "No arguments"


def argument_summary(call: Call) -> str:
    return ", ".join(" ".join(line[:_SHORT].split()) + "…" * (len(line) > _SHORT) for line in _arguments(call))


def _arguments(call: Call) -> list[str]:
    def shown(value: object) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _HIDDEN and c not in "\n\t" else c for c in text)

    return [f"{shown(name)}: {shown(value)}" for name, value in call.arguments.items()]


def _start_of(text: str, room: int, count: Callable[[str], int]) -> str:
    while (tokens := count(text)) > room:
        text = text[: int(len(text) * 0.98 * room / tokens)]
    return text


def _first_pictures(pictures: Sequence[Picture], room: int, count: Count) -> tuple[Sequence[Picture], int]:
    """Those that fit, and their tokens. For a model that cannot see they are only named, so all stay for the user."""
    try:
        while (tokens := picture_tokens(pictures, count)) > room - _LEAST_RESULT_TOKENS and pictures:
            pictures = pictures[:-1]
    except CannotSeeError:
        return pictures, 0
    return pictures, tokens
