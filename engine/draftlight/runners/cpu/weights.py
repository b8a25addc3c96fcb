"""A model's matrices, packed into one block of memory in the order of the pass, and kept on disk for the next start."""

import functools
import hashlib
import itertools
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import Matrix, Model, Vector
from draftlight.checkpoint.tensors import Tensor
from draftlight.runners.cpu import packed_cache
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import PANEL, Q8_0, PanelFormat, Panels
from draftlight.runners.cpu.memory import held_as
from draftlight.runners.cpu.packing import WEIGHTS_A_JOB, pack
from draftlight.runners.protocol import RunnerOptions
from draftlight.system.errors import check_cancel
from draftlight.trace.events import Notice, Progress

_VERSION = 2  # of the packed layout
_BYTES_A_READ = 2**24


class Found(NamedTuple):
    address: int
    panels: Panels
    uses_hadamard: bool


class Weights:
    def __init__(self, model: Model, options: RunnerOptions, threads: int, host: "Weights | None" = None) -> None:
        """A trained drafter finds the rest in its `host`."""
        self._model, self._options, self._host, self._size = model, options, host, 0
        self._placed: dict[tuple[Matrix, PanelFormat], Panels] = {}
        self._matrices = {matrix: self._place(matrix, options.drafting) for matrix in model.description.matrices()}
        self._tables = {table: self._place(table, False) for table in model.description.tables()}
        kinds = {(model[parameter].kind, format.name) for parameter, format in self._placed}
        lossless = any(stored == held for stored, held in kinds)
        self.uses_hadamard = not lossless or (options.drafting and {stored for stored, _ in kinds} == {Q8_0.name})
        """Mixing means quantising anew, so a file's own numbers are left alone unless they only serve guesses."""
        self.notices: list[Notice] = []
        key = hashlib.sha256(f"{_VERSION} {model.fingerprint} {self._placed}".encode()).hexdigest()
        path = packed_cache.cache_folder() / f"{key[:32]}.pack"
        packed_cache.in_use[path] = self
        if not model.fingerprint:
            self._pack(threads)
        elif not self._map(path):
            self._pack(threads)
            self._write(path)

    def find(self, matrix: Matrix, as_table: bool = False) -> Found:
        if self._host and not self._model.description.owns(matrix):
            return self._host.find(matrix, as_table)
        panels = (self._tables if as_table else self._matrices)[matrix]
        return Found(address(self._memory) + panels.offset, panels, self.uses_hadamard)

    def packed(self, matrix: Matrix) -> NDArray[np.uint8]:
        if self._host and not self._model.description.owns(matrix):
            return self._host.packed(matrix)
        panels = self._matrices[matrix]
        return self._memory[panels.offset : panels.offset + panels.nbytes]

    def floats(self, vector: Vector) -> NDArray[np.float32]:
        owner = self._host if self._host and not self._model.description.owns(vector) else self
        return owner._model.floats(vector)

    def _place(self, matrix: Matrix, drafting: bool) -> Panels:
        format, (rows, columns) = held_as(self._model[matrix].kind, drafting), matrix.shape
        if (matrix, format) not in self._placed:
            self._placed[matrix, format] = Panels(format, rows // matrix.stacked, columns, self._size)
            self._size += matrix.stacked * self._placed[matrix, format].nbytes
        return self._placed[matrix, format]

    def _report(self, stage: str, verb: str, done: int) -> None:
        check_cancel(self._options.cancel)
        self._options.progress(Progress(stage, f"{verb} {self._model.name}", done, self._size))

    def _pack(self, threads: int) -> None:
        self._memory: NDArray[np.uint8] = aligned(self._size, np.uint8)

        def job(tensor: Tensor, panels: Panels, rows: int, place: tuple[int, int]) -> None:
            check_cancel(self._options.cancel)
            (expert, start), first = place, place[0] * panels.rows
            packed = pack(
                tensor, first + start, first + min(start + rows, panels.rows), panels.format, self.uses_hadamard
            )
            at = panels.offset + expert * panels.nbytes + start // PANEL * panels.panel_bytes
            self._memory[at : at + packed.size] = packed.ravel()

        with ThreadPoolExecutor(min(threads, 8), "draftlight-pack") as pool:
            for (matrix, _), panels in self._placed.items():
                self._report("pack", "Packing", panels.offset)
                rows = round_up(WEIGHTS_A_JOB // panels.columns + 1, PANEL)
                places = itertools.product(range(matrix.stacked), range(0, panels.rows, rows))
                list(pool.map(functools.partial(job, self._model[matrix], panels, rows), places))

    def _map(self, path: Path) -> bool:
        """False if the file is absent or damaged. A sum of its words follows them."""
        try:
            with path.open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return False
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):
                mapped.madvise(mmap.MADV_HUGEPAGE)
        if len(mapped) != self._size + 8:
            return False
        memory, total = np.frombuffer(mapped, np.uint8, self._size), 0
        for start in range(0, self._size, _BYTES_A_READ):
            self._report("load", "Loading", start)
            total += int(memory[start : start + _BYTES_A_READ].view(np.uint64).sum())
        if mapped[self._size :] != _checksum(total):
            return False
        self._memory = memory
        with suppress(OSError):
            path.touch()
        return True

    def _write(self, path: Path) -> None:
        partial = path.with_suffix(f".{os.getpid()}.pack")  # As a `.pack`, one left by a crash is evicted in time.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not packed_cache.make_room(self._size + 8):
                raise OSError("there is no room on the disk, or under the cache's cap")
            with partial.open("wb") as file:
                for start in range(0, self._size, _BYTES_A_READ):
                    self._report("pack", "Saving the packed weights of", start)
                    file.write(self._memory[start : start + _BYTES_A_READ].data)
                file.write(_checksum(int(self._memory.view(np.uint64).sum())))
            partial.replace(path)
        except OSError as error:
            message = (
                f"The packed weights were not saved, so the next start packs them again: {error.strerror or error}."
            )
            self.notices.append(Notice("memory", message))
        finally:
            with suppress(OSError):
                partial.unlink()


def _checksum(total: int) -> bytes:
    return ((total + 1) % 2**64).to_bytes(8, "little")  # The 1 tells a file of zeros from a good one.
