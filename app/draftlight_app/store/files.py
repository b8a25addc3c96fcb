"""Reading and replacing whole files."""

import os
from collections.abc import Iterable
from pathlib import Path

from draftlight import DraftlightError, replace_file


def read_file(path: Path, limit: int, kind: str) -> bytes:
    """`kind` names what the limit is for. A pipe has no size, so the read is limited too."""
    try:
        if path.is_dir():
            raise DraftlightError(f"{path.name or path} is a folder. Choose the files in it instead.")
        with path.open("rb") as file:
            data = None if os.fstat(file.fileno()).st_size > limit else file.read(limit + 1)
    except OSError as error:
        raise DraftlightError(f"Cannot read {path}: {error.strerror or error}.") from error
    if data is None or len(data) > limit:
        raise DraftlightError(f"{path.name} is larger than {limit // 2**20} MiB, the limit for {kind}. Split it up.")
    return data


def write_file(path: Path, pieces: Iterable[str]) -> None:
    """UTF-8. If anything fails, an earlier file of that name stays as it was."""
    try:
        replace_file(path, (piece.encode(errors="backslashreplace") for piece in pieces))
    except OSError as error:
        raise DraftlightError(f"Cannot write {path}: {error.strerror or error}.") from error
