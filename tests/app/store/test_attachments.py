import codecs
import random
import zipfile
from datetime import datetime

import docx
import openpyxl
import pytest

from draftlight import DraftlightError
from draftlight_app.store import Attachment, decode_text, read_attachment, recode
from draftlight_app.store.attachments import office, pdf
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
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old Office format"),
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
    monkeypatch.setattr(pdf, "MAX_PAGES", 3)
    with pytest.raises(DraftlightError, match=rf"^a\.pdf .*{cause}"):
        read_attachment(write_pdf(tmp_path / "a.pdf", pages, **encryption))


LEDGER = [("item", "in", "out"), ("wages", "900", ""), ("bread", "", "4")]


@pytest.mark.parametrize("by_column", [False, True])
def test_a_cell_of_a_pdf_table_stands_under_its_heading(tmp_path, by_column):
    cells = [(20 + 80 * x, 200 - 16 * y, text) for y, row in enumerate(LEDGER) for x, text in enumerate(row)]
    cells += [(20 + 80 * x, 152, text) for x, text in enumerate(("sum", "900", "4"))]
    path = write_pdf(tmp_path / "a.pdf", [sorted(cells) if by_column else cells])
    head, wages, bread, _ = read_attachment(path).text.split("\n")
    assert (wages.index("900"), bread.index("4")) == (head.index("in"), head.index("out"))


def test_the_columns_of_an_article_are_not_run_together(tmp_path):
    lines = [(20 + 250 * x, 200 - 14 * y, f"this is line {y} of column {x} here") for x in range(2) for y in range(3)]
    assert read_attachment(write_pdf(tmp_path / "a.pdf", [lines])).text.split("\n") == [text for *_, text in lines]


def test_a_forms_values_stand_beside_their_labels(tmp_path):
    def field(y, **entries):
        return {"/Subtype": "/Widget", "/Rect": [100, y - 3, 200, y + 12]} | {f"/{k}": v for k, v in entries.items()}

    labels = [(20, 200 - 30 * number, text) for number, text in enumerate(["Name", "Married", "Retired", "Town"])]
    fields = [
        field(200, FT="/Tx", T="f1", V="Zoë 模型"),
        field(170, FT="/Btn", T="c1", V="/Yes", AS="/Yes"),
        field(140, FT="/Btn", T="c2", AS="/Off"),
        field(110, FT="/Ch", T="town", TU="Your town", V="k", Opt=[["b", "Bonn"], ["k", "Köln"]]),
        field(80, FT="/Tx", T="pin", V="1234", Ff=1 << 13),
        field(50, Subtype="/FreeText", Contents="Typed on top"),
    ]
    text = read_attachment(write_pdf(tmp_path / "a.pdf", [labels], fields)).text
    assert [" ".join(line.split()) for line in text.split("\n") if line] == [
        "Name [f1: Zoë 模型]",
        "Married [c1: ticked]",
        "Retired [c2: not ticked]",
        "Town [Your town: Köln]",
        "[Comment: Typed on top]",
    ]


def test_a_word_document_gives_its_text_tables_header_and_comments(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.add_comment(document.add_paragraph("Größe <b> & 模型").runs, "Is it?", "Zoë")
    table = document.add_table(3, 3)
    for y, row in enumerate(LEDGER):
        for x, text in enumerate(row):
            table.cell(y, x).text = text
    table.cell(2, 0).add_table(1, 2).cell(0, 1).text = "rye"
    document.add_paragraph("After")
    document.save(tmp_path / "a.DOCX")
    assert read_attachment(tmp_path / "a.DOCX").text == (
        "[Header]\nDraft\n\nGröße <b> & 模型\n| item | in | out |\n| wages | 900 |  |\n| bread rye |  | 4 |\nAfter\n\n"
        "[Comment by Zoë on “Größe <b> & 模型”: Is it?]"
    )


def test_a_workbook_gives_each_sheet_with_its_empty_cells_and_its_values_as_meant(tmp_path):
    book = openpyxl.Workbook()
    for row in LEDGER:
        book.active.append([int(text) if text.isdigit() else text or None for text in row])
    book.create_sheet("Empty")
    other = book.create_sheet("More")
    other.append([datetime(2026, 2, 1), 0.075, 1067, 0.1 + 0.2, True, "=1+1", "a|b\nc"])
    other["B1"].number_format, other["C1"].number_format, other.sheet_state = "0.0%", "00000", "hidden"
    book.save(tmp_path / "a.xlsx")
    assert read_attachment(tmp_path / "a.xlsx").text == (
        "[Sheet: Sheet]\n| item | in | out |\n| wages | 900 |  |\n| bread |  | 4 |\n\n"
        "[Sheet: More, hidden]\n| 2026-02-01 | 7.5% | 01067 | 0.3 | TRUE | =1+1 | a\\|b c |"
    )


def test_an_office_file_past_a_limit_or_broken_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(office, "MAX_CELLS", 1000)
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "wide.xlsx")
    with zipfile.ZipFile(tmp_path / "bomb.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", bytes(office.MAX_UNPACKED + 1))
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "wide.xlsx").read_bytes()[:-99])
    (tmp_path / "other.docx").write_bytes((tmp_path / "wide.xlsx").read_bytes())
    causes = {"wide.xlsx": "1,000 cells", "bomb.docx": "32 MiB", "cut.xlsx": "cut off", "other.docx": "not a Word"}
    for name, cause in causes.items():
        with pytest.raises(DraftlightError, match=f"^{name} .*{cause}"):
            read_attachment(tmp_path / name)
