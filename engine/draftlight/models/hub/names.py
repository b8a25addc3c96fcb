"""What a model's name means, and which files of a hub repository it picks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from draftlight.checkpoint import unsupported_files
from draftlight.checkpoint.base import UnusableError
from draftlight.checkpoint.drafter_kinds import KINDS, TELLING_WORDS
from draftlight.checkpoint.folder import TOKENIZER_FILES
from draftlight.checkpoint.gguf.config import is_drafter_file
from draftlight.checkpoint.gguf.header import part_names
from draftlight.system.errors import DraftlightError

OLLAMA = "ollama:"
_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"
_HUB_NAME = re.compile(
    rf"(?:(?:https?://)?(?:huggingface\.co|hf\.co)/)?((?:{_WORD}/)?{_WORD})/?(?::([\w.+/-]{{1,200}}))?"
)
_QUANTISATION = re.compile(
    r"(?<![a-z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[a-z0-9]{1,3})*|B?F16|FP?(?:16|32)|MXFP4))(?![a-z0-9])", re.I
)
_PART = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.I)
_COMPANION = re.compile(rf"mmproj|imatrix\.gguf|[-_.]({TELLING_WORDS})[-_.]")
_DRAFTER_REPOSITORY = re.compile(rf"(?i)[-_.](assistant(-gguf)?$|({TELLING_WORDS})\b)")
_PACKAGING = re.compile(
    rf"(?<=[-_. :])({TELLING_WORDS}|assistant).*|(?<![a-z0-9])(mtp|{TELLING_WORDS}|gguf|qat|it|instruct|meta)"
    r"(?![a-z0-9])|^(google|qwen)_|[^a-z0-9]"
)
"""What the names of one model's copies and drafters differ in, beside their quantisation."""
_MMPROJ_WORDS = re.compile(r"mmproj|(?<![a-z0-9])(model|projector)(?![a-z0-9])")
_MMPROJ_KINDS = ("F16", "FP16", "BF16", "Q8_0", None, "F32", "FP32")
"""The best first: F16 is quick on every device, and F32 is no better at twice the size. Narrower types come last."""
_MARKS = (
    re.compile(r"(?:qwen|gemma)[-_ ]?(\d(?:[._-]?\d)?)(?![\d.]*[bm](?![a-z0-9]))"),
    re.compile(r"(?<![a-z0-9.])(e?\d+(?:\.\d+)?[bm])(?![a-z0-9])"),
)
"""A name's generation and size."""
_USUAL = tuple(
    f"{maker}{kind}"
    for kind in ("Q4_K_M", "Q4_K_XL", "Q4_K_L", "Q4_K", "Q4_K_S", "Q8_0", "Q5_K_M", "Q6_K", "Q4_0")
    for maker in ("", "UD-")
)
"""What a repository's name alone means: the first of these that it has. `UD-` marks Unsloth's mixtures of types."""
_SMALL_FILES = frozenset(
    {
        "config.json",
        "generation_config.json",
        "model.safetensors.index.json",
        "chat_template.jinja",
        "chat_template.json",
    }
    | {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}
    | {"preprocessor_config.json", "processor_config.json"}
)
_OLDER_TOKENIZERS = frozenset([*TOKENIZER_FILES, "merges.txt"])
_NAMED_TEMPLATE = re.compile(r"additional_chat_templates/[^/]+\.jinja")


@dataclass(frozen=True)
class HubName:
    repo: str
    tag: str | None = None
    """Picks a GGUF file: its quantisation, such as `Q8_0`, or its name."""

    def __str__(self) -> str:
        return self.repo if self.tag is None else f"{self.repo}:{self.tag}"


def hub_name(name: str) -> HubName | None:
    """None for a name that can only be a path."""
    match = _HUB_NAME.fullmatch(name)
    if match is None or is_gguf(match[1]) or "--" in match[1] or ".." in name or len(match[1]) == 1:
        return None
    return HubName(match[1], match[2])


def short_name(name: str) -> str:
    """A model's name without its owner, folder and extension, for display."""
    if name.startswith(OLLAMA):
        return name.removeprefix(OLLAMA).rpartition("/")[2]
    if (hub := hub_name(name)) and hub.tag and not is_gguf(hub.tag):
        return f"{re.sub('(?i)[-_.]gguf$', '', hub.repo.rpartition('/')[2])} {hub.tag}"
    parts = [_PART.sub("", part) for part in re.split(r"[/\\:]", name) if part]
    # Jan calls every file model.gguf, and names the folder.
    return next((part for part in reversed(parts) if part != "model"), name)


def is_gguf(path: str) -> bool:
    return path.lower().endswith(".gguf")


def is_companion(path: str) -> bool:
    """Repositories keep these beside a model, under the same quantisation tags."""
    name = PurePosixPath(path).name.lower()
    return is_drafter_file(name) or _COMPANION.search(name) is not None


def is_named_as_drafter(path: str) -> bool:
    """A file, a folder or a repository."""
    name = PurePosixPath(path).name
    return is_drafter_file(name) or _DRAFTER_REPOSITORY.search(_PART.sub("", name)) is not None


def named_kind(drafter: str) -> str:
    """The kind of a drafter, as its name suggests."""
    name = drafter.lower().replace("gemma", "assistant")  # llama.cpp calls its files `mtp-gemma…`.
    return next((title for title, kind in KINDS.items() if kind.word in name), "MTP")


def is_same_model(one: str, other: str) -> bool:
    """Whether two names are of one model or its drafters, whoever keeps them and in whatever format."""
    return model_stem(one) == model_stem(other) != ""


def model_stem(name: str) -> str:
    """What the names of a model's copies, drafters and mmproj files have in common."""
    return _PACKAGING.sub("", _MMPROJ_WORDS.sub("", _QUANTISATION.sub("", short_name(name)).lower()))


def are_other_models(one: str, other: str) -> bool:
    """Whether two names state different generations or sizes, as Qwen3.5-27B and Qwen3.6-27B do."""
    for mark in _MARKS:
        ours, theirs = ({re.sub("[._-]", "", found) for found in mark.findall(name.lower())} for name in (one, other))
        if ours and theirs and ours.isdisjoint(theirs):
            return True
    return False


def is_mmproj(path: str) -> bool:
    return is_gguf(path) and "mmproj" in PurePosixPath(path).name.lower()


def mmproj_rank(path: str) -> tuple[int, str]:
    kind = quantisation(PurePosixPath(path).name)
    return _MMPROJ_KINDS.index(kind) if kind in _MMPROJ_KINDS else len(_MMPROJ_KINDS), path


def pick_mmproj(model: str, paths: Iterable[str]) -> list[str]:
    """The mmproj files of a repository that may be those of the model in this file, the best first."""
    possible = [path for path in paths if is_mmproj(path) and not are_other_models(PurePosixPath(path).name, model)]
    return sorted(possible, key=lambda path: (not is_same_model(path, model), mmproj_rank(path)))


def quantisation(path: str) -> str | None:
    """As a file's name states it."""
    found = _QUANTISATION.findall(_PART.sub("", path))
    return found[-1].upper() if found else None


def gguf_sets(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each GGUF model among some paths: its tag, and all the files that it needs, listed or not."""
    sets = {}
    for path in map(PurePosixPath, sorted(filter(is_gguf, paths))):
        parts = [str(path.with_name(name)) for name in part_names(path.name)]
        sets[parts[0]] = parts
    tagged: dict[str, list[str]] = {}
    for first in sorted(sets, key=len):
        tag = None if is_companion(first) else quantisation(first)
        tagged[first if tag is None or tag in tagged else tag] = sets[first]
    return tagged


def pick_gguf(name: HubName, paths: Iterable[str]) -> tuple[HubName, list[str]] | None:
    """The full name and the files of the GGUF model that a name means."""
    sets = gguf_sets(paths)
    if name.tag is None:
        models = [tag for tag, files in sets.items() if not is_companion(files[0])]
        tags = [tag for tag in _USUAL if tag in sets] or (models if len(models) == 1 else [])
    else:
        wanted = name.tag.upper()
        tags = [tag for tag, files in sets.items() if wanted == tag or wanted in map(str.upper, files)]
        tags += [tag for tag in sets if tag == f"UD-{wanted}"]
    if not tags and is_named_as_drafter(name.repo):  # There a drafter is what the name means.
        tags = [
            tag for kind in ([name.tag.upper()] if name.tag else _USUAL) for tag in sets if quantisation(tag) == kind
        ]
    return (HubName(name.repo, tags[0]), sets[tags[0]]) if tags else None


def drafter_files(paths: Iterable[str]) -> dict[str, list[str]]:
    """The tags and files of the GGUF drafters among some paths."""
    return {tag: files for tag, files in gguf_sets(paths).items() if is_named_as_drafter(files[0])}


def pick_files(name: HubName, paths: Iterable[str]) -> tuple[HubName, list[str]]:
    """The full name and the files to download. Weights come last, so that a model which has them is whole."""
    present = set(paths)
    shards = (
        ["model.safetensors"]
        if "model.safetensors" in present
        else sorted(filter(unsupported_files.is_weight_file, present))
    )
    is_folder, ggufs = bool(shards) and "config.json" in present, gguf_sets(present)
    if name.tag is None and (is_folder or not ggufs) and any(map(unsupported_files.is_adapter_file, present)):
        raise UnusableError(str(name), unsupported_files.adapter_refusal(present))
    if name.tag is None and is_folder:
        if "model.safetensors" not in present and "model.safetensors.index.json" not in present:
            raise DraftlightError(f"{name} is incomplete on the hub: it lacks model.safetensors.index.json.")
        small = _SMALL_FILES if "tokenizer.json" in present else _SMALL_FILES | _OLDER_TOKENIZERS
        return name, sorted([*small & present, *filter(_NAMED_TEMPLATE.fullmatch, present)]) + shards
    if picked := pick_gguf(name, present):
        if missing := [path for path in picked[1] if path not in present]:
            raise DraftlightError(f"{name} is incomplete on the hub: it lacks {missing[0]}.")
        return picked
    tags = [tag for tag, files in ggufs.items() if not is_companion(files[0])]
    if ggufs and not tags and name.tag is None:  # Only companions. The header of one tells what it is.
        return HubName(name.repo, min(ggufs)), ggufs[min(ggufs)]
    if tags := tags or [*ggufs]:
        lack = f"has no {name.tag} file" if name.tag else "holds several models"
        raise DraftlightError(f"{name.repo} {lack}. Name one of {', '.join(tags)}, as in {name.repo}:{tags[0]}.")
    if name.tag:
        raise DraftlightError(f"{name.repo} has no GGUF files. Leave out :{name.tag}, or name its GGUF repository.")
    if reason := unsupported_files.other_weights(present):
        raise UnusableError(str(name), reason)
    lack = "no config.json" if shards else "no model.safetensors and no GGUF file"
    raise DraftlightError(f"{name.repo} holds no model that Draftlight reads: it has {lack}.")
