"""Writes a completion: its chunks, or its one whole response."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from draftlight import Finished, Token, ToolCall
from draftlight_app.server.answering import CUT_SHORT, Answer, arguments_text, new_id
from draftlight_app.server.asking import Start
from draftlight_app.server.completions.reading import CompletionAsk
from draftlight_app.server.errors import ApiError
from draftlight_app.server.logprobs import chat_logprobs, completion_logprobs
from draftlight_app.server.messages import Json


@dataclass
class _Choice:
    index: int
    offset: int
    """The characters before its next token."""
    content: str = ""
    thought: str = ""
    reason: str | None = None
    tokens: list[Token] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)


class CompletionAnswer(Answer):
    _ask: CompletionAsk

    def __init__(self, ask: CompletionAsk, start: Start) -> None:
        super().__init__(ask, start)
        self._head = {
            "id": new_id("chatcmpl-" if ask.chat else "cmpl-"),
            "object": ("chat.completion" + ".chunk" * ask.stream) if ask.chat else "text_completion",
            "created": int(time.time()),
            "model": start.info.model,
        }
        self._choices = [_Choice(index, len(ask.prompts[index // ask.n])) for index in range(ask.choices)]
        self._choice = self._choices[0]

    def opening(self) -> list[Json]:
        return self._chunk({"role": "assistant", "content": ""}) if self._ask.chat else []

    def whole(self) -> Json:
        choices = [self._whole_choice(choice) for choice in self._choices]
        return {**self._head, "choices": choices, "usage": self._usage(), **self._extras()}

    def failure(self, error: ApiError) -> list[Json]:
        return [error.to_json()]

    def waiting(self) -> str:
        return ": working\n\n"

    def framed(self, chunks: list[Json]) -> str:
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n" * self.done

    def _thought(self, text: str) -> list[Json]:
        self._choice.thought += text
        return self._chunk({"reasoning_content": text})

    def _text(self, text: str, tokens: Sequence[Token]) -> list[Json]:
        self._choice.content += text
        self._choice.tokens += tokens
        return self._chunk({"content": text} if text else {}, tokens)

    def _call(self, call: ToolCall) -> list[Json]:
        calls, function = self._choice.calls, {"name": call.name, "arguments": arguments_text(call)}
        calls.append({"id": new_id("call_"), "type": "function", "function": function})
        return self._chunk({"tool_calls": [{"index": len(calls) - 1, **calls[-1]}]})

    def _end(self, finished: Finished) -> list[Json]:
        choice = self._choice
        choice.reason = "length" if finished.reason in CUT_SHORT else "tool_calls" if choice.calls else "stop"
        chunks = [chunk | self._extras() for chunk in self._chunk({})]
        if not self.done:
            self._choice = self._choices[choice.index + 1]
            return chunks + self.opening()
        if self._ask.stream_usage:
            chunks.append({**self._head, "choices": [], "usage": self._usage(), **self._extras()})
        return chunks

    def _chunk(self, delta: Json, tokens: Sequence[Token] = ()) -> list[Json]:
        if not self._ask.stream:
            return []
        choice = self._choice
        body = {"delta": delta} if self._ask.chat else {"text": delta.get("content", "")}
        logprobs = self._logprobs(choice, tokens) if tokens else None
        written = {"index": choice.index, **body, "logprobs": logprobs, "finish_reason": choice.reason}
        return [{**self._head, "choices": [written], **({"usage": None} if self._ask.stream_usage else {})}]

    def _whole_choice(self, choice: _Choice) -> Json:
        message: Json = {"role": "assistant", "content": choice.content or (None if choice.calls else "")}
        if choice.thought:
            message["reasoning_content"] = choice.thought
        if choice.calls:
            message["tool_calls"] = choice.calls
        body: Json = {"message": message} if self._ask.chat else {"text": choice.content}
        logprobs = self._logprobs(choice, choice.tokens)
        return {"index": choice.index, **body, "logprobs": logprobs, "finish_reason": choice.reason}

    def _logprobs(self, choice: _Choice, tokens: Sequence[Token]) -> Json | None:
        if self._ask.logprobs is None:
            return None
        if self._ask.chat:
            return {"content": chat_logprobs(tokens, self._ask.logprobs), "refusal": None}
        logprobs, choice.offset = completion_logprobs(tokens, self._ask.logprobs, choice.offset)
        return logprobs

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._figures.tokens,
            "total_tokens": self._prompt_tokens + self._figures.tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self._thought_tokens},
        }
