"""What only a GPU can show. `draftlight bench --check-gpu` runs the same checks without pytest."""

import pytest

import draftlight
from draftlight.measure.synthetic import checks
from draftlight.runners.protocol import RunnerOptions
from support.gpu import needs_gpu

pytestmark = [pytest.mark.gpu, needs_gpu]
CHECKS = checks.tests(on_gpu=True)


@pytest.mark.parametrize("name", CHECKS)
def test_the_gpu_agrees_with_the_cpu(name):
    assert CHECKS[name](RunnerOptions(context=256, device="cuda:0"))


@pytest.mark.parametrize("draft_device", [None, "cpu"])
def test_a_pair_takes_the_gpu_with_no_flag(tiny_target, tiny_draft, draft_device):
    settings = draftlight.Settings(temperature=0, max_tokens=40, draft_max=4, draft_p_min=0, lookup=False)
    with draftlight.load(tiny_target, tiny_draft, draft_device=draft_device) as engine:
        assert engine.runner == "cuda"
        assert engine.info.description.endswith("picks on the GPU, graphs")
        verdicts = {guess.verdict for one in engine.stream("Hello", settings) for guess in one.guesses}
    assert {"accepted", "rejected"} <= verdicts
