"""From a model's name to its checkpoint, or to a trained drafter."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from threading import Event

from draftlight.checkpoint.base import Checkpoint, IsDrafterError, UnusableError
from draftlight.checkpoint.drafters import BUILT_IN, TrainedDrafter, built_in, read_drafter
from draftlight.checkpoint.folder import FolderCheckpoint
from draftlight.checkpoint.footprint import measure
from draftlight.checkpoint.gguf.checkpoint import open_gguf
from draftlight.checkpoint.unsupported_files import is_adapter_file, is_other_weights, is_second_copy
from draftlight.models.hub.access import RefusedError
from draftlight.models.hub.cache import CachedRepo, files_in, hub_folder
from draftlight.models.hub.download import Download, download, plan_download
from draftlight.models.hub.names import (
    OLLAMA,
    HubName,
    hub_name,
    is_companion,
    is_mmproj,
    is_named_as_drafter,
    pick_gguf,
    short_name,
)
from draftlight.models.memory import estimate, fit_drafter, fitted_footprint, likely_fit, offer_if_it_fits
from draftlight.models.mmproj import find_mmproj
from draftlight.models.ollama import OllamaModel, ollama_models
from draftlight.models.places import gguf_files
from draftlight.runners.cpu.ahead import compiling_ahead
from draftlight.runners.protocol import SMALLEST_CONTEXT
from draftlight.runners.select import auto_runner, choose_runner
from draftlight.system.errors import CancelledError, DraftlightError, NotEnoughMemoryError
from draftlight.system.llama_cpp import library
from draftlight.system.sizes import format_size
from draftlight.trace.events import OnProgress, Progress

_MAX_NAME = 4096


Opened = Checkpoint | TrainedDrafter


def open_checkpoint(name: str, *, progress: OnProgress | None = None, cancel: Event | None = None) -> Checkpoint:
    """Open a folder, a GGUF file, an Ollama model or a hub id. Only a hub model that is not whole uses the network."""

    def vet(plan: Download) -> None:
        if plan.drafter:
            raise IsDrafterError(str(name))
        _refuse_if_too_large(plan)

    if name == BUILT_IN or isinstance(found := _open(str(name), progress, cancel, vet), TrainedDrafter):
        raise IsDrafterError(str(name))
    return found


def open_draft(
    name: str, target: Checkpoint, *, progress: OnProgress | None = None, cancel: Event | None = None
) -> Opened:
    """Like `open_checkpoint`, for a draft model or a trained drafter. The caller checks that it fits the target."""

    def vet(plan: Download) -> None:
        _refuse_if_too_large(plan)
        if plan.from_header:
            likely_fit(plan.from_header, target)

    if name != BUILT_IN:
        return _open(name, progress, cancel, vet)
    if own := own_drafter(target):
        return own
    raise DraftlightError(
        f"{target.name} has no built-in drafter. Qwen3.5 and later have one, their MTP layer, but many GGUF files "
        "leave it out. `draftlight models list --drafts-for` names the drafts that fit."
    )


def own_drafter(target: Checkpoint) -> TrainedDrafter | None:
    """What `BUILT_IN` names: the drafter that Ollama keeps with the model, or else the MTP layer in its weights."""
    model = locate(target.name) if target.name.startswith(OLLAMA) else None
    return (model.drafter() if isinstance(model, OllamaModel) else None) or built_in(target)


def default_draft(name: str, runner: str = "auto", device: str | None = None) -> str | None:
    """`BUILT_IN`, if this model is on the disk with a drafter of its own, and its runner can run the two."""
    with suppress(DraftlightError):  # Loading reports it.
        if (target := open_on_disk(name)) and (own := own_drafter(target)):
            fit_drafter(own, target, choose_runner(target, runner, device).runner)
            return BUILT_IN
    return None


def moves_to_llama_cpp(model: str, draft: str | None, device: str | None = None) -> bool:
    """Whether `auto` takes the llama.cpp runner only because of this draft. Both must be on the disk."""
    drafter = _on_disk(draft) if draft and draft != BUILT_IN and not library.absence() else None
    if not (isinstance(drafter, TrainedDrafter) and drafter.needs_llama_cpp and (target := open_on_disk(model))):
        return False
    return bool(fitted_footprint(drafter, target)) and auto_runner(measure(target), device).runner != "llama.cpp"


def fetch(name: str, *, progress: OnProgress | None = None, cancel: Event | None = None) -> Path:
    """Download a model or a drafter, or the rest of it, and return its folder or first file.

    `BUILT_IN` comes with its target. For it nothing is downloaded, and the hub's cache is returned.
    """
    return hub_folder() if name == BUILT_IN else _open(name, progress, cancel, lambda _: None).path


def is_on_disk(name: str) -> bool:
    """The model or drafter is whole and can be loaded without the network."""
    return name == BUILT_IN or _on_disk(name) is not None


def open_on_disk(name: str) -> Checkpoint | None:
    """None for a trained drafter too."""
    return found if isinstance(found := _on_disk(name), Checkpoint) else None


def _on_disk(name: str) -> Opened | None:
    try:
        place = locate(name)
        return open_cached(name, place) if isinstance(place, HubName) else open_local(name, place)
    except (DraftlightError, OSError):
        return None


def locate(name: str) -> Path | OllamaModel | HubName:
    """A path that exists wins over a hub id."""
    if not name.strip() or len(name) > _MAX_NAME:
        raise DraftlightError(f"A model's name must have 1 to {_MAX_NAME:,} characters.")
    if name.startswith(OLLAMA):
        models = ollama_models()
        if found := models.get(name) or models.get(f"{name}:latest"):
            return found
        raise DraftlightError(f"Ollama has no model {name.removeprefix(OLLAMA)} here. See `draftlight models list`.")
    path = os.path.expanduser(name)  # noqa: PTH111  Path's own raises for an unknown user.
    if os.path.exists(path):  # noqa: PTH110  Path's own raises for a name that is too long.
        return Path(path).absolute()
    if hub := hub_name(name.strip()):
        return hub
    raise DraftlightError(
        f"There is no file or folder {name}. A model is a folder, a .gguf file, or a hub id such as "
        "HuggingFaceTB/SmolLM2-1.7B-Instruct or Qwen/Qwen3-8B-GGUF:Q4_K_M."
    )


def open_local(name: str, place: Path | OllamaModel) -> Opened:
    try:
        return _open_model(name, place)
    except IsDrafterError:
        path = place if isinstance(place, Path) else place.path
        if path and (drafter := read_drafter(name, path)):
            return drafter
        raise


def _open_model(name: str, place: Path | OllamaModel) -> Checkpoint:
    try:
        if isinstance(place, OllamaModel):
            return place.open(name)
        if place.is_dir():
            return _open_folder(name, place)
        if place.exists() and not place.is_file():
            raise DraftlightError(f"{name} is not an ordinary file.")
        if not place.name.endswith(("config.json", ".safetensors")) and not is_adapter_file(place.name):
            return _open_gguf(name, place)
        checkpoint = _open_folder(name, place.parent)
    except OSError as error:
        raise DraftlightError(f"Cannot read {name}: {error.strerror}.") from error
    if place.suffix == ".safetensors" and place not in checkpoint.files and not is_second_copy(place.name):
        raise DraftlightError(f"{name} is no part of the model in its folder. Give it a folder of its own.")
    return checkpoint


def _open_folder(name: str, path: Path) -> Checkpoint:
    files = [file.name for file in path.iterdir()]
    ggufs = gguf_files(files)
    models = [file for file in ggufs if not is_companion(file)] or ggufs[:1]  # A companion tells what it is.
    if not models or ("config.json" in files and any(file.endswith(".safetensors") for file in files)):
        return FolderCheckpoint(name, path)
    if len(models) > 1:
        raise DraftlightError(f"{name} holds several GGUF models. Name one of them: {', '.join(models[:10])}.")
    checkpoint = _open_gguf(name, path / models[0])
    spare = (file for file in ggufs if file not in models and not is_named_as_drafter(file))
    checkpoint.unused += tuple(file for file in spare if not (checkpoint.mmproj and is_mmproj(file)))
    return checkpoint


def _open_gguf(name: str, path: Path) -> Checkpoint:
    find_mmproj(checkpoint := open_gguf(name, path))
    return checkpoint


def open_cached(name: str, hub: HubName) -> Opened | None:
    """None if nothing of the model is in the cache. If no copy is sound, raises what is wrong with the first."""
    problems = []
    for path in _cached_copies(hub):
        try:
            return open_local(name, path)
        except DraftlightError as error:
            problems.append(error)
    if problems:
        raise problems[0]
    return None


def _cached_copies(hub: HubName) -> Iterator[Path]:
    for snapshot in CachedRepo(hub.repo).snapshots():
        files = files_in(snapshot)
        if hub.tag is None and ("config.json" in files or any(map(is_adapter_file, files))):
            yield snapshot
        if picked := pick_gguf(hub, files):
            yield snapshot / picked[1][0]


def _open(name: str, progress: OnProgress | None, cancel: Event | None, vet: Callable[[Download], None]) -> Opened:
    """`vet` may refuse a download."""
    place, problem = locate(name), ""
    if not isinstance(place, HubName):
        return open_local(name, place)
    try:
        if cached := open_cached(name, place):
            return cached
    except DraftlightError as error:
        if isinstance(error, UnusableError) and not is_other_weights(error.reason):  # The hub may have ours too.
            raise
        problem = f"{error} "
    if progress is not None:
        progress(Progress("download", f"Looking up {short_name(name)}"))
    try:
        plan = plan_download(place, cancel, progress)
    except DraftlightError as error:
        if isinstance(error, CancelledError) or not problem:
            raise
        if isinstance(error, RefusedError):
            raise RefusedError(f"{problem}{error}", error.repo, token_helps=error.token_helps) from None
        raise DraftlightError(f"{problem}{error}") from None
    vet(plan)
    with compiling_ahead() if auto_runner(plan.footprint).runner == "cpu" else nullcontext():
        return open_local(name, download(plan, progress, cancel))


def _refuse_if_too_large(plan: Download) -> None:
    model = plan.footprint
    runners = ["cpu", "cuda", "transformers"] + ["llama.cpp"] * (model.is_gguf and not library.absence())
    needs = [estimate([model], runner, SMALLEST_CONTEXT, frugal=True) for runner in runners]
    if all(need.needed > need.total for need in needs):
        raise NotEnoughMemoryError(
            f"{plan.name} needs {format_size(needs[0].needed)} of memory, and this machine has "
            f"{format_size(needs[0].total)}, so it was not downloaded. Choose a smaller model or a Q4_K_M file."
            f"{offer_if_it_fits(model)}"
        )
