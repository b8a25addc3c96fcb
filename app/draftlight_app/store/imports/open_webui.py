"""A chat of Open WebUI's export: a map of messages that name their parents, with or without a record around it."""

import dataclasses
import html
import json
import re
from typing import Any

from draftlight import validated
from draftlight_app.store.imports import openai
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.incoming import CITATIONS, NOT_TEXT, Fields, Incoming, Json, parents_first, within
from draftlight_app.store.imports.steps import Steps
from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.records import Status

_BOOKKEEPING = openai.BOOKKEEPING | {
    *("parentId", "childrenIds", "models", "modelName", "modelIdx", "timestamp", "title", "messages", "share_id"),
    *("info", "statusHistory", "lastSentence", "userContext", "followUps", "last_read_at"),
}
_PARAMETERS = {"repeat_penalty": "repetition_penalty", "num_predict": "max_tokens"}
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls|code_interpreter)"([^<>]*)>\s*<summary>[^<]*</summary>'
    r"((?:(?!<details type=).)*?)</details>\s*",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')
_INTERPRETER = "code_interpreter"
_Content: Any = str | list[str | Json]


def read_chat(record: Fields, album: Album) -> Incoming:
    fields = Fields(record.take("chat", Json, {}) | record.rest)
    incoming = openai.read_head(fields, album)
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
            numbers[key] = _steps(incoming, Fields(items[key])).add_to(incoming, numbers.get(parents[key]))
    incoming.choose(numbers.get(history.take("currentId", str, "")))
    # The chat lists the files of its messages again.
    attached = {_id(file) for item in items.values() for file in Fields(item).find(list, "files") or ()}
    incoming.left_out[NOT_TEXT] += sum(_id(file) not in attached for file in fields.find(list, "files") or ())
    fields.rest |= fields.find(Json, "meta") or {}
    fields.report(incoming, _BOOKKEEPING)
    return incoming


def _id(file: object) -> str:
    return str(file.get("id") or file.get("url") if isinstance(file, dict) else file)


def _steps(incoming: Incoming, fields: Fields) -> Steps:
    message = openai.read_message(incoming, fields)
    output = list(map(Fields, fields.take("output", list, list[Any]())))
    incoming.left_out[CITATIONS] += len(fields.find(list, "sources", "citations") or ())
    error, done = fields.rest.pop("error", None), fields.rest.pop("done", True)
    fields.report(incoming, _BOOKKEEPING)
    status = Status.FAILED if error else Status.DONE if done else Status.STOPPED
    cause = str(error.get("content", error)) if isinstance(error, dict) else error if isinstance(error, str) else ""
    steps = Steps(dataclasses.replace(message, status=status, error=cause))
    steps.thoughts.append(message.thought)
    # Later releases keep a reply's steps in `output`. `content` repeats them as HTML, or is left empty.
    kinds = {str(step.rest.get("type")) for step in output}
    if not message.content or {"message", "function_call"} <= kinds:
        _read_output(incoming, output, steps)
    elif message.role != "assistant":
        steps.texts.append(message.content)
    elif "<details" in message.content:
        _read_details(message.content, steps)
    else:
        _read_output(incoming, [step for step in output if step.rest.get("type") != "message"], steps)
        steps.texts.append(message.content)
    return steps


def _read_output(incoming: Incoming, output: list[Fields], steps: Steps) -> None:
    def text(step: Fields, *names: str, pictures: list[AttachedPicture] | None = None) -> str:
        return openai.read_content(incoming, step.find(_Content, *names) or "", pictures)[0]

    for step in output:
        match step.take("type", str, ""), step.rest:
            case "message", _:
                steps.texts.append(text(step, "content"))
            case "reasoning", _:
                thought = text(step, "content", "summary")
                steps.thoughts += [thought] * (thought not in steps.thoughts)
            case "function_call", call:
                steps.call(call.get("call_id"), call.get("name"), call.get("arguments"))
            case "function_call_output", result:
                shown: list[AttachedPicture] = []
                steps.result(result.get("call_id"), text(step, "output", pictures=shown), tuple(shown))
            case "open_webui:code_interpreter", run:
                steps.call(run.get("id"), _INTERPRETER, {"code": run.get("code")})
                steps.result(run.get("id"), _as_text(run.get("output") or ""))
            case _:
                incoming.left_out["steps of tools"] += 1


def _read_details(content: str, steps: Steps) -> None:
    said, place = "", 0
    for block in _DETAILS.finditer(content):
        said, place = said + content[place : block.start()], block.end()
        kind, body = block[1], block[3].strip()
        given = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(block[2])}
        if kind == "reasoning":
            steps.thoughts.append(html.unescape(re.sub("(?m)^(>|&gt;) ?", "", body)).strip())
            continue
        steps.texts.append(said.rstrip())
        said = ""
        if kind == "tool_calls":
            steps.call(given.get("id"), given.get("name"), _decoded(given.get("arguments", "")))
        else:
            steps.call(None, _INTERPRETER, {"code": re.sub(r"\A```.*\n|\n```\Z", "", body)})
        if given.get("done") != "false":
            result = given.get("result", html.unescape(body)) if kind == "tool_calls" else given.get("output", "")
            steps.result(given.get("id") if kind == "tool_calls" else None, _as_text(_decoded(result)))
    steps.texts.append(said + content[place:])


def _decoded(text: str) -> object:
    """An attribute holds JSON, which is often a string of JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
