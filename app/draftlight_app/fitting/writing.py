"""Writes the prompt that a `Coverage` describes. The same coverage always gives the same prompt."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from draftlight_app.store import AttachedPicture, Attachment, Coverage, Extent, Message, prompt_content, prompt_messages

_ELSEWHERE = "[Too long to give here. Passages of it may follow.]"


def files_of(messages: Sequence[Message]) -> dict[int, tuple[int, Attachment]]:
    """By key, each with the number of its message. A file that was attached again counts only there."""
    files: dict[int, tuple[int, Attachment]] = {}
    for number, message in enumerate(messages):
        for file in (file for file in message.attachments if file.text):
            files.pop(file.key, None)
            files[file.key] = number, file
    return files


def words_alone(messages: Sequence[Message]) -> list[Message]:
    """For a model that cannot see. The last question keeps its pictures, so that the engine refuses it."""
    last = max((number for number, message in enumerate(messages) if message.role == "user"), default=None)
    return [message if number == last else message.naming_pictures(_unseen) for number, message in enumerate(messages)]


def _unseen(picture: AttachedPicture) -> str:
    return f"[A picture that you cannot see: {picture.name}]"


def write_prompt(system_prompt: str, messages: Sequence[Message], coverage: Coverage) -> list[dict[str, Any]]:
    """A whole file stays at the head of its message, or of the first that is left, where the cache already has it."""
    messages = words_alone(messages) if coverage.unseen else messages
    first, given = coverage.left_out, {one.key: one for one in coverage.files}
    blocks = defaultdict[int, list[str]](list)
    for key, (number, file) in files_of(messages).items():
        if (one := given.get(key)) is None:
            continue
        home = max(coverage.passages_at if one.in_passages else number, first)
        if one.spans:
            blocks[home].append(file_block(file, one.spans))
        if not one.spans or (one.in_passages and number != home):
            blocks[number].append(prompt_content("", [Attachment(file.name, _ELSEWHERE)]))
    written = (
        replace(message, attachments=(), content="\n\n".join(filter(None, [*blocks[number], message.content])))
        if message.attachments or number in blocks
        else message
        for number, message in enumerate(messages[first:], first)
    )
    return prompt_messages(system_prompt, written)


def file_block(file: Attachment, spans: Sequence[Extent]) -> str:
    if tuple(spans) == ((0, len(file.text)),):
        return prompt_content("", [file])
    text = "\n\n".join(["[Only these parts of the file are given.]", *(passage_text(file, span) for span in spans)])
    return prompt_content("", [Attachment(file.name, text)])


def passage_text(file: Attachment, span: Extent) -> str:
    return "\n\n".join(f"[{file.place(part)}]\n{_trimmed(file, part)}" for part in _by_page(file, span))


def _by_page(file: Attachment, span: Extent) -> Iterator[Extent]:
    starts = file.starts if file.unit == "page" else []
    inside = starts[bisect.bisect(starts, span[0]) : bisect.bisect_left(starts, span[1])]
    return (part for part in itertools.pairwise([span[0], *inside, span[1]]) if _trimmed(file, part))


def _trimmed(file: Attachment, span: Extent) -> str:
    """The first line keeps its indent."""
    return file.text[span[0] : span[1]].lstrip("\n").rstrip()
