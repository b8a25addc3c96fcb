"""A recorded reply, cut into steps: guess, check, commit."""

from dataclasses import dataclass
from enum import StrEnum

from draftlight import Drafted, Figures, Round, Source, Trace, Verdict
from draftlight_app.window.state.definitions import count, duration
from draftlight_app.window.state.token_facts import kept_count, quoted


class Phase(StrEnum):
    GUESS = "guess"
    CHECK = "check"
    COMMIT = "commit"


@dataclass(frozen=True, slots=True)
class Step:
    round: int
    phase: Phase


class Playback:
    """`shown` is the reply as it stood after the current step. Going back replaces it with a new trace."""

    def __init__(self, source: Trace) -> None:
        self.source = source
        self.steps: list[Step] = []
        self.done = 0
        """Steps taken."""
        self.shown = self._blank()
        self.catch_up()

    def catch_up(self) -> None:
        for number in range(self.steps[-1].round + 1 if self.steps else 0, len(self.source.rounds)):
            round_ = self.source.rounds[number]
            first = 0 if round_.guesses else 1 if round_.tokens else 2
            self.steps += [Step(number, phase) for phase in (Phase.GUESS, Phase.CHECK, Phase.COMMIT)[first:]]

    @property
    def step(self) -> Step | None:
        return self.steps[self.done - 1] if self.done else None

    @property
    def at_end(self) -> bool:
        return self.done == len(self.steps)

    def seek(self, done: int) -> None:
        self.done = max(0, min(done, len(self.steps)))
        step = self.step
        committed = 0 if step is None else step.round + (step.phase is Phase.COMMIT)
        if committed < len(self.shown.rounds):
            self.shown = self._blank()
        for round_ in self.source.rounds[len(self.shown.rounds) : committed]:
            self.shown.add(round_)
        checking = step is not None and step.phase is not Phase.COMMIT
        self.shown.add(Drafted(self.source.rounds[committed].guesses if checking else ()))

    def seek_round(self, number: int) -> None:
        """To the end of that round."""
        self.seek(self.steps.index(Step(number, Phase.COMMIT)) + 1)

    def seconds_to_next(self) -> float:
        """The recorded time from the current step to the next."""
        step = self.steps[self.done]
        round_ = self.source.rounds[step.round]
        if step.phase is Phase.GUESS:
            return round_.draft_seconds
        if step.phase is Phase.CHECK:
            return round_.check_seconds + (0 if round_.guesses else round_.draft_seconds)
        return max(0.0, round_.seconds - round_.draft_seconds - round_.check_seconds)

    def narration(self) -> str:
        step = self.step
        if step is None:
            return "In each round a cheap drafter guesses some tokens, and the target checks them all in one pass."
        round_ = self.source.rounds[step.round]
        return {Phase.GUESS: _guess, Phase.CHECK: _check, Phase.COMMIT: _commit}[step.phase](round_)

    def _blank(self) -> Trace:
        source = self.source
        return Trace(
            model=source.model, draft=source.draft, runner=source.runner, prompt=source.prompt, settings=source.settings
        )


def _guess(round_: Round) -> str:
    looked_up = sum(guess.source is Source.LOOKUP for guess in round_.guesses)
    drafted = len(round_.guesses) - looked_up
    parts = [f"the draft model guesses {count(drafted, 'token')}"] * bool(drafted)
    parts += [f"lookup copies {count(looked_up, 'token')} from earlier text"] * bool(looked_up)
    return f"In {duration(round_.draft_seconds)}, {' and '.join(parts)}."


def _check(round_: Round) -> str:
    opening = f"In one pass of {duration(round_.check_seconds)}, the target"
    if not round_.guesses:
        return f"Nothing was drafted. {opening} picks one token, as in plain decoding."
    kept, total = kept_count(round_), len(round_.guesses)
    if kept == total:
        which = "the guess" if total == 1 else f"all {total} guesses"
        return f"{opening} keeps {which}{', and adds a bonus token' if len(round_.tokens) > kept else ''}."
    text = f"{opening} keeps {kept} of {count(total, 'guess')}."
    if round_.guesses[kept].verdict is Verdict.REJECTED:
        text += f" It wants {quoted(round_.tokens[kept].text)}, not {quoted(round_.guesses[kept].text)}."
    if discarded := sum(guess.verdict is Verdict.DISCARDED for guess in round_.guesses):
        text += f" That discards {count(discarded, 'later guess')}."
    return text


def _commit(round_: Round) -> str:
    if not round_.tokens:
        return "The reply was stopped, and the text that was held back is released."
    text = f"The reply gains {count(len(round_.tokens), 'token')} in {duration(round_.seconds)}."
    if round_.guesses and (plain := Figures.plain_cost(round_)):
        text += f" Plain decoding needs about {duration(plain)} for that."
    return text
