"""Turns a reply's tokens into text: whole characters, thought apart from answer, and nothing of a stop string."""

import codecs
from collections.abc import Sequence
from enum import Enum, auto

from draftlight.chat.vocabulary import THINK_CLOSE, THINK_OPEN, Vocabulary
from draftlight.trace.events import Span


class Part(Enum):
    OPENING = auto()
    """It is not yet known whether the reply begins with a thought."""
    THOUGHT = auto()
    ANSWER = auto()


class ReplyText:
    def __init__(
        self,
        vocabulary: Vocabulary,
        stop: Sequence[str] = (),
        part: Part = Part.ANSWER,
        *,
        continues: bool = False,
        show_control: bool = False,
    ) -> None:
        """`continues` is for a reply that goes on from raw text, where a first space matters."""
        self.part = part
        self.stopped = False
        self._vocabulary = vocabulary
        self._stop = stop
        self._hidden = frozenset() if show_control else vocabulary.control
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Span] = []
        self._drop_space = vocabulary.drops_first_space and not continues
        self._drop_newlines = part is Part.THOUGHT

    def push(self, token_id: int, position: int) -> list[Span]:
        """The text that this token releases."""
        text = "" if token_id in self._hidden else self._decoder.decode(self._vocabulary.piece(token_id))
        if not text:
            return []
        if self._drop_space:
            text, self._drop_space = text.removeprefix(" "), False
        if text and self.part is Part.ANSWER and not (self._stop or self._held or self._drop_newlines):
            return [Span(text, position)]
        self._held.append(Span(text, position))
        return self._release()

    def flush(self) -> list[Span]:
        """The text that was held back, at the end of the reply. The start of a character is dropped."""
        return self._take(len(self._text()))

    def _release(self) -> list[Span]:
        text = self._text()
        if self.part is Part.OPENING:
            start = text.lstrip()
            if start.startswith(THINK_OPEN):
                return self._enter(Part.THOUGHT, text.index(THINK_OPEN) + len(THINK_OPEN))
            if THINK_OPEN.startswith(start) and not any(stop in text for stop in self._stop):
                return []
            self.part = Part.ANSWER
        if self._drop_newlines:  # Those after a tag only set it apart.
            self._take(len(text) - len(text.lstrip("\n")))
            text = self._text()
            self._drop_newlines = not text
        marks = [THINK_CLOSE] if self.part is Part.THOUGHT else self._stop
        found = min((at for mark in marks if (at := text.find(mark)) >= 0), default=None)
        if found is None:
            return self._take(min((_possible_start(text, mark) for mark in marks), default=len(text)))
        spans = self._take(found)
        if self.part is Part.THOUGHT:
            return spans + self._enter(Part.ANSWER, len(THINK_CLOSE))
        self.stopped, self._held = True, []
        return spans

    def _enter(self, part: Part, tag_end: int) -> list[Span]:
        self._take(tag_end)
        self.part, self._drop_newlines = part, True
        return self._release()

    def _text(self) -> str:
        return "".join(span.text for span in self._held)

    def _take(self, characters: int) -> list[Span]:
        taken = []
        while characters > 0:
            span = self._held.pop(0)
            if len(span.text) > characters:
                self._held.insert(0, Span(span.text[characters:], span.position))
            if span.text:
                taken.append(Span(span.text[:characters], span.position, self.part is Part.THOUGHT))
            characters -= len(span.text)
        return taken


def _possible_start(text: str, mark: str) -> int:
    """Where the end of `text` could be the start of `mark`; the length of `text` if nowhere."""
    starts = range(max(0, len(text) - len(mark) + 1), len(text))
    return next((start for start in starts if mark.startswith(text[start:])), len(text))
