"""A chat on its way in, and what the readers of all formats share."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from draftlight import DraftlightError, InvalidError, Settings, validated
from draftlight.internal import MAX_PICTURES_A_MESSAGE, PictureError
from draftlight_app.store.imports.album import Album
from draftlight_app.store.records import Chat, Message, Pictures, Unsent
from draftlight_app.store.rows import LATEST

T = TypeVar("T")
Json = dict[str, Any]
NOT_TEXT = "pictures or other parts that are not text"
UNFIT = "pictures that are damaged, too large or of another format"
TOO_MANY = f"pictures past the first {MAX_PICTURES_A_MESSAGE} of a message"
CITATIONS = "citations"


@dataclass
class Incoming:
    """Its messages are numbered from 1. A date of 0 is unknown."""

    album: Album
    chat: Chat = field(default_factory=Chat)
    tree: list[Message] = field(default_factory=list)
    traces: dict[int, bytes] = field(default_factory=dict)
    unsent: dict[int, Unsent] = field(default_factory=dict)
    """By the message that it edits, or under `NEXT`."""
    left_out: Counter[str] = field(default_factory=Counter)
    named_by_content: bool = False
    """A stored chat with its uid came from this very content, whatever the user has made of it since."""

    def describe(self, **fields: Any) -> None:
        self.chat = dataclasses.replace(self.chat, **fields)

    def picture(self, source: object, name: object = "") -> Pictures:
        """As `Album.take` finds it; or else none, which is reported."""
        try:
            found = self.album.take(source, str(name or "")) if isinstance(source, str) else None
        except PictureError:
            self.left_out[UNFIT] += 1
            return ()
        self.left_out[NOT_TEXT] += found is None
        return (found,) if found else ()

    def fitting(self, message: Message) -> Message:
        """With only the pictures that a model could be given."""
        most = MAX_PICTURES_A_MESSAGE if message.role in ("user", "tool") else 0
        if len(message.pictures) <= most:
            return message
        self.left_out[TOO_MANY if most else NOT_TEXT] += len(message.pictures) - most
        return dataclasses.replace(message, pictures=message.pictures[:most])

    def add(self, parent: int | None, message: Message) -> int:
        message = self.fitting(message)
        self.tree.append(dataclasses.replace(message, id=len(self.tree) + 1, parent_id=parent))
        return len(self.tree)

    def say(self, parent: int | None, message: Message) -> int | None:
        """As `add`, but a system message that opens the chat joins its system prompt."""
        if parent is None and message.role == "system" and not message.attachments:
            self.instruct(self.fitting(message).content)
            return None
        return self.add(parent, message)

    def instruct(self, text: str) -> None:
        if text not in self.chat.system_prompt:
            self.describe(system_prompt="\n\n".join(filter(None, (self.chat.system_prompt, text))))

    def choose(self, number: int | None) -> None:
        """Put a message and its ancestors on the current branch."""
        while number is not None:
            message = self.tree[number - 1] = dataclasses.replace(self.tree[number - 1], chosen=1)
            number = message.parent_id

    def set(self, name: str, value: Any) -> None:
        """A setting that Draftlight lacks, or whose value it cannot take, is reported."""
        try:
            self.describe(settings=dataclasses.replace(self.chat.settings or Settings(), **{name: value}))
        except (TypeError, DraftlightError):
            self.left_out[f'the setting "{name[:40]}"'] += 1


class Fields:
    """The fields of an object, which are taken one by one so that the rest can be reported. Null is as absent."""

    def __init__(self, data: object) -> None:
        self.rest = {name: value for name, value in validated(data, Json).items() if value is not None}

    def take(self, name: str, kind: type[T] | Any, default: T) -> T:
        return validated(self.rest.pop(name), kind, f'"{name}"') if name in self.rest else default

    def find(self, kind: type[T], *names: str) -> T | None:
        """The first that has such a value. Programs use these names for other things too, so no other is an error."""
        for name in filter(self.rest.__contains__, names):
            with suppress(InvalidError):
                if value := validated(self.rest[name], kind):
                    del self.rest[name]
                    return value
        return None

    def take_date(self, name: str) -> float:
        value = self.rest.pop(name, "")
        if (seconds := to_seconds(value or 0)) is None:
            raise InvalidError(f'"{name}"', f"must be a date like 2026-01-31T12:00:00Z, not {value!r:.40}.")
        return seconds

    def find_date(self, *names: str) -> float:
        return next((self.take_date(name) for name in names if to_seconds(self.rest.get(name))), 0.0)

    def report(self, incoming: Incoming, bookkeeping: frozenset[str]) -> None:
        for name, value in self.rest.items():
            if value and name not in bookkeeping:
                incoming.left_out[f'the field "{name[:40]}"'] += 1


def to_seconds(value: Any) -> float | None:
    """From an ISO 8601 date, or seconds or milliseconds since 1970."""
    try:
        seconds = datetime.fromisoformat(value).timestamp() if isinstance(value, str) else float(value)
    except (ValueError, TypeError, OverflowError, OSError):
        return None
    seconds = seconds / 1000 if seconds > LATEST and not isinstance(value, str) else seconds
    return seconds if 0 <= seconds <= LATEST else None


@contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except DraftlightError as error:
        raise DraftlightError(f"{place}: {error}") from None


def parents_first(parents: Mapping[str, str | None]) -> list[str]:
    """Siblings keep their order. A node whose parent is missing is a root."""
    children = defaultdict(list)
    for node, parent in parents.items():
        children[parent if parent in parents else None].append(node)
    order = children[None]
    for node in order:
        order += children[node]
    if len(order) < len(parents):
        raise DraftlightError("Some of its messages are their own ancestors.")
    return order


def tool_call(call_id: str, name: str, arguments: object) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
