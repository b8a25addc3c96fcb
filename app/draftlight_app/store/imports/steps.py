"""A reply that other programs keep as one list of steps, as the messages that it stands for."""

import dataclasses

from draftlight_app.store.imports.incoming import Incoming, Json, tool_call
from draftlight_app.store.records import Message, Pictures, Status


class Steps:
    """Thought, text and calls in a row make one message of the assistant's, and each result one of the tool's."""

    def __init__(self, reply: Message) -> None:
        """`reply` gives the model and the date, and the last message its ending."""
        self._reply = reply
        self._messages: list[Message] = []
        self._names: dict[str, str] = {}
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self._calls: list[Json] = []

    def call(self, call_id: object, name: object, arguments: object) -> None:
        call_id = str(call_id or f"call{len(self._names):05}")
        self._names[call_id] = str(name or "tool")
        self._calls.append(tool_call(call_id, self._names[call_id], arguments or {}))

    def result(self, call_id: object, text: str, pictures: Pictures = ()) -> None:
        """Without an id, that of the last call."""
        call_id = str(call_id or next(reversed(self._names), ""))
        self._end_message()
        extra = {"name": self._names.get(call_id, "tool"), "tool_call_id": call_id}
        created = self._reply.created
        self._messages.append(Message(role="tool", content=text, pictures=pictures, created=created, extra=extra))

    def add_to(self, incoming: Incoming, parent: int | None) -> int | None:
        """Returns the number of the last message."""
        reply = self._reply
        self._end_message(even_empty=not self._messages or reply.status is not Status.DONE)
        *earlier, last = self._messages
        last = dataclasses.replace(last, status=reply.status, error=reply.error, attachments=reply.attachments)
        last = dataclasses.replace(last, pictures=last.pictures + reply.pictures)
        for message in (*earlier, last):
            parent = incoming.say(parent, message)
        return parent

    def _end_message(self, even_empty: bool = False) -> None:
        reply = self._reply
        text, thought = ("\n\n".join(filter(None, parts)) for parts in (self.texts, self.thoughts))
        if text or thought or self._calls or even_empty:
            extra = {**reply.extra, "tool_calls": self._calls} if self._calls else reply.extra
            said = Message(role=reply.role, model=reply.model, created=reply.created, extra=extra)
            self._messages.append(dataclasses.replace(said, content=text, thought=thought))
        self.texts, self.thoughts, self._calls = [], [], []
