"""A model's matrices, packed into one block of memory in the order of the pass, and kept on disk for the next start."""

import hashlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.protocol import Architecture, Checkpoint
from draftlight.runners.cpu import packed_cache
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import BLOCK, FIVE_BITS, PANEL, Q8_0, STORED_FORMATS, Format
from draftlight.runners.cpu.packing import pack
from draftlight.runners.protocol import RunnerOptions
from draftlight.system.errors import check_cancel
from draftlight.trace.events import Notice, Progress

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
PROJECTIONS = (
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
)
_VERSION = 2  # of the packed layout
_WEIGHTS_A_JOB = 2**18
_BYTES_A_READ = 2**24


@dataclass(frozen=True)
class Matrix:
    source: str
    format: Format
    rows: int
    units: int
    offset: int

    @property
    def panels(self) -> int:
        """Zeros fill the outputs up to whole units of the next product's inputs."""
        return round_up(self.rows, BLOCK * Q8_0.blocks) // PANEL

    @property
    def panel_bytes(self) -> int:
        return self.units * self.format.unit_bytes

    @property
    def end(self) -> int:
        return self.offset + self.panels * self.panel_bytes


class Weights:
    def __init__(self, checkpoint: Checkpoint, shape: Architecture, options: RunnerOptions, threads: int) -> None:
        self.matrices = _arrange(checkpoint, shape, options.drafting)
        stored = {matrix: checkpoint.weight(matrix.source).kind for matrix in self.matrices.values()}
        lossless = any(matrix.format.name == kind for matrix, kind in stored.items())
        self.mixed = not lossless or (options.drafting and set(stored.values()) == {Q8_0.name})
        """Mixing means quantising anew, so a file's own numbers are left alone unless they only serve guesses."""
        self.notices: list[Notice] = []
        self._size = max(matrix.end for matrix in self.matrices.values())
        self._name, self._options = checkpoint.name, options
        key = hashlib.sha256(f"{_VERSION} {checkpoint.fingerprint} {self.matrices}".encode()).hexdigest()
        path = packed_cache.cache_folder() / f"{key[:32]}.pack"
        if not checkpoint.fingerprint:  # A model without files.
            self._pack(checkpoint, threads)
        elif not self._map(path):
            self._pack(checkpoint, threads)
            self._write(path)

    def address(self, matrix: Matrix) -> int:
        return address(self._memory) + matrix.offset

    def _report(self, stage: str, verb: str, done: int) -> None:
        check_cancel(self._options.cancel)
        self._options.progress(Progress(stage, f"{verb} {self._name}", done, self._size))

    def _pack(self, checkpoint: Checkpoint, threads: int) -> None:
        self._memory: NDArray[np.uint8] = aligned(self._size, np.uint8)

        def job(matrix: Matrix, start: int, stop: int) -> None:
            check_cancel(self._options.cancel)
            panels = pack(checkpoint.weight(matrix.source), start, stop, matrix.format, self.mixed).ravel()
            at = matrix.offset + start // PANEL * matrix.panel_bytes
            self._memory[at : at + len(panels)] = panels

        with ThreadPoolExecutor(min(threads, 8), "draftlight-pack") as pool:
            for matrix in dict.fromkeys(self.matrices.values()):
                self._report("pack", "Packing", matrix.offset)
                step = round_up(_WEIGHTS_A_JOB // (matrix.units * matrix.format.blocks * BLOCK) + 1, PANEL)
                starts = range(0, matrix.rows, step)
                stops = [min(start + step, matrix.rows) for start in starts]
                list(pool.map(job, [matrix] * len(starts), starts, stops))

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


def _arrange(checkpoint: Checkpoint, shape: Architecture, drafting: bool) -> dict[str, Matrix]:
    kept = {format.name: format for format in STORED_FORMATS}
    layers = (f"model.layers.{layer}.{name}.weight" for layer in range(shape.layers) for name in PROJECTIONS)
    matrices: dict[str, Matrix] = {}
    offset = 0
    for name in (*layers, HEAD, EMBEDDING):
        source = EMBEDDING if name == HEAD and shape.tied_head else name
        weight = checkpoint.weight(source)
        format = kept.get(weight.kind, Q8_0)
        # A guess costs what its weights take to stream. Of the embedding it reads one row.
        if drafting and format is Q8_0 and name != EMBEDDING:
            format = FIVE_BITS
        if name == EMBEDDING and (matrices[HEAD].source, matrices[HEAD].format) == (source, format):
            matrices[name] = matrices[HEAD]
            continue
        rows, columns = weight.shape
        matrices[name] = Matrix(source, format, rows, -(-columns // (BLOCK * format.blocks)), offset)
        offset = matrices[name].end
    return matrices
