"""Finds the fastest draft settings: predicts a grid from a few surveyed replies, then races the best for real."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING

from draftlight.measure.cells import Cell, Tuning
from draftlight.measure.questions import BUILT_IN, spread
from draftlight.system.errors import CancelledError, DraftlightError, check_cancel
from draftlight.trace.events import OnProgress, Progress
from draftlight.trace.figures import Figures
from draftlight.trace.settings import MAX_DRAFT, Settings

if TYPE_CHECKING:
    from draftlight import Engine, Prompt
    from draftlight.decoding.survey import Survey

LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, MAX_DRAFT)
THRESHOLDS = tuple(step / 10 for step in range(10))
TUNING_PROMPTS = 6
_FEWEST_TOKENS, _ENOUGH_TOKENS, _MOST_TOKENS = 8, 32, 128
_SURVEY_SHARE = 0.4
_MARGIN = 1.03
"""Auto adapts to any text, so another setting must win by more than the noise of a short race, and most heats."""
_TOO_SLOW = "There was too little time to measure anything. Allow more seconds, or use shorter prompts."


def tune(
    engine: "Engine",
    prompts: Sequence["Prompt"] = (),
    settings: Settings | None = None,
    *,
    drafts: Sequence[str] = (),
    seconds: float = 150,
    progress: OnProgress | None = None,
    cancel: Event | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Tuning:
    """Compare lookup, the loaded draft model and any further `drafts`, and save nothing.

    It measures for at most `seconds`, not counting the loading of drafts. Of `settings` it follows the sampling.
    """
    given = settings or Settings()
    settings = replace(given, draft_max=None, draft_min=0, draft_p_min=None, lookup=True, leniency=0.0, top_choices=0)
    search = _Search(engine, replace(settings, seed=given.seed or 0), seconds, progress, cancel, clock)
    prompts = list(prompts or [question.opening for question in spread(BUILT_IN, TUNING_PROMPTS)])[:TUNING_PROMPTS]
    own = engine.info.draft
    try:
        cells = search.predict(prompts, list(dict.fromkeys(filter(None, (own, *drafts)))) or [None])
        return search.confirm(prompts, cells)
    finally:
        if engine.info.draft != own:
            engine.set_draft(own, progress=progress, required=False)


class _Deadline(Event):
    """Reads as set once the time is up, or the caller has cancelled."""

    def __init__(self, passed: Callable[[], bool]) -> None:
        super().__init__()
        self._passed = passed

    def is_set(self) -> bool:
        return self._passed()


@dataclass
class _Search:
    engine: "Engine"
    settings: Settings
    seconds: float
    progress: OnProgress | None
    cancel: Event | None
    clock: Callable[[], float]
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._start = self.clock()

    @property
    def spent(self) -> float:
        return self.clock() - self._start

    def predict(self, prompts: list["Prompt"], drafts: Sequence[str | None]) -> list[Cell]:
        share = _SURVEY_SHARE * self.seconds / len(drafts)
        tasks: list[tuple[Prompt, int]] = []
        surveys: dict[str | None, list[Survey]] = {}
        for place, draft in enumerate(drafts):
            try:
                self._use(draft)
                if surveys:  # The same replies as for the first draft, or the two could not be compared.
                    limit = min(self.spent + 2 * share, 0.7 * self.seconds)
                    surveys[draft] = [self._survey(prompt, tokens, limit) for prompt, tokens in tasks]
                else:
                    tasks, surveys[draft] = self._first_surveys(prompts, self.spent + share)
            except DraftlightError as error:
                check_cancel(self.cancel)
                cause = _TOO_SLOW if isinstance(error, CancelledError) else str(error)
                if not surveys and place == len(drafts) - 1:
                    raise DraftlightError(cause) from error
                self.notices.append(f"{draft} was left out. {cause}")
        if len(tasks) < len(prompts):
            self.notices.append(f"The predictions rest on {len(tasks)} of the {len(prompts)} prompts.")
        costs = {tokens: self.engine.pass_seconds(tokens) for tokens in range(1, MAX_DRAFT + 2)}
        cells = _grid(None, True, next(iter(surveys.values())), costs)
        for draft, lookup in itertools.product(filter(None, surveys), (True, False)):
            cells += _grid(draft, lookup, surveys[draft], costs)
        return cells

    def _first_surveys(self, prompts: list["Prompt"], end: float) -> tuple[list[tuple["Prompt", int]], list["Survey"]]:
        tasks: list[tuple[Prompt, int]] = []
        surveys: list[Survey] = []
        cost, start = 1.5 * self.engine.pass_seconds(1), self.spent  # seconds a token, a guess until one is timed
        for done, prompt in enumerate(prompts):
            tokens = self._tokens(end - self.spent, cost, len(prompts) - done)
            if surveys and self.spent + tokens * cost > 1.1 * end:
                break
            try:
                surveys.append(self._survey(prompt, tokens, 0.7 * self.seconds))
            except CancelledError:
                check_cancel(self.cancel)
                if not surveys:
                    raise
                break
            tasks.append((prompt, tokens))
            cost = (self.spent - start) / max(1, sum(len(survey.places) for survey in surveys))
        return tasks, surveys

    def _survey(self, prompt: "Prompt", tokens: int, limit: float) -> "Survey":
        self._report(f"Recording the guesses of {self.engine.info.draft or 'lookup'}")
        return self.engine.survey(prompt, replace(self.settings, max_tokens=tokens), self._until(limit))

    def confirm(self, prompts: list["Prompt"], cells: list[Cell]) -> Tuning:
        """Race Auto, plain, the predicted winner, and the best cell with another draft length."""
        ranking = sorted(cells, key=lambda cell: -cell.speed)
        first = ranking[0]
        second = next(cell for cell in ranking if cell.draft == first.draft and cell.draft_max != first.draft_max)
        self._use(first.draft)
        auto = Cell(draft=first.draft, lookup=True, draft_max=None, draft_p_min=None)
        plain = replace(auto, draft_max=0, predicted=1 / self.engine.pass_seconds(1))
        heats = self._race(prompts, [auto, plain, first, second])
        if len(heats) < len(prompts):
            self.notices.append(f"The race had time for {len(heats)} of the {len(prompts)} prompts.")
        raced = {cell: replace(cell, measured=_speed([heat[cell] for heat in heats])) for cell in heats[0]}

        def beats_auto(cell: Cell) -> bool:
            wins = sum(_speed([heat[cell]]) > _speed([heat[auto]]) for heat in heats)
            return 2 * wins > len(heats) and raced[cell].speed > _MARGIN * raced[auto].speed

        best = max((raced[cell] for cell in raced if cell == auto or beats_auto(cell)), key=lambda cell: cell.speed)
        return Tuning(
            model=self.engine.info.model,
            cells=tuple(raced.get(cell, cell) for cell in cells),
            best=best,
            auto=raced[auto],
            plain=raced[plain],
            notices=tuple(self.notices),
            seconds=self.spent,
        )

    def _race(self, prompts: list["Prompt"], cells: list[Cell]) -> list[dict[Cell, Figures]]:
        """One heat a prompt. Only a heat that every cell finished counts."""
        heats: list[dict[Cell, Figures]] = []
        cost, start = len(cells) * self.engine.pass_seconds(1), self.spent
        for done, prompt in enumerate(itertools.islice(itertools.cycle(prompts), TUNING_PROMPTS)):
            left = 0.9 * self.seconds - self.spent
            tokens = self._tokens(left, cost, TUNING_PROMPTS - done)
            if heats and tokens * cost > 1.1 * left:
                break
            first = done % len(cells)
            heat = {cell: self._time(prompt, cell, tokens) for cell in cells[first:] + cells[:first]}
            check_cancel(self.cancel)
            if self.spent >= self.seconds:
                break
            heats.append(heat)
            cost = (self.spent - start) / max(1, sum(heat[cells[0]].tokens for heat in heats))
        if not heats:
            raise DraftlightError(_TOO_SLOW)
        return heats

    def _time(self, prompt: "Prompt", cell: Cell, tokens: int) -> Figures:
        self._report("Racing the best settings against Auto and plain")
        figures, settings = Figures(), replace(self.settings, max_tokens=tokens, **cell.settings)
        for event in self.engine.events(prompt, settings, self._until(self.seconds)):
            figures.add(event)
        return figures

    def _tokens(self, seconds: float, cost: float, prompts: int) -> int:
        """The length of the next reply. With little time, a few fair replies tell more than many openings."""
        fitting = int(seconds / max(cost, 1e-9))
        tokens = max(_FEWEST_TOKENS, min(_ENOUGH_TOKENS, fitting), fitting // prompts)
        return min(tokens, self.settings.max_tokens or _MOST_TOKENS)

    def _use(self, draft: str | None) -> None:
        if self.engine.info.draft != draft:
            spent = self.spent
            try:
                self.engine.set_draft(draft, progress=self.progress, cancel=self.cancel)
            finally:
                self._start = self.clock() - spent

    def _until(self, limit: float) -> Event:
        return _Deadline(lambda: self.spent >= limit or (self.cancel is not None and self.cancel.is_set()))

    def _report(self, message: str) -> None:
        if self.progress is not None:
            self.progress(Progress("measure", message, int(min(self.spent, self.seconds)), int(self.seconds)))


def _speed(replies: list[Figures]) -> float:
    return sum(reply.tokens for reply in replies) / sum(reply.seconds for reply in replies)


def _grid(draft: str | None, lookup: bool, surveys: list["Survey"], costs: dict[int, float]) -> list[Cell]:
    tokens = sum(len(survey.places) for survey in surveys)
    cells = []
    for length, threshold in itertools.product(LENGTHS, THRESHOLDS if draft else (0.0,)):
        seconds = sum(
            survey.predict(costs.__getitem__, draft_max=length, draft_p_min=threshold, model=bool(draft), lookup=lookup)
            for survey in surveys
        )
        cells.append(
            Cell(draft=draft, lookup=lookup, draft_max=length, draft_p_min=threshold, predicted=tokens / seconds)
        )
    return cells
