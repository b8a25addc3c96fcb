"""The text of a file that is attached to a message."""

import io
import logging
import os
from pathlib import Path

from draftlight import DraftlightError
from draftlight_app.store.files import read_file
from draftlight_app.store.records import Attachment
from draftlight_app.store.text import decode_text, whole_characters

MAX_CHARACTERS = 1_000_000
MAX_PDF_BYTES, MAX_PDF_PAGES = 50 * 2**20, 1000
ATTACHMENT_LIMITS = (
    f"Text, source and PDF files of up to {MAX_CHARACTERS:,} characters; "
    f"a PDF may have {MAX_PDF_PAGES:,} pages and {MAX_PDF_BYTES // 2**20} MiB."
)
_LIGATURES = str.maketrans({"\ufb00": "ff", "\ufb01": "fi", "\ufb02": "fl", "\ufb03": "ffi", "\ufb04": "ffl", "\0": ""})


def read_attachment(path: str | os.PathLike[str]) -> Attachment:
    """A long PDF takes seconds."""
    file = Path(path)
    name = whole_characters(file.name)
    try:
        if file.exists() and not file.is_dir() and not file.is_file():
            raise DraftlightError(f"{name} is not an ordinary file.")
        size = file.stat().st_size
        with file.open("rb") if file.is_file() else io.BytesIO() as start:
            is_pdf = start.read(1024).lstrip().startswith(b"%PDF-") or file.suffix.lower() == ".pdf"
    except OSError as error:
        raise DraftlightError(f"Cannot read {file}: {error.strerror or error}.") from error
    if not is_pdf and file.is_file() and size > 4 * MAX_CHARACTERS + 4:  # No character takes more than four bytes.
        raise _too_long(name)
    data = read_file(file, MAX_PDF_BYTES, "a PDF")
    text, encoding = (_pdf_text(data, name), "") if is_pdf else decode_text(data, name)
    if len(text) > MAX_CHARACTERS:
        raise _too_long(name)
    if not text.strip():
        raise DraftlightError(f"{name} is empty.")
    return Attachment(name, text, encoding)


def recode(file: Attachment, encoding: str) -> Attachment:
    """The same bytes, read in another encoding."""
    try:
        data = file.text.encode(file.encoding or "utf-8")
    except (LookupError, ValueError):  # An import can name any encoding.
        raise DraftlightError(f"{file.name} was not read as {file.encoding}. Attach it again.") from None
    return Attachment(file.name, *decode_text(data, file.name, encoding))


def _pdf_text(data: bytes, name: str) -> str:
    import pypdf  # Slow to import, and seldom needed.

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings quote the document.
    pages: list[str] = []
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise DraftlightError(f"{name} is protected by a password. Save a copy without one, and attach that.")
        if len(reader.pages) > MAX_PDF_PAGES:
            raise DraftlightError(f"{name} has more than {MAX_PDF_PAGES:,} pages, the limit. Attach a part of it.")
        for page in reader.pages:
            pages.append(page.extract_text().strip())
            if sum(map(len, pages)) > MAX_CHARACTERS:
                raise _too_long(name)
    except DraftlightError:
        raise
    except Exception as error:  # pypdf raises errors of every kind on a broken file.
        raise DraftlightError(f"{name} is damaged or not a PDF. Save it again, or attach its text.") from error
    if not any(character.isalnum() for page in pages for character in page):
        raise DraftlightError(f"{name} has no text; it is probably a scan. Run text recognition (OCR) on it first.")
    text = "\n\n".join(page or f"[Page {number} has no text]" for number, page in enumerate(pages, 1))
    return whole_characters(text.translate(_LIGATURES))


def _too_long(name: str) -> DraftlightError:
    return DraftlightError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters. Attach a part of it.")
