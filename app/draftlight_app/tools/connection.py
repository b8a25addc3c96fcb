"""One run of one server, through the SDK. All of it happens on the tools' own event loop."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

import draftlight
from draftlight import DraftlightError
from draftlight.internal import MAX_PICTURES_A_MESSAGE, Picture, PictureError
from draftlight_app.store.text import whole_characters
from draftlight_app.tools.config import ServerConfig
from draftlight_app.tools.hiding import Hider
from draftlight_app.tools.toolbox import Result, ServerTool, State, Status, plain_name
from draftlight_app.tools.transports import Http, Stdio, first_error

MAX_CHARACTERS = 100_000
"""Of a result."""
MAX_TOOLS, MAX_DESCRIPTIONS = 1000, 1_000_000
"""Of a server. The second counts characters."""
START_SECONDS, CHECK_SECONDS = 60.0, 5.0
_LAST_LINES = 8


class Connection:
    def __init__(
        self,
        config: ServerConfig,
        hider: Callable[[], Hider],
        report: Callable[[Status], None],
        after: "Connection | None",
    ) -> None:
        """The run that it comes `after` is ended first, since that may hold a port or a lock."""
        self.config, self._hider, self._report = config, hider, report
        self.status = Status(State.STARTING)
        self.in_doubt = False
        """A call was given up, and may still keep the server from answering another."""
        self._transport = Http(config) if config.url else Stdio(config)
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._scope, self._stopped = anyio.CancelScope(), False
        self._task = asyncio.create_task(self._run(after))

    async def started(self) -> None:
        """Waits until it runs or has failed."""
        await self._settled.wait()

    async def stop(self) -> None:
        self._stopped = True
        self._scope.cancel()
        await asyncio.wait([self._task])

    async def check(self) -> bool:
        """Whether it still answers. Its list of tools is read anew."""
        if self._client is None:
            return False
        with suppress(Exception), anyio.fail_after(CHECK_SECONDS):
            self._set(Status(State.RUNNING, await self._list(self._client)))
            self.in_doubt = False
            return True
        return False

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        if self._client is None:
            await asyncio.wait([self._task])
            return Result(self.status.problem, failed=True)
        seconds = self.config.timeout
        try:
            with anyio.fail_after(seconds) as limit:

                async def extend(progress: float, total: float | None, message: str | None) -> None:
                    limit.deadline = anyio.current_time() + seconds

                self.in_doubt = True
                answer = await self._client.call_tool(name, arguments, progress_callback=extend)
                self.in_doubt = False
        except TimeoutError:
            return Result(self._sentence(f"gave no answer in {seconds:g} seconds, so the call was cancelled."), True)
        except Exception as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError) or self._transport.broken.is_set():
                self._transport.broken.set()
                await asyncio.wait([self._task])
                return Result(self.status.problem, failed=True)
            return Result(self._sentence(self._transport.cause() or _cause(error)), failed=True)
        text, pictures = await asyncio.to_thread(_read, answer)
        text = self._shown(text)
        return Result(text, answer.is_error, cut=len(text) > MAX_CHARACTERS, pictures=pictures)

    async def _run(self, after: "Connection | None") -> None:
        if after:
            await after.stop()
        info = types.Implementation(name="Draftlight", version=draftlight.__version__)
        failure: BaseException | None = None
        seconds = max(START_SECONDS, self.config.timeout)
        self._scope.deadline = anyio.current_time() + seconds
        try:
            # With no callbacks, a server can neither use the model, nor ask the user anything, nor learn of folders.
            client = Client(self._transport.open(), client_info=info, cache=None, validate_tool_results=False)
            with self._scope:
                async with client:
                    tools = await self._list(client)
                    self._client, self._scope.deadline = client, float("inf")
                    self._set(Status(State.RUNNING, tools))
                    try:
                        await self._transport.broken.wait()
                    finally:
                        self._client = None
                    self._scope.cancel()  # Or the SDK's farewell could wait for ever.
        except Exception as error:
            failure = first_error(error)
        if self._scope.cancel_called and anyio.current_time() >= self._scope.deadline:
            cause = f'did not start within {seconds:g} seconds. A "timeout" in its entry gives it longer.'
        elif self._stopped:
            cause = "was stopped."
        elif failure and not isinstance(failure, ConnectionClosedError) and isinstance(self._transport, Stdio):
            cause = _cause(failure)  # It was we who ended the process then.
        else:
            cause = self._transport.cause() or (_cause(failure) if failure else "closed the connection.")
        lines = self._hider()(self._transport.last_words()).splitlines()[-_LAST_LINES:]
        said = "".join(f"\n{line[:300]}" for line in lines)
        self._set(Status(State.FAILED, problem=self._sentence(cause + (said and f" Its last words:{said}"))))

    async def _list(self, client: Client) -> tuple[ServerTool, ...]:
        tools: dict[str, ServerTool] = {}
        cursor, hide, size = None, self._hider(), 0
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            size += sum(len(f"{tool.description}{tool.input_schema}") for tool in page.tools)
            if size > MAX_DESCRIPTIONS:
                raise DraftlightError(f"takes more than {MAX_DESCRIPTIONS:,} characters to describe its tools.")
            for tool in page.tools:
                # Templates expect `properties`, and `$schema` would only cost tokens.
                schema = {"type": "object", "properties": {}} | hide.within(tool.input_schema)
                tools[tool.name] = ServerTool(
                    server=self.config.name,
                    name=tool.name,
                    alias=plain_name(tool.name),
                    description=hide(tool.description or tool.title or ""),
                    parameters={key: value for key, value in schema.items() if key != "$schema"},
                    host=self.config.host,
                )
            if len(tools) > MAX_TOOLS:
                raise DraftlightError(f"has more than {MAX_TOOLS:,} tools, which no model can choose among.")
            if not (cursor := page.next_cursor):
                break
        return tuple(tools.values())

    def _set(self, status: Status) -> None:
        self.status = status
        self._settled.set()
        self._report(status)

    def _sentence(self, cause: str) -> str:
        return self._shown(f"The server {self.config.name} {cause}")

    def _shown(self, text: str) -> str:
        """Hidden before it is cut, so that no half of a secret is left."""
        text = self._hider()(text)
        if len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]}\n[Cut short: the whole result has {len(text):,} characters.]"
        return whole_characters(text).replace("\0", "\ufffd")


def _cause(error: BaseException) -> str:
    match error:
        case DraftlightError():
            return str(error)
        case ConnectionClosedError():
            return "closed the connection."
        case MCPError():
            return f"answered with an error: {error.error.message}"
    return f"gave an answer that does not follow the protocol ({type(error).__name__})."


def _read(answer: types.CallToolResult) -> tuple[str, tuple[Picture, ...]]:
    """Decoding a picture may take half a second."""
    parts, pictures = [], list[Picture]()

    def picture_line(data: str) -> str:
        if len(pictures) == MAX_PICTURES_A_MESSAGE:
            return f"[a picture, which is left out: a result may have {MAX_PICTURES_A_MESSAGE}]"
        try:
            pictures.append(picture := Picture.from_base64(data, "It"))
        except PictureError as error:
            return f"[a picture, which is left out. {error}]"
        return f"[picture {len(pictures)}: {picture.width} by {picture.height} pixels]"

    for part in answer.content:
        match part:
            case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                parts.append(text)
            case types.ResourceLink():
                parts.append(f"{part.name}: {part.uri}")
            case types.ImageContent(data=data):
                parts.append(picture_line(data))
            case types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=str(kind), blob=data)) if (
                kind.startswith("image/")
            ):
                parts.append(picture_line(data))
            case types.EmbeddedResource():
                parts.append(f"[a file ({part.resource.uri}), which is left out]")
            case _:
                parts.append(f"[a sound ({part.mime_type}), which is left out]")
    if not parts and answer.structured_content is not None:
        return json.dumps(answer.structured_content, ensure_ascii=False), ()
    return "\n".join(parts), tuple(pictures)
