"""Rounds with trees, written by hand or drawn at random. `worked_trees` is small enough to work out:

| round | the tree, first choices first                                | tokens                | walked | others |
| 1     | The ┬ dog ─ ran                                              | The cat sat down      | 3      | 5      |
|       |     ├ cat ┬ lay                                              |                       |        |        |
|       |     │     └ sat                                              |                       |        |        |
|       |     └ fox, and beside them all: A                            |                       |        |        |
| 2     | by ─ the, or: at                                             | on                    | 2      | 1      |
| 3     | {" and name, both forced                                     | {" name ":            | 2      | 0      |

So of 7 guesses on the walked chains 5 are accepted: 2 from side branches, and 2 forced.
"""

import random
from dataclasses import fields, replace

from draftlight import Branch, Guess, Source, Verdict
from draftlight.trace.events import GRAMMAR
from support.scripted import make_round, make_trace, split

TEXT = 'The cat sat down on{"name":'


def tree_round(position, tokens, tree, **others):
    """`tree` maps each guess to the tree that follows it, the first choice first."""
    chain, level, on_path = [], tree, True
    while level and (len(chain) < len(tokens) or not on_path):
        on_path = on_path and tokens[len(chain)] in level
        text = tokens[len(chain)] if on_path else next(iter(level))
        chain.append((text, text != next(iter(level))))
        level = level[text]
    round_ = make_round(position, tokens, [text for text, _ in chain], **others)
    guesses = [replace(guess, side=side) for guess, (_, side) in zip(round_.guesses, chain, strict=True)]
    branches = []

    def add(level, parent):
        following = guesses[parent + 1] if parent + 1 < len(guesses) else None
        reached = following is not None and following.verdict is not Verdict.DISCARDED
        for text, later in level.items():
            if following and text == following.text:
                add(later, parent + 1)
            else:
                guess = make_round(0, ["other"] * reached, [text]).guesses[0]
                branches.append(Branch(**{f.name: getattr(guess, f.name) for f in fields(Guess)}, parent=parent))
                add(later, len(guesses) + len(branches) - 1)

    add(tree, -1)
    return replace(round_, guesses=tuple(guesses), branches=tuple(branches))


def forced_round(position, tokens, **others):
    round_ = make_round(position, tokens, tokens[:-1], source=Source.LOOKUP, **others)
    return replace(round_, guesses=tuple(replace(guess, drafter=GRAMMAR) for guess in round_.guesses))


def worked_trees(**others):
    first = {"The": {" dog": {" ran": {}}, " cat": {" lay": {}, " sat": {}}, " fox": {}}, "A": {}}
    rounds = [
        tree_round(0, ["The", " cat", " sat", " down"], first),
        tree_round(4, [" on"], {" by": {" the": {}}, " at": {}}),
        forced_round(5, ['{"', "name", '":']),
    ]
    return make_trace(rounds, **others)


def random_trees(text, seed=0, most=32):
    """Rounds of 1 to `most` guesses that write `text`."""
    chance, tokens, rounds = random.Random(seed), split(text), []
    position = 0
    while position < len(tokens):
        tree, levels = {}, []
        levels.append((tree, 0))
        for number in range(chance.randint(max(most - 31, 1), min(most, 32))):
            level, depth = chance.choice(levels[-4:])
            right = tokens[position + depth : position + depth + 1]
            word = right[0] if right and right[0] not in level and chance.random() < 0.6 else f" w{number}"
            levels.append((level.setdefault(word, {}), depth + 1))
        end, level = position, tree
        while end < len(tokens) and tokens[end] in level:
            end, level = end + 1, level[tokens[end]]
        rounds.append(tree_round(position, tokens[position : end + 1], tree))
        position = end + 1
    return rounds
