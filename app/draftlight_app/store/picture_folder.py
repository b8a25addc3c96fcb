"""The bytes of the chats' pictures: a file for each, named by its SHA-256, so that edits and forks share it.

They lie beside the database, where they slow neither its `VACUUM` nor its copies.
"""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from draftlight import replace_file
from draftlight.internal import PictureError
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.records import Message, StoreError, Unsent

_DIGEST = re.compile(r'"digest": ?"([0-9a-f]{64})"')
_OURS = re.compile(r"[0-9a-f]{64}|\.draftlight-\w+\.part")


class PictureFolder:
    def __init__(self, root: Path | None) -> None:
        """Without a folder, they stay in memory."""
        self._root = root
        self._held: dict[str, bytes] = {}

    def keep(self, picture: AttachedPicture) -> AttachedPicture:
        """Before any row names it. It is on the disk once this returns, and the result holds none of its bytes."""
        if not picture.in_memory:
            return picture
        if self._root is None:
            self._held[picture.digest] = picture.read()
            return picture
        kept = self._placed(picture)
        with suppress(PictureError):
            kept.read()
            return kept
        try:
            self._root.mkdir(mode=0o700, exist_ok=True)
            replace_file(self._root / picture.digest, [picture.read()])
        except OSError as error:
            raise StoreError(
                f"Could not save {picture.name} in {self._root}: {error.strerror or error}. Check that the folder can "
                "be written to and that its disk has space."
            ) from error
        return kept

    def keep_all(self, pictures: Iterable[AttachedPicture]) -> None:
        for picture in pictures:
            self.keep(picture)

    def completing(self, message: Message) -> Message:
        """A row's message, with pictures that can be read."""
        return message.mapping_pictures(self._all)

    def completing_unsent(self, typed: dict[int, Unsent]) -> dict[int, Unsent]:
        return {key: replace(one, pictures=self._all(one.pictures)) for key, one in typed.items()}

    def sweep(self, connection: sqlite3.Connection, spare_until: float) -> None:
        """Delete the files that no row names, but for those written up to that time. No other instance may run."""
        files = [file for file in self._root.glob("*") if _OURS.fullmatch(file.name)] if self._root else []
        if not files:
            return
        columns = "SELECT pictures FROM messages UNION SELECT steps FROM messages UNION SELECT pictures FROM unsent"
        named = {digest for (text,) in connection.execute(columns) for digest in _DIGEST.findall(text or "")}
        for file in files:
            if file.name not in named and file.stat().st_mtime > spare_until:
                file.unlink()

    @property
    def exists(self) -> bool:
        return self._root is not None and self._root.is_dir()

    def _all(self, pictures: tuple[AttachedPicture, ...]) -> tuple[AttachedPicture, ...]:
        return tuple(map(self._placed, pictures))

    def _placed(self, picture: AttachedPicture) -> AttachedPicture:
        return picture.found_in(self._root / picture.digest if self._root else self._held.get(picture.digest, b""))
