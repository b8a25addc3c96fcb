"""The models on this machine, each with its label, and the removal of those that Draftlight downloaded."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from draftlight.checkpoint.base import Checkpoint, IsDrafterError, UnusableError
from draftlight.checkpoint.drafters import BUILT_IN
from draftlight.checkpoint.footprint import measure
from draftlight.models import places
from draftlight.models.hub.cache import CachedRepo, HubFile, cached_repos, files_in, hub_folder
from draftlight.models.hub.download import Download, drafters_listed, plan_download
from draftlight.models.hub.names import (
    HubName,
    gguf_sets,
    is_companion,
    is_gguf,
    is_mmproj,
    named_kind,
    pick_gguf,
    pick_mmproj,
)
from draftlight.models.hub.unseen import guess_drafter
from draftlight.models.library.info import (
    ModelInfo,
    built_in_info,
    drafter_info,
    gguf_format,
    labelled,
    sentence,
)
from draftlight.models.library.missing_mmproj import lacked_by, on_offer
from draftlight.models.memory import fitted_footprint
from draftlight.models.ollama import OllamaModel, ollama_models
from draftlight.models.places import HUB, LM_STUDIO, OLLAMA_ORIGIN
from draftlight.models.source import Opened, locate, open_cached, open_local, open_on_disk, own_drafter
from draftlight.system.errors import DraftlightError, UnsupportedError, check_cancel
from draftlight.trace.events import OnProgress

_NO_DRAFTER = "It is named as a trained drafter, but holds none of the kinds that Draftlight knows."


def local_models(cancel: Event | None = None) -> list[ModelInfo]:
    """Every model in the Hugging Face cache, in other tools' folders and in the user's. Uses no network."""
    found, seen = [], set()
    for model in _scan():
        check_cancel(cancel)
        place = os.path.realpath(model.path) if model.path else model.name
        if place not in seen or model.origin == OLLAMA_ORIGIN:  # Its models may share weights, and differ in the rest.
            found.append(model)
        seen.add(place)
    parts = {name for model in found for name in _mmproj_names(model)}
    found = [model for model in found if model.name not in parts]
    order = ("fast", "slow", "drafter", "incomplete", "unsupported")
    return sorted(found, key=lambda model: (order.index(model.label), -model.size, model.name))


def look_up(name: str, cancel: Event | None = None, *, progress: OnProgress | None = None) -> ModelInfo:
    """Describe any model. Asks the hub about one that is not whole on this disk, but downloads nothing."""
    if name == BUILT_IN:
        return built_in_info("MTP", None)
    place = locate(name)
    if not isinstance(place, HubName):
        return _local(name, place, "folder" if isinstance(place, Path) else OLLAMA_ORIGIN)
    known = _cached(place)
    if known is not None and known.label != "incomplete":
        return known
    try:
        plan = plan_download(place, cancel, progress)
    except UnusableError as error:
        return ModelInfo(name=str(place), label="unsupported", reason=sentence(error.reason), origin=HUB)
    return replace(_planned(plan), removable=known is not None and known.removable)


def drafters_in_repository(repo: str, cancel: Event | None, progress: OnProgress | None) -> list[ModelInfo]:
    """Asks the hub, even if the repository's model is on this disk."""
    return _listed(repo, drafters_listed(repo, cancel, progress))


def remove(name: str) -> int:
    """Delete a model that Draftlight downloaded, whole or not, and return the bytes freed.

    An mmproj file that it downloaded goes with the last model that uses it.
    """
    if name == BUILT_IN:
        raise DraftlightError("A built-in drafter is a part of its target, and goes only with that.")
    place = locate(name)
    if not isinstance(place, HubName):
        remedy = f"It is at {place}" if isinstance(place, Path) else "Use `ollama rm`"
        raise DraftlightError(f"Draftlight did not download {name}, and never deletes other files. {remedy}.")
    repo = CachedRepo(place.repo)
    tags = list(gguf_sets(file.path for file in repo.own_files() if not is_mmproj(file.path)))
    if place.tag is None and len(tags) > 1:
        raise DraftlightError(f"Name one of {', '.join(f'{place.repo}:{tag}' for tag in tags)}.")
    if not (files := _own_files(place)):
        if _cached(place) is None:
            raise DraftlightError(f"{name} is not on this disk. See `draftlight models list`.")
        raise DraftlightError(
            f"Another tool downloaded {name} and may still use it, so Draftlight does not delete it. It is in "
            f"{repo.folder}."
        )
    try:
        with repo.locked():
            return repo.delete([*files, *_unneeded_mmprojs(repo, files)])
    except OSError as error:
        raise DraftlightError(f"Cannot delete {name}: {error.strerror}. Unload it, and try again.") from error


def _unneeded_mmprojs(repo: CachedRepo, doomed: list[HubFile]) -> list[HubFile]:
    """Of our own, those that the model in these files may have used, and no other does."""
    own = [file for file in repo.own_files() if is_mmproj(file.path)]
    if not own or is_companion(doomed[0].path):
        return []
    gone = {repo.place(file) for file in doomed}
    paths = [snapshot / path for snapshot in repo.snapshots() for path in files_in(snapshot)]
    paths += map(repo.place, repo.own_files())  # Some may be unfinished.
    studios = (root / repo.repo for tool, root in places.tool_folders() if tool == LM_STUDIO)
    paths += [path for folder in studios for path in folder.rglob("*")]
    left = {path for path in paths if is_gguf(path.name) and not is_companion(path.name)} - gone
    needed: set[Path | None] = set()
    for path in left:
        if (model := open_on_disk(str(path))) and model.mmproj:
            needed.add(model.mmproj)
        else:
            needed |= {repo.place(file) for file in own if pick_mmproj(path.name, [file.path])}
    return [file for file in own if repo.place(file) not in needed]


def _mmproj_names(model: ModelInfo) -> Iterator[str]:
    """Under which the model's mmproj file, whole or begun, would be listed as if it were a model."""
    if path := model.mmproj_path:
        snapshot = places.snapshot_of(path)
        yield f"{places.repository_of(path)}:{path.relative_to(snapshot).as_posix()}" if snapshot else str(path)
    if model.mmproj:
        yield f"{model.mmproj.repo}:{model.mmproj.file}"


def _scan() -> Iterator[ModelInfo]:
    for repo in cached_repos():
        with suppress(OSError):  # It belongs to another user, or is being deleted.
            yield from _in_repo(repo)
    yield from (_local(name, model, OLLAMA_ORIGIN) for name, model in ollama_models().items())
    for origin, root in [*places.tool_folders(), *(("folder", root) for root in places.model_folders())]:
        outside = (path for path in places.models_in(root) if not path.is_relative_to(hub_folder()))
        yield from (_local(str(path), path, origin) for path in outside)


def _in_repo(repo: CachedRepo) -> Iterator[ModelInfo]:
    paths = {path for snapshot in repo.snapshots() for path in files_in(snapshot)}
    paths |= {file.path for file in repo.own_files()}
    tags: list[str | None] = [*gguf_sets(paths)]
    if "config.json" in paths and (not tags or any(path.endswith(".safetensors") for path in paths)):
        tags.append(None)
    return filter(None, (_cached(HubName(repo.repo, tag)) for tag in tags))


def _own_files(name: HubName) -> list[HubFile]:
    own = CachedRepo(name.repo).own_files()
    plain = [file for file in own if not is_gguf(file.path)]
    if name.tag is None and plain:
        return plain
    picked = pick_gguf(name, (file.path for file in own))
    return [file for file in own if picked and file.path in picked[1]]


def _cached(name: HubName) -> ModelInfo | None:
    own = _own_files(name)
    try:
        if checkpoint := open_cached(str(name), name):
            return replace(_describe(checkpoint, HUB), removable=bool(own))
        failed = None
    except DraftlightError as error:
        failed = _failed(str(name), error, HUB)
    if not own:
        return failed
    newest = {file.path: file for file in own}.values()
    size, missing = sum(file.size for file in newest), sum(map(CachedRepo(name.repo).missing_bytes, newest))
    if failed is None or missing:
        reason = f"{100 * (size - missing) // max(size, 1)}% is downloaded. Get it again to resume."
        failed = ModelInfo(name=str(name), label="incomplete", reason=reason, origin=HUB, missing=missing)
    return replace(failed, size=size, removable=True)


def _local(name: str, place: Path | OllamaModel, origin: str) -> ModelInfo:
    try:
        return _describe(open_local(name, place), origin)
    except DraftlightError as error:
        return replace(_failed(name, error, origin), path=place if isinstance(place, Path) else place.path)


def _failed(name: str, error: DraftlightError, origin: str) -> ModelInfo:
    if isinstance(error, IsDrafterError):  # Its name says so, and its header does not.
        return ModelInfo(name=name, label="unsupported", reason=_NO_DRAFTER, origin=origin)
    if isinstance(error, UnusableError):
        return ModelInfo(name=name, label="unsupported", reason=sentence(error.reason), origin=origin)
    return ModelInfo(name=name, label="incomplete", reason=str(error), origin=origin)


def _describe(opened: Opened, origin: str) -> ModelInfo:
    size = sum(file.stat().st_size for file in opened.files)
    if isinstance(opened, Checkpoint):
        model = _describe_model(opened, origin)
    else:
        file = opened.path.name if opened.path.is_file() else None
        model = drafter_info(opened.name, opened.kind, origin, guess_drafter(size, file))
        model = replace(model, format=gguf_format(file) if file else "safetensors")
    return replace(model, size=size, path=opened.path)


def _describe_model(checkpoint: Checkpoint, origin: str) -> ModelInfo:
    try:
        checkpoint.model()
        lack = ""
    except UnsupportedError as error:
        lack = str(error).partition(f"{checkpoint.name}: ")[2]
    kinds: Counter[str] = Counter()
    for weight in checkpoint.tensors.values():
        kinds[weight.kind] += math.prod(weight.shape)
    kind = max(kinds, key=kinds.__getitem__, default="")
    footprint, own = measure(checkpoint), own_drafter(checkpoint)
    model = labelled(checkpoint.name, footprint, origin, lack)
    sees = bool(checkpoint.mmproj if model.on_llama_cpp else checkpoint.tower)
    return replace(
        model,
        sees=sees,
        cannot_see="" if sees else checkpoint.no_tower,
        mmproj=lacked_by(checkpoint),
        mmproj_path=checkpoint.mmproj,
        mmproj_size=checkpoint.mmproj.stat().st_size if checkpoint.mmproj else 0,
        format=gguf_format(checkpoint.path.name, kind) if checkpoint.is_gguf else f"safetensors {kind}",
        for_chat=checkpoint.has_template,
        drafters=(built_in_info(own.kind, fitted_footprint(own, checkpoint)),) if own else (),
    )


def _planned(plan: Download) -> ModelInfo:
    name = str(plan.name)
    mmproj = on_offer(name, plan.name.repo, plan.mmprojs if plan.takes_mmproj else {}, plan.files[0].path)
    lack = "its repository has no mmproj file" if plan.takes_mmproj else "it has no vision tower that Draftlight runs"
    model = replace(
        labelled(name, plan.footprint, HUB),
        drafters=(*[built_in_info("MTP", plan.built_in)] * bool(plan.built_in), *_listed(plan.name.repo, plan.beside)),
        sees=plan.has_tower,
        cannot_see="" if plan.has_tower or mmproj else lack,
        mmproj=mmproj,
    )
    return replace(
        drafter_info(name, plan.drafter, HUB, plan.footprint) if plan.drafter else model,
        size=plan.size,
        missing=plan.missing_bytes(),
        format=gguf_format(plan.name.tag) if plan.name.tag else "safetensors",
    )


def _listed(repo: str, sizes: Mapping[str, int]) -> list[ModelInfo]:
    """Drafters of which only the files' names and sizes are known."""

    def one(tag: str, size: int) -> ModelInfo:
        model = drafter_info(f"{repo}:{tag}", named_kind(tag), HUB, guess_drafter(size, tag))
        return replace(model, size=size, missing=size, format=gguf_format(tag))

    return [one(tag, size) for tag, size in sizes.items()]
