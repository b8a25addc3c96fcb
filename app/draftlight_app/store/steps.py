"""The tool calls of a reply.

A whole turn is one message with one trace. Its `content` is all that the model wrote, the calls' markup too, so that
each character keeps its token. The steps say where the calls stand in it, and what came of them.
"""

import json
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import msgspec

from draftlight import InvalidError, validated
from draftlight_app.store.pictures import AttachedPicture, with_pictures

OPEN = sys.maxsize
"""The end of a stretch that is still being written."""
_log = logging.getLogger(__name__)


class Outcome(StrEnum):
    NOT_RUN = "not run"
    BEGUN = "begun"
    """It was sent to its server. In a reply that has ended, nobody knows whether it took effect."""
    DONE = "done"
    FAILED = "failed"
    DECLINED = "declined"


_NO_RESULT = {
    Outcome.NOT_RUN: "This call was not run.",
    Outcome.BEGUN: "This call was interrupted before it answered. It may or may not have taken effect.",
    Outcome.DECLINED: "The user declined this call, so it was not run.",
}


@dataclass(frozen=True, kw_only=True)
class Call:
    id: str = ""
    name: str = ""
    """As the model wrote it."""
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    start: int
    end: int = OPEN
    """Of its markup, in characters of the content."""
    server: str = ""
    host: str = ""
    """Where its server is, unless that is this machine."""
    outcome: Outcome = Outcome.NOT_RUN
    result: str = ""
    cut: bool = False
    """The result is only the start of what the server answered."""
    pictures: tuple[AttachedPicture, ...] = ()
    """Of the result."""

    @property
    def answer(self) -> str:
        """What the model is told."""
        return _NO_RESULT.get(self.outcome, self.result)

    @property
    def searched(self) -> str:
        """Without JSON's escapes, which would join the letter of a line break to the next word."""
        return re.sub(r"\\.", " ", f"{self.name} {json.dumps(self.arguments, ensure_ascii=False)}")


@dataclass(frozen=True, kw_only=True)
class Step:
    """What the model wrote in one go, if that held calls. It begins where the step before it ends."""

    calls: tuple[Call, ...] = ()
    content_end: int = OPEN
    thought_end: int = OPEN
    tokens_end: int = OPEN
    token_ids: tuple[int, ...] = field(default=(), compare=False)
    """Only while its turn runs. The next prompt repeats them exactly, so they stay cached."""


START = Step(content_end=0, thought_end=0, tokens_end=0)


class Part(NamedTuple):
    """A stretch of a reply's thought, or else of its content."""

    kind: Literal["thought", "words", "call"]
    start: int
    end: int = OPEN

    def of(self, text: str) -> str:
        return text[self.start : self.end]


def last_step(steps: Sequence[Step]) -> Step:
    """The reply's final thought and answer begin where this ends."""
    return steps[-1] if steps else START


def calls_of(steps: Sequence[Step]) -> list[Call]:
    return [call for step in steps for call in step.calls]


def parts_of(steps: Sequence[Step]) -> Iterator[tuple[Part, Call | None]]:
    """In reading order, without the final thought and answer."""
    for before, step in zip((START, *steps), steps, strict=False):
        yield from _parts(before, step)


def words_of(content: str, steps: Sequence[Step]) -> str:
    """A reply's text without its calls."""
    if not steps:
        return content
    return _joined([*_words(content, parts_of(steps)), content[steps[-1].content_end :]])


def step_messages(content: str, thought: str, steps: Sequence[Step]) -> Iterator[dict[str, Any]]:
    """As OpenAI's API has them."""
    for before, step in zip((START, *steps), steps, strict=False):
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in step.calls
        ]
        said = {"role": "assistant", "content": _joined(_words(content, _parts(before, step))), "tool_calls": calls}
        more = {"reasoning_content": thought[before.thought_end : step.thought_end], "token_ids": list(step.token_ids)}
        yield said | {name: value for name, value in more.items() if value}
        for call in step.calls:
            yield {"role": "tool", "tool_call_id": call.id, "content": with_pictures(call.answer, call.pictures)}


def steps_to_json(steps: Sequence[Step]) -> list[dict[str, Any]]:
    written = msgspec.to_builtins([asdict(replace(step, token_ids=())) for step in steps])
    for call in (call for step in written for call in step["calls"] if not call["pictures"]):
        del call["pictures"]
    return [{name: value for name, value in step.items() if name != "token_ids"} for step in written]


def steps_from_json(data: object, content: str) -> tuple[Step, ...]:
    steps = validated(data, tuple[Step, ...], '"steps"')
    places = [0]
    for step in steps:
        places += [*(place for call in step.calls for place in (call.start, call.end)), step.content_end]
    if places != sorted(places) or places[-1] > len(content) or not all(step.calls for step in steps):
        raise InvalidError('"steps"', "must each hold calls, at places that run in order through the content.")
    return tuple(replace(step, token_ids=()) for step in steps)


def read_steps(column: str | None, content: str) -> tuple[Step, ...]:
    """Damage costs a reply its cards and results. Its calls then show as the text that they are."""
    try:
        return steps_from_json(json.loads(column), content) if column else ()
    except (ValueError, InvalidError):
        _log.warning("The tool calls of a reply cannot be read")
        return ()


def _parts(before: Step, step: Step) -> Iterator[tuple[Part, Call | None]]:
    yield Part("thought", before.thought_end, step.thought_end), None
    place = before.content_end
    for call in step.calls:
        yield Part("words", place, call.start), None
        yield Part("call", call.start, call.end), call
        place = call.end
    yield Part("words", place, step.content_end), None


def _words(content: str, parts: Iterator[tuple[Part, Call | None]]) -> list[str]:
    return [part.of(content) for part, _ in parts if part.kind == "words"]


def _joined(texts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, texts)))
