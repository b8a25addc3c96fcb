"""`draftlight ask`: one reply on stdout, and its figures on stderr."""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import draftlight
from draftlight import DraftlightError, Event, Figures, InvalidError, Notice, Progress, Reason, Round, Said, Trace
from draftlight_app.cli import ask_files, ask_pictures, ask_tools, flags, pair, terminal
from draftlight_app.cli.colours import Painter
from draftlight_app.store import Call, Message, decode_text, special_letters, words_of
from draftlight_app.store.files import read_file
from draftlight_app.turn import TOO_MANY_STEPS, Request, Turn
from draftlight_app.worker import Worker

MAX_INPUT = 4 * 2**20
_TRACE_CHOICES = 5
"""As many as the window's inspector shows."""
_ENDINGS = {
    Reason.LENGTH: "The reply reached its limit (--max-tokens).",
    Reason.CONTEXT: "The reply filled the context (--context).",
    Reason.CANCELLED: "Stopped.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", help="the question, or - to read it from stdin")
    parser.add_argument("--system", metavar="TEXT", help="a system prompt")
    parser.add_argument("--json-schema", metavar="SCHEMA", help="hold the answer to this JSON schema, or to a file's")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="save the rounds, for `draftlight --replay`")
    parser.add_argument("--hide-rejected", action="store_true", help="draw only the reply's own text")
    ask_files.add_arguments(parser)
    ask_tools.add_arguments(parser)
    flags.add_encoding_flag(parser)
    flags.add_json_flag(parser)
    flags.add_load_flags(parser)
    flags.add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    given = flags.given_settings(args)
    schema = None if args.json_schema is None else _schema(args.json_schema)
    question, (files, pictures) = _question(args.prompt, args.encoding), ask_files.read(args)
    system_prompt = _checked(args.system or "")
    if args.trace and (args.trace.is_dir() or not args.trace.absolute().parent.is_dir()):
        raise DraftlightError(f"Cannot write the trace to {args.trace}: name a file in a folder that exists.")
    output = _Silent() if args.json else _output(rejected=not args.hide_rejected)
    with ask_tools.opened(args) as tools, contextlib.closing(Worker()) as worker:
        wanted = pair.load_request(args)
        if pictures:
            ask_pictures.require_sight(wanted.model)
        worker.adopt(pair.load_engine(wanted))
        info = worker.engine.info
        if pictures:
            ask_pictures.check_loaded(info)
        settings, turn = pair.settings_for(args, info), Turn(worker)
        if args.trace and "top_choices" not in given:
            settings = dataclasses.replace(settings, top_choices=_TRACE_CHOICES)
        asked = Message(role="user", content=question, attachments=files, pictures=pictures)
        trace = Trace(model=info.model, draft=info.draft, runner=info.runner, prompt=asked.question, settings=settings)
        turn.trace, history = trace, [asked]
        ask_files.offer_passages(files, worker.engine)
        request = Request(
            system_prompt=system_prompt, history=history, settings=lambda: settings, schema=schema, tools=tools
        )
        asyncio.run(_follow(turn, request, output))
    ask_tools.note_unknown(args.allow_tool, turn.request.toolbox)
    if trace.finished is None:  # It was stopped before it began.
        raise KeyboardInterrupt
    if args.json:
        document = _document(trace, [*info.notices, *trace.notices]) | ask_files.document(files, turn.coverage)
        document |= ask_pictures.document(pictures)
        calls = {"text": words_of(trace.text, turn.steps), "calls": ask_tools.document(turn.steps)}
        terminal.print_json(document | calls if tools else document)
    else:
        if isinstance(output, Painter) and trace.figures.drafted and sys.stderr.isatty():
            terminal.console(stderr=True).print("", output.legend(), sep="\n")
        terminal.note("\n".join(filter(None, [*ask_files.summary(files, turn.coverage), _summary(trace)])))
    if args.trace:
        draftlight.write_trace(trace, args.trace)
    return terminal.STOPPED if turn.stopped else 0


async def _follow(turn: Turn, request: Request, output: "Painter | _Silent") -> None:
    late: list[Notice] | None = None  # From the first round on, a notice would break into the text.

    def show(events: Sequence[Event | Call]) -> None:
        nonlocal late
        for event in events:
            if isinstance(event, Call):
                report.clear()
                output.finish()
                ask_tools.report(event)
            elif isinstance(event, Notice) and late is not None:
                late.append(event)
            elif isinstance(event, Notice | Progress):
                report(event)
            else:
                late = late or []
                report.clear()
                output.add(event)
                if isinstance(event, Round) and not turn.request.toolbox.tools:  # Then all its text is words.
                    output.add(Said(event.text))

    loop = asyncio.get_running_loop()
    with terminal.Reporter() as report, terminal.cancel_on_interrupt(lambda: loop.call_soon_threadsafe(turn.stop)):
        try:
            await turn.run(request, show)
        finally:
            output.finish()
        for notice in late or ():
            report(notice)


def _question(prompt: str, encoding: str | None) -> str:
    if prompt == "-":
        data = sys.stdin.buffer.read(MAX_INPUT + 1) if sys.stdin else b""
        if len(data) > MAX_INPUT:
            raise DraftlightError(f"The input is larger than {MAX_INPUT // 2**20} MiB, the limit for a prompt.")
        text, used = decode_text(data, "The input", encoding)
        terminal.note_encoding("the input", used, special_letters(text))
        prompt = text.removesuffix("\n")
    if not prompt.strip():
        raise DraftlightError("The prompt is empty. Type a question, or give - and pipe one in.")
    return _checked(prompt)


def _schema(given: str) -> dict[str, Any]:
    name, text = "The schema", given
    if not given.lstrip().startswith("{"):
        path = Path(given)
        name, text = path.name, decode_text(read_file(path, MAX_INPUT, "a schema"), path.name).text
    try:
        schema = draftlight.validated(json.loads(text), dict[str, Any])
        draftlight.check_output(schema)
    except json.JSONDecodeError as error:
        raise DraftlightError(
            f"{name} is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}."
        ) from None
    except (ValueError, RecursionError):
        raise DraftlightError(f"{name} is nested too deeply, or holds too long a number.") from None
    except InvalidError as error:
        raise DraftlightError(f"{name} {error.problem}") from None
    return schema


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise DraftlightError("The prompt holds bytes that are not text in this terminal's encoding.") from None
    return text


class _Silent:
    def add(self, event: Event) -> None:
        pass

    def finish(self) -> None:
        pass


class _Plain(_Silent):
    """The answer on stdout, exactly if that is no terminal. A thought goes to stderr."""

    def __init__(self) -> None:
        self._unfinished = {"stdout": False, "stderr": False}

    def add(self, event: Event) -> None:
        if isinstance(event, Round):
            self._write("stderr", event.thought)
        elif isinstance(event, Said):
            self._write("stdout", event.text)

    def finish(self) -> None:
        for name, unfinished in self._unfinished.items():
            self._write(name, "\n" * unfinished)

    def _write(self, name: str, text: str) -> None:
        stream = getattr(sys, name)
        if text:
            print(terminal.printable(text) if stream.isatty() else text, end="", file=stream, flush=True)
            self._unfinished[name] = not text.endswith("\n")


def _output(*, rejected: bool) -> Painter | _Plain:
    console = terminal.console()
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and console.color_system is not None
    return Painter(console, rejected=rejected) if coloured else _Plain()


def _summary(trace: Trace) -> str:
    figures, finished, lines = trace.figures, trace.finished, []
    if figures.tokens_per_second and finished:
        lines.append(
            f"{figures.tokens} tokens at {figures.tokens_per_second:.1f} tokens a second; first token after "
            f"{finished.time_to_first_token or 0:.2f} s; {trace.runner} runner; seed {finished.seed}"
        )
        if figures.acceptance_rate is not None:
            lines.append(_guesses(figures))
    if figures.comparison:
        lines.append(f"{figures.comparison.capitalize()} (an estimate). {figures.explanation}")
    if trace.lenient:
        lines.append("Leniency changed this reply's text.")
    if finished and finished.reason in _ENDINGS and TOO_MANY_STEPS not in trace.notices:
        lines.append(_ENDINGS[finished.reason])
    return "\n".join(lines)


def _guesses(figures: Figures) -> str:
    among = {"from a side branch": figures.side_wins, "forced": figures.forced}
    parts = [
        f"{figures.accepted} of {figures.drafted} guesses accepted ({figures.acceptance_rate:.0%})",
        *(f"{count} of them {words}" for words, count in among.items() if count),
        *([f"{figures.tolerated} tolerated"] if figures.tolerated else []),
    ]
    others = f"; {figures.branched} more checked on other branches" if figures.branched else ""
    return f"{', '.join(parts)}{others}; {figures.tokens_per_round:.1f} tokens per round"


def _document(trace: Trace, notices: list[Notice]) -> dict[str, Any]:
    figures, finished = trace.figures, trace.finished
    assert finished is not None
    return {
        "text": trace.text,
        "thought": trace.thought,
        "token_ids": trace.token_ids,
        "reason": finished.reason,
        "seed": finished.seed,
        "model": trace.model,
        "draft": trace.draft,
        "runner": trace.runner,
        "prompt_tokens": finished.prompt_tokens,
        "rounds": figures.rounds,
        "drafted": figures.drafted,
        "accepted": figures.accepted,
        "tolerated": figures.tolerated,
        "rejected": figures.rejected,
        "discarded": figures.discarded,
        "side_wins": figures.side_wins,
        "forced": figures.forced,
        "branched": figures.branched,
        "acceptance_rate": figures.acceptance_rate,
        "tokens_per_round": figures.tokens_per_round,
        "timings": {
            "tokens_per_second": figures.tokens_per_second,
            "time_to_first_token": finished.time_to_first_token,
            "prompt_seconds": finished.prompt_seconds,
            "decode_seconds": figures.seconds,
            "draft_seconds": figures.draft_seconds,
            "check_seconds": figures.check_seconds,
        },
        "estimated_speedup": figures.speedup,
        "explanation": figures.explanation,
        "notices": [notice.message for notice in notices],
    }
