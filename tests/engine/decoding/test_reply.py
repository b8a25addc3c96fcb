import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from draftlight import Drafted, DraftlightError, Finished, Progress, Round, Settings
from support.puppet import PROMPT, Puppet, fixed, puppet_engine, reciter, run
from support.tiny import END


def verdicts(round_):
    return [str(guess.verdict) for guess in round_.guesses]


def test_a_wrong_third_guess_is_rejected_and_the_fourth_discarded():
    engine = puppet_engine(reciter("abcdefgh"), reciter("abXdefgh"))
    first = next(engine.stream(PROMPT, fixed(4)))
    assert verdicts(first) == ["accepted", "accepted", "rejected", "discarded"]
    assert [guess.text for guess in first.guesses] == ["a", "b", "X", "d"]
    assert (first.text, first.token_ids) == ("abc", [97, 98, 99])
    assert [guess.target_probability for guess in first.guesses] == pytest.approx([1, 1, 0, None], abs=1e-5)


def test_guesses_are_announced_before_they_are_checked():
    target = reciter("abcdefgh")
    events = puppet_engine(target, reciter("abcdefgh")).events(PROMPT, fixed(4))
    drafted = next(event for event in events if isinstance(event, Drafted))
    assert [guess.text for guess in drafted.guesses] == list("abcd")
    assert target.passes[-1] == 1
    assert next(events).text == "abcde"
    assert target.passes[-1] == 5


def test_without_drafts_there_is_no_acceptance_rate():
    figures = run(puppet_engine(reciter("abc"), reciter("abc")), fixed(0)).figures
    assert (figures.drafted, figures.acceptance_rate, figures.tokens_per_round) == (0, None, 1)


def test_nothing_after_an_end_token_is_shown_or_counted():
    script = [97, END, 98, 99, 100]
    trace = run(puppet_engine(reciter(script), reciter(script)), fixed(5))
    assert (trace.text, trace.token_ids, trace.finished.reason) == ("a", [97, END], "end")
    assert (trace.figures.drafted, trace.figures.accepted) == (2, 2)


def test_a_rejected_end_token_ends_nothing():
    trace = run(puppet_engine(reciter("abcd"), reciter([97, END, 99, 100])), fixed(5))
    assert verdicts(trace.rounds[0]) == ["accepted", "rejected"]
    assert trace.text == "abcd"


@pytest.mark.parametrize("end", [200, 257, END])
def test_every_end_token_ends_the_reply_and_stays_out_of_the_text(end):
    trace = run(puppet_engine(reciter([97, end, 98]), end_ids=(200, 257, END)), fixed(0))
    assert (trace.text, trace.finished.reason) == ("a", "end")


@pytest.mark.parametrize("draft_max", [0, 1, 2, 3, 8])
def test_no_part_of_a_stop_string_streams_out(draft_max):
    text = "a STO b STOP c"
    trace = run(puppet_engine(reciter(text), reciter(text)), fixed(draft_max, stop=["STOP"]))
    assert (trace.text, trace.finished.reason) == ("a STO b ", "stop")
    assert bytes(trace.token_ids) == b"a STO b STOP"
    assert trace.figures.discarded == 0


@pytest.mark.parametrize(("limit", "stop", "text", "reason"), [(3, "e", "abc", "length"), (6, "c", "ab", "stop")])
def test_of_limit_and_stop_string_in_one_block_the_earlier_wins(limit, stop, text, reason):
    trace = run(puppet_engine(reciter("abcdefghij"), reciter("abcdefghij")), fixed(8, max_tokens=limit, stop=stop))
    assert (trace.text, len(trace.token_ids), trace.finished.reason) == (text, 3, reason)


def test_a_rejection_inside_a_character_leaves_it_whole_and_on_its_last_byte():
    text = "🦜 鱻 한글"
    wrong = list(text.encode())
    wrong[2] = 0x80
    trace = run(puppet_engine(reciter(text), reciter(wrong)), fixed(4))
    assert (trace.rounds[0].text, trace.rounds[0].guesses[2].text) == ("", "<0x80>")
    spans = [(span.text, span.position) for round_ in trace.rounds for span in round_.spans]
    assert spans == [("🦜", 3), (" ", 4), ("鱻", 7), (" ", 8), ("한", 11), ("글", 14)]


def test_the_reply_ends_cleanly_where_the_context_does():
    engine = puppet_engine(reciter("abcdefghij", start=61, context=64), reciter("abcdefghij", start=61, context=64))
    trace = run(engine, fixed(8), "p" * 61)
    assert (trace.text, trace.finished.reason, trace.notices) == ("abc", "context", [])


def test_the_target_goes_on_alone_when_only_the_drafts_context_is_full():
    text = "abcdefghijklmnopqrstuvwxyz"
    trace = run(puppet_engine(reciter(text), reciter(text, context=12)), fixed(4))
    assert trace.text == text
    assert trace.rounds[0].guesses
    assert not trace.rounds[-2].guesses
    assert [notice.kind for notice in trace.notices] == ["draft"]


def test_a_guess_below_the_threshold_ends_the_draft_and_a_short_draft_is_dropped():
    # Among ten tokens, a lead of 1 is a confidence of e / (e + 9) = 0.23.
    engine = puppet_engine(reciter("abcdefgh"), reciter("abcdefgh", lead=lambda place: 1 if place == 2 else 20))
    assert len(run(engine, fixed(6, draft_p_min=0.24)).rounds[0].guesses) == 2
    first = run(engine, fixed(6, draft_p_min=0.23)).rounds[0]
    assert len(first.guesses) == 6
    assert first.guesses[2].confidence == pytest.approx(np.e / (np.e + 9))
    first = run(engine, fixed(6, draft_p_min=0.24, draft_min=3)).rounds[0]
    assert (first.guesses, first.text) == ((), "a")


def test_only_draft_settings_change_in_the_middle_of_a_reply():
    text = "abcdefghijklmnopqrstuvwxyz"
    plan = iter([fixed(1), fixed(5, max_tokens=1, stop="c"), fixed(0), fixed(32, temperature=100)])
    trace = run(puppet_engine(reciter(text), reciter(text)), lambda: next(plan))
    assert [round_.text for round_ in trace.rounds] == ["ab", "cdefgh", "i", "jklmnopqrstuvwxyz"]
    assert [round_.settings.draft_max for round_ in trace.rounds] == [1, 5, 0, 32]
    assert {round_.settings.temperature for round_ in trace.rounds} == {0}


def test_stop_during_a_long_prompt_ends_within_a_chunk():
    target, cancel = reciter("abc", start=200), threading.Event()
    engine = puppet_engine(target)
    for event in engine.events("p" * 200, fixed(0), cancel):
        if isinstance(event, Progress) and event.done == 32:
            cancel.set()
    assert (event.reason, event.time_to_first_token, len(target.slots.text)) == ("cancelled", None, 32)
    again = run(engine, fixed(0), "p" * 200)
    assert (again.text, again.finished.cached_tokens) == ("abc", 32)


@pytest.mark.parametrize("rounds", range(1, 12))
def test_a_stopped_reply_resumes_without_losing_or_doubling_text(rounds):
    text = "é ST 🦜 STO!"
    engine, cancel, shown, ids = puppet_engine(reciter(text)), threading.Event(), "", []
    for event in engine.events(PROMPT, fixed(0, stop="STOP"), cancel):
        if isinstance(event, Round):
            shown, ids = shown + event.text, ids + event.token_ids
            if len(ids) == rounds:
                cancel.set()
    assert (event.reason, shown) == ("cancelled", text.encode()[:rounds].decode(errors="ignore"))
    rest = run(engine, fixed(0, stop="STOP"), resume=ids)
    assert (shown + rest.text, rest.rounds[0].position) == (text, rounds)


def markov(seed, size=8, blur=0.0):
    table = np.random.default_rng(seed).normal(0, 1, (size, size))
    table += blur * np.random.default_rng(seed + 1).normal(0, 1, (size, size))
    return Puppet(
        lambda tokens: table[tokens[-1] % size], vocab_size=size, cost=lambda _: 1 if not blur else 0.05
    ), table


def test_sampled_replies_follow_the_targets_filtered_probabilities():
    (target, table), (draft, _) = markov(0), markov(0, blur=0.6)
    engine, counts = puppet_engine(target, draft), np.zeros((8, 8))
    for seed in range(5000):
        chosen = fixed(2, temperature=0.7, top_k=3, max_tokens=2, seed=seed)
        ids = run(engine, chosen, "\x01").token_ids
        counts[tuple(ids)] += 1
        if seed % 10 == 0:
            assert ids == run(engine, replace(chosen, draft_max=0), "\x01").token_ids
    step = np.exp(table / 0.7) * (table >= np.sort(table)[:, [-3]])
    step /= step.sum(1, keepdims=True)
    expected = 5000 * step[1][:, None] * step
    assert counts[expected == 0].sum() == 0
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.01


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**64 - 1),
    temperature=st.sampled_from([0, 1e-30, 1e-5, 0.7, 2]),
    filters=st.fixed_dictionaries(
        {},
        optional={
            "top_k": st.just(3),
            "top_p": st.just(0.8),
            "min_p": st.just(0.2),
            "repetition_penalty": st.just(1.3),
        },
    ),
    draft_max=st.none() | st.integers(1, 32),
    draft_p_min=st.none() | st.floats(0, 1),
    draft_min=st.integers(0, 1),
    lookup=st.booleans(),
)
def test_one_seed_gives_one_text_whatever_the_drafting(seed, temperature, filters, **drafting):
    engine = puppet_engine(markov(3)[0], markov(3, blur=0.5)[0])
    sampling = Settings(seed=seed, temperature=temperature, max_tokens=40, **filters)
    plain, drafted = (run(engine, replace(sampling, **how), "\x01") for how in ({"draft_max": 0}, drafting))
    assert drafted.token_ids == plain.token_ids
    assert all(np.isfinite(token.logprob) for round_ in drafted.rounds for token in round_.tokens)


def test_each_reply_draws_a_fresh_seed_that_repeats_it():
    engine, chosen = puppet_engine(markov(0)[0]), Settings(temperature=2, max_tokens=40)
    first, second = run(engine, chosen, "\x01"), run(engine, chosen, "\x01")
    assert first.token_ids != second.token_ids
    assert run(engine, replace(chosen, seed=first.finished.seed), "\x01").token_ids == first.token_ids


def near_tie(tokens):
    row = np.zeros(259)
    row[[97, 98, 99]] = 20 + np.log([1, 0.8, 0.3])
    return row


def test_a_guess_that_top_k_rules_out_is_rejected_whatever_the_seed_or_leniency():
    engine = puppet_engine(Puppet(near_tie), reciter("cccc"))
    for seed in range(100):
        first = next(engine.stream(PROMPT, fixed(1, temperature=1, top_k=2, seed=seed, leniency=1)))
        assert (verdicts(first), first.guesses[0].target_probability) == (["rejected"], 0)


@pytest.mark.parametrize(("leniency", "text"), [(0, "aaaa"), (0.15, "aaaa"), (0.25, "baaa"), (0.75, "bcaa")])
def test_leniency_tolerates_guesses_that_are_nearly_as_likely(leniency, text):
    trace = run(puppet_engine(Puppet(near_tie), reciter("bcdd")), fixed(3, leniency=leniency, max_tokens=4))
    assert (trace.text, trace.figures.tolerated, trace.lenient) == (text, 4 - text.count("a"), text != "aaaa")


def test_scores_that_are_not_numbers_are_an_error_and_not_text():
    target = Puppet(lambda tokens: np.full(259, np.nan if tokens == [35] else 0))
    with pytest.raises(DraftlightError, match="damaged"):
        run(puppet_engine(target), fixed(0))


def test_memory_that_runs_out_mid_reply_leaves_a_working_engine():
    target = reciter("abc")
    engine, logits = puppet_engine(target), target.row
    target.row = lambda tokens: np.zeros(2**50)
    with pytest.raises(DraftlightError, match="smaller context"):
        run(engine, fixed(0))
    target.row = logits
    assert run(engine, fixed(0)).text == "abc"


def test_a_closed_engine_says_so():
    with puppet_engine(reciter("abc")) as engine:
        assert isinstance(list(engine.events(PROMPT))[-1], Finished)
    with pytest.raises(DraftlightError, match="closed"):
        run(engine, fixed(0))
