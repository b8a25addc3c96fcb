"""Finds tool calls in a reply as it streams."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from draftlight.chat.calls.arguments import JSON, after_space, loosely, past, read_members, read_tagged, read_value
from draftlight.chat.calls.format import COMMON, PYTHON_TAG, CallFormat, Json, Tool, ToolCall, function_of
from draftlight.chat.markup import TAG, any_of, possible_start

_BARE_STARTS = ('{"name"', '{"type":"function"')
_LAST_CHARACTERS = frozenset("}])>")
"""No call ends in another."""


class _Run(NamedTuple):
    calls: list[ToolCall]
    end: int
    closed: bool = True
    """The last call's tail is there too."""


class CallReader:
    """Splits an answer into content and calls. Text passes through until a call may begin.

    It reads the model's own format, which is `EngineInfo.call_format`, and the common ones.
    """

    def __init__(self, tools: Sequence[Tool], call_format: CallFormat | None = None) -> None:
        self._parameters = {str(one.get("name")): one.get("parameters") or {} for one in map(function_of, tools)}
        self._formats = [*filter(None, [call_format]), *COMMON]
        self._markers = {PYTHON_TAG, *(one.trigger for one in self._formats if one.marked)}
        self._marker = any_of(self._markers)
        unmarked = (one.trigger + name for one in self._formats if not one.marked for name in self._parameters)
        self._bare_starts = (*_BARE_STARTS, *("".join(start.split()) for start in unmarked))
        self._held = ""
        self._at_start, self._holding, self._given = True, False, 0

    def push(self, text: str) -> list[str | ToolCall]:
        """The content that this text releases, and the calls that it completes."""
        if not self._parameters:
            return [text] if text else []
        self._held += text
        content = "" if self._holding else self._release()
        calls = []
        if self._holding and not _LAST_CHARACTERS.isdisjoint(text):
            run = self._run(self._held, after_space(self._held, 0))
            calls = run.calls[self._given : len(run.calls) - (not run.closed)]
            self._given += len(calls)
        return [content, *calls] if content else [*calls]

    def finish(self) -> list[str | ToolCall]:
        """All the rest. A call that is malformed or cut short stays text."""
        text, pieces, done = self._held, list[str | ToolCall](), 0
        for start in [after_space(text, 0), *(marker.start() for marker in self._marker.finditer(text))]:
            if self._holding and start >= done and (run := self._run(text, start)).calls:
                pieces += [text[done:start].rstrip(), *run.calls]
                done = after_space(text, run.end)
        given, self._held, self._given = self._given, "", 0
        return [piece for piece in (*pieces, text[done:]) if piece][given:]

    def _release(self) -> str:
        if self._at_start:
            start = "".join(self._held.split())
            self._holding = start.startswith(self._bare_starts)
            if self._holding or any(bare.startswith(start) for bare in self._bare_starts):
                return ""
            self._at_start = False
        marker = self._marker.search(self._held)
        self._holding = marker is not None
        # White space before a call only sets it apart.
        content = self._held[: marker.start() if marker else possible_start(self._held, self._markers)].rstrip()
        self._held = self._held[len(content) :]
        return content

    def _run(self, text: str, start: int) -> _Run:
        """The calls that begin here, by the format that reads most of them."""
        marked = bool(self._marker.match(text, start))
        start = past(loosely(PYTHON_TAG), text, start)
        runs = [self._by_format(one, text, start) for one in self._formats] + [self._as_json(text, start)]
        best = max(runs, key=lambda run: (len(run.calls), run.end))
        # Without a marker, only a known name tells a call from an answer in JSON.
        return best if marked or all(call.name in self._parameters for call in best.calls) else _Run([], start)

    def _by_format(self, form: CallFormat, text: str, start: int) -> _Run:
        run, lead = _Run([], start), loosely(form.opening)
        heads = [loosely(form.head), *([re.compile(rf"\s*{form.other_heads}")] if form.other_heads else [])]
        with suppress(ValueError, RecursionError):
            while (led := lead.match(text, run.end)) and (
                head := next(filter(None, (one.match(text, led.end()) for one in heads)), None)
            ):
                arguments, end = self._arguments(form, head[1], text, head.end())
                tail = loosely(form.tail).match(text, end)
                end = tail.end() if tail else past(loosely(_first(form.tail)), text, end)
                if not tail and text[end:].strip() and not self._marker.match(text, after_space(text, end)):
                    return run if run.calls else _Run([], start)
                run = _Run([*run.calls, ToolCall(head[1], arguments)], end, bool(tail))
                lead = re.compile(f"(?:{loosely(form.separator or '').pattern})?")
        return run._replace(end=past(loosely(form.closing), text, run.end)) if run.calls else run

    def _arguments(self, form: CallFormat, name: str, text: str, place: int) -> tuple[Json, int]:
        if text.startswith("{", after_space(text, place)):
            return read_value(text, place)
        if form.tags:
            return read_tagged(text, place, form.tags, _first(form.tail), self._parameters.get(name, {}))
        if form.keywords:
            return read_members(text, place, ")")
        raise ValueError("No arguments")

    def _as_json(self, text: str, start: int) -> _Run:
        """Calls as JSON objects that stray from a format: their keys in another order, or the arguments in a string."""
        run = _Run([], start)
        with suppress(ValueError, RecursionError):
            while True:
                marker = self._marker.match(text, place := after_space(text, run.end))
                value, end = JSON.raw_decode(text, after_space(text, marker.end() if marker else place))
                calls = list(_calls(value))
                if run.calls and not marker and any(call.name not in self._parameters for call in calls):
                    break
                closing = f"</{marker[0][1:]}" if marker and re.fullmatch(r"<\w+>", marker[0]) else ""
                closed = loosely(closing).match(text, end)
                run = _Run(run.calls + calls, past(loosely(";"), text, closed.end() if closed else end), bool(closed))
        return run


def _first(markup: str) -> str:
    """As far as its first bracket or tag."""
    found = re.search(rf"{TAG.pattern}|[}})]", markup)
    return markup[: found.end()] if found else markup


def _calls(value: object) -> Iterator[ToolCall]:
    match value:
        case [_, *_]:
            for item in value:
                yield from _calls(item)
            return
        case {"function": dict(inner)}:
            yield from _calls(inner)
            return
        case {"name": str(name), **rest} if rest.keys() & {"arguments", "parameters"} or rest.keys() <= {"type", "id"}:
            arguments = rest.get("arguments") or rest.get("parameters") or {}
            arguments = JSON.decode(arguments) if isinstance(arguments, str) else arguments
            if isinstance(arguments, dict):
                yield ToolCall(name, arguments)
                return
    raise ValueError("Not a call")
