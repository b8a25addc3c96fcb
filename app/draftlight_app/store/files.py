"""Reading, unpacking and replacing whole files."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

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


def open_zip(source: Path | BinaryIO, name: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(source)
    except OSError as error:
        raise DraftlightError(f"{name} cannot be read: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DraftlightError(f"{name} is damaged or cut off. Get or save it again.") from error


def unpack_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> bytes:
    """No more than its `file_size`, whatever the archive holds."""
    # The other methods unpack all at once, so that nothing could limit them.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DraftlightError(f"{name} has a password, or is packed in an unusual way. Unpack it first.")
    try:
        with archive.open(member) as file:
            return file.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, ValueError) as error:
        raise DraftlightError(f"{name} is damaged or cut off. Get or save it again.") from error


def write_file(path: Path, pieces: Iterable[str]) -> None:
    """UTF-8. If anything fails, an earlier file of that name stays as it was."""
    try:
        replace_file(path, (piece.encode(errors="backslashreplace") for piece in pieces))
    except OSError as error:
        raise DraftlightError(f"Cannot write {path}: {error.strerror or error}.") from error
