"""One policy for all runners: which states and snapshots to keep, and which to restore."""

from collections.abc import Callable, Iterator, Sequence
from threading import Event

from draftlight.runners.protocol import Runner, shared_prefix
from draftlight.runners.snapshots import SNAPSHOTS
from draftlight.runners.state import LostStateError, Snapshot, State, Stateful, reach
from draftlight.runners.state_pool import LEAST_TOKENS, Kept, StatePool
from draftlight.system.errors import CancelledError
from draftlight.trace.events import Notice
from draftlight.vision.spans import PictureToken, Vision, pass_end

_OPEN_TOKENS = 8
"""A snapshot must reach so far before its place: a template writes the start of a reply anew in the next turn."""
_LEAST_GAP, _GAP_IN_A_PROMPT = 64, 1024
"""Fewer tokens than this are read again, and not worth a snapshot."""
_MOST_SNAPSHOTS = 6
"""Where memory is to spare. The plan has room for `SNAPSHOTS`."""
_COPY_COST, _DISK_COST = 1 / 64, 1 / 16
"""At most what it takes to copy a token's state, or to load it from the disk, as a share of computing it."""


class PromptCache:
    """Of one runner, which holds one text at a time. The states of other texts lie in the pool, or on the disk."""

    def __init__(self, runner: Runner, own_tokens: Callable[[list[int]], list[int]] = lambda text: text) -> None:
        """`own_tokens` turns the target's tokens into the runner's."""
        self.runner, self._own_tokens = runner, own_tokens
        self._stateful = runner if isinstance(runner, Stateful) and runner.state_format else None
        self.vision: Vision | None = None
        """Encodes the pictures among the runner's tokens."""
        self._pool, self._role = StatePool(), ""
        self.clear()

    def clear(self) -> None:
        self.text: list[int] = []
        """In the target's tokens. It grows with its reply."""
        self._asked, self._landmarks = 0, list[int]()
        self._snapshots: list[Snapshot] = []
        """The shortest comes first."""
        self._format, self.use, self.saved = self.format, self._pool.use, True

    def forget_pictures(self) -> None:
        if self.vision:
            self.vision.clear()

    def close(self) -> None:
        """The runner too."""
        if self.vision:
            self.vision.close()
        self.runner.close()

    def join(self, pool: StatePool, role: str) -> None:
        self._pool, self._role = pool, role
        self.clear()

    @property
    def format(self) -> str:
        """It changes with a hosted drafter."""
        return f"{self._role} {self._stateful.state_format}" if self._stateful else ""

    @property
    def needs_snapshots(self) -> bool:
        return self._stateful is not None and self._stateful.needs_snapshots

    def open(self, text: list[int], asked: int, landmarks: Sequence[int], cancel: Event) -> list[Notice]:
        """Turn to a text: put the present one aside, and restore the state that serves the new one best.

        Its last message ends after `asked` tokens. Later prompts may return to its `landmarks`, the likeliest first.
        """
        if self._format != self.format:
            self.clear()
        runner, tokens, notices = self._stateful, self._own_tokens(text)[:-1], list[Notice]()
        if runner is None:
            self.text, self.use, self.saved = text, self._pool.use, False
            return notices
        present, cached = self._present(runner), self._cached(runner, tokens)
        best = self._best(runner, tokens, cached, cancel, notices)
        spent = best is not None and not best.is_worth_keeping(tokens)
        if best and spent:
            self._pool.drop(best)
        self._pool.reserve(self.format, self._live_bytes(runner, len(tokens)))
        retyped = self.use.unsent and self._pool.use == self.use
        aside = self._put_aside(runner, present) if present.is_worth_keeping(tokens) and not retyped else None
        if best and not self._load(runner, best, tokens, spent, notices):
            best = None
        if aside and not best and cached and not runner.tokens:
            self._load(runner, aside, tokens, False, notices)
        self.text, self.use, self.saved = text, self._pool.use, False
        self._asked, *self._landmarks = (len(self._own_tokens(text[:place])) for place in (asked, *landmarks))
        if not self.resume(tokens):
            runner.reset_cache()
        self._pool.trim()
        return notices

    def would_lose(self, text: list[int]) -> bool:
        """Whether turning to this text would throw away a state that somebody may come back to."""
        if self.use.gentle or (self.use.folder and self.saved):
            return False
        if (runner := self._stateful) is None:
            return self.runner.cached(self.text) - shared_prefix(self.text, text) >= LEAST_TOKENS
        present, reserved = self._present(runner), self._live_bytes(runner, len(text))
        return present.is_worth_keeping(text) and not self._pool.could_hold(present.state.nbytes, self.format, reserved)

    def make_room(self) -> None:
        if self._stateful:
            self._pool.reserve(self.format, self._live_bytes(self._stateful, len(self.text)))
            self._pool.trim()

    def unsaved(self) -> Kept | None:
        """The present state, if the disk is to have it and does not yet. It is valid until the runner is used."""
        if self._stateful and self._format == self.format and self.use.writes and not self.saved:
            present = self._present(self._stateful)
            return self._with_last_snapshot(self._stateful, present) if present.state.tokens else None
        return None

    def resume(self, tokens: list[int]) -> int:
        """Restore the snapshot that serves these tokens best. Gives how many of them need not be computed."""
        runner, cached = self._stateful, self.runner.cached(tokens)
        if runner and self._snapshots:
            held = tokens[: shared_prefix(runner.tokens, tokens)]
            self._snapshots = [one for one in self._snapshots if one.usable(held)]
            if reach(self._snapshots, held) > cached:
                cached = self._restore_snapshot(runner, held)
        return cached

    def prefill(self, tokens: list[int], start: int) -> Iterator[range]:
        """From where `resume` left off. It yields the places of each chunk before it computes them."""
        runner = self._stateful if self.needs_snapshots else None
        stops, done = self._stops(runner, tokens, start) if runner else [], start
        while True:
            due = done in stops or done - reach(self._snapshots, tokens) >= _GAP_IN_A_PROMPT
            if runner and due and _past_span(tokens, done) == done:
                runner.hold(tokens[:done])
                self._take_snapshot(runner, tokens[:done])
            if done == len(tokens):
                return
            end = min([pass_end(tokens, done, self.runner.chunk), *(stop for stop in stops if stop > done)])
            yield range(done, end)
            self.runner.prefill(tokens[: (done := end)])

    def _cached(self, runner: Stateful, tokens: list[int]) -> int:
        return max(runner.cached(tokens), reach(self._snapshots, tokens[: shared_prefix(runner.tokens, tokens)]))

    def _present(self, runner: Stateful) -> Kept:
        """It is only a view of the runner's cache."""
        tokens = self._own_tokens(self.text)
        if tokens := tokens[: self.resume(tokens)]:
            runner.hold(tokens)
        state = State(tokens, runner.save_kv(False), self._snapshots[:] if runner.needs_snapshots else None)
        return Kept(state, self.format, self._asked, self.use, self.saved, runner.paged)

    def _with_last_snapshot(self, runner: Stateful, present: Kept) -> Kept:
        state = present.state
        if state.snapshots is not None and reach(state.snapshots, state.tokens) < len(state.tokens):
            state.snapshots.append(runner.snapshot())
        return present

    def _put_aside(self, runner: Stateful, present: Kept) -> Kept | None:
        last_snapshot = max((one.data.nbytes for one in self._snapshots), default=0)
        if not self._pool.make_room(present, present.state.nbytes + last_snapshot, resident=runner.growth > 0):
            return None
        present.state = self._with_last_snapshot(runner, present).state._replace(kv=runner.save_kv(True))
        self._pool.add(present)
        return present

    def _best(
        self, runner: Stateful, tokens: list[int], cached: int, cancel: Event, notices: list[Notice]
    ) -> Kept | None:
        def gain(kept: Kept, cost: float) -> float:
            usable = kept.state.usable(tokens)
            return usable - cached - _OPEN_TOKENS - cost * (usable if runner.paged else len(kept.state.tokens))

        gains = {kept: gain(kept, _COPY_COST) for kept in self._pool.states(self.format)}
        use = self._pool.use
        try:
            if use.folder and (state := use.folder.read(self.format, cancel)):
                stored = Kept(state, self.format, 0, use, True, runner.paged, on_disk=True)
                gains[stored] = gain(stored, _DISK_COST)
        except LostStateError as error:
            notices.append(Notice("memory", str(error)))
        best = max(gains, key=gains.__getitem__, default=None)
        return best if best and gains[best] > 0 else None

    def _load(self, runner: Stateful, kept: Kept, tokens: list[int], spent: bool, notices: list[Notice]) -> bool:
        state = kept.state
        if not (held := tokens[: state.usable(tokens)]):
            return False
        try:
            usable = [one for one in state.snapshots or () if one.usable(held)]
            self._snapshots = [one._replace(data=one.data.copy()) if kept.on_disk else one for one in usable]
            runner.load_kv(state, len(held), spent)
            if self._snapshots:
                self._restore_snapshot(runner, held)
            else:
                runner.hold(held)
        except BaseException as error:
            self._snapshots = []
            runner.reset_cache()
            if isinstance(error, LostStateError):
                self._pool.discard(kept)
                notices.append(Notice("memory", str(error)))
            elif not isinstance(error, CancelledError):
                raise
            return False
        return True

    def _restore_snapshot(self, runner: Stateful, held: list[int]) -> int:
        best = max(self._snapshots, key=lambda one: one.usable(held))
        runner.restore(length := best.usable(held), best)
        return length

    def _live_bytes(self, runner: Stateful, length: int) -> int:
        """A cache that grows does so by a quarter at a time."""
        snapshot = max((one.data.nbytes for one in self._snapshots), default=0)
        snapshots = max(len(self._snapshots), SNAPSHOTS) + 1
        return runner.growth * min(length * 5 // 4 + 256, runner.context) + snapshots * snapshot

    def _stops(self, runner: Stateful, tokens: list[int], start: int) -> list[int]:
        """Where snapshots are due: where the new text begins, at the landmarks, and at the prompt's end."""
        early = max(_OPEN_TOKENS - runner.lookback, 0)
        places = sorted(place - early for place in (*self._landmarks, len(tokens)))
        places = [_past_span(tokens, place) for place in places if start < place <= len(tokens)]
        # A snapshot that looks back far enough serves the place before it too, which spares a pass.
        places = [place for place in places if not any(0 < later - place < runner.lookback for later in places)]
        stops, last = [], reach(self._snapshots, tokens)
        for place in (start, *places):
            if place - last >= _LEAST_GAP:
                stops.append(last := place)
        return stops

    def _take_snapshot(self, runner: Stateful, tokens: list[int]) -> None:
        old = self._snapshots
        while old and len(old) >= min(SNAPSHOTS + self._pool.spare_snapshots(old[0].data.nbytes), _MOST_SNAPSHOTS):
            ends = [0, *(one.usable(tokens) for one in old)]
            # An edit is likelier near the end, so gaps may be wider further back.
            worth = [(ends[n + 1] - ends[n]) / (len(tokens) + 1 - ends[n + 1]) for n in range(len(old))]
            for rank, place in enumerate(self._landmarks):
                serving = [n for n, one in enumerate(old) if one.floor <= place]
                if serving and place < len(tokens) - runner.lookback:
                    worth[serving[-1]] = max(worth[serving[-1]], runner.context / (1 + rank))
            del old[worth.index(min(worth))]
        self._snapshots.append(runner.snapshot())


def _past_span(tokens: list[int], place: int) -> int:
    """The end of the span that a place lies in. No prompts part inside one, and llama.cpp cannot go back there."""
    last = tokens[place - 1] if place else None
    return min(place - last.row - 1 + last.span.length, len(tokens)) if isinstance(last, PictureToken) else place
