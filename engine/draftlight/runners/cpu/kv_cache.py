"""What the layers keep of the tokens read so far, and the other buffers that grow with the chat."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import Attention, DeltaNet, Description
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import BUNDLE, PANEL, Tiling
from draftlight.runners.cpu.records import Ring
from draftlight.runners.snapshots import JOURNAL, SlidingAndRecurrentSlots, ring_slots
from draftlight.runners.state import PAGE, Blob, Part, Snapshot, State
from draftlight.vision.spans import PictureSpan, rotary_positions

_STEP = 256  # positions
Halves = NDArray[np.uint16]
Layers = dict[Attention, Halves]
"""The keys and values of each layer that keeps every token."""


class KvCache:
    """Of a model and any trained drafter that it hosts, laid out as `records` says.

    What the layers forget has a fixed size, and lies in one block, so that a snapshot is one copy.
    """

    def __init__(
        self, model: Description, drafter: Description | None, tiling: Tiling, threads: int, chunk: int, context: int
    ) -> None:
        self._tiling, self._threads, self._context = tiling, threads, context
        attentions = [*model.attentions, *(drafter.attentions if drafter else ())]
        self.layers = {one: number for number, one in enumerate(one for one in attentions if not one.source)}
        own = (one for one in model.attentions if not one.source)
        self.rings = {one: slots for one in own if (slots := ring_slots(one.window, chunk, context))}
        rotaries = dict.fromkeys(one.rotary for one in attentions)
        starts = itertools.accumulate((2 * len(rotary.frequencies) for rotary in rotaries), initial=0)
        self.rotaries = dict(zip(rotaries, starts, strict=False))
        """Where each rotation begins in the table of turns, in floats a position."""

        nets = model.delta_nets
        rows: dict[DeltaNet | None, tuple[int, int]] = {net: (JOURNAL, net.journal_size) for net in nets}
        if drafter and not drafter.block:
            rows[None] = chunk + JOURNAL, model.hidden_size
        floats = [one.kv_heads * slots * self._width(one) for one, slots in self.rings.items()]
        floats += [net.value_heads * net.key_size * round_up(net.value_size, PANEL) for net in nets]
        floats += [round_up(slots * size, PANEL) for slots, size in rows.values()]
        self.block = aligned(sum(floats))
        addresses = (address(self.block) + 4 * start for start in itertools.accumulate(floats, initial=0))
        self._ring_addresses = {one: next(addresses) for one in self.rings}
        self.states = {net: next(addresses) for net in nets}
        self.journals: Mapping[DeltaNet | None, Ring] = {owner: Ring(next(addresses), *rows[owner]) for owner in rows}
        """Of each recurrent layer's inputs, and under None of the hidden states that a drafter reads."""
        self._taps = max((net.convolution.shape[2] for net in nets), default=1)
        self._sizes = {one: 2 * one.kv_heads * self._width(one) for one in self.layers if one not in self.rings}
        """The halves that a token takes in each of `Layers`."""
        self.bytes_per_token = 2 * sum(self._sizes.values())
        self.clear()

    def clear(self) -> None:
        self.slots = SlidingAndRecurrentSlots(
            [(one.window or 0, n) for one, n in self.rings.items()], bool(self.states)
        )
        self.capacity = 0
        self._grids: list[tuple[int, PictureSpan]] = []
        self._growing = {one: aligned(0, np.uint16) for one in self._sizes}
        self.fields: dict[str, int] = {}
        """Its part of a `Pass`."""

    def reserve(self, positions: int) -> None:
        """Grow a layer at a time, so that the cache is never held twice. After a `MemoryError` it must be cleared."""
        if positions <= self.capacity:
            return
        old = self.capacity
        new = min(round_up(max(positions, old * 5 // 4), _STEP), round_up(self._context, self._tiling.span))
        for attention, size in self._sizes.items():
            before, self._growing[attention] = self._growing[attention], aligned(size * new, np.uint16)
            self._copy(attention, before, 0, self._growing[attention], 0, old)
        self._point_at(new)

    def place_pictures(self, text: Sequence[int]) -> None:
        """Before a pass over this text. The table of turns goes by slot, so the kernels need not know of M-RoPE."""
        if any(rotary.axes for rotary in self.rotaries) and (grids := self.slots.grids(text)) != self._grids:
            self._grids = grids
            self._write_turns()

    def snapshot(self) -> Snapshot:
        slots, copy = self.slots, self.block.copy()
        for one, count in self.rings.items():
            at = (self._ring_addresses[one] - address(self.block)) // 2
            ring = copy.view(np.uint16)[at : at + 2 * one.kv_heads * count * self._width(one)]
            self._erase(one, ring, slots.stale(count, one.window or 0))
        for journal in self.journals.values():
            rows = copy[(journal.ring - address(self.block)) // 4 :][: journal.slots * journal.size]
            reach = self._taps + slots.floor - slots.settled if self.states else slots.floor + 1 - len(slots.text)
            rows.reshape(journal.slots, -1)[slots.stale(journal.slots, reach)] = 0
        return Snapshot(slots.text[:], slots.floor, Blob.of([copy.view(np.uint8)]), slots.settled)

    def save(self, give_away: bool) -> Blob:
        length = len(self.slots.text)
        pages = partial(self._pages, self._growing, length)
        if not give_away:
            return Blob(self.bytes_per_token * round_up(length, self._tiling.span), pages)
        return Blob(self.bytes_per_token * self.capacity, pages, (self._growing, self.capacity))

    def load(self, state: State, length: int, spent: bool) -> None:
        """Into a cache that is clear."""
        if spent and state.kv.native:
            self._growing, capacity = state.kv.native
            self._point_at(capacity)
        else:
            self.reserve(length + _STEP // 2)
            if state.kv.native:
                self._fill([state.kv.native[0]], length, length)
            else:
                self._fill(map(self._layers_of, state.kv.parts()), PAGE, length)
        self.slots.text = state.tokens[:length]

    def _fill(self, sources: Iterable[Layers], step: int, length: int) -> None:
        """Each source has the next `step` tokens. Threads share the work, most of which is touching new memory."""

        def copy(start: int, source: Layers, share: int) -> None:
            count = round_up(min(length - start, step), self._tiling.span)
            for attention in list(source)[share::threads]:
                self._copy(attention, source[attention], 0, self._growing[attention], start, count)

        with ThreadPoolExecutor(threads := min(self._threads, 8)) as pool:
            for start, source in zip(range(0, length, step), sources, strict=False):
                list(pool.map(partial(copy, start, source), range(threads)))

    def _pages(self, layers: Layers, length: int) -> Iterator[Part]:
        """A page is laid out as a cache with its slots would be."""
        buffer = np.empty(PAGE * self.bytes_per_token, np.uint8)
        for start in range(0, length, PAGE):
            count = round_up(used := min(length - start, PAGE), self._tiling.span)
            for attention, layer in self._layers_of(page := buffer[: count * self.bytes_per_token]).items():
                self._copy(attention, layers[attention], start, layer, 0, count)
                self._erase(attention, layer, list(range(used, count)))
            yield page

    def _layers_of(self, page: Part) -> Layers:
        slots = len(page) // max(self.bytes_per_token, 1)
        ends = list(itertools.accumulate(size * slots for size in self._sizes.values()))
        return dict(zip(self._sizes, np.split(page.view(np.uint16), ends), strict=False))

    def _keys_and_values(self, attention: Attention, layer: Halves) -> tuple[Halves, Halves]:
        """[heads, slots / span, span, width] and [heads, slots / span, span, width / span, span], as views."""
        heads, width, span = attention.kv_heads, self._width(attention), self._tiling.span
        both = layer.reshape(heads, 2, -1)
        runs = both.shape[2] // (width * span)
        keys, values = (
            both[:, 0].reshape(heads, runs, width, span),
            both[:, 1].reshape(heads, width // span, runs, span, span),
        )
        return keys.swapaxes(2, 3), np.moveaxis(values, 1, 3)

    def _copy(self, attention: Attention, source: Halves, start: int, target: Halves, to: int, count: int) -> None:
        """Whole runs of slots."""
        start, to, count = (number // self._tiling.span for number in (start, to, count))
        for old, new in zip(*(self._keys_and_values(attention, one) for one in (source, target)), strict=True):
            new[:, to : to + count] = old[:, start : start + count]

    def _erase(self, attention: Attention, layer: Halves, slots: list[int]) -> None:
        runs, places = np.divmod(np.array(slots, np.intp), self._tiling.span)
        for half in self._keys_and_values(attention, layer):
            half[:, runs, places] = 0

    def _point_at(self, new: int) -> None:
        """The layers have so many slots now."""
        self._table = np.array(
            [self._ring_addresses.get(one) or address(self._growing[one]) for one in self.layers], np.int64
        )
        self._turns = aligned(sum(2 * len(rotary.frequencies) for rotary in self.rotaries) * new)
        self._scratch = aligned(self._threads * BUNDLE * (new + PANEL))
        self.capacity = new
        self._write_turns()
        buffers = {"cache": self._table, "turns": self._turns, "scratch": self._scratch}
        self.fields = {"capacity": new} | {name: address(buffer) for name, buffer in buffers.items()}

    def _write_turns(self) -> None:
        slots = self.capacity
        for rotary, start in self.rotaries.items() if slots else ():
            table = rotary.table(rotary_positions(self._grids, slots) if rotary.axes else slots).ravel()
            self._turns[start * slots :][: len(table)] = table

    def _width(self, attention: Attention) -> int:
        return round_up(attention.head_size, self._tiling.span)
