"""Feeds tokens to the network through fixed buffers, by a graph where there is one."""

from bisect import bisect_left
from collections.abc import Sequence

import torch
from torch import Tensor

from draftlight.checkpoint.description import Matrix
from draftlight.runners.cuda.graphs import Work
from draftlight.runners.cuda.kernels.pick import Picker
from draftlight.runners.cuda.kv_cache import KvCache
from draftlight.runners.cuda.layers import build_layers
from draftlight.runners.cuda.memory import CHUNKS, WIDTHS
from draftlight.runners.cuda.network import Embed, Network, Operations, Products
from draftlight.runners.cuda.pictures import PictureRows, Positions, sees_ahead
from draftlight.runners.cuda.request import Picks, Request, Settled
from draftlight.runners.cuda.weights import Weights
from draftlight.runners.sampling import Ids
from draftlight.runners.slots import Moves
from draftlight.runners.snapshots import ring_slots
from draftlight.runners.tree import NO_GUESSES, Tree
from draftlight.trace.settings import MAX_DRAFT
from draftlight.vision.spans import PictureSpan, PictureToken

Shape = tuple[int, int, bool]
"""A token count from `widths`, a context bucket, and whether the guesses branch."""


class Passes:
    def __init__(
        self,
        weights: Weights,
        context: int,
        products: Products,
        ops: Operations,
        chunk: int = CHUNKS[0],
        host: "Passes | None" = None,
    ) -> None:
        """No pass may have more than `chunk` tokens. A trained drafter has a `host`, which must then `attach` it."""
        description, device, feed = weights.description, weights.device, weights.description.feed
        self.weights, self.context, self.positions, self.host = weights, context, context + WIDTHS[-1], host
        self.chunk = chunk
        # A block's tokens see each other, so it cannot be padded. A level of a tree is all that others take at once.
        self.widths = (description.block.size,) if description.block else WIDTHS[: WIDTHS.index(MAX_DRAFT) + 1]
        self.widths = self.widths if feed else WIDTHS
        mixers = [one for one in description.attentions if one.source is None]
        self.cache = KvCache(
            [(one, None if host else ring_slots(one.window, chunk, context)) for one in mixers],
            *(self.positions, weights.dtype, device, description.delta_nets),
            hidden_size=host.weights.description.hidden_size if host and not description.block else 0,
        )
        layers = build_layers(weights, self.cache, self.positions, host.network.layers if host else None)
        self.network: Network = Network(description, weights, layers, products, ops, self.cache.hidden)
        self.picker: Picker | None = None
        """Without one, the host picks."""
        self.graphs: dict[Shape, Work] = {}
        self.mover: Work = self.cache.move
        """Or its graph."""
        self.graphs_alone: dict[Shape, Work] = {}
        """Those that it had before a drafter was attached."""
        self._alone = self.network, self.mover
        self.logits = torch.zeros(self.widths[-1], description.vocab_size, dtype=torch.float32, device=device)
        self.request = Request(description.vocab_size, device)
        self._looked_up = {
            table: torch.zeros(WIDTHS[-1], table.shape[1], dtype=torch.float32, device=device)
            for table in (description.embedding, *description.tables())
            if table in weights.on_host
        }
        """The rows of the pass's tokens, from each table that stays in main memory."""
        self._positions = Positions()
        self.use(products, ops)

    def use(self, products: Products, ops: Operations) -> None:
        self.network, self._spans = self.network._replace(products=products, ops=ops), ops.spans(self.positions)

    @property
    def head_rows(self) -> int:
        return self.weights.description.vocab_size if self.network.short_head else 0

    def score_only(self, ids: Ids | None) -> None:
        if short_head := self.network.short_head:
            short_head.hold(ids)

    def attach(self, guest: "Passes") -> None:
        """From now on each pass also fills the guest's cache, which no graph so far does."""
        self.place_pictures([])  # As any table of the guest's own is.
        self._alone, self.graphs_alone = (self.network, self.mover), self.graphs
        self.graphs, self.mover, self.cache.guest, own = {}, self.cache.move, guest.cache, guest.network
        self.network = self.network._replace(
            weights=own.weights, layers=own.layers, hidden=own.hidden, drafter=own.description
        )

    def detach(self) -> None:
        (self.network, self.mover), self.graphs, self.cache.guest = self._alone, self.graphs_alone, None

    def shapes(self, branches: bool) -> list[Shape]:
        """Largest first, so that later graphs fit in the memory of earlier ones."""
        feed, widths = self.weights.description.feed, self.widths
        if feed and feed.block and branches:
            return []
        widths = widths[:1] if feed and not branches else widths  # A level of a chain is one node.
        return [(width, span, branches) for width in widths[::-1] for span in self._spans[::-1]]

    def padded(self, count: int) -> int:
        """How many slots a pass of so many tokens writes."""
        return count if count > self.widths[-1] else self.widths[bisect_left(self.widths, count)]

    def require_known(self, tokens: Sequence[int]) -> None:
        """A failed lookup would spoil the GPU for the process."""
        size = self.weights.description.vocab_size
        if unknown := [token for token in tokens if not (0 <= token < size or isinstance(token, PictureToken))]:
            raise ValueError(f"The model has no token {unknown[0]}.")

    def place_pictures(self, spans: Sequence[tuple[int, PictureSpan]]) -> None:
        """Those of the text that have grids. It holds for all later passes, a trained drafter's too."""
        self._positions.place(spans, self.network.layers)

    def embed(self, table: Matrix, tokens: Sequence[int]) -> Tensor:
        """Outside the graphs."""
        ids = torch.tensor(tokens, device="cpu" if table in self.weights.on_host else self.weights.device)
        return _embed(self.weights, table, ids).to(self.weights.device)

    def work(self, shape: Shape, pictures: PictureRows | None = None) -> Work:
        """A pass over the fixed buffers, from the request's tokens to the picks. With `pictures` it is for no graph."""
        (width, span, branches), network, request, picker = shape, self.network, self.request, self.picker
        looked_up, logits, tree = self._looked_up, self.logits[:width], request.branching if branches else None

        def embed(table: Matrix) -> Tensor:
            if table not in looked_up:
                return _embed(network.weights, table, request.tokens[:width])
            # The pass overwrites these rows, and a drafter's part of it may need them again.
            return looked_up[table][:width].clone() if network.drafter else looked_up[table][:width]

        def work() -> None:
            network.forward(_with(pictures, embed), request.marks, width, span, logits, tree)
            if picker is not None:
                picker.pick(request.buffer, logits)

        return work

    def queue(
        self,
        tokens: Sequence[int],
        start: int,
        tree: Tree = NO_GUESSES,
        picks: Picks | None = None,
        work: Work | None = None,
        settled: Settled = (0, 0),
    ) -> Tensor:
        """A pass of at most 64 tokens from slot `start`, which end with the tree's last nodes. Gives all their logits.

        A rule with penalties, biases or masks changes the logits in place. The host prepares those while the device
        runs the pass, and the picks follow it outside the graph.
        """
        width, pictures = self.padded(len(tokens)), self._pictures(tokens)
        tokens = pictures.ids if pictures else tokens
        late = picks if picks and picks.params.adjusts else None
        branches = self.request.send(tokens, start, tree, None if late else picks, settled)
        for table, rows in self._looked_up.items():
            padded = torch.tensor([*tokens, *[tokens[-1]] * (width - len(tokens))])
            rows[:width].copy_(_embed(self.weights, table, padded), non_blocking=True)
        shape = width, self._spans[bisect_left(self._spans, start + width)], branches
        (work or (None if pictures else self.graphs.get(shape)) or self.work(shape, pictures))()
        if late and self.picker:
            self.picker.adjust_and_pick(self.request, self.logits, tokens, start, tree, late)
        return self.logits[: len(tokens)]

    def move(self, moves: Moves) -> None:
        self.cache.send(moves)
        self.mover()

    def run(self, tokens: Sequence[int], start: int, last: int, settled: Settled = (0, 0)) -> Tensor:
        """Queue a pass of any size. The logits of the `last` tokens are valid until the next.

        A picture whose rows see each other must be all of the pass. It is not padded, or they would see the padding.
        """
        count, both_ways = len(tokens), sees_ahead(tokens[0])
        if count <= WIDTHS[-1] and not both_ways:
            return self.queue(tokens, start, settled=settled)[count - last :]
        logits = self.logits[:last] if last <= WIDTHS[-1] else self.logits.new_empty(last, self.logits.shape[1])
        pictures, network = self._pictures(tokens), self.network
        ids = pictures.ids if pictures else tokens
        self.request.send(ids, start, settled=settled)
        if both_ways:
            network = network._replace(layers=network.layers.both_ways())
        embed = _with(pictures, lambda table: self.embed(table, ids))
        network.forward(embed, self.request.marks, count, start + count, logits)
        return logits

    def wait(self) -> None:
        if self.weights.device.type == "cuda":
            torch.cuda.current_stream(self.weights.device).synchronize()

    def _pictures(self, tokens: Sequence[int]) -> PictureRows | None:
        return PictureRows(tokens, self.weights.description, self.weights.device) if min(tokens) < 0 else None


def _with(pictures: PictureRows | None, embed: Embed) -> Embed:
    return embed if pictures is None else lambda table: pictures.overlay(table, embed(table))


def _embed(weights: Weights, table: Matrix, tokens: Tensor) -> Tensor:
    return weights.tables[table].floats(tokens, torch.float32).contiguous()
