import random
import socket

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QDesktopServices, QFont, QGuiApplication
from PySide6.QtTest import QTest

from draftlight import Trace
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.reading.markdown.parse import Parser
from draftlight_app.window.reading.markdown.view import ReadingView
from draftlight_app.window.state.marks import Mark, MarkedText, Place
from support.scripted import drafted, make_round, make_rounds, make_trace
from support.window import marked, point_of

PARTS = [
    "# A heading\n", "Title\n===\n", "plain 🦜 words ", "**bold** ", "*em* ", "`co de` ",
    "[link](http://a.b/link) link ", "\n", "\n\n", "\r\n", "- item\n", "  - inner\n", "1. one\n", "12) twelve\n",
    "> quote\n", "---\n", "```python\n", "```\n", "````\n", "x = 'a' # b\n", "    indented\n", "\tby tab\n",
    "| a | b |\n|---|--:|\n", "| 1 | 2 \\| 3 |\n", "$x^2$ ", "$$\n", "- y\n$$\n", "\\(a\\) ", "&amp; \\* ", "<b> ",
    "![alt](u) ", "#", "2", "*", "_", "|", "`",
]  # fmt: skip


@pytest.fixture
def show(qtbot):
    def show(source, live=False):
        view = ReadingView(MarkedText(text=source) if isinstance(source, str) else MarkedText(source))
        qtbot.addWidget(view)
        view.live = live
        view.resize(700, 600)
        view.show()
        view.refresh()
        qtbot.waitUntil(lambda: not view.unfinished, timeout=30_000)
        return view

    return show


def layout_of(view):
    blocks, block = [], view.document().begin()
    while block.isValid():
        style = block.blockFormat()
        blocks.append((block.text(), style.leftMargin(), style.topMargin(), style.alignment()))
        block = block.next()
    return blocks


def format_of(view, text):
    return view.document().find(text).charFormat()


@pytest.mark.parametrize("text", ["<wave> hi", "List<int> and more", "a < b && c", "It costs $5 and $10.", "[a]: b"])
def test_text_that_looks_like_markup_is_shown_whole(show, text):
    assert show(text).toPlainText() == text


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("```\n# no heading\n*no emphasis*", "# no heading\n*no emphasis*"),
        ("````md\n```\n**inner**\n```\n````", "```\n**inner**\n```"),
        ("```\r\na\r\n\tb\r\n```", "a\n\tb"),
        ("1. Step\n\n   ```sh\n   ls\n     -l\n   ```", "ls\n  -l"),
    ],
)
def test_a_fence_holds_its_code_as_written(show, text, code):
    assert show(text).code_blocks() == [code]


def test_headings_lists_tables_and_code_are_rendered(show):
    view = show(
        "# Big\nsmall **bold**\n\n3. three\n- dot\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\nreturn 7\n```"
    )
    assert format_of(view, "Big").fontPointSize() > view.font().pointSizeF()
    assert format_of(view, "bold").fontWeight() == QFont.Weight.DemiBold.value
    assert "3.\tthree\n•\tdot" in view.toPlainText()
    (table,) = view.document().rootFrame().childFrames()
    assert table.cellAt(1, 1).firstCursorPosition().block().text() == "2"
    assert format_of(view, "return").foreground().color().name() == theme().colours.keyword


def test_a_string_stays_a_string_across_the_chunks_of_a_long_block(show):
    view = show("```python\n" + "x = 1\n" * 25 + 'y = """\n' + "if inside\n" * 10 + '"""\nwhile z: pass\n```')
    last = view.document().find(
        "inside", view.document().find("while").position(), view.document().FindFlag.FindBackward
    )
    assert last.charFormat().foreground().color().name() == theme().colours.string
    assert format_of(view, "while").foreground().color().name() == theme().colours.keyword


@pytest.mark.parametrize(
    "tex", ["$x^2$", r"\(x_1\)", r"$$\frac{a}{b}$$", "\\[\na\n- b\n\\]", "\\begin{equation}\nx\n\\end{equation}"]
)
def test_a_formula_is_drawn_and_copied_as_tex(show, tex):
    view = show(tex)
    assert view.toPlainText() == "\ufffc"
    assert view.copied_text(0, 1) == tex.replace("\n", " ")


def test_a_formula_that_cannot_be_drawn_stays_as_text(show):
    assert show(r"$\left( \frac{$").toPlainText() == r"$\left( \frac{$"


def test_marks_land_on_the_right_characters_inside_markup(show):
    rounds = [
        make_round(0, ["🦜 **", "yes", "**"], ["🦜 **", "yes"]),
        make_round(3, [" [", "x", "](x)"], [" [", "x"]),
        make_round(6, ["x"]),
        make_round(7, ["\n\n| 1 |", " 1 ", "|\n|-|-|\n\n```py\n"], ["\n\n| 1 |"]),
        make_round(10, ["if", " no"], ["if"]),
    ]
    assert marked(show(make_trace(rounds))) == [
        ("🦜 yes x", Mark.ACCEPTED),
        ("x", Mark.TARGET),
        ("1", Mark.ACCEPTED),
        ("1py", Mark.TARGET),
        ("if", Mark.ACCEPTED),
        (" no", Mark.TARGET),
    ]


def test_the_live_end_shows_lost_and_pending_guesses_and_then_drops_them(show):
    trace = make_trace([make_round(0, ["One", " two"], ["One", " too", " far"])], finish=False)
    trace.add(drafted(make_round(2, [" three"], [" three"])))
    view = show(trace, live=True)
    assert marked(view) == [
        ("One", Mark.ACCEPTED),
        (" too", Mark.REJECTED),
        (" far", Mark.DISCARDED),
        (" two", Mark.TARGET),
        (" three", Mark.PENDING),
    ]
    assert view.copied_text(0, 100) == "One two"
    view.live = False
    view.refresh()
    assert view.toPlainText() == "One two"


@pytest.mark.parametrize("seed", range(25))
def test_streaming_gives_the_same_document_as_rendering_at_once(show, qtbot, seed):
    chance = random.Random(seed)
    rounds = make_rounds("".join(chance.choices(PARTS, k=40)))
    whole = show(make_trace(rounds))
    trace = Trace()
    view = show(trace, live=True)
    for round_ in rounds:
        trace.add(drafted(round_))
        view.refresh()
        trace.add(round_)
        if chance.random() < 0.8:
            view.refresh()
    view.live = False
    view.refresh()
    qtbot.waitUntil(lambda: not view.unfinished)
    assert layout_of(view) == layout_of(whole)
    assert view.pieces == whole.pieces
    for start, end, place in view.pieces:
        shown, token = view._cursor(start, end).selectedText(), rounds[place.round].tokens[place.index].text
        assert shown.strip() in token or shown in ("\ufffc", "&") or shown.startswith("[image") or "$" in shown


def test_a_long_table_streams_in_parts_that_line_up(show):
    rows = [f"{n}\tname {'x' * (n % 9)}".strip() for n in range(40)]
    trace = Trace()
    view = show(trace, live=True)
    for round_ in make_rounds("n | name\n--|--\n" + "\n".join(rows).replace("\t", " | ") + "\n\nThe end"):
        trace.add(round_)
        view.refresh()
    assert layout_of(view) == layout_of(show(trace, live=True))
    assert view.copied_text(0, 10_000).strip().split("\n") == ["n\tname", *rows, "The end"]
    tables = view.document().rootFrame().childFrames()
    assert len(tables) == 3
    assert len({view.cursorRect(table.cellAt(0, 1).firstCursorPosition()).left() for table in tables}) == 1


def test_a_paragraph_of_very_many_lines_is_closed_in_parts(show):
    text = "\n".join(f"line {number}" for number in range(450))
    assert Parser().parse(text).open[0].runs[0].text == "line 400"
    assert show(text).toPlainText() == text


def test_a_very_long_line_is_copied_without_its_breaks(show):
    text = "word " * 1500 + "x" * 5000
    view = show(text)
    assert view.document().blockCount() > 4
    assert view.copied_text(0, view.document().characterCount()) == text


def test_the_button_of_a_code_block_copies_its_code(show):
    view = show("```\nfirst\n```\n\n```sh\nls -l\n```")
    corner = QPoint(view.viewport().width() - 19, point_of(view, "sh").y())
    QTest.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=corner)
    assert QGuiApplication.clipboard().text() == "ls -l"


def test_nothing_is_fetched_and_only_a_click_opens_a_link(show, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toString()))
    with socket.create_server(("127.0.0.1", 0)) as mock:
        mock.setblocking(False)
        address = f"http://127.0.0.1:{mock.getsockname()[1]}"
        view = show(f'![cat]({address}/cat.png) [page]({address}/page) [program](made-up:run) <img src="{address}">')
        view.grab()
        assert opened == []
        assert "[image: cat] page" in view.toPlainText()
        for text in ("page", "program"):
            QTest.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=point_of(view, text))
        assert opened == [f"{address}/page"]
        with pytest.raises(BlockingIOError):
            mock.accept()


def test_pointer_and_arrow_keys_name_the_token(show, qtbot):
    view = show(make_trace([make_round(0, ["🦜", " **", "big"], ["🦜", " **"]), make_round(3, ["** end"])]))
    assert view.place_at(point_of(view, "big")) == Place(0, 2)
    chosen = []
    view.selected.connect(chosen.append)
    QTest.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=point_of(view, "big"))
    QTest.keyClick(view, Qt.Key.Key_Right)
    assert chosen == [Place(0, 2), Place(1, 0)]
