"""What a paste or a drop brings besides text: files, or a picture."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QBuffer, QMimeData
from PySide6.QtGui import QImage, QPixmap

from draftlight.internal import MAX_PICTURE_BYTES, MAX_PIXELS, PictureError

_AS_THEY_ARE = ("image/png", "image/jpeg", "image/webp", "image/gif")
_ADDRESS = re.compile(r"\s*(https?|data|blob):\S+\s*")


def brings_files(data: QMimeData) -> bool:
    return any(url.isLocalFile() for url in data.urls()) or _brings_picture(data)


def files_in(data: QMimeData) -> Sequence[Path | Callable[[], bytes]]:
    """A picture comes as a function that gives a file's bytes, which any thread may call."""
    if paths := [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]:
        return paths
    if not _brings_picture(data):
        return []
    for kind in _AS_THEY_ARE:
        if kind in data.formats() and 0 < (content := data.data(kind)).size() <= MAX_PICTURE_BYTES:
            return [partial(bytes, content.data())]
    image = data.imageData()
    return [partial(_encoded, image.toImage() if isinstance(image, QPixmap) else image or QImage())]


def _brings_picture(data: QMimeData) -> bool:
    """Cells and paragraphs come with a picture of themselves, and stay text. A browser's picture has its address."""
    if not (data.hasImage() or any(map(data.hasFormat, _AS_THEY_ARE))):
        return False
    is_address = _ADDRESS.fullmatch(data.text()) and (data.hasUrls() or "<img" in data.html())
    return not data.text() or bool(is_address)


def _encoded(image: QImage) -> bytes:
    if image.isNull():
        raise PictureError("The picture could not be taken from the other program. Save it as a file, and attach that.")
    if image.width() * image.height() > MAX_PIXELS:
        raise PictureError(f"The pasted picture has more than {MAX_PIXELS // 10**6} million pixels. Make it smaller.")
    png = _saved(image, "PNG", 60)
    return png if len(png) <= MAX_PICTURE_BYTES else _saved(image, "JPEG", 95)  # It is a photograph.


def _saved(image: QImage, kind: str, quality: int) -> bytes:
    file = QBuffer()
    image.save(file, kind, quality)  # type: ignore[call-overload]  # The stubs ask for bytes, which Qt refuses.
    return bytes(file.data().data())
