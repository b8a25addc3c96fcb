"""Writes a whole file, or nothing."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path


def replace_file(path: str | os.PathLike[str], pieces: Iterable[bytes]) -> None:
    """If anything fails, an earlier file of that name stays as it was. Raises `OSError`."""
    path = Path(path)
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as file:
            file.writelines(pieces)
        return
    final = path.resolve()
    partial = final.with_name(f".draftlight-{uuid.uuid4().hex}.part")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
