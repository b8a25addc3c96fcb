"""Which rows a drafter scores, and that a reply does not depend on them."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import draftlight
from draftlight.decoding.drafters.head_rows import HeadRows
from draftlight.decoding.drafters.token_order import TokenOrder
from draftlight.decoding.pacing import Pacer
from draftlight.models import head_plan
from draftlight.runners.sampling import SamplingParams
from support.drafters import KINDS, save_pair
from support.gpu import Sieve
from support.puppet import fixed, run
from support.seeing import picture, save_seeing, user
from support.tiny import REAL

LATIN, CYRILLIC, CHINESE, SIZE = 100, 5000, 6500, 8000
"""Where each script begins, after the single bytes. The last token is a control token."""
PIECES = [bytes([byte]) for byte in range(LATIN)] + [b"ab"] * (CYRILLIC - LATIN)
PIECES += [" да".encode()] * (CHINESE - CYRILLIC) + ["天。".encode()] * (SIZE - CHINESE - 2) + [b"\xe5\xa4", b"<end>"]


class Head:
    """A guess takes `layers` passes of the target, and the whole head `whole` more."""

    def __init__(self, whole=0.2, layers=0.04, head_rows=SIZE):
        self.head_rows, self.changes, self.text = head_rows, 0, []
        self.pacer = Pacer(SimpleNamespace(by_guesses=[1 + 0.05 * guesses for guesses in range(33)]))
        self.rows = HeadRows(self, TokenOrder(PIECES, [SIZE - 1]))
        self.rows.measure(lambda: layers + whole * len(self.scored) / SIZE)

    def score_only(self, ids):
        assert ids is None or (len(ids) <= self.head_rows and (np.diff(ids) > 0).all())
        self.scored, self.changes = set(range(SIZE) if ids is None else ids.tolist()), self.changes + 1

    def write(self, tokens):
        """Gives the share of the tokens that were among the rows."""
        found = 0
        for token in tokens:
            self.rows.follow(self.text, len(self.text), SamplingParams(), self.pacer)
            assert self.rows.lacks(token) == (token not in self.scored)
            found += token in self.scored
            self.text = [*self.text, token]
        return found / len(tokens)


def language(first, count, rare_share=0.0, rare=(4500, CYRILLIC), seed=0):
    rng = random.Random(seed)
    return [rng.randrange(*rare) if rng.random() < rare_share else first + rng.randrange(400) for _ in range(count)]


@pytest.mark.parametrize("first", [LATIN, CYRILLIC, CHINESE])
def test_a_quarter_holds_the_common_tokens_of_the_chats_script_and_of_latin(first):
    head = Head()
    assert head.write(language(first, 400)) > 0.98
    assert len(head.scored) < 0.26 * SIZE
    assert head.scored >= {*range(LATIN + 600), *range(first, first + 1000), SIZE - 2, SIZE - 1}
    assert first == CHINESE or CHINESE + 5 not in head.scored


@pytest.mark.parametrize(("rare", "share"), [((2200, 2900), 3 / 8), ((3200, 3900), 1 / 2), ((4300, 5000), 1)])
def test_the_head_is_as_wide_as_a_language_needs_and_narrows_again(rare, share):
    head = Head()
    assert head.write(language(LATIN, 300, 0.2, rare)) > 0.96
    assert len(head.scored) / SIZE == pytest.approx(share, abs=0.01)
    head.write(language(LATIN, 400))
    assert len(head.scored) < 0.27 * SIZE


def test_a_prompts_rare_tokens_are_added_and_widen_nothing():
    head = Head()
    head.rows.follow([*range(4500, 4600)], 0, SamplingParams(), head.pacer)
    assert len(head.scored) == SIZE // 4 + 100


def test_words_come_before_code_of_a_lower_id():
    order = TokenOrder([b"{}"] * 20 + [b".get", b"Ab", b" word", b"_x"], [])
    code, name, word, last = order.keys(order.weights([]))[20:]
    assert word < name < code < last


def test_a_head_that_saves_little_is_given_up_for_fewer_misses():
    cheap, costly = Head(whole=0.002), Head(whole=0.2)
    for head in (cheap, costly):
        head.write([*language(LATIN, 50), 4900, *language(LATIN, 20)])
    assert (len(cheap.scored), len(costly.scored)) == (SIZE, SIZE // 4 + 1)


def test_without_room_for_the_width_that_is_needed_the_head_is_whole():
    head = Head(head_rows=SIZE // 4 + 100)
    head.write(language(LATIN, 200, 0.2, (2200, 2900)))
    assert len(head.scored) == SIZE


@pytest.mark.parametrize("seed", range(3))
def test_the_chats_tokens_and_favoured_ones_are_scored_whatever_came_before(seed):
    rng, head, params = (
        random.Random(seed),
        Head(head_rows=SIZE // 2 + 9),
        SamplingParams(logit_bias=((4999, 5), (SIZE + 3, 1))),
    )
    for _ in range(40):
        more = language(rng.choice([LATIN, CYRILLIC, CHINESE]), rng.choice([1, 4, 300]), 0.01, seed=rng.random())
        head.text = head.text[: rng.choice([0, -3, None, None])] + more
        head.rows.follow(head.text, 4, params, head.pacer)
        assert head.scored >= {*head.text, 4999, SIZE - 1}


def test_rows_change_only_when_the_text_asks_for_it():
    head = Head()
    before = head.changes
    head.write([*language(LATIN, 200), 4900, *language(LATIN, 100), 4900, 7])
    assert head.changes == before + 1


def test_every_token_of_a_narrow_constraint_is_scored():
    head, sieve = Head(), Sieve(3, SIZE)
    for reply in ([n] for n in range(30)):
        head.rows.admit(SamplingParams(constraint=sieve, drafting=True), reply)
        assert head.scored >= set(sieve.tokens(reply) or ())
    assert len(head.scored) < 0.3 * SIZE


@pytest.fixture
def any_head_is_long(monkeypatch):
    """The narrowest width is used, whatever it misses."""
    monkeypatch.setattr(head_plan, "LARGE_VOCABULARY", 0)
    monkeypatch.setattr(HeadRows, "_rate", lambda self, width, *_: -width)


def judged(trace):
    return [pair for round_ in trace.rounds for pair in zip(round_.tokens, round_.guesses, strict=False)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_drafters_short_head_leaves_the_text_and_marks_what_it_lacked(tmp_path, any_head_is_long, kind):
    pair, sampling = save_pair(tmp_path, kind), {"temperature": 1.5, "seed": 3, "max_tokens": 30}
    with draftlight.load(pair.target, pair.draft, "cpu") as engine:
        plain = run(engine, fixed(0, **sampling), "Hi")
        for settings in (fixed(4, draft_width=3, **sampling), fixed(3, top_choices=5, **sampling)):
            trace = run(engine, settings, "Hi")
            assert trace.token_ids == plain.token_ids
    rows = {*range(259 // 4 - 3), 256, 257, 258, *b"Hi"}
    for round_ in trace.rounds[:-1]:
        assert {choice.token_id for guess in round_.guesses for choice in guess.top_choices} <= rows
        assert round_.tokens[0].outside_head == (round_.tokens[0].token_id not in rows)
        rows |= set(round_.token_ids)
    assert {token.outside_head for token, _ in judged(trace)} == {False, True}
    assert judged(draftlight.trace_from_json(draftlight.trace_to_json(trace))) == judged(trace)
    assert "outside_head" not in str(draftlight.trace_to_json(plain))


def test_a_real_model_as_its_own_draft_errs_only_outside_its_rows(any_head_is_long):
    chat, settings = [{"role": "user", "content": "Name two dinosaurs."}], fixed(4, max_tokens=24)
    schema = {"enum": ["Triceratops skeleton", "Stegosaurus vertebrae"]}
    with draftlight.load(REAL, runner="cpu", context=256) as engine:
        plain = [run(engine, replace(settings, draft_max=0), chat, schema=one).token_ids for one in (None, schema)]
        engine.set_draft(REAL)
        free, held = (run(engine, settings, chat, schema=one) for one in (None, schema))
        biased = run(engine, replace(settings, logit_bias={49000: 100}, max_tokens=5), chat)
    assert [free.token_ids, held.token_ids] == plain
    assert {(token.outside_head, guess.verdict) for token, guess in judged(free)} == {
        (False, "accepted"),
        (True, "rejected"),
    }
    assert max(held.token_ids) > 49152 // 4 and biased.token_ids == [49000] * 5
    assert not any(token.outside_head for trace in (held, biased) for token, _ in judged(trace))


def test_a_draft_with_another_tokenizer_has_a_short_head_of_its_own_tokens(tiny_target, any_head_is_long):
    with draftlight.load(tiny_target, REAL, "cpu", 256) as engine:
        plain, drafted = (run(engine, fixed(length, max_tokens=8), "Hello there") for length in (0, 2))
        assert engine._pair.drafters[-1].head.share < 0.26
    assert drafted.token_ids == plain.token_ids and drafted.figures.drafted


@pytest.mark.parametrize("translated", [False, True])
def test_a_short_head_passes_over_the_rows_of_a_picture(tmp_path, any_head_is_long, translated):
    for name, size in (("target", 64), ("draft", 16)):
        save_seeing(tmp_path / name, "smolvlm", hidden_size=size, vocab_size=2048)
    if translated:
        file = tmp_path / "draft" / "tokenizer.json"
        file.write_text(file.read_text().replace('"a": 97', '"a": 98').replace('"b": 98', '"b": 97'))
    chat = [user("What is this?", picture())]
    with draftlight.load(tmp_path / "target", tmp_path / "draft", "cpu") as engine:
        plain, drafted = (run(engine, fixed(length, max_tokens=60, presence_penalty=1), chat) for length in (0, 2))
        assert engine._pair.drafters[-1].head.share < 0.5
    assert drafted.token_ids == plain.token_ids and drafted.figures.drafted
