"""Launches pick.cu, and reads its results. `sampling.pick` says what it computes."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from draftlight.runners.cuda.kernels import nvrtc
from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.sampling import NOT_FINITE, Pick, Rule, RunnerUp
from draftlight.system.errors import DraftlightError
from draftlight.trace.settings import MAX_DRAFT, MAX_TOP_CHOICES

MOST_ROWS = MAX_DRAFT + 1
_SLICES, _SLICE_WARPS, _DECIDING_WARPS = 256, 4, 16
_RESULT = struct.Struct(f"<2i4f{MAX_TOP_CHOICES}i{MAX_TOP_CHOICES}f")


def macros_for(overlap: bool) -> nvrtc.Macros:
    sizes = {"WIDEST": WIDTHS[-1], "CHOICES": MAX_TOP_CHOICES, "SLICES": _SLICES, "SLICE_WARPS": _SLICE_WARPS}
    return tuple((sizes | {"DECIDING_WARPS": _DECIDING_WARPS, "OVERLAP": int(overlap)}).items())


class DeviceScores(NamedTuple):
    """The picks of a pass that has ended."""

    results: memoryview
    rule: Rule

    def pick(self, node: int) -> Pick:
        token, choices, logprob, guess_probability, *rest = _RESULT.unpack_from(self.results, (node + 1) * _RESULT.size)
        if token < 0:
            raise DraftlightError(NOT_FINITE)
        top = zip(rest[2 : 2 + min(choices, self.rule.top_choices)], rest[2 + MAX_TOP_CHOICES :], strict=False)
        return Pick(
            token,
            logprob,
            (guess_probability,),
            tuple(top),
            *((rest[0], (RunnerUp(token, 0.0, rest[1]),)) if self.rule.drafting else ()),
        )


class Picker:
    def __init__(self, vocab_size: int, device: torch.device, overlap: bool) -> None:
        self._launch = nvrtc.load("pick.cu", macros_for(overlap), device)
        self._slices = min(_SLICES, -(-vocab_size // (32 * _SLICE_WARPS)) * _SLICE_WARPS)
        self._tallies = torch.zeros(MOST_ROWS, 2 * _SLICES + 1, dtype=torch.int64, device=device)
        self._lists = torch.zeros(MOST_ROWS, vocab_size, dtype=torch.int64, device=device)
        self._results = torch.zeros(MOST_ROWS * _RESULT.size, dtype=torch.uint8, pin_memory=device.type == "cuda")
        self.results = self._results.numpy().data

    def pick(self, request: Tensor, logits: Tensor) -> None:
        """Queue the picks that the request asks for. `logits` is the whole pass's, and contiguous."""
        rows, launch = min(len(logits), MOST_ROWS), self._launch
        arguments = (request, logits, logits.shape[1], self._slices, self._tallies)
        blocks = rows * self._slices // _SLICE_WARPS
        launch("find_peaks", blocks, 32 * _SLICE_WARPS, arguments)
        launch("shortlist", blocks, 32 * _SLICE_WARPS, (*arguments, self._lists))
        launch("decide", rows, 32 * _DECIDING_WARPS, (*arguments, self._lists, self._results))
