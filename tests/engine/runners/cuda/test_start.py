"""How the CUDA runner starts: its own checks, its fallbacks, and its memory."""

import contextlib
import gc
import sys
import threading
import weakref
from types import SimpleNamespace

import pytest
import torch

from draftlight.measure.synthetic.random_model import random_checkpoint
from draftlight.measure.synthetic.shapes import PAIRS, shape
from draftlight.models.source import open_checkpoint
from draftlight.runners.cuda import graphs, runner, setup, tiling
from draftlight.runners.cuda.memory import CUDA_CONTEXT, WORKSPACE, budget, choose_budget
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.system.errors import CancelledError, NotEnoughMemoryError, UnsupportedError
from support.gpu import cuda_runner, logits_of, record_on_tape, reference_logits, some_tokens
from support.tiny import build_model

GIB = 2**30


def assert_works(ours, tolerance=2e-4):
    tokens = some_tokens(12)
    expected = reference_logits(build_model(), tokens, 3)
    torch.testing.assert_close(logits_of(ours, tokens, 3), expected, atol=tolerance, rtol=0)


class NotCausal(TorchOperations):
    def attention(self, cache, start, count, span):
        attend = super().attention(cache, start, count, span)
        return lambda *arguments: attend(*arguments).flip(0)


class Poisonous(TorchOperations):
    def attention(self, cache, start, count, span):
        cache.layers[0].fill_(torch.nan)
        return super().attention(cache, start, count, span)


class Uncompilable(TorchOperations):
    def swiglu(self, product):
        raise RuntimeError("out of resource: shared memory\nand pages more")


class BakesInItsPosition(TorchOperations):
    def attention(self, cache, start, count, span):
        return super().attention(cache, start.new_full((1,), start.numpy()[0]), count, span)


class WaitsForTheDevice(TorchOperations):
    def attention(self, cache, start, count, span):
        return super().attention(cache, start, count, int(start) + count)


@pytest.mark.parametrize(
    ("faulty", "reason"),
    [(NotCausal, "the kernels and torch differ"), (Poisonous, "not numbers"), (Uncompilable, "shared memory)")],
)
def test_faulty_kernels_give_way_to_torch_and_the_user_is_told(tiny_target, monkeypatch, faulty, reason):
    monkeypatch.setattr(setup, "triton_problem", lambda *_: None)
    monkeypatch.setattr(setup, "triton_operations", lambda shape, dtype, device: faulty(shape, dtype))
    ours = cuda_runner(tiny_target, kernels=True)
    [notice] = ours.notices
    assert "Triton kernels failed" in notice.message
    assert reason in notice.message
    assert_works(ours, 0.02)


def test_without_triton_torch_serves_and_a_draft_keeps_its_floats(tiny_target, monkeypatch):
    monkeypatch.setitem(sys.modules, "draftlight.runners.cuda.triton_ops", None)
    ours = cuda_runner(tiny_target, kernels=True, drafting=True)
    assert "pip install triton" in ours.notices[0].message
    assert_works(ours)


@pytest.mark.parametrize(
    ("faulty", "reason"), [(BakesInItsPosition, "a graph and its eager pass differ"), (WaitsForTheDevice, "capturing")]
)
def test_a_wrong_or_failed_graph_gives_way_to_eager_passes(tiny_target, monkeypatch, faulty, reason):
    monkeypatch.setattr(runner, "recorder", lambda device: record_on_tape)
    monkeypatch.setattr(runner, "TorchOperations", faulty)
    ours = cuda_runner(tiny_target)
    [notice] = ours.notices
    assert reason in notice.message
    assert ours.description.endswith("no graphs")
    assert_works(ours)


def test_a_runner_that_is_wrong_without_kernels_refuses_to_start(tiny_target, monkeypatch):
    monkeypatch.setattr(runner, "TorchOperations", NotCausal)
    with pytest.raises(UnsupportedError, match="several tokens and one at a time differ"):
        cuda_runner(tiny_target)


def test_a_failed_capture_is_ended_and_leaves_its_stream(monkeypatch):
    calls = []

    @contextlib.contextmanager
    def on_stream(stream):
        calls.append("enter")
        try:
            yield
        finally:
            calls.append("leave")

    def end():
        calls.append("end")
        raise RuntimeError("a previous error")

    def work():
        calls.append(f"work, collecting {gc.isenabled()}")
        if "begin" in calls:
            raise RuntimeError("the cause")

    graph = SimpleNamespace(capture_begin=lambda *_, **__: calls.append("begin"), capture_end=end)
    for name in ("graph_pool_handle", "Stream", "synchronize", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: graph)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    with pytest.raises(RuntimeError, match="the cause"):
        graphs.recorder(torch.device("cuda:0"))(work)
    assert calls == ["enter", "work, collecting True", "begin", "work, collecting False", "end", "leave"]
    assert gc.isenabled()


@pytest.mark.parametrize("context", [2, 7])
def test_the_smallest_contexts_start(tiny_target, monkeypatch, context):
    monkeypatch.setattr(runner, "recorder", lambda device: record_on_tape)
    ours, tokens = cuda_runner(tiny_target, context=context), some_tokens(context)
    assert ours.notices == []
    torch.testing.assert_close(logits_of(ours, tokens, 1), reference_logits(build_model(), tokens, 1))


def test_floats_that_do_not_fit_take_eight_bits_and_say_so(tmp_path, monkeypatch):
    checkpoint = random_checkpoint(PAIRS["tiny"].target, "BF16")
    monkeypatch.setattr(runner, "free_bytes", lambda device: budget(checkpoint, 200, False).total)
    ours = runner.CudaRunner(checkpoint, runner.RunnerOptions(context=200, device="cpu"))
    assert "Q8_0 weights" in ours.description
    assert "runs with 8-bit weights" in ours.notices[0].message


def test_the_reference_pair_and_a_14b_file_fit_12_gb():
    free = 12 * GIB - CUDA_CONTEXT - GIB  # A desktop takes some.
    for kind in ("Q8_0", "BF16"):
        target = choose_budget(random_checkpoint(PAIRS["8b"].target, kind), 4096, free)
        draft = choose_budget(random_checkpoint(PAIRS["8b"].draft, kind), 4096, free - target.total, drafting=True)
        assert 7.9e9 < target.weights < 8e9
        assert target.total + draft.total < free
    qwen = shape("Qwen3 14B", 40, 5120, 17408, 40, 8, 151936)
    four, six = (budget(random_checkpoint(qwen, kind), 4096, False).total for kind in ("Q4_K", "Q6_K"))
    assert 0.8 * four + 0.2 * six < free  # Q4_K_M keeps the head, and half of two projections, at 6 bits.


@pytest.mark.parametrize(
    ("free", "remedy"),
    [
        (9e9, "A context of 4,096 tokens would fit"),
        (7e9, "Its Q4_K_M GGUF file would fit"),
        (4e9, "A model file of up to 3.0 GB would fit"),
        (5e8, "close other programs"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_with_what_would(monkeypatch, free, remedy):
    checkpoint = random_checkpoint(PAIRS["8b"].target, "Q8_0")
    monkeypatch.setattr(runner, "free_bytes", lambda device: int(free))
    with pytest.raises(NotEnoughMemoryError, match=remedy):
        runner.CudaRunner(checkpoint, runner.RunnerOptions(context=8192, device="cpu"))
    assert budget(checkpoint, 4096, False).total <= 9e9 < budget(checkpoint, 4096 + 256, False).total


@pytest.mark.parametrize(
    ("error", "kind"), [(torch.OutOfMemoryError, NotEnoughMemoryError), (CancelledError, CancelledError)]
)
def test_a_load_that_fails_frees_what_it_took_while_the_error_is_still_held(tiny_target, monkeypatch, error, kind):
    taken = []

    def fail(passes, *_):
        taken.extend(map(weakref.ref, (passes.weights.head[0].weights, passes.cache.layers[0])))
        raise error("no")

    monkeypatch.setattr(runner.selfcheck, "start", fail)
    with pytest.raises(kind) as held:
        cuda_runner(tiny_target)
    assert [reference() for reference in taken] == [None, None], held


def test_closing_frees_weights_and_graphs(tiny_target, monkeypatch):
    monkeypatch.setattr(runner, "recorder", lambda device: record_on_tape)
    ours = cuda_runner(tiny_target)
    taken = weakref.ref(ours.passes.weights.head[0].weights)
    ours.close()
    assert taken() is None


@pytest.mark.parametrize("stage", ["load", "compile"])
def test_a_load_reports_progress_and_can_be_stopped(tiny_target, monkeypatch, stage):
    monkeypatch.setattr(runner, "recorder", lambda device: record_on_tape)
    cancel, after = threading.Event(), []

    def progress(event):
        after.extend([event] if cancel.is_set() else [])
        if event.stage == stage and 0 < event.done < event.total:
            cancel.set()

    with pytest.raises(CancelledError):
        cuda_runner(tiny_target, progress=progress, cancel=cancel)
    assert after == []


def test_the_budget_of_a_tiny_model_is_what_a_hand_count_gives(tiny_target):
    numbers = 2 * (64 * (64 + 32 + 32 + 64) + 3 * 64 * 128) + 259 * 64
    cache = 2 * 2 * 2 * 16 * (200 + 64)
    assert budget(open_checkpoint(tiny_target), 200, False).total == 2 * (numbers + cache) + WORKSPACE


def test_a_saved_tiling_is_for_its_gpu_and_a_damaged_file_is_ignored(home):
    last = list(tiling.TILINGS)[-1]
    tiling.save_tiling("one", last)
    tiling.save_tiling("two", "of a later release")
    assert [tiling.saved_tiling(gpu) for gpu in ("one", "two", "three")] == [last, tiling.DEFAULT, tiling.DEFAULT]
    for damage in ("", "[]", '{"version": 1, "gpus": 3}'):
        (home / "cache" / "gpu-tilings.json").write_text(damage)
        assert tiling.saved_tiling("one") == tiling.DEFAULT
