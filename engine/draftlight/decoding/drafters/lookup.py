"""Guesses from earlier text: what followed the longest suffix that has occurred before."""

import functools
import math
from collections.abc import Iterator, Sequence
from threading import Event

from draftlight.decoding.drafters.protocol import Candidate, Drafter, Path, Places
from draftlight.decoding.drafters.suffix_automaton import Match, SuffixAutomaton
from draftlight.decoding.estimates import Calibration
from draftlight.runners.sampling import SamplingParams
from draftlight.trace.events import Progress, Source
from draftlight.trace.settings import Settings

_PRIOR = (-0.7, 1.0, -1.4)
"""Starting weights of the evidence, fitted to SmolLM2's replies in chat."""


class LookupDrafter(Drafter):
    free = branches = True

    def __init__(self) -> None:
        self._calibration = Calibration(_PRIOR)
        self._matches: dict[Path, Match] = {}
        """At the places of the present draft, so that each costs one step."""
        self.reset_cache()

    def is_on(self, settings: Settings) -> bool:
        return settings.lookup

    def cannot_follow(self, text: list[int]) -> None:
        return None

    def unread(self, text: list[int]) -> int:
        return 0 if self._automaton.tokens == text else len(text)

    def prefill(self, text: list[int], cancel: Event) -> Iterator[Progress]:
        """The last reply's automaton serves again if the chat only grew."""
        if self._automaton.tokens != text[: len(self._automaton.tokens)]:
            self.reset_cache()
        self._automaton.extend(text[len(self._automaton.tokens) :])
        return iter(())

    def guess(self, text: list[int], places: Places, params: SamplingParams, position: int) -> list[Candidate | None]:
        if () in places:
            self._matches = {(): self._automaton.match()}
        guesses: list[Candidate | None] = []
        for path, forced in places.items():
            guess = None if forced else self._guess(self._match(path))
            if guess and params.constraint:
                allowed = params.constraint.allowed([*text[len(text) - position :], *path])
                guess = guess if allowed is None or allowed[guess.token_id // 32] >> guess.token_id % 32 & 1 else None
            guesses.append(guess)
        return guesses

    def _match(self, path: Path) -> Match:
        if (match := self._matches.get(path)) is None:
            match = self._matches[path] = self._automaton.follow(self._match(path[:-1]), path[-1])
        return match

    def _guess(self, match: Match) -> Candidate | None:
        if (found := self._automaton.guess(match)) is None or found[0] < 0:  # A picture's row is no token to write.
            return None
        evidence = _evidence(match[1], found[1])
        return Candidate(found[0], Source.LOOKUP, self._calibration.chance(evidence), evidence)

    def learn(self, guesses: Sequence[Candidate | None], text: list[int], added: int) -> None:
        """Guesses are free, so every token is a sample, also where none was asked for."""
        automaton = self._automaton
        if len(automaton.tokens) + added == len(text):  # Else another reply has had a turn.
            for token in text[-added:]:
                if (found := automaton.guess(match := automaton.match())) is not None:
                    self._calibration.observe(_evidence(match[1], found[1]), found[0] == token)
                automaton.append(token)

    def reset_cache(self) -> None:
        self._automaton = SuffixAutomaton()

    close = reset_cache


@functools.lru_cache(maxsize=1024)
def _evidence(length: int, rivals: int) -> tuple[float, ...]:
    return 1.0, math.log(min(length, 48)), math.log1p(rivals)
