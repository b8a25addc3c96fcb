"""Writes a message: its events, or the one whole object. Also Anthropic's shape for errors and models."""

import time
from collections.abc import Sequence

from draftlight import EngineInfo, Finished, Reason, Token
from draftlight_app.server.answering import Block, BlockAnswer, new_id
from draftlight_app.server.anthropic.reading import SIGNATURE, MessageAsk
from draftlight_app.server.asking import Start
from draftlight_app.server.errors import ApiError
from draftlight_app.server.messages import Json

_DELTAS = {
    "thought": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_CUT_SHORT = {Reason.LENGTH: "max_tokens", Reason.CONTEXT: "model_context_window_exceeded"}


def error_json(error: ApiError) -> Json:
    kind = "api_error" if error.status >= 500 else "request_too_large" if error.status == 413 else error.kind
    # Claude Code shortens its chat when it reads these words.
    opening = "prompt is too long: " if error.code == "context_length_exceeded" else ""
    return {"type": "error", "error": {"type": kind, "message": f"{opening}{error}"}}


def model_json(info: EngineInfo, created: int) -> Json:
    created_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created))
    named = {"type": "model", "display_name": info.model, "created_at": created_at, "lifecycle": "active"}
    return named | {"max_input_tokens": info.context}


class MessageAnswer(BlockAnswer):
    _ask: MessageAsk

    def __init__(self, ask: MessageAsk, start: Start) -> None:
        super().__init__(ask, start)
        self._head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": start.info.model}

    def opening(self) -> list[Json]:
        usage = {"input_tokens": self._start.prompt_tokens, "output_tokens": 0}
        message: Json = {**self._head, "content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return [{"type": "message_start", "message": message}]

    def whole(self) -> Json:
        content = [self._content(block) for block in self._blocks]
        return {**self._head, "content": content, **self._stop(), "usage": self._usage(), **self._extras()}

    def failure(self, error: ApiError) -> list[Json]:
        return [error_json(error)]

    def waiting(self) -> str:
        return self.framed([{"type": "ping"}])

    def _end(self, finished: Finished) -> list[Json]:
        # Clients take the first block without looking, so even an empty reply has one.
        events = [] if self._blocks else self._write(Block("text", 0), "")
        last = {"type": "message_delta", "delta": self._stop(), "usage": self._usage(), **self._extras()}
        return [*events, *self._close(), last, {"type": "message_stop"}]

    def _opened(self, block: Block) -> list[Json]:
        empty = {"thought": {"signature": ""}, "call": Json(input={})}.get(block.kind, {})
        return [{"type": "content_block_start", "index": block.index, "content_block": self._content(block) | empty}]

    def _grown(self, block: Block, text: str, tokens: Sequence[Token]) -> list[Json]:
        hidden = block.kind == "thought" and self._ask.hides_thought
        return [] if hidden else [_delta(block, *_DELTAS[block.kind], text)]

    def _closed(self, block: Block) -> list[Json]:
        stop = {"type": "content_block_stop", "index": block.index}
        if block.kind == "thought":
            return [_delta(block, "signature_delta", "signature", self._content(block)["signature"]), stop]
        return [stop]

    def _content(self, block: Block) -> Json:
        if block.call:
            return {
                "type": "tool_use",
                "id": f"toolu_{block.id}",
                "name": block.call.name,
                "input": block.call.arguments,
            }
        if block.kind == "text":
            return {"type": "text", "text": block.text}
        shown, hidden = ("", block.text) if self._ask.hides_thought else (block.text, "")
        return {"type": "thinking", "thinking": shown, "signature": SIGNATURE + hidden}

    def _stop(self) -> Json:
        finished = self._ends[0]
        if finished.stop in self._start.settings.stop:  # Not so one that stands in for the model's end of turn.
            return {"stop_reason": "stop_sequence", "stop_sequence": finished.stop}
        usual = "tool_use" if any(block.call for block in self._blocks) else "end_turn"
        return {"stop_reason": _CUT_SHORT.get(finished.reason, usual), "stop_sequence": None}

    def _usage(self) -> Json:
        """Here `input_tokens` leaves out those that were cached."""
        return {
            "input_tokens": self._prompt_tokens - self._cached_tokens,
            "cache_read_input_tokens": self._cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": self._figures.tokens,
            "output_tokens_details": {"thinking_tokens": self._thought_tokens},
        }


def _delta(block: Block, kind: str, key: str, text: str) -> Json:
    return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, key: text}}
