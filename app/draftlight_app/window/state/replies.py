"""Starts, continues and ends replies, in whichever chat they belong to, and keeps their traces at hand."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace

from draftlight import DraftlightError, EngineInfo, PromptTooLongError, Settings, Trace
from draftlight.internal import PictureError, short_name
from draftlight_app.calling import Tools
from draftlight_app.store import Chat, Message, Outcome, Recorder, Status, Store, calls_of
from draftlight_app.tools import Servers
from draftlight_app.turn import Request
from draftlight_app.window.state import collector
from draftlight_app.window.state.alerts import Alerts, explain
from draftlight_app.window.state.background import in_thread, spawn
from draftlight_app.window.state.drafting import Drafting
from draftlight_app.window.state.hook import Hook
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.loader import Loader
from draftlight_app.worker import Worker

_KEPT_TRACES = 60
_READ_AT_ONCE = 70_000
"""Packed bytes: about 400 tokens of chains, and fewer of trees. A larger trace is unpacked on a thread."""


def as_sampled(trace: Trace) -> Settings:
    """The settings that a reply was asked with, and the seed that it drew."""
    return replace(trace.settings, seed=trace.rounds[0].settings.seed) if trace.rounds else trace.settings


def for_model(settings: Settings, info: EngineInfo) -> Settings:
    """A chat keeps its effort from model to model. Each takes its nearest level, which the composer shows."""
    effort = settings.reasoning_effort
    return (
        replace(settings, reasoning_effort=info.reasoning.nearest(effort)) if effort and effort != "none" else settings
    )


class Replies:
    def __init__(
        self, worker: Worker, store: Store, loader: Loader, drafting: Drafting, alerts: Alerts, servers: Servers
    ) -> None:
        self._worker, self._store, self._loader, self._drafting, self._alerts = worker, store, loader, drafting, alerts
        self._servers = servers
        self.live: dict[int, LiveReply] = {}
        """By chat."""
        self.changed: Hook[[LiveReply]] = Hook()
        """It was asked for, got its message, began or ceased to wait for the user, or ended."""
        self.grew: Hook[[LiveReply]] = Hook()
        self.trace_read: Hook[[int]] = Hook()
        self._traces: OrderedDict[int, Trace | None] = OrderedDict()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._woken = asyncio.Event()
        """For replies that wait for a model: a load has ended, or one of them was stopped."""
        loader.changed.connect(self._woken.set)

    def begin(
        self,
        history: Sequence[Message],
        chat: Chat,
        settings: Callable[[], Settings],
        *,
        continued: Message | None = None,
        refused: Callable[[str], None] | None = None,
        allowed: Callable[[], bool] = lambda: True,
    ) -> None:
        """Reply to the last of `history`. `settings` is asked once the model has loaded, which gives its defaults.

        `refused` takes the reason if the prompt is too long or has an unfit picture; without it, that is an error like
        any other. `allowed` is asked once the model has loaded, and itself tells the user why not.
        """
        live = self.live[history[-1].chat_id] = LiveReply(self._worker, history[-1].chat_id)
        self._tasks[live.chat_id] = spawn(self._run(live, list(history), chat, settings, continued, refused, allowed))
        self.changed.emit(live)

    def request(self, chat: Chat, history: Sequence[Message], settings: Settings) -> Request:
        """For a reply, and for reading its prompt ahead."""
        return Request(
            system_prompt=chat.system_prompt,
            history=history,
            settings=lambda: self._drafting.onto(settings),
            states=self._store.states.of(chat.id),
        )

    def stop(self, chat_id: int) -> None:
        if (live := self.live.get(chat_id)) is not None:
            live.stop()
            self._woken.set()

    def stop_running(self) -> None:
        """Those that wait for a model go on waiting, for the next one."""
        for live in self.live.values():
            if live.message_id is not None:
                live.stop()

    async def end(self, seconds: float) -> None:
        """Stop all, and wait a while for their last rounds."""
        for chat_id in self.live:
            self.stop(chat_id)
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    def trace(self, message: Message) -> Trace | None:
        """None if it has none, or if that is still being read: `trace_read` follows."""
        if (live := self.live.get(message.chat_id)) is not None and live.message_id == message.id:
            return live.trace
        if message.status is Status.STREAMING:  # In another window, so that it would soon be out of date.
            return None
        if message.has_trace and message.id not in self._traces:
            self._keep(message.id, None)
            with self._alerts.catching():
                if self._store.trace_size(message.id) > _READ_AT_ONCE:
                    spawn(self._read(message.id))
                else:
                    self._keep(message.id, self._store.trace(message.id))
        return self._traces.get(message.id)

    def forget_traces(self) -> None:
        """The store gives them otherwise once a message is deleted, or back."""
        self._traces.clear()

    async def _read(self, message_id: int) -> None:
        with self._alerts.catching():
            trace = await in_thread(lambda: self._store.trace(message_id))
            if self._traces.get(message_id) is None:
                self._keep(message_id, trace)
                self.trace_read.emit(message_id)

    def _keep(self, message_id: int, trace: Trace | None) -> None:
        self._traces[message_id] = trace
        self._traces.move_to_end(message_id)
        if len(self._traces) > _KEPT_TRACES:
            self._traces.popitem(last=False)

    async def _run(
        self,
        live: LiveReply,
        history: list[Message],
        chat: Chat,
        settings: Callable[[], Settings],
        continued: Message | None,
        refused: Callable[[str], None] | None,
        allowed: Callable[[], bool],
    ) -> None:
        reason: str | None = None
        try:
            while self._loader.loading and not live.stopped:
                self._woken.clear()
                await self._woken.wait()
            if not (live.stopped or allowed()):
                reason = ""
            elif (info := self._loader.info) is not None and not live.stopped:
                with self._alerts.catching("reply", live.chat_id), collector.replying():
                    tools = self._tools(live, chat, continued)
                    recorder, chosen = self._open(live, history[-1], info, for_model(settings(), info), continued)
                    request = replace(self.request(chat, history, chosen), recorder=recorder, tools=tools)
                    reason = await self._write(live, request, recorder)
        finally:
            del self.live[live.chat_id], self._tasks[live.chat_id]
        if reason is not None and refused:
            refused(reason)
        self.changed.emit(live)

    def _tools(self, live: LiveReply, chat: Chat, continued: Message | None) -> Tools | None:
        if not chat.servers:
            return None
        latest = [message for message in self._store.messages(chat.id) if message.role == "assistant"][-1:]
        crashed = any(reply.status is Status.INTERRUPTED for reply in (*latest, continued) if reply)
        unknown = continued is not None and any(call.outcome is Outcome.BEGUN for call in calls_of(continued.steps))
        return Tools(
            servers=self._servers,
            names=chat.servers,
            ask=lambda _tool, call: live.ask(call, lambda: self.changed.emit(live)),
            ask_again=crashed or unknown,
        )

    def _open(
        self, live: LiveReply, question: Message, info: EngineInfo, settings: Settings, continued: Message | None
    ) -> tuple[Recorder, Settings]:
        if continued is None:
            asked = self._drafting.onto(settings)
            trace = Trace(
                model=info.model, draft=info.draft, runner=info.runner, prompt=question.question, settings=asked
            )
            recorder = self._store.begin_reply(live.chat_id, question.id, trace)
        else:
            trace = self._continuable(continued, info)
            settings = replace(as_sampled(trace), max_tokens=settings.max_tokens)
            recorder = self._store.continue_reply(continued.id)
            trace.finished = None
            trace.notices = [notice for notice in trace.notices if notice.kind != "thinking"]
        live.trace, live.message_id, live.coverage = trace, recorder.message.id, recorder.message.coverage
        live.steps = recorder.message.steps
        self._keep(live.message_id, trace)
        return recorder, settings

    def _continuable(self, message: Message, info: EngineInfo) -> Trace:
        trace, saved = self._traces.get(message.id), self._store.message(message.id)
        if trace is None or saved is None or (trace.text, trace.thought) != (saved.content, saved.thought):
            trace = self._store.trace(message.id)  # Another window may have gone on with it.
        if trace is None:
            raise DraftlightError("This reply was saved without its tokens, so it cannot go on. Regenerate it instead.")
        if trace.model != info.model:
            raise DraftlightError(
                f"{short_name(trace.model)} wrote this reply, and only it can go on. Load it, or regenerate the reply."
            )
        return trace

    async def _write(self, live: LiveReply, request: Request, recorder: Recorder) -> str | None:
        """The reason, if the prompt was refused."""
        error = ""
        try:
            self.changed.emit(live)
            await live.run(request, lambda _: self.grew.emit(live))
        except Exception as failure:
            error = explain(failure)
            is_refusal = isinstance(failure, PromptTooLongError | PictureError) and not live.trace.rounds
            return error if is_refusal else None
        finally:
            recorder.close(error)
        return None
