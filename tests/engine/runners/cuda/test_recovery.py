"""A GPU that dies or hangs, the steps down from there, and the checks that a load may skip. All with stand-ins."""

import threading
from types import SimpleNamespace

import pytest
import torch

import draftlight
from draftlight import GpuFaultError, internal
from draftlight.checkpoint.formats import FORMATS
from draftlight.runners import torch_memory
from draftlight.runners.cuda import graphs, guard, loaded, long_check, selfcheck, setup, tree_check
from draftlight.runners.cuda.matrices import Packed
from draftlight.runners.cuda.torch_ops import TorchOperations, TorchProducts
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.select import RunnerChoice
from draftlight.system import devices, gpu_history
from draftlight.vision.network import Network
from support.drafters import save_pair
from support.families import FAMILIES
from support.gpu import cuda_runner, record_on_tape, runner_with_rings
from support.hub import GB, set_memory
from support.seeing import picture, save_seeing, user
from support.tiny import save_model


class Card:
    """One that can overlap kernels. Torch stands in for them, and `fails` says with which it dies."""

    def __init__(self, monkeypatch):
        self.dead, self.fails, self.faults = False, lambda kernels: False, []
        card = self

        class Steps(TorchOperations):
            name = "Triton steps"

            def __init__(self, epsilon, dtype, overlap=False):
                super().__init__(epsilon, dtype)
                self.overlap = overlap

            def gate(self, *arguments):
                card.work("overlap" if self.overlap else "triton")
                return super().gate(*arguments)

        class Products(TorchProducts):
            name = "CUDA products"

            def __init__(self, *_):
                pass

            def multiply(self, *arguments):
                card.work("products")
                return super().multiply(*arguments)

        monkeypatch.setattr(gpu_history, "_faults", self.faults)
        monkeypatch.setattr(guard, "is_dead", lambda: self.dead)
        monkeypatch.setattr(guard, "never_free", lambda held: None)
        monkeypatch.setattr(setup, "capability", lambda device: (12, 0))
        monkeypatch.setattr(setup, "nvrtc_problem", lambda device: None)
        monkeypatch.setattr(setup, "triton_problem", lambda device: None)
        monkeypatch.setattr(setup, "triton_operations", Steps)
        monkeypatch.setattr(setup, "KernelProducts", Products)
        monkeypatch.setattr(setup, "choose_target", lambda *_: setup.Target(torch.device("cpu"), torch.float32))
        monkeypatch.setattr(selfcheck, "start_picker", lambda *_: self.work("picks"))
        monkeypatch.setattr(selfcheck, "first_inexact_width", lambda passes: None)
        monkeypatch.setattr(tree_check, "_check", lambda *_: self.work("trees"))

    def work(self, part):
        self.dead |= self.fails(part)
        if self.dead:
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nand pages more")

    def restart(self):
        self.dead = False
        self.faults.clear()

    def load(self, model, **options):
        return cuda_runner(model, nvrtc=True, triton=True, **options)


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


@pytest.mark.parametrize(
    ("fails", "restarts", "left"),
    [
        ({"overlap"}, 1, "CUDA products, Triton steps"),
        ({"overlap", "triton"}, 2, "CUDA products, torch steps"),
        ({"picks"}, 1, "CUDA products, Triton steps"),
        ({"trees"}, 1, "CUDA products, Triton steps"),
    ],
)
def test_what_kills_the_gpu_at_load_is_left_out_after_a_restart(card, tiny_target, fails, restarts, left):
    card.fails = fails.__contains__
    for _ in range(restarts):
        with pytest.raises(GpuFaultError, match=r"illegal memory access was encountered\). Restart"):
            card.load(tiny_target)
        with pytest.raises(GpuFaultError):
            card.load(tiny_target)
        card.restart()
    ours = card.load(tiny_target)
    assert left in ours.description and set(gpu_history.left_out()) == fails
    assert ours.branches == (fails != {"trees"})
    assert len([one for one in ours.notices if "failed with" in one.message]) == len(fails)


def test_faults_in_replies_lead_down_to_the_cpu_and_a_new_driver_begins_afresh(card, tiny_target, monkeypatch):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    monkeypatch.setattr(loaded.Passes, "wait", lambda self: card.work("reply"))
    monkeypatch.setattr(loaded.Passes, "shapes", lambda self, branches: [(1, self.positions, False)] * (not branches))
    set_memory(monkeypatch, 16 * GB, gpu=8 * GB)
    monkeypatch.setattr(devices, "has_cuda", lambda: True)
    monkeypatch.setattr(devices, "usable_gpus", devices.nvidia_gpus)
    heard = []
    stop_listening = draftlight.on_gpu_fault(heard.append)
    while internal.choose_runner().runner == "cuda":
        ours, card.fails = card.load(tiny_target), "reply".__eq__
        with pytest.raises(GpuFaultError) as raised:
            ours.logits([1, 2], 1)
        assert heard.pop() is raised.value and not heard
        card.restart()
    stop_listening()
    assert list(gpu_history.left_out()) == ["overlap", "triton", "graphs", "cuda"]
    assert "goes without the CUDA runner" in internal.choose_runner().notices[0].message
    with monkeypatch.context() as patch:
        patch.setattr(devices, "nvidia_driver", lambda: "999.1")
        assert internal.choose_runner().runner == "cuda"
    draftlight.retry_gpu()
    assert internal.choose_runner().runner == "cuda"


def test_after_a_tower_has_killed_the_gpu_the_processor_encodes_pictures(card, tmp_path, monkeypatch):
    monkeypatch.setattr(draftlight.loading, "choose_runner", lambda *_: RunnerChoice("cuda", ""))
    real, card.fails = Network.__call__, "tower".__eq__
    save_seeing(tmp_path, "smolvlm")
    monkeypatch.setattr(Network, "__call__", lambda *given: (guard._innermost and card.work("tower")) or real(*given))
    chat, settings = [user(picture())], draftlight.Settings(max_tokens=1)
    with draftlight.load(str(tmp_path), None, "cuda", 200, device="cpu") as engine, pytest.raises(GpuFaultError):
        list(engine.stream(chat, settings))
    card.restart()
    with draftlight.load(str(tmp_path), None, "cuda", 200, device="cpu") as engine:
        assert len(list(engine.stream(chat, settings))) == 1
        assert ["without the GPU for encoding pictures" in one.message for one in engine.info.notices] == [True]


def test_an_error_that_leaves_the_gpu_alive_takes_both_kernels_without_overlap(card, tiny_target):
    def fails(part):
        if part == "overlap":
            raise RuntimeError("ptxas failed")
        return False

    card.fails = fails
    assert card.load(tiny_target).fallbacks == [
        "The GPU kernels failed their check (ptxas failed), so a slower path is used: CUDA products, Triton steps."
    ]
    assert not gpu_history.left_out()


def test_work_that_shows_no_sign_of_life_is_reported_while_it_still_hangs(card):
    inside, release = threading.Barrier(2), threading.Event()

    def hang():
        with guard.guarded("cuda", 9), guard.guarded("triton", 3):
            inside.wait()
            release.wait()

    with guard.guarded("graphs", 2):
        for _ in range(5):
            guard.tick()
            guard.sign_of_life()
    (thread := threading.Thread(target=hang)).start()
    inside.wait()
    seen = [guard.tick() or len(card.faults) for _ in range(4)]
    release.set()
    thread.join()
    assert seen == [0, 0, 1, 1] and card.faults[0].hung and list(gpu_history.left_out()) == ["triton"]


@pytest.mark.parametrize(
    ("message", "dead"), [("CUDA error: unspecified launch failure", True), ("out of memory", False)]
)
def test_the_gpu_is_dead_if_waiting_for_it_fails(monkeypatch, message, dead):
    def synchronize():
        raise RuntimeError(message)

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    assert guard.is_dead() == dead


def test_a_pass_spares_later_loads_the_check_until_anything_changes(card, tmp_path, monkeypatch):
    pair, stages = save_pair(tmp_path, "MTP"), []

    def checked(model=pair.target, **options):
        stages.clear()
        ours = card.load(model, progress=lambda step: stages.append(step.message), **options)
        guest = ours.attach(
            pair.models()[1], RunnerOptions(context=200, progress=lambda step: stages.append(step.message))
        )
        assert "Triton steps" in ours.description and "Triton steps" in guest.description
        return ["Checking the model" in stages, "Checking the drafter" in stages], guest.logits([1, 2, 3], 1)

    (first, expected), (second, found) = checked(), checked()
    assert (first, second) == ([True, True], [False, False]) and (found == expected).all()
    assert checked(context=300)[0] == [True, True]
    monkeypatch.setattr(devices, "nvidia_driver", lambda: "999.1")
    assert checked()[0] == [True, True]


def test_a_load_that_had_to_fall_back_is_checked_again(card, tiny_target, monkeypatch):
    monkeypatch.setattr(selfcheck, "start_picker", lambda passes, overlap, trusted: trusted or 1 / 0)
    assert [len(card.load(tiny_target).fallbacks) for _ in range(2)] == [1, 1]


def blind_from(position):
    class Blind(TorchOperations):
        def attention(self, start, count, span, tree):
            return super().attention(start, count, min(span, position), tree)

    return Blind


@pytest.mark.parametrize("position", [256, 1024])
def test_the_check_finds_a_fault_that_only_a_long_text_shows(tmp_path, monkeypatch, position):
    monkeypatch.setattr(setup, "triton_problem", lambda *_: None)
    monkeypatch.setattr(setup, "choose_target", lambda *_: setup.Target(torch.device("cpu"), torch.float32))
    monkeypatch.setattr(setup, "triton_operations", blind_from(position))
    ours = cuda_runner(save_model(tmp_path, max_position_embeddings=2048), triton=True, context=1200)
    assert "in a long text, the kernels and torch differ" in ours.fallbacks[0]


@pytest.mark.parametrize("family", ["gemma4 small", "qwen3.5"])
def test_the_long_text_goes_round_rings_and_through_states_as_a_chat_does(tmp_path, family):
    name, config = FAMILIES[family]
    model = draftlight.models.source.open_checkpoint(save_model(tmp_path, name, **config)).model()
    ours, tokens = runner_with_rings(model), []
    real = ours.passes.run
    ours.passes.run = lambda part, *rest: tokens.extend(part) or real(part, *rest)
    found = long_check.logits(ours.passes)[-1]
    del ours.passes.run
    ours.reset_cache()
    assert len(tokens) == 520 and selfcheck.difference(found, torch.tensor(ours.logits(tokens, 9))) < 1e-3


@pytest.mark.parametrize("kind", FORMATS)
def test_packed_weights_widen_to_the_type_that_was_asked_for(kind):
    matrix = Packed.zeros(FORMATS[kind], 2, 256, torch.device("cpu"))
    assert matrix.floats(slice(2), torch.bfloat16).dtype == torch.bfloat16


def test_free_memory_is_no_more_than_the_card_has(monkeypatch):
    set_memory(monkeypatch, 16 * GB, gpu=5 * GB)
    for name, value in {"mem_get_info": (7 * GB, 8 * GB), "memory_reserved": 30, "memory_allocated": 20}.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, value=value: value)
    assert torch_memory.free_bytes(torch.device("cuda:0")) == 5 * GB + 10


def test_no_graph_of_a_stream_is_destroyed_while_another_can_be_replayed(monkeypatch):
    destroyed = []

    class Graph:
        capture_begin = capture_end = replay = lambda *_, **__: None

        def __del__(self):
            destroyed.append(1)

    for name in ("graph_pool_handle", "synchronize", "Stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: SimpleNamespace())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: threading.Lock())
    record = graphs.recorder(torch.device("cuda:0"))
    replays = [record(int), record(int)]
    del record, replays[0]
    assert not destroyed
    del replays
    assert len(destroyed) == 2
