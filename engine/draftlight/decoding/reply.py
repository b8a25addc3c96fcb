"""One reply: read the prompt, then draft, check and commit until something ends it."""

import math
import secrets
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from threading import Event as Flag

from draftlight.chat.text import Part, ReplyText
from draftlight.decoding import records
from draftlight.decoding.drafters.combined import Draft
from draftlight.decoding.drafters.lookup import Lookup
from draftlight.decoding.pacing import Pace
from draftlight.decoding.pair import Pair
from draftlight.decoding.speculate import Judged, check
from draftlight.runners.protocol import Runner
from draftlight.runners.sampling import Rule
from draftlight.trace.events import (
    Drafted,
    Event,
    Finished,
    Notice,
    Progress,
    Reason,
    Round,
    Span,
)
from draftlight.trace.settings import DRAFT_SETTINGS, Settings

_PLAIN_TIMINGS, _ROUNDS_A_TIMING = 3, 8
"""Plain passes to time after a reply: at most so many, and fewer after a short one."""
_RETIME_AFTER = 100
"""Rounds without a plain pass, after which one is timed: the context has grown, and the machine may be busier."""


class Reply:
    def __init__(
        self,
        pair: Pair,
        prompt: list[int],
        text: ReplyText,
        settings: Settings,
        steer: Callable[[], Settings],
        cancel: Flag,
        resume: Sequence[int],
    ) -> None:
        self._pair, self._text, self._steer, self._cancel = pair, text, steer, cancel
        self._seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
        self._settings = replace(settings, seed=self._seed)
        self._rule = Rule.of(self._settings)
        self._draft_rule = Rule.of(self._settings, drafting=True, limit=pair.target.vocab_size)
        self._tokens = [*prompt, *resume]
        self._prompt_size = len(prompt)
        self._last = len(self._tokens) + (settings.max_tokens or math.inf)
        self._reason: Reason | None = None
        self._lookup: Lookup | None = None
        self._draft_is_full = False
        self._untimed_rounds = _RETIME_AFTER
        self._round_began = 0.0
        for position, token in enumerate(resume):
            text.push(token, position)
        text.flush()  # The stopped reply has shown this text already.

    def events(self, began: float) -> Iterator[Event]:
        pair, size = self._pair, len(self._tokens)
        cached, first_token = pair.target.cached(self._tokens[:-1]), None
        if size >= pair.target.context:
            self._reason = Reason.CONTEXT
        else:
            yield from self._prepare()
        self._round_began = pair.clock()
        prompt_seconds = self._round_began - began
        rounds: list[Round] = []
        while not self._ended():
            for event in self._round():
                if isinstance(event, Round):
                    first_token = pair.clock() - began if first_token is None else first_token
                    rounds.append(event)
                yield event
        in_thought = self._text.part is Part.THOUGHT
        if spans := self._text.flush():
            yield Round(position=self._position, tokens=(), spans=tuple(spans), settings=self._settings)
        if self._lookup is not None:
            pair.return_lookup(self._lookup)
        if in_thought:
            yield Notice("thinking", "The reply ended while the model was still thinking, so it has no answer.")
        yield Finished(
            reason=self._reason or Reason.CANCELLED,
            seed=self._seed,
            prompt_tokens=size,
            cached_tokens=cached,
            time_to_first_token=first_token,
            prompt_seconds=prompt_seconds,
            plain_seconds=self._plain_seconds(rounds),
            in_thought=in_thought,
        )

    @property
    def _position(self) -> int:
        return len(self._tokens) - self._prompt_size

    def _ended(self) -> bool:
        return self._reason is not None or self._cancel.is_set()

    def _prepare(self) -> Iterator[Event]:
        """Do all that is not decoding, so that the rounds time only that."""
        self._pair.costs.begin_reply(len(self._tokens))
        yield from self._read(self._pair.target, self._tokens[:-1], "Reading the prompt")
        if self._drafts(self._settings) and not self._ended():
            self._lookup_for(self._settings)
            if self._model_wanted(self._settings):
                yield from self._catch_up(0)
            if not self._ended():
                self._time_plain()

    def _read(self, runner: Runner, tokens: list[int], message: str) -> Iterator[Progress]:
        start = runner.cached(tokens)
        for done in range(start, len(tokens), runner.chunk):
            yield Progress("prompt", message, done - start, len(tokens) - start)
            if self._cancel.is_set():
                return
            runner.read(tokens[: done + runner.chunk])

    def _catch_up(self, leeway: int) -> Iterator[Event]:
        if (model := self._pair.drafting.model) is None or self._draft_is_full:
            return
        own = model.own_tokens(self._tokens)
        if len(own) >= model.runner.context:
            self._draft_is_full = True
            size = f"{model.runner.context:,} tokens"
            yield Notice("draft", f"The draft model's context of {size} is full, so the target goes on without it.")
        elif len(own) - model.runner.cached(own) > leeway:
            yield from self._read(model.runner, own[:-1], "The draft is reading the prompt")

    def _drafts(self, settings: Settings) -> bool:
        has_drafter = settings.lookup or self._pair.drafting.model is not None
        return has_drafter and settings.draft_max != 0 and not self._pair.target.cannot_rewind

    def _model_wanted(self, settings: Settings) -> bool:
        drafting = self._pair.drafting
        return drafting.model is not None and (settings.draft_max is not None or drafting.pacer.model_pays())

    def _lookup_for(self, settings: Settings) -> Lookup | None:
        if settings.lookup and self._lookup is None:
            self._lookup = self._pair.take_lookup(self._tokens)
        return self._lookup if settings.lookup else None

    def _round(self) -> Iterator[Event]:
        pair, clock, position = self._pair, self._pair.clock, self._position
        settings, drafting = _steered(self._settings, self._steer()), pair.drafting

        began = clock()
        draft, bar = (yield from self._draft(settings)) if self._drafts(settings) else (Draft(), 0.0)
        draft_seconds = clock() - began
        if self._cancel.is_set():
            return
        proposals = tuple(records.proposal(guess, pair.vocabulary) for guess in draft.guesses)
        if proposals:
            yield Drafted(proposals)

        began = clock()
        judged, spans = self._check([guess.token_id for guess in proposals], settings.leniency)
        check_seconds = clock() - began

        drafting.learn(draft, self._tokens[-len(judged) :], self._lookup)
        drafting.pacer.observe_round(len(judged), len(proposals), sum(map(bool, draft.model_guesses)), check_seconds)
        self._untimed_rounds = self._untimed_rounds + 1 if proposals else 0
        if self._untimed_rounds >= _RETIME_AFTER and not self._ended():
            self._time_plain()
        began, self._round_began = self._round_began, clock()
        yield Round(
            position=position,
            tokens=tuple(records.token(pick, pair.vocabulary) for pick, _ in judged),
            spans=tuple(spans),
            guesses=records.guesses(proposals, judged),
            settings=records.settings_used(settings, draft, bar),
            auto_length=settings.draft_max is None,
            auto_threshold=settings.draft_p_min is None,
            draft_seconds=draft_seconds,
            check_seconds=check_seconds,
            seconds=self._round_began - began,
            plain_seconds=pair.costs.by_guesses[0] if proposals else check_seconds,
        )

    def _draft(self, settings: Settings) -> Generator[Event, None, tuple[Draft, float]]:
        """Returns the draft, and the chance that pacing asked of its second guess."""
        pair, wanted = self._pair, self._model_wanted(settings)
        probing = not wanted and self._afford_probe()
        if wanted or probing:
            yield from self._catch_up(leeway=64)
        room = int(min(self._last, pair.target.context)) - len(self._tokens) - 1
        pace = Pace(pair.drafting.pacer, settings, room, probing)
        draft = pair.drafting.draft(
            self._tokens,
            self._position,
            lookup=self._lookup_for(settings),
            rule=self._draft_rule if (wanted or probing) and not self._draft_is_full else None,
            pace=pace,
            settings=settings,
            end_ids=pair.end_ids,
            cancelled=self._cancel.is_set,
        )
        return draft, pace.bar(1)

    def _check(self, guesses: list[int], leniency: float) -> tuple[list[Judged], list[Span]]:
        """Commit the round's tokens one by one, since any of them may end the reply."""
        judged: list[Judged] = []
        spans: list[Span] = []
        target, end_ids = self._pair.target, self._pair.end_ids
        for pick, verdict in check(target, self._tokens, guesses, self._rule, self._position, leniency, end_ids):
            judged.append((pick, verdict))
            spans += self._commit(pick.token_id)
            if self._reason is not None:
                return judged, spans + self._text.flush()
        return judged, spans

    def _afford_probe(self) -> bool:
        drafting = self._pair.drafting
        if drafting.model is None:
            return False
        return drafting.pacer.afford_probe(len(self._tokens) - drafting.model.runner.cached(self._tokens))

    def _commit(self, token: int) -> list[Span]:
        """Add a token to the reply, and see whether it is the last."""
        ends = token in self._pair.end_ids
        spans = [] if ends else self._text.push(token, self._position)
        self._tokens.append(token)
        if ends:
            self._reason = Reason.END
        elif self._text.stopped:
            self._reason = Reason.STOP
        elif len(self._tokens) >= self._last:
            self._reason = Reason.LENGTH
        elif len(self._tokens) >= self._pair.target.context:
            self._reason = Reason.CONTEXT
        return spans

    def _time_plain(self) -> None:
        self._pair.time_pass(self._tokens[:-1] if self._ended() else self._tokens, 1, self._rule)
        self._untimed_rounds = 0

    def _plain_seconds(self, rounds: list[Round]) -> float | None:
        """The mean cost of a plain token over these rounds.

        Each check shows how fast the machine was at that moment. One-token passes, timed before the reply and now,
        when nobody waits for a token, show what share of a check a plain token costs.
        """
        if not rounds:
            return None
        if any(round_.guesses for round_ in rounds) and not self._cancel.is_set():
            for _ in range(min(len(rounds) // _ROUNDS_A_TIMING, _PLAIN_TIMINGS)):
                self._time_plain()
        costs = self._pair.costs.by_guesses
        seconds = sum(len(r.tokens) * r.check_seconds * costs[0] / costs[len(r.guesses)] for r in rounds)
        return seconds / sum(len(round_.tokens) for round_ in rounds)


@lru_cache(maxsize=4)
def _steered(settings: Settings, wanted: Settings) -> Settings:
    return replace(settings, **{name: getattr(wanted, name) for name in DRAFT_SETTINGS})
