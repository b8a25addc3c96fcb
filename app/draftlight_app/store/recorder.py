"""Saves a reply while it streams."""

import dataclasses
import sqlite3
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from draftlight import DraftlightError, Event, Finished, Notice, Reason, Round
from draftlight_app.store import rows
from draftlight_app.store.coverage import Coverage
from draftlight_app.store.database import Database
from draftlight_app.store.packing import Packer, unpack
from draftlight_app.store.records import Message, Status, StoreError
from draftlight_app.store.steps import Step

SAVE_SECONDS, RETRY_SECONDS = 0.5, 2.0
_STATUS = {
    Reason.END: Status.DONE,
    Reason.STOP: Status.DONE,
    Reason.LENGTH: Status.LIMIT,
    Reason.CONTEXT: Status.LIMIT,
    Reason.CANCELLED: Status.STOPPED,
}


class Recorder:
    """Packs and appends on a thread of its own. What cannot be saved is kept, and tried again."""

    NOT_SAVED = "The reply is not saved yet."

    def __init__(
        self, database: Database, message: Message, warn: Callable[[str], None], caught_up: Callable[[], object]
    ) -> None:
        self.message = message
        """As it began; after `close`, as it ended."""
        self.saved = False
        """The reply has ended, and all of it is in the database."""
        self.failing = False
        """The last try at saving failed."""
        self._database, self._warn, self._caught_up = database, warn, caught_up
        self._events: deque[Event] = deque()
        self._packer = Packer()
        self._trace, self._content, self._thought = b"", "", ""
        self._latest = message
        self._withdrawn = False
        """Text that is in the database has been taken back since the last save."""
        self._covered = False
        """The coverage has changed since the last save."""
        self._stepped = False
        """So have the steps."""
        self._status = Status.STOPPED
        self._lock = threading.RLock()
        self._closed, self._done = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="draftlight-recorder", daemon=True)
        self._thread.start()

    def add(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._status = _STATUS[event.reason]
        if isinstance(event, Round | Notice | Finished) and not self._closed.is_set():
            self._events.append(event)

    def cover(self, coverage: Coverage | None) -> None:
        """It is saved with the next rounds, so no text is ever stored without it."""
        with self._lock:
            self._latest, self._covered = dataclasses.replace(self._latest, coverage=coverage), True

    def set_steps(self, steps: tuple[Step, ...]) -> None:
        """Saved at once, with the text before them: a call must be on record before it runs."""
        with self._lock:
            self._pack()
            self._latest, self._stepped = dataclasses.replace(self._latest, steps=steps), True
            self._save()

    def close(self, error: str = "") -> Message:
        """Save the rest. If that fails there is a warning, and it is tried again until it succeeds."""
        with self._lock:
            if not self._closed.is_set():
                self._pack()
                status = Status.FAILED if error else self._status
                self.message = dataclasses.replace(self._latest, status=status, error=error)
                self._closed.set()
            self._save()
        return self.message

    def interrupt(self) -> None:
        """For the end of the program: close, and wait for the thread."""
        if self._status is Status.STOPPED:
            self._status = Status.INTERRUPTED
        self.close()
        self._done.set()
        self._thread.join()

    def completing(self, stored: Message) -> Message:
        """The ended reply, in the place in the tree that its row has."""
        return dataclasses.replace(
            self.message, parent_id=stored.parent_id, chosen=stored.chosen, siblings=stored.siblings
        )

    def packed_trace(self) -> bytes:
        with self._lock:
            return self._database.read(lambda connection: rows.packed_trace(connection, self.message.id)) + self._trace

    @property
    def overdue(self) -> bool:
        return self._closed.is_set() and not self.saved

    def _run(self) -> None:
        self._database.sync()
        while not self._closed.wait(SAVE_SECONDS):
            if self._events or self._trace or self._stepped:
                with self._lock:
                    self._pack()
                    self._save()
                self._database.sync()
        while not self._done.wait(RETRY_SECONDS):
            with self._lock:
                self._save()
        self._database.sync()

    def _pack(self) -> None:
        events = [self._events.popleft() for _ in range(len(self._events))]
        content = "".join(event.text for event in events if isinstance(event, Round))
        thought = "".join(event.thought for event in events if isinstance(event, Round))
        self._trace += self._packer.events(events)
        self._content += content
        self._thought += thought
        latest = self._latest
        self._latest = dataclasses.replace(latest, content=latest.content + content, thought=latest.thought + thought)
        if any(isinstance(event, Round) and event.withdrawn for event in events):
            with suppress(DraftlightError):  # The reply was removed meanwhile, or the save that follows fails too.
                trace = unpack(self.packed_trace())  # Only it knows whether thought or answer was taken back.
                self._latest = dataclasses.replace(latest, content=trace.text, thought=trace.thought)
                self._withdrawn = True

    def _save(self) -> None:
        def write(connection: sqlite3.Connection) -> None:
            if self._trace:
                rows.append_chunk(connection, self.message.id, self._trace, self._content, self._thought)
            if self._covered:
                rows.set_coverage(connection, self.message.id, self._latest.coverage)
            if self._stepped:
                rows.set_steps(connection, self.message.id, self._latest.steps)
            if self._withdrawn:
                rows.set_streamed_text(connection, self.message.id, self._latest.content, self._latest.thought)
            if self._closed.is_set():
                rows.end_reply(connection, self.message.id, self.message.status, self.message.error)

        if self.saved:
            return
        try:
            if self._stepped:
                self._database.pictures.keep_all(self._latest.all_pictures)
            self._database.write(write)
        except StoreError as error:
            if not self.failing:
                self._warn(f"{self.NOT_SAVED} {error} Draftlight keeps it in memory, and goes on trying.")
            self.failing = True
        else:
            self._trace, self._content, self._thought, self._withdrawn = b"", "", "", False
            self._covered = self._stepped = False
            failed, self.failing, self.saved = self.failing, False, self._closed.is_set()
            if self.saved:
                self._done.set()
            if failed:
                self._caught_up()
