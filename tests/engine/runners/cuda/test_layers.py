"""Recurrent, sliding and shared-key layers and mixtures on the CUDA runner, against transformers on the CPU."""

import random

import pytest
import torch

from draftlight.checkpoint.footprint import model_footprint
from draftlight.models.source import open_checkpoint
from draftlight.runners.cuda import loaded, memory, runner
from draftlight.runners.cuda.memory import WORKSPACE
from draftlight.runners.prompt_cache import PromptCache
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import NotEnoughMemoryError
from support.families import FAMILIES, NEWER, TOKENS, exact_logits, relative_error
from support.gpu import random_tree, record_on_tape, runner_with_rings, some_tokens
from support.tiny import build_model, save_model
from support.tiny_gguf import save_gguf


def start(folder, name, **options):
    family, config = FAMILIES[name]
    model = open_checkpoint(save_model(folder, family, **config)).model()
    return runner_with_rings(model, **options), build_model(family, **config)


def assert_right(ours, model, tokens, last=1):
    assert relative_error(ours.logits(tokens, last), exact_logits(model, tokens)[-last:]) < 2e-4


@pytest.mark.parametrize("name", [*NEWER, "qwen3 with a dense layer", "mistral"])
def test_any_series_of_texts_gives_the_logits_of_transformers(tmp_path, monkeypatch, name):
    graphs = name in ("qwen3.5 mixture", "gemma4 small")
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape if graphs else None)
    (ours, model), rng, tokens = start(tmp_path, name, room=0 if graphs else 10**10), random.Random(0), TOKENS
    assert (ours.notices, bool(ours.passes.graphs), ours.branches) == ([], graphs, "qwen3.5" not in name)
    assert bool(ours.passes.cache.rings) == ("qwen" not in name)
    assert_right(ours, model, tokens, 230)
    for step in range(10):
        keep = rng.choice([len(tokens), len(tokens), max(0, len(tokens) - 3), rng.randint(0, len(tokens))])
        tokens = (tokens[:keep] + some_tokens(rng.choice([1, 2, 5, 33, 64, 65, 100]), step))[:400]
        if step % 3 == 0:
            ours.prefill(tokens[:-1])
        assert_right(ours, model, tokens, rng.choice([1, 1, min(len(tokens), 34)]))


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4 small"])
def test_rejected_guesses_and_padding_leave_no_trace_and_nothing_is_computed_twice(tmp_path, name):
    (ours, model), rng, text = start(tmp_path, name), random.Random(1), TOKENS[:90]
    ours.prefill(text[:-1])
    while len(text) < 200:
        guesses = rng.sample(range(256), rng.choice([1, 4, 16, 32]))
        tree = random_tree(rng, len(guesses))._replace(tokens=guesses) if ours.branches else Tree.chain(guesses)
        node = rng.randrange(ROOT, len(guesses))
        logits = ours.score(text, tree, SamplingParams(), 0).logits[node + 1]
        text = text + tree.path(node)
        assert relative_error(logits, exact_logits(model, text)[-1]) < 2e-4
        assert ours.cached(text) == len(text)
        text.append(258)


@pytest.mark.parametrize("name", ["qwen3.5", "gemma3"])
def test_an_edit_or_a_new_reply_starts_from_the_end_of_an_earlier_prompt(tmp_path, name):
    (ours, model), chat = start(tmp_path, name), some_tokens(400)
    cache = PromptCache(ours)
    for prompt, reply in ((100, 200), (270, 400)):
        list(cache.prefill(chat[: prompt - 1], cache.resume(chat[: prompt - 1])))
        for length in range(prompt, reply, 10):
            ours.score(chat[:length], Tree.chain(chat[length : length + 9]), SamplingParams(), 0)
    for shared, least in ((269, 269), (180, 64), (20, 0)):
        assert least <= cache.resume([*chat[:shared], 258]) <= shared
        assert_right(ours, model, [*chat[:shared], 258])


def test_a_recurrent_draft_grows_a_chain_and_takes_it_back(tmp_path):
    (ours, model), text = start(tmp_path, "qwen3.5"), TOKENS[:100]
    for _ in range(2):
        for depth in range(32):
            scores = ours.score(text, Tree.chain(TOKENS[:depth]), SamplingParams(drafting=True), 0, depth - 1)
        assert relative_error(scores.logits[-1], exact_logits(model, text + TOKENS[:depth])[-1]) < 2e-4
        assert ours.cached([*text, 258]) == len(text)
        text = [*text, 258]
    assert_right(ours, model, text)


def test_a_pass_that_fails_between_two_recurrent_layers_leaves_no_wrong_state(tmp_path, monkeypatch):
    ours, model = start(tmp_path, "qwen3.5")
    ours.logits(TOKENS[:20], 1)

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with monkeypatch.context() as patch:
        patch.setattr(ours.passes.network.ops, "gate", fail)
        with pytest.raises(NotEnoughMemoryError):
            ours.logits(TOKENS[:21], 1)
    assert_right(ours, model, TOKENS[:22])


def test_a_prompt_skips_the_layers_that_keep_nothing(tmp_path, monkeypatch):
    ours, _ = start(tmp_path, "gemma4 small")
    ops, calls = ours.passes.network.ops, []
    real = ops.gate
    monkeypatch.setattr(ops, "gate", lambda *given: calls.append(1) or real(*given))
    ours.prefill(TOKENS[:70])
    assert len(calls) == 2 * 3  # Of five layers, each with two gates.


@pytest.mark.parametrize("name", ["qwen3.5 mixture", "gemma4 mixture"])
def test_a_gguf_file_gives_the_logits_of_its_numbers(tmp_path, name):
    family, config = FAMILIES[name]
    path, model = save_gguf(tmp_path / "a.gguf", family, kind="F32", **config)
    assert_right(runner_with_rings(open_checkpoint(path).model()), model, TOKENS[:80], 3)


@pytest.mark.parametrize("name", ["qwen3.5 mixture", "gemma4 small"])
@pytest.mark.parametrize("room", [0, 10**10])
def test_the_plan_is_what_the_runner_holds(tmp_path, name, room):
    family, config = FAMILIES[name]
    model = open_checkpoint(save_model(tmp_path, family, **config)).model()
    plan = memory.plan(model_footprint(model), 9000, room)
    target = loaded.setup.choose_target(model_footprint(model), plan, torch.device("cpu"), kernels=True)
    weights = loaded.load_weights(model, runner.RunnerOptions(context=9000), plan, target)
    cache = loaded.Passes(weights, 9000, None, loaded.TorchOperations(0, target.dtype), plan.chunk).cache
    tables = [matrix for table, matrix in weights.tables.items() if table not in weights.on_host]
    held = {id(one): one.nbytes for one in (*weights.matrices(), *tables, *weights.vectors.values())}
    assert (sum(held.values()), len(weights.on_host)) == (plan.weights, 0 if room else 1)
    assert sum(one.nbytes for one in (*cache.layers, *sum(cache.recurrent, ()))) == plan.cache
    assert plan.workspace > WORKSPACE
