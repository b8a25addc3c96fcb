"""The CPU runner's packed weights on disk: one `*.pack` file a model, touched whenever it is used."""

import os
from contextlib import suppress
from pathlib import Path

from draftlight.system import machine
from draftlight.system.errors import DraftlightError
from draftlight.system.folders import folder
from draftlight.system.preferences import change_preferences, read_preferences

_SPARE_DISK = 500 * 10**6  # A cache must not be what fills the disk.


def cache_folder() -> Path:
    return folder("cache") / "packed"


def _packs() -> dict[Path, os.stat_result]:
    """The least recently used comes first."""
    found = {}
    for path in cache_folder().glob("*.pack"):
        with suppress(OSError):
            found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))


def _shrink_to(limit: int) -> bool:
    packs = _packs()
    size = sum(status.st_size for status in packs.values())
    for path, status in packs.items():
        if size > limit or not limit:
            with suppress(OSError):  # Windows keeps a file that is in use.
                path.unlink()
                size -= status.st_size
    return size <= limit


def cache_size() -> int:
    """Bytes of packed weights on disk."""
    return sum(status.st_size for status in _packs().values())


def cache_cap() -> int:
    return read_preferences().cache_cap


def set_cache_cap(size: int) -> None:
    """Keep at most so many bytes of packed weights, from now on. With 0, every load packs them anew."""
    if type(size) is not int or size < 0:
        raise DraftlightError(f"The cap of the cache must be a whole number of bytes, at least 0, not {size!r}.")
    change_preferences(cache_cap=size)
    _shrink_to(size)


def clear_cache() -> int:
    """Delete the packed weights, and return the bytes freed."""
    before = cache_size()
    _shrink_to(0)
    return before - cache_size()


def make_room(size: int) -> bool:
    """Delete the least recently used files until a new one fits. If it cannot, delete none and return False."""
    limit = min(cache_cap(), cache_size() + machine.free_disk(cache_folder()) - _SPARE_DISK) - size
    return limit >= 0 and _shrink_to(limit)
