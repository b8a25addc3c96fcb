"""The idle worker saves the chats' states, and reads the prompt that the next message would send."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Sequence
from dataclasses import replace

from draftlight import CancelledError, DraftlightError, EngineInfo, Notice, Progress
from draftlight.internal import PolledEvent, Use, is_measuring, on_battery, prompt_cache
from draftlight_app.store import Message, Preferences, Store, StoreError, Unsent
from draftlight_app.tools import State, Toolbox
from draftlight_app.turn import Request
from draftlight_app.window.state.alerts import Alert, Alerts
from draftlight_app.window.state.background import spawn
from draftlight_app.window.state.conversation import Conversation
from draftlight_app.window.state.hook import Hook
from draftlight_app.window.state.loader import Loader
from draftlight_app.window.state.replies import Replies, for_model
from draftlight_app.window.state.tool_servers import ToolServers
from draftlight_app.worker import Emit, Job, Worker

_TYPING_PAUSE, _QUIET, _LOOK_AGAIN, _LAST_SAVE = 0.8, 2.0, 15.0, 2.0
"""Seconds: after a key, after the work of others, between looks at the battery, and for the save at the end."""
_SENTENCE_ENDS, _PASTED = tuple(".?!:\n。？！؟"), 80  # noqa: RUF001
"""Typing is read at once if it ends so, or has grown by so many characters."""
_ON, _CAP = "window.read_ahead", "window.states_cap"
_log = logging.getLogger(__name__)


class ReadAhead:
    def __init__(
        self,
        worker: Worker,
        store: Store,
        preferences: Preferences,
        loader: Loader,
        conversation: Conversation,
        replies: Replies,
        tools: ToolServers,
        alerts: Alerts,
    ) -> None:
        self._worker, self._preferences, self._loader, self._alerts = worker, preferences, loader, alerts
        self._conversation, self._replies, self._tools, self.states = conversation, replies, tools, store.states
        self.states.cap = max(preferences.get(_CAP, self.states.cap), 0)
        self.progress: Progress | None = None
        """While it reads."""
        self.ready = False
        """The chat has been read, with the composer's message as it stood at the last pause."""
        self.paused = ""
        """Why, in words that follow "paused"."""
        self.changed: Hook[[]] = Hook()
        self._job: Job[bool] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._seen: tuple[object, ...] = ()
        self._unsent, self._told, self._closed = Unsent(), set[str](), False
        self._owed = False
        """The last job has not run to its end."""
        self._looks = False
        """Its prompt has pictures. A tower can take many seconds over one, and keeps nothing if it is stopped."""
        self._replied = False
        """The open chat has had a reply since it was opened."""
        conversation.opened.connect(lambda: setattr(self, "_replied", False))
        for hook in (conversation.changed, conversation.settings_changed, conversation.unsent_changed):
            hook.connect(self._look)
        loader.changed.connect(self._look)
        tools.changed.connect(self._look)
        replies.changed.connect(lambda _: self._look())

    @property
    def is_on(self) -> bool:
        return self._preferences.get(_ON, True)

    def turn_on(self, on: bool) -> None:
        self._preferences.set(_ON, on)
        self._look()

    def set_cap(self, size: int) -> None:
        self.states.cap = size
        self._preferences.set(_CAP, size)

    def others_ended(self) -> None:
        """Their work may have cut the reading short, or taken its place. An empty composer does not take it back."""
        if self._closed or self._timer or (self._job and not self._job.cancelled):
            return
        self._show(None, False)
        if self._owed or self._unsent != Unsent():
            self._after(_QUIET, gentle=True)

    async def close(self) -> None:
        """A reply that has just ended is saved, if that is quick."""
        self._closed = True
        self._stop()
        if self._loader.info is not None and not self._worker.backlog:
            with contextlib.suppress(DraftlightError, TimeoutError):
                job = self._worker.submit(lambda _emit, cancel: self._save(cancel, last_chance=True), idle=True)
                try:
                    await asyncio.wait_for(job.result(), _LAST_SAVE)
                finally:
                    job.cancel()

    def _look(self) -> None:
        """Most of the hooks also tell of changes that leave the prompt as it is."""
        conversation, before = self._conversation, self._unsent
        settings, unsent = conversation.settings, conversation.unsent
        self._replied |= conversation.live is not None
        seen = (
            *(self._loader.info, self._loader.loading, self.is_on, set(self._replies.live)),
            *(conversation.chat.id, conversation.messages[:], unsent.attachments, unsent.pictures, settings.thinking),
            *(settings.reasoning_effort, self._toolbox().schemas, self._awaits_tools()),
            conversation.chat.system_prompt,
        )
        if self._closed or (seen, unsent) == (self._seen, before):
            return
        if seen[:-1] != self._seen[:-1]:
            self._stop()
            self._after(0)
        else:
            is_whole = unsent.text.endswith(_SENTENCE_ENDS) or len(unsent.text) - len(before.text) >= _PASTED
            self._after(0 if is_whole and unsent != before else _TYPING_PAUSE)
        self._seen, self._unsent = seen, unsent

    def _toolbox(self) -> Toolbox:
        return self._tools.servers.known(self._tools.chosen)

    def _awaits_tools(self) -> bool:
        """They stand at the prompt's start, so nothing is gained before they are known."""
        return any(self._tools.servers.status(name).state is State.STARTING for name in self._tools.chosen)

    def _stop(self) -> None:
        for pending in (self._timer, self._job):
            if pending:
                pending.cancel()
        self._timer = self._job = None
        self._show(None, False)

    def _after(self, seconds: float, gentle: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._begin, gentle)

    def _begin(self, gentle: bool) -> None:
        if self._job and self._looks and not self._job.cancelled:  # Its pictures are still wanted.
            self._after(_TYPING_PAUSE, gentle)
            return
        self._timer, self._owed = None, True
        if self._job:
            self._job.cancel()
        if self._loader.info is None or self._loader.loading or self._conversation.live or self._worker.backlog:
            self._job = None
            self._show(None, False)
            return
        request, unsent = self._request(self._loader.info), self._conversation.unsent != Unsent()
        self.paused, others_wait = _why_not() if request else "", bool(self._replies.live)
        if self.paused:
            request = None
            self._after(_LOOK_AGAIN, gentle)
        self._looks = bool(pictures := _digests(request.history if request else ()))

        def work(emit: Emit, cancel: threading.Event) -> bool:
            """True if the whole prompt is in the cache."""
            self._save(cancel, emit)
            if request is None:
                return False
            use = Use(request.states, unsent, gentle or not unsent or others_wait)
            with prompt_cache(self._worker.engine).using(use):
                stop = PolledEvent(lambda: cancel.is_set() and not self._needs(pictures))
                for event in request.read_ahead(self._worker.engine, stop):
                    emit(event)
                    if cancel.is_set() or _why_not():
                        return False
            self._save(cancel, emit)
            return prompt_cache(self._worker.engine).holds(use) and not cancel.is_set()

        with contextlib.suppress(DraftlightError):  # The window is closing.
            self._job = self._worker.submit(work, idle=True)
            spawn(self._watch(self._job, gentle))

    def _needs(self, pictures: set[str]) -> bool:
        """The reply that has just been asked for would begin by looking at these again. For the worker's thread."""
        conversation = self._conversation
        if not pictures or conversation.sending:
            return bool(pictures)
        live = conversation.live
        return live is not None and not live.stopped and pictures <= _digests(conversation.messages)

    def _request(self, info: EngineInfo) -> Request | None:
        conversation, unsent = self._conversation, self._conversation.unsent
        chat, messages = conversation.chat, conversation.messages
        # Continue needs the reply's thought, which the prompt of a next message may leave out.
        may_continue = unsent == Unsent() and any(last.status.can_continue and last.thought for last in messages[-1:])
        if not self.is_on or self._awaits_tools() or (may_continue and self._replied):
            return None
        if unsent.pictures and not info.sees:
            return None
        question = unsent.as_question
        settings = for_model(conversation.settings, info)
        with contextlib.suppress(StoreError):
            request = self._replies.request(chat, messages[:-1] if may_continue else [*messages, question], settings)
            return replace(request, toolbox=self._toolbox())
        return None

    async def _watch(self, job: Job[bool], gentle: bool) -> None:
        ready = False
        try:
            async for events in job.batches():
                for event in events:
                    if isinstance(event, Notice) and event.kind == "memory":
                        self._tell_once(event.message)
                steps = [event for event in events if isinstance(event, Progress)]
                if steps and job is self._job:
                    self._show(steps[-1], False)
            ready = await job.result()
        except CancelledError:
            pass
        except Exception as error:  # Sending the message meets the same, and says so.
            _log.info("Reading ahead failed: %s", type(error).__name__)
        if job is self._job:
            self._job, self._owed = None, job.cancelled
            if not (ready or self._timer) and self.is_on and (why := _why_not()):
                self.paused = why
                self._after(_LOOK_AGAIN, gentle)
            self._show(None, ready)

    def _save(self, cancel: threading.Event, emit: Emit = lambda _: None, last_chance: bool = False) -> None:
        try:
            if not is_measuring():
                prompt_cache(self._worker.engine).save(cancel, last_chance=last_chance)
        except CancelledError:
            raise
        except DraftlightError as error:
            emit(Notice("memory", str(error)))

    def _tell_once(self, message: str) -> None:
        if (what := message.partition(":")[0]) not in self._told:  # The cause after it has a size, which grows.
            self._told.add(what)
            self._alerts.replace(Alert("states", message, "note"))

    def _show(self, progress: Progress | None, ready: bool) -> None:
        self.progress, self.ready = progress, ready
        self.changed.emit()


def _digests(messages: Sequence[Message]) -> set[str]:
    return {picture.digest for message in messages for picture in message.all_pictures}


def _why_not() -> str:
    return "on battery" if on_battery() else "during a measurement" if is_measuring() else ""
