"""The header of a GGUF file or split set: its values, and where each tensor lies.

The reader of the `gguf` library takes many seconds over a large vocabulary and trusts every size, so this one is ours.
"""

import io
import math
import operator
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from draftlight.checkpoint.gguf.ollama import mend_tensors, mend_values
from draftlight.checkpoint.stamps import stamp
from draftlight.checkpoint.tensors import FileTensor, UnfetchedTensor
from draftlight.checkpoint.unsupported_files import refuse_stand_in
from draftlight.system.errors import DraftlightError

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
# Each is many times what the largest real model needs.
_MAX_HEADER, _MAX_ENTRIES, _MAX_STRINGS, _MAX_PARTS = 128 << 20, 1 << 16, 3_000_000, 1024
_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)


@dataclass(frozen=True)
class Strings:
    """An array of strings that is decoded only when it is used."""

    stored: bytes
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        stored, end = self.stored, 0
        for _ in range(self.count):
            start = end + 8
            end = start + _LENGTH.unpack_from(stored, end)[0]
            yield stored[start:end].decode(errors="replace")

    def __contains__(self, text: str) -> bool:
        return _LENGTH.pack(len(data := text.encode())) + data in self.stored

    def index(self, text: str) -> int:
        return operator.indexOf(iter(self), text)


@dataclass(frozen=True)
class Header:
    files: list[Path]
    values: dict[str, Any]
    """Numbers, strings, NumPy arrays and `Strings`."""
    tensors: dict[str, FileTensor]


class CutHeaderError(DraftlightError):
    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        super().__init__(f"{path} is cut off inside its header. Download it again.")
        self.values = values
        """Those that came before the cut."""


def part_names(name: str) -> list[str]:
    """The files of the set to which a file belongs, going by its name."""
    match = _PART.fullmatch(name)
    if match is None or not 1 <= int(match[2]) <= int(match[3]) <= _MAX_PARTS:
        return [name]
    return [f"{match[1]}-{part + 1:05}-of-{match[3]}{match[4]}" for part in range(int(match[3]))]


def read_header(path: Path) -> Header:
    """Of the whole set, whichever part `path` is."""
    files = [path.with_name(name) for name in part_names(path.name)]
    for file in files:
        if len(files) > 1 and not file.is_file():
            raise DraftlightError(f"{path} is one of {len(files)} parts, and {file.name} is missing. Download it too.")
    return join_parts([_read_file(file) for file in files])


def parse_start(path: Path, start: bytes, size: int) -> Header:
    """Of one file that is not here, from its first bytes. Raises `CutHeaderError` if they are too few."""
    return _Parser(path, io.BytesIO(start), size, UnfetchedTensor).parse()


def join_parts(parts: Sequence[Header]) -> Header:
    for number, part in enumerate(parts):
        place = str(part.values.get("split.no", 0)), str(part.values.get("split.count", 1))
        if place != (str(number), str(len(parts))) and place != ("0", "0"):  # Merging a set leaves zeros.
            raise DraftlightError(
                f"{part.files[0]} is not the part that its name says. Keep all the parts of a split model together, "
                "under their own names (NAME-00001-of-00003.gguf)."
            )
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    files, values = [part.files[0] for part in parts], parts[0].values
    if str(values.get("split.tensors.count", len(tensors))) != str(len(tensors)):
        raise DraftlightError(f"The parts of {files[0]} do not belong together. Download them again.")
    return Header(files, mend_values(values), mend_tensors(tensors))


def _read_file(path: Path) -> Header:
    refuse_stand_in(path, "GGUF")
    try:
        opened = stamp(path)
        with path.open("rb") as file:
            return _Parser(path, file, opened.size, partial(FileTensor, stamps=(opened,))).parse()
    except OSError as error:
        raise DraftlightError(f"Cannot read {path}: {error.strerror}.") from error


class _Parser:
    def __init__(self, path: Path, file: BinaryIO, size: int, kind: Callable[..., FileTensor]) -> None:
        self.values: dict[str, Any] = {}
        self._path, self._file, self._size, self._kind = path, file, size, kind
        self._read = b""
        self._place = 0
        self._strings = 0

    def parse(self) -> Header:
        if self._size < 4 or self._take(4) != b"GGUF":
            raise DraftlightError(f"{self._path} is not a GGUF file: it does not begin like one. Download it again.")
        if (version := self._number("I")) not in (2, 3):
            raise DraftlightError(f"{self._path} is GGUF version {version}; only 2 and 3, little-endian, can be read.")
        tensor_count, value_count = self._count("tensors", _MAX_ENTRIES), self._count("values", _MAX_ENTRIES)
        for _ in range(value_count):
            key = self._string()
            self.values[key] = self._value(self._number("I"))
        entries = [self._entry() for _ in range(tensor_count)]
        alignment = self.values.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1:
            raise self._damaged("its alignment is impossible")
        base = -(-self._place // alignment) * alignment
        starts = sorted({base + offset for *_, offset in entries})
        ends = dict(zip(starts, [*starts[1:], self._size], strict=False))
        tensors = {
            name: self._tensor(name, shape, kind, base + at, ends[base + at]) for name, shape, kind, at in entries
        }
        needed = max((tensor.offset + tensor.nbytes for tensor in tensors.values()), default=0)
        if needed > self._size:
            raise DraftlightError(
                f"{self._path} is cut off: it has {self._size:,} bytes, and its header describes {needed:,}. "
                "Download it again."
            )
        if sum(tensor.nbytes for tensor in tensors.values()) > self._size:
            raise self._damaged("its tensors overlap")
        return Header([self._path], self.values, tensors)

    def _entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name, axes = self._string(), self._number("I")
        if not 1 <= axes <= 4:
            raise self._damaged(f"it claims a tensor of {axes:,} dimensions")
        shape = tuple(reversed([self._number("Q") for _ in range(axes)]))
        return name, shape, self._number("I"), self._number("Q")

    def _tensor(self, name: str, shape: tuple[int, ...], code: int, offset: int, end: int) -> FileTensor:
        from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType

        if code not in GGML_QUANT_SIZES:  # llama.cpp may be newer, and know it.
            return self._kind(self._path, offset, max(end - offset, 1), shape, f"GGML's type {code}")
        block, width = GGML_QUANT_SIZES[code]
        if shape[-1] % block or 0 in shape or (len(shape) == 1 and block > 1):
            raise self._damaged(f"{name[:80]} cannot have the shape {shape}")
        return self._kind(self._path, offset, math.prod(shape) // block * width, shape, GGMLQuantizationType(code).name)

    def _value(self, code: int) -> Any:
        if code in _NUMBERS:
            return self._number(_NUMBERS[code])
        if code == _STRING:
            return self._string()
        if code == _ARRAY and (code := self._number("I")) == _STRING:
            return self._string_array()
        if code not in _NUMBERS:
            raise self._damaged(f"it holds a value of the unknown type {code}")
        kind = np.dtype("<" + _NUMBERS[code])
        return np.frombuffer(self._take(self._count("numbers", _MAX_STRINGS) * kind.itemsize), kind)

    def _string_array(self) -> Strings:
        count = self._count("strings", _MAX_STRINGS - self._strings)
        self._strings += count
        end, read, length = self._place, self._read, _LENGTH.unpack_from
        last = len(read) - 8
        for _ in range(count):
            if end > last:
                read = self._reach(end + 8)
                last = len(read) - 8
            end += 8 + length(read, end)[0]
        return Strings(self._take(end - self._place), count)

    def _string(self) -> str:
        return self._take(self._number("Q")).decode(errors="replace")

    def _count(self, things: str, limit: int) -> int:
        count: int = self._number("Q")
        if count > limit:
            raise self._damaged(f"it claims {count:,} {things}")
        return count

    def _number(self, letter: str) -> Any:
        return struct.unpack("<" + letter, self._take(struct.calcsize(letter)))[0]

    def _take(self, size: int) -> bytes:
        self._place += size
        return self._reach(self._place)[self._place - size : self._place]

    def _reach(self, end: int) -> bytes:
        if end > _MAX_HEADER:
            raise self._damaged(f"it claims a header of over {_MAX_HEADER >> 20} MB")
        if end > len(self._read):
            self._read += self._file.read(max(2 * end, 1 << 16) - len(self._read))
            if end > len(self._read):
                raise CutHeaderError(self._path, self.values)
        return self._read

    def _damaged(self, reason: str) -> DraftlightError:
        return DraftlightError(f"{self._path} is damaged: {reason}. Download it again.")
