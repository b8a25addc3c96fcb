"""A chat's current branch as Markdown, in which no message can hide another or pass for one."""

import json
import re
from collections.abc import Sequence
from datetime import datetime

from markdown_it import MarkdownIt

from draftlight_app.store.pictures import AttachedPicture
from draftlight_app.store.records import Chat, Message, Status
from draftlight_app.store.steps import Call, Outcome, last_step, parts_of

_ENDINGS = {
    Status.STREAMING: "The reply was still being written.",
    Status.STOPPED: "The reply was stopped.",
    Status.LIMIT: "The reply reached its limit.",
    Status.INTERRUPTED: "The reply was interrupted.",
    Status.FAILED: "The reply failed.",
}
_PARSER = MarkdownIt()
_ESCAPE_CODE_OR_TAG = re.compile(r"\\.|(`+)(?!`).*?(?<!`)\1(?!`)|<(?=[A-Za-z/!?])")


def chat_markdown(chat: Chat, branch: Sequence[Message]) -> str:
    blocks = [f"# {_line(chat.title) or 'Untitled'}", f"{datetime.fromtimestamp(chat.created):%Y-%m-%d %H:%M}"]
    if chat.system_prompt:
        blocks += ["## System", _typed(chat.system_prompt)]
    for message in branch:
        blocks.append(f"## {message.role.capitalize()}" + (f" ({_line(message.model)})" if message.model else ""))
        blocks += map(_picture, message.pictures)
        for file in message.attachments:
            blocks += [f"Attached: {_line(file.name)}", _fenced(file.text)]
        for part, call in parts_of(message.steps):
            if part.kind == "thought":
                blocks.append(_quoted(part.of(message.thought)))
            else:
                blocks += _call(call) if call else [_reply(part.of(message.content).strip())]
        blocks.append(_quoted(message.thought[last_step(message.steps).thought_end :]))
        blocks.append(_reply(message.answer) if message.role == "assistant" else _typed(message.content))
        if "tool_calls" in message.extra:
            blocks.append(_fenced(json.dumps(message.extra["tool_calls"], ensure_ascii=False, indent=2)))
        if message.status is not Status.DONE:
            blocks.append(f"*{_line(_ENDINGS[message.status] + ' ' + message.error)}*")
    return "\n\n".join(block for block in blocks if block) + "\n"


def _quoted(thought: str) -> str:
    return "\n".join(f"> {line}" for line in _reply(thought.strip()).split("\n")) if thought.strip() else ""


def _call(call: Call) -> list[str]:
    name = _line("/".join(filter(None, (call.server, call.name))))
    arguments = json.dumps(call.arguments, ensure_ascii=False, indent=2)
    ending = "Failed:" if call.outcome is Outcome.FAILED else "Result:"
    return [f"Tool call: {name}", _fenced(arguments), ending, *map(_picture, call.pictures), _fenced(call.answer)]


def _picture(picture: AttachedPicture) -> str:
    return f"Picture: {_line(picture.name)} ({picture.width} × {picture.height})"


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.rstrip())


def _line(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>#&~$|]|^[-+=:]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)])", r"\1\\\2", escaped)


def _typed(text: str) -> str:
    """Every character shows. Where spaces matter, that takes a code block."""
    lines = _lines(text)
    if any(line.rstrip() != " ".join(line.split()) or "```" in line for line in lines):
        return "\n".join(f"    {line}" for line in lines)
    return re.sub(r"(?<=\S)\n(?=\S)", "  \n", "\n".join(map(_line, lines)))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _reply(text: str) -> str:
    """A model's Markdown stays Markdown, with its tags as text and its headings below those of the turns."""
    lines = _lines(text)
    tokens = MarkdownIt(options_update={"html": False}).parse("\n".join([*lines, "", "."]))
    for token in tokens:
        if token.map and token.type == "heading_open" and token.markup.startswith("#") and token.tag < "h5":
            lines[token.map[0]] = lines[token.map[0]].replace("#", "###", 1)
        elif token.map and token.type == "inline" and _is_unsafe(token.content):
            for number in range(token.map[0], min(token.map[1], len(lines))):
                lines[number] = _ESCAPE_CODE_OR_TAG.sub(lambda m: "\\<" if m[0] == "<" else m[0], lines[number])
    if tokens and tokens[-1].type == "fence":  # It was cut off in its code.
        lines.append(tokens[-1].markup)
    mended = "\n".join(lines)
    return _typed(text) if _is_unsafe(mended) else mended


def _is_unsafe(markdown: str) -> bool:
    """It holds HTML, a heading like a turn's, or the definition of a link, which shows nowhere and holds everywhere."""
    found: dict[str, object] = {}
    tokens = [token for block in _PARSER.parse(markdown, found) for token in (block, *(block.children or ()))]
    return bool(found.get("references")) or any(t.type.startswith("html") or t.tag in ("h1", "h2") for t in tokens)
