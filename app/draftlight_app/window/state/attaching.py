"""Reads what the user attaches, drops or pastes, away from the window's thread and in the order that it came."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from draftlight.internal import MAX_PICTURES_A_MESSAGE, Picture
from draftlight_app.store import (
    MOST_FILES,
    AttachedPicture,
    Attachment,
    Scan,
    ScanError,
    Store,
    StoreError,
    Unsent,
    is_picture_file,
    read_attachment,
    read_picture,
)
from draftlight_app.window.state.alerts import Alert, Alerts, explain
from draftlight_app.window.state.background import in_thread, spawn
from draftlight_app.window.state.conversation import Conversation
from draftlight_app.window.state.definitions import count
from draftlight_app.window.state.hook import Hook

Given = Path | Callable[[], bytes]
"""A file, or what gives the bytes of a pasted picture."""
_PASTED = "Pasted picture"


@dataclass(frozen=True)
class Box:
    """Where a message is being written: the composer, or an editor."""

    chat: int
    held: Callable[[], Unsent | None]
    """None once it has closed."""
    put: Callable[[Unsent], None]

    @property
    def picture_room(self) -> int:
        return max(MAX_PICTURES_A_MESSAGE - len((self.held() or Unsent()).pictures), 0)

    def add(self, item: Attachment | AttachedPicture) -> None:
        """A file takes the place of the same file with other pages."""
        if (held := self.held()) is None:
            return
        if isinstance(item, AttachedPicture):
            self.put(held + Unsent(pictures=(item,)))
        else:
            self.put(replace(held, attachments=tuple({one.key: one for one in (*held.attachments, item)}.values())))


class Attaching:
    def __init__(self, store: Store, conversation: Conversation, alerts: Alerts) -> None:
        self._store, self._conversation, self._alerts = store, conversation, alerts
        self.reading = 0
        """Files that are not read yet."""
        self.changed: Hook[[]] = Hook()
        self.pages_wanted: Hook[[Scan, Box]] = Hook()
        """The user wants to choose pages, which `add_pages` takes."""
        self._turn, self._problems, self._waiting = asyncio.Lock(), 0, False

    @property
    def composer(self) -> Box:
        conversation = self._conversation
        return Box(conversation.chat.id, lambda: conversation.unsent, conversation.set_unsent)

    def add(self, file: Attachment) -> None:
        """To the next message."""
        self.composer.add(file)

    def attach(self, given: Sequence[Given], box: Box | None = None) -> asyncio.Task[None]:
        """Without a box, to the next message."""
        if not self.reading:
            self._alerts.clear("attach")
        self._count_reading(len(given))
        return spawn(self._attach(given, box or self.composer))

    async def _attach(self, given: Sequence[Given], box: Box) -> None:
        over: dict[bool, Given] = {}  # The first picture, and the first file, that there was no room for.
        async with self._turn:
            for one in given:
                is_picture = not isinstance(one, Path) or await in_thread(partial(is_picture_file, one))
                if box.picture_room if is_picture else len((box.held() or Unsent()).attachments) < MOST_FILES:
                    await self._read(partial(self._picture if is_picture else _file, one), box, one)
                else:
                    self._tell(Alert("attach", _too_many(over.setdefault(is_picture, one), is_picture), chat=box.chat))
                self._count_reading(-1)

    def add_pages(self, scan: Scan, numbers: list[int], box: Box) -> None:
        async def add() -> None:
            async with self._turn:
                await self._read(lambda: list(map(self._kept, scan.pictures(numbers))), box)
                self._count_reading(-1)

        self._count_reading(1)
        spawn(add())

    def when_read(self, send: Callable[[], object]) -> None:
        """Enter just after a paste waits for it. Nothing is sent if something could not be attached."""

        async def wait(chat: int, problems: int) -> None:
            while self.reading:
                async with self._turn:
                    await asyncio.sleep(0)  # A read that has been asked for may not have begun.
            self._waiting = False
            if (self._conversation.chat.id, self._problems) == (chat, problems):
                send()

        if not self.reading:
            send()
        elif not self._waiting:
            self._waiting = True
            spawn(wait(self._conversation.chat.id, self._problems))

    async def _read(
        self, read: Callable[[], Sequence[Attachment | AttachedPicture]], box: Box, source: Given | None = None
    ) -> None:
        try:
            items = await in_thread(read)
        except Exception as error:
            if isinstance(error, ScanError) and isinstance(source, Path):
                self._offer_pages(Scan.whole(source, error.pages), box)
            else:
                self._tell(Alert("attach", explain(error), chat=box.chat))
            return
        if (now := self._conversation.chat.id) != box.chat:
            text = f"{items[0].name} was not attached, since another chat is open now."
            self._tell(Alert("attach", text, "warning", chat=now))
            return
        for item in items:
            box.add(item)
            if isinstance(item, Attachment) and isinstance(source, Path) and (scan := Scan.within(source, item)):
                self._offer_pages(scan, box)

    def _picture(self, given: Given) -> list[AttachedPicture]:
        if isinstance(given, Path):
            return [self._kept(read_picture(given))]
        return [self._kept(AttachedPicture.of(Picture.read(given(), "The pasted picture"), _PASTED))]

    def _kept(self, picture: AttachedPicture) -> AttachedPicture:
        with suppress(StoreError):  # It stays in memory. Saving its message tries again, and says what is wrong.
            return self._store.pictures.keep(picture)
        return picture

    def _offer_pages(self, scan: Scan, box: Box) -> None:
        blank = len(scan.without_text)
        what = (
            "little or no text; it is probably a scan"
            if blank == scan.pages
            else f"{count(blank, 'page')} without text"
        )
        text = f"{scan.name} has {what}. A model that can see reads such pages as pictures."
        remedy = ("Give Pages as Pictures…", lambda: self.pages_wanted.emit(scan, box))
        self._tell(Alert("attach", text, "warning", remedy, box.chat))

    def _tell(self, alert: Alert) -> None:
        self._problems += 1
        self._alerts.add(alert)

    def _count_reading(self, more: int) -> None:
        self.reading += more
        self.changed.emit()


def _too_many(first: Given, is_picture: bool) -> str:
    most = f"{MAX_PICTURES_A_MESSAGE} pictures" if is_picture else f"{MOST_FILES} files"
    what = f"{first.name} and any after it were" if isinstance(first, Path) else "the pasted one was"
    return f"A message takes at most {most}, so {what} left out."


def _file(given: Given) -> list[Attachment]:
    assert isinstance(given, Path)
    return [read_attachment(given)]
