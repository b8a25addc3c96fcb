"""The ASGI application: routes, the guard, and responses that notice when the client has gone."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from draftlight import EngineInfo, Event
from draftlight_app.server.answering import Answer
from draftlight_app.server.anthropic import writing as anthropic
from draftlight_app.server.anthropic.reading import read_message
from draftlight_app.server.asking import Ask, Start
from draftlight_app.server.body import read_request
from draftlight_app.server.completions.reading import read_chat, read_completion
from draftlight_app.server.completions.writing import CompletionAnswer
from draftlight_app.server.config import Config
from draftlight_app.server.errors import ApiError, no_model
from draftlight_app.server.guard import check_key, check_source
from draftlight_app.server.messages import Json
from draftlight_app.server.queueing import RequestQueue, Ticket
from draftlight_app.server.responses.reading import read_response
from draftlight_app.server.responses.writing import ResponseAnswer

A = TypeVar("A", bound=Ask)
Endpoint = Callable[[Request], Awaitable[Response]]

QUIET_SECONDS = 10
"""A stream that is silent for so long, in a prompt or a tool call, gives a sign of life so that the client waits."""
_HEALTH = ("/health", "/v1/health")
_PREFIXES = ("/v1", "/v1/v1")  # Anthropic's clients add /v1 to a base URL, and ours ends in it.
_KNOWN = "GET /health and /v1/models, and POST /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages"


def application(config: Config, queue: RequestQueue) -> Starlette:
    started = int(time.time())

    def loaded(request: Request) -> list[Json]:
        if (info := queue.worker.info) is None:
            return []
        return [_model_json(info, started) | (anthropic.model_json(info, started) if _is_anthropic(request) else {})]

    async def health(request: Request) -> Response:
        """Not through `refuse`: a monitor that asks every second would fill the window's list."""
        return _json({"status": "ok"}) if queue.worker.info else _error(request, no_model())

    async def models(request: Request) -> Response:
        data = loaded(request)
        only = data[0]["id"] if data else None
        return _json({"object": "list", "data": data, "has_more": False, "first_id": only, "last_id": only})

    async def model(request: Request) -> Response:
        for found in loaded(request):
            if found["id"] == request.path_params["name"]:
                return _json(found)
        raise ApiError(404, "No model of that name is loaded. See /v1/models.", param="model", code="model_not_found")

    def replying(read: Callable[[Json], A], answer: Callable[[A, Start], Answer]) -> Endpoint:
        async def reply(request: Request) -> Response:
            ask = await read_request(request, read)
            await queue.check_pictures(ask)
            if ask.may_be_constrained:
                await asyncio.to_thread(ask.check_output)
            return _Reply(queue.admit(ask, _route(request)), lambda start: answer(ask, start))

        return reply

    def counting(read: Callable[[Json], Ask], **constant: str) -> Endpoint:
        async def count(request: Request) -> Response:
            ask = await read_request(request, read)
            await queue.check_pictures(ask)
            return _json({**constant, "input_tokens": await asyncio.to_thread(queue.count, ask)})

        return count

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            message = f"There is no {request.method} {_route(request)}. This server has {_KNOWN}."
            error = ApiError(error.status_code, message, code="unknown_url", headers=dict(error.headers or {}))
        refusal = error if isinstance(error, ApiError) else ApiError(400, "The client left before its body had come.")
        queue.refused(refusal, _route(request))
        return _error(request, refusal)

    def guard(app: ASGIApp, check: Callable[[Config, Headers], None], but: Collection[str] = ()) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                if scope["path"] not in but:
                    check(config, Headers(scope=scope))
            except ApiError as error:
                await (await refuse(Request(scope), error))(scope, receive, send)
            else:
                await app(scope, receive, send)

        return guarded

    endpoints = [
        ("GET", "/models", models),
        ("GET", "/models/{name:path}", model),
        ("POST", "/chat/completions", replying(read_chat, CompletionAnswer)),
        ("POST", "/completions", replying(read_completion, CompletionAnswer)),
        ("POST", "/responses", replying(read_response, ResponseAnswer)),
        ("POST", "/responses/input_tokens", counting(read_response, object="response.input_tokens")),
        ("POST", "/messages", replying(read_message, anthropic.MessageAnswer)),
        ("POST", "/messages/count_tokens", counting(read_message)),
    ]
    origins = [origin.lower() for origin in config.origins]
    return Starlette(
        routes=[
            *(Route(path, health) for path in _HEALTH),
            *(Route(prefix + path, end, methods=[method]) for prefix in _PREFIXES for method, path, end in endpoints),
        ],
        # A browser's preflight carries no key, so CORS answers it between the two checks.
        middleware=[
            Middleware(guard, check_source),
            Middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"]),
            Middleware(guard, check_key, _HEALTH),
        ],
        exception_handlers={ApiError: refuse, HTTPException: refuse, ClientDisconnect: refuse},
    )


class _Reply(Response):
    """The status waits for the first event, so that a stream too can be refused with a 400."""

    def __init__(self, ticket: Ticket, answer: Callable[[Start], Answer]) -> None:
        super().__init__()
        self._ticket, self._answer = ticket, answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def cancel_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._ticket.cancel("The client disconnected.")

        async def nothing() -> Any:  # Only one task may listen to the client.
            await asyncio.Future()

        listener = asyncio.create_task(cancel_on_disconnect())
        try:
            await (await self._response(Request(scope)))(scope, nothing, send)
        finally:
            listener.cancel()
            self._ticket.cancel("The client disconnected.")

    async def _response(self, request: Request) -> Response:
        ticket = self._ticket
        event = await ticket.events.get()
        if isinstance(event, ApiError):
            return _error(request, event)
        assert ticket.start is not None
        answer = self._answer(ticket.start)
        if ticket.ask.stream:
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(self._stream(answer, event), headers=headers, media_type="text/event-stream")
        while not isinstance(event, ApiError):
            answer.add(event)
            if answer.done:
                return _json(answer.whole())
            event = await ticket.events.get()
        return _error(request, event)

    async def _stream(self, answer: Answer, first: Event) -> AsyncIterator[str]:
        yield answer.framed(answer.opening())
        event: Event | ApiError | None = first
        last_sent = time.monotonic()
        while not isinstance(event, ApiError):
            chunks = answer.add(event) if event else []
            if chunks or time.monotonic() - last_sent >= QUIET_SECONDS:
                yield answer.framed(chunks) or answer.waiting()
                last_sent = time.monotonic()
            if answer.done:
                return
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    event = await self._ticket.events.get()
            except TimeoutError:
                event = None
        yield answer.framed(answer.failure(event))


def _model_json(info: EngineInfo, created: int) -> Json:
    usual = {"id": info.model, "object": "model", "created": created, "owned_by": "draftlight"}
    own = {"draft": info.draft, "runner": info.runner, "tools": info.has_tools, "vision": info.sees}
    return usual | {"max_model_len": info.context} | own


def _route(request: Request) -> str:
    return str(request.scope["path"][:100])


def _is_anthropic(request: Request) -> bool:
    return "anthropic-version" in request.headers or "/v1/messages" in _route(request)


def _json(document: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    # ASCII: an error may quote half a surrogate pair, which UTF-8 cannot hold.
    return Response(json.dumps(document), status, headers, "application/json")


def _error(request: Request, error: ApiError) -> Response:
    return _json(
        anthropic.error_json(error) if _is_anthropic(request) else error.to_json(), error.status, error.headers
    )
