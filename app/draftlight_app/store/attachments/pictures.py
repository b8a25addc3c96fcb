"""Picture files, known by their content, and a PDF's pages as pictures."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from draftlight import DraftlightError
from draftlight.internal import MAX_PICTURE_BYTES, MAX_PICTURES_A_MESSAGE, Picture, format_size, is_picture
from draftlight_app.store.attachments.marks import PICTURES, page_without_text
from draftlight_app.store.attachments.ranges import read_ranges
from draftlight_app.store.attachments.reading import MAX_BYTES, in_a_child
from draftlight_app.store.files import read_file
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.records import LEFT_OUT, Attachment
from draftlight_app.store.text import whole_characters

PICTURE_LIMITS = f"Up to {MAX_PICTURES_A_MESSAGE} PNG, JPEG, WebP or GIF pictures."
_HEAD = 32
_STAMP = 80
"""Characters. A scanner may write its name or the date on each page, as text."""
_OTHER_FORMATS = {
    "an AVIF": rb"....ftyp(.{4})*?avi[fs]",
    "a HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "a BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "a TIFF or raw": rb"II[*+]\0|MM\0[*+]",
    "a JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
}


def is_picture_file(path: str | os.PathLike[str]) -> bool:
    """Of any format: `read_picture` says what is wrong with the others."""
    is_text = re.fullmatch(rb"[ -~\s]*", head := _head(Path(path)))  # A text may begin with "GIF89a".
    return not is_text and (is_picture(head) or _other_format(head) is not None)


def read_picture(path: str | os.PathLike[str]) -> AttachedPicture:
    file = Path(path)
    name = whole_characters(file.name)
    if kind := _other_format(_head(file)):
        raise DraftlightError(f"{name} is {kind} picture. Save it as PNG, JPEG, WebP or GIF first.")
    with suppress(OSError):  # Reading says why.
        if (size := file.stat().st_size) > MAX_PICTURE_BYTES:
            most = format_size(MAX_PICTURE_BYTES)
            raise DraftlightError(f"{name} has {format_size(size)}, and a picture may have {most}. Make it smaller.")
    return AttachedPicture.of(Picture.read(read_file(file, MAX_PICTURE_BYTES, "a picture"), name), name)


def _head(file: Path) -> bytes:
    """Of an ordinary file. A pipe can be read only once."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(_HEAD)
    return b""


def _other_format(head: bytes) -> str | None:
    return next((kind for kind, signature in _OTHER_FORMATS.items() if re.match(signature, head, re.DOTALL)), None)


@dataclass(frozen=True)
class Scan:
    """A PDF with pages that have no text."""

    path: Path
    pages: int
    without_text: tuple[int, ...]
    """From 1."""

    @classmethod
    def whole(cls, path: Path, pages: int) -> "Scan":
        return cls(path, pages, tuple(range(1, pages + 1)))

    @classmethod
    def within(cls, path: Path, file: Attachment) -> "Scan | None":
        if file.pages and PICTURES in file.left_out:
            ends = (*file.pages[1:], file.text.rindex(LEFT_OUT))
            if all(end - start <= _STAMP for start, end in zip(file.pages, ends, strict=True)):
                return cls.whole(path, len(file.pages))
        numbers = (n for n, start in enumerate(file.pages, 1) if file.text.startswith(page_without_text(n), start))
        return cls(path, len(file.pages), found) if (found := tuple(numbers)) else None

    @property
    def name(self) -> str:
        return whole_characters(self.path.name)

    def choose(self, typed: str, room: int = MAX_PICTURES_A_MESSAGE) -> list[int]:
        """Any of its pages, as in "3-7, 12", for a message with `room` for so many more pictures."""
        ranges = read_ranges(typed, self.pages, "page", self.name)
        numbers = [number + 1 for first, end in ranges for number in range(first, end)]
        if len(numbers) > room:
            rest = f", and this one has room for {room}" * (room < MAX_PICTURES_A_MESSAGE)
            raise DraftlightError(
                f"A message takes at most {MAX_PICTURES_A_MESSAGE} pictures{rest}. Choose fewer than {len(numbers):,}."
            )
        return numbers

    def pictures(self, numbers: list[int]) -> list[AttachedPicture]:
        data = read_file(self.path, MAX_BYTES, "an attachment")
        drawn = cast(list[bytes], in_a_child("draw_pdf_pages", data, self.name, *numbers))
        names = [f"{self.name}, page {number}" for number in numbers]
        return [AttachedPicture.of(Picture.read(page, name), name) for page, name in zip(drawn, names, strict=True)]
