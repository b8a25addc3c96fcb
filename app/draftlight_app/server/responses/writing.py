"""Writes a response: its events, or the one whole object."""

import itertools
import time
from collections.abc import Sequence

from draftlight import Finished, Token, ToolCall
from draftlight_app.server.answering import CUT_SHORT, Block, BlockAnswer, new_id
from draftlight_app.server.asking import Start
from draftlight_app.server.errors import ApiError
from draftlight_app.server.logprobs import chat_logprobs
from draftlight_app.server.messages import Json
from draftlight_app.server.responses.reading import FREE_TEXT, ResponseAsk

_ITEMS = {
    "reasoning": ("rs_", "reasoning_text", "text"),
    "message": ("msg_", "output_text", "text"),
    "function_call": ("fc_", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc_", "custom_tool_call_input", "input"),
}
"""By an item's type: how its id begins, what the events that fill it are called, and the key of what they fill."""


class ResponseAnswer(BlockAnswer):
    _ask: ResponseAsk

    def __init__(self, ask: ResponseAsk, start: Start) -> None:
        super().__init__(ask, start)
        self._numbers = itertools.count()
        self._status = "in_progress"
        self._output: list[Json] = []
        """The items that are closed."""
        self._head = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": start.info.model,
            "temperature": start.settings.temperature,
            "top_p": start.settings.top_p,
            "parallel_tool_calls": ask.parallel_calls,
            "store": False,
            "tools": [],
            "tool_choice": "auto",
            "text": {"format": {"type": "text"}},
            "metadata": {},
            **dict.fromkeys(("error", "incomplete_details", "instructions", "previous_response_id", "usage")),
            **ask.echo,
        }

    def opening(self) -> list[Json]:
        return [self._event(name, response=self.whole()) for name in ("created", "in_progress")]

    def whole(self) -> Json:
        response = self._head | {"status": self._status, "output": list(self._output)}
        if self._status == "incomplete":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        return response | ({"usage": self._usage(), **self._extras()} if self.done else {})

    def failure(self, error: ApiError) -> list[Json]:
        """The `openai` client raises on the first event, and Codex reads the second."""
        told = error.to_json()
        failed = self.whole() | {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        return [told | told["error"] | self._event("") | {"type": "error"}, self._event("failed", response=failed)]

    def waiting(self) -> str:
        """Not a comment, which does not keep Codex waiting."""
        return self.framed([self._event("in_progress", response=self.whole())])

    def _end(self, finished: Finished) -> list[Json]:
        self._status = "incomplete" if finished.reason in CUT_SHORT else "completed"
        return [*self._close(), self._event(self._status, response=self.whole())]

    def _opened(self, block: Block) -> list[Json]:
        empty: Json = {_ITEMS[self._type(block)][2]: ""} if block.call else {"content": []}
        item = self._item(block, "in_progress") | empty
        events = [self._event("output_item.added", output_index=block.index, item=item)]
        if not block.call:
            events.append(self._event("content_part.added", **self._place(block), part=self._part(block)))
        return events

    def _grown(self, block: Block, text: str, tokens: Sequence[Token]) -> list[Json]:
        _, name, key = _ITEMS[self._type(block)]
        delta = self._item(block, "")[key] if block.call else text
        return [self._event(f"{name}.delta", **self._place(block), delta=delta, **self._logprobs(block, tokens))]

    def _closed(self, block: Block) -> list[Json]:
        _, name, key = _ITEMS[self._type(block)]
        item = self._item(block, "incomplete" if self._status == "incomplete" else "completed")
        self._output.append(item)
        filled = {key: item[key], "name": item["name"]} if block.call else {key: block.text}
        events = [self._event(f"{name}.done", **self._place(block), **filled, **self._logprobs(block, block.tokens))]
        if not block.call:
            events.append(self._event("content_part.done", **self._place(block), part=self._part(block)))
        return [*events, self._event("output_item.done", output_index=block.index, item=item)]

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}

    def _type(self, block: Block) -> str:
        if block.call:
            return "custom_tool_call" if block.call.name in self._ask.custom_tools else "function_call"
        return "reasoning" if block.kind == "thought" else "message"

    def _id(self, block: Block) -> str:
        return _ITEMS[self._type(block)][0] + block.id

    def _place(self, block: Block) -> Json:
        return {"item_id": self._id(block), "output_index": block.index} | ({} if block.call else {"content_index": 0})

    def _item(self, block: Block, status: str) -> Json:
        kind = self._type(block)
        item: Json = {"id": self._id(block), "type": kind, "status": status}
        if not block.call:
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            return item | own | {"content": [self._part(block)]}
        item |= {"call_id": f"call_{block.id}", **self._ask.tool_names.get(block.call.name, {"name": block.call.name})}
        return item | {_ITEMS[kind][2]: block.text if kind == "function_call" else _free_text(block.call, block.text)}

    def _part(self, block: Block) -> Json:
        if block.kind == "thought":
            return {"type": "reasoning_text", "text": block.text}
        return {"type": "output_text", "text": block.text, "annotations": [], **self._logprobs(block, block.tokens)}

    def _logprobs(self, block: Block, tokens: Sequence[Token]) -> Json:
        return {"logprobs": chat_logprobs(tokens, self._ask.logprobs or 0)} if block.kind == "text" else {}

    def _usage(self) -> Json:
        return {
            "input_tokens": self._prompt_tokens,
            "input_tokens_details": {"cached_tokens": self._cached_tokens, "cache_write_tokens": 0},
            "output_tokens": self._figures.tokens,
            "output_tokens_details": {"reasoning_tokens": self._thought_tokens},
            "total_tokens": self._prompt_tokens + self._figures.tokens,
        }


def _free_text(call: ToolCall, whole: str) -> str:
    """If the model gave other arguments than the one string, the tool gets them all, and can say what is wrong."""
    text = call.arguments.get(FREE_TEXT)
    return text if isinstance(text, str) and len(call.arguments) == 1 else whole
