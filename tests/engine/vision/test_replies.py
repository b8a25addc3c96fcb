"""Replies about pictures: drafting, the caches, and what stands in the prompt."""

import random
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

import draftlight
from draftlight import BUILT_IN, DraftlightError, Reason, Settings
from draftlight.checkpoint.footprint import measure
from draftlight.internal import CannotSeeError, PictureError
from draftlight.models import memory
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import reference
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.tree import Tree
from draftlight.vision import kept, network
from draftlight.vision.spans import spans_in
from support.chats import SAMPLED, Reply, folder, save, words
from support.drafters import Pair, build_drafter
from support.families import relative_error
from support.formats import TEMPLATES, TOOLS
from support.hub import GB, set_memory
from support.puppet import fixed, run
from support.seeing import PLACEHOLDER, VOCABULARY, picture, save_seeing, seeing_tokenizer, user
from support.tiny import CHATML, byte_tokenizer, save_model, sentencepiece_tokenizer

ASKED = [user("Look: ", picture(0), " What is it?" * 3)]
PLAIN = replace(SAMPLED, draft_max=0)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def saved(name):
        save_seeing(path := tmp_path_factory.mktemp("model"), name, max_position_embeddings=4096)
        return path

    return {name: saved(name) for name in ("smolvlm", "qwen3.5", "gemma3", "gemma4 mixture")}


@pytest.fixture
def encoded(monkeypatch):
    """One entry for each run of a tower."""
    runs, call = [], network.Network.__call__
    monkeypatch.setattr(network.Network, "__call__", lambda self, *given: runs.append(self) or call(self, *given))
    return runs


def load(model, draft=None, **options):
    return draftlight.load(model, draft, **{"runner": "cpu", "threads": 1} | options)


def with_template(source, tmp_path, template):
    for file in source.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (tmp_path / "chat_template.jinja").write_text(template)
    return tmp_path


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma3", "gemma4 mixture"])
def test_the_text_has_the_same_bits_however_its_pictures_came_into_the_cache(models, tmp_path, name):
    rng, model = random.Random(name), models[name]

    def question():
        parts = [picture(rng.randrange(3), *rng.choice([(150, 100), (100, 250)])) for _ in range(rng.randrange(3))]
        parts += [words(rng.randint(1, 90), rng.randrange(2))]
        return user(*rng.sample(parts, len(parts)))

    chats, disks, reused = [[question()], [question()]], [folder(tmp_path, 0), folder(tmp_path, 1)], 0
    engine, settings = load(model, model), replace(SAMPLED, repetition_penalty=1.2)
    with load(model) as fresh:
        for _ in range(14):
            chat = chats[number := rng.randrange(2)]
            match rng.choice(["go on", "edit", "restart", "stop"]):
                case "edit":
                    chat[rng.randrange(0, len(chat), 2) :] = [question()]
                case "restart":
                    engine.close()
                    engine = load(model, model)
                case "stop":
                    for _ in engine.prefill([*chat[:-1], question()], settings, cancel := threading.Event()):
                        if rng.random() < 0.4:
                            cancel.set()
            reply = Reply(engine, chat, disks[number], settings)
            fresh.forget()
            assert reply.tokens == Reply(fresh, chat, settings=replace(settings, draft_max=0)).tokens
            reused += reply.cached > 50
            save(engine)
            chat += [reply.message, question()]
    engine.close()
    assert reused >= 5


def test_a_picture_is_encoded_once_and_another_of_its_size_gets_its_own_rows(models, encoded):
    with load(models["qwen3.5"]) as engine:
        assert engine.count_tokens(ASKED) and not encoded
        first = Reply(engine, ASKED)
        later = Reply(engine, [*ASKED, first.message, user("More")])
        Reply(engine, [user("Other words before it: ", picture(0))])
        assert len(encoded) == 1 and later.cached >= engine.count_tokens(ASKED) - 16
        other = Reply(engine, swapped := [user("Look: ", picture(1), " What is it?" * 3)])
        assert engine.encode(swapped) == engine.encode(ASKED)
        assert len(encoded) == 2 and other.cached <= engine.encode(ASKED).index(PLACEHOLDER)
        assert other.tokens != first.tokens == Reply(engine, ASKED).tokens


def test_rows_that_made_way_are_encoded_again(models, monkeypatch):
    with load(models["smolvlm"]) as engine:
        whole = Reply(engine, ASKED).tokens
        monkeypatch.setattr(kept, "KEPT_BYTES", 0)
        engine.forget()
        assert Reply(engine, ASKED).tokens == whole


def test_stop_ends_a_tower_between_its_layers(models, monkeypatch):
    cancel, call = threading.Event(), network.Network.__call__
    with load(models["gemma3"]) as engine:
        with monkeypatch.context() as patch:
            patch.setattr(network.Network, "__call__", lambda *given: cancel.set() or call(*given))
            events = list(engine.events(ASKED, SAMPLED, cancel))
        assert events[-1].reason is Reason.CANCELLED and events[-2].message == "Looking at the picture"
        assert not engine._prompter.vision.is_encoded(spans_in(engine._prompter.encode(ASKED).ids)[0][1])
        after = Reply(engine, ASKED).tokens
        engine.forget()
        assert after == Reply(engine, ASKED).tokens


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma3"])
def test_a_twin_gets_the_picture_and_so_guesses_every_token(models, name):
    with load(models[name], models[name]) as engine:
        figures = run(
            engine, fixed(3, max_tokens=24), [*ASKED, {"role": "assistant", "content": "A."}, user(picture(1))]
        ).figures
    assert figures.accepted == figures.drafted > 0


@pytest.mark.parametrize("kind", ["blind", "blind and translated", "of another family"])
def test_any_draft_guesses_and_leaves_the_text_as_it_is(models, tmp_path, kind):
    tokenizer = sentencepiece_tokenizer(True) if "translated" in kind else byte_tokenizer()
    draft = (
        save_model(tmp_path, tokenizer=tokenizer, vocab_size=len(tokenizer)) if "blind" in kind else models["qwen3.5"]
    )
    with load(models["smolvlm"], draft) as engine:
        reply = Reply(engine, ASKED, settings=replace(SAMPLED, lookup=False))
        assert reply.guesses and reply.tokens == Reply(engine, ASKED, settings=PLAIN).tokens
        read = engine._pair.drafters[1].own_tokens(engine._prompter.encode(ASKED).ids)
    assert [span.grid for _, span in spans_in(read)] == ([] if "blind" in kind else [(3, 5)])


def test_a_small_smolvlm_draft_gets_the_whole_picture_without_its_tiles(models, tmp_path, encoded):
    save_seeing(tmp_path, "smolvlm", hidden_size=16, num_hidden_layers=1)
    with load(models["smolvlm"], tmp_path) as engine:
        assert Reply(engine, ASKED, settings=replace(SAMPLED, lookup=False)).guesses
        read = engine._pair.drafters[1].own_tokens(engine._prompter.encode(ASKED).ids)
    words = seeing_tokenizer("idefics3").decode([token for token in read if token >= 0])
    assert "Look: <fake_token_around_image><global-img><fake_token_around_image> What" in words
    assert (len(spans_in(read)), len(encoded)) == (1, 5 + 1)


def test_a_resting_draft_looks_at_a_picture_only_while_nobody_waits(models, encoded):
    auto = Settings(temperature=0, max_tokens=8, lookup=False)
    with load(models["qwen3.5"], models["qwen3.5"]) as engine:
        pacer, probes = engine._pair.pacer, []
        pacer.model_pays, pacer.afford_probe = lambda: False, lambda unread: not probes.append(unread)
        run(engine, auto, ASKED)
        assert (len(encoded), probes) == (1, [])
        list(engine.prefill(ASKED, auto))
        assert len(encoded) == 2 and run(engine, auto, ASKED).figures.drafted


def test_a_draft_with_another_tokenizer_gets_the_picture_in_its_own_form(models, tmp_path):
    draft = with_template(models["qwen3.5"], tmp_path, CHATML)
    swapped = (draft / "tokenizer.json").read_text().replace('"a": 97', '"a": 98').replace('"b": 98', '"b": 97')
    (draft / "tokenizer.json").write_text(swapped)
    with load(models["smolvlm"], draft) as engine:
        reply = Reply(engine, ASKED, settings=replace(SAMPLED, lookup=False))
        assert reply.guesses and reply.tokens == Reply(engine, ASKED, settings=PLAIN).tokens
        read = engine._pair.drafters[1].own_tokens(engine._prompter.encode(ASKED).ids)
    ((at, span),) = spans_in(read)
    assert (read[at - 1], span.length, read[at + 15]) == (PLACEHOLDER + 1, 15, PLACEHOLDER + 2)


@pytest.mark.parametrize(
    ("case", "name"),
    [("MTP", "qwen3.5"), ("DFlash for Qwen3.5", "qwen3.5"), ("assistant of a mixture", "gemma4 mixture")],
)
def test_a_trained_drafter_follows_its_target_through_a_picture(tmp_path, case, name):
    save_seeing(tmp_path / "target", name, calm=True)
    sized = {"vocab_size": VOCABULARY} if "DFlash" in case else {}
    drafter, draft = build_drafter(case, {"vocab_size": VOCABULARY}, **sized), tmp_path / "draft"
    if case == "MTP":
        file, draft = tmp_path / "target" / "model.safetensors", BUILT_IN
        save_file({key: one.clone() for key, one in load_file(file).items()} | drafter.tensors(), file)
    else:
        drafter.save(draft)
    with load(tmp_path / "target", draft) as engine:
        reply = Reply(engine, ASKED, settings=replace(SAMPLED, lookup=False))
        assert reply.guesses and reply.tokens == Reply(engine, ASKED, settings=PLAIN).tokens
        text, guest = engine._prompter.encode(ASKED).ids[:-12], engine._pair.drafters[1].runner
        ours = guest.score(text, Tree.chain([5, 6]), SamplingParams(), 0).logits
        pair = Pair(str(tmp_path / "target"), str(draft), drafter)
        assert relative_error(ours, reference.draft_logits(*pair.models(), text, [5, 6])) < 0.13


def test_lookup_guesses_no_row_of_a_picture(models):
    with load(models["qwen3.5"]) as engine:
        begun = engine.encode("<|vision_start|>")
        events = engine.events(ASKED, fixed(4, lookup=True, max_tokens=8), resume=begun)
        guesses = [guess.token_id for event in events for guess in getattr(event, "guesses", ())]
    assert min(guesses, default=0) >= 0


def test_a_placeholder_that_someone_writes_is_only_text(models):
    chat = [*ASKED, {"role": "assistant", "content": "<image>"}, user("What is <image>?", picture(1))]
    with load(models["smolvlm"]) as engine:
        tokens = engine._prompter.encode(chat).ids
    assert [span.picture for _, span in spans_in(tokens) if not span.part] == [picture(0), picture(1)]
    assert bytes(token for token in tokens if 0 <= token < 256).count(b"What is <image>?") == 1


def test_templates_that_take_only_parts_or_only_strings_give_the_same_prompt(models, tmp_path):
    own = seeing_tokenizer("idefics3").chat_template
    chat = [{"role": "system", "content": "Be brief."}, *ASKED, {"role": "assistant", "content": "A."}, user("B?")]
    prompts = []
    for template in (own, own.replace("m.content is string", "false"), CHATML):
        with load(with_template(models["smolvlm"], tmp_path, template)) as engine:
            prompts.append(engine.encode(chat))
    assert prompts[0] == prompts[1] == prompts[2] and PLACEHOLDER in prompts[0]


def test_a_tools_picture_reaches_a_step_that_goes_on_from_its_tokens(models, tmp_path):
    call = {"id": "a", "function": {"name": "shoot", "arguments": {}}}
    step = {"role": "assistant", "content": "", "tool_calls": [call], "token_ids": [65, 66, 258]}
    chat = [*ASKED, step, user("Here: ", picture(1)) | {"role": "tool", "tool_call_id": "a"}]
    with load(with_template(models["qwen3.5"], tmp_path, TEMPLATES["hermes"])) as engine:
        tokens = engine._prompter.encode(chat, tools=TOOLS).ids
        assert engine.count_tokens(chat, tools=TOOLS) == len(tokens)
    assert [span.picture for _, span in spans_in(tokens)] == [picture(0), picture(1)]
    assert b"assistant\nAB" in bytes(token for token in tokens if 0 <= token < 256)


def test_old_turns_make_way_with_their_pictures(models):
    chat = [one for n in range(8) for one in (user(picture(n), "?"), {"role": "assistant", "content": "."})][:-1]
    with load(models["smolvlm"], context=512) as engine:
        trace = run(engine, Settings(max_tokens=2), chat)
        left = [span.picture for _, span in spans_in(engine._pair.cache.target.text) if not span.part]
        with pytest.raises(draftlight.PromptTooLongError):
            run(engine, Settings(), [user(*map(picture, range(7)))])
    assert [notice.kind for notice in trace.notices] == ["history"]
    assert 1 < len(left) < 5 and left == [picture(n) for n in range(8 - len(left), 8)]


@pytest.mark.parametrize(
    ("chat", "error", "cause"),
    [
        ([user(*[picture()] * 17)], PictureError, "17 pictures, and a message may have 16"),
        ([user(*[picture()] * 3)] * 67, PictureError, "201 pictures, and may have 200"),
        ([user(picture()) | {"role": "system"}], DraftlightError, "only a user's or a tool's"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], DraftlightError, "Part 1 of message 1"),
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}],
            PictureError,
            "fetches none",
        ),
        (ASKED, CannotSeeError, "cannot see pictures: it has no vision tower"),
    ],
)
def test_a_refusal_names_its_cause(tiny_target, chat, error, cause):
    with load(tiny_target) as engine, pytest.raises(error, match=cause):
        engine.count_tokens(chat)


def test_a_chat_without_pictures_imports_no_torch(models):
    code = "import draftlight, sys; e = draftlight.load(sys.argv[1], runner='cpu'); next(e.stream('Hi')); "
    code += "assert e.info.sees and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, models["gemma3"]], check=True)


def test_a_tower_is_planned_for_unless_the_context_would_not_be_ample(models, monkeypatch):
    seeing = replace(measure(open_checkpoint(str(models["smolvlm"]))), kv_bytes_per_token=10**5, max_context=16384)
    blind, found = replace(seeing, tower=None), []
    for free in (8 * GB, 2 * GB, 1.3 * GB):
        set_memory(monkeypatch, int(free))
        need, words_only = (memory.estimate([model], "cpu", None) for model in (seeing, blind))
        assert need.fits and need.needed == memory.estimate([blind], "cpu", need.context).needed + need.towers
        found.append((need.towers > 0, need.context == words_only.context, "besides" in need.details))
    assert found == [(True, True, False), (True, False, False), (False, True, True)]
