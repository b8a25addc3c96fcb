"""Tries freshly compiled kernels on a small random model, before any real model depends on them."""

from contextlib import closing
from typing import Any

import numpy as np

from draftlight.checkpoint.random_model import RandomCheckpoint, llama_config
from draftlight.runners.cpu import reference
from draftlight.runners.cpu.runner import CpuRunner
from draftlight.runners.cpu.team import Serve
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import Rule
from draftlight.runners.tree import ROOT, Tree

CONFIG = llama_config(layers=1, hidden=64, wide=96, heads=4, kv_heads=2, vocabulary=50)


def try_kernels(kernels: Serve, config: dict[str, Any] = CONFIG, length: int = 20) -> None:
    model = RandomCheckpoint("the trial model", config, "F32", spread=0.1).model()
    tokens = [7 * n % model.description.vocab_size for n in range(length)]
    with closing(CpuRunner(model, RunnerOptions(context=length, threads=2), kernels)) as runner:
        together = runner.logits(tokens, length).copy()
        apart = [runner.logits(tokens[: n + 1], 1)[0].copy() for n in range(length)]
        forked = runner.score(tokens[:3], Tree([1, *tokens[3:5]], [ROOT, ROOT, 1]), Rule(), 0).logits[-1].copy()
        moved = runner.logits(tokens[:6], 1)[0].copy()
    expected = reference.logits(model, tokens)
    if not np.array_equal(together, apart) or not np.array_equal(together[4:6], [forked, moved]):
        raise ArithmeticError("a token's result depends on the size or shape of the pass")
    if not np.linalg.norm(together - expected) < 0.05 * np.linalg.norm(expected):
        raise ArithmeticError("the results are wrong")
