"""Downloading files into the Hugging Face cache: resumed, retried and checked against their hashes."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from draftlight.models.hub.cache import CachedRepo, HubFile
from draftlight.models.hub.client import LARGEST_WHOLE, BrokenTransferError, Hub
from draftlight.system.errors import DraftlightError

PAUSES = (0.2, 1.0, 3.0)
"""Seconds before each new try. A try that gets further starts the count again."""
PIECE = 10**9
"""Bytes a request, for a file that the hub does not serve whole."""
_CHUNK = 4 << 20


async def transfer(hub: Hub, repo: CachedRepo, files: Sequence[HubFile], mmprojs: Mapping[str, int]) -> None:
    with repo.locked():
        repo.claim(files, mmprojs)
        for file in files:
            if not repo.has(file):
                await _download(hub, repo, file)
            repo.install(file)
        repo.mark_main(files[0].commit)


async def _download(hub: Hub, repo: CachedRepo, file: HubFile) -> None:
    with repo.beginning(file).open("a+b") as output:
        growing = _Growing(file, output)
        await growing.read_back()
        furthest, failures = growing.size, 0
        while growing.size < file.size:
            try:
                await growing.extend(hub)
            except BrokenTransferError:
                furthest, failures = (growing.size, 0) if growing.size > furthest else (furthest, failures + 1)
                if failures >= len(PAUSES):
                    raise
                await asyncio.sleep(PAUSES[failures])
    if growing.digest.hexdigest() != file.digest:
        repo.beginning(file).unlink()
        raise DraftlightError(f"{file.path} of {hub.repo} arrived damaged, and was discarded. Download it again.")


class _Growing:
    """A file that is being written, and the hash of what it holds."""

    def __init__(self, file: HubFile, output: BinaryIO) -> None:
        self._file, self._output = file, output
        self._start()

    def _start(self) -> None:
        self.size = 0
        is_large = len(self._file.digest) == 64
        self.digest = (
            hashlib.sha256() if is_large else hashlib.sha1(b"blob %d\0" % self._file.size, usedforsecurity=False)
        )

    def _count(self, chunk: bytes) -> None:
        self.digest.update(chunk)
        self.size += len(chunk)

    async def read_back(self) -> None:
        self._output.seek(0)
        while chunk := self._output.read(_CHUNK):
            self._count(chunk)
            await asyncio.sleep(0)  # Lets a cancellation in.

    async def extend(self, hub: Hub) -> None:
        stop = min(self.size + PIECE, self._file.size)
        in_pieces = self._file.size > LARGEST_WHOLE
        async with hub.open(self._file, self.size, stop if in_pieces else None) as response:
            if response.status_code == 200:
                self._output.truncate(0)
                self._start()
            async for chunk in response.aiter_bytes():
                self._output.write(chunk)
                self._count(chunk)
                if self.size > self._file.size:
                    return
        if self.size < (stop if in_pieces else self._file.size):
            raise BrokenTransferError(f"The hub sends only a part of {self._file.path}. Try again later.")
