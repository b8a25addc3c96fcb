"""The text of Word documents and Excel workbooks. A table is a row a line, with a bar between its cells."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from typing import Any

from draftlight import DraftlightError
from draftlight_app.store.files import open_zip, unpack_member

MAX_UNPACKED, MAX_CELLS = 32 * 2**20, 2_000_000
"""Bytes of XML, and cells with the empty ones among them."""


def read_word(data: bytes, name: str) -> Iterator[str]:
    from docx2python import docx2python  # Slow to import, and seldom needed.

    _check_parts(data, name, "word/")
    with docx2python(io.BytesIO(data)) as document:
        # docx2python would part the row around a table within a cell, so only that table's paragraphs stay.
        body = document.docx_reader.file_of_type("officeDocument").root_element
        for inner in reversed(list(body.iterfind(".//{*}tc/{*}tbl"))):
            for paragraph in list(inner.iterfind("{*}tr/{*}tc/{*}p")):
                inner.addprevious(paragraph)
            if not list(inner.iter("{*}t")):
                inner.getparent().remove(inner)
        for part in ("header", "body", "footnotes", "endnotes", "footer"):
            lines = [line for table in getattr(document, f"{part}_pars") for line in _word_lines(table)]
            if any(lines):
                yield f"\n[{part.capitalize()}]\n" * (part != "body") + "\n" * (part == "body")
                yield from (f"{line}\n" for line in (lines if part == "body" else dict.fromkeys(filter(None, lines))))
        for passage, author, _, comment in document.comments:
            yield f"\n[Comment by {author} on “{passage}”: {comment}]"


def _word_lines(table: Any) -> Iterator[str]:
    """docx2python gives plain paragraphs as a table of one cell."""
    for row in table:
        cells = [[re.sub(r"----media/\S+?----", "[picture]", "".join(p.run_strings)) for p in cell] for cell in row]
        if len(row) > 1:
            yield _row(" ".join(cell) for cell in cells)
        else:
            yield from (line.rstrip() for cell in cells for line in cell)


def read_excel(data: bytes, name: str) -> Iterator[str]:
    from openpyxl import load_workbook

    _check_parts(data, name, "xl/")
    warnings.filterwarnings("ignore", module="openpyxl")  # Of features that it would lose in saving.
    results, formulas = (load_workbook(io.BytesIO(data), read_only=True, data_only=only) for only in (True, False))
    count = 0
    for sheet, source in zip(results.worksheets, formulas.worksheets, strict=True):
        sheet.reset_dimensions()  # Some programs state them wrongly, which would cut the sheet short.
        source.reset_dimensions()
        heading, width = f"\n[Sheet: {sheet.title}{', hidden' * (sheet.sheet_state != 'visible')}]\n", 0
        for row, written in zip(sheet.iter_rows(), source.iter_rows(values_only=True), strict=True):
            if (count := count + max(len(row), 1)) > MAX_CELLS:
                raise DraftlightError(f"{name} has more than {MAX_CELLS:,} cells, the limit. Attach a part of it.")
            cells = [_shown(cell, formula) for cell, formula in zip(row, written, strict=True)]
            if used := max((number for number, text in enumerate(cells, 1) if text), default=0):
                width = max(width, used)
                yield f"{heading}{_row((cells + [''] * width)[:width])}\n"
                heading = ""


def _shown(cell: Any, formula: Any) -> str:
    """Dates are ISO 8601. A workbook that no spreadsheet program has saved has formulas without results."""
    match cell.value:
        case None:
            return "" if cell.data_type == "str" else str(getattr(formula, "text", formula) or "")
        case bool(value):
            return str(value).upper()
        case datetime() as value:
            return value.isoformat(" ") if value.time() != time() else value.date().isoformat()
        case int(value) | float(value) if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
            return f"{value * 100:.13g}%"
        case int(value) if re.fullmatch("0+", cell.number_format):  # A postal code keeps its zeros.
            return str(value).zfill(len(cell.number_format))
        case float(value):
            return f"{value:.15g}"
    return str(cell.value)


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _check_parts(data: bytes, name: str, folder: str) -> None:
    with open_zip(io.BytesIO(data), name) as archive:
        parts = [member for member in archive.infolist() if not re.search("/(media|embeddings)/", member.filename)]
        if not any(member.filename.startswith(folder) for member in parts):
            raise ValueError("Another kind of file.")
        if sum(member.file_size for member in parts) > MAX_UNPACKED:
            limit = f"{MAX_UNPACKED // 2**20} MiB"
            raise DraftlightError(f"{name} unpacks to more than {limit} of text, the limit. Attach a part of it.")
        for member in parts:  # A size that is stated too low fails its checksum here.
            unpack_member(archive, member, name)
