"""Ollama's store. A model is a manifest that lists layers, each a file under its hash: weights, prompts, settings."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftlight.checkpoint.base import OWN_DRAFTER, READER, ChatDefaults, Checkpoint, UnusableError
from draftlight.checkpoint.drafters import BUILT_IN, TrainedDrafter, read_drafter
from draftlight.checkpoint.end_tokens import sampling_advice
from draftlight.checkpoint.gguf.checkpoint import GgufCheckpoint, open_gguf
from draftlight.checkpoint.gguf.header import read_header
from draftlight.checkpoint.gguf.mmproj import attach, takes_mmproj, why_unfit
from draftlight.checkpoint.safetensors import read_text
from draftlight.models.hub.names import OLLAMA
from draftlight.system.errors import DraftlightError
from draftlight.trace.settings import Settings

_SYSTEM_FOLDERS = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama/models")
_LAYOUTS = {"manifests-v2": "ollama.com/", "manifests": "registry.ollama.ai/"}
"""Each folder of manifests, with the host that a name leaves out. Where both hold a name, the first is current."""
_RUNNERS = ("llamacpp", "ggml", "mlx")  # A name may stand for one manifest for each, in this order of use here.
_LAYER = "application/vnd.ollama.image."
_UNDERSTOOD = ("model", "system", "messages", "params", "template", "prompt", "license")
_UNUSED = {"projector": READER, "draft": OWN_DRAFTER}
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class OllamaModel:
    layers: tuple[tuple[str, Path], ...]
    """Each one's kind, such as `model` or `adapter`, and its file."""

    def files(self, kind: str) -> list[Path]:
        return [path for its_kind, path in self.layers if its_kind == kind]

    @property
    def path(self) -> Path | None:
        return next(iter(self.files("model")), None)

    def open(self, name: str) -> Checkpoint:
        if reason := self._refusal():
            raise UnusableError(name, reason)
        for kind, path in self.layers:
            if kind in _UNDERSTOOD and kind != "license" and not os.path.isfile(path):  # noqa: PTH113  It never raises.
                raise DraftlightError(f"{name} is incomplete: its {kind} layer is missing. Pull it again in Ollama.")
        checkpoint = open_gguf(name, self.files("model")[0])
        self._add_projector(checkpoint)
        try:
            self._add_layers(checkpoint)
        except (*_MALFORMED, DraftlightError):
            raise DraftlightError(
                f"The prompts or parameters of {name} are damaged. Pull it again in Ollama."
            ) from None
        return checkpoint

    def drafter(self) -> TrainedDrafter | None:
        """From its `draft` layer. One that is damaged or an ordinary model stays among the unused parts."""
        with suppress(DraftlightError):
            return read_drafter(BUILT_IN, self.files("draft")[-1]) if self.files("draft") else None
        return None

    def _refusal(self) -> str | None:
        if self.files("adapter"):
            return (
                "it has a LoRA adapter, and Draftlight applies no adapter. Merge the files that `ollama show "
                "--modelfile` names with llama.cpp's llama-export-lora, and name the result"
            )
        if self.files("tensor"):
            return "Ollama keeps it as single tensors for its MLX runner. Pull its GGUF version"
        if not self.path:
            return "it has no weights on this machine, like the models that run in Ollama's cloud"
        return "Ollama keeps its weights in several files. Get it from the hub" if self.files("model")[1:] else None

    def _text(self, kind: str) -> str:
        """The last layer of a kind counts."""
        return (read_text(paths[-1]) or "") if (paths := self.files(kind)) else ""

    def _add_projector(self, checkpoint: GgufCheckpoint) -> None:
        if READER in checkpoint.unused:
            checkpoint.no_tower = "Ollama keeps its vision tower in a layout of its own. Get the model from the hub"
        elif takes_mmproj(checkpoint.header):
            checkpoint.no_tower = "Ollama has no projector layer for it. Get the model from the hub"
        for path in self.files("projector"):
            try:
                if not (reason := why_unfit(header := read_header(path), checkpoint.header)):
                    attach(checkpoint, header)
                    return
                checkpoint.no_tower = f"its projector layer does not fit: {reason}"
            except DraftlightError:
                checkpoint.no_tower = "its projector layer is missing or damaged. Pull it again in Ollama"

    def _add_layers(self, checkpoint: Checkpoint) -> None:
        params = {**json.loads(self._text("params") or "{}")}
        stop = tuple(Settings(stop=params.pop("stop", None)).stop)
        examples = json.loads(self._text("messages") or "[]")
        messages = tuple({"role": str(one["role"]).lower(), "content": str(one.get("content", ""))} for one in examples)
        checkpoint.chat_defaults = ChatDefaults(self._text("system"), messages, stop)
        if "repeat_penalty" in params:
            params["repetition_penalty"] = params.pop("repeat_penalty")
        advice = sampling_advice(params)
        checkpoint.sampling_defaults = {**checkpoint.sampling_defaults, **advice}
        spare = (kind for kind, path in self.layers if kind not in _UNDERSTOOD and path != checkpoint.mmproj)
        unused = [_UNUSED.get(kind, f"its {kind} layer") for kind in spare]
        if "".join((self._text("template") or self._text("prompt")).split()) not in ("", "{{.Prompt}}"):
            unused.append("Ollama's template" + " (the GGUF file has its own)" * checkpoint.has_template)
        if others := sorted(params.keys() - advice.keys()):
            unused.append(f"Ollama's {', '.join(others)}")
        checkpoint.unused += tuple(unused)


def ollama_folders() -> list[Path]:
    given = os.environ.get("OLLAMA_MODELS")
    return [Path(given)] if given else [Path.home() / ".ollama" / "models", *map(Path, _SYSTEM_FOLDERS)]


def ollama_models() -> dict[str, OllamaModel]:
    """By names such as `ollama:llama3.1:8b`."""
    found: dict[str, OllamaModel] = {}
    for root in ollama_folders():
        for layout, host in _LAYOUTS.items():
            with suppress(OSError):
                for path in sorted((root / layout).glob("*/*/*/*")):
                    name = "/".join(path.parts[-4:-1]).removeprefix(host).removeprefix("library/")
                    with suppress(*_MALFORMED):  # Ollama passes over these too.
                        found.setdefault(f"{OLLAMA}{name}:{path.name}", _read_manifest(root, path))
    return found


def _read_manifest(root: Path, path: Path) -> OllamaModel:
    def blob(entry: Any) -> Path:
        return root / "blobs" / Path(entry["digest"].replace(":", "-")).name

    def rank(entry: Any) -> int:
        return _RUNNERS.index(entry["runner"]) if entry.get("runner") in _RUNNERS else len(_RUNNERS)

    manifest = json.loads(path.read_bytes())
    if "manifests" in manifest:  # Only those for the runners in use have been pulled.
        here = (entry for entry in manifest["manifests"] if blob(entry).is_file())
        manifest = json.loads(blob(min(here, key=rank)).read_bytes())
    layers = manifest["layers"] or ()
    return OllamaModel(tuple((layer["mediaType"].removeprefix(_LAYER), blob(layer)) for layer in layers))
