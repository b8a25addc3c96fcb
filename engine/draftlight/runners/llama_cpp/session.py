"""A model, its cache and its trained drafter in llama.cpp. Only the runner's child process imports this."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from draftlight.checkpoint.drafters.library import LibraryDrafter
from draftlight.checkpoint.file_layout import EXPERTS
from draftlight.runners.llama_cpp.drafters import Filling, Guessed, Stepping
from draftlight.runners.llama_cpp.history import History
from draftlight.runners.llama_cpp.kv_cache import KvCache
from draftlight.runners.llama_cpp.memory import EXPERTS_ON_CPU, ROWS
from draftlight.runners.llama_cpp.picking import Flat, Place, flatten, pick_among_few, unpack
from draftlight.runners.llama_cpp.pictures import MissingRowsError, Supplied
from draftlight.runners.protocol import MemoryPlan
from draftlight.runners.sampling import Floats, SampledToken, SamplingParams
from draftlight.runners.state import Part
from draftlight.system.errors import DraftlightError, UnsupportedError
from draftlight.system.llama_cpp.binding import devices, ggml, llama, load_model
from draftlight.system.llama_cpp.context import Context
from draftlight.system.remote import tell

_SMALL_CHUNK = 64
"""For a drafter that taps layers. The library makes room for the logits of every token of its pass."""


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Session(History):
    """It tells its parent what share of the weights it has read."""

    def __init__(
        self, name: str, files: list[Path], gpus: list[str], plan: MemoryPlan, context: int, threads: int, mtp: bool
    ) -> None:
        pattern = rf"^blk\.({'|'.join(map(str, plan.host_experts))}){EXPERTS}".encode()
        # Both lists end with a null, and the model goes on pointing to them.
        self._overrides = (_Override * 2)(_Override(pattern, ggml("ggml_backend_cpu_buffer_type", ctypes.c_void_p)))
        self._devices = (ctypes.c_void_p * (len(gpus) + 1))(*(devices()[gpu] for gpu in gpus))
        overrides = ctypes.addressof(self._overrides) if plan.host_experts else None
        lazy = llama.LLAMA_LAZY_MODE_ON if plan.table_on_disk else llama.LLAMA_LAZY_MODE_OFF
        model = self._load(
            files, name, tensor_buft_overrides=overrides, n_gpu_layers=plan.gpu_layers, lazy_mode=lazy, load_mtp=mtp
        )
        if llama.llama_model_has_encoder(model) or llama.llama_model_is_diffusion(model):
            raise UnsupportedError(f"{name} cannot be used: it does not go on from a text one token at a time.")
        self._target = Context(model, name, **_context_values(plan, context, threads))
        if not self._target.memory:
            raise UnsupportedError(f"{name} cannot be used: it keeps no cache, like the models that write no text.")
        self._own, self._outputs = KvCache(self._target, plan.chunk), 0
        self._copies: dict[int, list[Part]] = {}
        super().__init__(self._own)

    def facts(self) -> tuple[int, bool]:
        """The size of the vocabulary, and whether any layers forget."""
        return self._target.vocab_size, self._own.recurrent or bool(self._own.window)

    def supply(self, rows: list[Supplied]) -> None:
        self._own.pictures.supplied = rows

    def advance(self, shared: int, new: Sequence[int], last: int, guesses: int) -> None:
        """Only the cache knows how far it must go back, so it asks for the pictures that it will read."""
        pictures = self._own.pictures
        if pictures.placed or min(new, default=0) < 0:
            start = self.usable(shared)
            first = next((at for at, token in enumerate([*self._tokens[start:shared], *new], start) if token < 0), None)
            if first is not None and not (pictures.supplied and pictures.supplied[0].first <= first):
                raise MissingRowsError(first)
        super().advance(shared, new, last, guesses)

    def score(self, shared: int, new: Sequence[int], last: int, guesses: int, place: Place) -> list[Flat]:
        """`advance`, and sample along the chain for as long as its guesses are right. A constraint holds one place."""
        self.advance(shared, new, last, guesses)
        self._outputs, tokens, (params, position) = last, self._own.tokens, unpack(place)
        found = [self._sample(first := len(tokens) - last + 1, params, position)]
        while not params.constraint and tokens[(length := first + len(found)) - 1 : length] == [found[-1].token_id]:
            found.append(self._sample(length, params, position + len(found)))
        return list(map(flatten, found))

    def sample(self, length: int, place: Place) -> Flat:
        """The token after so many of the cached ones, from the logits of the last `score`."""
        return flatten(self._sample(length, *unpack(place)))

    def _sample(self, length: int, params: SamplingParams, position: int) -> SampledToken:
        tokens = self._own.tokens
        row, before = self.logits(self._outputs)[length - len(tokens) - 1], tokens[:length] if params.penalises else ()
        return pick_among_few(row, params, before, position, tokens[length : length + 1])

    def logits(self, last: int) -> Floats:
        """Of the last pass."""
        return self._target.logits(last)

    def size(self) -> int:
        return self._own.size()

    def copy(self, key: int, whole: bool) -> list[int]:
        """This and the next few serve `Copies`. Gives the sizes of the copy's buffers."""
        self._copies[key] = [np.frombuffer(buffer, np.uint8) for buffer in self._own.save(whole)]
        return list(map(len, self._copies[key]))

    def piece(self, key: int, buffer: int, start: int, end: int) -> Part:
        return self._copies[key][buffer][start:end]

    def make_room(self, key: int, sizes: list[int]) -> list[int]:
        self._copies[key] = [np.empty(size, np.uint8) for size in sizes]
        return sizes

    def fill(self, key: int, buffer: int, start: int, piece: Part) -> None:
        self._copies[key][buffer][start : start + len(piece)] = piece

    def keep_copies(self, keys: list[int]) -> None:
        self._copies = {key: self._copies[key] for key in keys if key in self._copies}

    def restore_snapshot(self, length: int, key: int) -> int:
        """Gives how many tokens it then holds."""
        self.restore(length, self._copies[key])
        return len(self._tokens)

    def restore_whole(self, key: int) -> None:
        self.clear()
        self._own.restore(self._copies[key], whole=True)
        self._tokens = self._own.tokens[:]

    def attach(self, drafter: LibraryDrafter, on_gpu: bool) -> None:
        self.detach()
        target, files = self._target, list(drafter.files)
        model = self._load(files, drafter.name, n_gpu_layers=-on_gpu, load_mtp=True) if files else target.model
        values = target.values | {"ctx_other": target.handle, "n_rs_seq": 0, "moe_cache_size": 0}
        if not drafter.shares_cache:  # Its own keeps every token, so that it can go back to any length.
            values |= {"swa_full": True, "type_k": llama.GGML_TYPE_F16, "type_v": llama.GGML_TYPE_F16}
        if drafter.layers:
            values |= dict.fromkeys(("n_batch", "n_ubatch"), _SMALL_CHUNK)
        else:
            values["ctx_type"] = llama.LLAMA_CONTEXT_TYPE_MTP
        kind = Filling if drafter.block else Stepping
        context = Context(model, drafter.name, **values)
        self._own.guest = guest = kind(drafter, context, target, self._own.tokens, self._own.pictures)
        for length in (2, 3):  # A file that does not fit the target would abort on these.
            self._hold_for_guess(0, [0] * length)
            guest.guess(length, [0], 1)
        self.clear()

    def detach(self) -> None:
        self.clear()
        if guest := self._own.guest:
            self._own.guest = None
            guest.close()
            if guest.model.files:
                llama.llama_model_free(guest.context.model)

    def _hold_for_guess(self, shared: int, new: Sequence[int]) -> bool:
        """Let the drafter guess after the first `shared` tokens and the new ones. Gives whether the target moved."""
        guest = self._own.guest
        assert guest
        if not new and guest.can_guess(shared):
            return False
        self.advance(shared, new, int(bool(new) and new[-1] >= 0 and guest.model.shares_cache), 0)
        if not guest.can_guess(len(tokens := self._own.tokens)):
            if tokens[-1] < 0:
                self._own.repeat_last()
            else:
                self.advance(len(tokens) - 1, tokens[-1:], 1, 0)
        return True

    def guess(
        self, shared: int, new: Sequence[int], path: list[int], depth: int, place: Place | None
    ) -> tuple[bool, Flat | Floats | None]:
        """`_hold_for_guess`, and the drafter's token after the path, if any; or without a `place`, its logits."""
        moved, length = self._hold_for_guess(shared, new), shared + len(new)
        if not (path and self._own.guest):
            return moved, None
        guessed = self._own.guest.guess(length, path, depth)
        if place is None:
            return moved, guessed.logits
        params, position = unpack(place)
        before = [*self._own.tokens[:length], *path] if params.penalises else ()
        return moved, flatten(_draft_token(guessed, params, before, position))

    def _load(self, files: list[Path], name: str, **values: Any) -> Any:
        told = {-1}

        def progress(share: float, _data: object) -> bool:
            if (percent := int(100 * share)) not in told:
                told.add(percent)
                tell(percent)
            return True

        callback = llama.llama_progress_callback(progress)
        return load_model(files, name, devices=ctypes.addressof(self._devices), progress_callback=callback, **values)


def _context_values(plan: MemoryPlan, context: int, threads: int) -> dict[str, Any]:
    values: dict[str, Any] = {"n_ctx": context, "n_rs_seq": plan.undo, "n_outputs_max": ROWS, "swa_full": False}
    values |= dict.fromkeys(("n_batch", "n_ubatch"), max(plan.chunk, plan.picture_pass))
    values |= {"n_threads": threads, "n_threads_batch": threads}
    values |= {"moe_cache_size": plan.expert_cache, "moe_cache_cpu_share": EXPERTS_ON_CPU}
    if plan.kv_8bit:
        values["type_k"] = values["type_v"] = llama.GGML_TYPE_Q8_0
    if not plan.flash:
        values["flash_attn_type"] = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    return values


def _draft_token(guessed: Guessed, params: SamplingParams, before: Sequence[int], position: int) -> SampledToken:
    try:
        found = pick_among_few(guessed.logits, params, before, position)
    except DraftlightError:
        if not params.constraint or np.isnan(guessed.logits).any():
            raise
        # Its head lacks every token that is allowed. The guess will be wrong, which is no error.
        found = pick_among_few(guessed.logits, replace(params, constraint=None), before, position)
    return found if guessed.confidence is None else found._replace(confidence=guessed.confidence)
