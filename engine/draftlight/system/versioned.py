"""A JSON file in the config folder that carries a version, and that several programs may change at once."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from draftlight.system.errors import DraftlightError
from draftlight.system.files import keep_aside, replace_file
from draftlight.system.folders import folder
from draftlight.system.validation import validated

T = TypeVar("T", bound=msgspec.Struct)
_LOCK_SECONDS = 5


class _Head(msgspec.Struct):
    version: int


class VersionedFile(Generic[T]):
    """`kind` has the file's fields, each with a default. A file from a newer release is an error, and stays as it is.

    So does a damaged file; but with `on_damage` it is set aside, and that function is told where.
    """

    def __init__(
        self, name: str, kind: type[T], version: int = 1, on_damage: Callable[[Path], object] | None = None
    ) -> None:
        self._name, self._kind, self._version, self._on_damage = name, kind, version, on_damage

    @property
    def path(self) -> Path:
        return folder("config") / self._name

    def read(self) -> T:
        path = self.path
        try:
            return self._read(path)
        except (FileNotFoundError, NotADirectoryError):
            return self._kind()
        except OSError as error:
            raise DraftlightError(f"Cannot read {path}: {error.strerror or error}.") from error

    @contextmanager
    def editing(self) -> Iterator[T]:
        """Change what this yields. If the block or the write fails, the file stays as it was."""
        from filelock import FileLock

        path = self.path
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
                content = self.read()
                yield content
                text = json.dumps(
                    {"version": self._version} | msgspec.to_builtins(content), ensure_ascii=False, indent=2
                )
                replace_file(path, [f"{text}\n".encode(errors="backslashreplace")])
        except OSError as error:
            raise DraftlightError(f"Cannot save {path}: {error.strerror or error}.") from error

    def _read(self, path: Path) -> T:
        try:
            document = json.loads(path.read_bytes())
            if validated(document, _Head).version <= self._version:
                return validated(document, self._kind)
        except (ValueError, RecursionError, DraftlightError) as error:
            if self._on_damage is None:
                cause = error if isinstance(error, DraftlightError) else "it is not JSON."
                raise DraftlightError(f"{path} is damaged: {cause} Mend or delete that file.") from error
            kept = keep_aside(path, "damaged")
            path.unlink()
            self._on_damage(kept)
            return self._kind()
        raise DraftlightError(f"{path} is from a newer Draftlight, and is left untouched. Update Draftlight to use it.")
