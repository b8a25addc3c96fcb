"""The recommended pairs, and the drafts that the catalogue knows for other copies of their targets."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from draftlight.checkpoint.drafters import BUILT_IN
from draftlight.checkpoint.families import describe
from draftlight.checkpoint.file_layout import likely_layout
from draftlight.checkpoint.footprint import Footprint
from draftlight.models.hub.cache import hub_folder
from draftlight.models.hub.download import SPARE_DISK
from draftlight.models.hub.names import is_same_model, short_name
from draftlight.models.hub.unseen import guess_built_in, guess_drafter, guess_model
from draftlight.models.library.info import ModelInfo, built_in_info, drafter_info, gguf_format, labelled
from draftlight.models.library.missing_mmproj import on_offer
from draftlight.models.library.needs import is_quick, is_split, suits
from draftlight.models.library.stored import catalogue_mmprojs, stored_catalogue
from draftlight.models.memory import AMPLE_CONTEXT, estimate
from draftlight.models.places import HUB
from draftlight.models.source import is_on_disk
from draftlight.system import machine


@dataclass(frozen=True, kw_only=True)
class CataloguePair:
    title: str
    note: str
    target: ModelInfo
    draft: ModelInfo
    memory: int
    """Bytes that the pair takes on the CPU runner, with a context of 8,192."""
    tried: bool
    """These very files have been run in Draftlight."""
    older: bool = False
    """It is listed after the others, and recommended only if none of them suits."""

    @property
    def download_size(self) -> int:
        return self.target.size + self.draft.size


@cache
def _footprints(name: str) -> tuple[Footprint, Footprint | None]:
    """Of a target and of its built-in drafter."""
    entry, tag = stored_catalogue()["models"][name], name.partition(":")[2] or None
    model = guess_model(name, entry["config"], entry["size"], tag)
    layout = likely_layout(describe(name, entry["config"], {}), entry["size"]) if tag else None
    return replace(model, layout=layout), guess_built_in(name, entry["config"], tag)


def _model(name: str) -> ModelInfo:
    entry = stored_catalogue()["models"][name]
    size, tag = entry["size"], name.partition(":")[2] or None
    if "drafter" in entry:
        model = drafter_info(name, entry["drafter"], HUB, guess_drafter(size, tag))
    else:
        footprint, own = _footprints(name)
        model = replace(labelled(name, footprint, HUB), drafters=(built_in_info("MTP", own),) if own else ())
        repo = name.partition(":")[0]
        model = replace(model, mmproj=on_offer(name, repo, catalogue_mmprojs(repo), short_name(name)))
    return replace(model, size=size, missing=size, format=gguf_format(tag) if tag else "safetensors BF16")


def _pairs() -> list[CataloguePair]:
    """The best last, as in the file."""
    pairs = []
    for entry in stored_catalogue()["pairs"]:
        target = _model(entry["target"])
        draft = target.drafters[0] if entry["draft"] == BUILT_IN else _model(entry["draft"])
        footprints = [model.footprint for model in (target, draft) if model.footprint]
        memory = estimate(footprints, "cpu", AMPLE_CONTEXT, frugal=True)
        pairs.append(CataloguePair(**entry | {"target": target, "draft": draft}, memory=memory.needed))
    return pairs


def catalogue() -> list[CataloguePair]:
    """From the least memory to the most. Each model is described as it is before its download."""
    return sorted(_pairs(), key=lambda pair: pair.memory)


def recommended_pair(*, loaded: Sequence[ModelInfo] = ()) -> CataloguePair:
    """The best pair of the catalogue that suits this machine, once the `loaded` models have gone."""
    return next(_on_offer(_pairs(), loaded))


def seeing_pair(*, loaded: Sequence[ModelInfo] = ()) -> CataloguePair:
    """Like `recommended_pair`, among those whose target sees, or will with its mmproj file."""
    pairs = [pair for pair in _pairs() if pair.target.sees or pair.target.mmproj]
    return next(_on_offer(pairs, loaded), pairs[0])


def next_pair(refused: Collection[str]) -> CataloguePair | None:
    """The best pair that is left, after the hub has refused these repositories.

    Two refusals of one owner's rule out the rest, since a mirror or a firewall often admits only some owners.
    """
    owners = Counter(repo.partition("/")[0] for repo in set(refused))

    def is_open(model: ModelInfo) -> bool:
        return model.name.partition(":")[0] not in refused and owners[model.name.partition("/")[0]] < 2

    pairs = [pair for pair in _pairs() if is_open(pair.target) and is_open(pair.draft)]
    return next(_on_offer(pairs, ()), None)


def _on_offer(pairs: list[CataloguePair], loaded: Sequence[ModelInfo]) -> Iterator[CataloguePair]:
    """The best first. The smallest of the catalogue is the last resort, whether or not it suits.

    A model whose layers a GPU cannot all hold comes after those that it can, and after mixtures.
    """
    running, disk = {model.name for model in loaded}, machine.free_disk(hub_folder()) - SPARE_DISK
    best_first = pairs[::-1]
    for pair in sorted(best_first, key=lambda pair: (pair.older, is_split(pair.target, pair.draft))):
        target = pair.target
        # What a loaded model's cache will give back is not known, so its memory is not judged.
        fine = is_quick(target) if target.name in running else suits(target, pair.draft, loaded)
        if fine and pair.download_size > disk:
            fine = is_on_disk(target.name)
        if fine or pair.title == stored_catalogue()["pairs"][0]["title"]:
            yield pair


def is_in_catalogue(name: str) -> bool:
    """Whoever keeps it, and in whatever format."""
    return any(is_same_model(name, known) for known in stored_catalogue()["models"])


def known_vocabulary(name: str) -> str | None:
    """The vocabulary's digest, for a model of the catalogue."""
    family = stored_catalogue()["models"].get(name, {}).get("vocabulary")
    return None if family is None else str(stored_catalogue()["vocabularies"][family]["digest"])


def catalogue_drafts(target: str, vocabulary: str | None) -> list[ModelInfo]:
    """The drafters that were trained for a target of this name, and small models whose vocabulary has this digest."""
    trained = (name for name, entry in stored_catalogue()["models"].items() if "drafter" in entry)
    families = (family for family in stored_catalogue()["vocabularies"].values() if family["digest"] == vocabulary)
    names = [name for name in trained if is_same_model(name, target)]
    return [_model(name) for name in (*names, *(name for family in families for name in family["drafts"]))]
