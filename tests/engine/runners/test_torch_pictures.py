"""Pictures on the two runners that use torch, against transformers' whole model, towers and all."""

import random
from functools import cache

import pytest
import transformers

import draftlight
from draftlight.chat.prompt import Prompter
from draftlight.models.source import open_checkpoint
from draftlight.runners.cuda import loaded
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.select import RunnerChoice
from draftlight.runners.transformers.runner import TransformersRunner
from draftlight.runners.tree import Tree
from draftlight.vision.encoder import Encoder
from draftlight.vision.place import Place
from support.families import relative_error
from support.gpu import record_on_tape, runner_with_rings
from support.seeing import exact, picture, save_seeing, user
from support.tiny_gguf import save_gguf

FIRST = [user("Look: ", picture(0), " and ", picture(1, 70, 160), "Which?")]
NEXT = [*FIRST, {"role": "assistant", "content": "The first."}, user("Why?")]
EDITED = [user("Look: ", picture(2, 200, 60), "And this?")]
GUESSES = [5, 80, 7, 9]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """By name: the folder, transformers' model, and each chat's tokens with the logits of those and of `GUESSES`."""

    @cache
    def build(name):
        model = save_seeing(folder := tmp_path_factory.mktemp("seeing"), name)
        checkpoint = open_checkpoint(str(folder))
        prompter = Prompter(checkpoint.tokenizer())
        prompter.vision = Encoder(name, checkpoint.tower, Place())
        chats = (FIRST, NEXT, EDITED, [user("Look: words alone")])
        return checkpoint, model, [(prompter.encode(chat).ids, exact(model, chat, GUESSES)[1]) for chat in chats]

    return build


def assert_sees(runner, chats):
    """A prompt, the turn after it, an edit and a chat without pictures, each with guesses that are taken back."""
    rng, (first, expected) = random.Random(0), chats[0]
    assert relative_error(runner.logits(first, len(first)), expected[: len(first)]) < 3e-4
    for text, expected in (*chats, chats[1]):
        runner.score(text, Tree.chain([GUESSES[0], *rng.sample(range(100, 200), 3)]), SamplingParams(), 0)
        assert runner.cached([*text, *GUESSES]) == len(text) + 1
        found = runner.score([*text, *GUESSES[:2]], Tree.chain(GUESSES[2:]), SamplingParams(), 2).logits
        assert relative_error(found, expected[-3:]) < 3e-4


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma3", "gemma4 small", "gemma4 mixture"])
def test_the_cuda_runner_agrees_with_transformers(seeing, monkeypatch, name):
    checkpoint, _, chats = seeing(name)
    frugal = name in ("qwen3.5", "gemma4 small")  # With graphs, and tables in main memory.
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape if frugal else None)
    options = {"sees": True, "picture_rows": checkpoint.tower.picture_rows, "room": 0 if frugal else 10**10}
    runner = runner_with_rings(checkpoint.model(), **options)
    assert (runner.notices, bool(runner.passes.graphs), bool(runner.passes.weights.on_host)) == ([], frugal, frugal)
    assert_sees(runner, chats)


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma3", "gemma4 small", "gemma4 unified"])
def test_the_transformers_runner_agrees_with_the_whole_model_and_loads_no_tower(seeing, name):
    checkpoint, model, chats = seeing(name)
    unused, runner = checkpoint.unused, TransformersRunner(checkpoint, RunnerOptions(context=512, device="cpu"))
    held, whole = (sum(weight.numel() for weight in one.parameters()) for one in (runner._model, model))
    assert held <= whole - sum(one.numel() for key, one in model.named_parameters() if "vis" in key)
    assert checkpoint.unused == unused
    assert_sees(runner, chats)


def test_a_model_that_the_cuda_runner_hands_over_still_sees(seeing, monkeypatch):
    checkpoint, _, ((text, expected), *_) = seeing("gemma3")
    monkeypatch.setattr(draftlight.loading, "choose_runner", lambda *_: RunnerChoice("cuda", ""))
    monkeypatch.setattr(loaded, "free_bytes", lambda device: 1000)
    with draftlight.load(str(checkpoint.path), None, context=300, device="cpu") as engine:
        [only] = engine.stream(FIRST, draftlight.Settings(temperature=0, max_tokens=1))
        assert (engine.runner, only.token_ids[0]) == ("transformers", expected[len(text) - 1].argmax())


@pytest.mark.parametrize("name", ["qwen3.5", "gemma3", "gemma4 mixture"])
def test_the_transformers_runner_sees_with_a_gguf_file(seeing, tmp_path, name):
    _, model, chats = seeing(name)
    alone = transformers.AutoModelForCausalLM.from_config(model.config.text_config)
    alone.model, alone.lm_head = model.model.language_model, model.lm_head
    path, _ = save_gguf(tmp_path / "a.gguf", kind="F32", model=alone, tokenizer=seeing(name)[0].tokenizer())
    assert_sees(TransformersRunner(open_checkpoint(path), RunnerOptions(context=512, device="cpu")), chats)
