"""A reply with its marks as one HTML file. It holds no script and refers to nothing outside itself. No Qt."""

import json
import os
from collections.abc import Iterator
from html import escape
from pathlib import Path
from string import Template

import draftlight_resources
from draftlight import DraftlightError, Trace, replace_file
from draftlight.models import short_name
from draftlight_app.window.state.definitions import FIGURES, decimal, duration, percent
from draftlight_app.window.state.marks import MEANINGS, Mark, Place, lost_guesses, mark_of, one_line, place_of
from draftlight_app.window.state.token_facts import summary

_RESOURCES = Path(draftlight_resources.__file__).parent


def reply_html(trace: Trace) -> str:
    figures = trace.figures
    shown = [
        ("tokens", "tokens", f"{figures.tokens:,}"),
        ("speed", "tokens a second", decimal(figures.tokens_per_second)),
        ("speedup", "estimated speed-up", decimal(figures.speedup, 2, "×")),
        ("acceptance", f"accepted: {figures.accepted:,} of {figures.drafted:,}", percent(figures.acceptance_rate)),
        ("tokens_per_round", "tokens a round", decimal(figures.tokens_per_round, 2)),
        ("first_token", "to the first token", duration(figures.time_to_first_token)),
    ]
    about = [
        short_name(trace.model),
        f"drafted by {short_name(trace.draft)}" if trace.draft else "",
        f"{trace.runner} runner" if trace.runner else "",
        f"temperature {trace.settings.temperature:g}",
        f"seed {trace.finished.seed}" if trace.finished else "",
        "leniency changed this text" if trace.lenient else "",
    ]
    marks = [mark for mark in Mark if mark is not Mark.PENDING and (trace.lenient or mark is not Mark.TOLERATED)]
    return Template((_RESOURCES / "reply.html").read_text(encoding="utf-8")).substitute(
        light=_variables("light"),
        dark=_variables("dark"),
        title=escape(" ".join(trace.prompt[:80].split()) or "A reply"),
        prompt=escape(trace.prompt),
        about=escape(" · ".join(filter(None, about))),
        legend=" ".join(_span(mark, mark, MEANINGS[mark]) for mark in marks),
        reply="".join(_reply(trace)),
        figures="".join(
            f'<div title="{escape(FIGURES[key])}"><b>{escape(value)}</b>{name}</div>' for key, name, value in shown
        ),
        explanation=escape(figures.explanation),
    )


def write_html(trace: Trace, path: str | os.PathLike[str]) -> None:
    """If the write fails, an earlier file of that name stays as it was."""
    try:
        replace_file(path, [reply_html(trace).encode(errors="replace")])
    except OSError as error:
        raise DraftlightError(f"Cannot write {path}. {error.strerror or error}.") from None


def _reply(trace: Trace) -> Iterator[str]:
    for number, round_ in enumerate(trace.rounds):
        lost = lost_guesses(round_)
        struck = "".join(
            _span(one_line(guess.text), guess.verdict, summary(trace, Place(number, index, True)))
            for index in lost
            for guess in [round_.guesses[index]]
        )
        for span in round_.spans:
            if struck and span.position >= round_.position + lost[0]:
                yield struck
                struck = ""
            place = place_of(trace, span.position)
            yield _span(span.text, mark_of(trace, place) + " thought" * span.thought, summary(trace, place))
        yield struck


def _span(text: str, classes: str, title: str) -> str:
    return f'<span class="{classes}" title="{escape(title)}">{escape(text)}</span>'


def _variables(theme: str) -> str:
    colours = json.loads((_RESOURCES / "themes" / f"{theme}.json").read_text(encoding="utf-8"))
    return " ".join(f"--{name}: {value};" for name, value in colours.items() if isinstance(value, str))
