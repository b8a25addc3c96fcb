"""What a hub model takes, known before it is downloaded, and the download itself."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from draftlight.checkpoint import folder
from draftlight.checkpoint.base import UnusableError
from draftlight.checkpoint.drafter_kinds import kind_in_config
from draftlight.checkpoint.drafters import TrainedDrafter, built_in
from draftlight.checkpoint.drafters.reading import in_header
from draftlight.checkpoint.footprint import Footprint, measure
from draftlight.checkpoint.gguf import config as gguf_config
from draftlight.checkpoint.gguf.checkpoint import GgufCheckpoint, require_llama_cpp
from draftlight.checkpoint.gguf.header import CutHeaderError, Header, join_parts, parse_start
from draftlight.checkpoint.gguf.mmproj import takes_mmproj, why_unfit
from draftlight.checkpoint.unsupported_files import DRAFTER
from draftlight.models.hub.access import RefusedError
from draftlight.models.hub.cache import CachedRepo, HubFile, hub_folder
from draftlight.models.hub.names import HubName, drafter_files, is_mmproj, pick_files, pick_mmproj, short_name
from draftlight.models.hub.unseen import guess_built_in, guess_drafter, guess_model, promises_tower
from draftlight.models.memory import fitted_footprint
from draftlight.system import machine
from draftlight.system.errors import DraftlightError, UnsupportedError
from draftlight.system.sizes import format_size
from draftlight.trace.events import OnProgress, Progress

if TYPE_CHECKING:
    from draftlight.models.hub.client import Hub

SPARE_DISK = 100 * 10**6
_PEEK = 256 << 10  # Holds the values of a GGUF header that come before the vocabulary.
_MAX_CONFIG = 16 << 20
_MOST_MMPROJS = 8  # Whose headers are read. A repository has about three.
_NO_MODEL = Footprint(parameters=0, kv_bytes_per_token=0)


@dataclass(frozen=True)
class Download:
    name: HubName
    """With its tag, if it is a GGUF model."""
    files: tuple[HubFile, ...]
    footprint: Footprint
    built_in: Footprint | None = None
    """Of a target's own MTP layer."""
    drafter: str | None = None
    """The kind, if it is a trained drafter."""
    from_header: TrainedDrafter | None = None
    """A GGUF drafter, which can be fitted to a target before its download."""
    beside: Mapping[str, int] = field(default_factory=dict)
    """The tags and sizes of the GGUF drafters in its repository."""
    mmprojs: Mapping[str, int] = field(default_factory=dict)
    """The paths and sizes of the mmproj files there."""
    takes_mmproj: bool = False
    """It is a GGUF model of a kind that sees with such a file."""
    has_tower: bool = False
    """It is a folder whose config promises a vision tower that can be run."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def missing_bytes(self) -> int:
        return sum(map(CachedRepo(self.name.repo).missing_bytes, self.files))


def plan_download(name: HubName, cancel: Event | None = None, progress: OnProgress | None = None) -> Download:
    """Asks the hub, and refuses a model that is gated or that no runner could run."""
    from draftlight.models.hub.client import Hub

    with Hub(name.repo, cancel, progress) as hub:
        return _plan(hub, name)


def plan_mmproj(repo: str, model: GgufCheckpoint, cancel: Event | None, progress: OnProgress | None) -> Download:
    """Asks the hub for the best file that fits the model, going by its header."""
    from draftlight.models.hub.client import Hub

    with Hub(repo, cancel, progress) as hub:
        commit, entries = hub.listing()
        mmprojs, problem = _mmproj_sizes(entries), ""
        for path in pick_mmproj(model.path.name, mmprojs)[:_MOST_MMPROJS]:
            file = hub.describe(commit, entries[path])
            if not (reason := why_unfit(_read_header(hub, file), model.header)):
                return Download(HubName(repo, path), (file,), _NO_MODEL, mmprojs=mmprojs)
            problem = problem or f" {path} does not fit: {reason}."
    raise DraftlightError(
        f"{repo} has no mmproj file for {short_name(model.name)}.{problem} To give it pictures, get the model from a "
        "repository that has one."
    )


def _mmproj_sizes(entries: Mapping[str, Any]) -> dict[str, int]:
    return {path: entries[path].size for path in filter(is_mmproj, entries)}


def drafters_listed(repo: str, cancel: Event | None, progress: OnProgress | None) -> dict[str, int]:
    """Asks the hub for the tags and sizes of a repository's GGUF drafters."""
    from draftlight.models.hub.client import Hub

    with Hub(repo, cancel, progress) as hub:
        return _drafter_sizes(hub, *hub.listing())


def _drafter_sizes(hub: "Hub", commit: str, entries: Mapping[str, Any]) -> dict[str, int]:
    whole = {tag: paths for tag, paths in drafter_files(entries).items() if set(paths) <= entries.keys()}
    return {tag: sum(hub.describe(commit, entries[path]).size for path in paths) for tag, paths in whole.items()}


def _plan(hub: "Hub", name: HubName) -> Download:
    commit, entries = hub.listing()
    try:
        name, paths = pick_files(name, entries)
    except UnusableError:
        raise
    except DraftlightError as error:  # The repository lacks the file.
        raise RefusedError(str(error), name.repo) from None
    files = tuple(hub.describe(commit, entries[path]) for path in paths)
    try:
        plan = (_plan_gguf if name.tag else _plan_folder)(hub, name, files)
    except UnsupportedError as error:
        raise UnusableError(str(name), str(error)) from None
    return replace(plan, beside=_drafter_sizes(hub, commit, entries), mmprojs=_mmproj_sizes(entries))


def _plan_gguf(hub: "Hub", name: HubName, files: tuple[HubFile, ...]) -> Download:
    """With the checks of a file on disk, so that nothing is fetched only to be refused."""
    header = join_parts([_read_header(hub, file, partial(_vet_start, str(name))) for file in files])
    if drafter := in_header(str(name), header):
        footprint = guess_drafter(sum(file.size for file in files), files[0].path)
        return Download(name, files, footprint, drafter=drafter.kind, from_header=replace(drafter, files=()))
    checkpoint = GgufCheckpoint(str(name), header)
    own = fitted_footprint(replace(layer, files=()), checkpoint) if (layer := built_in(checkpoint)) else None
    return Download(name, files, measure(checkpoint), own, takes_mmproj=takes_mmproj(header))


def _vet_start(name: str, values: Mapping[str, Any]) -> None:
    if (reason := gguf_config.refusal(values)) and reason != DRAFTER:
        raise UnsupportedError(reason) from None
    if not reason and (why := gguf_config.needs_llama_cpp(values)):
        require_llama_cpp(name, values, why)


def _read_header(hub: "Hub", file: HubFile, vet: Callable[[Mapping[str, Any]], None] = lambda _: None) -> Header:
    """A header does not tell its length, which is several megabytes for a large vocabulary."""
    start = b""
    while True:
        start += hub.read(file, len(start), max(_PEEK, 2 * len(start)))
        try:
            return parse_start(Path(file.path), start, file.size)
        except CutHeaderError as cut:
            vet(cut.values)
            if len(start) >= file.size:
                raise


def _plan_folder(hub: "Hub", name: HubName, files: tuple[HubFile, ...]) -> Download:
    text = hub.read(next(file for file in files if file.path == "config.json"), 0, _MAX_CONFIG)
    size = sum(file.size for file in files if file.path.endswith(".safetensors"))
    try:
        config = {**json.loads(text)}
        if (reason := folder.refusal(config)) == DRAFTER:
            return Download(name, files, guess_drafter(size), drafter=kind_in_config(config))
        if reason:
            raise UnsupportedError(reason)
        if not any(file.path in folder.TOKENIZER_FILES for file in files):
            raise DraftlightError(f"{name} is incomplete on the hub: it has no tokenizer.")
        model, own = guess_model(str(name), config, size), guess_built_in(str(name), config)
        return Download(name, files, model, own, has_tower=promises_tower(config))
    except (KeyError, ValueError, TypeError, RecursionError):
        raise DraftlightError(f"{hub.repo} is not a sound model: its config.json on the hub is damaged.") from None


def download(plan: Download, progress: OnProgress | None = None, cancel: Event | None = None) -> Path:
    """Fetch what is missing, and return the model's folder or first GGUF file."""
    from draftlight.models.hub.client import Hub
    from draftlight.models.hub.transfer import transfer

    repo, missing = CachedRepo(plan.name.repo), plan.missing_bytes()
    if missing and missing + SPARE_DISK > (free := machine.free_disk(hub_folder())):
        raise DraftlightError(
            f"{plan.name} needs {format_size(missing + SPARE_DISK)} of disk, and {format_size(free)} is free in "
            f"{hub_folder()}. Make room, or set HF_HOME to a folder on another disk."
        )
    message, shown = f"Downloading {short_name(str(plan.name))} ({format_size(plan.size)})", -1

    def report() -> None:
        nonlocal shown
        if progress is not None and (done := plan.size - plan.missing_bytes()) > shown:
            progress(Progress("download", message, shown := done, plan.size))

    report()
    try:
        with Hub(repo.repo, cancel, progress) as hub:
            hub.run(transfer(hub, repo, plan.files, plan.mmprojs), report)
    except OSError as error:
        raise DraftlightError(
            f"Cannot write {plan.name} to {hub_folder()}: {error.strerror or error}. Put that right and try again: "
            "the download resumes where it stopped."
        ) from error
    report()
    return repo.place(plan.files[0]) if plan.name.tag else repo.place(plan.files[-1]).parent
