"""Which mmproj file on the disk belongs to a GGUF model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from draftlight.checkpoint.gguf.checkpoint import GgufCheckpoint
from draftlight.checkpoint.gguf.header import Header, read_header
from draftlight.checkpoint.gguf.mmproj import attach, takes_mmproj, why_unfit
from draftlight.models import places
from draftlight.models.hub.cache import CachedRepo, files_in
from draftlight.models.hub.names import (
    are_other_models,
    is_companion,
    is_gguf,
    is_mmproj,
    mmproj_rank,
    model_stem,
    quantisation,
)
from draftlight.system.errors import DraftlightError

_LLAMA_CPP_CACHE = re.compile(r".+?_.+_(?=mmproj)")  # It names a file owner_repository_file.


class _Kinship(IntEnum):
    """What the names of an mmproj file, its own and the one in its header, say about a model."""

    STRANGER = 0
    SILENT = 1
    """It has no name, or only a part of the model's."""
    BY_HEADER = 2
    BY_FILE = 3


def find_mmproj(model: GgufCheckpoint) -> None:
    """Give the model its file, or say in `no_tower` why it has none. Nothing that lies beside it makes this raise."""
    problems: list[str] = []
    for files, is_repository in _shelves(model.path):
        found = []
        for file in sorted((file for file in files if is_mmproj(file.name)), key=lambda file: mmproj_rank(file.name)):
            try:
                found.append(read_header(file))
            except DraftlightError as error:
                problems.append(_damaged(error))
        others = _other_models(files, model.path) if found else []
        for mmproj in sorted(found, key=lambda mmproj: -_kinship(mmproj, model.header)):
            reason = why_unfit(mmproj, model.header) or _doubt(mmproj, model.header, others, is_repository)
            try:
                if not reason:
                    return attach(model, mmproj)
                problems.append(f"{mmproj.files[0].name} is not its mmproj file: {reason}")
            except DraftlightError as error:
                problems.append(_damaged(error))
    if takes_mmproj(model.header):
        model.no_tower = "; and ".join(problems[:2]) or "its mmproj file, which holds the vision tower, is not here"
    return None


def _damaged(error: DraftlightError) -> str:
    return f"an mmproj file beside it cannot be read: {str(error).removesuffix('.')}"


def _shelves(model: Path) -> Iterator[tuple[list[Path], bool]]:
    """The GGUF files of each place to look in, and whether it is a repository, whose keeper put them together."""
    repo, snapshot = places.repository_of(model), places.snapshot_of(model)
    with suppress(OSError):
        if snapshot is None:
            yield _ggufs(model.parent), False
        if snapshot is None and quantisation(model.parent.name):  # A large model has a folder for each quantisation.
            home = model.parent.parent
            folders = [home, *(folder for folder in home.iterdir() if quantisation(folder.name) and folder.is_dir())]
            yield [file for folder in folders for file in _ggufs(folder)], False
    with suppress(OSError):
        if repo:
            snapshots = dict.fromkeys(filter(None, (snapshot, *CachedRepo(repo).snapshots())))
            yield [one / path for one in snapshots for path in files_in(one) if is_gguf(path)], True


def _ggufs(folder: Path) -> list[Path]:
    files = (folder / name for name in places.gguf_files([file.name for file in folder.iterdir()]))
    return [file for file in files if file.is_file()]


def _other_models(files: Iterable[Path], model: Path) -> list[Path]:
    """One file of each, since a model's quantisations have the same names and shape."""
    by_stem = {model_stem(str(file)): file for file in files if not is_companion(file.name)}
    by_stem.pop(model_stem(str(model)), None)
    return list(by_stem.values())


def _names(header: Header) -> tuple[str, str]:
    file = header.files[0]
    return file.name if is_mmproj(file.name) else str(file), str(header.values.get("general.name", ""))[:200]


def _kinship(mmproj: Header, model: Header) -> _Kinship:
    ours, (by_file, by_header) = {*map(model_stem, _names(model))} - {""}, map(model_stem, _names(mmproj))
    shared = _LLAMA_CPP_CACHE.match(mmproj.files[0].name)
    if by_file in ours or (shared and model.files[0].name.startswith(shared[0])):
        return _Kinship.BY_FILE
    if by_header in ours:
        return _Kinship.BY_HEADER
    silent = all(not name or any(name in whole for whole in ours) for name in (by_file, by_header))
    return _Kinship.SILENT if silent else _Kinship.STRANGER


def _doubt(mmproj: Header, model: Header, others: Sequence[Path], is_repository: bool) -> str | None:
    """Why a file that fits the model may still be another's."""
    if (kinship := _kinship(mmproj, model)) == _Kinship.BY_FILE:
        return None
    remedy = f"If it is this model's, name it mmproj-{model.files[0].name}"
    ours = f"{model.files[0].name} {_names(model)[1]}"
    if any(are_other_models(name, ours) for name in _names(mmproj)[: 1 if is_repository else 2]) or (
        kinship == _Kinship.STRANGER and others and not is_repository
    ):
        return f"it is named for another model. {remedy}"
    for path in others:
        with suppress(DraftlightError):
            theirs = _kinship(mmproj, other := read_header(path))
            is_open = theirs == kinship == _Kinship.SILENT and not is_repository
            if (theirs > kinship or is_open) and not why_unfit(mmproj, other):
                return f"it may be that of {path.name}. {remedy}"
    return None
