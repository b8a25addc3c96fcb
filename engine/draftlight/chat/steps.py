"""Writes the steps of a turn with tool calls so that each goes on from what the model really wrote."""

import hashlib
import re
import secrets
from collections.abc import Callable
from typing import Any

from draftlight.chat.calls.format import NAME, CallFormat
from draftlight.chat.folding import Chat, fold, joined
from draftlight.chat.format import ChatFormat
from draftlight.chat.markup import any_of
from draftlight.chat.template import Message, Template
from draftlight.trace.events import Notice

_CALL, _RESULT, _WORDS = (f"zq{secrets.token_hex(8)}qz" for _ in range(3))
"""Marks that no text holds."""


class StepWriter:
    """Any thread may use it. `options` are the template's variables."""

    def __init__(self, template: Template, form: ChatFormat, end_ids: frozenset[int]) -> None:
        self._template, self._form, self._end_ids = template, form, end_ids
        self._ends = [token for token, n in template.tokens.items() if n in end_ids]
        self._last: dict[bytes, str] = {}
        """`_after_step` of the latest prompt, by a hash of the chat up to there. A turn asks for each many times."""

    def folded(self, chat: Chat, options: dict[str, Any]) -> tuple[Chat, Callable[[str], str], list[Notice]]:
        """The chat as the template can take it, and what is then to be done to its text."""
        calls = self._form.calls
        chat, restore = _words_before_calls(chat, calls) if calls and self._form.words_after_results else (chat, str)
        chat, notices = fold(chat, lambda folded: self._template.attempt(folded, **options), calls)
        return chat, restore, notices

    def recorded(
        self, chat: Chat, options: dict[str, Any], encode: Callable[[str], list[int]]
    ) -> tuple[list[int], str] | None:
        """The ids as far as the last step's end, and the text after them. None unless the steps have `token_ids`.

        A template would write a step anew, with other spacing or without its thought, and the cache would end there.
        """
        if not (steps := _recorded_steps(chat)) or not (text := self._render(chat[: steps[0]], options)):
            return None
        ids, known = list[int](), dict[bytes, str]()
        so_far = hashlib.sha256(ascii([options, chat[: steps[0]]]).encode())
        for step, end in zip(steps, [*steps[1:], len(chat)], strict=True):
            written = chat[step]["token_ids"]
            ids += [*encode(text), *written[: len(written) - (written[-1] in self._end_ids)]]
            so_far.update(ascii(chat[step:end]).encode())
            if (after := self._last.get(so_far.digest()) or self._after_step(chat[:end], step, options)) is None:
                return None
            text = known[so_far.digest()] = after
        self._last = known
        return ids, text

    def _after_step(self, chat: Chat, step: int, options: dict[str, Any]) -> str | None:
        """What the template writes from the token that ends a step, through its results, to the start of the next.

        An end that is text is among the model's own tokens, and is left out. None if the step has no end, or if the
        template puts a result between its calls.
        """
        *calls, last = chat[step]["tool_calls"]
        calls.append({**last, "function": {**last["function"], "arguments": {"a": _CALL}}})
        result = {**chat[step + 1], "content": _RESULT + chat[step + 1]["content"]}
        marked = [*chat[:step], {**chat[step], "content": "", "tool_calls": calls}, result, *chat[step + 2 :]]
        _, found, rest = self._render(marked, options).rpartition(_CALL)
        end = any_of([*self._ends, *self._form.stop]).search(rest, 0, max(rest.find(_RESULT), 0))
        if not (found and end):
            return None
        return rest[end.start() if end[0] in self._ends else end.end() :].replace(_RESULT, "")

    def _render(self, chat: Chat, options: dict[str, Any]) -> str:
        folded, restore, _ = self.folded(chat, options)
        return restore(self._template.attempt(folded, **options))


def _recorded_steps(chat: Chat) -> list[int]:
    """The places of the steps at the chat's end that have their `token_ids`, and are followed by their results."""
    steps: list[int] = []
    for place in reversed(range(1, len(chat))):
        if chat[place]["role"] == "tool":
            continue
        answered = place + 1 < (steps[0] if steps else len(chat))
        if not (answered and chat[place].get("tool_calls") and chat[place].get("token_ids")):
            break
        steps.insert(0, place)
    return steps


def _words_before_calls(chat: Chat, form: CallFormat) -> tuple[Chat, Callable[[str], str]]:
    """For a template that writes a step's words after its results, and then ends the turn that the model is still in.

    Gives the chat without those words, and a function that puts them into its text where the model wrote them.
    """
    chat, words = joined(chat, "assistant"), list[str]()
    goes_on, answered = True, False
    for place in reversed(range(len(chat))):
        message = chat[place]
        if message["role"] == "tool":
            answered = True
            continue
        if goes_on and answered and message.get("tool_calls") and message["content"]:
            chat[place] = _marked(message, f"{_WORDS}{len(words)}_")
            words.append(message["content"].strip())
        goes_on, answered = message["role"] == "assistant", False
    mark = re.compile(rf"({re.escape((form.opening + form.head).partition(NAME)[0])})?{_WORDS}(\d+)_")
    return chat, lambda text: mark.sub(lambda found: words[int(found[2])] + found[1] if found[1] else "", text)


def _marked(message: Message, mark: str) -> Message:
    first, *others = message["tool_calls"]
    first = {**first, "function": {**first["function"], "name": f"{mark}{first['function'].get('name')}"}}
    return {**message, "content": "", "tool_calls": [first, *others]}
