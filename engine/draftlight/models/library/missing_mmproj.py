"""The mmproj file that a GGUF model lacks: what is known of it without the network, and its download."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.gguf.checkpoint import GgufCheckpoint
from draftlight.checkpoint.gguf.mmproj import takes_mmproj
from draftlight.models import places
from draftlight.models.hub.cache import CachedRepo
from draftlight.models.hub.download import download, plan_mmproj
from draftlight.models.hub.names import is_mmproj, pick_mmproj, short_name
from draftlight.models.library.stored import catalogue_mmprojs
from draftlight.models.source import open_checkpoint, open_on_disk
from draftlight.system.errors import DraftlightError
from draftlight.system.sizes import format_size
from draftlight.trace.events import OnProgress, Progress


@dataclass(frozen=True)
class MissingMmproj:
    model: str
    repo: str
    file: str | None = None
    """None if only the hub can tell."""
    size: int = 0
    """Bytes, or 0 if only the hub can tell."""

    @property
    def question(self) -> str:
        needs = f"To see pictures, {short_name(self.model)} needs"
        if self.file is None:
            return f"{needs} its mmproj file, usually of 0.2 to 1.2 GB. Download it from {self.repo} on Hugging Face?"
        return f"{needs} {self.file} ({format_size(self.size)}). Download it from {self.repo} on Hugging Face?"

    @property
    def command(self) -> str:
        # Windows' command line knows only double quotes.
        name = f'"{self.model}"' if re.fullmatch(r"[A-Za-z]:\\[^$`%]*", self.model) else shlex.quote(self.model)
        return f"draftlight models get {name} --mmproj"


def missing_mmproj(name: str) -> MissingMmproj | None:
    """None unless the model is on this disk, would see with that file, and comes from a known repository."""
    return lacked_by(model) if (model := open_on_disk(name)) else None


def lacked_by(model: Checkpoint) -> MissingMmproj | None:
    if not isinstance(model, GgufCheckpoint) or model.mmproj or not takes_mmproj(model.header):
        return None
    if (repo := places.repository_of(model.path)) is None:
        return None
    cached = CachedRepo(repo)
    begun = {file.path: file.size for file in cached.own_files() if is_mmproj(file.path)}
    if (sizes := begun or cached.listed_mmprojs()) is None and not (sizes := catalogue_mmprojs(repo)):
        return MissingMmproj(model.name, repo)
    return on_offer(model.name, repo, sizes, model.path.name)


def on_offer(model: str, repo: str, sizes: Mapping[str, int], file: str) -> MissingMmproj | None:
    """Among a repository's mmproj files, for the model in `file`."""
    picked = next(iter(pick_mmproj(file, sizes)), None)
    return MissingMmproj(model, repo, picked, sizes[picked]) if picked else None


def fetch_mmproj(name: str, *, progress: OnProgress | None = None, cancel: Event | None = None) -> Path:
    """Download a GGUF model's mmproj file into the Hugging Face cache. The model sees once it is loaded again."""
    model = open_checkpoint(name, progress=progress, cancel=cancel)
    if model.mmproj:
        return model.mmproj
    if not isinstance(model, GgufCheckpoint):
        raise DraftlightError(f"{name} is no GGUF model, so it has no mmproj file.")
    if (repo := places.repository_of(model.path)) is None:
        raise DraftlightError(
            f"Draftlight cannot tell from which repository {name} comes. Get the mmproj file where you got the model, "
            "and put it beside the model's file."
        )
    if progress is not None:
        progress(Progress("download", f"Looking up the mmproj file of {short_name(name)}"))
    download(plan_mmproj(repo, model, cancel, progress), progress, cancel)
    if (model := open_checkpoint(name)).mmproj is None:
        raise DraftlightError(f"The mmproj file is downloaded, but {name} cannot see: {model.no_tower}.")
    return model.mmproj
