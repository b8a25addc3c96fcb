"""A model's chat template and tokenizer: messages to text, and text to token ids."""

import math
import re
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from draftlight.chat import pictures, template_check
from draftlight.system.errors import DraftlightError

Message = Mapping[str, Any]
PIECE, _OVERLAP = 2**16, 256
"""Characters. A tokenizer takes over a hundred bytes for each, so a long text is counted a piece at a time."""


def _turns(start: str, end: str, model: str, roles: str = "true") -> str:
    role = f"{{{{ '{model}' if m.role == 'assistant' else m.role }}}}"
    return (
        f"{{% for m in messages if {roles} %}}{start}{role}\n{{{{ m.content }}}}{end}\n{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{start}{model}\n{{% endif %}}"
    )


_STAND_INS = {
    "<|im_start|>": ("ChatML", _turns("<|im_start|>", "<|im_end|>", "assistant")),
    "<|turn>": ("Gemma 4's turns", _turns("<|turn>", "<turn|>", "model", "m.role != 'tool'")),
    "<start_of_turn>": (
        "Gemma's turns",
        _turns("<start_of_turn>", "<end_of_turn>", "model", "m.role in ('user', 'assistant')"),
    ),
}
"""For a model without a template, by a token that it has."""
_TRANSCRIPT = (
    'a plain "User: … Assistant: …" transcript',
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}",
)


class RefusedError(DraftlightError):
    def __init__(self, reason: object) -> None:
        super().__init__(f"The model's chat template refused this chat: {reason}")


class RunawayError(RefusedError):
    """The template passed a limit of time or memory."""


class _Parts(NamedTuple):
    """How a template takes a content that is a list of parts."""

    picture: str = ""
    """What it writes for a picture. Empty if it knows none."""
    needed: bool = False
    """It writes nothing of a content that is a string, as SmolVLM's first template does."""


class Template:
    """Any thread may use it."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._lock = threading.Lock()  # A tokenizer changes its own options for each call.
        template_check.start()
        added = tokenizer.added_tokens_decoder
        self.tokens: dict[str, int] = {token.content: n for n, token in added.items() if token.content.strip()}
        """The added tokens, special or not."""
        own = tokenizer.chat_template
        self.source: str = " ".join(own.values()) if isinstance(own, dict) else own or ""
        self.stand_in = ""
        """Names the format that is used in place of a missing template."""
        if not self.source:
            self.stand_in, self.source = next((v for k, v in _STAND_INS.items() if k in self.tokens), _TRANSCRIPT)
        self.control = {token.content for token in added.values() if token.special}
        self.control |= {token for token in self.tokens if token in self.source}
        self.control |= set(getattr(tokenizer, "chat_control_tokens", None) or ())
        """Tokens that a user's text must not turn into."""

    def render(self, messages: Sequence[Message], asking: bool = True, **options: Any) -> str:
        """With `asking`, the text goes on to where the model's reply begins. It has a mark for each picture."""
        known = self._parts
        if not known.picture:
            return self._render(messages, asking, options)

        def shown(message: Message) -> Message:
            content = message["content"]
            split = known.needed or (message["role"] == "user" and pictures.MARK.search(content))
            return {**message, "content": pictures.as_parts(content)} if split else message

        # The picture's layout brings its own tokens, so of the template's only the spacing stays.
        written, spacing = known.picture.lstrip(), known.picture[len(known.picture.rstrip()) :]
        text = self._render(list(map(shown, messages)), asking, options)
        return re.sub(re.escape(written) + pictures.MARK.pattern, lambda found: found[1] + spacing, text)

    @cached_property
    def _parts(self) -> _Parts:
        def written(content: object) -> str:
            try:
                return self._render([{"role": "user", "content": content}], True, {})
            except RefusedError:
                return ""

        if "image" not in self.source:
            return _Parts()
        parts = [{"type": "text", "text": "zqone"}, {"type": "image"}, {"type": "text", "text": "zqtwo"}]
        picture = "".join(re.findall("zqone(.*)zqtwo", written(parts), re.DOTALL)[:1])
        if not picture.strip() or "'type'" in picture:  # The second is the list, printed.
            return _Parts()
        return _Parts(picture, "zqone" not in written("zqone"))

    def _render(self, messages: Sequence[Message], asking: bool, options: dict[str, Any]) -> str:
        # Llama 3.1 would say a day in 2024.
        options |= {"add_generation_prompt": asking, "date_string": time.strftime("%d %b %Y")}
        try:
            source = self.tokenizer.get_chat_template(self.source if self.stand_in else None, options.get("tools"))
            try:
                return self._run(source, messages, options)
            except TypeError:  # A template that was written for tools may loop over None.
                return self._run(source, messages, {"tools": [], **options})
        except RunawayError:
            raise
        except Exception as error:  # A template is a program: it can raise anything.
            raise RefusedError(error) from error

    def _run(self, source: str, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
        variables = {"tools": None, "documents": None, **self.tokenizer.special_tokens_map, **options}
        try:
            template_check.check_template(source, variables | {"messages": messages})
        except RuntimeError as error:
            raise RunawayError(error) from error
        return str(self.tokenizer.apply_chat_template(list(messages), chat_template=source, tokenize=False, **options))

    def attempt(self, messages: Sequence[Message], asking: bool = True, **options: Any) -> str:
        """Empty if the template refuses."""
        try:
            return self.render(messages, asking, **options)
        except RunawayError:
            raise
        except RefusedError:
            return ""

    def encode(self, text: str, guarded: bool = False) -> list[int]:
        """With `guarded`, the tokens that `guard` marked are spelled out as ordinary text."""
        try:
            with self._lock:
                encoded = self.tokenizer(text, add_special_tokens=False, verbose=False, sanitize_control_tokens=guarded)
        except ValueError as error:
            raise DraftlightError(f"The model's tokenizer refused this text: {error}") from error
        return list(encoded["input_ids"])

    def count(self, text: str, guarded: bool = False, most: float = math.inf) -> int:
        """As many tokens as `encode` gives, in little memory. It stops soon after passing `most`."""
        total = len(self.encode(text[:PIECE], guarded))
        for start in range(PIECE, len(text), PIECE):
            if total > most:
                break
            # A cut changes only the tokens beside it, so the piece is measured by what it adds to the text before it.
            before = text[start - _OVERLAP : start]
            total += len(self.encode(before + text[start : start + PIECE], guarded)) - len(self.encode(before, guarded))
        return total

    def with_start(self, ids: list[int]) -> list[int]:
        """With exactly one start token if the tokenizer would add one, whatever the template wrote."""
        start = self.tokenizer.bos_token_id
        with self._lock:
            wanted = self.tokenizer.encode("a")[:1] == [start]
        if start is not None and (wanted or not ids):
            return [start, *ids[next((n for n, token in enumerate(ids) if token != start), len(ids)) :]]
        if not ids:
            raise DraftlightError("The prompt is empty. Give some text.")
        return ids


def guard(value: Any, tokens: re.Pattern[str]) -> Any:
    """Marks these tokens in all the strings of a value, and in its keys, which transformers leaves out."""
    from transformers.utils.chat_template_utils import mark_control_tokens

    if isinstance(value, dict):
        return {guard(key, tokens): guard(inner, tokens) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [inner if isinstance(inner, int) else guard(inner, tokens) for inner in value]
    return mark_control_tokens(value, tokens)
