"""One matrix on the CPU runner's product kernel, for a vision tower, whose other steps are torch's.

out = inputs @ weight.T + bias        # at 8 bits, as in a pass
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from draftlight.checkpoint.tensors import Tensor
from draftlight.runners.cpu.buffers import address, aligned, round_up
from draftlight.runners.cpu.layout import BLOCK, FORMATS, PANEL, Q8_0, Panels, Tiling, padded
from draftlight.runners.cpu.packing import WEIGHTS_A_JOB, pack
from draftlight.runners.cpu.records import Kernel, Multiply, Pass, Quantise
from draftlight.runners.cpu.steps import table_of
from draftlight.runners.cpu.thread_pool import ThreadPool
from draftlight.runners.sampling import Floats

_CHUNK, _PANELS_A_TASK = 96, 4


class Linear:
    def __init__(self, pool: ThreadPool, tiling: Tiling, weight: Tensor) -> None:
        self._pool, self._tiling, self._panels = pool, tiling, Panels(Q8_0, *weight.shape)
        self._uses_hadamard = weight.kind != Q8_0.name  # A file's own 8 bits are only moved.
        self._packed = aligned(self._panels.nbytes, np.uint8)
        rows = round_up(WEIGHTS_A_JOB // self._panels.columns + 1, PANEL)

        def job(start: int) -> None:
            packed = pack(weight, start, min(start + rows, self._panels.rows), Q8_0, self._uses_hadamard).ravel()
            self._packed[start // PANEL * self._panels.panel_bytes :][: len(packed)] = packed

        with ThreadPoolExecutor(min(pool.threads, 8), "draftlight-pack") as packers:
            list(packers.map(job, range(0, self._panels.rows, rows)))

    def __call__(self, inputs: Floats, bias: Floats | None) -> Floats:
        """[rows, columns] to [rows, outputs]."""
        panels, count = self._panels, len(inputs)
        if inputs.shape[1] != panels.columns:  # The kernels check no bounds.
            raise ValueError(f"a matrix of {panels.columns} columns is given rows of {inputs.shape[1]} numbers")
        if missing := padded(panels.columns) - panels.columns:
            inputs = np.pad(inputs, ((0, 0), (0, missing)))
        inputs, out = np.ascontiguousarray(inputs, np.float32), np.empty((count, padded(panels.rows)), np.float32)
        if bias is not None:
            out[:] = np.pad(bias, (0, out.shape[1] - panels.rows))
        blocks, task_floats = inputs.shape[1] // BLOCK, _PANELS_A_TASK * _CHUNK * PANEL
        qblocks = aligned(_CHUNK * blocks * self._tiling.qblock_bytes, np.uint8)
        totals = aligned(self._pool.threads * task_floats)
        weights = address(self._packed), FORMATS.index(Q8_0), panels.units, panels.count, _PANELS_A_TASK
        product = Multiply(
            *weights, address(qblocks), address(totals), 4 * task_floats, 0, out.shape[1], bias is not None
        )
        for at in range(0, count, _CHUNK):
            quantise = Quantise(address(inputs[at]), inputs.shape[1], blocks, address(qblocks), self._uses_hadamard)
            steps = table_of([(Kernel.QUANTISE, quantise), (Kernel.MULTIPLY, product._replace(out=address(out[at])))])
            run = np.array(Pass(count=min(count - at, _CHUNK)), np.int64)
            self._pool.run(steps, address(run))
        return out[:, : panels.rows]
