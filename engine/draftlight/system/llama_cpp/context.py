"""A model's context in the library: its passes, their outputs and its cache. Only a child process imports this."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.system.llama_cpp.binding import failure, llama

Floats = NDArray[np.float32]
State = Floats | int
"""A token's hidden state, or its row in the target's buffer on the device. A batch takes only one of the two."""
_BYTES = ctypes.POINTER(ctypes.c_uint8)
_Memory: Any = ctypes.c_char * 2**40  # Any length that suffices. ctypes is slow to make a type for each.


def floats_at(pointer: Any, rows: int, width: int) -> Floats:
    """The library's own memory, valid until that context's next pass."""
    return np.ndarray((rows, width), np.float32, _Memory.from_address(ctypes.addressof(pointer.contents)))


def as_pointer(values: Floats) -> Any:
    return ctypes.pointer(ctypes.c_float.from_buffer(values.data))


class Context:
    def __init__(self, model: Any, name: str, **values: Any) -> None:
        """`values` are fields of `llama_context_params`."""
        params, self.values = llama.llama_context_default_params(), values
        for field, value in ({"n_seq_max": 1, "no_perf": True} | values).items():
            setattr(params, field, value)
        self.model, self.name, self.handle = model, name, llama.llama_init_from_model(model, params)
        if not self.handle:
            raise failure(f"start {name}")
        self.memory, self._batch = llama.llama_get_memory(self.handle), llama.llama_batch_ext_init(self.handle)
        self.vocab_size: int = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.hidden_size: int = llama.llama_model_n_embd_out(model)
        self.chunk: int = llama.llama_n_batch(self.handle)
        self._position = (llama.llama_pos * 4)()  # M-RoPE has four.

    def decode(self, tokens: Sequence[int], start: int, outputs: int, states: Sequence[State] = ()) -> None:
        """The last so many tokens get `outputs`. A drafter that steps takes a hidden state beside each token."""
        llama.llama_batch_ext_clear(batch := self._batch)
        for index, token in enumerate(tokens):
            llama.llama_batch_ext_add_token(batch, 0, token)
            self._place(index, start + index, index >= len(tokens) - outputs)
        self._decode_beside(states)

    def decode_rows(
        self, rows: Floats, positions: NDArray[np.int32], both_ways: bool = False, states: Sequence[State] = ()
    ) -> None:
        """A picture's, in place of tokens. `positions` is [rows, 4]."""
        llama.llama_batch_ext_clear(batch := self._batch)
        for index, (row, position) in enumerate(zip(rows, positions.tolist(), strict=True)):
            llama.llama_batch_ext_add_embd(batch, 0, _embedding(row))
            llama.llama_batch_ext_set_pos(batch, index, (llama.llama_pos * 4)(*position))
        llama.llama_set_causal_attn(self.handle, not both_ways)
        try:
            self._decode_beside(states)
        finally:
            llama.llama_set_causal_attn(self.handle, True)

    def inject(self, states: Sequence[State], start: int) -> None:
        """A block drafter makes its keys and values from the target's hidden states alone."""
        self._add_states(states, start, output=False)
        self._process(llama.LLAMA_PROCESS_TYPE_DECODE)

    def encode(self, states: Sequence[State]) -> Floats:
        """Joins the outputs of several of the target's layers to one hidden state for each token."""
        self._add_states(states, llama.llama_memory_seq_pos_max(self.memory, 0) + 1, output=True)
        self._process(llama.LLAMA_PROCESS_TYPE_ENCODE)
        return self.hidden(len(states)).copy()

    def logits(self, rows: int) -> Floats:
        return floats_at(llama.llama_get_logits(self.handle), rows, self.vocab_size)

    def hidden(self, rows: int) -> Floats:
        return floats_at(llama.llama_get_embeddings_nextn(self.handle), rows, self.hidden_size)

    def cut(self, position: int) -> bool:
        return bool(llama.llama_memory_seq_rm(self.memory, 0, position, -1))

    def state_size(self, flags: int = 0) -> int:
        return int(llama.llama_state_seq_get_size_ext(self.handle, 0, flags))

    def save(self, flags: int = 0) -> NDArray[np.uint8]:
        out = np.empty(self.state_size(flags), np.uint8)
        if not llama.llama_state_seq_get_data_ext(self.handle, out.ctypes.data_as(_BYTES), len(out), 0, flags):
            raise failure(f"copy the state of {self.name}")
        return out

    def restore(self, saved: NDArray[np.uint8], flags: int = 0) -> None:
        if not llama.llama_state_seq_set_data_ext(self.handle, saved.ctypes.data_as(_BYTES), len(saved), 0, flags):
            raise failure(f"restore the state of {self.name}")

    def close(self) -> None:
        llama.llama_batch_ext_free(self._batch)
        llama.llama_free(self.handle)

    def _decode_beside(self, states: Sequence[State]) -> None:
        for index, state in enumerate(states):
            if isinstance(state, int):
                llama.llama_batch_ext_set_embd_state_row(self._batch, index, state)
            elif self.values.get("ctx_type") == llama.LLAMA_CONTEXT_TYPE_MTP:
                llama.llama_batch_ext_set_embd_state(self._batch, index, _embedding(state))
            else:
                llama.llama_batch_ext_set_embd_token(self._batch, index, _embedding(state))
        self._process(llama.LLAMA_PROCESS_TYPE_DECODE)

    def _add_states(self, states: Sequence[State], start: int, output: bool) -> None:
        llama.llama_batch_ext_clear(batch := self._batch)
        for index, state in enumerate(states):
            if isinstance(state, int):
                llama.llama_batch_ext_add_embd_row(batch, 0, state)
            else:
                llama.llama_batch_ext_add_embd(batch, 0, _embedding(state))
            self._place(index, start + index, output)

    def _place(self, index: int, position: int, output: bool) -> None:
        self._position[:3] = position, position, position
        llama.llama_batch_ext_set_pos(self._batch, index, self._position)
        if output:
            llama.llama_batch_ext_set_output_logits(self._batch, index, True)

    def _process(self, kind: int) -> None:
        if llama.llama_process(self.handle, kind, self._batch):
            raise failure(f"run {self.name}")


def _embedding(state: Floats) -> Any:
    return llama.llama_embd(as_pointer(state), 1, len(state))
