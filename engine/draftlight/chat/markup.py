"""Compares pieces of a chat format by whole tags and words, so that `<think>` and `</think>` share nothing."""

import re
from collections.abc import Iterable

TAG = re.compile(r"<[^<>\s\x01-\x03]+>|\[/?[A-Z][A-Z_ ]*\]")
_UNIT = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)


def units(text: str) -> list[str]:
    return _UNIT.findall(text)


def shared_start(*texts: str) -> str:
    return "".join(_shared(map(units, texts)))


def shared_end(*texts: str) -> str:
    return "".join(reversed(_shared(units(text)[::-1] for text in texts)))


def _shared(lists: Iterable[list[str]]) -> list[str]:
    shared = []
    for first, *others in zip(*lists, strict=False):
        if any(other != first for other in others):
            break
        shared.append(first)
    return shared


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Finds the longest of them, as its one group. With no texts it finds nothing."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})")


def possible_start(text: str, marks: Iterable[str]) -> int:
    """Where the end of `text` could be the start of a mark; the length of `text` if nowhere."""
    starts = (
        at for mark in marks for at in range(max(len(text) - len(mark) + 1, 0), len(text)) if mark.startswith(text[at:])
    )
    return min(starts, default=len(text))
