"""The record of one reply, live or finished."""

from dataclasses import dataclass, field, replace

from draftlight.trace.events import Drafted, Event, Finished, Notice, Proposal, Round
from draftlight.trace.figures import Figures
from draftlight.trace.settings import Settings


@dataclass(kw_only=True)
class Trace:
    model: str = ""
    draft: str | None = None
    runner: str = ""
    prompt: str = ""
    """The question that the reply answers, for display."""
    settings: Settings = field(default_factory=Settings)
    """As asked for. Each round holds what was really used."""
    rounds: list[Round] = field(default_factory=list, init=False)
    notices: list[Notice] = field(default_factory=list, init=False)
    finished: Finished | None = field(default=None, init=False)
    pending: tuple[Proposal, ...] = field(default=(), init=False, compare=False)
    """The guesses that the target is checking now."""
    figures: Figures = field(default_factory=Figures, init=False)
    withdrawn: int = field(default=0, init=False, compare=False)
    """Characters that were taken back so far. When it grows, the text of earlier rounds has changed."""

    def add(self, event: Event) -> None:
        self.figures.add(event)
        match event:
            case Drafted():
                self.pending = event.guesses
            case Round():
                self.rounds.append(self._withdrawing(event) if event.withdrawn else event)
                self.pending, self.finished = (), None
            case Notice():
                self.notices.append(event)
            case Finished():
                self.pending, self.finished = (), event

    def _withdrawing(self, round_: Round) -> Round:
        """Cuts the earlier spans, so that those of a trace always join to its text."""
        self.withdrawn += (left := round_.withdrawn)
        for number in reversed(range(len(self.rounds))):
            spans = list(self.rounds[number].spans)
            while spans and left:
                last = spans.pop()
                kept, left = last.text[:-left], max(left - len(last.text), 0)
                spans += [replace(last, text=kept)] * bool(kept)
            self.rounds[number] = replace(self.rounds[number], spans=tuple(spans))
            if not left:
                break
        return replace(round_, withdrawn=0)

    @property
    def text(self) -> str:
        return "".join(round_.text for round_ in self.rounds)

    @property
    def thought(self) -> str:
        return "".join(round_.thought for round_ in self.rounds)

    @property
    def token_ids(self) -> list[int]:
        return [token.token_id for round_ in self.rounds for token in round_.tokens]

    @property
    def lenient(self) -> bool:
        """Leniency changed the text."""
        return self.figures.tolerated > 0
