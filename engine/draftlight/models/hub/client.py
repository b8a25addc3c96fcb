"""Talking to the Hugging Face hub, in a way that can be stopped at once.

huggingface_hub neither resumes a file after a restart nor stops a transfer, so only the token comes from it.
"""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx2

from draftlight.models.hub.cache import HubFile
from draftlight.system.errors import DraftlightError, check_cancel

T = TypeVar("T")
_MAX_PAGES = 20
_POLL_SECONDS = 0.05
_USUAL_TIMEOUT = 20.0
_RESUMES = ": a download resumes where it stopped"


class BrokenTransferError(DraftlightError):
    """The connection failed, or the server is busy. Trying again may help."""


class Hub:
    """One repository on the hub, or none for a search. Proxy and certificate variables are honoured."""

    def __init__(self, client: httpx2.AsyncClient, repo: str) -> None:
        self._client, self.repo = client, repo
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")

    async def listing(self) -> tuple[str, dict[str, Any]]:
        """The commit of the main branch, and the hub's entry for each of its files."""
        api = f"{self._endpoint}/api/models/{self.repo}"
        with self.understood():
            commit = (await self._get(f"{api}/revision/main")).json()["sha"]
            entries: dict[str, Any] = {}
            url = f"{api}/tree/{quote(commit)}?recursive=true"
            for _ in range(_MAX_PAGES):
                page = await self._get(url)
                entries |= {str(entry["path"]): entry for entry in page.json() if entry["type"] == "file"}
                url = page.links.get("next", {}).get("url", "")
                if not url.startswith(f"{self._endpoint}/"):  # The token goes to no other server.
                    break
        return commit, entries

    async def search(self, words: str, most: int, fields: Sequence[str]) -> Any:
        query = urlencode({"search": words, "sort": "downloads", "limit": most, "expand": fields}, doseq=True)
        return (await self._get(f"{self._endpoint}/api/models?{query}")).json()

    @contextmanager
    def understood(self) -> Iterator[None]:
        """Around the reading of an answer."""
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DraftlightError(
                f"{self._endpoint} did not answer as the hub does. A login page or a proxy may be in the way."
            ) from None

    def describe(self, commit: str, entry: dict[str, Any]) -> HubFile:
        try:
            digest = (entry.get("lfs") or entry)["oid"]
            if "*" in digest:  # The hub hides hashes from those who may not download.
                raise DraftlightError(self._gated())
            return HubFile(commit, entry["path"], digest, entry["size"])
        except (ValueError, KeyError, TypeError):
            raise DraftlightError(f"The hub describes {entry['path']} of {self.repo} impossibly.") from None

    @asynccontextmanager
    async def open(self, file: HubFile, start: int = 0, stop: int | None = None) -> AsyncIterator[httpx2.Response]:
        """The status is 206 if the answer begins at `start`, and 200 if the server sends the whole file."""
        url = f"{self._endpoint}/{self.repo}/resolve/{file.commit}/{quote(file.path)}"
        headers = {"Accept-Encoding": "identity"}
        if start or stop:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        async with self._stream(url, headers) as response:
            yield response

    async def first_bytes(self, file: HubFile, count: int) -> bytes:
        data = b""
        async with self.open(file, 0, count if count < file.size else None) as response:
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > count:
                    break
        return data[:count]

    async def _get(self, url: str) -> httpx2.Response:
        async with self._stream(url, {}) as response:
            await response.aread()
        return response

    @asynccontextmanager
    async def _stream(self, url: str, headers: dict[str, str]) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._client.stream("GET", url, headers=headers) as response:
                self._check(response)
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = "it does not answer" if isinstance(error, httpx2.TimeoutException) else str(error) or "it hung up"
            aim, resumes = (f"get {self.repo} from", _RESUMES) if self.repo else ("search", "")
            raise BrokenTransferError(
                f"Cannot {aim} {self._endpoint} ({cause.rstrip('.')}). Check the network and any proxy, then try "
                f"again{resumes}."
            ) from None

    def _check(self, response: httpx2.Response) -> None:
        status, code = response.status_code, response.headers.get("X-Error-Code")
        if status in (200, 206):
            return
        if not self.repo:
            remedy = "Check your token." if status in (401, 403) else "Try again later, or type the model's id."
            raise DraftlightError(
                f"{self._endpoint} answered the search with {status} {response.reason_phrase}. {remedy}"
            )
        if status == 403 or code == "GatedRepo":
            raise DraftlightError(self._gated())
        if status == 401:  # Without a valid token, the hub does not tell a missing model from a private one.
            raise DraftlightError(
                f"{self.repo} is not on this disk, and the hub does not offer it. Check the spelling. If it is "
                f"private or gated: {self._access()}"
            )
        if status == 404:
            raise DraftlightError(f"{self.repo} is neither on this disk nor on the hub. Check the spelling.")
        kind = BrokenTransferError if status == 429 or status >= 500 else DraftlightError
        raise kind(f"The hub answered {status} {response.reason_phrase} for {self.repo}. Try again later.")

    def _gated(self) -> str:
        return f"The hub refuses access to {self.repo}. If the name is right, the model is gated: {self._access()}"

    def _access(self) -> str:
        token = "check that your token is valid and may read it"
        if "Authorization" not in self._client.headers:
            token = f"make a token at {self._endpoint}/settings/tokens, and put it in HF_TOKEN or run `hf auth login`"
        return f"accept its licence at {self._endpoint}/{self.repo}, then {token}."


def on_hub(
    repo: str,
    work: Callable[[Hub], Awaitable[T]],
    cancel: threading.Event | None,
    tick: Callable[[], None] = lambda: None,
) -> T:
    """Run `work` on a thread of its own, since the caller's may have an event loop. `tick` runs on the caller's."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        need = f"{repo} must be downloaded" if repo else "A search needs the hub"
        raise DraftlightError(f"{need}, but HF_HUB_OFFLINE is set. Unset it, and try again.")
    check_cancel(cancel)
    loop = asyncio.SelectorEventLoop()
    task = loop.create_task(_connected(repo, work))
    with concurrent.futures.ThreadPoolExecutor(1, "draftlight-hub") as pool:
        result = pool.submit(_run, loop, task)
        try:
            while not concurrent.futures.wait([result], _POLL_SECONDS).done:
                check_cancel(cancel)
                tick()
        finally:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(task.cancel)
    return result.result()


def _run(loop: asyncio.AbstractEventLoop, task: "asyncio.Task[T]") -> T:
    try:
        return loop.run_until_complete(task)
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()  # Unlike `asyncio.run`, this does not wait for a name lookup that hangs.


async def _connected(repo: str, work: Callable[[Hub], Awaitable[T]]) -> T:
    from huggingface_hub import get_token

    headers = {"User-Agent": "draftlight"}
    try:
        if token := get_token():
            headers["Authorization"] = f"Bearer {token}"
        timeout = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or _USUAL_TIMEOUT)
        client = httpx2.AsyncClient(headers=headers, timeout=timeout, follow_redirects=True)
    except (ValueError, ImportError, OSError, httpx2.InvalidURL) as error:
        raise DraftlightError(f"Cannot connect with these proxy, certificate or HF_ variables: {error}") from None
    async with client:
        return await work(Hub(client, repo))
