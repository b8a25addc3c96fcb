"""Finding the trained drafters that lie beside a target, on the disk and on the hub."""

import os
from contextlib import suppress
from pathlib import Path
from threading import Event

from draftlight.models import places
from draftlight.models.hub.names import HubName, hub_name, is_named_as_drafter, is_same_model
from draftlight.models.library.info import ModelInfo
from draftlight.models.library.inventory import drafters_in_repository, look_up
from draftlight.system.errors import CancelledError, DraftlightError
from draftlight.trace.events import OnProgress

_MAKERS = (("z-lab", "DFlash"), ("google", "assistant"))
"""Who keeps drafters in repositories of their own, and the word that these have in their names."""
_MOST = 200
_OWN_FOLDER = "MTP"  # Where Unsloth's repositories keep further quantisations of a drafter.


def drafters_beside(target: ModelInfo) -> list[ModelInfo]:
    """Those in the folder that holds the target, which need not be a searched one."""
    if target.path is None or target.origin in (places.HUB, places.OLLAMA_ORIGIN):
        return []
    home, paths = target.path.parent, list[Path]()
    for folder in (home, home / _OWN_FOLDER, target.path):
        with suppress(OSError):
            names = [name for name in os.listdir(folder) if is_named_as_drafter(name)]  # noqa: PTH208
            paths += [folder / name for name in places.gguf_files(names)]
            paths += [folder / name for name in sorted(names) if (folder / name / "config.json").is_file()]
    return [model for path in paths if path.exists() and (model := look_up(str(path))).drafter]


def is_made_for(drafter: ModelInfo, target: ModelInfo) -> bool:
    """By names alone. A drafter also fits other models of its target's shape, but guesses worse for them."""
    ours, theirs = _repository(drafter), _repository(target)
    together = ours is not None and theirs is not None and ours.repo == theirs.repo
    return together or is_same_model(drafter.name, target.name)


def drafters_on_hub(
    target: ModelInfo, cancel: Event | None = None, *, progress: OnProgress | None = None
) -> list[ModelInfo]:
    """Asks the hub for those in the target's repository, and for the `-assistant` and `-DFlash` ones of its name.

    Of the target, only the name of its repository is sent, if it has one.
    """
    from draftlight.models.hub.client import Hub

    home = _repository(target)
    owner = home.repo.rpartition("/")[0] if home else ""
    searches = dict.fromkeys([*_MAKERS, *[(owner, "assistant")] * bool(owner)])
    repos: dict[str, None] = {}
    with Hub("", cancel, progress) as hub:
        for maker, word in searches:
            repos |= dict.fromkeys(hub.search(word, _MOST, lambda one: str(one.id), author=maker, expand=["downloads"]))
    named = [repo for repo in repos if hub_name(repo) == HubName(repo) and is_named_as_drafter(repo)]
    found = drafters_in_repository(home.repo, cancel, progress) if home else []
    return found + [_described(repo, cancel, progress) for repo in named if is_same_model(repo, target.name)]


def _described(repo: str, cancel: Event | None, progress: OnProgress | None) -> ModelInfo:
    try:
        return look_up(repo, cancel, progress=progress)
    except CancelledError:
        raise
    except DraftlightError as error:  # One that is gated must not hide the others.
        return ModelInfo(name=repo, label="unsupported", reason=str(error), origin=places.HUB)


def _repository(model: ModelInfo) -> HubName | None:
    if model.origin == places.HUB:
        return hub_name(model.name)
    return HubName(repo) if model.path and (repo := places.repository_of(model.path)) else None
