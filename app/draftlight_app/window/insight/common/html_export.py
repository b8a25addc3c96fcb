"""A reply with its marks as one HTML file. It holds no script and refers to nothing outside itself. No Qt."""

import json
import os
from collections.abc import Iterator
from html import escape
from pathlib import Path
from string import Template

import draftlight_resources
from draftlight import DraftlightError, Guess, Source, Trace, replace_file
from draftlight_app.window.state.captions import made_by
from draftlight_app.window.state.definitions import FIGURES, decimal, duration, percent
from draftlight_app.window.state.marks import MEANINGS, Mark, Place, lost_guesses, mark_of, one_line, place_of
from draftlight_app.window.state.token_facts import summary

_RESOURCES = Path(draftlight_resources.__file__).parent


def reply_html(trace: Trace) -> str:
    figures = trace.figures
    shown = [
        ("tokens", "tokens", f"{figures.tokens:,}"),
        ("speed", "tokens a second", decimal(figures.tokens_per_second)),
        *[("speedup", "as fast as without guessing", f"≈ {decimal(figures.speedup, 2, '×')}")]
        * bool(figures.comparison),
        (
            "acceptance",
            f"{figures.accepted:,} of {figures.drafted:,} guesses accepted",
            percent(figures.acceptance_rate),
        ),
        ("tokens_per_round", "tokens per round", decimal(figures.tokens_per_round)),
        ("first_token", "to the first token", duration(figures.time_to_first_token)),
    ]
    about = [
        made_by(trace),
        f"{trace.runner} runner" if trace.runner else "",
        f"temperature {trace.settings.temperature:g}",
        f"seed {trace.finished.seed}" if trace.finished else "",
        "leniency changed this text" if trace.lenient else "",
    ]
    marks = [mark for mark in Mark if mark is not Mark.PENDING and (trace.lenient or mark is not Mark.TOLERATED)]
    legend = [_span(mark, mark, MEANINGS[mark]) for mark in marks]
    if any(guess.source is Source.LOOKUP for round_ in trace.rounds for guess in round_.guesses):
        legend.append(_span("from lookup", "accepted lookup", "A guess copied from earlier text, not made by a model."))
    return Template((_RESOURCES / "reply.html").read_text(encoding="utf-8")).substitute(
        light=_variables("light"),
        dark=_variables("dark"),
        title=escape(" ".join(trace.prompt[:80].split()) or "A reply"),
        prompt=escape(trace.prompt),
        about=escape(" · ".join(filter(None, about))),
        legend=" ".join(legend),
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
            _span(one_line(guess.text), _classes(guess), summary(trace, Place(number, index, True)))
            for index in lost
            for guess in [round_.guesses[index]]
        )
        for span in round_.spans:
            if struck and span.position >= round_.position + lost[0]:
                yield struck
                struck = ""
            place = place_of(trace, span.position)
            own = mark_of(trace, place) is Mark.TARGET
            classes = Mark.TARGET if own else _classes(trace.rounds[place.round].guesses[place.index])
            yield _span(span.text, classes + " thought" * span.thought, summary(trace, place))
        yield struck


def _classes(guess: Guess) -> str:
    return guess.verdict + " lookup" * (guess.source is Source.LOOKUP)


def _span(text: str, classes: str, title: str) -> str:
    return f'<span class="{classes}" title="{escape(title)}">{escape(text)}</span>'


def _variables(theme: str) -> str:
    colours = json.loads((_RESOURCES / "themes" / f"{theme}.json").read_text(encoding="utf-8"))
    return " ".join(f"--{name}: {value};" for name, value in colours.items() if isinstance(value, str))
