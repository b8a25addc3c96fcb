"""The text layer of a PDF, through PDFium, with its forms filled in and its comments in place, through pypdf."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import Any

import pypdfium2
from pypdfium2 import raw

from draftlight import DraftlightError
from draftlight_app.store.attachments.marks import MAX_CHARACTERS, MAX_PAGES, PICTURES, PdfPart, check_length
from draftlight_app.store.attachments.pdf_glyphs import Box, read_pieces, turned
from draftlight_app.store.attachments.pdf_layout import Piece, lay_out

_PUSH_BUTTON, _PASSWORD = 1 << 16, 1 << 13  # Bits of a field's /Ff.
_SAMPLE_STEP = 25
_DRAWN_PIXELS, _LONGEST_SIDE = 2_800_000, 8000
"""An A4 page at 170 dots an inch. A page's size in points says little: scanners often write a point for each pixel."""
_PASSAGES = {"/StrikeOut": "Struck out", "/Highlight": "Highlighted"}


def read(data: bytes, name: str, part: int = 0, parts: int = 1) -> PdfPart:
    """Every so many pages, from the one with the number `part` on."""

    @cache
    def annotated() -> Any:
        import pypdf  # Slow to import, and seldom needed.

        return pypdf.PdfReader(io.BytesIO(data)).pages

    with closing(_open(data, name)) as document:
        _refuse_early(document, name)
        texts, total, left_out = {}, 0, Counter({"attached files": document.count_attachments() * (part == 0)})
        for number, page in _pages(document, part, parts):
            plain = all(kind == raw.FPDF_ANNOT_LINK for kind in _annotation_kinds(page))
            texts[number] = _page_text(page, None if plain else annotated()[number], left_out)
            check_length(total := total + len(texts[number]), name)
    return texts, left_out


def draw(data: bytes, name: str, numbers: Sequence[int]) -> list[bytes]:
    """These pages, from 1, as JPEG files."""
    drawn = []
    with closing(_open(data, name)) as document:
        document.init_forms()
        for number in numbers:
            with closing(document[number - 1]) as page:
                width, height = page.get_size()
                scale = min((_DRAWN_PIXELS / (width * height)) ** 0.5, _LONGEST_SIDE / max(width, height))
                page.render(scale).to_pil().convert("RGB").save(file := io.BytesIO(), "JPEG", quality=92)
                drawn.append(file.getvalue())
    return drawn


def _refuse_early(document: Any, name: str) -> None:
    """Counting is far quicker than laying out, but worth its time only if a sample of the pages looks too long."""

    def counts(step: int) -> Iterator[int]:
        return (len(page.get_textpage().get_text_range().replace("\r", "")) for _, page in _pages(document, 0, step))

    if sum(counts(_SAMPLE_STEP)) * _SAMPLE_STEP > 1.25 * MAX_CHARACTERS:
        for total in itertools.accumulate(counts(1)):
            check_length(total, name)


def _open(data: bytes, name: str) -> Any:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code not in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise
        raise DraftlightError(f"{name} is protected by a password. Save a copy without one, and attach that.") from None
    if len(document) > MAX_PAGES:
        raise DraftlightError(f"{name} has more than {MAX_PAGES:,} pages, the limit. Attach a part of it.")
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise DraftlightError(f"{name} is an XFA form, whose pages are empty. Print it to a PDF, and attach that.")
    return document


def _pages(document: Any, first: int, step: int) -> Iterator[tuple[int, Any]]:
    for number in range(first, len(document), step):
        with closing(document[number]) as page:
            yield number, page


def _annotation_kinds(page: Any) -> Iterator[int]:
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, number)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        raw.FPDFPage_CloseAnnot(annotation)
        yield kind


def _page_text(page: Any, annotated: Any, left_out: Counter[str]) -> str:
    text_page, rules, pictures = page.get_textpage(), [], 0
    for drawn in page.get_objects([raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = box = _bounds(drawn)
        if min(right - left, top - bottom) < 3:
            rules.append(box)
        else:
            pictures += drawn.type == raw.FPDF_PAGEOBJ_IMAGE
    by_angle = sorted(read_pieces(text_page, rules).items(), key=lambda item: -sum(len(p.text) for p in item[1]))
    (angle, main), *others = by_angle or [(0, [])]
    notes = []
    for box, text in _entries(annotated, text_page) if annotated is not None else ():
        left, bottom, right, top = turned(box, angle)
        notes.append(Piece(text, left, min(right, left + 15), max(bottom + 3, top - 12), 10.0))
    if len(main) > 20 and sum(len(piece.text) == 1 and piece.text > "\u3000" for piece in main) > 0.8 * len(main):
        parts = ["".join(piece.text for piece in main), lay_out([], notes)]  # Chinese or Japanese, from the top down.
    else:
        parts = [lay_out(main, notes)]
    text = "\n\n".join(filter(None, [*parts, *(lay_out(pieces) for _, pieces in others)]))
    left_out[PICTURES] += pictures * bool(text)
    return text


def _bounds(drawn: Any) -> Box:
    """On the page. PDFium gives those of an object within another in that one's coordinates."""
    box: Box = drawn.get_bounds()
    while (drawn := drawn.container) is not None:
        box = drawn.get_matrix().on_rect(*box)
    return box


def _entries(page: Any, text_page: Any) -> Iterator[tuple[Box, str]]:
    """The fields of a form and the comments, each with its place."""
    for annotation in (each.get_object() for each in page.annotations or ()):
        if not isinstance(annotation, dict) or "/Rect" not in annotation:
            continue
        kind, (x0, y0, x1, y1) = annotation.get("/Subtype"), map(float, annotation["/Rect"])
        left, bottom, right, top = min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)
        text = _field(annotation) if kind == "/Widget" else ""
        if kind not in ("/Widget", "/Link", "/Popup") and annotation.get("/Contents"):
            text = f"[Comment: {annotation['/Contents']}]"
        if kind in _PASSAGES and (passage := text_page.get_text_bounded(left + 1, bottom + 2, right - 1, top - 2)):
            text = f"[{_PASSAGES[kind]}: {' '.join(passage.split())}]{text}"
        if text:
            yield (left, bottom, right, top), re.sub(r"\r\n?", "\n", text)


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
