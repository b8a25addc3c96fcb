"""Finds the bytes of an import's pictures: in the chats themselves, or in files that came with them."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from draftlight import DraftlightError
from draftlight.internal import MAX_PICTURE_BYTES, Picture, PictureError
from draftlight_app.store.files import read_file
from draftlight_app.store.picture_folder import PictureFolder
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.text import whole_characters

_CHATGPT_ID = re.compile(r"file[-_][A-Za-z0-9]+")
_LONGEST_NAME = 255


class Album:
    """Each goes to the store's folder as it is found, since an archive may hold more of them than memory does."""

    def __init__(self, folder: PictureFolder, path: Path) -> None:
        self._folder, self._path = folder, path
        self._packed: dict[str, Callable[[], bytes]] = {}
        self.known: dict[str, AttachedPicture] = {}
        """By digest."""

    def offer(self, name: str, read: Callable[[], bytes]) -> None:
        """A file of the zip file."""
        self._packed[_key(name)] = read

    def take(self, source: str, name: str) -> AttachedPicture | None:
        """`source` is a data URL, base64, or a file's name or id. None for an address, or a file that is not there.

        Raises `PictureError`.
        """
        name = " ".join(whole_characters(name).replace("\0", "").split())[:_LONGEST_NAME] or "Picture"
        if re.match("(?i)data:[^,]*;base64,", source):
            picture = Picture.from_url(source)
        elif source.startswith(("iVBOR", "/9j/", "R0lGOD", "UklGR")):  # The formats' signatures, in base64.
            picture = Picture.from_base64(source)
        elif read := self._file(re.sub("^(file-service|sediment)://", "", source)):
            try:
                picture = Picture.read(read())
            except DraftlightError as error:
                raise PictureError(str(error)) from None
        else:
            return None
        kept = self.known[picture.digest] = self._folder.keep(AttachedPicture.of(picture, name))
        return kept

    def _file(self, name: str) -> Callable[[], bytes] | None:
        if self._packed:
            return self._packed.get(_key(name))
        file = self._beside.get(_key(name))
        return partial(read_file, file, MAX_PICTURE_BYTES, "a picture") if file else None

    @cached_property
    def _beside(self) -> dict[str, Path]:
        """Those of ChatGPT's unpacked export, and LM Studio's, whose chats may lie in folders of `conversations`."""
        here = self._path.absolute().parent
        homes = [here, *(folder.parent for folder in (here, *here.parents) if folder.name == "conversations")]
        places = [(here, "file[-_]*"), (here, "*/file[-_]*"), *((home, "user-files/*") for home in homes)]
        return {_key(file.name): file for folder, pattern in places for file in folder.glob(pattern) if file.is_file()}


def _key(name: str) -> str:
    """ChatGPT's export adds the file's own name to its id."""
    return found[0] if (found := _CHATGPT_ID.match(name)) else name
