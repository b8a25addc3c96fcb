"""Where the words of a search stand in the open chat."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from draftlight_app.store import Message


class Match(NamedTuple):
    message_id: int
    number: int
    """Among those of its message."""


def folded(text: str) -> str:
    """Without accents, as the store's index has it, and of the same length."""
    return re.sub("[\u00c0-\u024f\u1e00-\u1eff]", lambda letter: unicodedata.normalize("NFD", letter[0])[0], text)


def find_matches(query: str, messages: Sequence[Message]) -> tuple[re.Pattern[str], list[Match]]:
    """Of the whole query if the chat holds it, and else of each word. The pattern is for `folded` text."""
    words = [re.escape(word) for word in folded(query).replace('"', " ").split()] or ["(?!)"]
    for between in (r"\s+", "|"):
        pattern = re.compile(rf"(?:(?<![a-z0-9])|(?![a-z0-9]))(?:{between.join(words)})", re.IGNORECASE)
        matches = [
            Match(message.id, number)
            for message in messages
            for number, _ in enumerate(pattern.finditer(folded(message.content)))
        ]
        if matches:
            break
    return pattern, matches
