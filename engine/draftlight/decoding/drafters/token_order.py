"""Orders a vocabulary by how likely a chat is to need each token, without a model.

Tokenizers give the common tokens of a language low ids, but put one language after another. So each writing system
(script) has an order of its own, and those of the chat take turns.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from draftlight.runners.sampling import Floats, Ids

_ALWAYS, _LATIN, _SIGNS = range(3)
"""The first three scripts. Single bytes and parts of characters can stand in any language."""
_LEAST_WEIGHTS = (2.0**20, 1.0, 1 / 64)
_ABSENT, _STRAY, _WRITTEN = 2.0**-20, 1 / 8, 2.0
"""How many of a script's tokens come for each Latin one."""
_STRAY_TOKENS, _RECENT_TOKENS = 5, 512
"""With no more than so many tokens among the last so many, the chat is not written in a script."""
_WORD = re.compile(rb"( [a-z]+)| ?[A-Z]?[a-z]+")
_WORD_FAVOUR, _PART_FAVOUR = 4.0, 1.5
"""Tokenizers learn from much code and markup, so a chat needs a word as often as other tokens of a far lower id."""


class TokenOrder:
    def __init__(self, pieces: Sequence[bytes], control: Iterable[int]) -> None:
        """`pieces` has the bytes of every token, and none for a row that only pads the head."""
        numbers = {"always": _ALWAYS, "LATIN": _LATIN, "signs": _SIGNS}
        self._scripts: Ids = np.array([numbers.setdefault(_script(piece), len(numbers)) for piece in pieces])
        self._count = len(numbers)
        self._ranks = np.empty(len(self._scripts), np.float32)
        """Among the tokens of the same script, from 1. A control token has 0."""
        likeliest = np.argsort(np.arange(len(pieces)) / np.array(list(map(_favour, pieces))), kind="stable")
        scripts = self._scripts[likeliest]
        for script in range(self._count):
            own = likeliest[scripts == script]
            self._ranks[own] = np.arange(1, len(own) + 1)
        self._ranks[[token for token in control if token < len(self._ranks)]] = 0

    def __len__(self) -> int:
        return len(self._scripts)

    def weights(self, text: Sequence[int]) -> Floats:
        """Of each script, in a chat that ends with this text."""
        words = [token for token in text[-_RECENT_TOKENS:] if token >= 0]  # The others are rows of pictures.
        counts = np.bincount(self._scripts[words], minlength=self._count)
        weights = np.select([counts > _STRAY_TOKENS, counts > 0], [_WRITTEN, _STRAY], _ABSENT).astype(np.float32)
        weights[: len(_LEAST_WEIGHTS)] = _LEAST_WEIGHTS
        return weights

    def keys(self, weights: Floats) -> NDArray[np.float32]:
        """One for each token. The lower, the likelier."""
        return self._ranks / weights[self._scripts]


def _favour(piece: bytes) -> float:
    """A whole word in small letters gets most, and a name or a part of a word some."""
    word = _WORD.fullmatch(piece)
    return 1.0 if word is None else _WORD_FAVOUR if word[1] else _PART_FAVOUR


def _script(piece: bytes) -> str:
    if len(piece) <= 1 or piece.isascii():
        return ("padding", "always", "LATIN")[min(len(piece), 2)]
    if "\ufffd" in (text := piece.decode(errors="replace")):
        return "always"
    scripts = set(map(_script_of_character, text))
    return min(scripts - {"LATIN", "signs"}, default="LATIN" if "LATIN" in scripts else "signs")


@cache
def _script_of_character(character: str) -> str:
    """The name of a letter or a vowel mark begins with that of its script."""
    return unicodedata.name(character, "?").split()[0] if unicodedata.category(character)[0] in "LM" else "signs"
