"""The llama.cpp runner. The library runs in a child process, which also samples, so that no logits have to leave it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.drafters.library import LibraryDrafter, has_mtp_layer, header_of
from draftlight.checkpoint.footprint import measure
from draftlight.checkpoint.stamps import require_not_overwritten, require_unchanged
from draftlight.checkpoint.tensors import fingerprint
from draftlight.runners.llama_cpp import memory
from draftlight.runners.llama_cpp.choice import gpus_for
from draftlight.runners.llama_cpp.copies import Copies
from draftlight.runners.llama_cpp.hosted import HostedRunner
from draftlight.runners.llama_cpp.memory import ROWS
from draftlight.runners.llama_cpp.picking import pack, unflatten
from draftlight.runners.llama_cpp.pictures import MissingRowsError, supply
from draftlight.runners.llama_cpp.vision import LlamaVision
from draftlight.runners.protocol import MemoryPlan, RunnerOptions, shared_prefix
from draftlight.runners.sampling import Floats, SampledToken, SamplingParams
from draftlight.runners.state import Blob, LostStateError, Snapshot, State
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError
from draftlight.system.llama_cpp import library
from draftlight.system.machine import usable_cores
from draftlight.system.remote import CrashError, Remote
from draftlight.trace.events import Notice, Progress
from draftlight.vision.spans import PictureToken, spans_in

SESSION = "draftlight.runners.llama_cpp.session"


@dataclass
class _Scores:
    """The child has sampled as far as the guesses were right. Any other node takes a call of its own."""

    known: dict[int, SampledToken]
    fetch: Callable[[int], SampledToken]

    def sample(self, node: int) -> SampledToken:
        return self.known.get(node) or self.fetch(node)


class LlamaCppRunner:
    name = memory.NAME
    branches, paged, growth, lookback = False, False, 0, 0
    cannot_rewind: str | None = None

    def __init__(self, checkpoint: Checkpoint, options: RunnerOptions) -> None:
        self.context, self._name, self._files = options.context, checkpoint.name, list(checkpoint.files)
        self._threads, self._held, self._tokens = options.threads or usable_cores(), ExitStack(), list[int]()
        self._remote: Remote | None = None
        self._drafter: LibraryDrafter | None = None
        self._stamps, self._fingerprint = checkpoint.stamps, fingerprint(self._files)
        self._mtp = has_mtp_layer(header_of(checkpoint)) and not options.drafting  # It cannot be loaded later.
        planned = None if options.drafting else options.memory  # A draft gets what its target has really left.
        if planned is None:
            library.look_again()
        self._model, self._gpus = measure(checkpoint), gpus_for(options.device)
        self.vision: LlamaVision | None = None
        self.no_vision = ""
        """Why it has no `vision` though the model has an `mmproj` file."""
        if self._model.mmproj and library.installation().sees:
            self.vision = LlamaVision(checkpoint, self._model.mmproj, self._threads)
        elif self._model.mmproj:
            self.no_vision = f"llama.cpp {library.NO_TOWERS}"
        self.notices = self._place(options, memory.room_on(self._gpus), planned)

    def _place(self, options: RunnerOptions, room: int, planned: MemoryPlan | None = None) -> list[Notice]:
        """Load the model, with as much of it on the GPUs as they turn out to hold."""
        model, cause = self._model, "has no room for them"
        first = planned or memory.plan(model, self.context, room, options.drafting)
        plans = [first, *memory.retreats(model, first, self.context, room, options.drafting)]
        for self._plan in plans:
            try:
                self._start(options)
                break
            except NotEnoughMemoryError as error:
                if self._plan is plans[-1]:
                    raise NotEnoughMemoryError(f"{error} Close other programs, or use a smaller context.") from None
                cause = "had less room than it reported"
            except UnsupportedError:
                if not self._plan.expert_cache:
                    raise
                cause = "failed with a cache of experts"
        behind = memory.left_behind(model, self._plan) if self._gpus else None
        told = [f"{self._name} is slower, because {behind} stay in main memory: the GPU {cause}."] if behind else []
        told += memory.notes(model, self._plan)
        if self.vision and self._gpus:
            gpu = max(self._gpus, key=lambda gpu: gpu.free_bytes)
            # A built-in GPU has the memory that the CPU would use too.
            self.vision.tower.gpu = gpu.name if gpu.integrated or not self._plan.tower_on_cpu else None
            told += ["Pictures are slower, because the GPU has no room for the vision tower."] * (
                not self.vision.tower.gpu
            )
        places = [f"{gpu.description} ({gpu.name})" for gpu in self._gpus if self._plan.gpu_layers]
        places += [f"CPU, {self._threads} thread{'s' * (self._threads != 1)}"] * (bool(behind) or not places)
        self.chunk, self.description = self._plan.chunk, f"{' and '.join(places)}, the file's own weights"
        return [Notice("memory", " ".join(told))] if told else []

    def _start(self, options: RunnerOptions) -> None:
        self._held.close()
        gpus, self._tokens = [gpu.name for gpu in self._gpus if self._plan.gpu_layers], []
        with ExitStack() as held:
            remote = held.enter_context(closing(Remote(SESSION)))
            session = self._name, self._files, gpus, self._plan, self.context, self._threads, self._mtp
            _load(remote, self._name, options, "Session", *session)
            require_unchanged(self._stamps)
            self._load_drafter(remote, options)
            self.vocab_size, self.needs_snapshots = remote.call("facts")
            self._remote, self._held, self._copies = remote, held.pop_all(), Copies(remote, self._call)

    def _load_drafter(self, remote: Remote, options: RunnerOptions) -> None:
        if drafter := self._drafter:
            _load(remote, drafter.name, options, "attach", drafter, bool(self._plan.gpu_layers))
            require_unchanged(drafter.stamps)

    def attach(self, drafter: LibraryDrafter, options: RunnerOptions) -> HostedRunner:
        """As `Host.attach`. If the GPUs have no room left for the drafter, the target is loaded anew and makes some."""
        room = max(memory.room_on(self._gpus) - memory.plan(drafter.footprint, self.context, 0, True).total, 0)
        fits = (options.memory and options.memory.runner == self.name) or self._plan.gpu_bytes <= room
        remote, self._drafter, self._tokens = self._running(), drafter, []
        try:
            with suppress(*[NotEnoughMemoryError] * bool(self._plan.gpu_layers)):
                if fits:
                    self._load_drafter(remote, options)
                    return HostedRunner(self, drafter, [])
            plan = memory.plan(self._model, self.context, room)
            plan = memory.with_expert_cache(self._model, plan, room, self._plan.expert_cache)
            return HostedRunner(self, drafter, self._place(options, room, plan))
        except BaseException:
            self._drafter = None
            self._held.close()  # The next pass starts a child that has never seen it.
            raise

    def detach(self, drafter: LibraryDrafter) -> None:
        if drafter is self._drafter:
            self._drafter, self._tokens = None, []
            if self._remote and self._remote.alive:
                with suppress(DraftlightError):  # The child has ended, and the drafter with it.
                    self._call("detach")

    def cached(self, tokens: Sequence[int]) -> int:
        shared = shared_prefix(self.tokens, tokens)
        in_doubt = shared and (tokens[shared - 1] < 0 or (self.needs_snapshots and shared < len(self._tokens)))
        return int(self._call("usable", shared)) if in_doubt else shared

    def prefill(self, tokens: Sequence[int]) -> None:
        if self.cached(tokens) < len(tokens):
            self._advance(tokens)

    def score(self, text: list[int], tree: Tree, params: SamplingParams, position: int, first: int = ROOT) -> _Scores:
        def fetch(node: int) -> SampledToken:
            place = pack(params, text, position, tree.tokens[: node + 1])
            return unflatten(self._call("sample", len(text) + node + 1, place))

        count, place = len(tree.tokens), pack(params, text, position, tree.tokens[: first + 1])
        found = self._advance(tree.after(text), count - first, "score", count, place)
        return _Scores(dict(enumerate(map(unflatten, found), first)), fetch)

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        parts = []
        for start in range(len(tokens) - last, len(tokens), ROWS):
            self._advance(tokens[: start + ROWS], count := min(ROWS, len(tokens) - start))
            parts.append(self.last_logits(count))
        return np.concatenate(parts)

    def last_logits(self, count: int) -> Floats:
        """All the rows of the last pass, which had so many."""
        found: Floats = self._call("logits", count)
        return found

    def guess(self, tokens: Sequence[int], length: int, path: list[int], *arguments: object) -> Any:
        """For the drafter, after so many of these tokens. See `Session.guess`."""
        self._running()
        shared = min(shared_prefix(self._tokens, tokens), length)
        self._check([*(new := tokens[shared:length]), *path])
        moved, found = self._read(tokens, "guess", shared, new, path, *arguments)
        if moved:
            self._tokens[shared:] = new
        return found

    def reset_cache(self) -> None:
        self._tokens = []  # The child is told with the next pass that it shares none.

    def close(self) -> None:
        self._remote, self._drafter, self._tokens = None, None, []
        self._held.close()
        if self.vision:
            self.vision.close()

    @property
    def tokens(self) -> Sequence[int]:
        return self._tokens if self._remote and self._remote.alive else []

    def hold(self, tokens: Sequence[int]) -> None:
        self._advance(tokens)

    @property
    def state_format(self) -> str:
        plan, drafter = self._plan, self._drafter and self._drafter.fingerprint
        gpus = [gpu.name for gpu in self._gpus if plan.gpu_layers]
        version = library.installation().version
        return repr((self.name, version, self._fingerprint, drafter, gpus, plan.kv_8bit, plan.flash, plan.picture_pass))

    def snapshot(self) -> Snapshot:
        return Snapshot(self._tokens[:], len(self._tokens), self._copies.make(whole=False))

    def restore(self, length: int, snapshot: Snapshot) -> None:
        handle = self._copies.bring(snapshot.data)
        held = self._call("restore_snapshot", length, id(handle))
        del self._tokens[held:]

    def save_kv(self, lasting: bool) -> Blob:
        self._running()
        self._copies.release()
        if lasting:
            return self._copies.make(whole=True)
        return Blob(self._call("size"), lambda: self._copies.make(whole=True).parts())

    def load_kv(self, state: State, length: int, spent: bool) -> None:
        handle = self._copies.bring(state.kv)
        try:
            self._call("restore_whole", id(handle))
        except DraftlightError as error:
            raise LostStateError(f"This chat's prompt is read again. {error}") from error
        del handle  # If it came from the disk, it has served.
        self._copies.release()
        self._tokens = state.tokens[:]

    def _running(self) -> Remote:
        if self._remote is None:
            raise DraftlightError("The model is unloaded. Load it again.")
        if not self._remote.alive:
            self._start(RunnerOptions(context=self.context))
        return self._remote

    def _advance(
        self, tokens: Sequence[int], last: int = 0, method: str = "advance", guesses: int = 0, *arguments: object
    ) -> Any:
        if not last <= len(tokens) <= self.context or last > ROWS:
            raise ValueError(f"Cannot score {last} of {len(tokens)} tokens in a context of {self.context}.")
        if last and min(tokens[-last:]) < 0:
            raise ValueError("A picture's rows get no logits.")
        require_not_overwritten([*self._stamps, *(self._drafter.stamps if self._drafter else ())])
        self._running()
        shared = min(shared_prefix(self._tokens, tokens), len(tokens) - last)
        self._check(new := tokens[shared:])
        found = self._read(tokens, method, shared, new, last, guesses, *arguments)
        self._tokens[shared:] = new
        return found

    def _read(self, tokens: Sequence[int], method: str, shared: int, new: Sequence[int], *arguments: object) -> Any:
        """Call a method that reads on. The child may first ask for the rows of pictures among these tokens."""
        held, supplied = self._tokens, False
        while True:
            try:
                found = self._call(method, shared, new, *arguments)
                break
            except MissingRowsError as error:
                self._tokens, supplied = held[:shared], True
                slots = range(error.args[0], shared + len(new))
            assert self.vision
            spans = spans_in(tokens[: slots.stop], slots.start)
            rows = [supply(at, one.both_ways, one.placeholder, self.vision.encoded(one), slots) for at, one in spans]
            self._call("supply", rows)
        if supplied:
            self._call("supply", [])
        return found

    def _check(self, tokens: Sequence[int]) -> None:
        if self.vision and min(tokens, default=0) < 0:
            tokens = [token for token in tokens if not isinstance(token, PictureToken)]
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.vocab_size:
            raise ValueError(f"The model has no token {max(tokens)}.")

    def _call(self, method: str, *arguments: object) -> Any:
        assert self._remote
        tokens, self._tokens = self._tokens, []  # If this fails or is interrupted, none counts as cached.
        try:
            result = self._remote.call(method, *arguments)
        except CrashError:  # Entering that context for every call would show in a round's time.
            with library.crash_as(f"llama.cpp failed on {self._name}", remedy="The next reply starts it anew."):
                raise
        self._tokens = tokens
        return result


def _load(remote: Remote, name: str, options: RunnerOptions, method: str, *arguments: object) -> None:
    def report(percent: int) -> None:
        options.progress(Progress("load", f"Loading {name}", percent, 100))

    before = remote.output()
    with library.crash_as(f"llama.cpp cannot load {name}", UnsupportedError):
        try:
            remote.call(method, *arguments, keep=method == "Session", hear=report, cancel=options.cancel)
        finally:  # Only what it says now, since at other times it might quote a chat.
            said = remote.output().rpartition(before[-200:])[2] if before else remote.output()
            logging.getLogger(__name__).info("llama.cpp, loading %s:\n%s", name, said)
