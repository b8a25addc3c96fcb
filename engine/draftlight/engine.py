"""A loaded model, ready to reply."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

from draftlight.chat.calls.events import with_calls
from draftlight.chat.calls.format import Tool
from draftlight.chat.calls.reader import CallReader
from draftlight.chat.constraint import Guide
from draftlight.chat.landmarks import landmarks
from draftlight.chat.output import Output, ToolChoice, read_output
from draftlight.chat.prompt import Encoded, Prompt, Prompter
from draftlight.chat.text import ReplyText
from draftlight.chat.trimming import Room
from draftlight.decoding import survey
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.pair_cache import PairCache
from draftlight.decoding.reply import read_ahead, write_reply
from draftlight.decoding.sequence import TokenSequence
from draftlight.info import EngineInfo
from draftlight.runners.sampling import Constraint
from draftlight.system.errors import CancelledError, DraftlightError, NotEnoughMemoryError, check_cancel
from draftlight.system.validation import InvalidError
from draftlight.trace.events import Event, Finished, Notice, OnProgress, Round
from draftlight.trace.settings import MAX_DRAFT, Settings
from draftlight.vision.spans import PictureToken, placeholder_ids

OpenDraft = Callable[[LoadedPair, EngineInfo, str, OnProgress, threading.Event | None], EngineInfo]
"""Gives the named draft to a pair that has none, and adds it to the pair's info."""


class Engine:
    """Made by `draftlight.load`. Calls from several threads take turns."""

    def __init__(self, pair: LoadedPair, prompter: Prompter, info: EngineInfo, open_draft: OpenDraft) -> None:
        self._pair: LoadedPair | None = pair
        self._prompter, self._open_draft = prompter, open_draft
        self._guide: Guide | None = None
        self._lock = threading.RLock()
        self.info = self._info_without_draft = info
        self._cache = pair.cache

    @property
    def runner(self) -> str:
        """`cpu`, `cuda`, `llama.cpp` or `transformers`: the one really in use."""
        return self.info.runner

    def events(
        self,
        prompt: Prompt,
        settings: Settings | Callable[[], Settings] | None = None,
        cancel: threading.Event | None = None,
        *,
        resume: Sequence[int] = (),
        resume_shown: int | None = None,
        tools: Sequence[Tool] = (),
        trim: bool = True,
        schema: Mapping[str, Any] | None = None,
        tool_choice: ToolChoice = "auto",
        parallel_calls: bool = True,
        continue_final_message: bool = False,
    ) -> Iterator[Event]:
        """All that happens during one reply, ending with `Finished`.

        A function in place of settings is called once a round; only its draft settings take effect mid-reply.
        `resume` holds the token ids of a stopped reply, which goes on as it would have if the seed is the same.
        If it broke off without `Finished`, `resume_shown` counts the characters of thought and answer that it gave.
        With `trim=False`, a chat that does not fit raises `PromptTooLongError` and loses no turns.
        The answer is JSON that fits `schema`. `tool_choice` is "auto", "none", "required" or names a function, as for
        OpenAI; a tool with `"strict": True` is always held to its parameters.
        With tools, `Said`, `Calling` and `Called` tell the answer's words from its calls.
        With `continue_final_message`, the reply goes on from the last message, which is the assistant's.
        """
        output = read_output(schema, tools or (), tool_choice, parallel_calls)
        steer, cancel = _steering(settings), cancel or threading.Event()
        steps = self._events(prompt, steer, cancel, resume, resume_shown, output, trim, continue_final_message)
        yield from self._in_turns(steps)

    def prefill(
        self,
        prompt: Prompt,
        settings: Settings | None = None,
        cancel: threading.Event | None = None,
        *,
        tools: Sequence[Tool] = (),
        trim: bool = True,
    ) -> Iterator[Event]:
        """Read a prompt into the cache, so that a reply to it, or to one that begins alike, starts at once."""
        chosen, tools = _steering(settings)(), read_output(None, tools or (), "auto", True).tools
        ids = self._fit(prompt, chosen, tools, trim).ids
        with self._turn() as pair:
            self._require_known(pair, ids)
            places = self._landmarks(pair, prompt, len(ids), chosen, tools)
        yield from self._in_turns(read_ahead(pair, ids, places, chosen, cancel or threading.Event()))

    def stream(self, prompt: Prompt, settings: Settings | Callable[[], Settings] | None = None) -> Iterator[Round]:
        """The rounds of one reply."""
        return (event for event in self.events(prompt, settings) if isinstance(event, Round))

    def encode(
        self,
        prompt: Prompt,
        *,
        thinking: bool | None = None,
        reasoning_effort: str | None = None,
        tools: Sequence[Tool] = (),
        continue_final_message: bool = False,
    ) -> list[int]:
        """The prompt's token ids, however many. Like `count_tokens`, it does not wait for a running reply."""
        effort = Settings(reasoning_effort=reasoning_effort).reasoning_effort
        return placeholder_ids(self._prompter.encode(prompt, thinking, tools, continue_final_message, effort).ids)

    def count_tokens(
        self,
        prompt: Prompt,
        *,
        thinking: bool | None = None,
        reasoning_effort: str | None = None,
        tools: Sequence[Tool] = (),
        continue_final_message: bool = False,
    ) -> int:
        """As many as `encode` gives. A text of any length takes little memory."""
        effort = Settings(reasoning_effort=reasoning_effort).reasoning_effort
        return self._prompter.count(prompt, thinking, tools, continue_final_message, effort) if prompt else 0

    def set_draft(
        self,
        draft: str | PathLike[str] | None,
        *,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
        required: bool = True,
    ) -> None:
        """Swap the draft and keep the target. If the new one fails, there is none.

        With `required=False` that failure is a notice in `info`, not an error.
        """
        with self._turn() as pair:
            pair.set_draft(None)
            self.info = self._info_without_draft
            if draft is None:
                return
            try:
                self.info = self._open_draft(pair, self.info, str(draft), progress or (lambda _: None), cancel)
            except DraftlightError as error:
                pair.set_draft(None)
                if required or isinstance(error, CancelledError):
                    raise
                notice = Notice("draft", f"Drafting with a model is off. {error}")
                self.info = replace(self.info, notices=(*self.info.notices, notice))

    def pass_seconds(self, tokens: int) -> float:
        """What a target pass over so many tokens costs, as measured at load and in the rounds since."""
        if not 1 <= tokens <= MAX_DRAFT + 1:
            raise DraftlightError(f"A pass checks from 1 to {MAX_DRAFT + 1} tokens, not {tokens}.")
        with self._turn() as pair:
            return pair.costs.by_guesses[tokens - 1]

    def survey(self, prompt: Prompt, settings: Settings, cancel: threading.Event | None = None) -> survey.Survey:
        """Write a reply, and record what each drafter guesses along it."""
        settings = replace(settings, leniency=0.0, seed=settings.seed or 0)
        events = list(self.events(prompt, settings, cancel))
        check_cancel(cancel)
        reply = [token for event in events if isinstance(event, Round) for token in event.token_ids]
        with self._turn() as pair:
            params = pair.params(settings, drafting=True)
            return survey.record(pair, self._fit(prompt, settings).ids, reply, params, cancel)

    def forget(self) -> None:
        """Empty the caches, other chats' too, so that the next prompt is read from its start."""
        with self._turn() as pair:
            pair.reset_cache()

    def close(self) -> None:
        with self._lock:
            pair, self._pair, self._guide = self._pair, None, None
            if pair is not None:
                pair.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _turn(self) -> Iterator[LoadedPair]:
        with self._lock:
            if self._pair is None:
                raise DraftlightError("The engine is closed. Load the model again.")
            try:
                yield self._pair
            except MemoryError:
                self._pair.reset_cache()
                raise NotEnoughMemoryError(
                    "Memory ran out. Close other programs, or use a smaller context or a smaller model."
                ) from None

    def _in_turns(self, steps: Iterator[Event]) -> Iterator[Event]:
        while True:
            with self._turn():
                event = next(steps, None)
            if event is None:
                return
            yield event

    def _landmarks(
        self, pair: LoadedPair, prompt: Prompt, length: int, settings: Settings, tools: Sequence[Tool]
    ) -> list[int]:
        def encode(chat: Prompt) -> list[int]:
            return self._prompter.encode(chat, settings.thinking, tools, False, settings.reasoning_effort).ids

        return landmarks(prompt, length, encode) if pair.cache.needs_landmarks else []

    @staticmethod
    def _require_known(pair: LoadedPair, tokens: Sequence[int]) -> None:
        size = pair.target.vocab_size
        if not all(isinstance(one, PictureToken) or (isinstance(one, int) and 0 <= one < size) for one in tokens):
            raise DraftlightError(f"The text holds a token id that this model lacks: it has {size:,} tokens.")

    def _fit(
        self,
        prompt: Prompt,
        settings: Settings,
        tools: Sequence[Tool] = (),
        trim: bool = True,
        continuing: bool = False,
        resumed: int = 0,
    ) -> Encoded:
        context = self.info.context
        options = (settings.thinking, tools, trim, continuing, settings.reasoning_effort)
        encoded, written = self._prompter.fit(prompt, context, Room.of(context), *options), 0
        # More turns go only where the reply has met the context's end, so each Continue reads what the last one did.
        while written < context - len(encoded.ids) <= resumed:
            written = context - len(encoded.ids)
            encoded = self._prompter.fit(prompt, context, Room.of(context, written), *options)
        return encoded

    def _events(
        self,
        prompt: Prompt,
        steer: Callable[[], Settings],
        cancel: threading.Event,
        resume: Sequence[int],
        shown: int | None,
        output: Output,
        trim: bool,
        continuing: bool,
    ) -> Iterator[Event]:
        with self._turn() as pair:
            began, settings = pair.clock(), steer()
        encoded = self._fit(prompt, settings, output.tools, trim, continuing, len(resume))
        self._require_known(pair, (*encoded.ids, *resume))
        if (highest := max(dict(settings.logit_bias), default=0)) >= (size := pair.target.vocab_size):
            raise InvalidError("logit_bias", f"names the token {highest}, but this model has {size:,} tokens.")
        constraint = self._constraint(pair, output, encoded, resume)
        yield from encoded.notices
        # A grammar ends the reply after one call by itself, with the format's closing.
        watch = output.tools and not (output.parallel or constraint)
        reader = partial(CallReader, output.tools, self._prompter.format.calls)
        text = ReplyText(
            pair.vocabulary,
            (*settings.stop, *encoded.stop),
            encoded.part,
            thoughts=encoded.thoughts,
            continues=encoded.continues,
            spaced=self._prompter.format.spaced,
            calls=reader() if output.tools else None,
            one_call=reader() if watch else None,
        )
        begun = text.resume(resume, shown)
        sequence = TokenSequence(pair, encoded.ids, resume, text, settings.max_tokens, cancel)
        places = self._landmarks(pair, prompt, len(encoded.ids), settings, output.tools)
        events = write_reply(pair, sequence, settings, _after_first(settings, steer), began, constraint, places)
        for event in with_calls(events, reader(), output.parallel, begun) if output.tools else events:
            if isinstance(event, Round) and (withdrawn := text.withdraw()):
                event = replace(event, withdrawn=withdrawn)
            elif isinstance(event, Finished) and text.stop in settings.stop:
                event = replace(event, stop=text.stop)
            yield event

    def _constraint(
        self, pair: LoadedPair, output: Output, encoded: Encoded, resume: Sequence[int]
    ) -> Constraint | None:
        if output.callable and self._prompter.format.calls is None:
            if output.must_call:
                raise InvalidError("tool_choice", "asks for a call, but this model has no tools.")
            output = replace(output, callable={})
        if not output.constrained:
            return None
        self._guide = self._guide or Guide(self._prompter, pair.vocabulary, pair.target.vocab_size, pair.end_ids)
        return self._guide.constraint(output, encoded, resume)


def prompt_cache(engine: Engine) -> PairCache:
    """For the window, which keeps states on the disk. Only the thread that runs the replies may use it."""
    return engine._cache


def _steering(settings: Settings | Callable[[], Settings] | None) -> Callable[[], Settings]:
    fixed = Settings() if settings is None else settings

    def steer() -> Settings:
        current = fixed() if callable(fixed) else fixed
        if not isinstance(current, Settings):
            raise DraftlightError(f"Settings must be a draftlight.Settings, not {type(current).__name__}.")
        return current

    return steer


def _after_first(first: Settings, steer: Callable[[], Settings]) -> Callable[[], Settings]:
    """The call that began the reply also serves its first round."""
    waiting = [first]
    return lambda: waiting.pop() if waiting else steer()
