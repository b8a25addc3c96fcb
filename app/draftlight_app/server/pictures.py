"""The pictures of a request. What becomes of one depends on the model, which may change while the request waits."""

from collections.abc import Sequence
from typing import Any

from draftlight import EngineInfo
from draftlight.internal import MAX_PICTURES, MAX_PICTURES_A_MESSAGE, Picture, PictureError
from draftlight_app.seeing import remedy
from draftlight_app.server.errors import ApiError, invalid, unsupported

PICTURE_PARTS = ("image_url", "input_image", "image")
"""Of Chat Completions, Responses and Messages."""

_NO_FILES = "no files are stored here. Send the picture's bytes in base64."
_OWN_SIZE = "has no effect here: the model scales each picture in its own way."


class SentPicture:
    """As it stood in the request. It is decoded only for a model that sees."""

    def __init__(self, part: dict[str, Any], place: str, *, optional: bool) -> None:
        """An optional one is left out for a model that cannot see."""
        self.kind: str = part["type"]
        self.place, self.optional = place, optional
        field, self._source = _source(part)
        self._field, self._unheeded = f"{place}.{field}", _unheeded(part)
        self.size = len(self._source) if isinstance(self._source, str) else 0
        """In characters of the request."""

    def read(self) -> Picture:
        """The first call may take half a second."""
        if not isinstance(self._source, Picture):
            self._source = self._decoded(self._source)
        return self._source

    def notices(self, info: EngineInfo) -> list[str]:
        if not info.sees:
            return [f"The chat holds {self.kind!a}, which is left out. {info.cannot_see}"]
        moving = ["The model sees only the first frame of an animated picture."] * self.read().animated
        return [*(f"A picture's {field} {_OWN_SIZE}" for field in self._unheeded), *moving]

    def _decoded(self, text: object) -> Picture:
        if self._field.endswith(".file_id"):
            raise unsupported(self._field, _NO_FILES)
        if not isinstance(text, str):
            raise invalid(self._field, "must be text that holds the picture in base64.")
        try:
            return (Picture.from_base64 if self._field.endswith(".data") else Picture.from_url)(text, self._field)
        except PictureError as error:
            raise ApiError(400, str(error), param=self._field, code="invalid_image") from None


def pictures_in(message: dict[str, Any]) -> list[SentPicture]:
    content = message["content"]
    return [] if isinstance(content, str) else [piece for piece in content if isinstance(piece, SentPicture)]


def check_pictures(messages: Sequence[dict[str, Any]], info: EngineInfo) -> None:
    """All that can be refused without decoding any."""
    count = 0
    for pictures in filter(None, map(pictures_in, messages)):
        if not info.sees:
            if needed := next((picture for picture in pictures if not picture.optional), None):
                problem = f"is a picture. {info.cannot_see} {remedy(info.model)}"
                raise invalid(needed.place, problem, "model_cannot_see")
        elif len(pictures) > MAX_PICTURES_A_MESSAGE:
            raise _too_many(pictures[MAX_PICTURES_A_MESSAGE], f"a message may hold {MAX_PICTURES_A_MESSAGE}")
        elif count + len(pictures) > MAX_PICTURES:
            raise _too_many(pictures[MAX_PICTURES - count], f"a request may hold {MAX_PICTURES}")
        count += len(pictures)


def for_model(messages: list[dict[str, Any]], info: EngineInfo) -> list[dict[str, Any]]:
    """As the engine takes them."""
    check_pictures(messages, info)

    def content(pieces: list[str | SentPicture]) -> str | list[dict[str, Any]]:
        if info.sees:
            return [{"type": "text", "text": one} if isinstance(one, str) else one.read().part for one in pieces]
        return as_text(pieces, "[{} left out: only text can be read]")

    return [
        message | {"content": content(message["content"])} if pictures_in(message) else message for message in messages
    ]


def as_text(content: str | list[str | SentPicture], note: str) -> str:
    """`note` stands for each picture, and may have a place for the type of its part."""
    if isinstance(content, str):
        return content
    return "\n".join(piece if isinstance(piece, str) else note.format(piece.kind) for piece in content)


def _source(part: dict[str, Any]) -> tuple[str, object]:
    """The field that gives the picture, or that ought to, and its value."""
    match part:
        case {"type": "image", "source": {"type": "file"}}:
            return "source.file_id", None
        case {"type": "image", "source": {"type": "url"} as source}:
            return "source.url", source.get("url")
        case {"type": "image", "source": {"data": data}}:
            return "source.data", data
        case {"type": "image"}:
            return "source.data", None
        case {"image_url": dict(inner)}:
            return "image_url.url", inner.get("url")
        case {"file_id": str()} if not part.get("image_url"):
            return "file_id", None
    return "image_url", part.get("image_url")


def _unheeded(part: dict[str, Any]) -> list[str]:
    match part:
        case {"detail": "low" | "original"} | {"image_url": {"detail": "low" | "original"}}:
            return ["detail"]
        case {"transformations": {"oversized_image": "error"}}:
            return ["transformations.oversized_image"]
    return []


def _too_many(picture: SentPicture, limit: str) -> ApiError:
    return invalid(picture.place, f"is one picture too many: {limit}.", "too_many_images")
