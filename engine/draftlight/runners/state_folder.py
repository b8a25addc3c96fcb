"""A chat's states on the disk: a folder for each format, with an index and the parts that it names.

A part's name is the hash of its bytes. That checks it, and a part that is there already need not be written again.
"""

import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Event

import msgspec
import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from draftlight.runners.snapshots import SNAPSHOTS
from draftlight.runners.state import Blob, LostStateError, Part, Snapshot, State
from draftlight.system import machine
from draftlight.system.errors import DraftlightError, check_cancel
from draftlight.system.files import move_file
from draftlight.system.sizes import format_size

_INDEX, _HASH_SIZE = "index", 32
_SPARE_DISK = 2 * 10**9  # A cache must not be what fills the disk.
_DAMAGED = "What was saved of this chat's prompt is damaged, so it is read again."

_Parts = list[tuple[str, int]]
"""Each one's hash and size."""


class _Index(msgspec.Struct):
    tokens: list[int]
    kv: _Parts
    snapshots: list[tuple[int, int, int, _Parts]] | None
    """Each one's length, floor and settled tokens, and its parts."""


class StateFolder:
    """The folders of all chats lie side by side, and together take at most `cap()` bytes."""

    def __init__(self, path: Path, cap: Callable[[], int]) -> None:
        self.path, self._cap, self.deleted = path, cap, False

    def delete(self) -> None:
        """From any thread. Nothing more is written through this object."""
        self.deleted = True
        shutil.rmtree(self.path, ignore_errors=True)

    def discard(self, format: str) -> None:
        shutil.rmtree(self._place(format), ignore_errors=True)

    def read(self, format: str, cancel: Event) -> State | None:
        """Reads only the index. That and each part raise `LostStateError` if they are not as they were written."""
        place = self._place(format)
        try:
            content = (place / _INDEX).read_bytes()
            os.utime(place)
        except OSError:
            return None
        if content != _sealed(place, content[_HASH_SIZE:]):
            self.discard(format)
            raise LostStateError(_DAMAGED)
        index = msgspec.msgpack.decode(content[_HASH_SIZE:], type=_Index)

        def blob(parts: _Parts) -> Blob:
            return Blob(sum(size for _, size in parts), lambda: _read_parts(place, parts, cancel))

        snapshots = [
            Snapshot(index.tokens[:length], floor, blob(parts), settled)
            for length, floor, settled, parts in index.snapshots or ()
        ]
        return State(index.tokens, blob(index.kv), None if index.snapshots is None else snapshots)

    def write(self, states: Mapping[str, State], cancel: Event) -> None:
        """By format, the target's first. Raises `DraftlightError` if not even that fits, or the disk fails."""
        root, written = self.path.parent, list[Path]()
        try:
            limit = min(self._cap(), states_size(root) + machine.free_disk(root) - _SPARE_DISK)
            for format, state in states.items():
                state = _without_other_texts(state)
                if state.nbytes + 8 * len(state.tokens) + sum(map(states_size, written)) <= limit:
                    written.append(self._place(format))
                    self._write(state, written, limit, cancel)
                elif not written and self._cap():
                    why = "is more than the cap" if limit == self._cap() else "would fill the disk"
                    raise _not_saved(f"its {format_size(state.nbytes)} {why}")
        except OSError as error:
            if not self.deleted:
                raise _not_saved(error.strerror or str(error)) from error
        finally:
            if self.deleted:  # Meanwhile, by another thread.
                self.delete()

    def _write(self, state: State, written: list[Path], limit: int, cancel: Event) -> None:
        place, root, names = written[-1], self.path.parent, {_INDEX}
        root.parent.mkdir(parents=True, exist_ok=True)
        for folder in (root, self.path, place):
            folder.mkdir(mode=0o700, exist_ok=True)
        used = states_size(root)

        def clean(spared: set[str]) -> None:
            for file in place.iterdir():
                if file.name not in spared:
                    file.unlink(missing_ok=True)

        def put(name: str, content: Part | bytes) -> None:
            nonlocal used
            if used + len(content) > limit:
                if shrink_states(root, limit - len(content), written) > limit - len(content):
                    clean(names - {_INDEX})
                used = states_size(root)
            partial = place / f"{uuid.uuid4().hex}.part"
            try:
                with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(memoryview(content))  # type: ignore[arg-type]
                move_file(partial, place / name)
            finally:
                partial.unlink(missing_ok=True)
            used += len(content)

        def parts_of(blob: Blob) -> _Parts:
            parts = []
            for part in blob.parts():
                check_cancel(cancel)
                names.add(name := xxh3_128_hexdigest(part.data))
                if not (place / name).exists():
                    put(name, part)
                parts.append((name, len(part)))
            return parts

        snapshots = [(len(one.tokens), one.floor, one.settled, parts_of(one.data)) for one in state.snapshots or ()]
        index = _Index(list(map(int, state.tokens)), parts_of(state.kv), None if state.snapshots is None else snapshots)
        put(_INDEX, _sealed(place, msgspec.msgpack.encode(index)))
        clean(names)

    def _place(self, format: str) -> Path:
        return self.path / xxh3_128_hexdigest(f"{format} {_code()}".encode())


def states_size(root: Path) -> int:
    size = 0
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(OSError):  # Another window may be deleting it.
                size += Path(folder, name).stat().st_size
    return size


def shrink_states(root: Path, limit: int, spared: list[Path] | None = None) -> int:
    """Delete the least recently used until the rest fit. Gives the bytes that are left."""
    used = {}
    for place in root.glob("*/*"):
        with suppress(OSError):
            used[place] = place.stat().st_mtime_ns
    size = states_size(root)
    for place in sorted(used.keys() - set(spared or ()), key=used.__getitem__):
        if size > limit or not limit:
            size -= states_size(place)
            shutil.rmtree(place, ignore_errors=True)
            size += states_size(place)
    return size


def _without_other_texts(state: State) -> State:
    """A snapshot may end with words of another chat. Of the rest, the first and the latest are enough for the disk."""
    if state.snapshots is None:
        return state
    own = [one for one in state.snapshots if one.tokens == state.tokens[: len(one.tokens)]]
    return state._replace(snapshots=[*own[:1], *own[1:][-SNAPSHOTS:]])


def _read_parts(place: Path, parts: _Parts, cancel: Event) -> Iterator[Part]:
    buffer = np.empty(max((size for _, size in parts), default=0), np.uint8)
    for name, size in parts:
        check_cancel(cancel)
        try:
            with (place / name).open("rb") as file:
                intact = file.readinto(buffer[:size].data) == size and xxh3_128_hexdigest(buffer[:size].data) == name
                if sys.platform == "linux":  # A second copy in the system's cache could push mapped weights out.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        except OSError:
            intact = False
        if not intact:
            raise LostStateError(_DAMAGED)
        yield buffer[:size]


def _sealed(place: Path, content: bytes) -> bytes:
    """The hash covers the folder's name, so that an index does not pass for that of another format."""
    return xxh3_128_hexdigest(place.name.encode() + content).encode() + content


def _not_saved(why: str) -> DraftlightError:
    return DraftlightError(f"This chat's prompt was not saved, so it will be read again after a restart: {why}.")


@cache
def _code() -> str:
    """Another version of Draftlight may compute other bits, or lay them out otherwise."""
    digest, library = xxh3_128(), Path(__file__).parent.parent
    for path in sorted(path for part in ("runners", "checkpoint") for path in (library / part).rglob("*")):
        if path.suffix in (".py", ".cu"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
