"""Going back, against a stand-in for llama.cpp's cache that fails if it is used without the state that it needs."""

import random

import pytest

from draftlight.runners.llama_cpp.history import History
from draftlight.runners.protocol import shared_prefix

KINDS = {
    "attention": {},
    "sliding": {"window": 10},
    "recurrent": {"recurrent": True},
    "recurrent with undo": {"recurrent": True, "undo": 4},
}


class Cache:
    chunk = 40

    def __init__(self, recurrent=False, undo=0, window=0):
        self.recurrent, self.undo, self.window = recurrent, undo, window
        self.keys, self.state, self.first, self.undoable = [], [], 0, 0
        self.computed = self.saves = 0
        self.fails = False

    def next_pass(self, tokens, start):
        return min(len(tokens), self.chunk)

    def whole(self, length):
        return length

    def run(self, tokens, start, last):
        assert 0 < len(tokens) <= self.chunk and last <= len(tokens)
        assert start == len(self.keys) and self.state == self.keys
        assert not self.window or self.first <= max(0, start - self.window + 1)
        self.keys = [*self.keys, *tokens]
        if self.fails:
            raise RuntimeError
        self.state, self.computed, self.outputs = self.keys, self.computed + len(tokens), last
        self.first = max(self.first, len(self.keys) - self.window - self.chunk)
        self.undoable = len(tokens) - 1 if len(tokens) <= self.undo + 1 else 0

    def first_position(self):
        return self.first

    def cut(self, length):
        if self.recurrent and length and len(self.state) - length > self.undoable:
            return False
        self.keys, self.state, self.undoable = self.keys[:length], self.state[:length], 0
        self.first *= bool(length)
        return True

    def save(self):
        self.saves += 1
        return self.state, max(0, len(self.state) - self.window)

    def restore(self, snapshot):
        (self.state, self.first), self.undoable = snapshot, 0


class Driver:
    """As the runner and the prompt's reader use a history."""

    def __init__(self, **kind):
        self.cache, self.held = Cache(**kind), []
        self.history = History(self.cache)

    def advance(self, tokens, last=0, guesses=0):
        shared = min(shared_prefix(self.held, tokens), len(tokens) - last)
        usable, before, self.held = self.history.usable(shared), self.cache.computed, []
        self.history.advance(shared, tokens[shared:], last, guesses)
        assert self.cache.keys == tokens and self.cache.computed - before == len(tokens) - usable
        assert not last or self.cache.outputs == last
        self.held = tokens

    def prefill(self, tokens):
        for done in range(self.history.usable(shared_prefix(self.held, tokens)), len(tokens), Cache.chunk):
            self.advance(tokens[: done + Cache.chunk])

    def reply(self, text, rng, rounds=40, longest=7):
        """Gives the text, and how many tokens were computed more often than by a model that forgets nothing."""
        self.prefill(text[:-1])
        before, needed = self.cache.computed, 1
        self.advance(text, 1)  # A plain pass is timed first.
        for _ in range(rounds):
            guesses = [rng.randrange(50) for _ in range(rng.randint(0, longest))]
            self.advance(text + guesses, len(guesses) + 1, len(guesses))
            text, needed = [*text, *guesses[: rng.randint(0, len(guesses))], 50], needed + len(guesses) + 1
        return text, self.cache.computed - before - needed


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(20))
def test_any_series_of_replies_edits_and_drafts_leaves_the_right_state(kind, seed):
    rng, driver, text = random.Random(seed), Driver(**KINDS[kind]), []
    for _ in range(8):
        kept = rng.choice([len(text), max(0, len(text) - rng.randrange(60)), rng.randint(0, len(text))])
        text = text[:kept] + [rng.randrange(50) for _ in range(rng.randint(1, 130))]
        if rng.random() < 0.7:
            text, _ = driver.reply(text, rng, rng.randrange(12), rng.choice([0, 3, 32]))
        for count in range(rng.randrange(4)):  # A draft adds one guess at a time.
            driver.advance(text + [51] * count, 1, count)


@pytest.mark.parametrize(
    ("kind", "longest", "most"),
    [("attention", 7, 0), ("sliding", 7, 0), ("recurrent with undo", 4, 0), ("recurrent", 0, 0), ("recurrent", 7, 240)],
)
def test_a_reply_reads_little_or_nothing_again(kind, longest, most):
    _, again = Driver(**KINDS[kind]).reply(list(range(100)), random.Random(0), longest=longest)
    assert again <= most


def test_plain_decoding_seldom_copies_a_recurrent_state():
    (driver := Driver(recurrent=True)).reply(list(range(100)), random.Random(0), rounds=100, longest=0)
    assert driver.cache.saves == 4


@pytest.mark.parametrize("kind", ["sliding", "recurrent"])
def test_a_reply_goes_on_from_a_snapshot_that_was_restored(kind):
    driver, prompt = Driver(**KINDS[kind]), list(range(100))
    driver.advance(prompt[:91])
    snapshot = driver.cache.save()
    driver.reply(prompt, random.Random(0))
    driver.history.restore(91, snapshot)
    driver.held, before = prompt[:91], driver.cache.computed
    driver.advance(prompt, 1)
    assert driver.cache.computed - before == 9


def test_nothing_is_kept_of_a_pass_that_failed():
    (driver := Driver(recurrent=True)).prefill(list(range(30)))
    driver.cache.fails = True
    with pytest.raises(RuntimeError):
        driver.advance(list(range(35)), 1)
    assert (driver.cache.keys, driver.history.usable(0)) == ([], 0)
