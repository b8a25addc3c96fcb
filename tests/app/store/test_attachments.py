import codecs
import random

import pytest

from draftlight import DraftlightError
from draftlight_app.store import Attachment, attachments, decode_text, read_attachment, recode
from support.pdf import write_pdf

TEXT = "Größe: 5 € – “naïve”\n\tdef f():\n"
WORLD = "一模型很快。\n" + "Привет 🦜\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    for text in [TEXT, WORLD]:
        (tmp_path / "Zoë 模型.py").write_bytes(text.replace("\n", ending).encode(encoding))
        shown = "" if "8" in encoding else encoding
        assert read_attachment(tmp_path / "Zoë 模型.py") == Attachment("Zoë 模型.py", text, shown)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "城市,天气\n北京,晴\n上海,多云\n"),
        ("big5", "會議改在下午三點。\n"),
        ("cp932", "名前,住所\nたなか,東京\n"),
        ("cp1251", "Привет, как дела?\n"),
        ("cp1252", "¿Cuántos años tienes, niño?\n"),
        ("mac-roman", "Où est la bibliothèque ? À côté.\n"),
        ("cp850", "name;preis\nMüller;5\nStraße;7\n"),
    ],
)
def test_an_older_encoding_is_read_and_named(encoding, text):
    decoded = decode_text(text.encode(encoding), "a file")
    assert decoded.text == text == text.encode(encoding).decode(decoded.encoding)


def test_a_wrong_guess_can_be_put_right():
    guessed = Attachment("a.txt", TEXT.encode("cp1252").decode("cp862"), "cp862")
    assert recode(guessed, "cp1252") == Attachment("a.txt", TEXT, "cp1252")
    with pytest.raises(DraftlightError, match="line 1 that are not utf-8"):
        recode(guessed, "utf-8")


@pytest.mark.parametrize(
    "text", ["\x1b[31mred\x1b[0m\x07\x0c", "BMW,3\n", "1 +ZeVnLIqe- ~{<:~}", "a\n" * 200_000 + "é"], ids=len
)
def test_utf_8_that_looks_like_something_else_is_text(text):
    assert decode_text(text.encode(), "a file") == (text, "")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (random.Random(0).randbytes(5000), "binary"),
        (bytes(5000), "binary"),
        (b"".join(n.to_bytes(2, "little") for n in range(200)), "binary"),
        (WORLD.encode()[:-2], "line 2 that are not utf-8"),
        (codecs.BOM_UTF16_LE + b"a\0b", "not utf-16"),
        (b"x" * 1_000_001, "1,000,000 characters"),
        (b"x" * 5_000_000, "1,000,000 characters"),
        (b"%PDF-1.4 cut short", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_refused_by_name(tmp_path, data, cause):
    (tmp_path / "my file").write_bytes(data)
    with pytest.raises(DraftlightError, match=f"^my file .*{cause}"):
        read_attachment(tmp_path / "my file")


def test_a_folder_and_a_missing_file_are_refused_by_name(tmp_path):
    with pytest.raises(DraftlightError, match="is a folder"):
        read_attachment(tmp_path)
    with pytest.raises(DraftlightError, match=r"gone\.txt"):
        read_attachment(tmp_path / "gone.txt")


@pytest.mark.parametrize("encryption", [{}, {"user_password": "", "owner_password": "owner", "algorithm": "AES-256"}])
def test_a_pdf_gives_the_text_of_its_pages(tmp_path, encryption):
    path = write_pdf(tmp_path / "paper.PDF", ["Café one", None, "Three"], **encryption)
    assert read_attachment(path).text == "Café one\n\n[Page 2 has no text]\n\nThree"


@pytest.mark.parametrize(
    ("pages", "encryption", "cause"),
    [([None], {}, "scan"), (["a"], {"user_password": "secret"}, "password"), (["a"] * 4, {}, "more than 3 pages")],
)
def test_a_pdf_that_cannot_be_used_is_refused_by_name(tmp_path, monkeypatch, pages, encryption, cause):
    monkeypatch.setattr(attachments, "MAX_PDF_PAGES", 3)
    with pytest.raises(DraftlightError, match=rf"^a\.pdf .*{cause}"):
        read_attachment(write_pdf(tmp_path / "a.pdf", pages, **encryption))
