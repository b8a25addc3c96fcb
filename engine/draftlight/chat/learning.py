"""Learns a chat format by having the template write small chats, and seeing what it puts around their words."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from draftlight.chat.calls.arguments import read_members, read_value
from draftlight.chat.calls.format import COMMON, HARMONY, ID, INDEX, NAME, PYTHON_TAG, CallFormat, Json, Tags
from draftlight.chat.calls.reader import CallReader
from draftlight.chat.format import GEMMA_THOUGHT, HARMONY_THOUGHT, ChatFormat, Thought
from draftlight.chat.markup import TAG, any_of, shared_end, shared_start, units
from draftlight.chat.template import Message, RunawayError, Template
from draftlight.trace.events import ToolCall

# Words that no template holds.
_QUESTION, _ANSWER, _NEXT, _REASON, _FUNCTION = "zqask", "zqsay", "zqnext", "zqwhy", "zqfunction"
_IDS = ("zqcall00a", "zqcall00b")  # Mistral insists on nine characters.
_TEXTS, _NUMBER = {"zqa": "zqone", "zqb": "zqtwo"}, {"zqc": 7771}
_HARD = {"zqa": "two\nlines", "zqb": "12", "zqc": -3, "zqd": True, "zqe": {"list": ["x", 1.5]}}
_TYPES = dict(zip(_HARD, ("string", "string", "integer", "boolean", "object"), strict=True))
_PARAMETERS = {"type": "object", "properties": {k: {"type": v, "description": "."} for k, v in _TYPES.items()}}
_TOOLS = [{"type": "function", "function": {"name": _FUNCTION, "description": ".", "parameters": _PARAMETERS}}]
_SAID = {"role": "assistant", "content": _ANSWER, "reasoning_content": ""}
_ASKED_AGAIN = {"role": "user", "content": _NEXT}
_END_OF_THOUGHT = re.compile(r"([<\[◁]\|?)(/|END_)((?:\w+[:|])?(?:think|thought)[\w:|]*[>\]▷])", re.IGNORECASE)


def learn(template: Template, end_tokens: frozenset[str] = frozenset()) -> ChatFormat:
    """`end_tokens` are those that the model's files name."""
    try:
        return _Lesson(template, end_tokens).format()
    except RunawayError:  # Every chat will say so.
        return ChatFormat()


class _Lesson:
    def __init__(self, template: Template, end_tokens: frozenset[str]) -> None:
        self._template = template
        self._token = any_of(template.tokens)
        self._history = self._after_question(_SAID, _ASKED_AGAIN)
        self._thought = self._known_thought() or self._written_thought() or self._paired_tags()
        self._ends, self._stop = self._turn_end()
        self._named_ends = {token for token in end_tokens if not self._in_thought_markup(token)}

    def format(self) -> ChatFormat:
        calls = self._call_format()
        frame = self._template.attempt([{"role": "system", "content": "."}, _ASKED_AGAIN], False, enable_thinking=False)
        return ChatFormat(
            thought=self._thought,
            calls=calls,
            ends=frozenset(self._ends),
            stop=self._stop,
            words_after_results=calls is not None and self._words_follow_results(),
            spaced=not self._template.stand_in and self._history.startswith(f"{self._after_question()} {_ANSWER}"),
            frame=frame + self._template.attempt([_ASKED_AGAIN, _SAID, _ASKED_AGAIN], False, enable_thinking=False),
        )

    def _after_question(self, *messages: Message, **options: Any) -> str:
        """What follows a user's first message. With no more messages, that is the start of the model's turn."""
        chat = [{"role": "user", "content": _QUESTION}, *messages]
        return self._template.attempt(chat, not messages, **{"enable_thinking": True} | options).partition(_QUESTION)[2]

    def _words_follow_results(self) -> bool:
        result = {"role": "tool", "content": _NEXT, "tool_call_id": _IDS[0], "name": _FUNCTION}
        before, _, after = self._after_question(
            _calling(_TEXTS) | {"content": _ANSWER}, result, tools=_TOOLS
        ).partition(_NEXT)
        return _ANSWER in after and _ANSWER not in before

    def _has(self, markup: str) -> bool:
        return all(tag in self._template.tokens or tag in self._template.source for tag in TAG.findall(markup))

    def _known_thought(self) -> Thought | None:
        """As the tokenizer declares it for transformers' `parse_response`, or one that its template does not show."""
        match getattr(self._template.tokenizer, "response_template", None):
            case {"fields": dict(fields)} if not self._has(HARMONY_THOUGHT.open):
                match next((fields[key] for key in ("reasoning_content", "thinking", "reasoning") if key in fields), 0):
                    case {"open": str(start), "close": str(end)} if start.strip() and end.strip():
                        return Thought(start.strip(), end.strip())
        return next((known for known in (GEMMA_THOUGHT, HARMONY_THOUGHT) if self._has(known.open + known.close)), None)

    def _written_thought(self) -> Thought | None:
        thinking = {"reasoning_content": _REASON, "reasoning": _REASON}
        before, _, rest = self._after_question(_SAID | thinking).partition(_REASON)
        between, answered, _ = rest.partition(_ANSWER)
        if not (answered and (end := between.strip())):
            return None
        plain, asked = self._history.partition(_ANSWER)[0], self._after_question()
        header = shared_start(before, plain, asked)
        start, lead = before[len(header) :].strip(), plain[len(header) :].strip()
        if not start:  # Every turn opens a thought, if only an empty one.
            tag = end.replace("/", "", 1)
            start = tag if before.rstrip().endswith(tag) else "".join(units(asked.strip().rpartition("\n")[2])[-6:])
            lead = ""
        if not end.endswith(lead) or lead in ("", end):
            # What a call does not share with an answer belongs to the answer, not to the thought.
            calling = self._after_question(_calling(_TEXTS) | thinking, tools=_TOOLS)
            lead = end.removeprefix(shared_start(end, calling.partition(_REASON)[2].strip()) or end).strip()
        return Thought(start, end.removesuffix(lead).strip(), (lead,) if lead else ())

    def _paired_tags(self) -> Thought | None:
        """Such as `[THINK]` and `[/THINK]`, among the template's words or else the tokens."""
        text = f"{self._template.source} {' '.join(self._template.tokens)}"
        ends = _END_OF_THOUGHT.finditer(text)
        pairs = (Thought(f"{end[1]}{'START_' * (end[2] != '/')}{end[3]}", end[0]) for end in ends)
        return next((pair for pair in pairs if pair.open in text), None)

    def _in_thought_markup(self, token: str) -> bool:
        return self._thought is not None and token in self._thought.markup

    def _turn_end(self) -> tuple[set[str], tuple[str, ...]]:
        """The first token after an answer, and any words before it. Some formats end at the next turn's start."""
        last = self._after_question(_SAID).partition(_ANSWER)[2]
        between = self._history.partition(_ANSWER)[2].partition(_NEXT)[0]
        tail = last if last.strip() else between
        token = next((one for one in self._token.finditer(tail) if not self._in_thought_markup(one[0])), None)
        words = re.match(r"\s*?(\n?[^\n]*\S)", tail[: token.start() if token else None])
        stop = (
            (words[1],) if words and any(map(str.isalpha, words[1])) and not self._in_thought_markup(words[1]) else ()
        )
        return {token[0]} if token else set(), stop

    def _call_format(self) -> CallFormat | None:
        described = self._template.attempt([_ASKED_AGAIN], tools=_TOOLS)
        if _FUNCTION not in described:
            return None
        if self._thought is HARMONY_THOUGHT:
            self._ends |= {"<|call|>"} & self._template.tokens.keys()
            return HARMONY
        if "zqone" not in self._calls(_TEXTS):  # The template leaves it to the caller to write past calls.
            self._end_after(self._calls(_TEXTS))
            return _named_format(described) or _named_format(
                f"{self._template.source} {' '.join(self._template.tokens)}"
            )
        with suppress(ValueError):
            self._end_after(self._calls(_TEXTS))
            form = self._written_format()
            if any(token in form.markup for token in self._ends):
                return None
            reader = CallReader(_TOOLS, form)
            if [*reader.push(self._calls(_HARD)), *reader.finish()] == [ToolCall(_FUNCTION, _HARD)]:
                return (
                    replace(form, flag=PYTHON_TAG) if PYTHON_TAG in self._template.tokens and not form.marked else form
                )
        return None

    def _calls(self, *arguments: Json) -> str:
        """What the model writes to make these calls: without the turn's start, an empty thought, or the turn's end."""
        text = self._after_question(_calling(*arguments), tools=_TOOLS)
        text = text.removeprefix(shared_start(text, self._after_question(tools=_TOOLS)))
        if (thought := self._thought) and 0 <= text.find(thought.close) < text.find(_FUNCTION):
            text = text.partition(thought.close)[2]
        start = max(text.rfind(_FUNCTION), 0)
        end = any_of([*self._ends, *self._named_ends, *self._stop]).search(text, start)
        return text[: end.start() if end else None].lstrip("\n").rstrip()

    def _end_after(self, calls: str) -> None:
        """A turn with calls may end in a token of its own, such as Gemma 4's `<|tool_response>`."""
        whole = self._after_question(_calling(_TEXTS), tools=_TOOLS).rstrip()
        closes_turns = self._after_question(_SAID).partition(_ANSWER)[2].strip()
        last = self._token.findall(calls)[-1:]
        once = last and self._calls(_TEXTS, _TEXTS).count(last[0]) < 2
        if closes_turns and once and whole.endswith(calls) and calls.endswith(last[0]):
            self._ends.add(last[0])

    def _written_format(self) -> CallFormat:
        one, two = (_slotted(self._calls(*[_TEXTS] * count)) for count in (1, 2))
        form = CallFormat(head="")
        start, end = one.index("zqa"), one.index("zqtwo") + len("zqtwo")
        if span := _object_span(one, start):
            start, end = span
        elif one[:start].endswith("(") and (members := read_members(one, start, ")"))[0] == _TEXTS:
            form, end = replace(form, keywords=True), members[1]
        else:
            tags = self._tags(one)
            form, start, end = replace(form, tags=tags), start - len(tags.before), end + len(tags.after)
        first, arguments, last = one[:start], one[start:end], one[end:]
        between, again, _ = two.partition(arguments)[2].partition(arguments)
        if NAME not in first:
            raise ValueError("The name follows the arguments")
        if not again or NAME not in (head := shared_end(first, between)):
            return replace(form, head=first, tail=last, separator=None)
        tail = shared_start(between := between.removesuffix(head), last)
        rest = {"opening": first.removesuffix(head), "separator": between[len(tail) :], "closing": last[len(tail) :]}
        return CallFormat(head=head, tail=tail, tags=form.tags, keywords=form.keywords, **rest)

    def _tags(self, call: str) -> Tags:
        head, text, between, _, tail = re.split("zqa|zqone|zqb|zqtwo", call)
        other = re.split("zqc|7771", _slotted(self._calls(_NUMBER)))[1:2]
        before = shared_end(head, between)
        after = shared_start(between := between.removesuffix(before), tail)
        if not (other and before.strip() and after.strip()):
            raise ValueError("No tags")
        return Tags(before, text, other[0], after, between[len(after) :])


def _calling(*arguments: Json) -> dict[str, Any]:
    calls = [
        {"id": call_id, "type": "function", "function": {"name": _FUNCTION, "arguments": values}}
        for call_id, values in zip(_IDS, arguments, strict=False)
    ]
    return _SAID | {"content": "", "tool_calls": calls}


def _slotted(calls: str) -> str:
    return re.sub(r"(?<=[\":])[012]\b", INDEX, re.sub("|".join(_IDS), ID, calls.replace(_FUNCTION, NAME)))


def _object_span(call: str, inside: int) -> tuple[int, int] | None:
    with suppress(ValueError):
        value, end = read_value(call, start := call.rindex("{", 0, inside))
        if value == _TEXTS:
            return start, end
    return None


def _named_format(text: str) -> CallFormat | None:
    named = [form for form in COMMON if form.marked and form is not HARMONY and form.trigger in text]
    return next((form for form in named if form.tags and form.tags.before.strip() in text), named[0] if named else None)
