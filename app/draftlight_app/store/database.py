"""The database file: opening it, transactions, and what happens when it is newer, damaged, busy or full."""

import contextlib
import logging
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from draftlight.internal import keep_aside
from draftlight_app.store import erasing, peeking, schema
from draftlight_app.store.damage import error_code, is_damage
from draftlight_app.store.instances import Instance
from draftlight_app.store.picture_folder import PictureFolder
from draftlight_app.store.records import StoreError
from draftlight_app.store.recovery import rebuild
from draftlight_app.store.rows import connect

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

FILE_NAME = "chats.sqlite3"
_OPEN_SECONDS = 60  # Another instance may be recovering or migrating.
_log = logging.getLogger(__name__)


class Database:
    """One connection that any thread may use. Without a folder it lives in memory."""

    def __init__(self, folder: Path | None, warn: Callable[[str], None]) -> None:
        self.path = folder and folder.absolute() / FILE_NAME
        self.pictures = PictureFolder(self.path and self.path.with_name("pictures"))
        self._warn = warn
        self._lock = threading.RLock()
        self._sync_lock = threading.Lock()
        self._instance: Instance | None = None
        self._connection: sqlite3.Connection | None = None
        self.read_only = ""
        """Why nothing can be saved, while the chats are read from a copy in memory. Each write tries the file again."""
        if self.path is None:
            self._connection = connect(":memory:")
            schema.migrate(self._connection)
            return
        try:
            self._start(self.path)
        except (sqlite3.Error, OSError, StoreError) as error:
            self._connection = peeking.snapshot(self.path)
            if self._connection is None:
                raise self._explain(error, "open") from error
            self.read_only = str(self._explain(error, "save"))

    @property
    def instance(self) -> str:
        return self._instance.id if self._instance else "memory"

    @property
    def closed(self) -> bool:
        return self._connection is None and self._instance is None

    def others(self) -> set[str]:
        return self._instance.others() if self._instance else set()

    def damaged_copies(self) -> list[Path]:
        """They may hold what the repair could not read, so only the user deletes them."""
        return sorted(self.path.parent.glob(f"{self.path.stem}.damaged-*{self.path.suffix}")) if self.path else []

    def read(self, work: Work[T]) -> T:
        return self._transact(work, "BEGIN", "read")

    def write(self, work: Work[T]) -> T:
        """Safe from a kill once it returns, and from a power cut after `sync`."""
        return self._transact(work, "BEGIN IMMEDIATE", "save")

    def sync(self) -> None:
        """Flush to the disk through a connection of its own, so that other threads need not wait for the disk."""
        with self._sync_lock:
            if self.path is None or self._connection is None or self.read_only:
                return
            try:
                with contextlib.closing(connect(self.path)) as connection:
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.Error as error:  # The write-ahead log still holds everything.
                _log.warning("Checkpoint failed: %s", error)

    def erase(self) -> None:
        """Make deletions final, on the way out. While another instance runs, that is left to it."""
        if self.path is None or self.read_only or not (self.pictures.exists or self.read(erasing.is_due)):
            return
        try:
            with self._lock, _gate(self.path):
                if self._connection is not None and not self.others():
                    # A damaged copy may name pictures whose rows the repair could not read.
                    repaired = max((copy.stat().st_mtime for copy in self.damaged_copies()), default=0.0)
                    self.pictures.sweep(self._connection, repaired)
                    if erasing.is_due(self._connection):
                        self._erase(self.path, self._connection)
                self.close()  # Inside the gate, or two that close together would leave it to each other.
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error, "erase what was deleted from") from error

    @staticmethod
    def _erase(path: Path, connection: sqlite3.Connection) -> None:
        for copy in path.parent.glob(f"{path.stem}.format-*"):
            copy.unlink()
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            erasing.finish(connection)
        connection.execute("VACUUM")  # SQLite zeroes a deleted row, but not the place that a row has moved from.
        connection.execute("DELETE FROM erased")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock, self._sync_lock:
            self._disconnect()
            if self._instance is not None:
                self._instance.close()
                self._instance = None

    def _transact(self, work: Work[T], begin: str, verb: str) -> T:
        def attempt() -> T:
            if self._connection is None:
                raise StoreError("The chat database is closed. Start Draftlight again.")
            with self._connection as connection:
                connection.execute(begin)
                return work(connection)

        with self._lock:
            try:
                if self.path and self.read_only and self._connection and verb == "save":
                    self._leave_snapshot(self.path)
                try:
                    return attempt()
                except (sqlite3.Error, ValueError, TypeError) as error:
                    if self.path is None or self.read_only or not is_damage(error, self._connection):
                        raise
                    with _gate(self.path), self._sync_lock:
                        self._recover(self.path)
                    return attempt()
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error, verb) from error

    def _start(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _gate(path), contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._instance = Instance(path.parent)
            try:
                self._open(path)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if not is_damage(error, self._connection):
                    raise
                self._recover(path)
            on_failure.pop_all()

    def _leave_snapshot(self, path: Path) -> None:
        snapshot, self._connection = self._connection, None
        try:
            self._start(path)
        except BaseException:
            self._connection = snapshot
            raise
        self.read_only = ""
        if snapshot is not None:
            snapshot.close()

    def _open(self, path: Path) -> None:
        version = peeking.version(path)
        if 0 < version < len(schema.MIGRATIONS):
            self._require_alone("must be upgraded")
            keep_aside(path, f"format-{version}")
        self._connection = connect(path)
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = NORMAL")
        schema.migrate(self._connection)

    def _recover(self, path: Path) -> None:
        self._require_alone("is damaged and must be repaired")
        kept = keep_aside(path, "damaged")
        self._disconnect()
        chats, messages = rebuild(kept, path)
        self._open(path)
        _log.error("Recovered %d chats and %d messages from a damaged database", chats, messages)
        self._warn(
            f"The chat database was damaged. Draftlight recovered what it could read ({chats:,} chats, "
            f"{messages:,} messages) and kept the damaged file as {kept}."
        )

    def _require_alone(self, need: str) -> None:
        if self.others():
            raise StoreError(f"The chat database {self.path} {need}. Close the other Draftlight, then try again.")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _explain(self, error: Exception, verb: str) -> StoreError:
        if isinstance(error, StoreError):
            return StoreError(str(error))
        _log.error("Could not %s the chats: %s", verb, error)
        if error_code(error) == sqlite3.SQLITE_FULL:
            cause = "the disk is full. Free some space and try again"
        elif error_code(error) == sqlite3.SQLITE_BUSY or isinstance(error, Timeout):
            cause = "another program is holding the file. Close it and try again"
        else:
            detail = error.strerror if isinstance(error, OSError) and error.strerror else error
            cause = f"{detail}. Check that the folder can be written to and that its disk has space"
        return StoreError(f"Could not {verb} the chats in {self.path or 'memory'}: {cause}.")


def _gate(path: Path) -> FileLock:
    """Lets one instance at a time create, migrate or repair the database."""
    return FileLock(path.with_suffix(".lock"), timeout=_OPEN_SECONDS)
