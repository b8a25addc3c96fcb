"""Trees of guesses on the CUDA runner."""

import json
import random
from dataclasses import replace

import pytest
import torch

import draftlight
from draftlight.checkpoint.description import Attention, Rotary
from draftlight.runners import select
from draftlight.runners.cuda import loaded, selfcheck, torch_ops, tree_check
from draftlight.runners.cuda.kv_cache import KvCache
from draftlight.runners.cuda.layers import AttentionLayer
from draftlight.runners.cuda.request import Request
from draftlight.runners.cuda.setup import triton_operations
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.runners.sampling import SamplingParams, pick
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.system.errors import NotEnoughMemoryError
from draftlight.trace.record import Trace
from support.gpu import DEVICE, Sieve, cuda_runner, random_tree, record_on_tape, reference_logits, some_tokens
from support.tiny import build_model, save_model

ROTARY = Rotary(tuple(0.7**pair for pair in range(8)), 1.1)
SHAPE = Attention(heads=1, kv_heads=1, head_size=16, rotary=ROTARY, inputs=(), output=None, scale=0.25)
FORK = Tree([5, 6, 7], [ROOT, ROOT, 1])
WORD = {"type": "string", "pattern": "^[a-z]{9}$"}
SCHEMA = {"type": "object", "properties": {"a": WORD, "b": WORD}, "required": ["a", "b"], "additionalProperties": False}


@pytest.mark.usefixtures("triton_kernels")
@pytest.mark.parametrize(
    ("length", "nodes", "first", "heads", "window"),
    [(1, 6, ROOT, 1, None), (62, 10, ROOT, 3, None), (190, 32, 24, 2, 70), (127, 9, 4, 4, 3), (128, 4, ROOT, 5, 100)],
)
def test_attention_gives_a_node_the_bits_of_a_plain_pass(monkeypatch, length, nodes, first, heads, window):
    """In float32, where another order of a sum shows. With two parts, a short text gives each several blocks."""
    monkeypatch.setattr("draftlight.runners.cuda.kernels.triton_ops.ATTENTION_PARTS", 2)
    rng, device, shape = random.Random(length), torch.device(DEVICE), replace(SHAPE, heads=heads, window=window)
    tree = Tree(range(nodes), [max(ROOT, node - rng.randint(1 + (node == 1), 3)) for node in range(nodes)])
    numbers = torch.Generator().manual_seed(length)
    qkv = torch.randn(1 + nodes, (heads + 2) * 16, generator=numbers).to(device)  # The root, and each node.
    text = torch.randn(2, 1, 256, 16, generator=numbers).to(device)
    rotary, request = torch.tensor(ROTARY.table(256), device=device), Request(1, device)
    triton, plain = triton_operations(1e-5, torch.float32), TorchOperations(1e-5, torch.float32)

    def attend(ops, cache, rows, start, tree=NO_GUESSES):
        branching = request.branching if request.send([0] * len(rows), start, tree) else None
        layer = AttentionLayer(shape, cache, rotary, None, None)
        return ops.attention(request.marks.start, len(rows), 256, branching)(qkv[rows], layer)

    ours, theirs, rows = text.clone(), text.clone(), list(range(first + 1, nodes + 1))
    ours[:, :, length - 1 :] = torch.nan
    if first != ROOT:
        for ops, cache in ((triton, ours), (plain, theirs)):
            attend(ops, cache, list(range(first + 1)), length - 1, Tree(range(first), tree.parents[:first]))
    found = attend(triton, ours, rows, length + first, tree)
    torch.testing.assert_close(found, attend(plain, theirs, rows, length + first, tree), atol=1e-2, rtol=0)
    for node in range(first, nodes):
        slots, moved = [length + one for one in tree.path_to(node)[:-1]], ours.clone()
        moved[:, :, length : length + len(slots)] = ours[:, :, slots]
        alone = attend(triton, moved, [node + 1], length + len(slots) - (node == ROOT))
        assert torch.equal(alone[0], found[node - first]), node


@pytest.mark.parametrize(("family", "config"), [("llama", {}), ("mistral", {"sliding_window": 6})])
def test_rounds_of_random_trees_give_the_picks_of_transformers_and_keep_their_path(
    tmp_path, monkeypatch, family, config
):
    monkeypatch.setattr(torch_ops, "SMALLEST_SPAN", 128)
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape if config else None)
    ours, model = cuda_runner(save_model(tmp_path, family, **config)), build_model(family, **config)
    rng, params, text = (
        random.Random(0),
        SamplingParams(temperature=1, top_choices=3, presence_penalty=1),
        some_tokens(1),
    )
    assert (ours.branches, ours.notices) == (True, [])
    for step in range(25):
        tree = random_tree(rng, min(rng.choice([1, 3, 8, 20, 32]), 200 - len(text)))
        tree = tree._replace(tokens=rng.sample(range(256), len(tree.tokens)))
        first = rng.choice([ROOT, rng.randrange(len(tree.tokens))])
        if rng.random() < 0.7:  # A draft has the earlier nodes already.
            ours.score(text, Tree(tree.tokens[: max(first, 0)], tree.parents[: max(first, 0)]), params, step)
        scores = ours.score(text, tree, params, step, first)
        for node in {first, *rng.choices(range(first, len(tree.tokens)), k=2)}:
            tokens = text + tree.path(node)
            expected = pick(
                reference_logits(model, tokens, 1)[0].numpy(), params, tokens, step + len(tokens) - len(text)
            )
            assert scores.sample(node).token_id == expected.token_id
            assert dict(scores.sample(node).top_choices) == pytest.approx(dict(expected.top_choices), rel=1e-3)
        text = text + tree.path(rng.randrange(ROOT, len(tree.tokens)))
        assert ours.cached(text) == len(text)
        text = (text + some_tokens(rng.choice([0, 1, 1, 2, 70]), step))[: rng.choice([199, 199, 199, 60])]


@pytest.fixture(scope="module")
def engine(tmp_path_factory, cuda_kernels):
    """A pair as on a card, with graphs and the picking kernels. On the CPU, torch does the rest, to save minutes."""
    real = selfcheck.start
    target, draft = (save_model(tmp_path_factory.mktemp("model"), blur=blur, num_hidden_layers=1) for blur in (0, 0.15))
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE == "cpu":
            patch.setattr(draftlight.loading, "choose_runner", lambda *_: select.RunnerChoice("cuda", ""))
            patch.setattr("draftlight.runners.cuda.kernels.pick._DECIDING_WARPS", 2)  # Each costs the emulator time.
            patch.setattr(loaded, "recorder", lambda device: record_on_tape)
            patch.setattr(selfcheck, "start", lambda passes, offers, _, *rest: real(passes, offers, True, *rest))
        with draftlight.load(target, draft, "cuda", 200, device=DEVICE) as engine:
            yield engine


def test_graphs_that_pick_pass_the_check_at_load_for_chains_and_trees(engine):
    assert [notice.message for notice in engine.info.notices] == []
    assert engine.info.description.endswith("picks on the GPU, graphs")


@pytest.mark.parametrize(
    ("chosen", "schema"),
    [
        ({"temperature": 0}, None),
        ({"repetition_penalty": 1.2, "presence_penalty": 1, "frequency_penalty": 0.5, "logit_bias": {97: 3}}, None),
        ({"top_p": 0.9, "frequency_penalty": 0.5}, SCHEMA),
    ],
)
def test_a_reply_with_trees_is_the_plain_reply(engine, chosen, schema):
    def reply(**drafting):
        settings = draftlight.Settings(**{"temperature": 0.8, "seed": 3, "max_tokens": 40} | chosen | drafting)
        trace = Trace()
        for event in engine.events("The quick brown fox. " * 2, settings, schema=schema):
            trace.add(event)
        return trace

    plain, drafted = reply(draft_max=0), reply(draft_max=3, draft_width=3, draft_p_min=0)
    assert drafted.token_ids == plain.token_ids
    assert min(drafted.figures.accepted, drafted.figures.branched) > 0
    assert list(json.loads(drafted.text)) == ["a", "b"] if schema else drafted.figures.side_wins > 0


def test_the_kernels_pick_from_a_growing_tree_under_every_step_of_a_rule(engine):
    ours = engine._pair.target
    text, tree = some_tokens(5), Tree([5, 6, 5, 5, 8], [ROOT, ROOT, 0, 1, 1])
    params = SamplingParams(temperature=2, frequency_penalty=-2, constraint=Sieve(100, 259), drafting=True)
    levels = {ROOT: 0, 0: 2, 2: 5}
    picks = []
    for first, end in levels.items():
        scores = ours.score(text, Tree(tree.tokens[:end], tree.parents[:end]), params, 2, first)
        picks += [scores.sample(node) for node in range(first, end)]
    for node, found in enumerate(picks, ROOT):
        tokens = text + tree.path(node)
        expected = pick(ours.logits(tokens, 1)[0], params, tokens, len(tokens) - 3)
        assert (found.token_id, found.logprob) == pytest.approx(expected[:2], abs=0.01)


def test_keys_that_may_not_have_moved_are_computed_again(tiny_target, monkeypatch):
    ours, text = cuda_runner(tiny_target), some_tokens(9)
    ours.score(text, FORK, SamplingParams(), 0)

    def fail():
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with monkeypatch.context() as patch:
        patch.setattr(ours.passes, "mover", fail)
        with pytest.raises(NotEnoughMemoryError):
            ours.logits([*text, 6, 7, 8], 1)
    assert ours.cached([*text, 6, 7, 8]) == len(text)


def test_moves_reach_layers_of_every_shape():
    mixers = [replace(SHAPE, kv_heads=heads, head_size=size) for heads, size in ((1, 16), (2, 6), (3, 16))]
    cache = KvCache([(mixer, None) for mixer in mixers], 9, torch.float16, torch.device(DEVICE))
    before = [layer.normal_().clone() for layer in cache.layers]
    cache.send([(3, 2), (4, 3), (7, 4)])
    cache.move()
    for layer, old in zip(cache.layers, before, strict=True):
        assert torch.equal(layer, old[:, :, [0, 1, 3, 4, 7, 5, 6, 7, 8]])


class SeesItsSiblings(TorchOperations):
    def attention(self, start, count, span, tree):
        return super().attention(start, count, span)


class RunsOutOfMemory(TorchOperations):
    def attention(self, start, count, span, tree):
        if tree:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().attention(start, count, span)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda patch: patch.setattr(loaded, "TorchOperations", SeesItsSiblings), "guesses and a chain differ"),
        (lambda patch: patch.setattr(loaded, "TorchOperations", RunsOutOfMemory), "out of memory"),
        (lambda patch: patch.setattr(KvCache, "move", lambda _: None), "a kept branch and a chain differ"),
        (lambda patch: patch.setenv("DRAFTLIGHT_TREES", "0"), "DRAFTLIGHT_TREES is 0"),
    ],
)
def test_a_failed_check_of_trees_costs_only_the_trees_and_the_user_is_told(tiny_target, monkeypatch, fault, reason):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    fault(monkeypatch)
    ours = cuda_runner(tiny_target)
    [notice] = ours.notices
    assert "chains of guesses and not trees" in notice.message
    assert reason in notice.message
    assert (ours.branches, ours.fallbacks, list(ours.passes.graphs)) == (False, [], ours.passes.shapes(False))
    best = ours.score([1], Tree.chain([2, 3]), SamplingParams(), 0).sample(1).token_id
    assert best == reference_logits(build_model(), [1, 2, 3], 1).argmax()
    with pytest.raises(ValueError, match="Cannot score"):
        ours.score([1], FORK, SamplingParams(), 0)


def test_where_bits_count_a_tree_that_is_only_close_fails_the_check(tiny_target):
    assert "rounds differently from a chain" in tree_check.start(cuda_runner(tiny_target).passes, True, None, print)
