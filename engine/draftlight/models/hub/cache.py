"""The Hugging Face cache, which other tools share, and our record of the files that Draftlight put there.

A repository's folder holds `blobs/HASH`, `snapshots/COMMIT/PATH` (links to the blobs) and `refs/main`. Ours is
`.draftlight/`: the record, and the beginnings of unfinished files.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from draftlight.system.errors import DraftlightError
from draftlight.system.files import move_file

_VERSION = 1
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PLAIN_PATH = re.compile(r"([^./\\:\x00][^/\\:\x00]*/)*[^./\\:\x00][^/\\:\x00]*")


@dataclass(frozen=True)
class HubFile:
    commit: str
    path: str
    digest: str
    """SHA-256 of a large file, and Git's hash of a small one."""
    size: int

    def __post_init__(self) -> None:
        # Each of these becomes part of a path, and comes from a server or a file.
        hashes = _HASH.fullmatch(self.commit) and _HASH.fullmatch(self.digest)
        if not hashes or not _PLAIN_PATH.fullmatch(self.path) or type(self.size) is not int or self.size < 0:
            raise ValueError(f"{self.path!r} is described impossibly")


def hub_folder() -> Path:
    """Where huggingface_hub keeps models, by the same variables."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    given = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    return Path(os.path.expandvars(given)).expanduser()


def cached_repos() -> list["CachedRepo"]:
    names = sorted(path.name for path in hub_folder().glob("models--*"))
    return [CachedRepo(name.removeprefix("models--").replace("--", "/")) for name in names]


def files_in(snapshot: Path) -> list[str]:
    """Relative paths, without the links whose blob is gone."""
    return sorted(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file())


class CachedRepo:
    def __init__(self, repo: str) -> None:
        self.repo = repo
        self.folder = hub_folder() / f"models--{repo.replace('/', '--')}"
        self._own = self.folder / ".draftlight"

    def snapshots(self) -> list[Path]:
        """The main branch first, then the newest."""
        main = None
        with suppress(OSError, ValueError):
            main = (self.folder / "refs" / "main").read_text(encoding="ascii").strip()
        found = [path for path in (self.folder / "snapshots").glob("*") if path.is_dir()]
        return sorted(found, key=lambda path: (path.name != main, -path.stat().st_mtime))

    def place(self, file: HubFile) -> Path:
        return self.folder / "snapshots" / file.commit / file.path

    def blob(self, file: HubFile) -> Path:
        return self.folder / "blobs" / file.digest

    def beginning(self, file: HubFile) -> Path:
        """Where a file grows while it is downloaded."""
        return self._own / f"{file.digest}.part"

    def has(self, file: HubFile) -> bool:
        return file.size in (_size(self.place(file)), _size(self.blob(file)))

    def missing_bytes(self, file: HubFile) -> int:
        return 0 if self.has(file) else max(0, file.size - (_size(self.beginning(file)) or 0))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For changing the repository. The system frees the lock of a process that dies."""
        import filelock

        path = hub_folder() / ".locks" / self.folder.name / "draftlight.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(path).acquire(blocking=False)
        except filelock.Timeout:
            raise DraftlightError(f"Draftlight is already downloading from {self.repo}. Wait, or stop that.") from None
        with held:
            yield

    def own_files(self) -> list[HubFile]:
        """Those that Draftlight downloaded, or began to."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            return [HubFile(**entry) for entry in self._read_record()["files"]]
        return []

    def listed_mmprojs(self) -> dict[str, int] | None:
        """The paths and sizes of the repository's mmproj files at our last download, if that recorded them."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError):
            return {path: int(size) for path, size in self._read_record()["mmproj"].items()}
        return None

    def claim(self, files: Iterable[HubFile], mmprojs: Mapping[str, int] | None = None) -> None:
        """Record files that are about to be downloaded. What is there already stays its owner's."""
        own = self.own_files()
        digests = {file.digest for file in own}
        new = [file for file in files if file not in own and (file.digest in digests or not self.has(file))]
        self._record(own + new, mmprojs)

    def install(self, file: HubFile) -> None:
        """Put a finished or an already known file in its snapshot."""
        place, blob = self.place(file), self.blob(file)
        if _size(place) == file.size:
            return
        for path in (place, blob):
            path.parent.mkdir(parents=True, exist_ok=True)
        fresh = _size(blob) != file.size
        if fresh:
            move_file(self.beginning(file), blob)
        place.unlink(missing_ok=True)
        try:
            place.symlink_to(os.path.relpath(blob, place.parent))
        except OSError:  # Windows allows links only in developer mode.
            (shutil.move if fresh else shutil.copyfile)(blob, place)

    def mark_main(self, commit: str) -> None:
        """Other tools load what `main` points to, so it stays if it names a snapshot that is there."""
        reference = self.folder / "refs" / "main"
        with suppress(OSError, ValueError):
            if (self.folder / "snapshots" / reference.read_text(encoding="ascii").strip()).is_dir():
                return
        reference.parent.mkdir(exist_ok=True)
        reference.write_text(commit, encoding="ascii")

    def delete(self, files: Iterable[HubFile]) -> int:
        """Delete some of our own files, and return the bytes freed. A blob stays while any snapshot links to it."""
        doomed, before = set(files), self._disk_use()
        for file in doomed:
            self.place(file).unlink(missing_ok=True)
            self.beginning(file).unlink(missing_ok=True)
        linked = {path.readlink().name for path in (self.folder / "snapshots").rglob("*") if path.is_symlink()}
        for file in doomed:
            if file.digest not in linked:
                self.blob(file).unlink(missing_ok=True)
        freed = before - self._disk_use()
        self._record([file for file in self.own_files() if file not in doomed], self.listed_mmprojs())
        self._prune()
        return freed

    def _read_record(self) -> Any:
        record = json.loads((self._own / "files.json").read_bytes())
        return record if record["version"] == _VERSION else {}

    def _record(self, files: list[HubFile], mmprojs: Mapping[str, int] | None) -> None:
        record, fresh = self._own / "files.json", self._own / "files.tmp"
        if not files:
            record.unlink(missing_ok=True)
            return
        self._own.mkdir(parents=True, exist_ok=True)
        values = {"version": _VERSION, "files": [asdict(file) for file in files], "mmproj": mmprojs}
        fresh.write_text(json.dumps(values), "utf-8")
        move_file(fresh, record)

    def _prune(self) -> None:
        main = self.folder / "refs" / "main"
        with suppress(OSError, ValueError):
            if not files_in(self.folder / "snapshots" / main.read_text(encoding="ascii").strip()):
                main.unlink()
        for path in [*sorted(self.folder.rglob("*"), reverse=True), self.folder]:
            with suppress(OSError):
                path.rmdir()  # Only if it is empty.

    def _disk_use(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink())


def _size(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_size
    return None
