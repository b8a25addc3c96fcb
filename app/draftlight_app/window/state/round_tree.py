"""A round's guesses as a tree. They are numbered as in `guesses + branches`, so the walked chain comes first. No Qt."""

from collections import defaultdict

from draftlight import Guess, Round, Verdict

ROOT = -1
"""The text before the round."""
KEPT = (Verdict.ACCEPTED, Verdict.TOLERATED)


def guess_at(round_: Round, number: int) -> Guess:
    chain = len(round_.guesses)
    return round_.guesses[number] if number < chain else round_.branches[number - chain]


def kept_count(round_: Round) -> int:
    return sum(guess.verdict in KEPT for guess in round_.guesses)


def first_choice(round_: Round, depth: int) -> int:
    """The drafter's first choice for a place of the walked chain: the guess there, or the one that it beat."""
    if not round_.guesses[depth].side:
        return depth
    branches = enumerate(round_.branches, len(round_.guesses))
    return next((number for number, branch in branches if branch.parent == depth - 1), depth)


class RoundTree:
    def __init__(self, round_: Round) -> None:
        self.guesses: tuple[Guess, ...] = round_.guesses + round_.branches
        self.parents = [*range(ROOT, len(round_.guesses) - 1), *(branch.parent for branch in round_.branches)]
        self.depths: list[int] = []
        """Each guess is for `tokens[depth]`, if the walk comes to it."""
        self.children: dict[int, list[int]] = defaultdict(list)
        """The first choice, then the others."""
        for number, parent in enumerate(self.parents):
            self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
            self.children[parent].append(number)
        for depth, guess in enumerate(round_.guesses):
            if guess.side:  # A round does not hold its rank, so it stands among the others by its probability.
                siblings = self.children[depth - 1]
                siblings.remove(depth)
                others = (self.guesses[other].draft_probability or 0 for other in siblings[1:])
                siblings.insert(1 + sum(other > (guess.draft_probability or 0) for other in others), depth)

    def siblings(self, number: int) -> list[int]:
        """All guesses for its place, itself among them."""
        return self.children[self.parents[number]]

    def first_choices(self, parent: int = ROOT) -> list[int]:
        """The chain of them that follows `parent`."""
        chain = []
        while self.children[parent]:
            chain.append(parent := self.children[parent][0])
        return chain

    @property
    def drafted(self) -> tuple[Guess, ...]:
        """What showed as pending while the round was checked."""
        return tuple(self.guesses[number] for number in self.first_choices())

    def rows(self) -> list[int]:
        """A row for each guess, with its depth as its column. A first choice stays in its parent's row.

        Later forks are placed first, each in the highest row that is free, so no two lines cross.
        """
        rows, free = [0] * len(self.guesses), defaultdict[int, int](int)

        def place(parent: int, start: int) -> None:
            for head in self.children[parent][start:]:
                chain = [head, *self.first_choices(head)]
                row = max(free[self.depths[number]] for number in chain)
                row = row if parent == ROOT else max(row, rows[parent] + 1)
                for number in chain:
                    rows[number], free[self.depths[number]] = row, row + 1
                for number in reversed(chain):
                    place(number, 1)

        place(ROOT, 0)
        return rows
