"""Trained drafters in llama.cpp's library. Only the runner's child process imports this.

A drafter has a context of its own, whose cache it fills from the target's hidden states. It does that late: before a
guess, or before the target's next pass overwrites them. So it never reads a rejected token, and while it rests it
reads several tokens at once.

All read a picture through the target's hidden states. An MTP layer also gets its rows, at the target's positions. The
kinds that tap layers know only plain positions, and count slots.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from draftlight.checkpoint.drafters.library import LibraryDrafter
from draftlight.runners.llama_cpp.hidden_states import FINAL, HiddenStates
from draftlight.runners.llama_cpp.pictures import Pictures
from draftlight.runners.protocol import shared_prefix
from draftlight.system.llama_cpp.binding import llama
from draftlight.system.llama_cpp.context import Context, Floats, State

_BACKLOG = 16
"""A drafter that rests may be so many tokens behind. Its first guess afterwards pays for them."""


class Guessed(NamedTuple):
    logits: Floats
    confidence: float | None = None
    """If the drafter has a head for it."""


class Guest(ABC):
    """`text` is the target's own list of the tokens in its cache, and `pictures` are those among them."""

    def __init__(
        self, model: LibraryDrafter, context: Context, target: Context, text: list[int], pictures: Pictures
    ) -> None:
        self.model, self.context, self._text, self._pictures = model, context, text, pictures
        layers, last = model.layers or (FINAL,), llama.llama_model_n_layer(target.model)
        layers = layers if model.block else tuple(FINAL if layer == last else layer for layer in layers)
        self.states = HiddenStates(target, context, layers, only_outputs=model.shares_cache)
        self._read: list[int] = []
        """The tokens that it has read with the target's hidden states. One that steps may be a token ahead."""
        self._path: list[int] = []
        self._after = -1
        """Its last guess followed so many of the target's tokens and then the path. -1 once the target has moved."""

    def can_guess(self, length: int) -> bool:
        """After so many of the target's tokens, though the target may still hold rejected ones."""
        if length == len(self._text):
            return bool(self.model.block) or not length or length - 1 in self.states
        return length - 1 in self.states and not self.model.shares_cache

    def can_follow(self, token: int) -> bool:
        """If the target reads on with this token. Otherwise that has to give its last hidden state again."""
        length = len(self._text)
        return self.can_guess(length) or self.model.shares_cache or self._read[length:] == [token]

    @abstractmethod
    def guess(self, length: int, path: list[int], depth: int) -> Guessed:
        """After so many of the target's tokens and the path. The round asks for at most `depth` guesses in a row."""

    def before_pass(self, token: int) -> None:
        """The target is about to read on with this token."""
        length = len(self._text)
        self._drop_guesses(length, token)
        if length - len(self._read) >= _BACKLOG or not self.states.can_keep:
            self._catch_up(length, () if self.model.block else [token])  # Its hidden state is at hand now.
        unread = length if self.model.shares_cache else min(len(self._read), length)
        self.states.keep(range(unread if self.model.block else unread - 1, length))

    def cut(self, length: int) -> None:
        """Before the target does."""
        self._drop_guesses(length)
        self.states.cut(length)
        is_row = min(self._read[length : length + 1], default=0) < 0  # A picture's first cannot stay without the rest.
        self._shorten(length if self.model.block or is_row else length + 1)

    def settle(self, length: int) -> None:
        """Have just so many tokens read."""
        self._drop_guesses(length)
        self._shorten(length)
        self._catch_up(length)

    def resume(self) -> None:
        """Its context has been restored with the target's."""
        self._read, self._after = self._text[:], -1
        self.states.cut(0)

    def close(self) -> None:
        self.states.close()
        self.context.close()

    @abstractmethod
    def _fill(self, tokens: list[int], start: int) -> None: ...

    @abstractmethod
    def _trim(self) -> None:
        """Leave in its cache only what it has `_read`."""

    def _catch_up(self, length: int, ahead: Sequence[int] = ()) -> None:
        unread = [*self._text[len(self._read) : length], *(ahead if len(self._read) <= length else ())]
        for done in range(0, len(unread), self.context.chunk):
            tokens = unread[done : done + self.context.chunk]
            self._fill(tokens, len(self._read))
            self._read += tokens

    def _drop_guesses(self, length: int, token: int | None = None) -> None:
        """The last token that it has read must agree with the target's, of which so many stay, and then `token`."""
        last = len(self._read) - 1
        theirs = self._text[last] if 0 <= last < min(length, len(self._text)) else token
        if (wrong := last >= 0 and theirs not in (None, self._read[last])) or self._after >= 0:
            del self._read[last + 1 - wrong :]
            self._after = -1
            self._trim()

    def _shorten(self, length: int) -> None:
        if length < len(self._read):
            del self._read[length:]
            self._trim()


class Stepping(Guest):
    """Guesses a token a pass, from a token beside the hidden state before it: first the target's, then its own."""

    def __init__(
        self, model: LibraryDrafter, context: Context, target: Context, text: list[int], pictures: Pictures
    ) -> None:
        super().__init__(model, context, target, text, pictures)
        llama.llama_set_embeddings_nextn(context.handle, True, True)
        self._own: list[Floats] = []
        """Its hidden state after each token of the path."""
        self._shift = 1 if model.layers else 0
        """EAGLE-3 puts a token at the position of its hidden state, so the text's first token has no place."""

    def guess(self, length: int, path: list[int], depth: int) -> Guessed:
        done = min(shared_prefix(self._path, path), len(path) - 1) if length == self._after else 0
        start, shares_cache = self._position(length), self.model.shares_cache
        if shares_cache and not length:  # It would attend to nothing, on which the library aborts.
            return Guessed(np.zeros(self.context.vocab_size, np.float32))
        if not done:
            self.settle(length)
            self._read.append(path[0])
        elif done < len(self._path) and not shares_cache:
            self.context.cut(start + done)
        self._after, self._path, self._own[done:] = length, path, []
        for step in range(done, len(path)):
            states = self._own[-1:] or self._states_before(range(length, length + 1))
            self.context.decode([path[step]], start if shares_cache else start + step, 1, states)
            self._own.append(self.context.hidden(1)[0].copy())
        return Guessed(self.context.logits(1)[0])

    def _fill(self, tokens: list[int], start: int) -> None:
        first = max(start, self._shift)
        if self.model.shares_cache or first >= start + len(tokens):
            return
        pairs = zip(tokens[first - start :], self._states_before(range(first, start + len(tokens))), strict=True)
        for (are_rows, _), run in groupby(pairs, lambda pair: (pair[0] < 0, type(pair[1]))):
            ids, states = zip(*run, strict=True)
            if are_rows and not self.model.layers:
                self.context.decode_rows(*self._pictures.rows(first, len(ids)), states=states)
            else:
                ids = (self._pictures.at(first).placeholder,) * len(ids) if are_rows else ids
                self.context.decode(ids, self._position(first), 0, states)
            first += len(ids)

    def _position(self, slot: int) -> int:
        return max(slot - self._shift, 0) if self.model.layers else self._pictures.position(slot)

    def _states_before(self, positions: range) -> Sequence[State]:
        states = [self.states[position - 1] for position in positions if position]
        states = list(self.context.encode(states)) if states and self.model.layers else states
        return states if positions.start else [np.zeros(self.context.hidden_size, np.float32), *states]

    def _trim(self) -> None:
        if not self.model.shares_cache:
            self.context.cut(self._position(len(self._read)))


class Filling(Guest):
    """Guesses a block in one pass, over the text's last token and masks."""

    def __init__(
        self, model: LibraryDrafter, context: Context, target: Context, text: list[int], pictures: Pictures
    ) -> None:
        super().__init__(model, context, target, text, pictures)
        llama.llama_set_embeddings_nextn(context.handle, True, not model.candidates)
        llama.llama_set_causal_attn(context.handle, model.causal)
        self._size = 0

    def guess(self, length: int, path: list[int], depth: int) -> Guessed:
        model, context = self.model, self.context
        assert model.block
        size = min(max(depth, len(path)) + model.first_guess, model.block.size)
        if (length, path[:1], size) != (self._after, self._path[:1], self._size):
            self.settle(length)
            self._after, self._path, self._size = length, path, size
            context.decode([path[0], *[model.block.mask_token] * (size - 1)], length, 0 if model.candidates else size)
        row = len(path) - 1 + model.first_guess
        if model.candidates:
            return Guessed(self._from_lattice(context.hidden(size), row, path[-1]))
        logits = context.logits(size)[row]
        logits = logits * np.float32(model.logit_scale) if model.logit_scale != 1 else logits
        logits = np.tanh(logits / model.logit_cap) * model.logit_cap if model.logit_cap else logits
        return Guessed(logits, float(context.hidden(size)[row, 0]) if model.has_confidence else None)

    def _from_lattice(self, lattice: Floats, row: int, before: int) -> Floats:
        """A row has the ids of a place's candidates, and then their scores after each candidate of the place before."""
        count = self.model.candidates
        scores = lattice[row, count : count + count * count].reshape(count, count)
        (known,) = np.nonzero(lattice[row - 1, :count] == before)  # Lookup may have guessed another token.
        logits = np.full(self.context.vocab_size, -np.inf, np.float32)
        logits[lattice[row, :count].astype(np.int64)] = scores[known[0]] if len(known) else scores.mean(0)
        return logits

    def _fill(self, tokens: list[int], start: int) -> None:
        for states in _batches([self.states[position] for position in range(start, start + len(tokens))]):
            self.context.inject(states, start)
            start += len(states)

    def _trim(self) -> None:
        self.context.cut(len(self._read))


def _batches(states: Sequence[State]) -> list[list[State]]:
    return [list(run) for _, run in groupby(states, type)]
