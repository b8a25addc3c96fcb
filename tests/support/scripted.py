"""Rounds written by hand, and a stand-in for the engine that plays them: `Worker(load=Scripted(...).load)`."""

import contextlib
import dataclasses
import itertools
import json
import math
import re
import threading
import zlib

from draftlight import (
    CallReader,
    CancelledError,
    Choice,
    Drafted,
    DraftlightError,
    EngineInfo,
    Finished,
    Guess,
    Notice,
    Progress,
    PromptTooLongError,
    Proposal,
    Reason,
    Round,
    Settings,
    Source,
    Span,
    Token,
    Trace,
    Verdict,
)
from draftlight.chat.calls.events import with_calls

SEED, PICTURE_TOKENS = 7, 64
USED = Settings(seed=SEED, draft_max=4, draft_p_min=0.3)


def token_id(text):
    return zlib.crc32(text.encode()) % 50_000


def split(text):
    """Tokens of about a word, each with the space before it."""
    return re.findall(r" ?\w{1,8}| ?[^\w\s]{1,2}|\s", text)


def make_round(position, tokens, guesses=(), *, tolerated=(), source=Source.MODEL, thought=False, **fields):
    """A guess is accepted if it equals its token (tolerated, if its index is listed); the first other is rejected.

    A token of "" has no span, like the one that ends a reply.
    """
    judged, lost = [], False
    for index, text in enumerate(guesses):
        if lost or index >= len(tokens):
            verdict = Verdict.DISCARDED
        elif text != tokens[index]:
            verdict, lost = Verdict.REJECTED, True
        else:
            verdict = Verdict.TOLERATED if index in tolerated else Verdict.ACCEPTED
        chance = 0.8 if source is Source.MODEL else None
        judged.append(
            Guess(
                token_id=token_id(text),
                text=text,
                source=source,
                verdict=verdict,
                draft_probability=chance,
                confidence=chance,
                top_choices=(Choice(token_id(text), text, chance),) if chance else (),
                target_probability={Verdict.ACCEPTED: 0.5, Verdict.DISCARDED: None}.get(verdict, 0.1),
            )
        )
    timing = {"draft_seconds": 0.01 * len(guesses), "check_seconds": 0.1, "plain_seconds": 0.1}
    return Round(
        position=position,
        tokens=tuple(
            Token(token_id=token_id(t), text=t, logprob=math.log(0.5), top_choices=(Choice(token_id(t), t, 0.5),))
            for t in tokens
        ),
        spans=tuple(Span(text, position + index, thought) for index, text in enumerate(tokens) if text),
        guesses=tuple(judged),
        **{"settings": USED, "seconds": 0.1 + 0.01 * len(guesses)} | timing | fields,
    )


def make_rounds(text, *, position=0, thought=False):
    """Rounds of 3, 4 and 1 tokens in turn: two guesses right of four, three of three, none of one."""
    tokens, rounds = split(text), []
    shapes = itertools.cycle([(3, [" wrong", " lost"]), (4, []), (1, [" wrong"])])
    while tokens:
        size, wrong = next(shapes)
        now, tokens = tokens[:size], tokens[size:]
        rounds.append(make_round(position, now, now[:-1] + wrong, thought=thought))
        position += len(now)
    return rounds


def tool_call(name, **arguments):
    """As a model writes it."""
    return f"\n<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def drafted(round_):
    names = [field.name for field in dataclasses.fields(Proposal)]
    return Drafted(tuple(Proposal(**{name: getattr(guess, name) for name in names}) for guess in round_.guesses))


def finished(reason=Reason.END, **fields):
    usual = {"seed": SEED, "prompt_tokens": 10, "cached_tokens": 0, "time_to_first_token": 0.25}
    return Finished(reason=reason, **usual | fields)


def make_trace(reply, *, finish=True, **fields):
    """`reply` is text, or a list of events."""
    trace = Trace(**{"model": "target", "draft": "draft", "runner": "cpu", "prompt": "Hello"} | fields)
    for event in make_rounds(reply) if isinstance(reply, str) else reply:
        trace.add(event)
    if finish and trace.finished is None:
        trace.add(finished())
    return trace


def reply_job(worker, prompt, settings):
    return worker.submit(lambda emit, cancel: [*map(emit, worker.engine.events(prompt, settings, cancel))])


class Gate:
    """In a script: the engine waits here until the gate is opened, or the work is cancelled."""

    def __init__(self):
        self.reached, self._open = threading.Event(), threading.Event()

    def open(self):
        self._open.set()

    def wait(self, cancel):
        self.reached.set()
        while not self._open.wait(0.002) and not cancel.is_set():
            pass


class ScriptedCache:
    def __init__(self):
        self.use, self.saves = None, 0

    @contextlib.contextmanager
    def using(self, use):
        self.use = use
        yield

    def holds(self, use):
        return use is self.use

    def save(self, cancel, last_chance=False):
        self.saves += 1


class Scripted:
    """Each reply plays the next script, and the last one again and again.

    A script is text, or a list of events, `Gate`s and exceptions to raise. A model named `missing` fails to load; a
    draft of that name is dropped with a notice. The prompt costs one token a word, and `PICTURE_TOKENS` a picture.
    """

    def __init__(self, *scripts, tokens_per_second=None, load_gate=None, **info):
        self.scripts = list(scripts) or ["Hello there, how can I help?"]
        self.tokens_per_second = tokens_per_second
        self.load_gate = load_gate
        self.loads, self.prompts, self.options, self.settings = [], [], [], []
        """What was asked for: each load's arguments, each reply's prompt and keywords, each round's settings."""
        self.closed, self.seconds_per_token = 0, 0.0
        self.read_ahead, self.reading, self._cache = [], [], ScriptedCache()
        """The arguments of each `prefill`, and the script that those play."""
        self._info = {"runner": "cpu", "description": "scripted"} | info

    def load(self, model, draft=None, *, context=None, progress=None, cancel=None, **options):
        self.loads.append({"model": model, "draft": draft, "context": context} | options)
        if progress:
            progress(Progress("load", f"Loading {model}", 1, 2))
        if self.load_gate:
            self.load_gate.wait(cancel)
        if cancel and cancel.is_set():
            raise CancelledError("Stopped.")
        if model == "missing":
            raise DraftlightError("There is no model named missing. Check the name.")
        self.info = EngineInfo(**{"model": model, "context": context or 4096} | self._info)
        self.runner = self.info.runner
        self.set_draft(draft)
        return self

    def set_draft(self, draft, **_options):
        notices = tuple(self._info.get("notices", ()))
        if draft == "missing":
            draft, notices = None, (*notices, Notice("draft", "Drafting is off: there is no model named missing."))
        self.info = dataclasses.replace(self.info, draft=draft, notices=notices)

    def count_tokens(self, prompt, **_options):
        if isinstance(prompt, str):
            return len(split(prompt))
        parts = [part for m in prompt for part in ([m["content"]] if isinstance(m["content"], str) else m["content"])]
        texts = [part if isinstance(part, str) else part.get("text") for part in parts]
        return sum(PICTURE_TOKENS if text is None else len(split(text)) for text in texts)

    def pass_seconds(self, tokens):
        return tokens * self.seconds_per_token

    def encode(self, prompt, **_options):
        return [0] * self.count_tokens(prompt)

    def events(self, prompt, settings=None, cancel=None, **options):
        events = self._events(prompt, settings, cancel, **options)
        if not options.get("tools"):
            return events
        earlier = make_rounds(self.scripts[0]) if isinstance(self.scripts[0], str) else self.scripts[0]
        resumed = (
            step for step in earlier if isinstance(step, Round) and step.position < len(options.get("resume", ()))
        )
        begun = "".join(step.text for step in resumed)
        return with_calls(events, CallReader(options["tools"]), options.get("parallel_calls", True), begun)

    def _events(self, prompt, settings, cancel, *, resume=(), trim=True, **options):
        cancel = cancel or threading.Event()
        current = settings if callable(settings) else lambda: settings or Settings()
        first, size = current(), self.count_tokens(prompt)
        self.prompts.append(prompt)
        self.options.append(options)
        if (self.count_tokens(prompt[-1:]) if trim and not isinstance(prompt, str) else size) >= self.info.context:
            raise PromptTooLongError(f"The message takes {size} tokens, but the context holds {self.info.context}.")
        script = self.scripts.pop(0) if len(self.scripts) > 1 else self.scripts[0]
        seed, count, reason = SEED if first.seed is None else first.seed, len(resume), Reason.END
        for step in make_rounds(script) if isinstance(script, str) else script:
            if isinstance(step, Gate):
                step.wait(cancel)
            if cancel.is_set():
                reason = Reason.CANCELLED
                break
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Finished):
                yield step
                return
            if isinstance(step, Round):
                if step.position < len(resume):
                    continue
                if first.max_tokens is not None and count - len(resume) >= first.max_tokens:
                    reason = Reason.LENGTH
                    break
                yield from self._play(step, current(), seed, cancel)
                count += len(step.tokens)
            elif not isinstance(step, Gate):
                yield step
        yield finished(reason, seed=seed, prompt_tokens=size)

    def prefill(self, prompt, settings=None, cancel=None, **options):
        self.read_ahead.append((prompt, settings, options))
        for step in self.reading:
            if cancel.is_set():
                return
            if isinstance(step, Gate):
                step.wait(cancel)
            else:
                yield step

    def _play(self, round_, asked, seed, cancel):
        self.settings.append(asked)
        if round_.guesses:
            yield drafted(round_)
        if self.tokens_per_second:
            cancel.wait(len(round_.tokens) / self.tokens_per_second)
        chosen = {name: getattr(USED, name) for name in ("draft_max", "draft_p_min") if getattr(asked, name) is None}
        yield dataclasses.replace(
            round_,
            settings=dataclasses.replace(asked, seed=seed, **chosen),
            auto_length="draft_max" in chosen,
            auto_threshold="draft_p_min" in chosen,
        )

    def stream(self, prompt, settings=None):
        return (event for event in self.events(prompt, settings) if isinstance(event, Round))

    def forget(self):
        pass

    def close(self):
        self.closed += 1
