"""What a trace says about one token or guess, in figures and in words."""

import math
from dataclasses import dataclass

from draftlight import Choice, Guess, Round, Settings, Source, Trace, Verdict
from draftlight_app.window.state.definitions import percent
from draftlight_app.window.state.marks import Mark, Place

_SYMBOLS = {" ": "·", "\n": "↵", "\t": "⇥"}
_LONGEST = 40
KEPT = (Verdict.ACCEPTED, Verdict.TOLERATED)


@dataclass(frozen=True, kw_only=True)
class TokenFacts:
    token_id: int
    text: str
    mark: Mark
    verdict: str
    where: str
    """Its round and source."""
    explanation: str
    draft_probability: float | None = None
    target_probability: float | None = None
    confidence: float | None = None
    textbook: float | None = None
    """min(1, p/q), for a sampled guess that the target judged."""
    draft_choices: tuple[Choice, ...] = ()
    target_choices: tuple[Choice, ...] = ()
    guess: Guess | None = None
    """The guess that was made at this place, if any."""
    chosen_id: int | None = None
    """The token that the reply has at this place. None for a discarded guess, which follows other text."""


def visible(text: str) -> str:
    """A token on one short line, with white space and control characters shown."""
    shown = "".join(
        _SYMBOLS.get(letter) or (letter if letter.isprintable() else ascii(letter)[1:-1]) for letter in text[:_LONGEST]
    )
    return shown + "…" * (len(text) > _LONGEST) or "∅"


def quoted(text: str) -> str:
    return f"“{visible(text)}”"


def kept_count(round_: Round) -> int:
    return sum(guess.verdict in KEPT for guess in round_.guesses)


def places_of(round_: Round, number: int) -> list[Place]:
    """The places of round `number` in reading order: kept guesses, struck ones, then the target's token."""
    kept = kept_count(round_)
    return [
        *(Place(number, index) for index in range(kept)),
        *(Place(number, index, True) for index in range(kept, len(round_.guesses))),
        *(Place(number, index) for index in range(kept, len(round_.tokens))),
    ]


def telling_place(round_: Round, number: int) -> Place:
    """What says most about a round: its rejected guess, or else its last token."""
    kept = kept_count(round_)
    return Place(number, kept, True) if kept < len(round_.guesses) else Place(number, max(len(round_.tokens) - 1, 0))


def neighbour(trace: Trace, place: Place, step: int) -> Place:
    """The place before (-1) or after (1). At either end of the reply, `place` itself."""
    places = places_of(trace.rounds[place.round], place.round)
    if place in places and 0 <= (index := places.index(place) + step) < len(places):
        return places[index]
    for number in range(place.round + step, len(trace.rounds) if step > 0 else -1, step):
        if places := places_of(trace.rounds[number], number):
            return places[0 if step > 0 else -1]
    return place


def facts_of(trace: Trace, place: Place) -> TokenFacts | None:
    """None if the trace has no such place, as for a guess that is still being checked."""
    if not 0 <= place.round < len(trace.rounds):
        return None
    round_ = trace.rounds[place.round]
    if not 0 <= place.index < len(round_.guesses if place.guess else round_.tokens):
        return None
    guess = round_.guesses[place.index] if place.index < len(round_.guesses) else None
    if guess is not None and (place.guess or guess.verdict in KEPT):
        return _of_guess(round_, place, guess)
    return _of_target_token(round_, place, guess if guess and guess.verdict is Verdict.REJECTED else None)


def summary(trace: Trace, place: Place) -> str:
    """A few lines of plain text. Escape them before they go into a tooltip."""
    facts = facts_of(trace, place)
    if facts is None:
        return ""
    figures = {"draft": facts.draft_probability, "target": facts.target_probability, "min(1, p/q)": facts.textbook}
    shares = " · ".join(f"{name} {percent(share)}" for name, share in figures.items() if share is not None)
    return "\n".join(filter(None, [f"{visible(facts.text)}  {facts.verdict}", facts.where, shares]))


def textbook_chance(guess: Guess, settings: Settings) -> float | None:
    if settings.temperature == 0 or guess.target_probability is None:
        return None
    drafted = 1.0 if guess.source is Source.LOOKUP else guess.draft_probability
    return min(1.0, guess.target_probability / drafted) if drafted else None


def _of_guess(round_: Round, place: Place, guess: Guess) -> TokenFacts:
    token = None if guess.verdict is Verdict.DISCARDED else round_.tokens[place.index]
    source = "the draft model" if guess.source is Source.MODEL else "lookup in earlier text"
    return TokenFacts(
        token_id=guess.token_id,
        text=guess.text,
        mark=Mark[guess.verdict.name],
        verdict=guess.verdict.value,
        where=f"Round {place.round + 1} · guess {place.index + 1} of {len(round_.guesses)} · from {source}",
        explanation=_why(round_, place.index),
        draft_probability=guess.draft_probability,
        target_probability=guess.target_probability,
        confidence=guess.confidence,
        textbook=textbook_chance(guess, round_.settings),
        draft_choices=guess.top_choices,
        target_choices=token.top_choices if token else (),
        guess=guess,
        chosen_id=token.token_id if token else None,
    )


def _of_target_token(round_: Round, place: Place, rejected: Guess | None) -> TokenFacts:
    token = round_.tokens[place.index]
    how = "its likeliest token" if round_.settings.temperature == 0 else "its own draw"
    if rejected:
        verdict = "correction"
        explanation = f"The target rejected {quoted(rejected.text)} and put {how} in its place, from the same pass."
        if (chance := textbook_chance(rejected, round_.settings)) is not None:
            explanation += f" The textbook rule accepts that guess {percent(chance)} of the time."
    elif round_.guesses:
        verdict = "bonus"
        explanation = f"No guess was rejected, and the pass that checked them also gave the target {how} for free."
    else:
        verdict = "plain"
        explanation = f"Nothing was drafted in this round, so the target spent a whole pass on {how}."
        if round_.auto_length:
            explanation += " Under Auto that happens when no guess promises to pay for its check."
    choices = rejected.top_choices if rejected else ()
    return TokenFacts(
        token_id=token.token_id,
        text=token.text,
        mark=Mark.TARGET,
        verdict=verdict,
        where=f"Round {place.round + 1} · from the target",
        explanation=explanation,
        draft_probability=next((choice.probability for choice in choices if choice.token_id == token.token_id), None),
        target_probability=min(1.0, math.exp(token.logprob)),
        draft_choices=choices,
        target_choices=token.top_choices,
        guess=rejected,
        chosen_id=token.token_id,
    )


def _why(round_: Round, index: int) -> str:
    guess, settings = round_.guesses[index], round_.settings
    if guess.verdict is Verdict.DISCARDED:
        wrong = next((other for other in round_.guesses if other.verdict is Verdict.REJECTED), None)
        if wrong is None:
            return "The reply ended before this guess, so it was not needed."
        return f"It builds on the rejected guess {quoted(wrong.text)}, so the target never judged it."
    if guess.verdict is Verdict.TOLERATED:
        return (
            f"The target chose another token, but this one was at least {1 - settings.leniency:.2f} times as likely, "
            "so leniency kept it. From here on the text differs from the target's own."
        )
    accepted, instead = guess.verdict is Verdict.ACCEPTED, quoted(round_.tokens[index].text)
    if settings.temperature == 0:
        if accepted:
            return "At temperature 0 the target takes its likeliest token, and that is the one that was guessed."
        return f"At temperature 0 the target takes its likeliest token, and that is {instead}."
    if guess.source is Source.LOOKUP:
        drawn = f"The target drew a token by its own probabilities, and got {'this one' if accepted else instead}."
    else:
        drawn = f"Both models drew with the same noise, and the target got {'this token too' if accepted else instead}."
    chance = textbook_chance(guess, settings)
    if chance is None:
        return drawn
    if chance == 0 and (settings.top_k or settings.top_p < 1 or settings.min_p):
        return f"{drawn} Its top-k, top-p or min-p rules the guess out, whatever the seed."
    if chance < 1:
        return f"{drawn} The textbook rule accepts this guess {percent(chance)} of the time."
    if accepted:
        return f"{drawn} As p ≥ q, the textbook rule always accepts it."
    return f"{drawn} As p ≥ q, the textbook rule would accept the guess: that is the price of one text for one seed."
