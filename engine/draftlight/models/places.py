"""Where other tools keep their models, and the models in a folder. Nothing here changes a file."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from draftlight.checkpoint.gguf.header import part_names
from draftlight.models.hub.cache import hub_folder
from draftlight.models.hub.names import hub_name, is_gguf
from draftlight.models.ollama import ollama_folders
from draftlight.system.errors import DraftlightError
from draftlight.system.preferences import change_preferences, read_preferences

HUB, LM_STUDIO, OLLAMA_ORIGIN = "Hugging Face", "LM Studio", "Ollama"
_MAX_DEPTH, _MAX_FOLDERS = 6, 20_000  # The user may name a whole disk.
_SKIPPED = ("node_modules", "site-packages", "__pycache__")


def model_folders() -> list[Path]:
    """The folders that the user has named."""
    return [Path(name) for name in read_preferences().folders]


def add_model_folder(path: str | os.PathLike[str]) -> None:
    """Look for models in this folder too, from now on."""
    place = Path(os.path.expanduser(path)).resolve()  # noqa: PTH111  Path's own raises for an unknown user.
    if not place.is_dir():
        raise DraftlightError(f"There is no folder {place}.")
    change_preferences(folders=tuple(dict.fromkeys(map(str, [*model_folders(), place]))))


def forget_model_folder(path: str | os.PathLike[str]) -> None:
    """Stop looking in a folder. Its files stay."""
    place = Path(os.path.expanduser(path)).resolve()  # noqa: PTH111
    if place not in model_folders():
        raise DraftlightError(f"{place} is not among your model folders.")
    change_preferences(folders=tuple(str(other) for other in model_folders() if other != place))


def lm_studio_homes() -> list[Path]:
    """Where LM Studio may keep its files."""
    home = Path.home()
    studios = [home / ".lmstudio", home / ".cache" / "lm-studio"]
    with suppress(OSError, ValueError):
        studios.append(Path((home / ".lmstudio-home-pointer").read_text(encoding="utf-8").strip()))
    return studios


def tool_folders() -> list[tuple[str, Path]]:
    """Each tool's name with a folder that it may use, whether or not that exists. Ollama's are apart."""
    home, studios = Path.home(), lm_studio_homes()
    found = [(LM_STUDIO, studio / "models") for studio in studios]
    found += [(LM_STUDIO, moved) for studio in studios for moved in _setting(studio, "downloadsFolder")]
    jan = platformdirs.user_data_path("Jan", appauthor=False, roaming=True)
    for data in (jan / "data", home / "jan", *_setting(jan, "data_folder")):
        found += [("Jan", data / inner) for inner in ("llamacpp/models", "mlx/models", "models")]
    llama = os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp", appauthor=False, opinion=False)
    return [*found, ("llama.cpp", Path(llama))]


def snapshot_of(file: Path) -> Path | None:
    """The snapshot of a Hugging Face cache in which a file lies."""
    return next((one for one in file.parents if one.match("models--*/snapshots/*")), None)


def repository_of(file: Path) -> str | None:
    """The repository on the hub from which a file comes, as far as its place tells. LM Studio's is `owner/name`."""
    if snapshot := snapshot_of(file):
        return snapshot.parent.parent.name.removeprefix("models--").replace("--", "/")
    for tool, root in tool_folders():
        if tool == LM_STUDIO and root in file.parents[2:]:
            return hub.repo if (hub := hub_name("/".join(file.relative_to(root).parts[:2]))) else None
    return None


def searched_folders() -> list[tuple[str, Path]]:
    """The folders that exist and are searched for models, each after the name of the tool that it belongs to."""
    ollama = [(OLLAMA_ORIGIN, root) for root in ollama_folders()]
    found = [*ollama, *tool_folders(), *(("folder", root) for root in model_folders())]
    return [(HUB, hub_folder()), *dict.fromkeys((tool, root) for tool, root in found if os.path.isdir(root))]  # noqa: PTH112


def _setting(folder: Path, key: str) -> list[Path]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = Path(json.loads((folder / "settings.json").read_bytes())[key])
        return [path] if path.is_absolute() else []
    return []


def models_in(root: Path) -> Iterator[Path]:
    """Model folders, and the first file of each GGUF set."""
    seen = set()
    for count, (name, folders, files) in enumerate(os.walk(root, followlinks=True)):
        place = Path(name)
        if count >= _MAX_FOLDERS:
            return
        if (real := place.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        deep = len(place.parts) - len(root.parts) >= _MAX_DEPTH
        folders[:] = [] if deep else sorted(inner for inner in folders if inner[0] != "." and inner not in _SKIPPED)
        if "config.json" in files and any(file.endswith(".safetensors") or "pytorch_model" in file for file in files):
            yield place
        yield from (place / file for file in gguf_files(files))


def gguf_files(names: list[str]) -> list[str]:
    """One name for each file or split set: that of the first part that is there."""
    sets = {part_names(name)[0]: name for name in sorted(names, reverse=True) if is_gguf(name) and name[:2] != "._"}
    return sorted(sets.values())
