"""What the server tells whoever watches it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from draftlight import Event, Figures, Trace


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    FAILED = "failed"
    REFUSED = "refused"

    @property
    def open(self) -> bool:
        return self in (State.QUEUED, State.RUNNING)


@dataclass(frozen=True)
class Activity:
    """One step of one request. Each choice of a request has a number of its own."""

    number: int
    state: State
    text: str = ""
    """When queued, the question; when it ends badly, the cause."""
    trace: Trace | None = None
    """Comes once, empty, as the reply begins. It is the watcher's own, to add the events to."""
    event: Event | None = None
    route: str = ""
    """The path that was asked, such as `/v1/messages`. Like `part`, it comes with the first step."""
    part: tuple[int, int] = (1, 1)
    """Which of a request's choices this is, and how many it has."""


Watch = Callable[[Activity], None]
"""Called on the server's thread."""


def summary(figures: Figures) -> str:
    parts = [f"{figures.tokens:,} token{'s' * (figures.tokens != 1)}"]
    if figures.tokens_per_second is not None:
        parts.append(f"{figures.tokens_per_second:.1f} tokens/s")
    if figures.acceptance_rate is not None:
        parts.append(f"{figures.acceptance_rate:.0%} accepted")
    if figures.side_wins:
        parts.append(f"{figures.side_wins:,} from a side branch")
    if figures.forced:
        parts.append(f"{figures.forced:,} forced")
    return ", ".join(parts)
