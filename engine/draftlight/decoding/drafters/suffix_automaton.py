"""Finds the longest suffix of a text that has occurred before, and what followed it.

A suffix automaton (Blumer et al., 1985) takes each token, and answers each query, in amortised constant time.
"""

from collections.abc import Iterable

_RECENCY_DEPTH = 8
Match = tuple[int, int]
"""A state, and the length of its suffix in tokens. 0 is no match."""


class SuffixAutomaton:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        # Each state stands for some substrings that end at the same places.
        self._next: list[dict[int, int]] = [{}]
        self._shorter = [-1]
        self._longest = [0]
        self._latest = [-1]
        """The token that last followed the state."""
        self._whole = 0

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self.append(token)

    def match(self) -> Match:
        """The longest suffix of the text that also ends earlier."""
        state = max(self._shorter[self._whole], 0)
        return state, self._longest[state]

    def follow(self, match: Match, token: int) -> Match:
        """The match if `token` came next, without adding it."""
        state, length = match
        # The whole text's state is no match, because nothing has followed it yet.
        while self._next[state].get(token, self._whole) == self._whole:
            if state == 0:
                return 0, 0
            state = self._shorter[state]
            length = self._longest[state]
        return self._next[state][token], length + 1

    def guess(self, match: Match) -> tuple[int, int] | None:
        """The token that last followed the match, and how many others have."""
        state, length = match
        return (self._latest[state], len(self._next[state]) - 1) if length else None

    def _add_state(self, moves: dict[int, int], shorter: int, longest: int, latest: int) -> int:
        self._next.append(moves)
        self._shorter.append(shorter)
        self._longest.append(longest)
        self._latest.append(latest)
        return len(self._next) - 1

    def append(self, token: int) -> None:
        moves, shorter, longest = self._next, self._shorter, self._longest
        self.tokens.append(token)
        state = self._whole
        whole = self._whole = self._add_state({}, 0, len(self.tokens), -1)
        while state >= 0 and token not in moves[state]:
            moves[state][token] = whole
            self._latest[state] = token
            state = shorter[state]
        if state < 0:
            return
        recent = state
        for _ in range(_RECENCY_DEPTH):
            self._latest[recent], recent = token, shorter[recent]
            if recent < 0:
                break
        known = moves[state][token]
        if longest[known] == longest[state] + 1:
            shorter[whole] = known
            return
        split = self._add_state(dict(moves[known]), shorter[known], longest[state] + 1, self._latest[known])
        while state >= 0 and moves[state].get(token) == known:
            moves[state][token] = split
            state = shorter[state]
        shorter[known] = shorter[whole] = split
