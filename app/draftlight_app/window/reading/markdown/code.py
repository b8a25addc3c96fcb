"""Highlighted code, a chunk of lines at a time, so that a growing block costs no more than a short one."""

from collections.abc import Iterator
from functools import lru_cache

from pygments.lexer import Lexer
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String, _TokenType

from draftlight_app.window.state.background import Prepared

_CHUNK = 30
"""Lines."""
_LONGEST_CHUNK = 6000
"""Characters. Minified code and data go without colours."""
_COLOURS = (
    (Comment.Preproc, "keyword"),
    (Comment, "muted"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (String, "string"),
    (Number, "number"),
    (Name.Builtin, "number"),
    (Name.Attribute, "number"),
    (Name.Function, "function"),
    (Name.Class, "function"),
    (Name.Tag, "function"),
    (Name.Decorator, "function"),
    (Generic.Inserted, "accepted"),
    (Generic.Deleted, "rejected"),
)
Coloured = tuple[tuple[str, str], ...]
"""One line: its pieces of text, each with the name of a theme colour or none."""


def _load(language: str) -> Lexer:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language)


_lexers = Prepared(_load, size=100)


def lexer_for(language: str) -> Lexer | None:
    """None for an unknown language. Raises `NotReadyError` at first: a lexer compiles many patterns."""
    return _lexers.get(language.lower()) if language else None


def chunks(lines: list[str], lexer: Lexer | None) -> Iterator[tuple[Coloured, ...]]:
    done = 0
    while done < len(lines):
        chunk = _chunk(tuple(lines[done : done + _CHUNK]), lexer, done + _CHUNK >= len(lines))
        done += len(chunk)
        yield chunk


@lru_cache(maxsize=256)
def _chunk(lines: tuple[str, ...], lexer: Lexer | None, last: bool) -> tuple[Coloured, ...]:
    """Unless it is the last, a chunk ends where no string or comment is open."""
    text = "\n".join(lines) + "\n"
    plain = tuple(((line, ""),) for line in lines)
    if lexer is None or len(text) > _LONGEST_CHUNK:
        return plain
    result: list[list[tuple[str, str]]] = [[]]
    safe = len(lines)
    for _, kind, value in lexer.get_tokens_unprocessed(text):
        colour = _colour(kind)
        for number, piece in enumerate(value.split("\n")):
            if number:
                if not colour and not last:
                    safe = len(result)
                result.append([])
            if result[-1] and result[-1][-1][1] == colour:
                piece = result[-1].pop()[0] + piece
            if piece:
                result[-1].append((piece, colour))
    if tuple("".join(piece for piece, _ in line) for line in result[:-1]) != lines:
        return plain  # A few lexers drop or add characters.
    return tuple(tuple(line) for line in result[:safe])


@lru_cache(maxsize=512)
def _colour(kind: _TokenType) -> str:
    return next((colour for parent, colour in _COLOURS if kind[: len(parent)] == parent), "")
