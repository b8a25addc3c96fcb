"""Small picture files, made on the spot."""

import io

from PIL import Image

from draftlight.internal import Picture
from draftlight_app.store import AttachedPicture


def picture_bytes(seed=0, kind="PNG", size=(60, 40), **options):
    """Red on the left and blue on the right. The seed is its green."""
    image = Image.new("RGB", size, (0, seed, 255))
    image.paste((255, seed, 0), (0, 0, size[0] // 2, size[1]))
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def attached(seed=0, name=None):
    return AttachedPicture.of(Picture.read(picture_bytes(seed)), name or f"shot{seed}.png")
