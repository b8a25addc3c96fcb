"""Sampling on the device picks what the host picks."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from draftlight.runners import device_scores
from draftlight.runners.device_scores import DeviceScores
from draftlight.runners.sampling import HostScores, Rule, noise, position_key
from draftlight.system.errors import DraftlightError
from support.gpu import DEVICE

RULES = st.builds(
    Rule,
    seed=st.integers(0, 2**64 - 1),
    temperature=st.sampled_from([0, 1e-5, 0.3, 0.7, 1, 4, 100]),
    top_k=st.sampled_from([0, 0, 0, 1, 40, 300, 10**6]),
    top_p=st.sampled_from([1, 1, 0, 0.5, 0.93]),
    min_p=st.sampled_from([0, 0, 0.001, 0.1, 1]),
    repetition_penalty=st.sampled_from([1, 1, 0.5, 2]),
    top_choices=st.sampled_from([0, 20]),
    drafting=st.booleans(),
    limit=st.sampled_from([None, 1500, 10**6]),
)


def assert_same(found, expected, temperature=0):
    assert found.token_id == expected.token_id
    assert found.logprob == pytest.approx(expected.logprob, abs=1e-4)
    assert found.guess_probability == pytest.approx(expected.guess_probability, rel=1e-3, abs=1e-30)
    assert dict(found.top_choices) == pytest.approx(dict(expected.top_choices), rel=1e-3, abs=1e-30)
    assert found.confidence == pytest.approx(expected.confidence, rel=1e-4)
    if min(found.margin, expected.margin) < 2 * temperature or not temperature:  # Beyond, it is an upper bound.
        assert found.margin == pytest.approx(expected.margin, abs=1e-3)


def rows_and_tokens(seed, width, spread, rows=4):
    rng = np.random.default_rng(seed)
    logits = (spread * rng.standard_normal((rows, width))).astype(np.float32)
    guesses = [int(rng.choice([row.argmax(), rng.integers(width)])) for row in logits[:-1]]
    return logits, [int(logits[1].argmax()), 3, *guesses]


@settings(max_examples=250, deadline=None, derandomize=True, database=None)
@given(RULES, st.integers(0, 999), st.sampled_from([8, 256, 2000, 2000]), st.sampled_from([0.1, 2, 6]), st.booleans())
def test_every_row_of_a_pass_gets_the_pick_of_the_host(rule, seed, width, spread, ties):
    logits, tokens = rows_and_tokens(seed, width, spread)
    logits = np.round(logits * 4) / 4 if ties else logits
    scores = DeviceScores(torch.tensor(logits, device=DEVICE), tokens)
    for row, guess in enumerate([*tokens[2:], None]):
        arguments = (row, rule, tokens[: 2 + row], seed + row, guess)
        assert_same(scores.pick(*arguments), HostScores(logits).pick(*arguments), rule.temperature)


def test_a_pick_that_the_pass_did_not_foresee_is_still_right():
    logits, tokens = rows_and_tokens(0, 2000, 3)
    scores, rule = DeviceScores(torch.tensor(logits), tokens), Rule(temperature=2, repetition_penalty=2)
    best = np.argsort(-logits[1])[:20].tolist()
    for arguments in [
        (0, rule, tokens[:2], 0, tokens[2]),
        (1, rule, tokens[:3], 1, int(logits[1].argmin())),
        (1, rule, best, 1, None),
        (1, rule, best, 77, None),
        (1, Rule(), best, 77, None),
    ]:
        assert_same(scores.pick(*arguments), HostScores(logits).pick(*arguments))


@pytest.mark.parametrize("rule", [Rule(), Rule(temperature=0.7), Rule(temperature=0.6, top_p=0.9, min_p=0.01)])
def test_a_whole_draft_is_judged_with_one_small_copy(monkeypatch, rule):
    logits, tokens = rows_and_tokens(0, 50_000, 5, rows=17)
    copies, real = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(tensor.nbytes) or real(tensor))
    scores = DeviceScores(torch.tensor(logits), tokens)
    for row, guess in enumerate([*tokens[2:], None]):
        scores.pick(row, rule, tokens[: 2 + row], 5 + row, guess)
    assert len(copies) == 1
    assert copies[0] < 17 * 3200


def test_the_noise_on_the_device_is_that_of_the_host():
    key = position_key(2**64 - 1, 9)
    found = device_scores._noise(torch.tensor([[device_scores._signed(key)]], device=DEVICE), 150_000)[0].cpu()
    expected = noise(key, np.arange(150_000))
    np.testing.assert_allclose(found[expected > -2], expected[expected > -2], atol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_numbers_are_an_error(bad):
    logits = torch.zeros(1, 1000).index_fill(1, torch.tensor(700), bad)
    with pytest.raises(DraftlightError, match="not numbers"):
        DeviceScores(logits, [1]).pick(0, Rule(temperature=1), [1], 0)
