"""The choices about models that the library keeps, for every front end alike."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from draftlight.system.errors import DraftlightError
from draftlight.system.files import replace_file
from draftlight.system.folders import folder

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Preferences:
    cache_cap: int = 20 * 10**9
    """The most bytes of packed weights to keep."""
    folders: tuple[str, ...] = ()
    """Where the user keeps models."""


def _path() -> Path:
    return folder("config") / "models.json"


def _read() -> Preferences:
    try:
        stored = json.loads(_path().read_bytes())
    except FileNotFoundError:
        return Preferences()
    cap, folders = stored["cache_cap"], stored["folders"]
    if stored["version"] != _VERSION or type(cap) is not int or cap < 0 or not isinstance(folders, list):
        raise ValueError("unknown content")
    return Preferences(cache_cap=cap, folders=tuple(map(str, folders)))


def read_preferences() -> Preferences:
    """The defaults stand in for a damaged file."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        return _read()
    return Preferences()


def change_preferences(**changes: Any) -> None:
    """A damaged file is kept beside the new one."""
    path = _path()
    try:
        try:
            current = _read()
        except (ValueError, KeyError, TypeError, RecursionError):
            current = Preferences()
            path.replace(path.with_suffix(".damaged.json"))
        path.parent.mkdir(parents=True, exist_ok=True)
        document = {"version": _VERSION} | asdict(replace(current, **changes))
        replace_file(path, [json.dumps(document, indent=2).encode()])
    except OSError as error:
        raise DraftlightError(f"Cannot save {path}: {error.strerror}.") from error
