"""Turns messages into token ids through the model's chat template, and fits a long chat to the context."""

import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from draftlight.chat import template_trial
from draftlight.chat.text import Part
from draftlight.chat.vocabulary import THINK_OPEN
from draftlight.system.errors import DraftlightError, PromptTooLongError
from draftlight.trace.events import Notice

Message = Mapping[str, Any]
Prompt = str | Sequence[Message]
Tool = Mapping[str, Any]

ROLES = ("system", "user", "assistant", "tool")
_LONGEST_TOKEN = 64  # characters; a text beyond this times the context is refused without being encoded
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)
_TRANSCRIPT = "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:"
_PROBE = "zq7 probe 7qz"


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    notices: tuple[Notice, ...] = ()
    part: Part = Part.ANSWER
    """What the reply begins with."""
    stop: tuple[str, ...] = ()
    """Ends the reply of a model that knows no end of turn."""


class Prompter:
    """Any thread may use it."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._lock = threading.Lock()  # A tokenizer changes its own options for each call.
        self._fallback: str | None = None
        template_trial.start()
        self.notices: tuple[Notice, ...] = ()
        templates = tokenizer.chat_template
        source = " ".join(templates.values()) if isinstance(templates, dict) else templates or ""
        self.can_switch_thinking = "enable_thinking" in source
        self.has_tools = "tools" in source
        if not source:
            chatml = "<|im_start|>" in {token.content for token in tokenizer.added_tokens_decoder.values()}
            self._fallback = _CHATML if chatml else _TRANSCRIPT
            name = "ChatML" if chatml else 'a plain "User: … Assistant: …" transcript'
            self.notices = (Notice("template", f"The model has no chat template, so chats are written as {name}."),)

    def encode(self, prompt: Prompt, thinking: bool | None = None, tools: Sequence[Tool] = ()) -> Encoded:
        if isinstance(prompt, str):
            _check_text(prompt)
            return Encoded(self._with_start(self.encode_text(prompt)))
        return self._encode_chat(_checked(prompt), thinking, tools)

    def encode_text(self, text: str) -> list[int]:
        with self._lock:
            return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def fit(
        self,
        prompt: Prompt,
        context: int,
        reserve: int,
        thinking: bool | None = None,
        tools: Sequence[Tool] = (),
        trim: bool = True,
    ) -> Encoded:
        """Encode, dropping old turns until `reserve` tokens are left for the reply, or only the last turn is."""
        if isinstance(prompt, str):
            _refuse_huge(len(prompt), context)
            return _fitting(self.encode(prompt), context)
        messages = _checked(prompt)
        head = list(itertools.takewhile(lambda message: message["role"] == "system", messages))
        starts = [n for n, message in enumerate(messages) if message["role"] == "user" and n > len(head)]
        cuts = [len(head), *starts] if trim else [len(head)]
        _refuse_huge(_characters(head + messages[cuts[-1] :]), context)
        if _characters(messages) <= context * _LONGEST_TOKEN:
            whole = self._encode_chat(messages, thinking, tools)
            if len(whole.ids) + reserve <= context or len(cuts) == 1:
                return _fitting(whole, context)
        sizes = [len(self.encode_text(message["content"][: context * _LONGEST_TOKEN])) + 1 for message in messages]
        before = [0, *itertools.accumulate(sizes)]
        # Cutting in steps of a quarter context keeps the prompt's start, and so its cache, for several turns.
        step = max(context // 4, 1)
        coarse = [cut for last, cut in itertools.pairwise(cuts) if before[cut] // step > before[last] // step]
        for cut in [*(cut for cut in coarse if before[-1] - before[cut] + reserve <= context), cuts[-1]]:
            encoded = self._encode_chat(head + messages[cut:], thinking, tools)
            if len(encoded.ids) + reserve <= context:
                break
        dropped = cut - len(head)
        which = "The oldest message is" if dropped == 1 else f"The {dropped} oldest messages are"
        notice = Notice("history", f"{which} left out, to fit the context of {context:,} tokens.")
        return _fitting(Encoded(encoded.ids, (*encoded.notices, notice), encoded.part, encoded.stop), context)

    def _encode_chat(self, messages: list[Message], thinking: bool | None, tools: Sequence[Tool]) -> Encoded:
        notices = list(self.notices)
        options: dict[str, Any] = {"date_string": time.strftime("%d %b %Y")}  # Llama 3.1 would say a day in 2024.
        if tools:
            options["tools"] = [dict(tool) for tool in tools]
        if thinking is not None and self.can_switch_thinking:
            options["enable_thinking"] = thinking
        if any(message["role"] == "system" for message in messages) and not self._takes_system:
            messages = _joined([{**m, "role": "user"} if m["role"] == "system" else m for m in messages])
            notices.append(Notice("template", "The model takes no system prompt, so it opens the first message."))
        try:
            ids = self._apply(messages, options)
        except DraftlightError:
            # Many templates insist that roles alternate, which they do not after a failed reply.
            if (joined := _joined(messages)) == messages:
                raise
            ids = self._apply(joined, options)
        with self._lock:
            thinks = self._tokenizer.decode(ids[-12:], clean_up_tokenization_spaces=False).rstrip().endswith(THINK_OPEN)
        if thinks and thinking is False:
            notices.append(Notice("thinking", "This model's template cannot switch thinking off."))
        return Encoded(
            self._with_start(ids),
            tuple(notices),
            Part.THOUGHT if thinks else Part.OPENING,
            {_TRANSCRIPT: ("\nUser:",), _CHATML: ("<|im_end|>",)}.get(self._fallback or "", ()),
        )

    def _apply(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        try:
            self._try(messages, {**options, "add_generation_prompt": True})
            with self._lock:
                ids = self._tokenizer.apply_chat_template(
                    list(messages),
                    chat_template=self._fallback,
                    add_generation_prompt=True,
                    sanitize_control_tokens=True,
                    return_dict=False,
                    tokenizer_kwargs={"verbose": False},
                    **options,
                )
        except Exception as error:  # A template is a program: it can raise anything.
            raise DraftlightError(f"The model's chat template refused this chat: {error}") from error
        if not ids:
            raise DraftlightError("The model's chat template made an empty prompt. Try another copy of the model.")
        return list(ids)

    def _try(self, messages: Sequence[Message], options: Mapping[str, Any]) -> None:
        variables = {"tools": None, "documents": None, **self._tokenizer.special_tokens_map, **options}
        template = self._tokenizer.get_chat_template(self._fallback, variables["tools"])
        template_trial.try_template(template, variables | {"messages": messages})

    @cached_property
    def _takes_system(self) -> bool:
        """Some templates refuse a system message, and some leave it out in silence."""
        chat = [{"role": "system", "content": _PROBE}, {"role": "user", "content": "."}]
        try:
            self._try(chat, {"add_generation_prompt": False})
            with self._lock:
                return _PROBE in self._tokenizer.apply_chat_template(chat, chat_template=self._fallback, tokenize=False)
        except Exception:
            return False

    def _with_start(self, ids: list[int]) -> list[int]:
        """With exactly one start token if the tokenizer would add one, whatever the template wrote."""
        start = self._tokenizer.bos_token_id
        with self._lock:
            wanted = self._tokenizer.encode("a")[:1] == [start]
        if start is not None and (wanted or not ids):
            return [start, *itertools.dropwhile(lambda token: token == start, ids)]
        if not ids:
            raise DraftlightError("The prompt is empty. Give some text.")
        return ids


def _checked(prompt: object) -> list[Message]:
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes) or not prompt:
        raise DraftlightError("A prompt is a string, or a list of one or more messages with a role and a content.")
    messages: list[Message] = []
    for number, message in enumerate(prompt, 1):
        if not isinstance(message, Mapping) or message.get("role") not in ROLES:
            raise DraftlightError(f"Message {number} needs a role: {', '.join(ROLES)}.")
        content = message.get("content")
        if content is None and message.get("tool_calls"):
            content = ""
        if not isinstance(content, str):
            raise DraftlightError(f"The content of message {number} must be a string.")
        _check_text(content)
        messages.append({**message, "content": content})
    return messages


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DraftlightError(f"The prompt is not valid Unicode at character {error.start + 1}.") from None


def _joined(messages: Sequence[Message]) -> list[Message]:
    """With each run of user messages, or of plain assistant messages, made one."""
    result: list[Message] = []
    for message in messages:
        last = result[-1] if result else {}
        if last.get("role") == message["role"] != "tool" and not last.get("tool_calls"):
            result[-1] = {**message, "content": f"{last['content']}\n\n{message['content']}"}
        else:
            result.append(message)
    return result


def _characters(messages: Sequence[Message]) -> int:
    return sum(len(message["content"]) for message in messages)


def _refuse_huge(characters: int, context: int) -> None:
    if characters > context * _LONGEST_TOKEN:
        raise _too_long(f"{characters:,} characters", context)


def _fitting(encoded: Encoded, context: int) -> Encoded:
    if len(encoded.ids) >= context:
        raise _too_long(f"{len(encoded.ids):,} tokens", context)
    return encoded


def _too_long(size: str, context: int) -> PromptTooLongError:
    return PromptTooLongError(
        f"The prompt has {size}, which leaves no room for a reply in a context of {context:,} tokens. "
        "Shorten it, or load the model with a larger context."
    )
