"""A `Trace` as versioned JSON. docs/insight.md describes the fields; a reader skips those that it does not know."""

import dataclasses
import json
import os
import re
import reprlib
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from draftlight.system.errors import DraftlightError
from draftlight.system.files import replace_file
from draftlight.trace.events import Choice, Finished, Guess, Notice, Reason, Round, Source, Span, Token, Verdict
from draftlight.trace.record import Trace
from draftlight.trace.settings import MAX_DRAFT, MAX_TOP_CHOICES, Settings

FORMAT, VERSION = "draftlight-trace", 1
MAX_BYTES = 128 * 2**20

Json = dict[str, Any]
E = TypeVar("E", bound=StrEnum)

_SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
_ROUNDING = 1e-3  # Half precision can put a probability just above 1.
_LEAST_LOGPROB = -1e30  # JSON has no infinity.
_MOST_SECONDS = 1e7
_SURROGATE = re.compile("[\ud800-\udfff]")
_VERDICT_LETTERS = {Verdict.ACCEPTED: "k", Verdict.TOLERATED: "k", Verdict.REJECTED: "r", Verdict.DISCARDED: "d"}


def settings_to_json(settings: Settings) -> Json:
    return {name: getattr(settings, name) for name in _SETTINGS} | {"stop": list(settings.stop)}


def settings_from_json(data: object, base: Settings | None = None) -> Settings:
    """What `data` leaves out comes from `base`, or else is the default."""
    given = {name: value for name, value in _object(data, "settings").items() if name in _SETTINGS}
    if base is None:
        return Settings(**given)
    return dataclasses.replace(base, **given) if given else base


def round_to_json(round_: Round, base: Settings | None = None) -> Json:
    """With `base`, only the settings that differ from it are written; read it back with the same `base`."""
    settings = settings_to_json(round_.settings)
    if base is not None:
        settings = {name: settings[name] for name in _SETTINGS if getattr(round_.settings, name) != getattr(base, name)}
    return {
        "position": round_.position,
        "tokens": [
            {
                "id": token.token_id,
                "text": token.text,
                "logprob": max(token.logprob, _LEAST_LOGPROB),
                "top": _choices_to_json(token.top_choices),
            }
            for token in round_.tokens
        ],
        "spans": [[span.text, span.position, span.thought] for span in round_.spans],
        "guesses": [
            {
                "id": guess.token_id,
                "text": guess.text,
                "source": guess.source.value,
                "verdict": guess.verdict.value,
                "q": guess.draft_probability,
                "p": guess.target_probability,
                "confidence": guess.confidence,
                "top": _choices_to_json(guess.top_choices),
            }
            for guess in round_.guesses
        ],
        "settings": settings,
        "auto_length": round_.auto_length,
        "auto_threshold": round_.auto_threshold,
        "draft_seconds": round_.draft_seconds,
        "check_seconds": round_.check_seconds,
        "seconds": round_.seconds,
        "plain_seconds": round_.plain_seconds,
    }


def round_from_json(data: object, base: Settings | None = None) -> Round:
    fields = _object(data, "a round")
    round_ = Round(
        position=_whole(fields.get("position"), "position"),
        tokens=tuple(_token(item) for item in _list(fields.get("tokens"), "tokens", MAX_DRAFT + 1)),
        spans=tuple(_span(item) for item in _list(fields.get("spans"), "spans")),
        guesses=tuple(_guess(item) for item in _list(fields.get("guesses"), "guesses", MAX_DRAFT)),
        settings=settings_from_json(fields.get("settings"), base),
        auto_length=_flag(fields.get("auto_length"), "auto_length"),
        auto_threshold=_flag(fields.get("auto_threshold"), "auto_threshold"),
        draft_seconds=_seconds(fields.get("draft_seconds"), "draft_seconds"),
        check_seconds=_seconds(fields.get("check_seconds"), "check_seconds"),
        seconds=_seconds(fields.get("seconds"), "seconds"),
        plain_seconds=_optional_seconds(fields, "plain_seconds"),
    )
    _check_round(round_)
    return round_


def trace_to_json(trace: Trace) -> Json:
    return _head_to_json(trace) | {"rounds": list(_rounds_to_json(trace))}


def _rounds_to_json(trace: Trace) -> Iterator[Json]:
    return map(round_to_json, trace.rounds, [trace.settings, *(round_.settings for round_ in trace.rounds)])


def _head_to_json(trace: Trace) -> Json:
    finished = trace.finished
    return {
        "format": FORMAT,
        "version": VERSION,
        # A command line or a path can hold bytes that are not Unicode.
        "model": _SURROGATE.sub("\ufffd", trace.model),
        "draft": trace.draft and _SURROGATE.sub("\ufffd", trace.draft),
        "runner": trace.runner,
        "prompt": _SURROGATE.sub("\ufffd", trace.prompt),
        "settings": settings_to_json(trace.settings),
        "notices": [
            {"kind": notice.kind, "message": _SURROGATE.sub("\ufffd", notice.message)} for notice in trace.notices
        ],
        "finished": finished and dataclasses.asdict(finished) | {"reason": finished.reason.value},
    }


def trace_from_json(data: object) -> Trace:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise DraftlightError(f'This is not a Draftlight trace: it lacks "format": "{FORMAT}".')
    version = data.get("version")
    if type(version) is int and version > VERSION:
        raise DraftlightError(
            f"The trace has version {version}, and this Draftlight reads up to version {VERSION}. Update Draftlight."
        )
    place = ""
    try:
        _whole(version, "version", 1)
        trace = Trace(
            model=_text(data.get("model"), "model"),
            draft=None if data.get("draft") is None else _text(data["draft"], "draft"),
            runner=_text(data.get("runner"), "runner"),
            prompt=_text(data.get("prompt"), "prompt"),
            settings=settings_from_json(data.get("settings")),
        )
        for item in _list(data.get("notices"), "notices"):
            notice = _object(item, "a notice")
            trace.add(Notice(_text(notice.get("kind"), "kind"), _text(notice.get("message"), "message")))
        for number, item in enumerate(_list(data.get("rounds"), "rounds"), 1):
            place = f" in round {number}"
            last = trace.rounds[-1] if trace.rounds else None
            round_ = round_from_json(item, last.settings if last else trace.settings)
            if last and round_.position != (end := last.position + len(last.tokens)):
                raise DraftlightError(f"its position is {round_.position}, but the round before leads up to {end}.")
            trace.add(round_)
            if any(span.position < trace.rounds[0].position for span in round_.spans):
                raise DraftlightError("a span belongs to a token before the first round.")
        place = " in its ending"
        if data.get("finished") is not None:
            trace.add(_finished(data["finished"]))
    except DraftlightError as error:
        raise DraftlightError(f"The trace is damaged{place}: {error}") from None
    return trace


def read_trace(path: str | os.PathLike[str]) -> Trace:
    try:
        with Path(path).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
            content = b"" if too_large else file.read(MAX_BYTES + 1)
        if too_large or len(content) > MAX_BYTES:
            raise DraftlightError(f"A trace may have at most {MAX_BYTES // 2**20} MiB.")
        return trace_from_json(json.loads(content))
    except OSError as error:
        cause = f"{error.strerror or error}."
    except json.JSONDecodeError as error:
        cause = f"It is damaged or not a trace: the JSON breaks at line {error.lineno}, column {error.colno}."
    except (ValueError, RecursionError):
        cause = "It is damaged or not a trace: it cannot be read as JSON."
    except DraftlightError as error:
        cause = str(error)
    raise DraftlightError(f"Cannot open {path}. {cause}")


def write_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """If the write fails, an earlier file of that name stays as it was."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    # A round a line is easier to read, and other threads get the interpreter between two rounds.
    rounds = ",\n".join(map(encode, _rounds_to_json(trace)))
    content = f'{encode(_head_to_json(trace))[:-1]},"rounds":[\n{rounds}\n]}}\n'.encode(errors="backslashreplace")
    if len(content) > MAX_BYTES:
        raise DraftlightError(f"Cannot write {path}. A trace may have at most {MAX_BYTES // 2**20} MiB.")
    try:
        replace_file(path, [content])
    except OSError as error:
        raise DraftlightError(f"Cannot write {path}. {error.strerror or error}.") from None


def _check_round(round_: Round) -> None:
    verdicts = "".join(_VERDICT_LETTERS[guess.verdict] for guess in round_.guesses)
    if not re.fullmatch("k*r?d*", verdicts):
        raise DraftlightError("the verdicts must run: accepted or tolerated, at most one rejected, then discarded.")
    kept = verdicts.count("k")
    if not kept + verdicts.count("r") <= len(round_.tokens) <= kept + 1:
        raise DraftlightError(f"{len(round_.tokens)} tokens cannot come from a round that kept {kept} guesses.")
    for guess, token, verdict in zip(round_.guesses, round_.tokens, verdicts, strict=False):
        if verdict != "d" and (guess.token_id == token.token_id) != (verdict == "k"):
            raise DraftlightError(f"guess {guess.token_id} cannot be {guess.verdict} for token {token.token_id}.")
    if any(span.position >= round_.position + len(round_.tokens) for span in round_.spans):
        raise DraftlightError("a span belongs to a token that the reply does not have yet.")


def _choices_to_json(choices: tuple[Choice, ...]) -> list[list[Any]]:
    return [[choice.token_id, choice.text, choice.probability] for choice in choices]


def _choices(data: object) -> tuple[Choice, ...]:
    rows = (_triple(item, "a top choice") for item in _list(data, "top", MAX_TOP_CHOICES))
    return tuple(
        Choice(_whole(id_, "id"), _text(text, "text"), _number(share, "a probability", 0, 1, _ROUNDING))
        for id_, text, share in rows
    )


def _token(data: object) -> Token:
    fields = _object(data, "a token")
    return Token(
        token_id=_whole(fields.get("id"), "id"),
        text=_text(fields.get("text"), "text"),
        logprob=_number(fields.get("logprob"), "logprob", _LEAST_LOGPROB, 0, _ROUNDING),
        top_choices=_choices(fields.get("top")),
    )


def _guess(data: object) -> Guess:
    fields = _object(data, "a guess")

    def probability(name: str) -> float | None:
        return None if fields.get(name) is None else _number(fields[name], name, 0, 1, _ROUNDING)

    return Guess(
        token_id=_whole(fields.get("id"), "id"),
        text=_text(fields.get("text"), "text"),
        source=_member(fields.get("source"), "source", Source),
        verdict=_member(fields.get("verdict"), "verdict", Verdict),
        draft_probability=probability("q"),
        target_probability=probability("p"),
        confidence=probability("confidence"),
        top_choices=_choices(fields.get("top")),
    )


def _span(data: object) -> Span:
    text, position, thought = _triple(data, "a span")
    return Span(_text(text, "a span's text"), _whole(position, "a span's position"), _flag(thought, "a span's thought"))


def _finished(data: object) -> Finished:
    fields = _object(data, "finished")
    return Finished(
        reason=_member(fields.get("reason"), "reason", Reason),
        seed=_whole(fields.get("seed"), "seed", 0, 2**64 - 1),
        prompt_tokens=_whole(fields.get("prompt_tokens"), "prompt_tokens"),
        cached_tokens=_whole(fields.get("cached_tokens"), "cached_tokens"),
        time_to_first_token=_optional_seconds(fields, "time_to_first_token"),
        prompt_seconds=_seconds(fields.get("prompt_seconds"), "prompt_seconds"),
        plain_seconds=_optional_seconds(fields, "plain_seconds"),
        in_thought=_flag(fields.get("in_thought"), "in_thought"),
    )


def _wrong(name: str, expected: str, value: object) -> DraftlightError:
    found = "but it is missing" if value is None else f"not {reprlib.repr(value)}"
    return DraftlightError(f"{name} must be {expected}, {found}.")


def _object(value: object, name: str) -> Json:
    if not isinstance(value, dict):
        raise _wrong(name, "an object", value)
    return value


def _list(value: object, name: str, most: int | None = None) -> list[Any]:
    if not isinstance(value, list) or (most is not None and len(value) > most):
        raise _wrong(name, "a list" if most is None else f"a list of at most {most}", value)
    return value


def _triple(value: object, name: str) -> list[Any]:
    if not isinstance(value, list) or len(value) != 3:
        raise _wrong(name, "a list of three", value)
    return value


def _text(value: object, name: str) -> str:
    if not isinstance(value, str) or (not value.isascii() and _SURROGATE.search(value)):
        raise _wrong(name, "Unicode text", value)
    return value


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(name, "true or false", value)
    return value


def _whole(value: object, name: str, low: int = 0, high: int = 2**31 - 1) -> int:
    if type(value) is not int or not low <= value <= high:
        raise _wrong(name, f"a whole number from {low} to {high}", value)
    return value


def _number(value: object, name: str, low: float, high: float, slack: float = 0.0) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high + slack:
        raise _wrong(name, f"a number from {low:g} to {high:g}", value)
    return float(value)


def _seconds(value: object, name: str) -> float:
    seconds = _number(value, name, 0, _MOST_SECONDS)
    if 0 < seconds < 1e-12:  # No clock is so fine, and a speed computed from it could overflow.
        raise _wrong(name, "0 or a measured time", value)
    return seconds


def _optional_seconds(fields: Json, name: str) -> float | None:
    return None if fields.get(name) is None else _seconds(fields[name], name)


def _member(value: object, name: str, kind: type[E]) -> E:
    try:
        return kind(_text(value, name))
    except ValueError:
        raise _wrong(name, f"one of {', '.join(kind)}", value) from None
