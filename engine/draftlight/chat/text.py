"""Turns a reply's tokens into text: whole characters, thought apart from answer, and nothing of a stop string."""

import codecs
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from draftlight.chat.calls.reader import CallReader
from draftlight.chat.format import GEMMA_THOUGHT, THINK, Thought
from draftlight.chat.markup import any_of, possible_start
from draftlight.chat.vocabulary import Vocabulary
from draftlight.trace.events import Span, ToolCall

_SIGNS = range(0xD800, 0xE000)
"""Surrogates, which no decoded text holds."""


class Part(Enum):
    OPENING = auto()
    """It is not yet known whether a thought or an answer follows."""
    THOUGHT = auto()
    ANSWER = auto()


class ReplyText:
    """A control token that a marker or a stop string names is held as one sign, so that only its whole name matches."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        stop: Sequence[str] = (),
        part: Part = Part.ANSWER,
        *,
        thoughts: Sequence[Thought] = (THINK,),
        continues: bool = False,
        spaced: bool = False,
        calls: CallReader | None = None,
        one_call: CallReader | None = None,
    ) -> None:
        """`continues` is for a reply that goes on in a text, where a first space matters. `spaced` is the format's.

        `calls` knows how the reply's tools are called, and then control tokens are shown. With `one_call`, the reply
        stops once that reader has found a call.
        """
        self.part = part
        self.stopped = False
        self.stop: str | None = None
        """The stop string that was found."""
        self._vocabulary, self._calls, self._one_call = vocabulary, calls, one_call
        self._show_control = show_control = calls is not None
        named = " ".join((*stop, *(thought.markup for thought in thoughts)))
        tokens = (token for token, name in vocabulary.control.items() if name in named)
        self._signs = {token: chr(sign) for token, sign in zip(tokens, _SIGNS, strict=False)}
        self._names = {sign: vocabulary.control[token] for token, sign in self._signs.items()}
        self._thought = thoughts[0]
        self._openers = {
            form: (thought, mark)
            for thought in thoughts
            for form, mark in self._forms((thought.open, *thought.leads)).items()
        }
        self._closers = {thought: self._forms([thought.close]) for thought in thoughts}
        # Only as its token: an answer may well spell the marker out.
        late = self._forms([GEMMA_THOUGHT.open] if GEMMA_THOUGHT in thoughts else [])
        self._late_openers = {form: mark for form, mark in late.items() if form != mark}
        self._labels = {
            sign: name * (show_control and name not in GEMMA_THOUGHT.markup) for sign, name in self._names.items()
        }
        """What shows of a sign that is part of no mark."""
        self._answered = continues and part is Part.ANSWER
        self._stops = self._forms(stop)
        self._call_marks = self._forms(calls.markers if calls else ())
        self._left_open = False
        """A call has ended the thought, whose own end may yet come."""
        # A thought may hold any words, but not the markup that a stop string names, unless that is part of its end.
        closes, names = [thought.close for thought in thoughts], self._names.values()
        self._markup_stops = self._forms(
            text
            for text in stop
            if any(close in text for close in closes)
            or (any(name in text for name in names) and not any(text in close for close in closes))
        )
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Span] = []
        self._shown = self._withdrawn = 0
        self._drop_space = (spaced or vocabulary.drops_first_space) and not continues
        self._drop_newlines = part is Part.THOUGHT and not continues

    @property
    def only_thought(self) -> bool:
        """It is in a thought that no answer came before."""
        return self.part is Part.THOUGHT and not (self._thought is GEMMA_THOUGHT and self._answered)

    def push(self, token_id: int, position: int) -> list[Span]:
        """The text that this token releases."""
        if token_id in self._signs or (token_id in self._vocabulary.control and not self._show_control):
            text = self._signs.get(token_id, "")
        elif (text := self._decoder.decode(self._vocabulary.piece(token_id))) and self._drop_space:
            text, self._drop_space = text.removeprefix(" "), False
        if not text:
            return []
        if self.part is Part.ANSWER and not (self._marks() or self._held or self._drop_newlines or text in self._names):
            spans = [Span(text, position)]
        else:
            self._held.append(Span(text, position))
            spans = self._release()
        self._answered = self._answered or any(span.text.strip() and not span.thought for span in spans)
        if self._one_call and (answer := "".join(span.text for span in spans if not span.thought)):
            self.stopped |= any(isinstance(piece, ToolCall) for piece in self._one_call.push(answer))
        return spans

    def flush(self, ended: bool = False) -> list[Span]:
        """The text that was held back, at the end of the reply. The start of a character or of markup is dropped.

        `ended` says that the model itself ended the reply.
        """
        spans = self._release(ended) if ended and self.part is Part.THOUGHT else []
        return spans + self._take(self._showable())

    def resume(self, tokens: Sequence[int], shown: int | None = None) -> str:
        """Go on from a stopped reply. What that flushed is held again, since it may yet become a mark.

        `shown` counts the characters that it gave out. None is for a reply that was flushed. Returns the answer
        without what is held.
        """
        spans = [span for position, token in enumerate(tokens) for span in self.push(token, position)]
        released = sum(len(span.text) for span in spans)
        self._shown = self._showable() if shown is None else min(max(shown - released, 0), self._showable())
        if self._calls:  # What is held may move from the thought to the answer, so all of it comes again.
            self._withdrawn, self._shown = self._shown, 0
        return "".join(span.text for span in spans if not span.thought)

    def withdraw(self) -> int:
        """How many characters that the stopped reply showed have become part of a mark since the last call."""
        withdrawn, self._withdrawn = self._withdrawn, 0
        return withdrawn

    def _forms(self, marks: Iterable[str]) -> dict[str, str]:
        """Each mark, by the texts that stand for it: spelled out, and with signs."""
        signs = {name: sign for sign, name in self._names.items()}
        names = any_of(signs)
        return {form: mark for mark in marks for form in (mark, names.sub(lambda name: signs[name[0]], mark))}

    def _marks(self) -> dict[str, str]:
        closers = self._closers[self._thought]
        if self.part is Part.THOUGHT:
            return closers | self._markup_stops | self._call_marks
        return closers | self._stops if self._thought.leads or self._left_open else self._late_openers | self._stops

    def _release(self, ended: bool = False) -> list[Span]:
        text = self._text()
        if self.part is Part.OPENING:
            start = text.lstrip()
            if not any(stop in text and (stop in self._openers or not self._opens(start)) for stop in self._stops):
                for form, (thought, mark) in self._openers.items():
                    if start.startswith(form):
                        self._thought = thought
                        part = Part.THOUGHT if mark == thought.open else Part.ANSWER
                        return self._enter(part, text.index(form) + len(form))
                if self._opens(start):
                    return []
            self.part = Part.ANSWER
        if self._drop_newlines:  # Those after a tag only set it apart.
            self._drop(len(text) - len(text.lstrip("\n")))
            text = self._text()
            self._drop_newlines = not text
        marks = self._marks()
        found = min(((at, mark) for mark in marks if (at := text.find(mark)) >= 0), default=None)
        if found is None:
            return self._take(possible_start(text, marks))
        spans, mark = self._take(found[0]), found[1]
        if self.part is Part.THOUGHT and mark in self._call_marks and mark not in self._stops:
            return spans + self._at_call_in_thought(ended)
        if mark in self._stops:
            self._drop(len(text) - found[0])
            self.stopped, self.stop = True, marks[mark]
            return spans
        if mark in self._late_openers:
            self._thought = GEMMA_THOUGHT
            return spans + self._enter(Part.THOUGHT, len(mark))
        return spans + self._enter(Part.OPENING if self._thought.leads else Part.ANSWER, len(mark))

    def _at_call_in_thought(self, ended: bool) -> list[Span]:
        """A model may call without ending its thought. It may also only muse on a call, so the text waits."""
        assert self._calls
        text = self._text()
        ended |= any(stop in text for stop in self._markup_stops if stop not in self._closers[self._thought])
        text, close = text.translate(str.maketrans(self._names)), self._thought.close
        real = False
        if self._calls.may_begin(text):
            if not (ended or close in text):
                return []
            end = self._calls.calls_end(text)
            between, closed, after = (part.strip() for part in text[end:].partition(close))
            real = end > 0 and not (closed and between)
            if real and closed:  # It was a rehearsal if the answer opens with a call.
                if not ended and any(marker.startswith(after) for marker in self._calls.markers):
                    return []
                real = not after.startswith(tuple(self._calls.markers))
        if not real:
            return self._take(1) + self._release(ended)
        self.part, self._left_open = Part.ANSWER, True
        return self._release()

    def _opens(self, start: str) -> bool:
        """Whether this text is, or could become, the marker of a thought or an answer."""
        return any(form.startswith(start) or start.startswith(form) for form in self._openers)

    def _enter(self, part: Part, marker_end: int) -> list[Span]:
        self._drop(marker_end)
        goes_on = part is Part.ANSWER and self._thought is GEMMA_THOUGHT and self._answered
        self.part, self._drop_newlines, self._left_open = part, not goes_on, False
        return self._release()

    def _text(self) -> str:
        return "".join(span.text for span in self._held)

    def _showable(self) -> int:
        text = self._text()
        return next((at for at, character in enumerate(text) if character in self._names), len(text))

    def _drop(self, characters: int) -> None:
        self._withdrawn += min(self._shown, characters)
        self._take(characters)

    def _take(self, characters: int) -> list[Span]:
        taken = []
        while characters > 0:
            span = self._held.pop(0)
            text, rest = span.text[:characters], span.text[characters:]
            if rest:
                self._held.insert(0, Span(rest, span.position))
            if new := self._labels.get(text, text[self._shown :]):
                taken.append(Span(new, span.position, self.part is Part.THOUGHT))
            characters, self._shown = characters - len(text), max(self._shown - len(text), 0)
        return taken
