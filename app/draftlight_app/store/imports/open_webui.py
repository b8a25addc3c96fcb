"""A chat of Open WebUI's export: a map of messages that name their parents, with or without a record around it."""

import dataclasses
import html
import re
from typing import Any

from draftlight import validated
from draftlight_app.store.imports import openai
from draftlight_app.store.imports.incoming import CITATIONS, NOT_TEXT, Fields, Incoming, Json, parents_first, within
from draftlight_app.store.records import Message, Status

_BOOKKEEPING = openai.BOOKKEEPING | {
    *("parentId", "childrenIds", "models", "modelName", "modelIdx", "timestamp", "title", "messages", "share_id"),
    *("info", "statusHistory", "lastSentence", "userContext", "followUps", "last_read_at"),
}
_PARAMETERS = {"repeat_penalty": "repetition_penalty", "num_predict": "max_tokens"}
_REASONING = re.compile(r'<details type="reasoning"[^>]*>\s*<summary>[^<]*</summary>\n?(.*?)</details>\s*', re.DOTALL)


def read_chat(record: Fields) -> Incoming:
    fields = Fields(record.take("chat", Json, {}) | record.rest)
    incoming = openai.read_head(fields)
    parameters = Fields(fields.take("options", Json, {}) | fields.take("params", Json, {}))
    incoming.instruct(parameters.take("system", str, ""))
    for name, value in parameters.rest.items():
        incoming.set(_PARAMETERS.get(name, name), value)
    history = Fields(fields.take("history", Json, {}))
    items = history.take("messages", dict[str, Json], dict[str, Json]())
    parents = {key: validated(item.get("parentId") or "", str, '"parentId"') for key, item in items.items()}
    if not items:  # `messages` repeats the current branch, and is all that some files have.
        items = {str(number): item for number, item in enumerate(fields.take("messages", list[Json], list[Json]()), 1)}
        parents = {key: str(int(key) - 1) for key in items}
    numbers: dict[str, int | None] = {}
    for key in parents_first(parents):
        with within(f"Message {key[:40]}"):
            numbers[key] = incoming.say(numbers.get(parents[key]), _message(incoming, Fields(items[key])))
    incoming.choose(numbers.get(history.take("currentId", str, "")))
    # The chat lists the files of its messages again.
    attached = {_id(file) for item in items.values() for file in Fields(item).find(list, "files") or ()}
    incoming.left_out[NOT_TEXT] += sum(_id(file) not in attached for file in fields.find(list, "files") or ())
    fields.rest |= fields.find(Json, "meta") or {}
    fields.report(incoming, _BOOKKEEPING)
    return incoming


def _id(file: object) -> str:
    return str(file.get("id") if isinstance(file, dict) else file)


def _message(incoming: Incoming, fields: Fields) -> Message:
    message = openai.read_message(incoming, fields)
    content, thoughts = message.content, [message.thought]
    if message.role == "assistant":
        thoughts += [html.unescape(re.sub("(?m)^(>|&gt;) ?", "", text)).strip() for text in _REASONING.findall(content)]
        content = _REASONING.sub("", content)
    # Later releases keep a reply's steps in `output`, and may leave `content` empty.
    steps: dict[str, list[str]] = {"message": [], "reasoning": []}
    for step in map(Fields, fields.take("output", list, list[Any]())):
        if (kind := step.take("type", str, "")) in steps:
            parts = step.find(list[str | Json], "content", "summary") or []
            steps[kind].append(openai.read_content(incoming, parts)[0])
        elif "<details" not in content:
            incoming.left_out["steps of tools"] += 1
    incoming.left_out[CITATIONS] += len(fields.find(list, "sources", "citations") or ())
    error, done = fields.rest.pop("error", None), fields.rest.pop("done", True)
    fields.report(incoming, _BOOKKEEPING)
    return dataclasses.replace(
        message,
        content=content or "\n".join(steps["message"]),
        thought="\n\n".join(filter(None, thoughts)) or "\n\n".join(steps["reasoning"]),
        status=Status.FAILED if error else Status.DONE if done else Status.STOPPED,
        error=str(error.get("content", error)) if isinstance(error, dict) else error if isinstance(error, str) else "",
    )
