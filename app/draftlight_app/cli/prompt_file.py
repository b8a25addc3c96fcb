"""Reads the prompts for `bench` and `tune`: JSON Lines with `prompt` or `turns`, or plain text with a prompt a line."""

import json
import re
from pathlib import Path

from draftlight import DraftlightError
from draftlight.measure import Question
from draftlight_app.store import decode_text
from draftlight_app.store.files import read_file

MAX_BYTES = 16 * 2**20
_CATEGORY = "prompts"
_JSON = re.compile(r'\s*(\{\s*["\']|\[\s*(\{|"))')


def read_prompts(path: Path) -> list[Question]:
    text = decode_text(read_file(path, MAX_BYTES, "a file of prompts"), path.name).text
    # Not splitlines(): U+2028 may stand in a JSON string. Joined files leave byte order marks between their lines.
    numbered = [(number, line.strip().lstrip("\ufeff")) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in numbered if line]
    # One record is proof enough, or a damaged first line would turn the whole file into plain text.
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or any(_is_record(line) for _, line in lines)
    if not is_json and not _JSON.match(text):
        questions = [Question(_CATEGORY, (line,)) for _, line in lines]
    elif (records := _whole_document(text)) is not None:
        questions = [_question(record, f"{path.name}, entry {number}") for number, record in enumerate(records, 1)]
    else:
        places = [(f"{path.name}, line {number}", line) for number, line in lines]
        questions = [_question(_parse(line, place), place) for place, line in places]
    if not questions:
        raise DraftlightError(f"{path.name} holds no prompts.")
    return questions


def _is_record(line: str) -> bool:
    try:
        return line.startswith("{") and not {"prompt", "turns"}.isdisjoint(json.loads(line))
    except (ValueError, RecursionError):
        return False


def _whole_document(text: str) -> list[object] | None:
    """An array of records, or one record over several lines, as editors and scripts save them."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, list) else [document] if "\n" in text.strip() else None


def _parse(line: str, place: str) -> object:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise DraftlightError(f"{place} is not valid JSON. {error.msg}: column {error.colno}.") from None
    except (ValueError, RecursionError):
        raise DraftlightError(f"{place} is nested too deeply, or holds too long a number.") from None


def _question(record: object, place: str) -> Question:
    fields = record if isinstance(record, dict) else {"prompt": record}
    turns = fields.get("turns") or [fields.get("prompt")]
    if not isinstance(turns, list) or not all(isinstance(turn, str) and turn.strip() for turn in turns):
        raise DraftlightError(f'{place} needs "prompt" with some text, or "turns" with a list of texts.')
    category = fields.get("category")
    if isinstance(category, dict | list):
        raise DraftlightError(f'{place} has a "category" that is not text.')
    name = "" if category is None else str(category).strip()
    if re.search("[\ud800-\udfff]", name + "".join(turns)):
        raise DraftlightError(f"{place} holds half of a surrogate pair, which is no character.")
    return Question(name or _CATEGORY, tuple(turns))
