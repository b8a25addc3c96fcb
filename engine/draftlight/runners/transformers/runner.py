"""The transformers runner."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import transformers
from torch.utils._pytree import tree_leaves, tree_map_only

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.stamps import require_not_overwritten
from draftlight.checkpoint.tensors import fingerprint
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import Floats, HostScores, SamplingParams
from draftlight.runners.state import Blob, Part, Snapshot, State
from draftlight.runners.torch_memory import first_line, is_out_of_memory, release
from draftlight.runners.transformers.cache import TokenCache
from draftlight.runners.transformers.loading import load_model
from draftlight.runners.transformers.pictures import inputs_for
from draftlight.runners.transformers.placement import describe
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError
from draftlight.system.quiet import quiet
from draftlight.trace.events import Notice
from draftlight.trace.settings import MAX_DRAFT
from draftlight.vision.spans import PictureToken, whole_spans

_STEP_COST = 16
"""About how many tokens of a prompt cost as much as one pass over a single token."""


class TransformersRunner:
    name = "transformers"
    branches, paged, growth, lookback = False, False, 0, 0

    def __init__(self, checkpoint: Checkpoint, options: RunnerOptions) -> None:
        self.context = min(options.context, checkpoint.max_context)
        self._threads, self._stamps = options.threads, checkpoint.stamps
        self._model, placement = load_model(checkpoint, options, self.context)
        self.description, self.notices = describe(checkpoint.name, self._model, placement)
        embedding = self._model.get_input_embeddings().weight
        self.device = placement.device if embedding.is_meta else embedding.device
        self.vocab_size = len(embedding)
        del embedding
        self.chunk = 128 if self.device.type == "cpu" else 512
        self._rotary_switch = _rotary_switch(self._model.config.get_text_config(decoder=True))
        self._cache = TokenCache(self._model)
        self._caching = self._continues = True
        self.cannot_rewind: str | None = None
        try:
            with torch.inference_mode(), quiet():
                self._probe(checkpoint.name)
        except Exception as error:
            self._model = None
            self._cache.clear()
            release(error)
            if is_out_of_memory(error):
                raise NotEnoughMemoryError(
                    f"{checkpoint.name} leaves no memory to run in. A smaller model would fit, or close other programs."
                ) from error
            raise DraftlightError(f"transformers cannot run {checkpoint.name}: {first_line(error)}") from error
        facts = (
            self.name,
            transformers.__version__,
            self.description,
            fingerprint(checkpoint.files, checkpoint.config_values),
        )
        self.state_format = repr(facts) if self._caching and (self._cache.rewinds or self._cache.restores) else ""

    def _probe(self, name: str) -> None:
        """Find out what this model's cache can do. Several models go wrong without an error."""
        try:
            self._forward([0, 1], 1)
            self._forward([0], 1)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self._caching = False
            self._cache.clear()
            self._forward([0, 1], 1)
            self.cannot_rewind = f"{name} has no cache that could take back a rejected guess."
            self.notices.append(Notice("runner", f"{name} reads the whole chat again for each token, which is slow."))
        if self._caching and not self._cache.rewinds:
            if states := self._cache.recurrent_states():
                # Mamba starts from an empty state whenever it is given several tokens: then a NaN there is lost.
                for state in states:
                    state.fill_(torch.nan)
                self._continues = bool(self._forward([0, 1], 1).isnan().any())
            if not (self._continues and self._cache.restores and self._starts_recording()):
                self.cannot_rewind = f"{name} has recurrent layers, whose state cannot take back a rejected guess."
        self._cache.clear()

    def _starts_recording(self) -> bool:
        self._cache.records = True
        self._cache.clear()
        try:
            self._catch_up([0, 1], 0, 1, 0)
            self._catch_up([0, 1, 0, 1, 0], 2, 3, 3)
        except IndexError:
            self._cache.records = False
        return self._cache.records

    def cached(self, tokens: Sequence[int]) -> int:
        return self._usable(tokens, len(tokens))

    def prefill(self, tokens: Sequence[int]) -> None:
        if self._caching and self.cached(tokens) < len(tokens):
            self._advance(tokens, 0).cpu()  # Waits for a GPU, or progress and Stop would run ahead of the work.

    def score(
        self, text: list[int], tree: Tree, params: SamplingParams, position: int, first: int = ROOT
    ) -> HostScores:
        # A draft adds its guesses one pass at a time, and may have to take them all back.
        logits = self.logits(tree.after(text), len(tree.tokens) - first, MAX_DRAFT * params.drafting)
        return HostScores(logits, text, tree, params, position)

    def logits(self, tokens: Sequence[int], last: int, undo: int = 0) -> Floats:
        early = self._rotary_switch - (len(tokens) - last)
        if 0 < early < last:
            logits = torch.cat(
                [self._advance(tokens[: self._rotary_switch], early), self._advance(tokens, last - early)]
            )
        else:
            logits = self._advance(tokens, last, undo)
        return logits.cpu().float().numpy()

    def reset_cache(self) -> None:
        self._cache.clear()

    def close(self) -> None:
        self._cache.clear()
        self._model = None
        release()

    @property
    def needs_snapshots(self) -> bool:
        return self._cache.restores

    @property
    def tokens(self) -> Sequence[int]:
        return self._cache.tokens

    @torch.inference_mode()
    def hold(self, tokens: Sequence[int]) -> None:
        self.prefill(tokens)
        self._cache.keep(len(tokens))

    def snapshot(self) -> Snapshot:
        return Snapshot(self._cache.tokens[:], len(self.tokens), Blob.of([_packed(self._cache.snapshot())]))

    @torch.inference_mode()
    def restore(self, length: int, snapshot: Snapshot) -> None:
        self._cache.keep(length, *map(_unpacked, snapshot.data.parts()))

    def save_kv(self, lasting: bool) -> Blob:
        layers = [vars(layer) for layer in self._cache.state.layers]

        def parts() -> Iterator[Part]:
            for fields in layers:  # A view would bring the rows that were cropped from it along.
                plain = {name: dict(one) if isinstance(one, defaultdict) else one for name, one in fields.items()}
                yield _packed(tree_map_only(torch.Tensor, torch.clone, plain))

        size = sum(one.nbytes for one in tree_leaves(layers) if isinstance(one, torch.Tensor))
        return Blob.of(list(parts())) if lasting else Blob(size, parts)

    @torch.inference_mode()
    def load_kv(self, state: State, length: int, spent: bool) -> None:
        self._cache.clear()
        for layer, part in zip(self._cache.state.layers, state.kv.parts(), strict=True):
            fields = vars(layer)
            for name, value in _unpacked(part).items():
                fields[name] = fields[name] | value if isinstance(fields.get(name), defaultdict) else value
        self._cache.tokens = state.tokens[:]

    def _usable(self, tokens: Sequence[int], most: int) -> int:
        if (len(tokens) > self._rotary_switch) != (len(self._cache.tokens) > self._rotary_switch):
            return 0
        return whole_spans(tokens, self._cache.usable(tokens, most))

    def _advance(self, tokens: Sequence[int], last: int, undo: int = 0) -> torch.Tensor:
        if self._model is None:
            raise DraftlightError("The model is unloaded. Load it again.")
        if not last <= len(tokens) <= self.context:
            raise ValueError(f"Cannot score {last} of {len(tokens)} tokens in a context of {self.context}.")
        require_not_overwritten(self._stamps)
        if self._threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        try:
            with torch.inference_mode():
                return self._catch_up(tokens, self._usable(tokens, len(tokens) - last), max(last, 1), max(last, undo))
        except BaseException as error:
            self._cache.clear()  # Some layers have the new tokens and some do not.
            if not is_out_of_memory(error):
                raise
            release(error)
            self.chunk = max(32, self.chunk // 2)
            fits = len(tokens) * 3 // 4 // 256 * 256
            raise NotEnoughMemoryError(
                f"Memory ran out at {len(tokens):,} tokens. Close other programs and try again. Otherwise "
                f"{f'a context of about {fits:,} tokens' if fits else 'a smaller model'} would fit."
            ) from error

    def _catch_up(self, tokens: Sequence[int], kept: int, last: int, undo: int) -> torch.Tensor:
        if not self._continues and _STEP_COST * (len(tokens) - kept - 1) > len(tokens):
            kept = 0
        self._cache.keep(kept)
        new = tokens[kept:]
        with self._cache.adding(new, undo) if self._caching else nullcontext():
            if kept and not self._continues:
                return torch.cat([self._forward([token], 1) for token in new])[-last:]
            return self._forward(tokens, last, kept)

    def _forward(self, tokens: Sequence[int], last: int, start: int = 0) -> torch.Tensor:
        """Over the tokens from `start` on."""
        for token in tokens[start:]:  # On a GPU, a failed lookup would spoil the device for the whole process.
            if not (0 <= token < self.vocab_size or isinstance(token, PictureToken)):
                raise ValueError(f"The model has no token {token}.")
        options: dict[str, Any] = {"use_cache": self._caching, "logits_to_keep": last}
        if self._caching:
            options["cache"] = self._cache.state
        with inputs_for(self._model, options.get("cache"), tokens, start, self.device) as inputs:
            output = self._model(**inputs, **options)
        if self._caching:
            self._cache.state = output["cache"]
        logits: torch.Tensor = output.logits[0, -last:]
        return logits


def _packed(tensors: object) -> Part:
    torch.save(tensors, file := io.BytesIO())
    return np.frombuffer(file.getbuffer(), np.uint8)


def _unpacked(part: Part) -> Any:
    return torch.load(io.BytesIO(part.data), weights_only=True)


def _rotary_switch(config: Any) -> int:
    """Phi turns every position by other angles once a text is longer than this, so its cache must be made anew."""
    rotary = getattr(config, "rope_parameters", None) or {}
    if rotary.get("rope_type") != "longrope" or rotary["short_factor"] == rotary["long_factor"]:
        return 2**62
    return int(rotary["original_max_position_embeddings"])
