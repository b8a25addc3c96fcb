"""Pictures on the real library. `tests/benchmarks/record_llama_pictures.py` writes the recorded probabilities."""

import json
import random
import threading
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest

import draftlight
from draftlight import CancelledError, DraftlightError, Settings, loading
from draftlight.runners.llama_cpp import vision
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.state import State
from draftlight.runners.tree import Tree
from draftlight.system.llama_cpp import library
from draftlight.vision import kept
from draftlight.vision.picture import PictureError
from draftlight.vision.spans import PictureSpan, spans_in
from support.chats import Reply, folder, save
from support.library_pictures import CHATS, CONTEXT, DRAFTERS, FAMILIES, save_for_library, save_seeing_pair
from support.seeing import picture, user

pytestmark = pytest.mark.usefixtures("llama_cpp")
RECORDED = list(map(json.loads, Path(__file__).with_name("llama_server_pictures.jsonl").read_bytes().splitlines()))
GREEDY = Settings(temperature=0, max_tokens=4, draft_max=0)
ROUNDING = 0.02
"""In logits. The caches have 16 bits, and sums depend on the size of a pass."""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda name: save_for_library(tmp_path_factory.mktemp("Zoë 模型"), name))


def load(model, draft=None):
    return draftlight.load(model, draft, "llama.cpp", CONTEXT, threads=1)


def tokens_of(engine, chat):
    return list(engine._prompter.encode(chat).ids)


def check_against_the_server(engine, name):
    """The server read each chat afresh. Here they follow each other."""
    for case in (case for case in RECORDED if case["model"] == name):
        Reply(engine, CHATS[case["chat"]], settings=GREEDY)
        prompt = tokens_of(engine, CHATS[case["chat"]])
        assert len(prompt) == case["prompt"]
        logits = engine._pair.target.logits([*prompt, *case["reply"][:-1]], len(case["reply"]))
        ours = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        gaps = [abs(row[token] - value) for row, best in zip(ours, case["best"], strict=True) for token, value in best]
        assert max(gaps) < ROUNDING, case["chat"]


def texts_that_part(engine):
    """Before, inside and after pictures. Each ends with words, and each is first read up to any place."""
    rng, texts = random.Random(0), [tokens_of(engine, CHATS[title]) for title in ("another", "one")]
    (start, span), *_ = spans_in(texts[0])
    texts += [[*texts[0][:place], 40, 41] for place in (start + span.length, start + span.length + 1, start)]
    for text in rng.sample(texts, len(texts)):
        yield text, rng.choice([start + 1, start + span.length - 1, rng.randrange(len(text))])


def wander(engine, logits_after):
    runner, seen = engine._pair.target, []
    for text, stop in texts_that_part(engine):
        runner.prefill(text[:stop])
        runner.score(text, Tree.chain([50, 51, 52]), SamplingParams(), 0)
        seen.append(([*text, 50, 60], logits_after([*text, 50, 60])))
    for text, found in seen:
        runner.reset_cache()
        assert np.allclose(found, logits_after(text), atol=ROUNDING)


def come_back(engine, logits_after):
    """To a state that was saved inside a picture, and to snapshots inside one and after it."""
    runner, text = engine._pair.target, tokens_of(engine, CHATS["another"])
    (start, span), *_ = spans_in(text)
    runner.reset_cache()
    expected = logits_after(text)
    for place in (start + 7, start + span.length, len(text) - 1):
        runner.hold(text[:place])
        state, snapshot = State(text[:place], runner.save_kv(lasting=True), None), runner.snapshot()
        runner.hold([90] * 9)
        runner.load_kv(state, place, spent=False)
        assert runner.cached(text) <= start if span.both_ways and place == start + 7 else runner.cached(text) == place
        assert np.allclose(logits_after(text), expected, atol=ROUNDING)
        if runner.needs_snapshots:
            runner.restore(place, snapshot)
            assert place == start + 7 or runner.cached(text) == place
            assert np.allclose(logits_after(text), expected, atol=ROUNDING)


@pytest.mark.parametrize("name", FAMILIES)
def test_probabilities_equal_llama_servers_and_those_of_a_fresh_read(tiny, name, tmp_path, monkeypatch):
    encoded, encode, disk = [], vision.LlamaVision.encode, folder(tmp_path, "chat")
    monkeypatch.setattr(vision.LlamaVision, "encode", lambda *given: (encoded.append(given[1].key), encode(*given)))
    with load(tiny(name)) as engine:
        runner = engine._pair.target
        assert engine.info.sees and (runner.vision.tower._remote, runner.vision._counter._remote) == (None, None)
        check_against_the_server(engine, name)
        for check in (wander, come_back) if name != "gemma4 small" else ():  # Its cache is like Gemma 3's.
            check(engine, lambda text: runner.logits(text, 1)[0])
        assert len(encoded) == len(set(encoded)) > 2

        engine.forget()
        first = Reply(engine, CHATS["the turn after"], disk, GREEDY)
        save(engine)
        engine.forget()
        encoded.clear()
        again = Reply(engine, CHATS["the turn after"], disk, GREEDY)
        assert again.read <= 80 and not encoded and np.allclose(again.tokens, first.tokens, atol=ROUNDING)


@pytest.mark.parametrize("case", DRAFTERS)
def test_a_trained_drafter_guesses_after_pictures_and_keeps_the_text(tmp_path, case):
    pair, flat = save_seeing_pair(tmp_path, case), {"temperature": 1.5, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 3}
    with load(pair.target, pair.draft) as engine:
        guest, settings = engine._pair.drafters[-1].runner, Settings(**flat, max_tokens=12, draft_max=3, draft_p_min=0)
        drafted = Reply(engine, CHATS["another"], settings=settings)
        plain = Reply(engine, CHATS["another"], settings=replace(settings, draft_max=0))
        assert drafted.guesses and np.allclose(drafted.tokens, plain.tokens, atol=ROUNDING)
        for theirs in (one for one in RECORDED if one["model"] == case):
            text, path = [*tokens_of(engine, CHATS[theirs["chat"]]), theirs["first"]], []
            for token, share in theirs["guesses"]:
                scores = guest.score(text, Tree.chain(path), SamplingParams(drafting=True), 0, len(path) - 1)
                ours = scores.sample(len(path) - 1)
                assert (ours.token_id, ours.confidence) == (token, pytest.approx(share, abs=0.002))
                path.append(token)
        for check in (wander, come_back) if case in ("MTP", "assistant") else (wander,):
            check(engine, lambda text: guest.logits_after([*text, 70], [71]))


def test_a_draft_sees_with_its_own_tower_on_the_library(tiny, monkeypatch):
    choose = loading.choose_runner
    monkeypatch.setattr(loading, "choose_runner", lambda model, _, *more: choose(model, "llama.cpp", *more))
    settings = Settings(temperature=0, max_tokens=12, draft_max=3, draft_p_min=0, lookup=False)
    with load(tiny("qwen3.5"), tiny("qwen3.5")) as engine:
        drafted, plain = (Reply(engine, CHATS["two"], settings=replace(settings, draft_max=n)) for n in (3, 0))
        assert np.allclose(drafted.tokens, plain.tokens, atol=ROUNDING)
        assert [token for token, _ in drafted.guesses[:3]] == [token for token, _ in plain.tokens[:3]]


def test_the_tower_stops_crashes_and_rests_without_harm_to_the_model(tiny, monkeypatch):
    with load(tiny("gemma3")) as engine:
        runner, first = engine._pair.target, Reply(engine, CHATS["one"], settings=GREEDY)
        sight, session = runner.vision, runner._remote
        with sight.tower.running(), session._lock:  # Both are busy.
            (span,) = (one for one in sight.layout(picture(5, 33, 44)) if isinstance(one, PictureSpan))
        (cancel := threading.Event()).set()
        with pytest.raises(CancelledError):
            sight.encode(span, cancel)
        with pytest.raises(DraftlightError, match=r"failed in the vision tower of .*: its process ended with"):  # noqa: SIM117
            with sight.tower.running() as tower:
                psutil.Process(tower._child.pid).kill()
                tower.call("shown")
        with pytest.raises(PictureError, match="1,000 × 2 pixels is too narrow"):
            sight.layout(picture(0, 1000, 2))
        monkeypatch.setattr(vision, "IDLE_SECONDS", 0.05)
        monkeypatch.setattr(kept, "KEPT_BYTES", 1)
        sight.encode(span)
        assert list(sight._kept._by_key) == [span.key]
        while sight.tower._remote:
            time.sleep(0.01)
        again = Reply(engine, CHATS["one"], settings=GREEDY)
        assert (
            runner._remote is session and again.cached > 40 and np.allclose(again.tokens, first.tokens, atol=ROUNDING)
        )


def test_a_build_without_towers_runs_text_and_says_how_to_mend_it(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("MTMD_CPP_LIB", str(tmp_path))
    library.forget()
    try:
        with load(tiny("gemma3")) as engine:
            assert len(Reply(engine, "Hello", settings=GREEDY).tokens) == 4 and not engine.info.sees
            with pytest.raises(DraftlightError, match=r"built without its vision towers.*setup llama"):
                Reply(engine, [user(picture())])
        assert "cannot see pictures" in draftlight.llama_cpp_status()
    finally:
        library.forget()
