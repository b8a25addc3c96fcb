"""The text layer of a PDF, with its tables in columns and its forms filled in."""

import io
import logging
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from draftlight import DraftlightError

MAX_PAGES = 1000
_LIGATURES = str.maketrans({"\ufb00": "ff", "\ufb01": "fi", "\ufb02": "fl", "\ufb03": "ffi", "\ufb04": "ffl", "\0": ""})
_GAP = re.compile(r"(?<=\S) {3,}(?=\S)")
_PUSH_BUTTON, _PASSWORD = 1 << 16, 1 << 13  # Bits of a field's /Ff.


def read(data: bytes, name: str) -> Iterator[str]:
    import pypdf  # Slow to import, and seldom needed.

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings quote the document.
    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise DraftlightError(f"{name} is protected by a password. Save a copy without one, and attach that.")
    if len(reader.pages) > MAX_PAGES:
        raise DraftlightError(f"{name} has more than {MAX_PAGES:,} pages, the limit. Attach a part of it.")
    if reader.root_object.get("/NeedsRendering") == True:  # noqa: E712  pypdf's False is true to Python.
        raise DraftlightError(f"{name} is an XFA form, whose pages are empty. Print it to a PDF, and attach that.")
    has_text = False
    for number, page in enumerate(reader.pages, 1):
        text = _page_text(page).translate(_LIGATURES)
        has_text = has_text or any(map(str.isalnum, text))
        yield "\n\n" * (number > 1) + (text or f"[Page {number} has no text]")
    if not has_text:
        raise DraftlightError(f"{name} has no text; it is probably a scan. Run text recognition (OCR) on it first.")


def _page_text(page: Any) -> str:
    """As laid out where that tells cells or fields apart; else in the order in which it is drawn."""
    drawn = str(page.extract_text()).strip()
    entries = _entries(page)
    # Each entry is drawn as a short mark, which no font lacks and which pushes nothing aside.
    marks = {f"`{number}`": entry for number, entry in enumerate(entries)}
    laid_out = _laid_out(page, {mark: place for mark, (place, _) in marks.items()})
    if not entries or _lacks(laid_out, drawn):
        return "\n".join([_with_tables(drawn, laid_out), *(text for _, text in entries)]).strip()
    unplaced = [text for mark, (_, text) in marks.items() if mark not in laid_out]
    return "\n".join([re.sub(r"`\d+`", lambda m: marks[m[0]][1] if m[0] in marks else m[0], laid_out), *unplaced])


def _with_tables(drawn: str, laid_out: str) -> str:
    lines = [line for line in laid_out.split("\n") if line]
    gaps = [len(_GAP.findall(line)) for line in lines]
    if any(gaps) and "".join(drawn.split()) == "".join(laid_out.split()):
        return laid_out
    if sum(count >= 2 for count in gaps) < 2:
        return drawn
    if not _lacks(laid_out, drawn) and sum(map(_is_prose, drawn.split("\n"))) < len(lines) / 2:
        return laid_out
    # The layout would run an article's columns together, so its tables come a second time.
    rows = [line for line, now, before in zip(lines, gaps, [0, *gaps], strict=False) if now >= 2 or now * before >= 2]
    return "\n".join([drawn, "[The tables of this page, in columns]", *rows])


def _lacks(text: str, other: str) -> bool:
    return bool(Counter("".join(other.split())) - Counter(text))


def _is_prose(line: str) -> bool:
    words = line.split()
    return len(words) >= 7 and sum(map(str.islower, words)) > len(words) / 2 and " " * 5 not in line.strip()


def _laid_out(page: Any, marks: dict[str, tuple[float, float]]) -> str:
    from pypdf import PageObject
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def entry(owner: Any, key: str) -> Any:
        return owner[key] if key in owner else {}  # noqa: SIM401  Its `get` does not follow references.

    def lay_out(content: bytes, resources: Any) -> str:
        font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier", "/Encoding": "/WinAnsiEncoding"}
        mark_font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
        fonts = DictionaryObject({**entry(resources, "/Font"), NameObject("/Mark"): mark_font})
        stream, sheet = DecodedStreamObject(), PageObject(page.pdf)
        stream.set_data(content)
        sheet[NameObject("/Contents")] = stream
        sheet[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        return sheet.extract_text(extraction_mode="layout", layout_mode_strip_rotated=False)

    resources, contents = entry(page, "/Resources"), page.get_contents()
    drawing = "".join(f" BT /Mark 10 Tf {x:.1f} {y:.1f} Td ({mark}) Tj ET" for mark, (x, y) in marks.items())
    own = f"q {drawing} Q\n".encode() + (b"" if contents is None else contents.get_data())
    # pypdf lays out only a page's own text, and some programs put all of theirs in an object that the page draws.
    inner = [each.get_object() for each in entry(resources, "/XObject").values()]
    forms = [(x.get_data(), entry(x, "/Resources") or resources) for x in inner if x.get("/Subtype") == "/Form"]
    try:
        text = "\n".join(textwrap.dedent(lay_out(*part)) for part in [(own, resources), *forms])
    except Exception:  # This mode takes fewer fonts than the plain one, whose text then stands.
        return ""
    # The wide spaces of justified text are no gaps between cells.
    lines = (re.sub(r"(?<=\S) +", " ", line) if _is_prose(line) else line for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, lines))).strip("\n")


def _entries(page: Any) -> list[tuple[tuple[float, float], str]]:
    """The fields of a form and the comments, each with the place of its text."""
    entries = []
    for annotation in (each.get_object() for each in page.annotations or ()):
        if not isinstance(annotation, dict) or "/Rect" not in annotation:
            continue
        kind, (left, bottom, right, top) = annotation.get("/Subtype"), map(float, annotation["/Rect"])
        text = _field(annotation) if kind == "/Widget" else ""
        if kind not in ("/Widget", "/Link", "/Popup") and annotation.get("/Contents"):
            text = f"[Comment: {annotation['/Contents']}]"
        if text:
            entries.append(((min(left, right), min(bottom, top) + 3), re.sub(r"\r\n?", "\n", text)))
    return entries


def _field(widget: Any) -> str:
    kind, flags, value = (widget.get_inherited(key) for key in ("/FT", "/Ff", "/V"))
    if (flags or 0) & (_PUSH_BUTTON | _PASSWORD):
        return ""
    if kind == "/Btn":
        state = str(widget.get("/AS") or value or "/Off").removeprefix("/")
        value = "not ticked" if state == "Off" else "ticked" if state in ("Yes", "On", "1") else f"ticked ({state})"
    elif kind == "/Sig":
        value = value and "signed"
    elif hasattr(value, "get_data"):  # A long text.
        from pypdf.generic import create_string_object

        value = create_string_object(value.get_data())
    elif kind == "/Ch" and value:  # A choice can be stored by another name than it shows.
        options = (option.get_object() for option in widget.get_inherited("/Opt") or ())
        shown = {option[0]: option[1] for option in options if isinstance(option, list)}
        value = ", ".join(str(shown.get(each, each)) for each in (value if isinstance(value, list) else [value]))
    return f"[{widget.get_inherited('/TU') or widget.get_inherited('/T') or 'Field'}: {value or 'empty'}]"
