"""The course of one reply, for the window and for `ask`: fit the prompt, generate, record, run tools, go round again.

However many steps it takes, a turn gives one trace, whose tokens are numbered through, and one `Finished`. No Qt.
"""

import asyncio
import contextlib
import itertools
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from draftlight import (
    Called,
    Calling,
    CancelledError,
    Drafted,
    Engine,
    Event,
    Finished,
    Notice,
    Progress,
    PromptTooLongError,
    Reason,
    Round,
    Said,
    Settings,
    Trace,
)
from draftlight.internal import Room, StateFolder, Use, prompt_cache
from draftlight_app.calling import Tools, new_call
from draftlight_app.fitting import Count, Fitted, fit_chat, words_alone
from draftlight_app.store import (
    OPEN,
    Call,
    Coverage,
    Message,
    Outcome,
    Recorder,
    Step,
    calls_of,
    last_step,
    prompt_messages,
)
from draftlight_app.tools import Toolbox
from draftlight_app.worker import Emit, Job, Worker

T = TypeVar("T")
Show = Callable[[Sequence[Event | Call]], None]
MOST_STEPS = 20
"""So many times in a row the model's calls are run. After that it takes the user to go on."""
SERVER_PROBLEM = "server"
"""The kind of a notice about a server that gives no tools."""
_READING, _STARTING = Progress("prompt", "Reading the prompt"), Progress("prompt", "Starting the tools")
_TOOLS_COUNT = "The descriptions of the tools are part of it, so fewer tools or servers may help too."
TOO_MANY_STEPS = Notice(
    "request", f"The model has used tools for {MOST_STEPS} steps in a row, so its next call was not run."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    system_prompt: str
    history: Sequence[Message]
    """It ends with the message to reply to."""
    settings: Callable[[], Settings]
    """Called once a round, on the worker's thread."""
    schema: Mapping[str, Any] | None = None
    recorder: Recorder | None = None
    tools: Tools | None = None
    toolbox: Toolbox = Toolbox()  # noqa: RUF009  Nothing changes it.
    """What the model is offered. `Turn.run` gets it from `tools`."""
    states: StateFolder | None = None
    """Where the chat's states lie on the disk."""

    def counter(self, engine: Engine) -> Count:
        settings = self.settings()
        thought: dict[str, Any] = {"thinking": settings.thinking, "reasoning_effort": settings.reasoning_effort}
        return partial(engine.count_tokens, tools=self.toolbox.schemas, **thought)

    def fit(self, engine: Engine, begun: Coverage | None = None, written: int = 0) -> Fitted:
        """The prompt, as `fit_chat` gives it. Any thread may call this."""
        info = engine.info
        return fit_chat(self.system_prompt, self.history, self.counter(engine), info.context, begun, written, info.sees)

    def read_ahead(self, engine: Engine, cancel: threading.Event) -> Iterator[Event]:
        """Bring the very prompt that `Turn.run` would begin with into the cache."""
        return engine.prefill(self.fit(engine).prompt, self.settings(), cancel, tools=self.toolbox.schemas, trim=False)


class Turn:
    """For use on one asyncio loop. Only the generation runs on the worker, which is free while a call waits or runs."""

    def __init__(self, worker: Worker) -> None:
        self.trace = Trace()
        self.steps: tuple[Step, ...] = ()
        """`run` goes on from what these two hold."""
        self.coverage: Coverage | None = None
        """What the model is given. `run` keeps to it, if the reply has begun with one."""
        self.progress: Progress | None = _READING
        self.stopped = False
        self.request: Request
        self._show: Show
        self._worker = worker
        self._halt: Callable[[], object] = lambda: None
        self._ends: list[Finished] = []
        """Of each generation so far."""
        self._told: set[Notice] = set()
        self._writing: list[Call] = []
        """The calls of the generation that is running. The last may be unfinished."""
        self._first_token: float | None = None
        """Seconds, for the figures, until `Finished` brings the engine's own."""

    @property
    def shown_steps(self) -> tuple[Step, ...]:
        """With the one that is being written, if it has come to a call."""
        return (*self.steps, Step(calls=tuple(self._writing))) if self._writing else self.steps

    def stop(self) -> None:
        self.stopped = True
        self._halt()

    async def run(self, request: Request, show: Show) -> None:
        """`show` gets the events in batches once they are in `trace`, and a call each time that it changes.

        Raises what the engine raised.
        """
        self.request, self._show, reason = request, show, Reason.CANCELLED
        with contextlib.suppress(CancelledError):
            if request.tools is not None and request.tools.names:
                await self._start_tools(request.tools)
            reason = await self._go_round()
        if self._ends:
            self._add(_summed(self._ends, reason))

    async def _start_tools(self, tools: Tools) -> None:
        self._add(_STARTING)
        toolbox = await self._unless_stopped(lambda: tools.servers.toolbox(tools.names))
        self.request = replace(self.request, toolbox=toolbox)
        for _, problem in toolbox.problems:
            self._add(Notice(SERVER_PROBLEM, problem))

    async def _go_round(self) -> Reason:
        limit, begun = self.request.settings().max_tokens, self.trace.figures.tokens
        for _ in range(MOST_STEPS + 1):
            await self._run_calls()  # At first, those that were left when the turn was stopped.
            left = None if limit is None else limit - (self.trace.figures.tokens - begun)
            if self._ends and left is not None and left <= 0:
                return Reason.LENGTH
            try:
                calls = await self._generate(left)
            except PromptTooLongError as error:
                if self._ends:
                    return Reason.CONTEXT
                if self.request.toolbox.tools:
                    raise PromptTooLongError(f"{error} {_TOOLS_COUNT}") from None
                raise
            if not calls or self._ends[-1].reason not in (Reason.END, Reason.STOP):
                return self._ends[-1].reason
            text, thought, tokens = self.trace.text, self.trace.thought, self.trace.figures.tokens
            step = Step(calls=calls, content_end=len(text), thought_end=len(thought), tokens_end=tokens)
            self._set_steps((*self.steps, step), *calls)
        self._add(TOO_MANY_STEPS)
        return Reason.LENGTH

    async def _generate(self, max_tokens: int | None) -> tuple[Call, ...]:
        """One step, or the answer. Returns the whole calls in it."""
        trace, last, request = self.trace, last_step(self.steps), self._next_request(max_tokens)
        # A reply that broke off never released the text that it held back, as a stopped one did.
        shown = len(trace.thought) - last.thought_end + len(trace.text) - last.content_end
        resume = trace.token_ids[last.tokens_end :]

        def generate(emit: Emit, cancel: threading.Event) -> None:
            began, engine = time.perf_counter(), self._worker.engine
            emit(_READING)
            # After a result, old turns make way before the context is quite full.
            written = len(resume) or Room.of(engine.info.context, 0).least * bool(self.steps)
            fitted = request.fit(engine, self.coverage, written)
            self.coverage = fitted.coverage
            if request.recorder is not None:
                request.recorder.cover(fitted.coverage)
            options: dict[str, Any] = {"schema": request.schema, "tools": request.toolbox.schemas, "trim": False}
            events = engine.events(
                fitted.prompt, request.settings, cancel, resume=resume, resume_shown=shown, **options
            )
            for event in itertools.chain(fitted.notices, events):
                if self._first_token is None and isinstance(event, Round):
                    self._first_token = time.perf_counter() - began
                if isinstance(event, Finished):
                    self._ends.append(event)
                elif self._record(event := _moved(event, last)):
                    emit(event)

        def work(emit: Emit, cancel: threading.Event) -> None:
            with prompt_cache(self._worker.engine).using(Use(request.states)):
                generate(emit, cancel)

        if self.stopped:
            raise CancelledError("Stopped.")
        job: Job[None] = self._worker.submit(work, "a reply in a chat", tell_wait=True)
        self._halt = job.withdraw
        try:
            async for events in job.batches():
                self._take(events)
            return tuple(call for call in self._writing if call.end != OPEN)
        finally:
            job.cancel()
            trace.pending, self._writing = (), []

    def _next_request(self, max_tokens: int | None) -> Request:
        request = self.request
        if self.steps:
            request = replace(request, history=[*request.history, self._so_far()])
        if self._ends:  # One seed for the whole turn, so that it can be run again.
            seed = self._ends[0].seed
            request = replace(
                request, settings=lambda: replace(self.request.settings(), seed=seed, max_tokens=max_tokens)
            )
        return request

    def _so_far(self) -> Message:
        """The ended steps, for the next prompt."""
        ids, last, starts = self.trace.token_ids, self.steps[-1], (0, *(step.tokens_end for step in self.steps))
        steps = (replace(s, token_ids=tuple(ids[at : s.tokens_end])) for at, s in zip(starts, self.steps, strict=False))
        content, thought = self.trace.text[: last.content_end], self.trace.thought[: last.thought_end]
        return Message(role="assistant", content=content, thought=thought, steps=tuple(steps))

    async def _run_calls(self) -> None:
        for call in last_step(self.steps).calls:
            if call.outcome is Outcome.NOT_RUN:
                self._change(await self._run_call(call))

    async def _run_call(self, call: Call) -> Call:
        tools, tool = self.request.tools, self.request.toolbox.find(call.name)
        if tools is None or tool is None:
            return replace(call, outcome=Outcome.FAILED, result=f"There is no tool called {call.name}.")
        self.progress = None
        self._change(call := replace(call, server=tool.server, host=tool.host))
        if not await self._unless_stopped(lambda: tools.permitted(tool, call)):
            return replace(call, outcome=Outcome.DECLINED)
        engine = self._worker.engine
        room = await self._unless_stopped(lambda: asyncio.to_thread(self._result_room, engine))
        self._change(replace(call, outcome=Outcome.BEGUN))  # It is on record before it can have any effect.
        return await self._unless_stopped(lambda: tools.run(tool, call, room, engine.count_tokens))

    def _result_room(self, engine: Engine) -> int:
        """Tokens: half of what the turn leaves free, so that later results fit too. Old turns and files make way."""
        request, context = self.request, engine.info.context
        turn = [replace(request.history[-1], attachments=()), self._so_far()]
        own = prompt_messages(request.system_prompt, turn if engine.info.sees else words_alone(turn))
        return (context - request.counter(engine)(own) - Room.of(context, 0).wanted) // 2

    async def _unless_stopped(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self.stopped:
            waiting = asyncio.ensure_future(work())
            self._halt = waiting.cancel
            try:
                await asyncio.wait([waiting])
            finally:
                waiting.cancel()
            if not waiting.cancelled():
                return waiting.result()
        raise CancelledError("Stopped.")

    def _change(self, call: Call) -> None:
        *earlier, step = self.steps
        if call not in step.calls:
            calls = tuple(call if other.id == call.id else other for other in step.calls)
            self._set_steps((*earlier, replace(step, calls=calls)), call)

    def _set_steps(self, steps: tuple[Step, ...], *changed: Call) -> None:
        self.steps = steps
        if self.request.recorder is not None:
            self.request.recorder.set_steps(steps)
        self._show(changed)

    def _add(self, event: Event) -> None:
        if self._record(event):
            self._take([event])

    def _record(self, event: Event) -> bool:
        """False for a notice that an earlier step gave."""
        if isinstance(event, Notice):
            if event in self._told:
                return False
            self._told.add(event)
        if self.request.recorder is not None:
            self.request.recorder.add(event)
        return True

    def _take(self, events: Sequence[Event]) -> None:
        for event in events:
            self.trace.add(event)
            if isinstance(event, Progress):
                self.progress = event
            elif isinstance(event, Drafted | Round | Finished):
                self.progress = None
            elif isinstance(event, Said | Calling | Called):
                self._follow_calls(event)
        if self.trace.finished is None:
            self.trace.figures.time_to_first_token = self._first_token
        self._show(events)

    def _follow_calls(self, event: Said | Calling | Called) -> None:
        self._writing = [call for call in self._writing if call.end != OPEN]
        if isinstance(event, Calling):
            self._writing.append(Call(start=event.start))
        elif isinstance(event, Called):
            earlier = [*(step for message in self.request.history for step in message.steps), *self.shown_steps]
            self._writing.append(new_call(event, len(calls_of(earlier)), self.request.toolbox))


def _moved(event: Event, after: Step) -> Event:
    """The engine counts each generation's tokens and characters from 0."""
    tokens, characters = after.tokens_end, after.content_end
    if isinstance(event, Round) and tokens:
        spans = tuple(replace(span, position=span.position + tokens) for span in event.spans)
        return replace(event, position=event.position + tokens, spans=spans)
    if isinstance(event, Called):
        return replace(event, start=event.start + characters, end=event.end + characters)
    return Calling(event.start + characters) if isinstance(event, Calling) else event


def _summed(ends: Sequence[Finished], reason: Reason) -> Finished:
    return replace(
        ends[-1],
        reason=reason,
        time_to_first_token=ends[0].time_to_first_token,
        prompt_tokens=sum(end.prompt_tokens for end in ends),
        cached_tokens=sum(end.cached_tokens for end in ends),
        prompt_seconds=sum(end.prompt_seconds for end in ends),
    )
