"""Tells the kinds of file apart, and holds each to the limits."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import psutil

from draftlight import DraftlightError
from draftlight.internal import CrashError, Remote
from draftlight_app.store.attachments.marks import MAX_CHARACTERS, MAX_PAGES, Paged, PdfPart, check_length, joined_pages
from draftlight_app.store.files import read_file
from draftlight_app.store.records import Attachment
from draftlight_app.store.text import decode_text, whole_characters

MAX_BYTES, MAX_SECONDS = 50 * 2**20, 120
MOST_FILES = 12
"""Of one message."""
ATTACHMENT_LIMITS = (
    f"Text, source, PDF, Word, Excel, PowerPoint, OpenDocument, RTF and EPUB files of up to {MAX_CHARACTERS:,} "
    f"characters and {MAX_BYTES // 2**20} MiB; a PDF may have {MAX_PAGES:,} pages."
)
_SHARED_BYTES, _MOST_CHILDREN = 300_000, 4
_KINDS = {
    "a PDF": ".pdf",
    "a Word document": ".docx .docm .dotx",
    "an Excel workbook": ".xlsx .xlsm .xltx .xlsb",
    "a PowerPoint presentation": ".pptx .pptm .ppsx .potx",
    "an OpenDocument file": ".odt .ods .odp",
    "an e-book": ".epub",
}
_COMPOUND_FILE, _ZIP = b"\xd0\xcf\x11\xe0", b"PK\x03\x04"
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")


def read_attachment(path: str | os.PathLike[str], encoding: str | None = None) -> Attachment:
    """A document takes a second, and a long one several. `encoding` is for a text file."""
    file = Path(path)
    name = whole_characters(file.name)
    if os.path.exists(file) and not file.is_dir() and not file.is_file():  # noqa: PTH110  Path's own can raise.
        raise DraftlightError(f"{name} is not an ordinary file.")
    data = read_file(file, MAX_BYTES, "an attachment")
    if data and (_called(name) or data[:1024].lstrip().startswith((b"%PDF-", rb"{\rtf", _COMPOUND_FILE, _ZIP))):
        (text, pages), encoding = _in_children(data, name), ""
    else:
        check_length(len(data) // 4 - 1, name)  # No character takes more than four bytes.
        (text, encoding), pages = decode_text(data, name, encoding), ()
    check_length(len(text), name)
    if not text.strip():
        raise DraftlightError(f"{name} is empty.")
    return Attachment(name, text, encoding, pages)


def recode(file: Attachment, encoding: str) -> Attachment:
    """The same bytes, read in another encoding."""
    try:
        data = file.text.encode(file.encoding or "utf-8")
    except (LookupError, ValueError):  # An import can name any encoding.
        raise DraftlightError(f"{file.name} was not read as {file.encoding}. Attach it again.") from None
    return Attachment(file.name, *decode_text(data, file.name, encoding), passages=file.passages)


def _called(name: str) -> str | None:
    return next((kind for kind, suffixes in _KINDS.items() if Path(name).suffix.lower() in suffixes.split()), None)


def _in_children(data: bytes, name: str) -> Paged:
    """A long PDF's pages are shared among several."""
    if not _is_pdf(data) or len(data) < _SHARED_BYTES:
        return cast(Paged, in_a_child("read_document", data, name))
    count = min(psutil.cpu_count(logical=False) or 1, _MOST_CHILDREN)
    with ThreadPoolExecutor(count) as pool:
        parts = list(pool.map(lambda part: in_a_child("read_pdf_part", data, name, part, count), range(count)))
    text, pages = joined_pages(parts, name)
    return whole_characters(text), pages


def in_a_child(function: str, data: bytes, name: str, *more: int) -> Any:
    """The readers are native code, which a broken file can crash, or keep busy for ever."""
    try:
        with closing(Remote(__name__)) as child:
            return child.call(function, data, name, *more, seconds=MAX_SECONDS)
    except TimeoutError:
        raise DraftlightError(
            f"{name} takes more than {MAX_SECONDS} s to read, the limit. Attach a part of it."
        ) from None
    except CrashError as error:
        raise DraftlightError(f"The reader failed on {name}: {error}. Save it again, or attach its text.") from None


def read_document(data: bytes, name: str) -> Paged:
    """By its content, whatever it is called."""
    with _explained(name):
        text, pages = joined_pages([read_pdf_part(data, name, 0, 1)], name) if _is_pdf(data) else _read(data, name)
        return whole_characters(text), pages


def read_pdf_part(data: bytes, name: str, part: int, parts: int) -> PdfPart:
    from draftlight_app.store.attachments import pdf  # Each library is slow to import.

    with _explained(name):
        return pdf.read(data, name, part, parts)


def draw_pdf_pages(data: bytes, name: str, *numbers: int) -> list[bytes]:
    from draftlight_app.store.attachments import pdf

    with _explained(name):
        return pdf.draw(data, name, numbers)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except DraftlightError:
        raise
    except Exception as error:  # The libraries raise errors of every kind on a broken file.
        raise DraftlightError(
            f"{name} could not be read as {_called(name) or 'a document'}: it is damaged, of another kind, or uses "
            f"something that the reader lacks ({type(error).__name__}). Save it again, or attach its text."
        ) from error


def _is_pdf(data: bytes) -> bool:
    return b"%PDF-" in data[:1024] and not data.startswith((_ZIP, _COMPOUND_FILE))


def _read(data: bytes, name: str) -> Paged:
    import anydoc

    if data.startswith(_COMPOUND_FILE) and _ENCRYPTED in data:
        raise DraftlightError(f"{name} is protected by a password. Save a copy without one, and attach that.")
    kind = anydoc.format_from_bytes(data)
    if kind is None and _called(name) is None:
        raise DraftlightError(f"{name} is a binary file, not text. Save or export it as text first.")
    if (kind := kind or anydoc.format_from_path(name) or "xlsx") in ("doc", "ppt"):
        raise DraftlightError(
            f"{name} is in an old Office format, where 10⁶ would be read as 106. Save it as .{kind}x."
        )
    if kind == "xlsx" and data.startswith(_ZIP) and b"workbook.bin" not in data:
        from draftlight_app.store.attachments import excel

        return excel.read(data, name), ()
    from draftlight_app.store.attachments import office

    text = office.read(data, name, kind)
    return text, office.slide_starts(text) if kind in ("pptx", "odp") else ()
