"""What the lists say about one model or trained drafter."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from draftlight.checkpoint.drafters import BUILT_IN
from draftlight.checkpoint.footprint import Footprint
from draftlight.models.hub.names import quantisation, short_name
from draftlight.models.library.missing_mmproj import MissingMmproj
from draftlight.runners.llama_cpp.choice import offer
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.select import auto_runner
from draftlight.system.sizes import format_size

FAST = "A tuned runner runs it."
SLOW = "It runs on the transformers runner"


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    name: str
    """What `draftlight.load` takes."""
    label: Literal["fast", "slow", "drafter", "unsupported", "incomplete"]
    reason: str
    origin: str
    """`Hugging Face`, another tool's name, or `folder`."""
    size: int = 0
    """Bytes on disk, once it is whole."""
    missing: int = 0
    """Bytes that are still to be downloaded."""
    format: str = ""
    """Such as `GGUF Q4_K_M` or `safetensors BF16`."""
    path: Path | None = None
    footprint: Footprint | None = None
    for_chat: bool = True
    """It has a chat template, as far as that is known."""
    removable: bool = False
    """Draftlight downloaded it."""
    drafter: str | None = None
    """The kind of a trained drafter, such as `MTP`, `assistant` or `DFlash`."""
    drafters: tuple["ModelInfo", ...] = ()
    """Those that come with a target: its built-in one, and what a look-up saw beside it on the hub."""
    on_llama_cpp: bool = False
    """On this machine, `auto` gives it to the llama.cpp runner."""
    sees: bool = False
    """It takes pictures as it is, or after its own download."""
    cannot_see: str = ""
    """Why it does not, if that is known."""
    mmproj: MissingMmproj | None = None
    """The file with which it would see, if that can be downloaded."""
    mmproj_path: Path | None = None
    mmproj_size: int = 0
    """Of the one that is here. They are not part of `size`, since a model's quantisations share that file."""

    @property
    def badge(self) -> str:
        """What the lists show for the label."""
        return "llama.cpp" if self.on_llama_cpp else self.label

    @property
    def sight(self) -> str:
        """A few words for a list. Empty for a model that does not see."""
        if self.sees:
            return "sees pictures" + f" (mmproj, {format_size(self.mmproj_size)})" * bool(self.mmproj_size)
        if self.mmproj:
            return f"can see pictures with {format_size(self.mmproj.size) if self.mmproj.size else 'one file'} more"
        return ""

    @property
    def title(self) -> str:
        return short_name(self.name)

    @property
    def ready(self) -> bool:
        """It is whole, and a runner can run it as a model of its own."""
        return self.path is not None and self.is_target

    @property
    def at_hand(self) -> bool:
        """It is `ready`, or a trained drafter that needs no download."""
        return self.ready or self.name == BUILT_IN or (self.path is not None and self.label == "drafter")

    @property
    def is_target(self) -> bool:
        """It can write replies, now or after its download."""
        return self.label in ("fast", "slow")


def labelled(name: str, footprint: Footprint, origin: str, lack: str = "no tuned runner supports it.") -> ModelInfo:
    """A target, by the runner that it gets on this machine. `lack` is why no tuned runner runs it, if none does."""
    model = ModelInfo(name=name, label="fast", reason=FAST, origin=origin, footprint=footprint)
    if not footprint.tuned:
        model = replace(model, label="slow", reason=f"{SLOW}: {lack}{offer() if footprint.is_gguf else ''}")
    if (choice := auto_runner(footprint)).runner == LLAMA_CPP:
        why = choice.reason[0].lower() + choice.reason[1:] if footprint.tuned else lack
        return replace(model, reason=f"It runs on the llama.cpp runner: {why}", on_llama_cpp=True)
    return model


def drafter_info(name: str, kind: str, origin: str, footprint: Footprint | None) -> ModelInfo:
    reason = f"It is a trained drafter ({kind}): it guesses for the model that it was made for, and writes no replies."
    return ModelInfo(name=name, label="drafter", reason=reason, origin=origin, footprint=footprint, drafter=kind)


def built_in_info(kind: str, footprint: Footprint | None) -> ModelInfo:
    return drafter_info(BUILT_IN, kind, "its target", footprint)


def gguf_format(name: str, otherwise: str = "") -> str:
    """From a file's name or its tag."""
    return f"GGUF {quantisation(name) or otherwise}".strip()


def sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:]}."
