"""What pictures ask of the CUDA runner's kernels, drafters, plan and checks. Their rows are made up."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from draftlight.checkpoint.footprint import measure
from draftlight.measure.synthetic import checks
from draftlight.measure.synthetic.shapes import PAIRS
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import reference
from draftlight.runners.cuda import loaded, memory, passes, selfcheck, setup, tree_check
from draftlight.runners.cuda.picture_check import made_up_span
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import HostScores, SamplingParams
from draftlight.runners.state import State
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import DraftlightError
from support.drafters import calm_model, save_pair
from support.families import FAMILIES, TOKENS, relative_error
from support.gpu import DEVICE, cuda_runner, record_on_tape, runner_with_rings
from support.tiny import byte_tokenizer


def rows(height, width, *, grid=False, both_ways=False, size=1.0):
    numbers = size * np.random.default_rng(height).standard_normal((height * width, 64), np.float32)
    return made_up_span(numbers, f"{height} {size}", (height, width) if grid else None, both_ways).tokens()


def unrounded(model, tokens):
    """The reference still keeps its keys in 16 bits."""
    return reference.logits(model, tokens, lambda numbers: numbers)


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    family, config = FAMILIES["gemma3"]
    calm_model(family, **config | {"num_attention_heads": 2, "num_key_value_heads": 1}).save_pretrained(
        folder := tmp_path_factory.mktemp("gemma")
    )
    byte_tokenizer().save_pretrained(folder)
    return open_checkpoint(str(folder)).model()


def test_the_kernels_take_rows_that_see_each_other_and_exceed_float16(gemma, monkeypatch, triton_kernels):
    if DEVICE == "cpu":  # The interpreter would take minutes over the check at load.
        monkeypatch.setattr(selfcheck, "check_kernels", lambda *_: None)
        monkeypatch.setattr(tree_check, "start", lambda *_: None)
    monkeypatch.setattr(setup, "choose_target", lambda _, __, device, ___: setup.Target(device, torch.float16))
    ours = runner_with_rings(gemma, device=DEVICE, nvrtc=False, triton=True, drafting=True)
    assert "Triton steps" in ours.description
    text = [1, *rows(1, 3, both_ways=True, size=1e6), 2, *rows(1, 5, both_ways=True, size=0.01), 3]
    assert relative_error(ours.logits(text, len(text)), unrounded(gemma, text)) < 0.02


@pytest.mark.parametrize("case", ["MTP", "assistant of a mixture", "DFlash for Qwen3.5"])
def test_a_trained_drafter_follows_the_pictures(tmp_path, case):
    target, drafter = save_pair(tmp_path, case).models()
    host, kind = runner_with_rings(target, room=0), {"grid" if "assistant" not in case else "both_ways": True}
    host.prefill([*rows(9, 2, **kind), 1])  # Leaves M-RoPE's table shifted.
    ours = host.attach(drafter, RunnerOptions(context=520, drafting=True))
    for text in ([*TOKENS[:9], *rows(4, 5, **kind), 7], [*TOKENS[:9], *rows(11, 6, **kind), 7, 8], TOKENS[:30]):
        expected = reference.draft_logits(target, drafter, text, [5, 6], lambda numbers: numbers)
        assert relative_error(ours.rows(text, Tree.chain([5, 6])).numpy(), expected) < 0.005


def test_penalties_on_the_device_pass_over_a_pictures_rows(tiny_target, monkeypatch, cuda_kernels):
    monkeypatch.setattr(setup, "offers", lambda *_: [])
    monkeypatch.setattr(selfcheck, "RULES", selfcheck.RULES[:1])
    ours = cuda_runner(tiny_target, device=DEVICE, nvrtc=True, triton=False, drafting=True, context=12)
    text, params = [1, *rows(2, 3), 2], SamplingParams(top_choices=5, repetition_penalty=9, presence_penalty=1)
    expected = HostScores(ours.logits(text, 1).copy(), text, NO_GUESSES, params, 0).sample(ROOT)
    ours.reset_cache()
    assert ours.passes.picker
    selfcheck.require_same_pick(ours.score(text, NO_GUESSES, params, 0).sample(ROOT), expected)


def test_a_saved_state_of_plain_numbers_comes_back_with_its_positions(tmp_path):
    model = save_pair(tmp_path, "MTP").models()[0]
    ours, text = runner_with_rings(model), [*TOKENS[:9], *rows(6, 7, grid=True), *TOKENS[:30]]
    ours.hold(text)
    snapshot, numbers = ours.snapshot(), list(map(int, text))
    state = State(numbers, ours.save_kv(True), [snapshot._replace(tokens=numbers)])
    ours.prefill([*rows(3, 3, grid=True), 1])
    ours.load_kv(state, len(text), False)
    ours.restore(len(text), snapshot)
    assert ours.cached(text) == len(text)
    assert relative_error(ours.logits([*text, 4], 1), unrounded(model, [*text, 4])[-1:]) < 0.005


def test_words_keep_their_graphs_before_and_after_a_picture(tiny_target, monkeypatch):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    ours, eager, real = cuda_runner(tiny_target), [], passes.Passes.work
    monkeypatch.setattr(
        passes.Passes, "work", lambda self, shape, *rest: eager.append(shape[0]) or real(self, shape, *rest)
    )
    text = [1, 2, *rows(2, 3), 3, 4]
    for end in (2, 9, 10):
        ours.logits(text[:end], 1)
    assert eager == [8]


class AlwaysCausal(TorchOperations):
    def attention(self, *arguments):
        attend = super().attention(*arguments)
        return lambda qkv, layer: attend(qkv, layer._replace(attention=replace(layer.attention, mask="causal")))


def test_kernels_that_get_a_picture_wrong_give_way_if_the_model_can_see(gemma, monkeypatch):
    monkeypatch.setattr(setup, "triton_problem", lambda *_: None)
    monkeypatch.setattr(setup, "triton_operations", AlwaysCausal)
    options = RunnerOptions(context=150, device="cpu")
    assert CudaRunner(gemma, options, triton=True).fallbacks == []
    ours = CudaRunner(gemma, replace(options, sees=True, picture_rows=16), triton=True)
    assert "with a picture, the kernels and torch differ" in ours.fallbacks[0]
    assert type(ours.passes.network.ops) is TorchOperations


def test_the_gpu_check_finds_a_table_that_ignores_pictures():
    def crooked(checkpoint, options):
        runner = checks.cuda_runner(checkpoint, options)
        runner.passes.place_pictures = lambda spans: None
        return runner

    with pytest.raises(selfcheck.MismatchError, match=r"after 383 tokens, .* logits differ"):
        checks.pictures("Qwen3.5", crooked, RunnerOptions(context=256, device="cpu"))


def test_the_chunk_and_the_rings_hold_the_longest_picture(gemma):
    model = measure(PAIRS["gemma4"].target.checkpoint("Q8_0"))
    usual, long = (memory.plan(model, 16384, 0, picture_rows=count) for count in (280, 1120))
    assert (usual, long.chunk) == (memory.plan(model, 16384, 0), 1120)
    assert long.cache > usual.cache and long.workspace > usual.workspace
    assert memory.plan(model, 16384, long.total, picture_rows=1120).chunk == 1120
    text = [*TOKENS, *rows(10, 10, both_ways=True), 1]
    with pytest.raises(DraftlightError, match="100 rows, and a pass takes 70"):
        runner_with_rings(gemma).prefill(text)
    ours = runner_with_rings(gemma, picture_rows=100)
    ours.chunk = 64  # As after running out of memory.
    assert relative_error(ours.logits(text, 101), unrounded(gemma, text)[-101:]) < 0.005
