"""A model on disk, whatever its file format."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from draftlight.checkpoint.description import Description, Model
from draftlight.checkpoint.families import describe, max_context, published_sampling
from draftlight.checkpoint.file_layout import FileLayout
from draftlight.checkpoint.stamps import Stamp, require_unchanged
from draftlight.checkpoint.tensors import FileTensor, Tensor, fingerprint, is_readable
from draftlight.checkpoint.tower import Tower
from draftlight.checkpoint.unsupported_files import DRAFTER
from draftlight.system.errors import DraftlightError, UnsupportedError
from draftlight.system.quiet import quiet
from draftlight.trace.events import Notice

READER, SOUND_READER, OWN_DRAFTER = "its image or sound reader", "its sound reader", "its own drafter"


class UnusableError(DraftlightError):
    """The files are sound, but no runner can run them."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} cannot be used: {reason}.")
        self.reason = reason


class IsDrafterError(UnusableError):
    """A trained drafter was opened as a model of its own."""

    def __init__(self, name: str, reason: str = DRAFTER) -> None:
        super().__init__(name, reason)


def unusable(name: str, reason: str) -> UnusableError:
    return (IsDrafterError if reason == DRAFTER else UnusableError)(name, reason)


def why_unreadable(tensors: Iterable[Tensor]) -> str | None:
    kind = min((kind for kind in {tensor.kind for tensor in tensors} if not is_readable(kind)), default=None)
    remedy = "Get another version, such as Q4_K_M or Q8_0"
    return kind and f"it stores weights as {kind}, which Draftlight cannot unpack. {remedy}"


def unused_tensors(names: Iterable[str]) -> tuple[str, ...]:
    """For `Checkpoint.unused`."""
    if not (found := sorted(name[:80] for name in names)):
        return ()
    return (f"the tensor {found[0]}" + f" and {len(found) - 1:,} more" * (len(found) > 1),)


@dataclass(frozen=True)
class ChatDefaults:
    """What a model's maker put around every chat, outside the template."""

    system: str = ""
    """For a chat that does not begin with a system message."""
    messages: tuple[Mapping[str, str], ...] = ()
    """Examples, each with a role and a content, that come before the chat's own turns."""
    stop: tuple[str, ...] = ()


class Checkpoint(ABC):
    """Opening one reads only headers, and refuses a missing or misshapen tensor of a model that has a description."""

    is_gguf: bool
    path: Path
    """The folder, or the first GGUF file."""
    files: Sequence[Path] = ()
    """Those that hold the weights."""
    stamps: Sequence[Stamp] = ()
    """Of those files, as they were when their headers were read."""
    sampling_defaults: Mapping[str, float]
    """The advice that its files carry, by the names of `Settings`."""
    suppressed_ids: frozenset[int] = frozenset()
    """Tokens that the maker would never have it write."""
    has_template: bool
    """It has a chat template, so it was made for chat."""
    chat_defaults = ChatDefaults()
    unused: tuple[str, ...] = ()
    """The parts that Draftlight leaves out, each in a few words, such as `READER`."""
    mtp_tensors: Mapping[str, FileTensor] = {}
    """Of the layers that predict further ahead, by their names in the file. They are not among `tensors`."""
    layout: FileLayout | None = None
    """Of a GGUF file."""
    needs_llama_cpp: str | None = None
    """Why only llama.cpp can run this file, if so."""
    tower: Tower | None = None
    """For every runner but llama.cpp, which reads the `mmproj` file itself."""
    mmproj: Path | None = None
    """The file with a GGUF model's vision tower."""
    no_tower = "it has no vision tower"
    """Why it has no `tower`."""

    def __init__(self, name: str, config_values: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        """`name` is as the user gave it, `config_values` what `config.json` holds or would hold."""
        self.name, self.config_values, self.tensors = name, config_values, tensors
        self.max_context = max_context(config_values)
        with contextlib.suppress(UnsupportedError):
            self._check_tensors()

    @cached_property
    def description(self) -> Description:
        """Raises `UnsupportedError`, with the reason, for a model that the tuned runners cannot express."""
        if self.needs_llama_cpp:
            raise UnsupportedError(f"The tuned runners cannot run {self.name}: {self.needs_llama_cpp}.")
        return describe(self.name, self.config_values, self.tensors)

    def sampling(self, thinking: bool) -> dict[str, float]:
        """The advice of its files, or else that which the maker has published for the family's chat models."""
        published = published_sampling(self.config_values) if self.has_template else {}
        return dict(self.sampling_defaults or published.get(thinking, {}))

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.notices_but()

    def notices_but(self, *used: str) -> tuple[Notice, ...]:
        """For when some of the `unused` parts are used after all."""
        parts = "; ".join(part for part in dict.fromkeys(self.unused) if part not in used)
        return (Notice("model", f"These parts of the model are not used: {parts}."),) if parts else ()

    def model(self) -> Model:
        digest = fingerprint(self.files, self.config_values) if self.files else ""
        require_unchanged(self.stamps)  # Or the digest would name the packed weights of another file.
        return Model(self.name, self.description, self.tensors, digest)

    def _check_tensors(self) -> None:
        needed = self.description.parameters()
        for wanted in needed:
            if wanted.name not in self.tensors:
                raise DraftlightError(f"{self.name} is incomplete: it has no tensor {wanted.name}. Download it again.")
            if (shape := self.tensors[wanted.name].shape) != wanted.shape:
                raise DraftlightError(
                    f"{self.name} contradicts itself: {wanted.name} has the shape {shape}, where its description "
                    f"needs {wanted.shape}. Download it again."
                )
        if reason := why_unreadable(self.tensors[one.name] for one in needed):
            raise UnusableError(self.name, reason)
        # A tied head may be stored too, and old checkpoints hold their rotary frequencies.
        spare = self.tensors.keys() - {wanted.name for wanted in needed} - {"lm_head.weight"}
        # Gemma 4's files hold keys and values for the layers that read another's, too.
        readers = (one for one in self.description.attentions if one.source)
        own = tuple(one.output.name.replace("o_proj.weight", part) for one in readers for part in ("k_", "v_"))
        self.unused += unused_tensors(name for name in spare if "rotary_emb." not in name and not name.startswith(own))

    def tokenizer(self) -> Any:
        """The transformers tokenizer, with the chat template if there is one."""
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            with quiet():
                return self._read_tokenizer()
        except Exception as error:  # The tokenizers library raises bare `Exception`.
            raise DraftlightError(f"Cannot read the tokenizer of {self.name}: {error}") from error

    @abstractmethod
    def _read_tokenizer(self) -> Any: ...

    @abstractmethod
    def end_ids(self) -> frozenset[int]:
        """Every token that ends a reply, from generation config, config and tokenizer."""

    @abstractmethod
    def config(self) -> Any:
        """The transformers config, a new one each time. This imports torch."""

    @abstractmethod
    def vocabulary(self) -> Sequence[str | None]:
        """The ordinary tokens by id. Special, added and unused ones are None."""
