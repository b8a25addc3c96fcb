"""The log-probabilities of the tokens that a reply shows, in OpenAI's two shapes."""

import math
import re
from collections.abc import Sequence

from draftlight import Round, Token
from draftlight_app.server.messages import Json

_LEAST = -9999.0  # OpenAI's stand-in for minus infinity.
_BYTE = re.compile(rb"<0x([89A-F][0-9A-F])>")


class ShownTokens:
    """Gives out each token along with its text, and none of a thought, a stop string or the reply's end."""

    def __init__(self) -> None:
        self._tokens: list[Token] = []
        self._next = 0
        self._thinking = False

    def push(self, round_: Round) -> list[Token]:
        self._tokens += round_.tokens
        shown = []
        for span in round_.spans:
            if not span.thought:
                tokens = self._tokens[self._next : span.position + 1]
                if self._thinking:  # The tag that closed the thought is among them.
                    tokens = [token for token in tokens[:-1] if _BYTE.search(token.text.encode())] + tokens[-1:]
                shown += tokens
            self._next, self._thinking = span.position + 1, span.thought
        return shown


def chat_logprobs(tokens: Sequence[Token], alternatives: int) -> list[Json]:
    def entry(text: str, logprob: float) -> Json:
        return {"token": text, "logprob": max(logprob, _LEAST), "bytes": list(_bytes(text))}

    return [
        entry(token.text, token.logprob) | {"top_logprobs": [entry(*other) for other in _top(token, alternatives)]}
        for token in tokens
    ]


def completion_logprobs(tokens: Sequence[Token], alternatives: int, offset: int) -> tuple[Json, int]:
    """`offset` counts the characters before the first token. The offset after the last is returned too."""
    offsets = []
    for token in tokens:
        offsets.append(offset)
        offset += sum(not 0x80 <= byte < 0xC0 for byte in _bytes(token.text))  # The bytes that begin a character.
    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [max(token.logprob, _LEAST) for token in tokens],
        "top_logprobs": [
            dict(_top(token, alternatives)) | {token.text: max(token.logprob, _LEAST)} for token in tokens
        ],
        "text_offset": offsets,
    }, offset


def _top(token: Token, count: int) -> list[tuple[str, float]]:
    choices = token.top_choices[:count]
    return [(choice.text, math.log(choice.probability) if choice.probability else _LEAST) for choice in choices]


def _bytes(text: str) -> bytes:
    return _BYTE.sub(lambda match: bytes.fromhex(match[1].decode()), text.encode())
