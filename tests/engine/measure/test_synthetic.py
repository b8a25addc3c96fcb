"""The synthetic benchmark and the GPU check, as far as a CPU can run them."""

import json
import statistics
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from draftlight.measure import synthetic
from draftlight.measure.synthetic import checks, inspection, timing
from draftlight.measure.synthetic.random_model import random_checkpoint
from draftlight.measure.synthetic.shapes import PAIRS
from draftlight.runners.cuda import setup, tiling
from draftlight.runners.cuda.runner import CudaRunner
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import Pick
from draftlight.system import devices
from draftlight.system.errors import CancelledError, DraftlightError
from support.gpu import needs_triton

OPTIONS = RunnerOptions(context=256, device="cpu")


@pytest.fixture(scope="module")
def report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "REPEATS", 3)
        return synthetic.check_gpu("tiny", device="cpu")


def test_the_check_passes_on_the_cpu_and_times_both_runners(report):
    assert [check for check in report.checks if not check.passed] == []
    assert any("mm" in name for name in report.profile)
    document = json.loads(json.dumps(report.to_json()))["synthetic"]
    assert (document["synthetic"], document["acceptance"], document["aims"]) == (True, 0.8, [])
    for name in ("cuda", "transformers"):
        assert list(document["runners"][name]["pass_seconds"]) == ["1", "2", "4", "8", "16", "32"]
    for words in (
        "Synthetic: random weights",
        "accepted 80%",
        "says nothing of the speed on a GPU",
        "All checks passed",
    ):
        assert words in report.to_text()


def test_aims_are_judged_from_the_timings(report):
    timings = replace(
        report.synthetic.runners["cuda"],
        pass_seconds={1: 0.010, 8: 0.012},
        guess_seconds=0.002,
        plain_tokens_per_second=90,
    )
    aims = timing.aims(timings, 8 * 10**9, 1000e9)
    assert [(round(aim.found, 6), aim.met) for aim in aims] == [(0.72, True), (0.2, True), (1.2, False)]
    assert "MISSED checking 8 tokens, against one: 1.20" in replace(report.synthetic, aims=aims).to_text()


def test_a_wrong_result_fails_the_check_and_the_rest_still_runs(monkeypatch, report):
    def crooked(checkpoint, options):
        runner = CudaRunner(checkpoint, options)
        runner.passes.cache.rotary[500:] *= -1
        return runner

    tests = {"far": lambda options: checks.logits("Qwen3", "Q8_0", crooked, options)}
    monkeypatch.setattr(checks, "tests", lambda *_, **__: tests)
    monkeypatch.setattr(timing, "compare", lambda *_: report.synthetic)
    found = synthetic.check_gpu("tiny", device="cpu")
    assert not found.passed
    assert [check.passed for check in found.checks] == [False, True, True]
    assert "FAILED far: MismatchError: scoring 1 of 1020 tokens differs" in found.to_text()


@pytest.mark.parametrize("guesses", [0, 4, 8])
def test_the_script_accepts_at_its_stated_rate(guesses):
    expected = sum(0.8**place for place in range(1, guesses + 1))
    assert statistics.mean(timing.accepted_counts(guesses, 128)) == pytest.approx(expected, rel=0.02)


def test_scripted_rounds_do_the_work_of_real_ones():
    passes, picks = [], []

    def fake(name):
        scores = SimpleNamespace(pick=lambda row, *_: picks.append((name, row)) or Pick(1, 0.0))
        return SimpleNamespace(read=len, score=lambda tokens, last: passes.append((name, len(tokens), last)) or scores)

    timing.play(fake("target"), fake("draft"), [0] * 10, 2, [2, 0], OPTIONS)
    first, second = ([("draft", at, 1), ("draft", at + 1, 1), ("target", at + 2, 3)] for at in (10, 13))
    assert passes == first + second
    assert [row for name, row in picks if name == "target"] == [0, 1, 2, 0]


@pytest.mark.parametrize(("part", "billions"), [("target", 8.03), ("draft", 1.24)])
def test_the_default_shapes_have_the_parameters_of_the_llama_pair(part, billions):
    checkpoint = random_checkpoint(getattr(PAIRS[synthetic.SHAPES[0]], part), "Q8_0")
    count = sum(torch.Size(checkpoint.weight(name).shape).numel() for name in checkpoint.weight_names())
    assert round(count / 1e9, 2) == billions


@pytest.mark.parametrize("kind", ["BF16", "F16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"])
def test_random_weights_are_of_the_usual_size_and_read_alike_in_pieces(kind):
    weight = random_checkpoint(PAIRS["tiny"].target, kind).weight("lm_head.weight")
    whole = weight.floats()
    assert whole.shape == weight.shape
    assert 0.015 < whole.std() < 0.025
    assert abs(whole.mean()) < 0.002
    assert (whole[700:900] == weight.floats(700, 900)).all()
    assert len({row.tobytes() for row in whole}) == len(whole)


@needs_triton
def test_tuning_keeps_the_fastest_tiling_for_later_loads(monkeypatch):
    names, times = list(tiling.TILINGS)[:2], iter([2.0, 1.0])
    monkeypatch.setattr(inspection, "TILINGS", names)
    monkeypatch.setattr(timing, "median_seconds", lambda *_: next(times))
    monkeypatch.setattr(setup, "choose_dtype", lambda *_: torch.float16)
    config = dict(PAIRS["tiny"].draft.config) | {"vocab_size": 64, "num_attention_heads": 1}
    checkpoint = random_checkpoint(replace(PAIRS["tiny"].draft, config=config), "Q8_0")
    runner = CudaRunner(checkpoint, replace(OPTIONS, device="cuda" if devices.has_cuda() else "cpu"), kernels=False)
    runner.passes.ops = setup.triton_operations(checkpoint.architecture(), torch.float16, runner.device)
    assert list(inspection.tune(runner, 0, OPTIONS)) == names[::-1]
    assert tiling.saved_tiling(setup.device_name(runner.device)) == names[1]


def test_without_a_gpu_only_the_tiny_shape_runs_unasked(monkeypatch):
    monkeypatch.setattr(devices, "nvidia_gpus", list)
    with pytest.raises(DraftlightError, match=r"needs an NVIDIA GPU.*--synthetic tiny"):
        synthetic.run_synthetic()
    with pytest.raises(DraftlightError, match="needs an NVIDIA GPU"):
        synthetic.check_gpu("tiny")
    with pytest.raises(DraftlightError, match="must be one of 8b"):
        synthetic.run_synthetic("huge")
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        synthetic.run_synthetic("tiny", cancel=cancel, progress=lambda event: event.stage == "measure" and cancel.set())
