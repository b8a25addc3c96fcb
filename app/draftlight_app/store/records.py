"""What the store hands out."""

import bisect
import json
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from draftlight import DraftlightError, Settings
from draftlight_app.store.attachments.ranges import Extent, read_ranges, write_ranges
from draftlight_app.store.coverage import Coverage
from draftlight_app.store.pictures import AttachedPicture, with_pictures
from draftlight_app.store.steps import Step, calls_of, last_step, step_messages

Pictures = tuple[AttachedPicture, ...]
LEFT_OUT = "[Left out of this file: "
NEXT, SYSTEM_PROMPT = 0, -1
"""In place of the id of a message that is being edited: the next message, and the prompt of the chat not begun."""
FORK = "(fork)"
"""Ends the title of a chat that was forked from another."""


class StoreError(DraftlightError):
    """Chats could not be read or saved. A failed save changes nothing."""


class Status(StrEnum):
    DONE = "done"
    STREAMING = "streaming"
    STOPPED = "stopped"
    LIMIT = "limit"
    INTERRUPTED = "interrupted"
    FAILED = "failed"

    @property
    def can_continue(self) -> bool:
        return self not in (Status.DONE, Status.STREAMING)


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str
    encoding: str = ""
    """What a text file was read as, unless that was UTF-8."""
    pages: tuple[int, ...] = ()
    """Where in the text each page or slide begins, if the document has such."""
    chosen: str = ""
    """The only pages that the model gets, or in a file without pages the only lines: "3–7, 12"."""
    passages: bool = False
    """The user wants passages, even if the file would fit."""

    @cached_property
    def key(self) -> int:
        """Finds it again in a fork or an import, where ids differ."""
        return zlib.crc32(f"{self.name}\0{self.text}".encode(errors="replace"))

    @cached_property
    def unit(self) -> Literal["page", "line"]:
        return "page" if self.pages or "\f" in self.text else "line"

    @cached_property
    def starts(self) -> list[int]:
        """Of its pages, or else of its lines. In plain text, a form feed ends a page."""
        ends = re.finditer("\f" if self.unit == "page" else "\n", self.text.rstrip())
        return [0, *(sorted(max(start, 0) for start in self.pages)[1:] if self.pages else (end.end() for end in ends))]

    @property
    def scope(self) -> tuple[Extent, ...]:
        """What the model may get of the text."""
        if not self.chosen:
            return ((0, len(self.text)),)
        edges = [min(edge, len(self.text)) for edge in (*self.starts, len(self.text))]
        return tuple((edges[first], edges[end]) for first, end in self._ranges(self.chosen))

    def choosing(self, typed: str) -> "Attachment":
        """With only these pages or lines."""
        return replace(self, chosen=write_ranges(self._ranges(typed)))

    def numbers(self, span: Extent) -> tuple[int, int]:
        """The first and the last page or line of a stretch, from 1."""
        return bisect.bisect(self.starts, span[0]), bisect.bisect(self.starts, max(span[1] - 1, span[0]))

    def place(self, span: Extent) -> str:
        first, last = self.numbers(span)
        return f"{self.unit} {first}" if first == last else f"{self.unit}s {first}–{last}"

    def _ranges(self, typed: str) -> tuple[Extent, ...]:
        return read_ranges(typed, len(self.starts), self.unit, self.name)

    @property
    def left_out(self) -> str:
        """What the document holds and its text does not, as the last line of that text names it."""
        _, found, kinds = self.text.rpartition("\n")[2].partition(LEFT_OUT)
        return kinds.removesuffix("]") if found else ""


@dataclass(frozen=True)
class Unsent:
    """A half-typed message."""

    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    pictures: Pictures = ()

    @property
    def is_blank(self) -> bool:
        return not (self.text.strip() or self.attachments or self.pictures)

    @property
    def as_question(self) -> "Message":
        return Message(role="user", content=self.text.rstrip(), attachments=self.attachments, pictures=self.pictures)

    def __add__(self, other: "Unsent") -> "Unsent":
        text = "\n\n".join(filter(None, (self.text, other.text)))
        files = self.attachments + tuple(file for file in other.attachments if file not in self.attachments)
        return Unsent(text, files, self.pictures + tuple(one for one in other.pictures if one not in self.pictures))


@dataclass(frozen=True)
class Folder:
    name: str
    chats: int
    """How many it holds."""


@dataclass(frozen=True, kw_only=True)
class Chat:
    id: int = 0
    uid: str = ""
    """Names the chat across exports."""
    title: str = ""
    pinned: bool = False
    folder: str = ""
    """Its name; empty for none."""
    servers: tuple[str, ...] = ()
    """The names of the MCP servers whose tools it uses."""
    system_prompt: str = ""
    settings: Settings | None = None
    """None stands for the model's defaults."""
    created: float = 0.0
    updated: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Message:
    id: int = 0
    chat_id: int = 0
    parent_id: int | None = None
    role: str
    content: str = ""
    thought: str = ""
    status: Status = Status.DONE
    error: str = ""
    model: str = ""
    attachments: tuple[Attachment, ...] = ()
    pictures: Pictures = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    """`name`, `tool_calls` and `tool_call_id` of an imported message."""
    created: float = 0.0
    chosen: int = 0
    """Of its siblings, the one with the highest number is on the current branch."""
    siblings: tuple[int, ...] = ()
    """Oldest first, itself included."""
    has_trace: bool = False
    coverage: Coverage | None = None
    """Of a reply, unless it was given the whole chat and that has no files."""
    steps: tuple[Step, ...] = ()
    """Of a reply that used tools."""

    @property
    def answer(self) -> str:
        """The content after the last tool call. It is what an edit changes."""
        return self.content[last_step(self.steps).content_end :]

    @property
    def heading(self) -> str:
        """What a chat that begins with it is named after."""
        return self.content.strip() or ", ".join(file.name for file in self.attachments + self.pictures)

    @property
    def question(self) -> str:
        """As the trace of a reply names it."""
        return "\n".join(filter(None, (*(one.mention for one in self.pictures), self.content)))

    @property
    def as_typed(self) -> Unsent:
        return Unsent(self.answer, self.attachments, self.pictures)

    @property
    def all_pictures(self) -> Pictures:
        """With those that tools gave."""
        return self.pictures + tuple(one for call in calls_of(self.steps) for one in call.pictures)

    def mapping_pictures(self, change: Callable[[Pictures], Pictures]) -> "Message":
        if not self.all_pictures:
            return self
        calls = ([replace(call, pictures=change(call.pictures)) for call in step.calls] for step in self.steps)
        steps = (replace(step, calls=tuple(changed)) for step, changed in zip(self.steps, calls, strict=True))
        return replace(self, pictures=change(self.pictures), steps=tuple(steps))

    def naming_pictures(self, line: Callable[[AttachedPicture], str]) -> "Message":
        """With a line of text in place of each."""

        def named(pictures: Pictures, text: str) -> str:
            return "\n".join(filter(None, (*map(line, pictures), text)))

        if not self.all_pictures:
            return self
        calls = ([replace(c, result=named(c.pictures, c.result), pictures=()) for c in s.calls] for s in self.steps)
        steps = (replace(step, calls=tuple(changed)) for step, changed in zip(self.steps, calls, strict=True))
        return replace(self, content=named(self.pictures, self.content), pictures=(), steps=tuple(steps))

    @property
    def imported_calls(self) -> list[str]:
        """The tool calls that another program made, for display."""
        return [_call_text(call) for call in self.extra.get("tool_calls", ())]


def _call_text(call: object) -> str:
    match call:
        case {"function": {"name": name, "arguments": arguments}}:
            return f"{name}({arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)})"
    return json.dumps(call, ensure_ascii=False)


@dataclass(frozen=True)
class Hit:
    chat: Chat
    message_id: int | None
    """None if the title matched."""
    snippet: str


def current_branch(tree: Iterable[Message]) -> list[Message]:
    chosen = {message.parent_id: message for message in sorted(tree, key=lambda message: (message.chosen, message.id))}
    branch: list[Message] = []
    while (message := chosen.pop(branch[-1].id if branch else None, None)) is not None:
        branch.append(message)
    return branch


def prompt_content(text: str, attachments: Sequence[Attachment] = ()) -> str:
    """A message as the model reads it. Files come first, so that an edit of the question leaves them cached."""
    files = [f'<file name="{file.name}">\n{file.text.rstrip()}\n</file>' for file in attachments]
    return "\n\n".join([*files, text] if text else files)


def prompt_message(message: Message) -> dict[str, Any]:
    """Without its steps."""
    content = with_pictures(prompt_content(message.answer, message.attachments), message.pictures)
    return {"role": message.role, "content": content, **message.extra}


def prompt_messages(system_prompt: str, messages: Iterable[Message]) -> list[dict[str, Any]]:
    """The prompt for a reply to the last of `messages`. Replies without text are left out.

    Earlier thoughts go with it, and the model's template decides whether to write them.
    """
    prompt: list[dict[str, Any]] = [{"role": "system", "content": system_prompt}] if system_prompt.strip() else []
    for message in messages:
        prompt += step_messages(message.content, message.thought, message.steps)
        thought = message.thought[last_step(message.steps).thought_end :]
        if message.role != "assistant" or message.answer or message.extra:
            prompt.append(prompt_message(message) | ({"reasoning_content": thought} if thought else {}))
    return prompt
