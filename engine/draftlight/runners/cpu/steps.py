"""A model's pass as a table of steps for the kernels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.description import Activation, Attention, DeltaNet, Description, Experts, Matrix, Vector
from draftlight.runners.cpu.buffers import round_up
from draftlight.runners.cpu.kv_cache import KvCache
from draftlight.runners.cpu.layout import BLOCK, FORMATS, PANEL, Tiling, padded
from draftlight.runners.cpu.records import (
    MASKS,
    STEP_FIELDS,
    Delta,
    Embed,
    Group,
    Heads,
    Kernel,
    Multiply,
    NormAddScale,
    Quantise,
    Routing,
)
from draftlight.runners.cpu.recurrence import row_floats
from draftlight.runners.cpu.weights import Weights
from draftlight.runners.cpu.workspace import Rows, Workspace
from draftlight.runners.forward import run_pass
from draftlight.runners.snapshots import JOURNAL

_STREAMS = 4
"""The panels of a task. It divides their number, and half of it is a whole number of tiles."""
_TASKS_A_THREAD = 4  # With fewer, one thread may be left with a good part of a step.
_GROUP_FLOATS = 2 * len(Group._fields)


def _bits(number: float) -> int:
    return int(np.float32(number).view(np.uint32))


def table_of(steps: Sequence[tuple[Kernel, tuple[int, ...]]]) -> NDArray[np.int64]:
    rows = [(kernel, *record) + (0,) * (STEP_FIELDS - 1 - len(record)) for kernel, record in steps]
    return np.array(rows, np.int64).reshape(-1, STEP_FIELDS)


class StepTable:
    """Its `Steps` compute nothing: each adds to the table."""

    def __init__(
        self,
        description: Description,
        drafter: Description | None,
        weights: Weights,
        cache: KvCache,
        tiling: Tiling,
        chunk: int,
        threads: int,
    ) -> None:
        self._weights, self._cache, self._tiling, self._chunk, self._threads = weights, cache, tiling, chunk, threads
        self._space, self._epsilon = Workspace(chunk), _bits(description.norm_epsilon)
        self._steps: list[tuple[Kernel, tuple[int, ...]]] = []
        self._moves: list[tuple[Kernel, tuple[int, ...]]] = [(Kernel.MOVE_ROWS, one) for one in cache.journals.values()]
        self.description, self._writing = description, 0
        self._both_ways: list[int] = []
        """The steps that attend with another mask in a picture."""
        self._totals = self._space.shared("totals", threads * _STREAMS * chunk * PANEL), 4 * _STREAMS * chunk * PANEL
        self.logits_stride = padded(description.vocab_size)

        residual = run_pass(description, self, drafter)
        self.without_logits = table_of(self._steps)
        self.reading = self.without_logits[: self._writing]
        """As far as the last step that writes to a layer's cache."""
        self.moving = table_of(self._moves)
        normed, cap = self.norm(residual, description.final_norm), _bits(description.logit_cap or 0)
        qblocks = self._quantise(normed, description.head, final=1)
        self._multiply(qblocks, [description.head], Rows(0, self.logits_stride, ()), final=1, cap=cap)
        self.steps = table_of(self._steps)
        self._head = Multiply(*self._steps[-1][1])

    def use_head(self, copy: tuple[int, int] | None) -> None:
        """The address of some of the head's rows, and their number. None is the whole head."""
        step = self._head._replace(weights=copy[0], panels=padded(copy[1]) // PANEL) if copy else self._head
        self.steps[-1] = table_of([(Kernel.MULTIPLY, step)])[0]

    def both_ways(self, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        """The same steps, for a pass over a picture whose rows see each other."""
        changed = steps.copy()
        changed[[n for n in self._both_ways if n < len(steps)], 1 + Heads._fields.index("mask")] = MASKS.index("block")
        return changed

    def embed(self, table: Matrix) -> Rows:
        (address, panels, uses_hadamard), out = (
            self._weights.find(table, as_table=True),
            self._space.rows(table.shape[1]),
        )
        per_layer = self.description.per_layer_embeddings
        how = uses_hadamard, 0 if per_layer and table == per_layer.table else table.shape[1]
        self._steps.append((Kernel.EMBED, Embed(address, FORMATS.index(panels.format), panels.units, *out.place, *how)))
        return out

    def norm(self, residual: Rows, weight: Vector) -> Rows:
        return replace(
            residual, pending={"norm": self._vectors(weight), "size": weight.shape[0], "epsilon": self._epsilon}
        )

    def gate(self, gate_up: Rows, activation: Activation, up: Rows | None = None) -> Rows:
        up = up or replace(gate_up, address=gate_up.address + 4 * gate_up.start_of(1))
        pending = {"up": up.address, "up_stride": up.stride, "gelu": int(activation == "gelu")}
        return replace(gate_up, pending=pending, holds=(gate_up.holds, up.holds))

    def project(self, inputs: Rows, matrices: Sequence[Matrix]) -> Rows:
        out = self._space.rows(*(matrix.shape[0] for matrix in matrices))
        self._multiply(self._quantise(inputs, matrices[0]), matrices, out)
        return out

    def add(self, residual: Rows, inputs: Rows, matrix: Matrix) -> Rows:
        self._multiply(self._quantise(inputs, matrix), [matrix], residual, add=1)
        return residual

    def norm_add_scale(
        self, rows: Rows, norm: Vector | None = None, plus: Rows | None = None, times: float | Vector = 1
    ) -> Rows:
        out = self._space.rows(rows.widths[0])
        factor = self._weights.floats(times).item() if isinstance(times, Vector) else times
        how = (self._vectors(norm) if norm else 0, self._epsilon, *(plus.place if plus else (0, 0)), _bits(factor))
        self._steps.append((Kernel.NORM_ADD_SCALE, NormAddScale(*rows.place, rows.widths[0], *how, *out.place)))
        return out

    def slice(self, rows: Rows, start: int, width: int) -> Rows:
        return replace(rows, address=rows.address + 4 * start, widths=(width,))

    def concat(self, parts: Sequence[Rows]) -> Rows:
        out, at = self._space.rows(sum(part.widths[0] for part in parts)), 0
        for part in parts:
            copy = NormAddScale(*part.place, part.widths[0], 0, 0, 0, 0, _bits(1), out.address + 4 * at, out.stride)
            self._steps.append((Kernel.NORM_ADD_SCALE, copy))
            at += part.widths[0]
        return out

    def keep_hidden(self, hidden: Rows) -> None:
        self._steps.append(
            (Kernel.KEEP, self._cache.journals[None]._replace(rows=hidden.address, stride=hidden.stride))
        )

    def hidden_before(self) -> Rows:
        out = self._space.rows((ring := self._cache.journals[None]).size)
        self._steps.append((Kernel.RECALL, ring._replace(rows=out.address, stride=out.stride)))
        return out

    def attend(self, inputs: Rows, attention: Attention) -> Rows:
        out = self._space.rows(attention.heads * attention.head_size)
        heads = self._rotate(inputs, attention, -1 if attention.source else inputs.start_of(1))
        tasks = -(-_TASKS_A_THREAD * self._threads // attention.kv_heads)
        self._both_ways += [len(self._steps)] * attention.pictures_both_ways
        self._steps.append((Kernel.ATTEND, heads._replace(out=out.address, out_stride=out.stride, tasks=tasks)))
        return out

    def write_kv(self, inputs: Rows, attention: Attention) -> None:
        self._rotate(self.project(inputs, attention.inputs[1:]), attention, 0)

    def _rotate(self, inputs: Rows, attention: Attention, keys_at: int) -> Heads:
        width, owner = round_up(attention.head_size, self._tiling.span), attention.source or attention
        query_norm, key_norm, *_ = [*map(self._vectors, attention.head_norms), 0, 0]
        rotated = self._chunk * (attention.heads + attention.kv_heads) * (width + PANEL)
        heads = Heads(
            layer=self._cache.layers[owner],
            ring=self._cache.rings.get(owner, 0),
            kv_heads=attention.kv_heads,
            group=attention.heads // attention.kv_heads,
            size=attention.head_size,
            width=width,
            window=attention.window or 2**31,
            mask=MASKS.index(attention.mask),
            skips_first=attention.skips_first,
            scale=_bits(attention.scale),
            turning=len(attention.rotary.frequencies),
            turns_at=self._cache.rotaries[attention.rotary],
            inputs=inputs.address,
            stride=inputs.stride,
            keys_at=keys_at,
            values_at=inputs.start_of(len(inputs.widths) - 1),
            gated=attention.gated,
            bias=self._vectors(*attention.biases) if attention.biases else self._space.shared("zeros", inputs.stride),
            query_norm=query_norm,
            key_norm=key_norm,
            norms_values=attention.norms_values,
            epsilon=self._epsilon,
            rotated=self._space.shared("rotated", rotated),
        )
        self._steps.append((Kernel.ROTATE, heads))
        if not attention.source:
            self._writing = len(self._steps)
            self._moves.append((Kernel.MOVE_HEADS, heads))
        return heads

    def gated_delta(self, inputs: Rows, net: DeltaNet) -> Rows:
        space, floats = self._space, self._weights.floats
        out, group = space.rows(net.value_heads * net.value_size), net.value_heads // net.key_heads
        scratch = net.key_size * PANEL + (JOURNAL + self._chunk) * row_floats(net.key_size, net.value_size, group)[2]
        delta = Delta(
            key_heads=net.key_heads,
            group=group,
            key_size=net.key_size,
            value_size=net.value_size,
            inputs=inputs.address,
            stride=inputs.stride,
            gates_at=inputs.start_of(1),
            decays_at=inputs.start_of(2),
            shares_at=inputs.start_of(3),
            journal=self._cache.journals[net].ring,
            taps=net.convolution.shape[2],
            convolution=space.constant(floats(net.convolution)[:, 0, ::-1].T),
            rates=space.constant(-np.exp(floats(net.log_rates))),
            decay_bias=self._vectors(net.decay_bias),
            norm=self._vectors(net.norm),
            epsilon=self._epsilon,
            states=self._cache.states[net],
            zeros=space.shared("zeros", net.key_size * PANEL + net.value_size),
            scratch=space.shared("recurrence", self._threads * scratch),
            scratch_stride=4 * scratch,
            places=space.constant(np.array(net.places, np.int64)),
            out=out.address,
            out_stride=out.stride,
        )
        self._steps.append((Kernel.GATED_DELTA, delta))
        self._writing = len(self._steps)
        return out

    def experts(self, inputs: Rows, router_inputs: Rows, experts: Experts, shared: Rows | None) -> Rows:
        space, span, routed, chosen = self._space, self._tiling.span, experts.routed, experts.chosen
        count, hidden, intermediate = routed.down.stacked, inputs.widths[0], routed.down.shape[1]
        router = np.concatenate([self._weights.floats(one) for one in experts.router])
        router = np.pad(router, ((0, -len(router) % span), (0, 0))).reshape(-1, span, hidden)
        scores, out = space.rows(len(router) * span), space.rows(hidden)
        gate_up, results = space.rows(intermediate, intermediate, each=chosen), space.rows(hidden, each=chosen)
        rows, blocks = self._chunk * chosen, padded(hidden) // BLOCK
        routing = Routing(
            experts=count,
            chosen=chosen,
            renormalises=experts.renormalises,
            inputs=router_inputs.address,
            stride=router_inputs.stride,
            size=hidden,
            router=space.constant(router.transpose(0, 2, 1).astype(np.float16)),
            router_tiles=len(router),
            scales=self._vectors(experts.scales) if experts.scales else space.constant(np.ones(count, np.float32)),
            scores=scores.address,
            scores_stride=scores.stride,
            choices=space.shared("choices", 2 * rows),
            weights=space.shared("weights", rows),
            active=space.shared("active", _GROUP_FLOATS * (count + 1)),
            groups=space.shared("groups", _GROUP_FLOATS * rows),
            tallies=space.shared("tallies", _GROUP_FLOATS * count),
            qblocks=self._quantise(inputs, routed.gate_up[0]),
            blocks=blocks,
            grouped_qblocks=space.shared("grouped qblocks", rows * blocks * self._tiling.qblock_bytes // 4),
            results=results.address,
            results_stride=results.stride,
            shared=shared.address if shared else 0,
            shared_stride=shared.stride if shared else 0,
            out=out.address,
            out_stride=out.stride,
        )
        self._steps += [(kernel, routing) for kernel in (Kernel.SCORE, Kernel.CHOOSE, Kernel.GROUP, Kernel.SPREAD)]
        self._multiply(routing.grouped_qblocks, routed.gate_up, gate_up, active=routing.active)
        qblocks = self._quantise(
            self.gate(gate_up, routed.activation), routed.down, chosen=chosen, groups=routing.groups
        )
        self._multiply(qblocks, [routed.down], results, active=routing.active)
        self._steps.append((Kernel.COMBINE, routing))
        return out

    def _quantise(self, source: Rows, matrix: Matrix, **how: int) -> int:
        """Gives the address of the qblocks for a product with that matrix."""
        blocks = padded(source.widths[0]) // BLOCK
        qblocks = self._space.shared(
            "qblocks", self._chunk * how.get("chosen", 1) * blocks * self._tiling.qblock_bytes // 4
        )
        step = Quantise(source.address, source.stride, blocks, qblocks, self._weights.find(matrix).uses_hadamard)
        self._steps.append((Kernel.QUANTISE, step._replace(**source.pending, **how)))
        return qblocks

    def _multiply(self, qblocks: int, matrices: Sequence[Matrix], out: Rows, **how: int) -> None:
        """Neighbours of one format make one step."""
        first, *others = map(self._weights.find, matrices)
        fused, at = [first], out.address
        for found in others:
            if found.panels.format is (last := fused[-1].panels).format and "active" not in how:
                fused[-1] = fused[-1]._replace(panels=replace(last, rows=PANEL * (last.count + found.panels.count)))
            else:
                fused.append(found)
        for address, panels, _ in fused:
            plenty = "active" in how or panels.count >= _STREAMS * _TASKS_A_THREAD * self._threads
            source = (
                address,
                FORMATS.index(panels.format),
                panels.units,
                panels.count,
                _STREAMS // (1 if plenty else 2),
            )
            step = Multiply(*source, qblocks, *self._totals, at, out.stride)
            step = step._replace(expert_bytes=panels.nbytes, blocks=padded(panels.columns) // BLOCK, **how)
            self._steps.append((Kernel.MULTIPLY, step))
            at += 4 * PANEL * panels.count

    def _vectors(self, *vectors: Vector) -> int:
        """One after the other, each filled up with zeros as a product's outputs are."""
        parts = (self._weights.floats(vector) for vector in vectors)
        return self._space.constant(
            np.concatenate([np.pad(part, (0, padded(len(part)) - len(part))) for part in parts])
        )
