"""Requests wait here, and go to the worker a choice at a time: the window's message waits for one at most."""

import asyncio
import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable

from draftlight import (
    CancelledError,
    DraftlightError,
    Engine,
    EngineInfo,
    Event,
    Finished,
    GpuFaultError,
    InvalidError,
    NotEnoughMemoryError,
    Notice,
    PromptTooLongError,
    Reason,
    Settings,
    Trace,
)
from draftlight_app.server.activity import Activity, State, Watch
from draftlight_app.server.asking import Ask, Start
from draftlight_app.server.config import MAX_QUEUED_BYTES
from draftlight_app.server.errors import ApiError, invalid, no_model
from draftlight_app.worker import Emit, Worker

Defaults = Callable[[EngineInfo], Settings]
"""The settings of a request that sets none. Not called on the server's loop."""

_LONGEST_TOKEN = 64  # In characters. The engine refuses a longer text than fills its context with these.
_log = logging.getLogger(__name__)


class Ticket:
    """One request's place in the queue. Its events end with the last choice's `Finished`, or with an error."""

    def __init__(self, ask: Ask, route: str) -> None:
        self.ask, self.route = ask, route
        self.choice = self.number = 0
        """The choice that is running or next, and the watcher's number for it."""
        self.seed = 0
        """The first choice's, once that has ended."""
        self.start: Start | None = None
        self.trace: Trace | None = None
        """For the watcher. Like `start`, it is known once there is an event."""
        self.events: asyncio.Queue[Event | ApiError] = asyncio.Queue()
        self.stopped: str | None = None
        """Why it was cancelled."""
        self.halt: Callable[[], object] = lambda: None

    def cancel(self, why: str) -> None:
        if self.stopped is None:
            self.stopped = why
            halt, self.halt = self.halt, lambda: None  # A cycle would keep its pictures until a full collection.
            halt()


class RequestQueue:
    """For use on the server's loop."""

    def __init__(self, worker: Worker, limit: int, defaults: Defaults, watch: Watch) -> None:
        self.worker = worker
        self._limit, self._defaults, self._watch = limit, defaults, watch
        self._numbers = itertools.count(1)
        self._open: dict[int, Ticket] = {}
        self._waiting: dict[int, Ticket] = {}
        self._pump: asyncio.Task[None] | None = None
        self._closed = False
        self._decoding = asyncio.Lock()

    async def check_pictures(self, ask: Ask) -> None:
        """So that a bad one is refused without waiting in the queue. Without a model, that has to wait for one."""
        if (info := self.worker.info) is None or not (pictures := ask.pictures):
            return
        await asyncio.to_thread(ask.check_pictures, info)
        for picture in pictures if info.sees else ():
            async with self._decoding:  # One may take 256 MB. Requests take turns, a picture at a time.
                await asyncio.to_thread(picture.read)

    def admit(self, ask: Ask, route: str) -> Ticket:
        if self._closed:
            raise ApiError(503, "The server is stopping.")
        heavy = sum(ticket.ask.size for ticket in self._open.values()) + ask.size > MAX_QUEUED_BYTES
        if heavy or len(self._open) >= self._limit:
            limit = f"{MAX_QUEUED_BYTES // 2**20:,} MiB of" if heavy else self._limit
            message = f"The queue is full: its limit is {limit} requests. Try again shortly."
            raise ApiError(429, message, code="queue_full", headers={"Retry-After": "1"})
        ticket = Ticket(ask, route)
        ticket.halt = lambda: self._end(ticket, CancelledError())
        self._list(ticket)
        self._waiting[ticket.number] = ticket
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run_all())
        return ticket

    def count(self, ask: Ask) -> int:
        """The tokens of a request's prompt. It may be called from any thread, and waits for no reply."""
        engine, info = self._loaded()
        try:
            usual, tools = self._defaults(info), ask.offered_tools
            thought = {name: ask.settings.get(name, getattr(usual, name)) for name in ("thinking", "reasoning_effort")}
            return engine.count_tokens(
                ask.prompt(0, info), tools=tools, continue_final_message=ask.continues, **thought
            )
        except DraftlightError as error:
            raise _api_error(error, ask) from None

    def refused(self, error: ApiError, route: str) -> None:
        self._watch(Activity(next(self._numbers), State.REFUSED, f"{error.status}: {error}", route=route))

    def cancel(self, number: int, why: str) -> None:
        if ticket := self._open.get(number):
            ticket.cancel(why)

    def close(self) -> None:
        """Answers every request at once, even one that waits behind the window's reply."""
        self._closed = True
        for ticket in list(self._open.values()):
            ticket.cancel("The server is stopping.")

    async def _run_all(self) -> None:
        while self._waiting:
            ticket = self._waiting.pop(next(iter(self._waiting)))
            while ticket.number in self._open:
                await self._run(ticket)

    async def _run(self, ticket: Ticket) -> None:
        """One choice."""
        began = False
        try:
            job = self.worker.submit(lambda emit, cancel: self._reply(ticket, emit, cancel), "a request to the server")

            def halt() -> None:
                job.cancel()
                self._end(ticket, CancelledError())

            ticket.halt = halt
            async for event in job:
                if ticket.stopped is not None:
                    continue
                if isinstance(event, Finished) and event.reason is Reason.CANCELLED:
                    raise CancelledError
                if not began and ticket.trace is not None:
                    self._watch(Activity(ticket.number, State.RUNNING, trace=ticket.trace))
                began = True
                self._watch(Activity(ticket.number, State.RUNNING, event=event))
                ticket.events.put_nowait(event)
                if isinstance(event, Finished):
                    self._end(ticket, None)
                    ticket.seed = ticket.seed if ticket.choice else event.seed
                    if ticket.choice + 1 < ticket.ask.choices:
                        ticket.choice += 1
                        self._list(ticket)
        except Exception as error:
            self._end(ticket, error, began)
            error.__traceback__ = None  # As in `Ticket.cancel`: its frames hold the job, and that holds the error.

    def _reply(self, ticket: Ticket, emit: Emit, cancel: threading.Event) -> None:
        """On the worker's thread, since the window may load another pair while the request waits."""
        ask, (engine, info) = ticket.ask, self._loaded()
        if ticket.start is None:
            _check_prompts(ask, engine)
            defaults = self._defaults(info.advising(ask.settings))
            top_choices = max(defaults.top_choices, ask.logprobs or 0)
            settings = dataclasses.replace(defaults, **ask.settings, top_choices=top_choices)
        elif ticket.start.info.model == info.model:
            settings = dataclasses.replace(ticket.start.settings, seed=(ticket.seed + ticket.choice % ask.n) % 2**64)
        else:
            raise ApiError(503, "Another model was loaded between two choices of this request.", code="model_changed")
        question = ask.question(ticket.choice)
        ticket.trace = Trace(model=info.model, draft=info.draft, runner=info.runner, prompt=question, settings=settings)
        events = engine.events(ask.prompt(ticket.choice, info), settings, cancel, **ask.options)
        first = next(events)  # Nothing is sent before the engine has taken the request: a refusal needs its status.
        ticket.start = ticket.start or Start(info, settings, self.count(ask) if ask.counts_first else 0)
        notices = [Notice("request", message) for message in ask.notices_for(info)]
        for event in itertools.chain(notices, [first], events):
            emit(event)

    def _loaded(self) -> tuple[Engine, EngineInfo]:
        if (info := self.worker.info) is None:
            raise no_model()
        return self.worker.engine, info

    def _list(self, ticket: Ticket) -> None:
        ticket.number = next(self._numbers)
        self._open[ticket.number] = ticket
        question, part = ticket.ask.question(ticket.choice), (ticket.choice + 1, ticket.ask.choices)
        self._watch(Activity(ticket.number, State.QUEUED, question, route=ticket.route, part=part))

    def _end(self, ticket: Ticket, error: Exception | None, began: bool = False) -> None:
        self._waiting.pop(ticket.number, None)
        if self._open.pop(ticket.number, None) is None:
            return
        if error is None:
            self._watch(Activity(ticket.number, State.DONE))
            return
        answer = _api_error(error, ticket.ask, began, ticket.stopped)
        ticket.events.put_nowait(answer)
        cancelled = isinstance(error, CancelledError)
        state = State.CANCELLED if cancelled else State.REFUSED if answer.status < 500 else State.FAILED
        self._watch(Activity(ticket.number, state, str(answer) if cancelled else f"{answer.status}: {answer}"))


def _check_prompts(ask: Ask, engine: Engine) -> None:
    """So that the last of a list is not refused after the work on all others. The engine checks the first itself."""
    for index, prompt in enumerate(ask.prompts[1:], 1):
        start = prompt[: _LONGEST_TOKEN * engine.info.context]
        if (tokens := engine.count_tokens(start)) >= engine.info.context:
            size = f"{'more than ' * (start != prompt)}{tokens:,} tokens"
            problem = f"has {size}, which leaves no room in a context of {engine.info.context:,}."
            raise invalid(f"{ask.prompt_field}[{index}]", problem, "context_length_exceeded")


def _api_error(error: Exception, ask: Ask, began: bool = False, stopped: str | None = None) -> ApiError:
    match error:
        case ApiError():
            return error
        case CancelledError():
            why = stopped or "Draftlight is shutting down."
            return ApiError(503, why, code="cancelled", headers={"x-should-retry": "false"})
        case PromptTooLongError():
            return ApiError(400, str(error), param=ask.prompt_field, code="context_length_exceeded")
        case InvalidError() if not began:
            return ask.refusal(error)
        case NotEnoughMemoryError():
            return ApiError(500, str(error), code="out_of_memory")
        case GpuFaultError():
            return ApiError(503, str(error), code="gpu_fault", headers={"x-should-retry": "false"})
        case DraftlightError():
            return ApiError(500 if began else 400, str(error))
    _log.error("A request failed", exc_info=error)
    return ApiError(500, f"The reply failed with {type(error).__name__}. Draftlight's log says where.")
