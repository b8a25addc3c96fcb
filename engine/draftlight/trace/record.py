"""The record of one reply, live or finished."""

from dataclasses import dataclass, field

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

    def add(self, event: Event) -> None:
        self.figures.add(event)
        match event:
            case Drafted():
                self.pending = event.guesses
            case Round():
                self.rounds.append(event)
                self.pending, self.finished = (), None
            case Notice():
                self.notices.append(event)
            case Finished():
                self.pending, self.finished = (), event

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
