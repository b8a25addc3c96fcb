import pytest

from draftlight import Reason
from support.scripted import finished, make_round, make_trace


def test_stopping_leaves_the_estimate_where_it_stood():
    trace = make_trace([make_round(0, ["a", "b"], ["a"], seconds=0.16)], finish=False)
    assert trace.figures.speedup == pytest.approx(1.25)
    trace.add(finished(Reason.CANCELLED, plain_seconds=0.13))
    assert trace.figures.speedup == pytest.approx(1.25)


def test_a_plain_token_is_never_taken_to_cost_more_than_the_rounds_check():
    trace = make_trace([make_round(0, ["a", "b"], ["a"], plain_seconds=0.3, check_seconds=0.1)])
    assert trace.figures.plain_seconds == pytest.approx(0.2)


def test_the_ending_gives_the_estimate_if_the_rounds_have_none():
    trace = make_trace([make_round(0, ["a", "b"], ["a"], plain_seconds=None), finished(plain_seconds=0.1)])
    assert trace.figures.plain_seconds == pytest.approx(0.2)


@pytest.mark.parametrize(("drafting", "words"), [(0.0, ""), (0.1, "about 0.50× as fast as without guessing")])
def test_without_guesses_there_is_a_comparison_only_if_guessing_took_time(drafting, words):
    trace = make_trace([make_round(0, ["a"], draft_seconds=drafting, seconds=0.1 + drafting)])
    assert trace.figures.comparison == words
