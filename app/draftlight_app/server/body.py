"""Takes in a request's body, of which only the pictures may be large."""

import asyncio
import string
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import Request

from draftlight_app.server.asking import Ask
from draftlight_app.server.config import MAX_BODY, MAX_TEXT
from draftlight_app.server.errors import ApiError
from draftlight_app.server.fields import read_body
from draftlight_app.server.messages import Json

A = TypeVar("A", bound=Ask)

_BASE64 = f"{string.ascii_letters}{string.digits}+/".encode()
_ESCAPED = 1.125
"""Bytes of a body for each character of base64. Some JSON writers escape its + or its /."""
_READ_AT_ONCE = 2**20
"""Bytes. Smaller requests keep the order in which they came, which threads would not."""


async def read_request(request: Request, read: Callable[[Json], A]) -> A:
    body = await _received(request)
    ask = read_body(body, read) if len(body) <= _READ_AT_ONCE else await asyncio.to_thread(read_body, body, read)
    if len(body) - _ESCAPED * sum(picture.size for picture in ask.pictures) > MAX_TEXT:
        raise _too_large()
    ask.size = len(body)
    return ask


async def _received(request: Request) -> bytearray:
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise _too_large()
    body, no_picture = bytearray(), 0
    async for piece in request.stream():
        body += piece
        # Parsing takes time and memory for each bracket and comma, so these are limited before it begins.
        no_picture += len(piece.translate(None, _BASE64))
        if len(body) > MAX_BODY or no_picture > MAX_TEXT:
            raise _too_large()
    return body


def _too_large() -> ApiError:
    limits = f"{MAX_TEXT // 2**20} MiB, or {MAX_BODY // 2**20} MiB with its pictures"
    return ApiError(413, f"The body is over the limit of {limits}.", code="request_too_large")
