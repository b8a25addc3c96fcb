"""One reply: read the prompt, then run rounds until something ends it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from threading import Event as Flag

from draftlight.decoding.drafting import Drafting
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.prefill import prefill
from draftlight.decoding.round import run_round
from draftlight.decoding.sequence import TokenSequence
from draftlight.decoding.timing import ReplyTimer
from draftlight.runners.sampling import Constraint
from draftlight.trace.events import Event, Finished, Notice, Reason, Round
from draftlight.trace.figures import Figures
from draftlight.trace.settings import DRAFT_SETTINGS, Settings


def read_ahead(
    pair: LoadedPair, prompt: list[int], landmarks: Sequence[int], settings: Settings, cancel: Flag
) -> Iterator[Event]:
    """All that a reply to this prompt would do before its first round."""
    if pair.cache.may_open(prompt):
        yield from pair.cache.open(prompt, len(prompt), landmarks, cancel)
        yield from prefill(pair.cache.target, prompt[:-1], cancel)
        if not cancel.is_set():
            yield from Drafting(pair, settings, None, cancel).prepare(prompt, 0, settings, first=True, idle=True)


def write_reply(
    pair: LoadedPair,
    sequence: TokenSequence,
    settings: Settings,
    steer: Callable[[], Settings],
    began: float,
    constraint: Constraint | None = None,
    landmarks: Sequence[int] = (),
) -> Iterator[Event]:
    """`began` is when the caller asked, by the pair's clock."""
    text = sequence.tokens
    open_text = partial(pair.cache.open, text, len(text) - sequence.position, landmarks, sequence.cancel)
    events = _events(pair, sequence, settings, steer, began, constraint)
    for event in chain(open_text(), events):
        yield event
        if pair.cache.target.text is text:
            pair.cache.make_room()
        elif not isinstance(event, Finished):  # Another thread's reply has had a turn.
            open_text()


def _events(
    pair: LoadedPair,
    sequence: TokenSequence,
    settings: Settings,
    steer: Callable[[], Settings],
    began: float,
    constraint: Constraint | None,
) -> Iterator[Event]:
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    settings, prompt = replace(settings, seed=seed), sequence.tokens[:-1]
    params, drafting = pair.params(settings, constraint), Drafting(pair, settings, constraint, sequence.cancel)
    timer, cached, first_token = ReplyTimer(pair, sequence, params), pair.cache.target.resume(prompt), None

    # All that is not decoding comes first, so that the rounds time only that.
    if sequence.reason is None:
        yield from prefill(pair.cache.target, prompt, sequence.cancel)
    if not sequence.ended:
        yield from drafting.prepare(sequence.tokens, sequence.position, settings, first=True)
    hurry = settings.draft_max is None and 2 * cached > len(prompt)  # The first round is then most of the wait.
    prompt_seconds = timer.begin_rounds(drafting.is_on(settings), hurry) - began

    tokens, plain_seconds = 0, 0.0
    while not sequence.ended:
        for event in run_round(pair, drafting, sequence, params, _steered(settings, steer()), timer):
            if isinstance(event, Round):
                first_token = pair.clock() - began if first_token is None else first_token
                tokens, plain_seconds = tokens + len(event.tokens), plain_seconds + (Figures.plain_cost(event) or 0)
            yield event

    in_thought = sequence.text.only_thought
    if spans := sequence.text.flush():
        yield Round(position=sequence.position, tokens=(), spans=tuple(spans), settings=settings)
    if in_thought:
        yield Notice("thinking", "The reply ended while the model was still thinking, so it has no answer.")
    yield Finished(
        reason=sequence.reason or Reason.CANCELLED,
        seed=seed,
        prompt_tokens=len(prompt) + 1,
        cached_tokens=cached,
        time_to_first_token=first_token,
        prompt_seconds=prompt_seconds,
        plain_seconds=plain_seconds / tokens if tokens else None,
        in_thought=in_thought,
    )


@lru_cache(maxsize=4)
def _steered(settings: Settings, wanted: Settings) -> Settings:
    return replace(settings, **{name: getattr(wanted, name) for name in DRAFT_SETTINGS})
