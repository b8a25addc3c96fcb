"""What the checkpoints of both file formats have in common."""

import contextlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from draftlight.checkpoint.architecture import max_context, read_architecture
from draftlight.checkpoint.protocol import Architecture, Weight
from draftlight.system.errors import DraftlightError, UnsupportedError


class StoredModel:
    """A config with its weights. The constructor refuses a missing or misshapen tensor of the Llama family."""

    def __init__(self, name: str, config_values: Mapping[str, Any], weights: Mapping[str, Weight]) -> None:
        self.name, self.config_values, self._weights = name, config_values, weights
        self.max_context = max_context(config_values)
        with contextlib.suppress(UnsupportedError):
            self.architecture()

    def architecture(self) -> Architecture:
        return read_architecture(self.name, self.config_values, self._weights)

    def weight(self, name: str) -> Weight:
        if name not in self._weights:
            raise DraftlightError(f"{self.name} is incomplete: it has no tensor {name}. Download it again.")
        return self._weights[name]

    def weight_names(self) -> list[str]:
        return list(self._weights)

    def tokenizer(self) -> Any:
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            return self._read_tokenizer()
        except Exception as error:  # The tokenizers library raises bare `Exception`.
            raise DraftlightError(f"Cannot read the tokenizer of {self.name}: {error}") from error

    def _read_tokenizer(self) -> Any:
        raise NotImplementedError
