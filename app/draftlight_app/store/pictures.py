"""A picture of a message, and how it stands in a prompt. Its bytes are read only when something looks at it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self, cast

import msgspec
from msgspec import Meta

from draftlight.internal import Picture, PictureError

_Side = Annotated[int, Meta(ge=1, le=2**31)]
Content = str | list[dict[str, Any]]


@dataclass(frozen=True)
class AttachedPicture:
    name: str
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    media_type: str
    width: _Side
    height: _Side
    animated: bool = False
    """These five are `Picture`'s."""
    _source = cast(bytes | Path, b"")
    """No field, so that it is never written out, and no import can name a file."""

    @classmethod
    def of(cls, picture: Picture, name: str) -> Self:
        attached = cls(name, picture.digest, picture.media_type, picture.width, picture.height, picture.animated)
        return attached.found_in(picture.data)

    def found_in(self, source: bytes | Path) -> Self:
        copy = replace(self)
        object.__setattr__(copy, "_source", source)
        return copy

    def called(self, name: str) -> Self:
        return replace(self, name=name).found_in(self._source)

    @property
    def in_memory(self) -> bool:
        return isinstance(self._source, bytes) and bool(self._source)

    def read(self) -> bytes:
        try:
            data = self._source.read_bytes() if isinstance(self._source, Path) else self._source
        except OSError:
            data = b""
        if hashlib.sha256(data).hexdigest() != self.digest:
            raise PictureError(
                f"The saved copy of {self.name} is missing or damaged. Attach the same file again, which restores it, "
                "or delete its message."
            )
        return data

    @property
    def picture(self) -> Picture:
        return _Unread(self)

    @property
    def mention(self) -> str:
        """Where only text can stand."""
        return f"[Picture: {self.name}]"


class _Unread(Picture):
    """A prompt is written at every pause in typing, and counting or a cache needs no more than size and digest."""

    _attached: AttachedPicture

    def __init__(self, attached: AttachedPicture) -> None:
        facts = ("digest", "media_type", "width", "height", "animated")
        vars(self).update({name: getattr(attached, name) for name in facts}, _attached=attached)

    @property
    def data(self) -> bytes:
        return self._attached.read()


def pictures_column(pictures: Sequence[AttachedPicture]) -> str | None:
    return json.dumps(list(map(asdict, pictures)), ensure_ascii=False) if pictures else None


def read_pictures(column: str | None) -> tuple[AttachedPicture, ...]:
    """None at all of a damaged column. `PictureFolder` tells them where their bytes are."""
    try:
        return msgspec.json.decode(column, type=tuple[AttachedPicture, ...]) if column else ()
    except msgspec.DecodeError:
        return ()


def with_pictures(text: str, pictures: Sequence[AttachedPicture]) -> Content:
    """Pictures come first, so that they stay cached while the words are typed or edited."""
    if not pictures:
        return text
    return [*(one.picture.part for one in pictures), *[{"type": "text", "text": text}] * bool(text)]


def text_in(content: Content) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def pictures_in(content: Content) -> list[Picture]:
    return [] if isinstance(content, str) else [part["image"] for part in content if "image" in part]
