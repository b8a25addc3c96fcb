"""What is known about the models on this machine. All reading of disk and network happens on other threads."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal
from shiboken6 import isValid

from draftlight import CancelledError, DraftlightError, Progress, internal, llama_cpp_status, models
from draftlight.internal import CataloguePair, GpuOffer, Needs, RefusedError
from draftlight.models import ModelInfo

T = TypeVar("T")
OPENED = "Opened by path"
"""The origin of a model that is listed only because it was once loaded."""
_CLOSING_SECONDS = 2.0


@dataclass(frozen=True)
class Suggestion:
    target: ModelInfo
    draft: ModelInfo | None
    needs: Needs
    note: str = ""
    heading: str = "Already on this machine"


@dataclass(frozen=True)
class Stock:
    local: Sequence[ModelInfo]
    catalogue: Sequence[CataloguePair]
    """Its models are described as they are on this disk."""
    recommended: str
    """The title of the pair that suits this machine."""
    suggestions: Sequence[Suggestion]
    """The best pairs on this disk, then the recommended one if it is not among them, and perhaps a tried one."""
    gpu_offer: GpuOffer | None = None

    def find(self, name: str | None) -> ModelInfo | None:
        return next((model for model in self.local if model.name == name), None)

    def find_all(self, names: Sequence[str | None]) -> list[ModelInfo]:
        return [model for model in self.local if model.name in names]


@dataclass(frozen=True)
class GpuSetup:
    progress: Progress | None = None
    outcome: str = ""
    failed: bool = False


def take_stock(opened: Sequence[str], cancel: threading.Event, running: Sequence[str | None] = ()) -> Stock:
    local = internal.local_models(cancel)
    known = {model.name for model in local}
    apart = [path for path in opened if path not in known and os.path.exists(path)]  # noqa: PTH110
    local += [replace(models.look_up(path, cancel), origin=OPENED) for path in apart]
    by_name = {model.name: model for model in local}

    def as_here(model: ModelInfo) -> ModelInfo:
        here = by_name.get(model.name)
        if here is not None and here.at_hand:
            return here
        return replace(model, missing=here.missing, removable=True) if here and here.missing else model

    pairs = [replace(pair, target=as_here(pair.target), draft=as_here(pair.draft)) for pair in internal.catalogue()]
    loaded = [model for model in local if model.name in running]
    title = internal.recommended_pair(loaded=loaded).title
    best = next(pair for pair in pairs if pair.title == title)
    suggestions = [Suggestion(*pair, internal.needs(*pair)) for pair in islice(internal.local_pairs(local, cancel), 2)]
    if not any(found.target == best.target and found.draft for found in suggestions):
        suggestions.append(_suggestion(best, best.note, "Recommended for this machine"))
    tried = [pair for pair in pairs if pair.tried and internal.suits(pair.target, pair.draft)]
    if tried and not best.tried and len(suggestions) == 1:
        suggestions.append(_suggestion(tried[-1], tried[-1].note, "Also suits this machine"))
    return Stock(local, pairs, title, suggestions, internal.gpu_offer(loaded=loaded))


def _suggestion(pair: CataloguePair, note: str, heading: str) -> Suggestion:
    return Suggestion(pair.target, pair.draft, internal.needs(pair.target, pair.draft), note, heading)


class Library(QObject):
    """Shared by the offer, the pickers and the manager."""

    changed = Signal()
    failed = Signal(str)
    """A scan or a change went wrong."""
    progressed = Signal(object)
    """The `Progress` of the download, and None when it has ended."""
    download_ended = Signal(str, bool)
    """What came of it, and whether that is a failure. A download that was stopped has no such end."""
    refused = Signal(object, object)
    """After the failure has been told: the hub's `RefusedError`, and a function that tries again."""
    opened_changed = Signal()
    gpu_setup_changed = Signal()
    drafters_asked = Signal(str, bool)
    """The hub is being asked about this target, or no longer is, and whether it has answered."""
    attention = Signal(str, object)
    """A target, and a draft or None, that the user should see in the manager before loading them."""
    _arrived = Signal(object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.stock: Stock | None = None
        self.progress: Progress | None = None
        self.opened: list[str] = []
        """Paths that were loaded, and are listed though no searched folder holds them."""
        self.running: Sequence[str | None] = ()
        """The loaded pair, whose memory a recommended one would get."""
        self.refusals: set[str] = set()
        """The repositories that the hub has refused."""
        self.on_hub: dict[str, Sequence[ModelInfo]] = {}
        """By their target's name, the drafters that the hub has told of."""
        self.asking_for: str | None = None
        """The target for whose drafters the hub is being asked."""
        self._threads: dict[threading.Thread, threading.Event] = {}
        self._latest: dict[tuple[int, str], threading.Event] = {}
        self.gpu_setup = GpuSetup()
        self._download, self._gpu_cancel = threading.Event(), threading.Event()
        self._closed = False
        self._arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def refresh(self) -> None:
        self.ask(self, "scan", partial(take_stock, self.opened, running=self.running), self._set_stock)

    def set_opened(self, paths: list[str]) -> None:
        self.opened = paths
        self.opened_changed.emit()
        self.refresh()

    def candidates(self, target: str) -> list[ModelInfo]:
        """All that may draft for a target."""
        return [*(self.stock.local if self.stock else ()), *self.on_hub.get(target, ())]

    def find_drafters(self, target: ModelInfo) -> None:
        """Asks the hub, so only the user may start it."""

        def done(found: Sequence[ModelInfo]) -> None:
            self.on_hub[target.name], self.asking_for = found, None
            self.drafters_asked.emit(target.name, True)
            self.changed.emit()

        def failed(problem: str) -> None:
            self.asking_for = None
            self.drafters_asked.emit(target.name, False)
            self.failed.emit(problem)

        self.asking_for = target.name
        self.drafters_asked.emit(target.name, False)
        self.ask(self, "drafters", partial(models.drafters_on_hub, target), done, failed)

    def ask(
        self,
        owner: QObject,
        topic: str,
        work: Callable[[threading.Event], T],
        done: Callable[[T], object],
        failed: Callable[[str], object] | None = None,
    ) -> None:
        """Do `work` on another thread, and hand its result to `done`. This replaces the owner's last of the topic."""
        self.drop(owner, topic)
        cancel = self._latest[id(owner), topic] = threading.Event()

        def finish(answer: Callable[[], object]) -> None:
            if not cancel.is_set() and isValid(owner):
                answer()

        def perform() -> None:
            answer: Callable[[], object]
            try:
                answer = partial(done, work(cancel))
            except Exception as error:
                answer = partial(failed or self.failed.emit, _message(error))
                if isinstance(error, RefusedError):
                    self._post(partial(finish, answer))
                    again = partial(self.ask, owner, topic, work, done, failed)
                    answer = partial(self.refused.emit, error.with_traceback(None), again)
            self._post(partial(finish, answer))

        self._start(perform, cancel)

    def relay(self, owner: QObject, show: Callable[[str], object]) -> Callable[[Progress], None]:
        """A `progress` for the work of `ask`, whose messages `show` gets on the window's thread."""
        return lambda step: self._post(lambda: isValid(owner) and show(step.message))

    def drop(self, owner: QObject, topic: str) -> None:
        if (cancel := self._latest.pop((id(owner), topic), None)) is not None:
            cancel.set()

    def download(self, names: Sequence[str]) -> None:
        """Beside the chat, which goes on. There is one download at a time."""
        what = " and ".join(map(internal.short_name, names))
        self._fetch([partial(internal.fetch, name) for name in names], what, lambda: None)

    def download_mmproj(self, name: str, then: Callable[[], object]) -> None:
        """Only after the user has agreed. `then` is called once the file is here."""
        self._fetch([partial(internal.fetch_mmproj, name)], f"the mmproj file of {internal.short_name(name)}", then)

    def _fetch(self, fetches: Sequence[Callable[..., object]], what: str, then: Callable[[], object]) -> None:
        if self.progress is not None:
            return
        cancel = self._download = threading.Event()
        self._set_progress(Progress("download", "Starting the download"))

        def perform() -> None:
            try:
                for fetch in fetches:
                    fetch(progress=lambda step: self._post(partial(self._set_progress, step)), cancel=cancel)
                self._post(partial(self.download_ended.emit, f"Downloaded {what}.", False))
                self._post(then)
            except CancelledError:
                pass
            except Exception as error:
                self._post(partial(self.download_ended.emit, _message(error), True))
                if isinstance(error, RefusedError):
                    again = partial(self._fetch, fetches, what, then)
                    self._post(partial(self.refused.emit, error.with_traceback(None), again))
            self._post(partial(self._set_progress, None))
            self._post(self.refresh)

        self._start(perform, cancel)

    def stop_download(self) -> None:
        self._download.set()

    def set_up_gpu(self) -> None:
        if self.gpu_setup.progress is not None:
            return
        cancel = self._gpu_cancel = threading.Event()
        self._set_gpu_setup(GpuSetup(Progress("download", "Starting")))

        def report(step: Progress) -> None:
            self._post(partial(self._set_gpu_setup, GpuSetup(step)))

        def perform() -> None:
            try:
                internal.install_llama_cpp(report, cancel)
                ended = GpuSetup(outcome=f"It is set up: {llama_cpp_status()} The next model that you load can use it.")
            except CancelledError:
                ended = GpuSetup()
            except Exception as error:
                ended = GpuSetup(outcome=_message(error), failed=True)
            self._post(partial(finish, ended))

        def finish(ended: GpuSetup) -> None:
            if self.stock is not None and ended.outcome and not ended.failed:
                self.stock = replace(self.stock, gpu_offer=None)
            self._set_gpu_setup(ended)
            self.refresh()

        self._start(perform, cancel)

    def stop_gpu_setup(self) -> None:
        self._gpu_cancel.set()
        if (step := self.gpu_setup.progress) is not None:
            self._set_gpu_setup(GpuSetup(Progress(step.stage, "Stopping")))

    def _set_gpu_setup(self, setup: GpuSetup) -> None:
        self.gpu_setup = setup
        self.gpu_setup_changed.emit()

    def close(self) -> None:
        self._closed, deadline = True, time.monotonic() + _CLOSING_SECONDS
        for cancel in self._threads.values():
            cancel.set()
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start(self, perform: Callable[[], None], cancel: threading.Event) -> None:
        if not self._closed:
            thread = threading.Thread(target=perform, name="draftlight-library", daemon=True)
            self._threads = {old: event for old, event in self._threads.items() if old.is_alive()} | {thread: cancel}
            thread.start()

    def _post(self, call: Callable[[], Any]) -> None:
        if not self._closed and isValid(self):
            self._arrived.emit(call)

    def _deliver(self, call: Callable[[], Any]) -> None:
        if not self._closed:
            call()

    def _set_stock(self, stock: Stock) -> None:
        self.stock = stock
        self.changed.emit()

    def _set_progress(self, progress: Progress | None) -> None:
        self.progress = progress
        self.progressed.emit(progress)


def _message(error: Exception) -> str:
    if isinstance(error, DraftlightError):
        return str(error)
    logging.getLogger(__name__).error("Work on models failed", exc_info=error)
    return f"Something unexpected went wrong: {error!r}"
