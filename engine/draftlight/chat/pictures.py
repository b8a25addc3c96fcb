"""Pictures in a chat. Inside the engine a message's content is one text, in which a mark stands for each picture."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from draftlight.system.errors import DraftlightError
from draftlight.vision.picture import MAX_PICTURES_A_MESSAGE, Picture, PictureError
from draftlight.vision.spans import Layout, PictureSpan, Vision

_SECRET = f"zq{secrets.token_hex(8)}"
MARK = re.compile(f"({_SECRET}[0-9a-f]{{64}}qz)")
"""No text of a user or a model holds one."""
KEY = "draftlight_pictures"
"""Of a checked message, for its `Pictures`."""


class CannotSeeError(DraftlightError):
    """A prompt has a picture, and the model takes none."""


class Pictures(dict[str, Picture]):
    """By their marks."""


def mark(picture: Picture) -> str:
    return f"{_SECRET}{picture.digest}qz"


def count(content: object) -> int:
    """Of the pictures in a message's content, without reading any."""
    parts = content if isinstance(content, list | tuple) else ()
    return sum(isinstance(part, Mapping) and part.get("type") in ("image", "image_url") for part in parts)


def read_parts(parts: Sequence[Any], number: int) -> tuple[str, Pictures]:
    """The content of message `number`, given as OpenAI's parts."""
    texts, pictures, seen = list[str](), Pictures(), 0
    if (many := count(parts)) > MAX_PICTURES_A_MESSAGE:
        raise PictureError(f"Message {number} has {many} pictures, and a message may have {MAX_PICTURES_A_MESSAGE}.")
    for place, part in enumerate(parts, 1):
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
                continue
            case {"type": "image", "image": Picture() as picture}:
                seen += 1
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                picture = Picture.from_url(url, f"Picture {(seen := seen + 1)} of message {number}")
            case _:
                raise DraftlightError(f"Part {place} of message {number} must be a text part or an image_url part.")
        texts.append(mark(picture))
        pictures[mark(picture)] = picture
    return "".join(texts), pictures


def as_parts(content: str) -> list[dict[str, str]]:
    """For a template that writes pictures. Each is followed by its mark, which says which one it is."""
    parts: list[dict[str, str]] = []
    for place, piece in enumerate(MARK.split(content)):
        parts += [{"type": "image"}] * (place % 2) + [{"type": "text", "text": piece}] * bool(piece)
    return parts or [{"type": "text", "text": ""}]


def layouts(chat: Iterable[Mapping[str, Any]], vision: Vision | None, cannot_see: str) -> dict[str, Layout]:
    """Of a chat's pictures, by their marks."""
    pictures = {mark: picture for message in chat for mark, picture in message.get(KEY, {}).items()}
    if not pictures:
        return {}
    if vision is None:
        raise CannotSeeError(cannot_see)
    return {mark: vision.layout(picture) for mark, picture in pictures.items()}


def laid_out(text: str, layouts: Mapping[str, Layout]) -> Iterator[str | PictureSpan]:
    """Texts and spans by turns. The tokens around a picture's rows are part of the texts, as for transformers."""
    run = ""
    for piece in MARK.split(text) if layouts else [text]:
        for one in layouts.get(piece, [piece]):
            if isinstance(one, str):
                run += one
            else:
                yield from (run, one)
                run = ""
    yield run
