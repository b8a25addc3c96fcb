"""How the CUDA runner starts: its own checks, its fallbacks, and its memory."""

import contextlib
import gc
import sys
import threading
import weakref
from types import SimpleNamespace

import pytest
import torch

from draftlight.checkpoint.footprint import measure
from draftlight.measure.synthetic.shapes import PAIRS, shape
from draftlight.models.memory import estimate
from draftlight.models.source import open_checkpoint
from draftlight.runners.cuda import graphs, loaded, memory, runner, setup
from draftlight.runners.cuda.kernels import pick
from draftlight.runners.cuda.memory import WORKSPACE
from draftlight.runners.cuda.torch_ops import TorchOperations, TorchProducts
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.tree import NO_GUESSES, ROOT
from draftlight.system.errors import CancelledError, NotEnoughMemoryError, UnsupportedError
from support.gpu import DEVICE, cuda_runner, logits_of, record_on_tape, reference_logits, some_tokens
from support.hub import set_memory
from support.tiny import build_model

GIB = 2**30


def assert_works(ours, tolerance=2e-4):
    tokens = some_tokens(12)
    expected = reference_logits(build_model(), tokens, 3)
    torch.testing.assert_close(logits_of(ours, tokens, 3), expected, atol=tolerance, rtol=0)


class NotCausal(TorchOperations):
    def attention(self, *arguments):
        attend = super().attention(*arguments)
        return lambda *arguments: attend(*arguments).flip(0)


class Poisonous(TorchOperations):
    def attention(self, *arguments):
        attend = super().attention(*arguments)
        return lambda qkv, layer: attend(qkv, layer._replace(cache=layer.cache.fill_(torch.nan)))


class Uncompilable(TorchOperations):
    def gate(self, *_):
        raise RuntimeError("out of resource: shared memory\nand pages more")


class BakesInItsPosition(TorchOperations):
    def attention(self, start, count, span, tree):
        return super().attention(start.new_full((1,), start.numpy()[0]), count, span, tree)


class WaitsForTheDevice(TorchOperations):
    def attention(self, start, count, span, tree):
        return super().attention(start, count, int(start) + count, tree)


@pytest.mark.parametrize(
    ("faulty", "reason"),
    [(NotCausal, "the kernels and torch differ"), (Poisonous, "not numbers"), (Uncompilable, "shared memory)")],
)
def test_faulty_kernels_give_way_to_torch_and_the_user_is_told(tiny_target, monkeypatch, faulty, reason):
    monkeypatch.setattr(setup, "triton_problem", lambda *_: None)
    monkeypatch.setattr(setup, "triton_operations", faulty)
    ours = cuda_runner(tiny_target, triton=True)
    [notice] = ours.notices
    assert "GPU kernels failed" in notice.message
    assert reason in notice.message
    assert_works(ours, 0.1)


def test_without_the_compilers_torch_serves_and_a_draft_keeps_its_floats(tiny_target, monkeypatch):
    monkeypatch.setitem(sys.modules, "draftlight.runners.cuda.kernels.triton_ops", None)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    ours = cuda_runner(tiny_target, nvrtc=True, triton=True, drafting=True)
    assert 'pip install "cuda-bindings==13.*"' in ours.notices[0].message
    assert "pip install triton" in ours.notices[1].message
    assert_works(ours)


@pytest.mark.parametrize(
    ("faulty", "reason"), [(BakesInItsPosition, "a graph and its eager pass differ"), (WaitsForTheDevice, "capturing")]
)
def test_a_wrong_or_failed_graph_gives_way_to_eager_passes(tiny_target, monkeypatch, faulty, reason):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    monkeypatch.setattr(loaded, "TorchOperations", faulty)
    ours = cuda_runner(tiny_target)
    [notice] = ours.notices
    assert reason in notice.message
    assert ours.description.endswith("no graphs")
    assert_works(ours)


def test_a_card_before_ampere_keeps_torch_operations(tiny_target, monkeypatch):
    monkeypatch.setattr(setup, "capability", lambda device: (7, 5))
    ours = cuda_runner(tiny_target, nvrtc=True, triton=True)
    assert ["RTX 30 series" in message for message in ours.fallbacks] == [True, True]
    assert "torch products, torch steps, picks on the CPU" in ours.description


def test_faulty_triton_kernels_leave_the_products_their_kernel(tiny_target, monkeypatch, cuda_kernels):
    monkeypatch.setattr(setup, "triton_problem", lambda *_: None)
    monkeypatch.setattr(setup, "triton_operations", lambda epsilon, dtype, *_: Uncompilable(epsilon, dtype))
    ours = cuda_runner(tiny_target, device=DEVICE, nvrtc=True, triton=True, drafting=True)
    assert ours.fallbacks[0].endswith("a slower path is used: CUDA products, torch steps.")


@pytest.mark.parametrize("fault", [{"token_id": 1}, {"logprob": -9.0}, {"top_choices": ()}, {"runners_up": ()}])
def test_wrong_picks_give_way_to_the_hosts(tiny_target, monkeypatch, cuda_kernels, fault):
    real = pick.DeviceScores.sample
    monkeypatch.setattr(pick.DeviceScores, "sample", lambda *arguments: real(*arguments)._replace(**fault))
    monkeypatch.setattr(setup, "offers", lambda *_: [])
    ours = cuda_runner(tiny_target, device=DEVICE, nvrtc=True, triton=False)
    assert ours.fallbacks[0].startswith("Picking tokens on the GPU failed its check")
    assert ours.score([1, 2], NO_GUESSES, SamplingParams(), 0).sample(ROOT).token_id == ours.logits([1, 2], 1).argmax()


class RowByRow(TorchProducts):
    """Rounds alike at every width, but for a last bit from 16 tokens on."""

    def multiply(self, inputs, projection, out=None):
        rows = torch.cat([TorchProducts().multiply(row[None] * 0 + 1, projection) for row in inputs])
        rows = rows.nextafter(rows + 1) if len(inputs) >= 16 else rows
        return rows if out is None else out.copy_(rows)


def test_bits_that_change_with_the_width_give_a_notice_and_no_fallback(tiny_target, monkeypatch, cuda_kernels):
    monkeypatch.setattr(loaded, "TorchProducts", RowByRow)
    monkeypatch.setattr(setup, "offers", lambda *_: [])
    ours = cuda_runner(tiny_target, device=DEVICE, nvrtc=True, triton=False)
    assert ours.fallbacks == []
    assert "a pass of 16 tokens rounds differently" in ours.notices[0].message
    assert "chains of guesses and not trees" in ours.notices[1].message
    assert not ours.branches


def test_a_runner_that_is_wrong_without_kernels_refuses_to_start(tiny_target, monkeypatch):
    monkeypatch.setattr(loaded, "TorchOperations", NotCausal)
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
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    ours, tokens = cuda_runner(tiny_target, context=context), some_tokens(context)
    assert ours.notices == []
    torch.testing.assert_close(logits_of(ours, tokens, 1), reference_logits(build_model(), tokens, 1))


def test_floats_that_do_not_fit_take_eight_bits_and_say_so(monkeypatch):
    checkpoint = PAIRS["tiny"].target.checkpoint("BF16")
    high_precision = memory.plan(measure(checkpoint), 200, 10**10)
    monkeypatch.setattr(loaded, "free_bytes", lambda device: high_precision.total - 1)
    ours = runner.CudaRunner(checkpoint.model(), runner.RunnerOptions(context=200, device="cpu", memory=high_precision))
    assert "BF16 weights run at 8 bits" in ours.description
    assert "runs with 8-bit weights" in ours.notices[0].message


def test_more_room_buys_16_bits_then_the_embedding_then_longer_chunks():
    model = measure(PAIRS["8b"].target.checkpoint("BF16"))
    plans = [memory.plan(model, 4096, int(room * 1e9)) for room in (0, 16.1, 17.1, 17.5, 80)]
    assert [(plan.high_precision, plan.embedding_on_gpu, plan.chunk) for plan in plans] == [
        (False, False, 512),
        (True, False, 512),
        (True, True, 512),
        (True, True, 1024),
        (True, True, 2048),
    ]
    assert not memory.plan(model, 4096, 80 * 10**9, drafting=True).high_precision


def test_the_reference_pair_and_a_14b_file_fit_12_gb(monkeypatch):
    set_memory(monkeypatch, 32 * GIB, gpu=11 * GIB)  # A desktop takes some.
    for kind in ("Q8_0", "BF16"):
        need = estimate(
            [measure(one.checkpoint(kind)) for one in (PAIRS["8b"].target, PAIRS["8b"].draft)], "cuda", 4096
        )
        assert 7.9e9 < need.weights[0] < 8e9
        assert need.fits
    qwen = shape("Qwen3 14B", 40, 5120, 17408, 40, 8, 151936)
    four, six = (estimate([measure(qwen.checkpoint(kind))], "cuda", 4096, frugal=True) for kind in ("Q4_K", "Q6_K"))
    assert 0.8 * four.needed + 0.2 * six.needed < four.free  # Q4_K_M keeps the head and some projections at 6 bits.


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
    checkpoint = PAIRS["8b"].target.checkpoint("Q8_0")
    monkeypatch.setattr(loaded, "free_bytes", lambda device: int(free))
    with pytest.raises(NotEnoughMemoryError, match=remedy):
        runner.CudaRunner(checkpoint.model(), runner.RunnerOptions(context=8192, device="cpu"))
    fitting, more = (memory.plan(measure(checkpoint), context, 0).total for context in (4096, 4096 + 256))
    assert fitting <= 9e9 < more


@pytest.mark.parametrize(
    ("error", "kind"), [(torch.OutOfMemoryError, NotEnoughMemoryError), (CancelledError, CancelledError)]
)
def test_a_load_that_fails_frees_what_it_took_while_the_error_is_still_held(tiny_target, monkeypatch, error, kind):
    taken = []

    def fail(passes, *_):
        taken.extend(map(weakref.ref, (passes.weights.matrices()[0].weights, passes.cache.layers[0])))
        raise error("no")

    monkeypatch.setattr(loaded.selfcheck, "start", fail)
    with pytest.raises(kind) as held:
        cuda_runner(tiny_target)
    assert [reference() for reference in taken] == [None, None], held


def test_closing_frees_weights_and_graphs(tiny_target, monkeypatch):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    ours = cuda_runner(tiny_target)
    taken = weakref.ref(ours.passes.weights.matrices()[0].weights)
    ours.close()
    assert taken() is None


@pytest.mark.parametrize("stage", ["load", "compile"])
def test_a_load_reports_progress_and_can_be_stopped(tiny_target, monkeypatch, stage):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    cancel, after = threading.Event(), []

    def progress(event):
        after.extend([event] if cancel.is_set() else [])
        if event.stage == stage and 0 < event.done < event.total:
            cancel.set()

    with pytest.raises(CancelledError):
        cuda_runner(tiny_target, progress=progress, cancel=cancel)
    assert after == []


def test_the_plan_of_a_tiny_model_is_what_a_hand_count_gives(tiny_target):
    rows = 2 * (64 + 32 + 32 + 64 + 128 + 128 + 64) + 2 * 259  # Each is one tile of 256 numbers.
    cache = 2 * 2 * 2 * 16 * (200 + 64)
    total = 2 * (256 * rows + cache) + 4 * 5 * 64 + WORKSPACE  # With five norms.
    assert memory.plan(measure(open_checkpoint(tiny_target)), 200, 10**9).total == total
