"""The runs of a paragraph, a heading or a cell, each with its place in that text."""

import re
from collections.abc import Iterator
from functools import lru_cache

from markdown_it.token import Token

from draftlight_app.window.reading.markdown.items import Run
from draftlight_app.window.reading.markdown.syntax import inline_tokens

BREAK = "\n"
"""The text of a run that ends a line. Models mean their line breaks, so a soft one counts too."""
_LONGEST_CACHED = 1000  # characters
_ADDRESS = re.compile(r"(https?://[^\s<>\"\u2e80-\uffef]*[^\s<>\"'.,;:!?)\]\u2e80-\uffef])")


def inline_runs(text: str) -> tuple[Run, ...]:
    """A formula's run holds its TeX; the others hold what is shown."""
    # A long text is most likely a growing paragraph, and a cache would keep every stage of it.
    return _cached(text) if len(text) <= _LONGEST_CACHED else _parsed(text)


def _parsed(text: str) -> tuple[Run, ...]:
    return tuple(_runs(text, inline_tokens(text)))


_cached = lru_cache(maxsize=4096)(_parsed)


def _runs(text: str, tokens: list[Token]) -> Iterator[Run]:
    at, link, title = 0, "", ""
    styles: list[str] = []

    def find(piece: str) -> tuple[int, int]:
        nonlocal at
        if (start := text.find(piece, at)) < 0:
            return at, at
        at = start + len(piece)
        return start, at

    for token in tokens:
        style = tuple(styles)
        match token.type:
            case "text" if token.content:
                for number, piece in enumerate([token.content] if link else _ADDRESS.split(token.content)):
                    if piece:
                        yield Run(piece, *find(piece), style, piece if number % 2 else link)
            case "text_special":
                yield Run(token.content.replace("\n", " "), *find(token.markup), style, link)
            case "code_inline":
                find(token.markup)
                start = text.replace("\n", " ").find(token.content, at)
                for line in text[start : start + len(token.content)].splitlines(keepends=True):
                    yield Run(line.replace("\n", " "), *find(line), (*style, "code"), link)
                find(token.markup)
            case "softbreak" | "hardbreak":
                yield Run(BREAK, *find("\n"))
            case "br":
                yield Run(token.content, *find(token.content), (*style, "br"), link)
            case "math":
                kind = "display" if token.meta["display"] else "math"
                yield Run(token.content.strip(), token.meta["start"], token.meta["end"], (*style, kind), link)
            case "image":  # Never fetched: it becomes a link.
                about = f"{token.content} {token.attrs.get('title', '')}".strip()
                name = f"[image: {about}]" if about else "[image]"
                address = link or str(token.attrs["src"])
                yield Run(name.replace("\n", " "), token.meta["start"], token.meta["end"], style, address)
            case "link_open":
                link, title = str(token.attrs["href"]), str(token.attrs.get("title", ""))
                find("<" if token.markup == "autolink" else "[")
            case "link_close":
                link = ""
                if title:
                    yield Run(f" ({title})".replace("\n", " "), *find(title), style)
            case _ if token.nesting:
                find(token.markup)
                styles = [*styles, token.tag] if token.nesting > 0 else styles[:-1]
        at = token.meta.get("end", at)
