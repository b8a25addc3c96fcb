"""Requests wait here, and go to the worker one at a time: a message from the window then waits for one at most."""

import asyncio
import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable

from draftlight import (
    CancelledError,
    DraftlightError,
    EngineInfo,
    Event,
    Finished,
    NotEnoughMemoryError,
    PromptTooLongError,
    Reason,
    Settings,
    Trace,
)
from draftlight_app.server.activity import Activity, State, Watch
from draftlight_app.server.asking import Ask
from draftlight_app.server.errors import ApiError, invalid, unsupported
from draftlight_app.worker import Emit, Worker

Defaults = Callable[[EngineInfo], Settings]
"""The settings of a request that sets none. Called on the worker's thread."""

_log = logging.getLogger(__name__)


class Ticket:
    """One request's place in the queue. Its events end with `Finished` or with an error."""

    def __init__(self, number: int, ask: Ask) -> None:
        self.number, self.ask = number, ask
        self.model = ""
        self.trace: Trace | None = None
        """For the watcher. Like `model`, it is known once there is an event."""
        self.events: asyncio.Queue[Event | ApiError] = asyncio.Queue()
        self.stopped: str | None = None
        """Why it was cancelled."""
        self.halt: Callable[[], object] = lambda: None

    def cancel(self, why: str) -> None:
        if self.stopped is None:
            self.stopped = why
            self.halt()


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

    def admit(self, ask: Ask) -> Ticket:
        if self._closed:
            raise ApiError(503, "The server is stopping.")
        if len(self._open) >= self._limit:
            message = f"The queue is full: its limit is {self._limit} requests. Try again shortly."
            raise ApiError(429, message, code="queue_full", headers={"Retry-After": "1"})
        ticket = Ticket(next(self._numbers), ask)
        ticket.halt = lambda: self._end(ticket, CancelledError())
        self._open[ticket.number] = self._waiting[ticket.number] = ticket
        self._watch(Activity(ticket.number, State.QUEUED, ask.question))
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run_all())
        return ticket

    def refused(self, error: ApiError) -> None:
        self._watch(Activity(next(self._numbers), State.REFUSED, f"{error.status}: {error}"))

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
            await self._run(self._waiting.pop(next(iter(self._waiting))))

    async def _run(self, ticket: Ticket) -> None:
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
        except Exception as error:
            self._end(ticket, error, began)

    def _reply(self, ticket: Ticket, emit: Emit, cancel: threading.Event) -> None:
        """On the worker's thread, since the window may load another pair while the request waits."""
        ask, info = ticket.ask, self.worker.info
        if info is None:
            raise ApiError(503, "No model is loaded. Choose one in Draftlight.", code="model_not_loaded")
        if not info.has_tools:
            if ask.tools:
                raise unsupported("tools", f"the chat template of {info.model} has no tools. Load a model with them.")
            if not isinstance(ask.prompt, str) and any("tool_calls" in message for message in ask.prompt):
                raise invalid("messages", f"hold tool_calls, which the chat template of {info.model} would leave out.")
        defaults = self._defaults(info)
        settings = dataclasses.replace(
            defaults, **ask.settings, top_choices=max(defaults.top_choices, ask.logprobs or 0)
        )
        ticket.model = info.model
        ticket.trace = Trace(
            model=info.model, draft=info.draft, runner=info.runner, prompt=ask.question, settings=settings
        )
        for event in self.worker.engine.events(ask.prompt, settings, cancel, tools=ask.tools, trim=False):
            emit(event)

    def _end(self, ticket: Ticket, error: Exception | None, began: bool = False) -> None:
        self._waiting.pop(ticket.number, None)
        if self._open.pop(ticket.number, None) is None:
            return
        if error is None:
            self._watch(Activity(ticket.number, State.DONE))
            return
        answer = _api_error(error, ticket, began)
        ticket.events.put_nowait(answer)
        cancelled = isinstance(error, CancelledError)
        state = State.CANCELLED if cancelled else State.REFUSED if answer.status < 500 else State.FAILED
        self._watch(Activity(ticket.number, state, str(answer) if cancelled else f"{answer.status}: {answer}"))


def _api_error(error: Exception, ticket: Ticket, began: bool) -> ApiError:
    match error:
        case ApiError():
            return error
        case CancelledError():
            why = ticket.stopped or "Draftlight is shutting down."
            return ApiError(503, why, code="cancelled", headers={"x-should-retry": "false"})
        case PromptTooLongError():
            param = "messages" if ticket.ask.chat else "prompt"
            return ApiError(400, str(error), param=param, code="context_length_exceeded")
        case NotEnoughMemoryError():
            return ApiError(500, str(error), code="out_of_memory")
        case DraftlightError():
            return ApiError(500 if began else 400, str(error))
    _log.error("A request failed", exc_info=error)
    return ApiError(500, f"The reply failed with {type(error).__name__}. Draftlight's log says where.")
