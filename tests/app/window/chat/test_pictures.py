import asyncio
import threading
from types import SimpleNamespace

import pytest
from PIL import Image
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QGuiApplication, QImage
from PySide6.QtTest import QTest

from draftlight import Reason, internal
from draftlight_app.store import NEXT, pictures_in, text_in
from draftlight_app.window.chat.scan_pages import ScanPages
from draftlight_app.window.chat.thumbnails import PictureView, Thumbnail
from draftlight_app.window.chat.transcript.editor import Editor
from draftlight_app.window.insight.race.race import last_question
from support.pdf import write_pdf
from support.pictures import attached, picture_bytes
from support.qt import until
from support.scripted import PICTURE_TOKENS, Gate, finished, make_rounds
from support.window import buttons, click, labels

BLIND = {"sees": False, "cannot_see": "Target cannot see pictures."}
CONTROL = Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def files(tmp_path):
    def files(count):
        paths = [tmp_path / f"shot{seed}.png" for seed in range(count)]
        for seed, path in enumerate(paths):
            path.write_bytes(picture_bytes(seed))
        return paths

    return files


@pytest.fixture(autouse=True)
def seeing_model(monkeypatch):
    model = SimpleNamespace(name="seer", title="Seer", ready=False, mmproj=None, size=5 * 10**8)
    monkeypatch.setattr(internal, "seeing_model", lambda **_: model)
    monkeypatch.setattr(internal, "missing_mmproj", lambda _: None)


def sent(app):
    return [[one.data for one in pictures_in(message["content"])] for message in app.engine.prompts[-1]]


def thumbnails(widget):
    return [one for one in widget.findChildren(Thumbnail) if one.isVisible()]


def paste(widget, text="", html=""):
    data = QMimeData()
    data.setImageData(QImage.fromData(picture_bytes()))
    if text:
        data.setText(text)
        data.setHtml(html)
    QGuiApplication.clipboard().setMimeData(data)
    QTest.keyClick(widget, Qt.Key.Key_V, CONTROL)


def go_blind(app):
    app.engine._info |= BLIND
    app.session.loader.load()


async def test_enter_just_after_a_paste_sends_the_picture_alone(app):
    await app.start("Red and blue.", sees=True)
    paste(app.input)
    QTest.keyClick(app.input, Qt.Key.Key_Return)
    await until(lambda: app.engine.prompts)
    await app.idle()
    [[part]] = [message["content"] for message in app.engine.prompts[0]]
    assert part["image"].image().tobytes() == attached().picture.image().tobytes()
    assert (thumbnails(app.chat.composer), len(thumbnails(app.row(0)))) == ([], 1)
    assert app.session.chats.title(app.conversation.chat.id) == "Pasted picture"
    assert app.session.shown_trace.prompt == "[Picture: Pasted picture]"
    assert app.session.question()[0] == app.engine.prompts[0]  # What a race or the tuner would run.
    assert last_question(app.engine.prompts[0]) == "[Picture]"
    paste(app.row().body)
    await until(lambda: thumbnails(app.chat.composer))


@pytest.mark.parametrize(
    ("text", "html", "is_picture"),
    [
        ("1\t2\n3\t4", "<table></table>", False),
        ("https://example.org/a", "<table></table>", False),
        ("https://example.org/a.png", '<img src="https://example.org/a.png">', True),
    ],
)
async def test_cells_stay_text_and_a_browsers_picture_stays_a_picture(app, text, html, is_picture):
    await app.start(sees=True)
    paste(app.input, text, html)
    await until(lambda: not app.conversation.unsent.is_blank)
    assert (app.input.text(), len(app.conversation.unsent.pictures)) == (("", 1) if is_picture else (text, 0))


async def test_a_dropped_photo_is_upright_and_a_click_shows_it_large(app, tmp_path):
    await app.start(sees=True)
    exif = Image.Exif()
    exif[0x0112] = 6  # Its left side is the top.
    (path := tmp_path / "photo.dat").write_bytes(picture_bytes(0, "JPEG", (600, 400), exif=exif))
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    copy = Qt.DropAction.CopyAction
    app.chat.dropEvent(QDropEvent(QPointF(), copy, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier))
    await until(lambda: [one for one in thumbnails(app.chat.composer) if one.drawing.image])
    click(app.chat.composer, "Show photo.dat")
    view = app.window.findChild(PictureView)
    await until(lambda: view.canvas.drawing.image)
    for drawing in (thumbnails(app.chat.composer)[0].drawing, view.canvas.drawing):
        image = drawing.image
        assert image.width() / image.height() == pytest.approx(2 / 3, abs=0.02)
        assert [image.pixelColor(5, y).red() > 200 for y in (5, image.height() - 5)] == [True, False]
    assert image.height() > 400
    view.close()


async def test_refusals_name_their_cause_and_hold_the_message_back(app, files, tmp_path):
    await app.start(sees=True)
    (other := tmp_path / "old.png").write_bytes(picture_bytes(kind="BMP"))
    frames = {"save_all": True, "append_images": [Image.new("RGB", (60, 40))]}
    (moving := tmp_path / "cat.gif").write_bytes(picture_bytes(kind="GIF", **frames))
    app.chat.composer.attach([other, moving, *files(17)])
    app.send("Typed")
    await until(lambda: "shot15.png and any after it were left out" in app.alerts)
    await until(lambda: not app.session.context.reading)
    await asyncio.sleep(0.02)
    assert "old.png is a BMP picture" in app.alerts
    assert "cat.gif is animated. The model sees only its first frame." in labels(app.chat.composer)
    assert (app.input.text(), len(thumbnails(app.chat.composer)), app.said) == ("Typed", 16, [])


async def test_pictures_are_counted_read_ahead_and_kept_unsent(app, files):
    await app.start(sees=True)
    await app.session.context.attach(files(3))
    click(app.chat.composer, "Remove shot1.png")
    await until(lambda: app.chat.composer.meter_text.text() == f"{2 * PICTURE_TOKENS} of 4,096 tokens")
    await until(lambda: [one for one, *_ in app.engine.read_ahead if len(pictures_in(one[-1]["content"])) == 2])
    await app.close()
    await app.start(sees=True)
    await app.ask("Compare")
    assert sent(app) == [[picture_bytes(0), picture_bytes(2)]]
    await until(lambda: app.session.context.history > 2 * PICTURE_TOKENS)


@pytest.mark.parametrize("removed", [False, True])
async def test_neither_typing_nor_sending_stops_a_look_that_has_begun(app, files, removed):
    await app.start(sees=True)
    await until(lambda: app.session.read_ahead.ready)
    app.engine.reading = [gate := Gate()]
    await app.session.context.attach(files(1))
    await until(gate.reached.is_set)
    begun = len(app.engine.read_ahead)
    app.input.setPlainText("What is it?")
    await asyncio.sleep(0.05)
    assert len(app.engine.read_ahead) == begun
    if removed:
        click(app.chat.composer, "Remove")
    app.conversation.send()
    await asyncio.sleep(0.1)
    if not removed:
        assert app.engine.prompts == []
        gate.open()
    await until(lambda: app.engine.prompts)


async def test_queue_continue_regenerate_and_edit_keep_the_pictures(app, files):
    gate, (first, second, third) = Gate(), files(3)
    await app.start([gate, *make_rounds("One")], [*make_rounds("Two"), finished(Reason.LENGTH)], "Three", sees=True)
    for path in (first, second):
        await app.session.context.attach([path])
        app.send("Look")
    assert "shot1.png" in labels(app.chat.queued)
    gate.open()
    await until(lambda: len(app.engine.prompts) == 2)
    for number, act in enumerate((app.conversation.resume, app.conversation.regenerate), 3):
        await app.idle()
        act(app.conversation.messages[-1])
        await app.idle()
        assert (len(app.engine.prompts), sent(app)) == (number, [[picture_bytes(0)], [], [picture_bytes(1)]])
    app.transcript.edit(app.conversation.messages[2])
    editor = app.row(2).findChild(Editor)
    click(editor, "Remove shot1.png")
    editor.attach([third])
    QTest.keyClick(editor.input, Qt.Key.Key_Return)
    await until(lambda: len(app.engine.prompts) == 5)
    assert sent(app) == [[picture_bytes(0)], [], [picture_bytes(2)]]


async def test_pictures_that_overfill_the_context_return_to_the_composer(app, files):
    await app.start(load={"model": "target", "context": 100}, sees=True)
    await app.session.context.attach(files(2))
    await until(lambda: app.chat.composer.meter_text.text().startswith("Too long"))
    await app.ask("Look")
    assert (app.input.text(), len(thumbnails(app.chat.composer)), app.said) == ("Look", 2, [])


async def test_a_model_that_cannot_see_says_so_and_names_one_that_can(app, files):
    await app.start(**BLIND)
    await app.session.context.attach(files(1))
    await until(lambda: "Target cannot see pictures.\nSeer can" in app.alerts)
    await app.ask("Look")
    assert ("was not sent" in app.alerts, app.input.text(), app.engine.prompts) == (True, "Look", [])
    await until(lambda: "Get It (500 MB)" in buttons(app.chat.banners))
    app.engine._info["sees"] = True
    click(app.chat.banners, "Get It")
    await app.loaded()
    assert (app.engine.loads[-1]["model"], app.alerts) == ("seer", "")
    await app.ask("Look")
    assert sent(app) == [[picture_bytes(0)]]


async def test_an_mmproj_file_is_fetched_only_after_asking(app, files, monkeypatch):
    fetched = threading.Event()
    missing = internal.MissingMmproj.__new__(internal.MissingMmproj)
    monkeypatch.setattr(internal.MissingMmproj, "question", "Download its mmproj file (90 MB)?")
    monkeypatch.setattr(internal, "missing_mmproj", lambda _: missing)
    monkeypatch.setattr(internal, "fetch_mmproj", lambda name, **_: name == "target" and fetched.set())
    await app.start(**BLIND)
    await app.session.context.attach(files(1))
    await until(lambda: "(90 MB)?" in app.alerts)
    assert not fetched.is_set()
    click(app.chat.banners, "Download and Reload")
    await until(lambda: fetched.is_set() and len(app.engine.loads) == 2)


async def test_a_message_sent_while_a_blind_model_loads_comes_back(app, files):
    await app.start(load_gate=(gate := Gate()), wait=False, **BLIND)
    await app.session.context.attach(files(1))
    app.send("Look")
    gate.open()
    await until(lambda: "cannot see" in app.alerts and app.input.text() == "Look")
    assert (len(app.conversation.unsent.pictures), app.engine.prompts, app.session.store.chats()) == (1, [], [])
    assert app.session.store.unsent(None)[NEXT] == app.conversation.unsent


async def test_a_chat_with_pictures_goes_on_with_the_words_only_when_asked(app, files):
    await app.start("Yes.", sees=True)
    await app.session.context.attach(files(1))
    await app.ask("Look")
    go_blind(app)
    await app.loaded()
    await app.ask("And then?")
    assert ("This chat has 1 picture" in app.alerts, app.input.text()) == (True, "And then?")
    click(app.chat.banners, "Go On with the Words Alone")
    await app.idle()
    await app.ask("More")
    assert (len(app.engine.prompts), any(sent(app)), app.alerts) == (3, False, "")
    assert "shot0.png" in text_in(app.engine.prompts[-1][0]["content"])
    assert "had only the words of this chat, without a picture" in labels(app.row())
    assert app.session.question()[0] == app.engine.prompts[-1]
    app.conversation.regenerate(app.conversation.messages[1])
    assert ("Remove its pictures" in app.alerts, app.conversation.live) == (True, None)


async def test_pages_of_a_scan_can_be_given_as_pictures(app, tmp_path):
    await app.start(sees=True)
    await app.session.context.attach([write_pdf(tmp_path / "scan.pdf", [None] * 20)])
    click(app.chat.banners, "Give Pages as Pictures")
    dialog = app.window.findChild(ScanPages)
    dialog.pages.setText("1-")
    assert ("at most 16" in labels(dialog), buttons(dialog)["Add as Pictures"].isEnabled()) == (True, False)
    dialog.pages.setText("2, 20")
    click(dialog, "Add as Pictures")
    await until(lambda: app.conversation.unsent.pictures)
    assert [one.name for one in app.conversation.unsent.pictures] == ["scan.pdf, page 2", "scan.pdf, page 20"]
