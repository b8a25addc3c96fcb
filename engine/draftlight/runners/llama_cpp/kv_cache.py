"""A target's cache in llama.cpp, which its trained drafter's follows. Only the runner's child process imports this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from draftlight.runners.llama_cpp.drafters import Guest
from draftlight.runners.llama_cpp.pictures import Pictures, Placed
from draftlight.system.llama_cpp.binding import llama
from draftlight.system.llama_cpp.context import Context

_PARTIAL = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class KvCache:
    def __init__(self, context: Context, chunk: int) -> None:
        """The context may take longer passes than `chunk`, for pictures."""
        self.context, self.chunk, self.pictures = context, min(chunk, context.chunk), Pictures()
        self.tokens: list[int] = []
        """Always this one list, which the guest reads."""
        self.guest: Guest | None = None
        self.undo: int = llama.llama_n_rs_seq(context.handle)
        self._window: int = llama.llama_model_n_swa(context.model)
        for position in range(2):  # Also the first passes, on which a bad file or a bad build would abort.
            self.run([0], position, 1)
        self.recurrent = bool(self.undo) or not self.cut(1)

    @property
    def window(self) -> int:
        """A guest may need the last token to be read again."""
        return self._window and self._window + bool(self.guest)

    def next_pass(self, tokens: Sequence[int], start: int) -> int:
        return self.pictures.next_pass(tokens, start, self.chunk)

    def whole(self, length: int) -> int:
        return self.pictures.whole(length, len(self.tokens))

    def run(self, tokens: Sequence[int], start: int, last: int) -> None:
        if (guest := self.guest) and not guest.can_follow(tokens[0]):
            self.repeat_last()
        span = self.pictures.place(start) if tokens[0] < 0 else None
        if guest:
            guest.before_pass(tokens[0])
        if span:
            self.context.decode_rows(*self.pictures.rows(start, len(tokens)), span.both_ways)
        else:
            self.context.decode(tokens, self.pictures.position(start), last)
        llama.llama_synchronize(self.context.handle)  # Else progress and Stop would run ahead of a GPU.
        self.tokens += tokens
        if guest:
            guest.states.passed(start, len(tokens), last)
            if span:  # Its rows are at hand only now.
                guest.settle(len(self.tokens))

    def repeat_last(self) -> None:
        """For its hidden state, which is gone after an edit. A recurrent model's comes back with its snapshot."""
        assert self.guest
        if (token := self.tokens[-1]) < 0:  # A whole picture is too much to read for one guess.
            self.guest.states.assume(len(self.tokens) - 1)
            return
        assert not self.recurrent
        self.cut(len(self.tokens) - 1)
        self.run([token], len(self.tokens), int(self.guest.model.shares_cache))

    def first_position(self) -> int:
        """As a slot, and after pinned pictures a later one than is true, which errs on the safe side."""
        first, length = int(llama.llama_memory_seq_pos_min(self.context.memory, 0)), len(self.tokens)
        return first and first + max(length - self.pictures.position(length), 0)

    def cut(self, length: int) -> bool:
        if not self.context.cut(self.pictures.position(length)):
            return False
        if self.guest:
            self.guest.cut(length)
        del self.tokens[length:]
        self.pictures.cut(length)
        return True

    def size(self) -> int:
        """About the bytes that `save(whole=True)` would give."""
        return sum(context.state_size() for context in self._contexts()) + 8 * len(self.tokens)

    def save(self, whole: bool = False) -> list[Any]:
        """Buffers. Unless `whole`, they have only what sliding and recurrent layers forget."""
        length, hidden = len(self.tokens), np.empty(0, np.float32)
        if guest := self.guest:
            guest.settle(length)
            hidden = guest.states.copy(length - 1) if not guest.model.block and length - 1 in guest.states else hidden
        if whole:
            numbers = [length, *self.tokens, *(number for span in self.pictures.placed for number in span)]
            return [np.array(numbers, np.int64), hidden, *(context.save() for context in self._contexts())]
        return [np.array([length], np.int64), hidden, self.context.save(_PARTIAL)]

    def restore(self, saved: list[Any], whole: bool = False) -> None:
        length, *numbers = np.frombuffer(saved[0], np.int64).tolist()
        hidden = np.frombuffer(saved[1], np.float32).copy()
        states, guest = [np.frombuffer(state, np.uint8) for state in saved[2:]], self.guest
        if whole:
            self.cut(0)
            for context, state in zip(self._contexts(), states, strict=True):
                context.restore(state)
            self.tokens[:], spans = numbers[:length], np.reshape(numbers[length:], (-1, len(Placed._fields)))
            self.pictures.placed = list(map(Placed._make, spans.tolist()))
            if guest:
                guest.resume()
        else:
            if guest:
                guest.settle(length)
            self.context.restore(states[0], _PARTIAL)
            self.cut(length)
        if guest and len(hidden):
            guest.states.kept[len(self.tokens) - 1] = hidden

    def _contexts(self) -> list[Context]:
        return [self.context, *([self.guest.context] if self.guest and not self.guest.model.shares_cache else [])]
