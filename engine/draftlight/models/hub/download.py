"""What a hub model takes, known before it is downloaded, and the download itself."""

import json
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from draftlight.checkpoint import folder
from draftlight.checkpoint.base import UnusableError
from draftlight.checkpoint.footprint import Footprint
from draftlight.checkpoint.gguf import config as gguf_config
from draftlight.checkpoint.gguf.header import leading_values
from draftlight.models.hub.cache import CachedRepo, HubFile, hub_folder
from draftlight.models.hub.names import HubName, is_gguf, pick_files, short_name
from draftlight.models.hub.unseen import guess_folder, guess_gguf
from draftlight.system import machine
from draftlight.system.errors import DraftlightError
from draftlight.system.sizes import format_size
from draftlight.trace.events import OnProgress, Progress

if TYPE_CHECKING:
    from draftlight.models.hub.client import Hub

SPARE_DISK = 100 * 10**6
_PEEK = 256 << 10  # Holds a config.json, or the values of a GGUF header that come before the vocabulary.


@dataclass(frozen=True)
class Download:
    name: HubName
    """With its tag, if it is a GGUF model."""
    files: tuple[HubFile, ...]
    footprint: Footprint

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def missing_bytes(self) -> int:
        return sum(map(CachedRepo(self.name.repo).missing_bytes, self.files))


def plan_download(name: HubName, cancel: Event | None = None) -> Download:
    """Asks the hub, and refuses a model that is gated or that no runner could run."""
    from draftlight.models.hub.client import on_hub

    return on_hub(name.repo, lambda hub: _plan(hub, name), cancel)


async def _plan(hub: "Hub", name: HubName) -> Download:
    commit, entries = await hub.listing()
    if "pytorch_model.bin" in " ".join(entries) and not any(
        path.endswith((".safetensors", ".gguf")) for path in entries
    ):
        raise UnusableError(str(name), folder.PICKLES)
    name, paths = pick_files(name, entries)
    files = {path: hub.describe(commit, entries[path]) for path in paths}
    size = sum(file.size for path, file in files.items() if path.endswith(".safetensors") or is_gguf(path))
    start = await hub.first_bytes(files.get("config.json", files[paths[0]]), _PEEK)
    try:
        values: dict[str, Any] = leading_values(start) if name.tag else {**json.loads(start)}
        if reason := (gguf_config.refusal if name.tag else folder.refusal)(values):
            raise UnusableError(str(name), reason)
        footprint = guess_gguf(values, paths[0], size) if name.tag else guess_folder(values, size)
    except (KeyError, ValueError, TypeError, RecursionError):
        raise DraftlightError(f"{name} is not a sound model: the hub's copy has no readable description.") from None
    return Download(name, tuple(files.values()), footprint)


def download(plan: Download, progress: OnProgress | None = None, cancel: Event | None = None) -> Path:
    """Fetch what is missing, and return the model's folder or first GGUF file."""
    from draftlight.models.hub.client import on_hub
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
        on_hub(repo.repo, lambda hub: transfer(hub, repo, plan.files), cancel, report)
    except OSError as error:
        raise DraftlightError(
            f"Cannot write {plan.name} to {hub_folder()}: {error.strerror or error}. Put that right and try again: "
            "the download resumes where it stopped."
        ) from error
    report()
    first = repo.place(plan.files[0])
    return first if plan.name.tag else first.parent
