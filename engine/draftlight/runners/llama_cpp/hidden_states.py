"""The target's hidden states, as a trained drafter reads them. Only the runner's child process imports this."""

import numpy as np

from draftlight.system.llama_cpp.binding import failure, llama
from draftlight.system.llama_cpp.context import Context, Floats, State, as_pointer, floats_at

FINAL = -1
"""In place of a layer's number: the hidden state that the head reads."""


class HiddenStates:
    """By position. Those of the target's last pass lie where the library put them, and earlier ones only if kept."""

    def __init__(self, target: Context, drafter: Context, layers: tuple[int, ...], only_outputs: bool) -> None:
        """It joins the inputs of these `layers`, of all tokens or only of those with logits."""
        self._target, self._layers, self._only_outputs = target, layers, only_outputs
        self.kept: dict[int, Floats] = {}
        self._last_pass = range(0)
        self._rows: Floats | None = None
        self._extract(True)
        own, theirs = drafter.handle, target.handle
        if layers == (FINAL,):
            self.on_device = not only_outputs and llama.llama_set_embeddings_nextn_dev(theirs, True)
            self.on_device = self.on_device and llama.llama_set_ctx_state_src(own, theirs)
        else:  # The device's buffer has the layers in ascending order.
            llama.llama_set_embeddings_layer_inp_dev(theirs, list(layers) == sorted({*layers} - {FINAL}))
            self.on_device = llama.llama_supports_embd_row(own)
        if not self.on_device:
            self._leave_device()

    @property
    def can_keep(self) -> bool:
        """The library gives no way to read the layers' inputs back from the device."""
        return not self.on_device or self._layers == (FINAL,)

    def __contains__(self, position: int) -> bool:
        return position in self._last_pass or position in self.kept

    def __getitem__(self, position: int) -> State:
        if position not in self._last_pass:
            return self.kept[position]
        return position - self._last_pass.start if self.on_device else self._on_host(position)

    def passed(self, start: int, count: int, outputs: int) -> None:
        end = start + count
        self._last_pass, self._rows = range(end - outputs if self._only_outputs else start, end), None

    def keep(self, positions: range) -> None:
        """Before the target's next pass overwrites them. All others are dropped."""
        self.kept = {at: self.copy(at) for at in positions if at in self}
        self._last_pass = range(0)

    def assume(self, position: int) -> None:
        """Zeros stand in for a state that is gone."""
        width = llama.llama_model_n_embd(self._target.model)
        sizes = (self._target.hidden_size if layer == FINAL else width for layer in self._layers)
        self.kept[position] = np.zeros(sum(sizes), np.float32)

    def copy(self, position: int) -> Floats:
        return self._on_host(position).copy() if position in self._last_pass else self.kept[position]

    def cut(self, length: int) -> None:
        if length < self._last_pass.stop:
            self._last_pass = range(self._last_pass.start, length)
        self.kept = {at: row for at, row in self.kept.items() if at < length}

    def close(self) -> None:
        self._leave_device()
        self._extract(False)

    def _on_host(self, position: int) -> Floats:
        target, index, count = self._target, position - self._last_pass.start, len(self._last_pass)
        if self.on_device:
            row = np.empty(target.hidden_size, np.float32)
            if not llama.llama_get_embeddings_nextn_rows(target.handle, index, 1, as_pointer(row)):
                raise failure(f"read a hidden state of {target.name}")
            return row
        if self._rows is None:
            parts = [self._layer_inputs(layer, count) for layer in self._layers]
            self._rows = np.hstack(parts) if parts[1:] else parts[0]
        found: Floats = self._rows[index]
        return found

    def _layer_inputs(self, layer: int, count: int) -> Floats:
        if layer == FINAL:
            return self._target.hidden(count)
        pointer = llama.llama_get_embeddings_layer_inp(self._target.handle, layer)
        return floats_at(pointer, count, llama.llama_model_n_embd(self._target.model))

    def _extract(self, on: bool) -> None:
        for layer in self._layers:
            if layer == FINAL:
                llama.llama_set_embeddings_nextn(self._target.handle, on, self._only_outputs)
            else:
                llama.llama_set_embeddings_layer_inp(self._target.handle, layer, on)

    def _leave_device(self) -> None:
        llama.llama_set_embeddings_nextn_dev(self._target.handle, False)
        llama.llama_set_embeddings_layer_inp_dev(self._target.handle, False)
