"""A cell of the tuner's map, in the words of other programs."""

from pathlib import Path
from typing import Any

from draftlight.checkpoint.base import Checkpoint
from draftlight.measure.cells import Cell
from draftlight.models.hub.names import OLLAMA, hub_name, is_gguf
from draftlight.models.source import open_on_disk

_LENGTH = 4
"""Other programs have no automatic pacing. This length stands in where a cell has none."""


def vllm_config(model: str, cell: Cell) -> dict[str, Any] | None:
    """The value for `vllm serve --speculative-config`, or None for plain. vLLM takes one drafter and no threshold.

    It reads GGUF only through a plugin, so `DRAFT-SAFETENSORS` stands for the original of a GGUF draft.
    """
    length = _LENGTH if cell.draft_max is None else cell.draft_max
    if length and cell.draft:
        name = _safetensors_name(cell.draft, open_on_disk(cell.draft)) or "DRAFT-SAFETENSORS"
        return {"method": "draft_model", "model": name, "num_speculative_tokens": length}
    if length and cell.lookup:
        return {"method": "ngram", "num_speculative_tokens": length, "prompt_lookup_min": 2, "prompt_lookup_max": 5}
    return None


def llama_server_flags(cell: Cell) -> list[str]:
    """`DRAFT.gguf` stands for the draft's file, unless the draft is one."""
    length = _LENGTH if cell.draft_max is None else cell.draft_max
    kinds, flags = [], []
    if length and cell.draft:
        kinds.append("draft-simple")
        flags += ["--model-draft", _gguf_path(cell.draft, open_on_disk(cell.draft)) or "DRAFT.gguf"]
        flags += ["--spec-draft-n-max", str(length), "--spec-draft-n-min", "0"]
        flags += ["--spec-draft-p-min", f"{cell.draft_p_min or 0:g}"]
    if length and cell.lookup:
        kinds.append("ngram-simple")
        flags += ["--spec-ngram-simple-size-n", str(min(3, length)), "--spec-ngram-simple-size-m", str(length)]
    return ["--spec-type", ",".join(kinds) or "none", *flags]


def _safetensors_name(name: str, found: Checkpoint | None) -> str | None:
    """A hub id or a folder. A model that is no longer on the disk is judged by its name."""
    hub = hub_name(name)
    if found.is_gguf if found else (is_gguf(name) or name.startswith(OLLAMA) or (hub and hub.tag)):
        return None
    if hub and not Path(name).exists():
        return hub.repo
    return str(found.path) if found else name


def _gguf_path(name: str, found: Checkpoint | None) -> str | None:
    if found:
        return str(found.path) if found.is_gguf else None
    return name if is_gguf(name) and not hub_name(name) else None
