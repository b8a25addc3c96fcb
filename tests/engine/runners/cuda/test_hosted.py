"""Trained drafters on the CUDA runner, against their own libraries and the NumPy reference."""

import random
import weakref
from dataclasses import replace

import pytest
import torch

import draftlight
from draftlight.runners import select
from draftlight.runners.cpu import reference
from draftlight.runners.cuda import loaded, selfcheck, setup
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.runners.protocol import Host, RunnerOptions
from draftlight.runners.sampling import HostScores, SamplingParams
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError
from draftlight.trace.record import Trace
from support.drafters import BLOCK, CASES, KINDS, save_pair
from support.families import TOKENS, exact_logits, relative_error
from support.gpu import DEVICE, record_on_tape, runner_with_rings

OPTIONS = RunnerOptions(context=520, drafting=True)
TREE_PARENTS = [ROOT, ROOT, ROOT, 0, 2, 4, 4, 6]
LEVELS = {ROOT: 0, 0: 3, 3: 5, 5: 7, 7: 8}


def attached(folder, case, **options):
    pair = save_pair(folder, case)
    target, drafter = pair.models()
    host = runner_with_rings(target, **options)
    return host, host.attach(drafter, OPTIONS), pair, drafter


@pytest.mark.parametrize("case", CASES)
def test_logits_are_the_oracles_over_rounds_with_rejections_and_an_edit(tmp_path, monkeypatch, case):
    graphs = case in ("MTP", "assistant of a mixture", "DFlash")
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape if graphs else None)
    host, ours, pair, _ = attached(tmp_path, case, room=0 if graphs else 10**10)
    assert isinstance(host, Host)
    assert (ours.notices, ours.context, bool(host.passes.graphs), bool(ours.passes.graphs)) == ([], 488, graphs, graphs)
    rng, text = random.Random(0), TOKENS[:122]
    for step in range(5):
        tree = Tree(rng.sample(range(256), 8), TREE_PARENTS)
        if step % 2:
            found = ours.rows(text, tree)
        else:
            levels = ((Tree(tree.tokens[:end], tree.parents[:end]), first) for first, end in LEVELS.items())
            found = torch.cat([ours.rows(text, *level).clone() for level in levels])
        assert relative_error(found[[0, 3, 5, 7, 8]].numpy(), pair.oracle(text, tree.path(7))) < 2e-4
        host.score(text, tree if host.branches else Tree.chain(tree.path(7)), SamplingParams(), 0)
        text = text + tree.path([7, ROOT, 4, 2, 2][step])
        assert host.cached(text) == len(text)
        text = [*text[: 110 if step == 3 else None], 258]
    assert relative_error(host.logits(text, 1), exact_logits(pair.drafter.target, text)[-1:]) < 2e-4
    # The reference keeps its keys in 16 bits.
    assert relative_error(ours.logits(text, 1), reference.draft_logits(*pair.models(), text, [], lambda x: x)) < 0.02


@pytest.mark.parametrize("case", ["MTP", "DFlash"])
def test_the_device_picks_what_the_host_would_from_a_level_or_a_whole_tree(tmp_path, monkeypatch, cuda_kernels, case):
    real = selfcheck.start
    monkeypatch.setattr("draftlight.runners.cuda.kernels.pick._DECIDING_WARPS", 2)  # Each costs the emulator time.
    monkeypatch.setattr(selfcheck, "start", lambda passes, offers, _, *rest: real(passes, offers, True, *rest))
    _, ours, *_ = attached(tmp_path, case, device=DEVICE)
    assert "picks on the GPU" in ours.description
    text, tree = TOKENS[:9], Tree([5, 6, 7, 5, 8, 9, 6, 6], TREE_PARENTS)
    for penalty in (0, 1):
        params = SamplingParams(seed=1, temperature=2, top_choices=3, frequency_penalty=penalty, drafting=True)
        host = HostScores(ours.rows(text, tree).cpu().numpy().copy(), text, tree, params, 2)
        for first, end in [*LEVELS.items(), (ROOT, 8), (4, 8)]:
            scores = ours.score(text, Tree(tree.tokens[:end], tree.parents[:end]), params, 2, first)
            for node in range(first, end):
                found, expected = scores.sample(node), host.sample(node)
                assert found[:2] == pytest.approx(expected[:2], abs=0.01)


@pytest.mark.parametrize("case", KINDS)
def test_closing_frees_the_drafter_and_the_target_goes_on(tmp_path, case):
    host, ours, _, drafter = attached(tmp_path, case)
    assert torch.tensor(ours.logits([1, 2], 2)).isfinite().all()
    expected, cache = host.logits(TOKENS[:9], 1).copy(), weakref.ref(ours.passes.cache)
    second = host.attach(drafter, OPTIONS)
    assert host.cached(TOKENS) == 0
    with pytest.raises(DraftlightError, match="unloaded"):
        ours.logits([1, 2], 1)
    ours.close()
    assert cache() is None
    second.logits([1, 2], 1)
    second.close()
    assert host.passes.network.drafter is None
    assert relative_error(host.logits(TOKENS[:9], 1), expected) < 1e-5


@pytest.mark.parametrize("case", KINDS)
def test_a_reply_with_a_trained_drafter_is_the_plain_reply(tmp_path, monkeypatch, case):
    monkeypatch.setattr(draftlight.loading, "choose_runner", lambda *_: select.RunnerChoice("cuda", ""))
    pair, settings = save_pair(tmp_path, case), draftlight.Settings(temperature=3, seed=1, max_tokens=24, lookup=False)
    with draftlight.load(pair.target, pair.draft, "cuda", 200, device=DEVICE) as engine:
        assert (engine.runner, engine.info.trained_drafter) == ("cuda", case)
        plain, drafted = Trace(), Trace()
        for trace, most in ((plain, 0), (drafted, 3)):
            for event in engine.events("Hello", replace(settings, draft_max=most, draft_width=2, draft_p_min=0)):
                trace.add(event)
    assert drafted.token_ids == plain.token_ids
    assert 0 < drafted.figures.accepted < drafted.figures.drafted


def test_what_a_drafter_cannot_take_is_refused(tmp_path, monkeypatch):
    host, ours, _, drafter = attached(tmp_path, "DFlash")
    for text, tree in (([1], Tree.chain(range(BLOCK - 1))), ([259], NO_GUESSES), ([1] * 489, NO_GUESSES)):
        with pytest.raises(ValueError, match=r"Cannot|no token"):
            ours.score(text, tree, SamplingParams(), 0)
    monkeypatch.setattr(loaded, "free_bytes", lambda device: 1000)
    with pytest.raises(NotEnoughMemoryError, match="smaller context"):
        host.attach(drafter, OPTIONS)
    assert host.logits([1, 2], 1).shape == (1, 259)


class SeesNoMasks(TorchOperations):
    def attention(self, *arguments):
        attend = super().attention(*arguments)
        return lambda qkv, layer: attend(qkv, layer) * (layer.attention.mask != "block")


def test_kernels_that_are_wrong_only_for_the_drafter_give_way_only_there(tmp_path, monkeypatch):
    monkeypatch.setattr(setup, "triton_problem", lambda *_: None)
    monkeypatch.setattr(setup, "triton_operations", SeesNoMasks)
    host, ours, *_ = attached(tmp_path, "DFlash", triton=True)
    assert "The drafter's kernels failed their check (the kernels and torch differ" in ours.notices[0].message
    assert [type(one.passes.network.ops) for one in (host, ours)] == [SeesNoMasks, TorchOperations]
