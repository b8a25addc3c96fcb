"""The database file: opening it, transactions, and what happens when it is newer, damaged, busy or full."""

import contextlib
import logging
import re
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from draftlight import keep_aside
from draftlight_app.store import schema
from draftlight_app.store.damage import error_code, is_damage
from draftlight_app.store.instances import Instance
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
        self._warn = warn
        self._lock = threading.RLock()
        self._sync_lock = threading.Lock()
        self._instance: Instance | None = None
        self._connection: sqlite3.Connection | None = None
        try:
            if self.path is None:
                self._connection = connect(":memory:")
                schema.migrate(self._connection)
            else:
                self._start(self.path)
        except (sqlite3.Error, OSError, StoreError) as error:
            self.close()
            raise self._explain(error, "open") from error

    @property
    def instance(self) -> str:
        return self._instance.id if self._instance else "memory"

    def others(self) -> set[str]:
        return self._instance.others() if self._instance else set()

    def read(self, work: Work[T]) -> T:
        return self._transact(work, "BEGIN", "read")

    def write(self, work: Work[T]) -> T:
        """Safe from a kill once it returns, and from a power cut after `sync`."""
        return self._transact(work, "BEGIN IMMEDIATE", "save")

    def sync(self) -> None:
        """Flush to the disk through a connection of its own, so that other threads need not wait for the disk."""
        with self._sync_lock:
            if self.path is None or self._connection is None:
                return
            try:
                with contextlib.closing(connect(self.path)) as connection:
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.Error as error:  # The write-ahead log still holds everything.
                _log.warning("Checkpoint failed: %s", error)

    def close(self) -> None:
        with self._lock, self._sync_lock:
            self._disconnect()
            if self._instance is not None:
                self._instance.close()

    def _transact(self, work: Work[T], begin: str, verb: str) -> T:
        def attempt() -> T:
            if self._connection is None:
                raise StoreError("The chat database is closed. Start Draftlight again.")
            with self._connection as connection:
                connection.execute(begin)
                return work(connection)

        with self._lock:
            try:
                try:
                    return attempt()
                except (sqlite3.Error, ValueError, TypeError) as error:
                    if self.path is None or not is_damage(error, self._connection):
                        raise
                    with _gate(self.path), self._sync_lock:
                        self._recover(self.path)
                    return attempt()
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error, verb) from error

    def _start(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _gate(path):
            self._instance = Instance(path.parent)
            try:
                self._open(path)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if not is_damage(error):
                    raise
                self._recover(path)

    def _open(self, path: Path) -> None:
        version = _peek_version(path)
        if version > len(schema.MIGRATIONS):
            raise StoreError(
                f"The chats in {path} were saved by a newer Draftlight (format {version}; this one reads up to "
                f"{len(schema.MIGRATIONS)}). The file was left untouched. Update Draftlight to open it."
            )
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


def _peek_version(path: Path) -> int:
    """Reads without writing: closing an ordinary connection would move a newer release's log into its file."""
    if not path.exists():
        return 0
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = re.sub("^file://(?!/)", "file:////", path.as_uri())  # SQLite wants a Windows share as a path, not a host.
    with contextlib.closing(sqlite3.connect(f"{uri}?{mode}", uri=True)) as connection:
        version = schema.version(connection)
        if version > len(schema.MIGRATIONS):
            return version
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if version < 0 or (not tables >= set(schema.TABLES) if version else tables):
        error = sqlite3.DatabaseError("The tables do not match the version.")
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error
    return version
