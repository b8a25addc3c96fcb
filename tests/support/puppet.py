"""A real engine around runners that say what a test tells them to, on a clock that only they advance."""

import numpy as np

from draftlight import Engine, EngineInfo, Settings, Trace
from draftlight.chat.prompt import Prompter
from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafters.model import ModelDrafter
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.timing import measure_draft, measure_target
from draftlight.runners.protocol import shared_prefix
from draftlight.runners.sampling import HostScores
from support.tiny import END, byte_tokenizer

PROMPT = "#"
"""One token, so that the reply's position is the length of the text less one."""


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Puppet:
    name, description, chunk, cannot_rewind = "puppet", "", 16, None

    def __init__(self, row, *, cost=lambda tokens: 1.0, context=4096, vocab_size=259):
        """`row(tokens)` scores what follows them; `cost(count)` is the seconds of a pass."""
        self.row, self.cost, self.context, self.vocab_size = row, cost, context, vocab_size
        self.clock, self.notices, self.tokens, self.passes = Clock(), [], [], []

    def cached(self, tokens):
        return shared_prefix(self.tokens, tokens)

    def read(self, tokens):
        self._compute(tokens, len(tokens) - self.cached(tokens))

    def score(self, text, tree, rule, position):
        return HostScores(self.logits(tree.after(text), len(tree.tokens) + 1), text, tree, rule, position)

    def logits(self, tokens, last):
        self._compute(tokens, max(len(tokens) - self.cached(tokens), last))
        ends = range(len(tokens) - last + 1, len(tokens) + 1)
        return np.array([self.row(tokens[:end]) for end in ends], np.float32)

    def _compute(self, tokens, count):
        assert len(tokens) <= self.context
        self.clock.now += self.cost(count)
        self.passes.append(count)
        self.tokens = list(tokens)

    def forget(self):
        self.tokens = []

    close = forget


def reciter(script, *, start=1, lead=20.0, **options):
    """Says `script` (text, or token ids) after a prompt of `start` tokens, whatever came before, and then ends."""
    ids = list(script.encode()) if isinstance(script, str) else list(script)

    def logits(tokens):
        row, position = np.zeros(259), len(tokens) - start
        row[ids[position] if 0 <= position < len(ids) else END] = lead(position) if callable(lead) else lead
        return row

    return Puppet(logits, **options)


def puppet_engine(target, draft=None, *, tokenizer=None, end_ids=(END,)):
    tokenizer = tokenizer or byte_tokenizer()
    pair = LoadedPair(target, Vocabulary(tokenizer), frozenset(end_ids), target.clock)
    measure_target(pair, None)
    if draft is not None:
        draft.clock = target.clock
        pair.set_draft(ModelDrafter(draft, target.vocab_size))
        measure_draft(pair, draft)
    return Engine(pair, Prompter(tokenizer), EngineInfo(model="puppet", runner="puppet", context=target.context), None)


def fixed(draft_max, **settings):
    """Greedy, and always so many guesses of the draft model."""
    return Settings(**{"temperature": 0, "draft_max": draft_max, "draft_p_min": 0, "lookup": False} | settings)


def run(engine, settings, prompt=PROMPT, **options):
    trace = Trace()
    for event in engine.events(prompt, settings, **options):
        trace.add(event)
    return trace
