"""pick.cu picks what the host picks: on a GPU if there is one, else in the emulator."""

import random

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from draftlight.measure.synthetic import checks
from draftlight.runners.cuda.request import _SEEN_AT, Picks, Request
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import HostScores, Rule
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import DraftlightError
from support.gpu import DEVICE

pytestmark = pytest.mark.usefixtures("cuda_kernels")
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


def assert_same(found, expected):
    assert found.token_id == expected.token_id
    assert found.logprob == pytest.approx(expected.logprob, abs=1e-4)
    assert sum(found.guess_probabilities) == pytest.approx(sum(expected.guess_probabilities), rel=1e-3, abs=1e-30)
    assert dict(found.top_choices) == pytest.approx(dict(expected.top_choices), rel=1e-3, abs=1e-30)
    assert [token for token, _ in found.top_choices] == [token for token, _ in expected.top_choices]
    assert found.confidence == pytest.approx(expected.confidence, rel=1e-4)
    assert not expected.confidence or found.margin == pytest.approx(expected.margin, rel=1e-4, abs=1e-3)


def rows_and_tokens(seed, width, spread, rows=4):
    rng = np.random.default_rng(seed)
    logits = (spread * rng.standard_normal((rows, width))).astype(np.float32)
    guesses = [int(rng.choice([row.argmax(), rng.integers(width)])) for row in logits[:-1]]
    return logits, [int(logits[1].argmax()), 3, *guesses]


def on_device(logits, tokens, rule, position=0):
    return checks.device_scores(torch.tensor(logits, device=DEVICE), tokens[:2], tokens[2:], rule, position)


@settings(max_examples=250, deadline=None, derandomize=True, database=None)
@given(RULES, st.integers(0, 999), st.sampled_from([8, 256, 2000, 2000]), st.sampled_from([0.1, 2, 6]), st.booleans())
@example(Rule(temperature=1e-5, top_p=0.5, top_choices=20), 0, 2000, 0.1, True)
def test_every_row_of_a_pass_gets_the_pick_of_the_host(rule, seed, width, spread, ties):
    logits, tokens = rows_and_tokens(seed, width, spread)
    logits = np.round(logits * 4) / 4 if ties else logits
    ours, host = (
        on_device(logits, tokens, rule, seed),
        HostScores(logits, tokens[:2], Tree.chain(tokens[2:]), rule, seed),
    )
    for node in range(ROOT, 3):
        assert_same(ours.pick(node), host.pick(node))


def test_a_vocabulary_of_real_size_gets_the_picks_of_the_host():
    assert checks.sampling(RunnerOptions(context=1, device=DEVICE)) == "36 picks equal the CPU's"


def test_a_rows_pick_has_the_same_bits_wherever_it_stands_in_a_pass():
    logits, tokens = rows_and_tokens(0, 5000, 2, rows=33)
    rule = Rule(seed=5, temperature=1.1, top_p=0.9, top_choices=20, drafting=True)
    together = on_device(logits, tokens, rule, 7).pick(31)
    for _ in range(2):  # The emulator's order of threads turns round with every launch.
        assert on_device(logits[32:], tokens[:2], rule, 39).pick(ROOT) == together


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_logits_that_are_not_numbers_are_an_error(bad):
    logits = np.zeros((1, 1000), np.float32)
    logits[0, 700] = bad
    with pytest.raises(DraftlightError, match="not numbers"):
        on_device(logits, [1, 2], Rule(temperature=1)).pick(ROOT)


def test_the_penalty_follows_a_text_that_grows_and_is_cut_back():
    request, rng, text = Request(100, torch.device("cpu")), random.Random(0), []
    for _ in range(200):
        text = text[: rng.choice([len(text), rng.randint(0, len(text))])] + rng.choices(range(100), k=rng.randint(1, 9))
        request.send([1], 0, 1, Picks(text, Rule(repetition_penalty=2), 0))
        bits = np.unpackbits(request.buffer.numpy().view(np.uint8)[_SEEN_AT:], bitorder="little")
        assert set(np.flatnonzero(bits)) == set(text)
