"""Named draft settings for each pair, kept in one versioned file."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from draftlight.system.errors import DraftlightError
from draftlight.system.files import replace_file
from draftlight.system.folders import folder
from draftlight.trace.settings import DRAFT_SETTINGS, Settings

VERSION = 1
TUNED = "Tuned"
"""The preset that the tuner saves, and that the window and the commands start from."""
MAX_NAME = 80
Preset = dict[str, Any]


@dataclass
class _Saved:
    pairs: dict[tuple[str, str | None], dict[str, Preset]] = field(default_factory=dict)
    best_drafts: dict[str, str | None] = field(default_factory=dict)


def presets(model: str, draft: str | None) -> dict[str, Preset]:
    return _read().pairs.get(_pair(model, draft), {})


def tuned_settings(model: str, draft: str | None) -> Preset:
    """The draft settings that the tuner saved for this pair, if any."""
    return presets(model, draft).get(TUNED, {})


def tuned_draft(model: str, default: str | None = None) -> str | None:
    """The draft model that won this target's last tuning. None if it did best without one."""
    return _read().best_drafts.get(_key(model), default)


def save_preset(
    model: str, draft: str | None, name: str, settings: Mapping[str, Any], *, best_draft: bool = False
) -> None:
    """Only draft settings are kept. With `best_draft`, this draft becomes the target's `tuned_draft`."""
    name = name.strip()
    if not name or len(name) > MAX_NAME or not name.isprintable():
        raise DraftlightError(f"A preset needs a name of 1 to {MAX_NAME} printable characters.")
    preset = _checked(settings)
    pair = _pair(model, draft)
    with _editing() as saved:
        saved.pairs.setdefault(pair, {})[name] = preset
        if best_draft:
            saved.best_drafts[pair[0]] = pair[1]


def delete_preset(model: str, draft: str | None, name: str) -> None:
    pair = _pair(model, draft)
    with _editing() as saved:
        if saved.pairs.get(pair, {}).pop(name, None) is None:
            raise DraftlightError(f"This pair has no preset named {name!r}.")
        if name == TUNED and saved.best_drafts.get(pair[0], "") == pair[1]:
            del saved.best_drafts[pair[0]]


def _key(name: str) -> str:
    """A file or folder is the same model from any working directory."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        if (path := Path(name).expanduser()).exists():
            return os.path.abspath(path)  # noqa: PTH100  # Links stay: a hub cache's blobs have no telling names.
    return name


def _pair(model: str, draft: str | None) -> tuple[str, str | None]:
    return _key(model), None if draft is None else _key(draft)


def _checked(settings: Mapping[str, Any]) -> Preset:
    given = {name: settings[name] for name in DRAFT_SETTINGS if name in settings}
    checked = Settings(**given)
    return {name: getattr(checked, name) for name in given}


def _path() -> Path:
    return folder("config") / "tuning.json"


def _read() -> _Saved:
    path = _path()
    try:
        document = json.loads(path.read_bytes())
        if document["version"] <= VERSION:
            return _parse(document)
    except (FileNotFoundError, NotADirectoryError):
        return _Saved()
    except OSError as error:
        raise DraftlightError(f"Cannot read the saved tuning in {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, DraftlightError) as error:
        raise DraftlightError(f"The saved tuning in {path} is damaged. Mend or delete that file.") from error
    raise DraftlightError(f"The saved tuning in {path} is from a newer Draftlight. Upgrade, or delete that file.")


def _parse(document: Any) -> _Saved:
    saved = _Saved(best_drafts=dict(document.get("best_drafts", {})))
    if not all(isinstance(draft, str | None) for draft in saved.best_drafts.values()):
        raise TypeError("a draft's name is not text")
    for pair in document["pairs"]:
        named = {name: _checked({**preset}) for name, preset in pair["presets"].items()}
        saved.pairs[pair["model"], pair["draft"]] = named
    return saved


@contextlib.contextmanager
def _editing() -> Iterator[_Saved]:
    """A window and a command may save at once, and a failed write must leave the old file whole."""
    from filelock import FileLock

    path = _path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout=10):
            saved = _read()
            yield saved
            pairs = [
                {"model": model, "draft": draft, "presets": named}
                for (model, draft), named in saved.pairs.items()
                if named
            ]
            document = {"version": VERSION, "pairs": pairs, "best_drafts": saved.best_drafts}
            replace_file(path, [json.dumps(document, indent=2).encode()])
    except OSError as error:
        raise DraftlightError(f"Cannot save to {path}: {error.strerror or error}.") from error
