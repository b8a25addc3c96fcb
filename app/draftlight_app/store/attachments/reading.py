"""Tells the kinds of file apart, and holds each to the limits."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from draftlight import DraftlightError
from draftlight_app.store.attachments import office, pdf
from draftlight_app.store.files import read_file
from draftlight_app.store.records import Attachment
from draftlight_app.store.text import decode_text, whole_characters

MAX_CHARACTERS, MAX_BYTES = 1_000_000, 50 * 2**20
ATTACHMENT_LIMITS = (
    f"Text, source, PDF, Word (.docx) and Excel (.xlsx) files of up to {MAX_CHARACTERS:,} characters and "
    f"{MAX_BYTES // 2**20} MiB; a PDF may have {pdf.MAX_PAGES:,} pages."
)
_READERS: dict[str, tuple[str, Callable[[bytes, str], Iterator[str]]]] = {
    ".pdf": ("a PDF", pdf.read),
    **dict.fromkeys((".docx", ".docm", ".dotx"), ("a Word document", office.read_word)),
    **dict.fromkeys((".xlsx", ".xlsm", ".xltx"), ("an Excel workbook", office.read_excel)),
}
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


def read_attachment(path: str | os.PathLike[str]) -> Attachment:
    """A long document takes seconds."""
    file = Path(path)
    name = whole_characters(file.name)
    if os.path.exists(file) and not file.is_dir() and not file.is_file():  # noqa: PTH110  Path's own can raise.
        raise DraftlightError(f"{name} is not an ordinary file.")
    data = read_file(file, MAX_BYTES, "an attachment")
    if data.startswith(_COMPOUND_FILE):
        raise DraftlightError(
            f"{name} is in an old Office format, or has a password. Save it as .docx or .xlsx without one."
        )
    suffix = ".pdf" if data[:1024].lstrip().startswith(b"%PDF-") else file.suffix.lower()
    if suffix in _READERS:
        text, encoding = _document(data, name, *_READERS[suffix]), ""
    elif len(data) > 4 * MAX_CHARACTERS + 4:  # No character takes more than four bytes.
        raise _too_long(name)
    else:
        text, encoding = decode_text(data, name)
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


def _document(data: bytes, name: str, kind: str, read: Callable[[bytes, str], Iterator[str]]) -> str:
    pieces, size = [], 0
    try:
        for piece in read(data, name):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_CHARACTERS:
                raise _too_long(name)
    except DraftlightError:
        raise
    except Exception as error:  # The libraries raise errors of every kind on a broken file.
        raise DraftlightError(f"{name} is damaged or not {kind}. Save it again, or attach its text.") from error
    return whole_characters("".join(pieces).strip("\n"))


def _too_long(name: str) -> DraftlightError:
    return DraftlightError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters. Attach a part of it.")
