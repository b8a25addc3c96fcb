"""The CUDA runner."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch

from draftlight.checkpoint.description import Model
from draftlight.runners.cuda import guard, setup
from draftlight.runners.cuda.hosted import HostedRunner
from draftlight.runners.cuda.kernels.pick import DeviceScores
from draftlight.runners.cuda.loaded import Loaded
from draftlight.runners.cuda.memory import WIDTHS, WORKSPACE
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.cuda.pictures import last_pass_start, sees_ahead
from draftlight.runners.cuda.request import Picks, Settled
from draftlight.runners.protocol import RunnerOptions, Scores
from draftlight.runners.sampling import Floats, HostScores, Ids, SamplingParams
from draftlight.runners.slots import Moves
from draftlight.runners.snapshots import UNSETTLED, SlidingAndRecurrentSlots, full_kv_bytes_per_token
from draftlight.runners.state import PAGE, Blob, Part, Snapshot, State
from draftlight.runners.torch_memory import free_bytes, is_out_of_memory, release
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError
from draftlight.system.sizes import format_size
from draftlight.trace.settings import MAX_DRAFT
from draftlight.vision.spans import pass_end


class CudaRunner:
    """`nvrtc` and `triton` say which kernels to try. On the CPU they need the emulator and Triton's interpreter."""

    name, paged, growth, lookback = "cuda", True, 0, UNSETTLED
    cannot_rewind: str | None = None

    def __init__(
        self, model: Model, options: RunnerOptions, *, nvrtc: bool | None = None, triton: bool | None = None
    ) -> None:
        loaded = self._loaded = Loaded(model, options, nvrtc, triton)
        self.device, self.vocab_size, self.context = loaded.device, model.description.vocab_size, options.context
        self.description, self.notices, self.fallbacks = loaded.description, loaded.notices, loaded.fallbacks
        self.branches, self.tree_problem, self.inexact_width = (
            loaded.branches,
            loaded.tree_problem,
            loaded.inexact_width,
        )
        self.chunk, self.head_rows = self.passes.chunk, self.passes.head_rows
        self.holds_tower = loaded.holds_tower
        """The vision tower may run on its device, within `encoding`."""
        self.changes = 0
        """Counts what may have overwritten a hosted drafter's guesses in the cache."""
        self._empty_slots = partial(
            SlidingAndRecurrentSlots, self.passes.cache.rings, bool(self.passes.cache.recurrent)
        )
        self._slots = self._empty_slots()

    @property
    def passes(self) -> Passes:
        return self._loaded.passes

    def cached(self, tokens: Sequence[int]) -> int:
        return self._slots.cached(tokens)

    def prefill(self, tokens: Sequence[int]) -> None:
        if self.cached(tokens) < len(tokens):
            self._advance(self._slots.keep(tokens, len(tokens)), tokens, NO_GUESSES, 0)

    def score(self, text: list[int], tree: Tree, params: SamplingParams, position: int, first: int = ROOT) -> Scores:
        if not first < (nodes := len(tree.tokens)) <= MAX_DRAFT or not (self.branches or tree.is_chain):
            raise ValueError(f"Cannot score {tree} from node {first}.")
        if text and sees_ahead(text[-1]):
            raise ValueError("Cannot pick after a picture whose rows see each other, before the token that closes it.")
        if nodes:
            tree = Tree(tuple(tree.tokens), tuple(tree.parents))  # The caller may grow its own.
        picker, picks = self.passes.picker, Picks(text, params, position, first)
        logits = self._advance(self._slots.keep_for(text, tree, first), text, tree, nodes - first, picks)
        if picker is None:
            return HostScores(logits[first - nodes :].cpu().numpy(), text, tree, params, position)
        return DeviceScores(picker.results, tree, picks)

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        start = last_pass_start(tokens, self.chunk)  # A ring has room for no longer pass.
        if start and last > (rows := len(tokens) - start):
            earlier = self.logits(tokens[:start], last - rows).copy()
            return np.concatenate([earlier, self.logits(tokens, rows)])
        moves = self._slots.keep(tokens, max(0, len(tokens) - last))
        return self._advance(moves, tokens, NO_GUESSES, last).cpu().numpy()

    def score_only(self, ids: Ids | None) -> None:
        with self.computing():
            self.passes.score_only(ids)

    def reset_cache(self) -> None:
        self._slots, self.changes = self._empty_slots(), self.changes + 1

    def close(self) -> None:
        self.reset_cache()
        self._loaded.close()

    def attach(self, drafter: Model, options: RunnerOptions) -> HostedRunner:
        try:
            return HostedRunner(self, *self._loaded.attach(drafter, options))
        finally:
            self.reset_cache()

    def detach(self, guest: Passes) -> None:
        self._loaded.detach(guest)

    def hold(self, tokens: Sequence[int]) -> None:
        """Leave exactly these tokens in the cache, each in its slot."""
        self._advance(self._slots.keep(tokens, len(tokens)), tokens, NO_GUESSES, 0)

    @property
    def needs_snapshots(self) -> bool:
        return self._slots.needs_snapshots

    @property
    def tokens(self) -> Sequence[int]:
        return self._slots.text

    def snapshot(self) -> Snapshot:
        with self.computing():
            return self.passes.cache.snapshot(self._slots)

    @property
    def state_format(self) -> str:
        return f"{self.name} {self._loaded.state_format}"

    def save_kv(self, lasting: bool) -> Blob:
        cache, length = self.passes.cache, len(self.tokens)

        def pages() -> Iterator[Part]:
            for start in range(0, length, PAGE):
                with self.computing():
                    page = cache.page(start, min(start + PAGE, length))
                yield page

        return Blob.of(list(pages())) if lasting else Blob(length * cache.bytes_per_token, pages)

    def load_kv(self, state: State, length: int, spent: bool) -> None:
        self.reset_cache()
        for start, page in zip(range(0, length, PAGE), state.kv.parts(), strict=False):
            with self.computing():
                self.passes.cache.load_page(page, start, length)
        self._slots.text = state.tokens[:length]

    def restore(self, length: int, snapshot: Snapshot) -> None:
        slots = self._slots
        self.reset_cache()  # In case the copying fails.
        with self.computing():
            self.passes.cache.restore(snapshot)
        slots.restore(length, snapshot)
        self._slots = slots

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        try:
            with setup.current(self.device), guard.guarded(self._loaded.suspect, guard.PASS_PATIENCE):
                yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            release(error)
            raise self._ran_out() from error

    @contextlib.contextmanager
    def encoding(self) -> Iterator[None]:
        with setup.current(self.device), guard.guarded("tower", guard.CHECK_PATIENCE):
            yield

    def _advance(
        self, moves: Moves, text: Sequence[int], tree: Tree, last: int, picks: Picks | None = None
    ) -> torch.Tensor:
        """Compute what is not cached, and wait: else progress, Stop and the picks would run ahead of the work."""
        passes, slots, size = self.passes, self._slots, len(text) + len(tree.tokens)
        start, logits = len(slots.text) + len(slots.tree.tokens), passes.logits[:0]
        new = [*text[len(slots.text) :], *tree.tokens[len(slots.tree.tokens) :]]
        grids = slots.grids(text)
        self.changes += 1
        if moves:  # If anything fails, these keys may not have arrived.
            del slots.text[moves[0][1] :]
        if not last <= size <= self.context:
            raise ValueError(f"Cannot score {last} of {size} tokens in a context of {self.context}.")
        passes.require_known(new)
        try:
            with self.computing():
                if moves:
                    passes.move(moves)
                passes.place_pictures(grids)
                while (count := pass_end(new, 0, self.chunk)) < len(new) or (picks and count > WIDTHS[-1]):
                    count = min(count, len(new) - max(last, len(tree.tokens)))
                    passes.run(new[:count], start, 0, self._begin_pass(start, count, len(text), True))
                    guard.sign_of_life()
                    new, start = new[count:], start + count
                    slots.text += text[len(slots.text) : start]
                if picks:
                    settled = self._begin_pass(start, len(new), len(text), False)
                    logits = passes.queue(new, start, tree, picks, settled=settled)
                elif new:
                    logits = passes.run(new, start, last, self._begin_pass(start, len(new), len(text), not last))
                passes.wait()
        except BaseException:
            if passes.cache.forgets:  # Some layers may have gone on, and others not.
                self.reset_cache()
            raise
        slots.text += text[len(slots.text) :]
        slots.tree = tree
        return logits

    def _begin_pass(self, start: int, count: int, text_length: int, reading: bool) -> Settled:
        """Padding fills slots of a ring, but never settles."""
        if count > self.passes.chunk:
            raise DraftlightError(f"A picture has {count:,} rows, and a pass takes {self.passes.chunk:,}.")
        return self._slots.begin_pass(start, self.passes.padded(count), min(text_length, start + count), reading)

    def _ran_out(self) -> NotEnoughMemoryError:
        spare = -(-WORKSPACE // max(1, full_kv_bytes_per_token(self._loaded.footprint, self.chunk, self.context)))
        self.chunk = WIDTHS[-1]  # A graph has its memory already.
        tokens = (self.context - spare) // 256 * 256
        smaller = f"a context of {tokens:,} tokens" if tokens >= 512 else "a smaller model"
        return NotEnoughMemoryError(
            f"The {setup.device_name(self.device)} ran out of memory, with {format_size(free_bytes(self.device))} "
            f"free. Try again: prompts are now read in smaller pieces. Otherwise {smaller} would fit."
        )
