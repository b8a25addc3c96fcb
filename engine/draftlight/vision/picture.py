"""A picture as a user gives it: the bytes of a file, checked once."""

import base64
import binascii
import hashlib
import io
import struct
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from draftlight.system.errors import DraftlightError
from draftlight.system.sizes import format_size

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
MAX_PICTURE_BYTES = 32 * 10**6
MAX_PIXELS = 64 * 10**6
MAX_PICTURES_A_MESSAGE, MAX_PICTURES = 16, 200
"""The second is for a whole prompt."""
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270"}
_TURNS |= {7: "TRANSVERSE", 8: "ROTATE_90"}
"""By EXIF's orientation. Pillow's `exif_transpose` also writes all tags again, which fails for odd ones."""
_checked: dict[str, tuple[str, int, int, bool]] = {}
"""By digest. A client sends a chat's pictures again with every request."""
_REMEMBERED = 4096


class PictureError(DraftlightError):
    """A picture is damaged, too large, or of another format."""


@dataclass(frozen=True)
class Picture:
    data: bytes = field(repr=False, compare=False)
    digest: str
    """The SHA-256 of `data`."""
    media_type: str
    width: int
    height: int
    """As it is shown, after any turn."""
    animated: bool
    """The model sees only the first frame."""

    @classmethod
    def read(cls, data: bytes, name: str = "The picture") -> Self:
        """Raises `PictureError`, whose message begins with the name."""
        if len(data) > MAX_PICTURE_BYTES:
            most = format_size(MAX_PICTURE_BYTES)
            raise PictureError(f"{name} has {format_size(len(data))}, and a picture may have {most}. Make it smaller.")
        digest = hashlib.sha256(data).hexdigest()
        if (facts := _checked.get(digest)) is None:
            image, orientation = _decoded(data, name)
            width, height = image.size[:: -1 if orientation > 4 else 1]
            # Phones write JPEG files with a second picture inside, which Pillow calls MPO.
            kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
            facts = f"image/{kind}", width, height, kind != "jpeg" and getattr(image, "is_animated", False)
            if len(_checked) >= _REMEMBERED:
                _checked.clear()
            _checked[digest] = facts
        return cls(data, digest, *facts)

    @classmethod
    def from_base64(cls, text: str, name: str = "The picture") -> Self:
        try:
            data = base64.b64decode("".join(text.split()), validate=True)
        except (binascii.Error, ValueError):
            raise PictureError(f"{name} is not valid base64.") from None
        return cls.read(data, name)

    @classmethod
    def from_url(cls, url: str, name: str = "The picture") -> Self:
        """Of a `data:` URL. The bytes decide the format, whatever the URL calls it."""
        head, _, content = url.partition(",")
        if not (head.lower().startswith("data:") and head.lower().endswith(";base64")):
            raise PictureError(
                f"{name} is given by an address, and Draftlight fetches none. Send its bytes: data:image/png;base64,…"
            )
        return cls.from_base64(content, name)

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    @property
    def part(self) -> dict[str, Any]:
        """For a message's content, in place of an `image_url` part that would have to be decoded again."""
        return {"type": "image", "image": self}

    def image(self) -> "Image":
        """In RGB, upright, and on white where it is transparent."""
        from PIL import Image

        image, orientation = _decoded(self.data, "The picture")
        image = image.transpose(Image.Transpose[_TURNS[orientation]]) if orientation else image
        if image.mode.startswith("I"):  # Converting 16 bits of grey would cut all over 255 off to white.
            image = image.point(lambda value: value / 257)
        if not image.has_transparency_data:
            return image.convert("RGB")
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def is_picture(start: bytes) -> bool:
    """Whether a file that begins so is of one of the formats. 16 bytes are enough."""
    signatures = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
    return start.startswith(signatures) or (start[:4], start[8:12]) == (b"RIFF", b"WEBP")


def _decoded(data: bytes, name: str) -> tuple["Image", int]:
    """With its key in `_TURNS`, or 0."""
    from PIL import Image, UnidentifiedImageError

    if not is_picture(data):
        raise PictureError(f"{name} is not a PNG, JPEG, WebP or GIF file. Save it as one of those.")
    too_large = PictureError(f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Make it smaller.")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of sizes that are refused here, and of odd EXIF data.
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            image.load()
            orientation = image.getexif().get(0x0112)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
        raise PictureError(f"{name} is damaged or incomplete{cause}. Save it again.") from None
    return image, orientation if orientation in _TURNS else 0
