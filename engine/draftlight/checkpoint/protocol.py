"""A model on disk, as every runner reads it, whatever its file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from draftlight.system.errors import DraftlightError


class UnusableError(DraftlightError):
    """The files are sound, but no runner can run them."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} cannot be used: {reason}.")
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A model of the Llama family, which the tuned runners share."""

    layers: int
    hidden_size: int
    feed_forward_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    norm_epsilon: float
    rotary_frequencies: tuple[float, ...]
    """Radians per position for each of `head_size / 2` pairs, with any scaling applied."""
    rotary_scale: float = 1.0
    """Multiplies cosine and sine (YaRN)."""
    qkv_bias: bool = False
    qk_norm: bool = False
    tied_head: bool = False
    """There is no `lm_head.weight`: the embedding serves."""
    sliding_window: int | None = None
    """In every layer, a token sees only this many positions, its own included."""


class Weight(Protocol):
    """One tensor, read a few rows at a time so that no float copy of a model is ever held.

    Rows are in the order of transformers, in which rotary pairs are the two halves of a head.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def kind(self) -> str:
        """How it is stored, by GGUF's names: `F32`, `F16`, `BF16`, `Q8_0`, `Q4_K` and so on."""

    def floats(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        """Rows as float32."""

    @property
    def nbytes(self) -> int:
        """Its size in the file."""

    def blocks(self, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        """Rows as they are stored: [rows, bytes a row]."""


class Checkpoint(Protocol):
    @property
    def name(self) -> str:
        """As the user gave it."""

    @property
    def path(self) -> Path:
        """The folder, or the first GGUF file."""

    @property
    def fingerprint(self) -> str:
        """Hex digits that change when the weights do."""

    @property
    def max_context(self) -> int: ...

    @property
    def end_ids(self) -> frozenset[int]:
        """Every token that ends a reply, from generation config, config and tokenizer."""

    @property
    def sampling_defaults(self) -> Mapping[str, float]:
        """The maker's advice, by the names of `Settings`."""

    @property
    def is_gguf(self) -> bool: ...

    @property
    def has_template(self) -> bool:
        """It has a chat template, so it was made for chat."""

    @property
    def files(self) -> Sequence[Path]:
        """The files that hold the weights."""

    @property
    def config_values(self) -> Mapping[str, Any]:
        """What `config.json` holds, or would hold. Unlike `config`, this imports nothing."""

    def config(self) -> Any:
        """The transformers config, a new one each time. This imports torch."""

    def tokenizer(self) -> Any:
        """The transformers tokenizer, with the chat template if there is one."""

    def vocabulary(self) -> Sequence[str | None]:
        """The ordinary tokens by id. Special, added and unused ones are None."""

    def architecture(self) -> Architecture:
        """Raises `UnsupportedError`, with the reason, for a model outside the Llama family."""

    def weight(self, name: str) -> Weight:
        """A tensor by its name in transformers, such as `model.layers.0.self_attn.q_proj.weight`."""

    def weight_names(self) -> list[str]: ...
