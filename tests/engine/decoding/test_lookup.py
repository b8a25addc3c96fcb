from hypothesis import given, settings
from hypothesis import strategies as st

from draftlight import Settings
from draftlight.decoding.drafters.suffix_automaton import SuffixAutomaton
from support.puppet import fixed, puppet_engine, reciter, run


def followers(text, query):
    """By brute force: the length of the longest suffix of `query` that is followed in `text`, and by what."""
    for length in range(len(query), 0, -1):
        ends = [end for end in range(length, len(text)) if text[end - length : end] == query[-length:]]
        if ends:
            return length, [text[end] for end in ends]
    return 0, []


@settings(max_examples=300, derandomize=True)
@given(st.lists(st.integers(0, 2), max_size=30), st.lists(st.integers(0, 3), max_size=6))
def test_the_guess_follows_the_longest_earlier_suffix(text, draft):
    lookup = SuffixAutomaton()
    lookup.extend(text)
    match = lookup.match()
    for count in range(len(draft) + 1):
        length, after = followers(text, text + draft[:count])
        assert match[1] == length
        assert (lookup.guess(match) or [None])[0] in (after or [None])
        if count < len(draft):
            match = lookup.follow(match, draft[count])


def test_of_equal_matches_the_latest_is_taken():
    lookup = SuffixAutomaton()
    lookup.extend(b"1ab2ac3ad4a")
    assert lookup.guess(lookup.match()) == (ord("d"), 2)


def test_a_target_without_a_draft_model_gains_by_default():
    text = "The quick brown fox jumps over the lazy dog, and then it runs off into the woods."
    engine = puppet_engine(reciter(text, start=len(text)))
    trace = run(engine, Settings(temperature=0), text)
    guesses = [guess for round_ in trace.rounds for guess in round_.guesses]
    assert trace.text == text
    assert {(guess.source, guess.draft_probability) for guess in guesses} == {("lookup", None)}
    assert trace.figures.tokens_per_round > 8
    assert run(engine, Settings(temperature=0, draft_max=0), text).figures.drafted == 0


def test_lookup_continues_what_the_draft_model_began():
    prompt, reply = "0123456789abcdefghijklmnop#", "XY0123456789abcdefghij"
    draft = reciter(reply, start=len(prompt), cost=lambda _: 0.5)
    first = run(puppet_engine(reciter(reply, start=len(prompt)), draft), fixed(20, lookup=True), prompt).rounds[0]
    assert first.text == reply[:21]
    assert (first.guesses[0].source, first.guesses[-1].source) == ("model", "lookup")
