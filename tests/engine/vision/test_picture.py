"""Picture files as users have them."""

import base64
import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from draftlight.vision.picture import MAX_PICTURE_BYTES, Picture, PictureError

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def flag():
    """32 × 16, blue but for its top left corner."""
    image = Image.new("RGB", (32, 16), BLUE)
    image.paste(RED, (0, 0, 16, 8))
    return image


def differs(picture, image):
    return np.abs(np.asarray(picture.image(), float) - np.asarray(image, float)).mean()


@pytest.mark.parametrize(
    ("format", "mode"),
    [("PNG", "RGB"), ("PNG", "P"), ("PNG", "RGBA"), ("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGB"), ("GIF", "P")],
)
def test_every_format_gives_the_same_picture(format, mode):
    picture = Picture.read(saved(flag().convert(mode), format, quality=100, subsampling=0, lossless=True))
    assert (picture.media_type, picture.width, picture.height) == (f"image/{format.lower()}", 32, 16)
    assert differs(picture, flag()) < 2 and not picture.animated
    assert Picture.from_url(picture.url) == picture


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_its_exif_says(format, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    picture = Picture.read(saved(flag(), format, exif=exif))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(picture.data)))
    assert (picture.width, picture.height) == ((16, 32) if orientation > 4 else (32, 16))
    assert differs(picture, upright) == 0


def test_black_writing_on_a_transparent_ground_stays_readable():
    image = Image.new("RGBA", (2, 1))
    image.putpixel((0, 0), (0, 0, 0, 255))
    for data in (saved(image), saved(image.convert("LA")), saved(image, "GIF"), saved(image, "WEBP", lossless=True)):
        assert np.asarray(Picture.read(data).image()).tolist() == [[[0, 0, 0], list(WHITE)]]


def test_sixteen_bits_of_grey_keep_their_shades():
    picture = Picture.read(saved(Image.fromarray(np.array([[0, 100 * 257, 65535]], np.uint16))))
    assert np.asarray(picture.image())[0, :, 0].tolist() == [0, 100, 255]


def test_an_animation_is_its_first_frame_and_a_phones_second_picture_is_none():
    more = {"save_all": True, "append_images": [Image.new("RGB", (32, 16), WHITE)]}
    moving, photo = Picture.read(saved(flag(), "GIF", **more)), Picture.read(saved(flag(), "MPO", **more))
    assert moving.animated and differs(moving, flag()) == 0
    assert (photo.animated, photo.media_type) == (False, "image/jpeg")


@pytest.mark.parametrize("side", [8001, 10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = saved(flag())
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(PictureError, match=r"big\.png has more than 64 million pixels"):
        Picture.read(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:], "big.png")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1:9/a.png", "fetches none"),
        ("/home/a.png", "fetches none"),
        ("data:image/png;base64,*", "not valid base64"),
        ("data:image/png;base64,", "not a PNG, JPEG, WebP or GIF"),
        (f"data:image/bmp;base64,{base64.b64encode(saved(flag(), 'BMP')).decode()}", "not a PNG, JPEG, WebP or GIF"),
        (f"data:image/png;base64,{base64.b64encode(saved(flag())[:60]).decode()}", "damaged or incomplete"),
    ],
)
def test_a_refusal_names_its_cause(url, cause):
    with pytest.raises(PictureError, match=cause):
        Picture.from_url(url)


def test_too_many_bytes_are_refused():
    with pytest.raises(PictureError, match="may have 32 MB"):
        Picture.read(saved(flag()) + bytes(MAX_PICTURE_BYTES))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF"])
def test_a_damaged_file_is_refused_at_once_or_has_the_size_that_it_says(format):
    (exif := Image.Exif())[0x0112], rng = 6, random.Random(format)
    exif[0x010F], exif[0x011A] = "A camera", 72.0
    whole, refused = saved(flag(), format, exif=exif), 0
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(64)
        try:
            picture = Picture.read(bytes(data))
        except PictureError:
            refused += 1
        else:
            assert picture.image().size == (picture.width, picture.height)
    assert refused
