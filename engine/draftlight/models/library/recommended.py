"""The recommended pairs, and small drafts for the families that have one."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from draftlight.checkpoint.footprint import Footprint
from draftlight.models.budget import estimate, likely_runner
from draftlight.models.hub.unseen import as_one_matrix
from draftlight.models.library.inventory import FAST, ModelInfo
from draftlight.models.places import HUB
from draftlight.system import machine

USUAL_CONTEXT = 4096
_MAIN_SHARE, _GPU_SHARE = 0.6, 0.92  # Of the total. The rest is for the desktop and other programs.
_BYTES_A_CORE = 10**9  # A CPU reads all the weights for each token. Beyond this, a reply trickles.


@dataclass(frozen=True, kw_only=True)
class CataloguePair:
    title: str
    note: str
    target: ModelInfo
    draft: ModelInfo
    memory: int
    """Bytes that the pair takes on the CPU runner, with a context of 4,096."""
    tried: bool
    """These very files have been run in Draftlight."""

    @property
    def download_size(self) -> int:
        return self.target.size + self.draft.size


@cache
def _stored() -> dict[str, Any]:
    return dict(json.loads((files("draftlight_resources") / "catalogue.json").read_bytes()))


def _footprint(name: str) -> Footprint:
    entry = _stored()["models"][name]
    tag, table = name.partition(":")[2] or None, entry.get("table_bytes", 0)
    return Footprint(
        **{key: entry[key] for key in ("parameters", "token_bytes", "max_context")},
        matrices=(as_one_matrix(tag, entry["packed_bytes"] - table, entry["parameters"]),),
        embedding=as_one_matrix(tag, table, 0) if table else None,
        tied=not table,
        is_gguf=tag is not None,
    )


def _model(name: str) -> ModelInfo:
    size, tag = _stored()["models"][name]["size"], name.partition(":")[2]
    stored_as = f"GGUF {tag}" if tag else "safetensors BF16"
    return ModelInfo(
        name=name,
        label="fast",
        reason=FAST,
        origin=HUB,
        size=size,
        missing=size,
        format=stored_as,
        footprint=_footprint(name),
    )


def catalogue() -> list[CataloguePair]:
    """From the least memory to the most. Each model is described as it is before its download."""
    pairs = []
    for entry in _stored()["pairs"]:
        names = entry["target"], entry["draft"]
        memory = estimate([_footprint(name) for name in names], "cpu", USUAL_CONTEXT).needed
        pairs.append(CataloguePair(**entry | {"target": _model(names[0]), "draft": _model(names[1])}, memory=memory))
    return sorted(pairs, key=lambda pair: pair.memory)


def suits(target: ModelInfo, draft: ModelInfo | None) -> bool:
    """The pair leaves room for other programs, and on a CPU it answers at a pace that one can read along with."""
    models = [model.footprint for model in (target, draft) if model and model.footprint]
    runner = likely_runner(models[0])
    need = estimate(models, runner, USUAL_CONTEXT, frugal=True)
    if runner == "cuda":
        return need.needed <= _GPU_SHARE * need.total
    return need.needed <= _MAIN_SHARE * need.total and need.weights[0] <= _BYTES_A_CORE * machine.usable_cores()


def recommended_pair() -> CataloguePair:
    """The best pair of the catalogue that suits this machine."""
    merit = [entry["title"] for entry in _stored()["pairs"]]  # The file lists the best last.
    pairs = sorted(catalogue(), key=lambda pair: merit.index(pair.title))
    return next((pair for pair in reversed(pairs) if suits(pair.target, pair.draft)), pairs[0])


def known_vocabulary(name: str) -> str | None:
    """The vocabulary's digest, for a model of the catalogue."""
    family = _stored()["models"].get(name, {}).get("vocabulary")
    return None if family is None else str(_stored()["vocabularies"][family]["digest"])


def catalogue_drafts(vocabulary: str) -> list[ModelInfo]:
    """Small models whose vocabulary has this digest."""
    families = _stored()["vocabularies"].values()
    return [_model(name) for family in families if family["digest"] == vocabulary for name in family["drafts"]]
