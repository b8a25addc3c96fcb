"""Finds the fastest draft settings: predicts a grid from a few surveyed replies, then races the best for real."""

import datetime
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING

from draftlight.measure.busy import LoadMeter
from draftlight.measure.cells import Cell, Tuning
from draftlight.measure.heats import Heat, Lap, results
from draftlight.measure.questions import BUILT_IN, spread
from draftlight.measure.saved import model_key
from draftlight.measure.scaling import settled
from draftlight.system.errors import CancelledError, DraftlightError, check_cancel
from draftlight.trace.events import OnProgress, Progress
from draftlight.trace.figures import Figures
from draftlight.trace.settings import DRAFT_SETTINGS, MAX_DRAFT, Settings

if TYPE_CHECKING:
    from draftlight import Engine, Prompt
    from draftlight.decoding.survey import Survey

_Task = tuple["Prompt", int]
"""A prompt, and the most tokens of its reply."""

LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, MAX_DRAFT)
THRESHOLDS = tuple(step / 10 for step in range(10))
TUNING_PROMPTS = 6
_FEWEST_TOKENS, _ENOUGH_TOKENS, _MOST_TOKENS = 8, 32, 128
_SURVEY_SHARE = 0.3
_LAPS = 3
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
    settings = replace(given, top_choices=0, **{name: getattr(Settings(), name) for name in DRAFT_SETTINGS})
    search = _Search(engine, replace(settings, seed=given.seed or 0), seconds, progress, cancel, clock)
    prompts = list(prompts or _built_in())[:TUNING_PROMPTS]
    with search.keeping_draft():
        cells = search.predict(prompts, list(dict.fromkeys(filter(None, (engine.info.draft, *drafts)))) or [None])
        return search.confirm(prompts, cells)


def measure_cell(
    engine: "Engine",
    tuning: Tuning,
    cell: Cell,
    prompts: Sequence["Prompt"] = (),
    *,
    seconds: float = 150,
    progress: OnProgress | None = None,
    cancel: Event | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Tuning:
    """Race one of `tuning.cells` against Auto and plain, as the tuner raced its own choice, and save nothing.

    A tuning holds no text. Unless it was made on the built-in prompts, `prompts` must include those that it raced.
    """
    if cell not in tuning.cells:
        raise DraftlightError("That cell is not part of this tuning.")
    if (model_key(engine.info.model), engine.info.runner) != (model_key(tuning.model), tuning.runner):
        raise DraftlightError(f"This map is of {tuning.model} on the {tuning.runner} runner. Load that, or tune again.")
    known = {_fingerprint(prompt): prompt for prompt in (*_built_in(), *prompts)}
    if not all(fingerprint in known for fingerprint, _ in tuning.heats):
        raise DraftlightError("This map was made on other prompts. Go back to those, or tune again.")
    search = _Search(engine, tuning.sampling, seconds, progress, cancel, clock)
    with search.keeping_draft():
        return search.add(tuning, cell, [(known[fingerprint], tokens) for fingerprint, tokens in tuning.heats])


def _built_in() -> list["Prompt"]:
    return [question.opening for question in spread(BUILT_IN, TUNING_PROMPTS)]


def _fingerprint(prompt: "Prompt") -> str:
    return hashlib.sha256(json.dumps(prompt, sort_keys=True, default=str).encode()).hexdigest()[:16]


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

    @contextmanager
    def keeping_draft(self) -> Iterator[None]:
        own = self.engine.info.draft
        try:
            yield
        finally:
            if self.engine.info.draft != own:
                self.engine.set_draft(own, progress=self.progress, required=False)

    def predict(self, prompts: list["Prompt"], drafts: Sequence[str | None]) -> list[Cell]:
        share = _SURVEY_SHARE * self.seconds / len(drafts)
        tasks: list[_Task] = []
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

    def _first_surveys(self, prompts: list["Prompt"], end: float) -> tuple[list[_Task], list["Survey"]]:
        tasks: list[_Task] = []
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
        ranking = sorted(cells, key=lambda cell: -cell.unscaled)
        first = ranking[0]
        second = next(cell for cell in ranking if cell.draft == first.draft and cell.draft_max != first.draft_max)
        self._use(first.draft)
        auto = Cell(draft=first.draft, lookup=True, draft_max=None, draft_p_min=None)
        plain, meter = replace(auto, draft_max=0), LoadMeter()
        entered = [auto, plain, first, second]
        tasks, lap = self._first_lap(prompts, entered)
        laps = self._laps(tasks, entered, [lap])
        if len(tasks) < len(prompts):
            self.notices.append(f"The race had time for {len(tasks)} of the {len(prompts)} prompts.")
        if len(laps) == 1:
            self.notices.append("There was no time to repeat the race, so its speeds have no range.")
        raced = results(laps, auto, plain)
        found = Tuning(
            model=self.engine.info.model,
            cells=tuple(raced.get(cell, cell) for cell in cells),
            best=raced[auto],
            auto=raced[auto],
            plain=raced[plain],
            notices=tuple(self.notices),
            seconds=self.spent,
            busy=meter.busy,
            runner=self.engine.info.runner,
            date=datetime.date.today().isoformat(),
            sampling=self.settings,
            heats=tuple((_fingerprint(prompt), tokens) for prompt, tokens in tasks),
        )
        return settled(found)

    def add(self, tuning: Tuning, cell: Cell, tasks: list[_Task]) -> Tuning:
        self._use(cell.draft)
        auto, meter = tuning.auto, LoadMeter()
        if auto.draft != cell.draft:
            auto = Cell(draft=cell.draft, lookup=True, draft_max=None, draft_p_min=None)
        raced = results(self._laps(tasks, [auto, tuning.plain, cell], []), auto, tuning.plain, tuning.plain.speed)
        keeps_auto = auto != tuning.auto and tuning.auto.speed >= raced[auto].speed
        cells = tuple(raced.get(each, each) for each in tuning.cells)
        auto = tuning.auto if keeps_auto else raced[auto]
        return settled(replace(tuning, cells=cells, auto=auto, busy=tuning.busy or meter.busy))

    def _first_lap(self, prompts: list["Prompt"], cells: list[Cell]) -> tuple[list[_Task], Lap]:
        """As many prompts and tokens as leave time to run them all again."""
        tasks: list[_Task] = []
        lap: Lap = []
        cost, start = len(cells) * self.engine.pass_seconds(1), self.spent
        whole = 0.95 * self.seconds - start
        # In a short search two laps must do. The half lap that is left over lets the machine slow down in the second.
        laps = _LAPS if whole >= _LAPS * TUNING_PROMPTS * _ENOUGH_TOKENS * cost else 2.5
        for done, prompt in enumerate(itertools.islice(itertools.cycle(prompts), TUNING_PROMPTS)):
            left = start + whole / laps - self.spent
            tokens = self._tokens(left, cost, TUNING_PROMPTS - done)
            if lap and tokens * cost > left:
                break
            if (heat := self._heat((prompt, tokens), cells, done, 0)) is None:
                break
            tasks.append((prompt, tokens))
            lap.append(heat)
            cost = (self.spent - start) / max(1, sum(heat[cells[0]].tokens for heat in lap))
        if not lap:
            raise DraftlightError(_TOO_SLOW)
        return tasks, lap

    def _laps(self, tasks: list[_Task], cells: list[Cell], laps: list[Lap]) -> list[Lap]:
        """Add laps while there is time. Only one that was run to its end counts."""
        while len(laps) < _LAPS:
            needed = sum(reply.seconds for heat in laps[-1] for reply in heat.values()) if laps else 0
            if self.spent + needed > self.seconds:
                break
            heats = (self._heat(task, cells, done, len(laps)) for done, task in enumerate(tasks))
            lap = list(filter(None, itertools.takewhile(bool, heats)))
            if len(lap) < len(tasks):
                break
            laps = [*laps, lap]
        if not laps:
            raise DraftlightError(_TOO_SLOW)
        return laps

    def _heat(self, task: _Task, cells: list[Cell], number: int, lap: int) -> Heat | None:
        """None if the time ran out. The order changes with each heat and lap, so that a drift favours no cell."""
        first = number % len(cells)
        order = (cells[first:] + cells[:first])[:: -1 if lap % 2 else 1]
        heat = {cell: self._time(*task, cell, lap) for cell in order}
        check_cancel(self.cancel)
        return heat if self.spent < self.seconds else None

    def _time(self, prompt: "Prompt", tokens: int, cell: Cell, lap: int) -> Figures:
        self._report(f"Racing against Auto and plain decoding, run {lap + 1}")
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


def _grid(draft: str | None, lookup: bool, surveys: list["Survey"], costs: dict[int, float]) -> list[Cell]:
    tokens = sum(len(survey.places) for survey in surveys)
    cells = []
    for length, threshold in itertools.product(LENGTHS, THRESHOLDS if draft else (0.0,)):
        seconds = sum(
            survey.predict(costs.__getitem__, draft_max=length, draft_p_min=threshold, model=bool(draft), lookup=lookup)
            for survey in surveys
        )
        gain = tokens * costs[1] / seconds
        cells.append(Cell(draft=draft, lookup=lookup, draft_max=length, draft_p_min=threshold, unscaled=gain))
    return cells
