"""Turns messages into token ids through the model's chat template, and fits a long chat to the context."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from draftlight.chat import pictures
from draftlight.chat.calls.format import Tool
from draftlight.chat.folding import system_head
from draftlight.chat.format import HARMONY_THOUGHT, THINK, ChatFormat, Thought
from draftlight.chat.learning import learn
from draftlight.chat.markup import any_of
from draftlight.chat.messages import check_text, checked
from draftlight.chat.reasoning import Reasoning, learn_reasoning
from draftlight.chat.steps import StepWriter
from draftlight.chat.template import PIECE, Message, Template, guard
from draftlight.chat.text import Part
from draftlight.chat.trimming import Room, cuts_to_try, history_notice
from draftlight.checkpoint.base import ChatDefaults
from draftlight.system.errors import DraftlightError, PromptTooLongError
from draftlight.trace.events import Notice
from draftlight.vision.picture import Picture
from draftlight.vision.spans import Layout, Vision

Prompt = str | Sequence[Message]

_LONGEST_TOKEN = 64  # characters; a text beyond this times the context is refused without being encoded
_PLACE = "zqgoesonqz"
_NO_CALLS = "The model has no tools, or none whose calls can be read, so its reply is only text."


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    notices: tuple[Notice, ...] = ()
    part: Part = Part.ANSWER
    """What the reply begins with."""
    stop: tuple[str, ...] = ()
    """Those of the format and of the model's files."""
    thoughts: tuple[Thought, ...] = (THINK,)
    """The markers that the reply is read by. If the prompt has opened a thought, only its own."""
    may_think: bool = False
    """The model can think, and the prompt leaves it open whether it does."""
    continues: bool = True
    """The reply goes on in the middle of a text."""
    begun: str = ""
    """What the prompt already holds of the answer."""


class _Written(NamedTuple):
    text: str
    guarded: bool
    reply: Encoded
    """Its ids are those that come before the text."""
    layouts: Mapping[str, Layout] = {}
    """Of the pictures, by their marks in the text."""


class Prompter:
    """Any thread may use it."""

    def __init__(
        self, tokenizer: Any, defaults: ChatDefaults | None = None, end_ids: frozenset[int] = frozenset()
    ) -> None:
        self.template, self._defaults, self._named_ends = Template(tokenizer), defaults or ChatDefaults(), end_ids
        self.can_switch_thinking = "enable_thinking" in self.template.source
        missing = f"The model has no chat template, so chats are written as {self.template.stand_in}."
        self.notices = (Notice("template", missing),) if self.template.stand_in else ()
        self.vision: Vision | None = None
        self.cannot_see = "The model cannot see pictures."

    @cached_property
    def format(self) -> ChatFormat:
        return learn(self.template, frozenset(t for t, n in self.template.tokens.items() if n in self._named_ends))

    @cached_property
    def reasoning(self) -> Reasoning:
        return learn_reasoning(self.template)

    @property
    def end_ids(self) -> frozenset[int]:
        """Those that the model's files name, and the template's."""
        tokens, form = self.template.tokens, self.format
        # In a GGUF file `<|end|>` counts as an end, but gpt-oss closes its thought with it.
        within = {tokens.get("<|end|>")} if form.thought is HARMONY_THOUGHT else set()
        return frozenset(self._named_ends - within | {tokens[token] for token in form.ends})

    def encode(
        self,
        prompt: Prompt,
        thinking: bool | None = None,
        tools: Sequence[Tool] = (),
        continuing: bool = False,
        effort: str | None = None,
    ) -> Encoded:
        return self._tokenized(self._write(prompt, thinking, effort, tools, continuing))

    def count(
        self,
        prompt: Prompt,
        thinking: bool | None = None,
        tools: Sequence[Tool] = (),
        continuing: bool = False,
        effort: str | None = None,
    ) -> int:
        """The length of `encode`'s ids, without the memory that a long text's would take."""
        text, guarded, reply, layouts = self._write(prompt, thinking, effort, tools, continuing)
        opening = self.template.encode(text[:1000], guarded)
        return self._count(text, guarded, layouts) + len(self.template.with_start(reply.ids + opening)) - len(opening)

    def encode_text(self, text: str) -> list[int]:
        return self.template.encode(text)

    def encode_picture(self, picture: Picture) -> list[int]:
        """With the tokens around its rows, but not the white space around those, which may merge with a neighbour's."""
        assert self.vision
        first, *inner, last = pictures.laid_out(mark := pictures.mark(picture), {mark: self.vision.layout(picture)})
        return self._encode(mark, False, {mark: [str(first).lstrip(), *inner, str(last).rstrip()]})

    def fit(
        self,
        prompt: Prompt,
        context: int,
        room: Room,
        thinking: bool | None = None,
        tools: Sequence[Tool] = (),
        trim: bool = True,
        continuing: bool = False,
        effort: str | None = None,
    ) -> Encoded:
        """Encode, dropping old turns until there is `room` for the reply, or only the last turn is."""
        if isinstance(prompt, str):
            _refuse_huge(len(prompt), context)
            return _fitting(self._within(self._write(prompt, None, None, (), False), context), context)
        head, turns = self._split(prompt)
        cuts = [0, *(n for n, message in enumerate(turns) if trim and message["role"] == "user" and n)]
        _refuse_huge(_characters(least := head + turns[cuts[-1] :]), context)
        if (said := sum(bool(message["content"].strip()) for message in least)) >= context:
            raise _too_long(f"{said:,} messages", context)

        def from_turn(cut: int) -> Encoded | None:
            return self._within(self._write_chat(head + turns[cut:], thinking, effort, tools, continuing), context)

        if len(cuts) == 1:
            return _fitting(from_turn(0), context)
        if _characters(head + turns) <= context * _LONGEST_TOKEN:
            whole = from_turn(0)
            if whole and len(whole.ids) + room.wanted <= context:
                return whole
        layouts = pictures.layouts(turns, self.vision, self.cannot_see)
        sizes = [self._count(self._kept(message), False, layouts, context) + 1 for message in head + turns]
        for cut, needed in cuts_to_try(sizes[len(head) :], cuts, sum(sizes[: len(head)]), context, room):
            if (encoded := from_turn(cut)) and len(encoded.ids) + needed <= context:
                break
        encoded = _fitting(encoded, context)
        return replace(encoded, notices=(*encoded.notices, history_notice(cut, context))) if cut else encoded

    def _within(self, written: _Written, context: int) -> Encoded | None:
        """None for a long text that is far past the context, which is found without encoding all of it."""
        most = context + context // 100 + 16
        if len(written.text) > PIECE and self._count(written.text, written.guarded, written.layouts, most) > most:
            return None
        return self._tokenized(written)

    def _tokenized(self, written: _Written) -> Encoded:
        ids = written.reply.ids + self._encode(written.text, written.guarded, written.layouts)
        return replace(written.reply, ids=self.template.with_start(ids))

    def _encode(self, text: str, guarded: bool, layouts: Mapping[str, Layout]) -> list[int]:
        ids: list[int] = []
        for piece in pictures.laid_out(text, layouts):
            ids += self.template.encode(piece, guarded) if isinstance(piece, str) else piece.tokens()
        return ids

    def _count(self, text: str, guarded: bool, layouts: Mapping[str, Layout], most: float = math.inf) -> int:
        pieces = pictures.laid_out(text, layouts)
        return sum(self.template.count(one, guarded, most) if isinstance(one, str) else one.length for one in pieces)

    def _kept(self, message: Message) -> str:
        """The text that an earlier message takes up in the prompt."""
        thought = message.get("reasoning_content", "") if self.reasoning.keeps_thoughts else ""
        return f"{thought}{message['content']}"

    def _split(self, prompt: object) -> tuple[list[Message], list[Message]]:
        """The messages that are never left out, and the turns."""
        messages, defaults = checked(prompt), self._defaults
        head = system_head(messages)
        usual: list[Message] = [{"role": "system", "content": defaults.system}] if defaults.system else []
        return [*(head or usual), *defaults.messages], messages[len(head) :]

    def _write(
        self, prompt: Prompt, thinking: bool | None, effort: str | None, tools: Sequence[Tool], continuing: bool
    ) -> _Written:
        if isinstance(prompt, str):
            check_text(prompt)
            return _Written(prompt, False, Encoded([]))
        head, turns = self._split(prompt)
        return self._write_chat(head + turns, thinking, effort, tools, continuing)

    def _write_chat(
        self, chat: list[Message], thinking: bool | None, effort: str | None, tools: Sequence[Tool], continuing: bool
    ) -> _Written:
        template, form, notices = self.template, self.format, list(self.notices)
        last = chat[-1] if continuing else {}
        if continuing and (last["role"] != "assistant" or last.get("tool_calls") or len(chat) == 1):
            raise DraftlightError("Only an assistant's message without tool calls, after another, can be continued.")
        options: dict[str, Any] = {}
        if tools:
            options["tools"] = guard([_described(tool) for tool in tools], self._guarded["user"])
            if form.calls is None:
                notices.append(Notice("template", _NO_CALLS))
        if effort == "none" and thinking is None:
            thinking = False
        if effort is not None:
            if (level := self.reasoning.nearest(effort)) is not None:
                options["reasoning_effort"] = level
            if level != effort and thinking is not False:
                instead = f"so it gets {level}" if level else "nor any other"
                notices.append(Notice("template", f"The model's template has no reasoning effort {effort}, {instead}."))
        if thinking is not None and self.can_switch_thinking:
            options["enable_thinking"] = thinking
        layouts = pictures.layouts(chat, self.vision, self.cannot_see)
        if any(one.animated for one in chat[-1].get(pictures.KEY, {}).values()):
            notices.append(Notice("template", "Of an animated picture the model sees only the first frame."))
        chat = [{k: v for k, v in message.items() if k != pictures.KEY} for message in chat[: len(chat) - continuing]]
        chat = [guard(message, self._guarded[message["role"]]) for message in chat]
        encode = partial(self._encode, guarded=True, layouts=layouts)
        stepwise = None if continuing else self._steps.recorded(chat, options, encode)
        chat, restore, folds = self._steps.folded(chat, options)
        ids, text = stepwise or ([], template.render(chat, **options))
        if not text:
            raise DraftlightError("The model's chat template made an empty prompt. Try another copy of the model.")

        thought = next((one for one in form.thoughts if text.rstrip().endswith(one.open)), None)
        decided = thinking is False or text.rstrip().endswith(form.declining)
        reply = Encoded(ids, part=Part.THOUGHT if thought else Part.OPENING, continues=False)
        reply = replace(
            reply, thoughts=(thought,) if thought else form.thoughts, may_think=bool(form.thought) and not decided
        )
        if last.get("content") or last.get("reasoning_content"):
            text, reply = self._continued(text, chat, last, options)
        elif thought and thinking is False:
            notices.append(Notice("thinking", "This model's template cannot switch thinking off."))
        stop = (*form.stop, *self._defaults.stop)
        return _Written(restore(text), True, replace(reply, notices=(*notices, *folds), stop=stop), layouts)

    @cached_property
    def _steps(self) -> StepWriter:
        return StepWriter(self.template, self.format, self.end_ids)

    def _continued(
        self, asking: str, chat: list[Message], last: Message, options: dict[str, Any]
    ) -> tuple[str, Encoded]:
        """The prompt that ends inside the last message. As in any reply, the tokens of turns are only text there."""
        thoughts, said, reasoning = self.format.thoughts, last["content"], last.get("reasoning_content")
        guarded = partial(guard, tokens=self._guarded["assistant"])
        if reasoning and not said:
            said = f"{thoughts[0].open}{'' if thoughts[0].leads else chr(10)}{reasoning}"
        if thought := next((one for one in thoughts if said.lstrip().startswith(one.open)), None):
            pieces = enumerate(any_of((thought.open, thought.close, *thought.leads)).split(said))
            text = asking
            for marker in (*self.format.declining, *(one.open for one in thoughts)):  # The message brings its own.
                text = text.rstrip().removesuffix(marker) if text.rstrip().endswith(marker) else text
            text += "".join(piece if n % 2 else guarded(piece) for n, piece in pieces)
            _, closed, said = said.partition(thought.close)
            lead = next((lead for lead in thought.leads if said.startswith(lead)), "")
            part = Part.THOUGHT if not closed else Part.ANSWER if said.strip() else Part.OPENING
            begun = said.removeprefix(lead).lstrip("\n")
            return text, Encoded([], part=part, thoughts=(thought,), continues=part is not Part.OPENING, begun=begun)
        # The template knows what stands before an answer, such as an empty thought or the answer's channel.
        written = self.template.attempt([*chat, guarded({**last, "content": _PLACE})], False, **options)
        before, found, _ = written.partition(_PLACE)
        opened = next((one for one in thoughts if asking.rstrip().endswith(one.open)), None)
        if not found or (asking.startswith(before) and not opened):
            before = asking + (opened.close if opened else "")
        return before + guarded(said), Encoded([], thoughts=thoughts, begun=said)

    @cached_property
    def _guarded(self) -> dict[str, re.Pattern[str]]:
        """By role, the tokens that are spelled out. A system prompt or a reply may hold any but those of turns."""
        control, form = self.template.control, self.format
        own = {mark for thought in form.thoughts for mark in (thought.open, thought.close)}
        ends = {token for token, n in self.template.tokens.items() if n in self.end_ids}
        roles = {self.template.tokenizer.bos_token, self.template.tokenizer.eos_token}
        turns = any_of(token for token in control - own if token in form.frame or token in ends | roles)
        return dict.fromkeys(("user", "tool"), any_of(control | ends)) | dict.fromkeys(("system", "assistant"), turns)


def _described(tool: Tool) -> dict[str, Any]:
    """`strict` is a word to the engine, not to the model."""
    inner = tool.get("function")
    function = {"function": {k: v for k, v in inner.items() if k != "strict"}} if isinstance(inner, dict) else {}
    return {**tool, **function}


def _characters(messages: Sequence[Message]) -> int:
    return sum(len(message["content"]) for message in messages)


def _refuse_huge(characters: int, context: int) -> None:
    if characters > context * _LONGEST_TOKEN:
        raise _too_long(f"{characters:,} characters", context)


def _fitting(encoded: Encoded | None, context: int) -> Encoded:
    if encoded is None:
        raise _too_long(f"more than {context:,} tokens", context)
    if len(encoded.ids) >= context:
        raise _too_long(f"{len(encoded.ids):,} tokens", context)
    return encoded


def _too_long(size: str, context: int) -> PromptTooLongError:
    return PromptTooLongError(
        f"The prompt has {size}, which leaves no room for a reply in a context of {context:,} tokens. "
        "Shorten it, or load the model with a larger context."
    )
