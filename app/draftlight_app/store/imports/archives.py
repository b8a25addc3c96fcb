"""Finds the files of chats in a zip file, and in the zip files within it."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from draftlight import DraftlightError
from draftlight.internal import MAX_PICTURE_BYTES
from draftlight_app.store.files import open_zip, unpack_member
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.incoming import within

MAX_BYTES = 256 * 2**20
"""For a file, or for one chat of an export as Draftlight wrote it."""
MAX_UNPACKED = 2**30
"""For all the chats of a zip file, and for all the zip files that they are looked for in."""
_KNOWN, _ANY = r"conversations(-\d+)?\.json|.*\.conversation\.json", r".*\.jsonl?"
_NOT_CHATS = {
    r"group_chats\.json": "the file of group chats",
    r"projects(-\d+)?\.(json|zip)": "the file of projects",
    r"memories(-\d+)?\.(json|zip)": "the file of memories",
}


class _Member(NamedTuple):
    place: str
    """Its path, after that of the inner zip file if it lies in one."""
    archive: zipfile.ZipFile
    info: zipfile.ZipInfo


def chat_files(path: Path, left_out: Counter[str], album: Album) -> Iterator[tuple[str, bytes]]:
    """The place and content of each, in the order of their names. Until the last, `album` can read the others."""
    with ExitStack() as opened:
        members = _members(opened.enter_context(open_zip(path, "It")), "")
        inner = _named(members, r"(?i)conversations.*\.zip")
        inner = inner or ([] if _named(members, _KNOWN) else _named(members, r"(?i).*\.zip"))
        if sum(member.info.file_size for member in inner) > MAX_UNPACKED:
            limit = f"{MAX_UNPACKED // 2**20:,} MiB"
            raise DraftlightError(f"The zip files within it are larger than the limit of {limit}. Unpack it first.")
        for place, archive, info in inner:
            with within(place):
                packed = io.BytesIO(unpack_member(archive, info, "It"))
                members += _members(opened.enter_context(open_zip(packed, "It")), f"{place}/")
        if not (chats := _named(members, _KNOWN) or _named(members, _ANY)):
            deeper = next((one.place for one in _named(members, r"(?i).*\.zip") if one not in inner), None)
            remedy = f" Unpack it, and try {deeper}." if deeper else ""
            raise DraftlightError(f"It holds no conversations.json, and no other JSON file.{remedy}")
        sizes = [member.info.file_size for member in chats]
        if sum(sizes) > MAX_UNPACKED or max(sizes) > MAX_BYTES:
            limits = f"{MAX_BYTES // 2**20} MiB for one file and {MAX_UNPACKED // 2**20:,} MiB for all"
            raise DraftlightError(f"Unpacked, its chats are larger than the limit of {limits}.")
        left_out.update(kind for pattern, kind in _NOT_CHATS.items() for _ in _named(members, pattern))
        for member in members:
            album.offer(PurePosixPath(member.place).name, partial(_picture, member))
        for place, archive, info in sorted(chats, key=lambda member: member.place):
            with within(place):
                data = unpack_member(archive, info, "It")
            yield place, data


def _picture(member: _Member) -> bytes:
    if member.info.file_size > MAX_PICTURE_BYTES:
        raise DraftlightError(f"{member.place} is too large for a picture.")
    return unpack_member(member.archive, member.info, member.place)


def _members(archive: zipfile.ZipFile, prefix: str) -> list[_Member]:
    shown = (info for info in archive.infolist() if PurePosixPath(info.filename).name[:1] != ".")  # macOS adds `._`.
    return [_Member(prefix + info.filename, archive, info) for info in shown]


def _named(members: list[_Member], pattern: str) -> list[_Member]:
    return [member for member in members if re.fullmatch(pattern, PurePosixPath(member.place).name)]
