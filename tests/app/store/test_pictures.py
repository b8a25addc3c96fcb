import base64
import io
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
from PIL import Image

from draftlight import DraftlightError, Trace
from draftlight.internal import PictureError, folder
from draftlight_app.store import (
    NEXT,
    Call,
    Outcome,
    Scan,
    ScanError,
    Step,
    Store,
    StoreError,
    Unsent,
    exporting,
    import_chats,
    is_picture_file,
    pictures_in,
    prompt_messages,
    read_attachment,
    read_picture,
    schema,
)
from draftlight_app.store.imports.incoming import NOT_TEXT, TOO_MANY, UNFIT
from support.pdf import write_pdf
from support.pictures import attached, picture_bytes
from support.scripted import finished, make_rounds

A, B, C, D = map(attached, range(4))


def on_disk():
    return {file.name for file in (folder("data") / "pictures").glob("*")}


def ask(store, *pictures, text="Look", parent=None):
    chat_id = parent.chat_id if parent else store.create_chat().id
    return store.add_message(chat_id, parent and parent.id, text, pictures=pictures)


def with_tool(store, question, picture):
    recorder = store.begin_reply(question.chat_id, question.id, Trace(model="big", prompt=question.question))
    for event in (*make_rounds("call it. Done"), finished()):
        recorder.add(event)
    call = Call(id="c", name="shoot", start=0, end=8, outcome=Outcome.DONE, result="Here", pictures=(picture,))
    recorder.set_steps((Step(calls=(call,), content_end=8, thought_end=0, tokens_end=3),))
    return recorder.close()


@pytest.fixture
def album(store):
    """A on the branch, B in an earlier version, C from a tool and D unsent."""
    first = ask(store, B)
    question = store.add_message(first.chat_id, None, "", pictures=[A])
    with_tool(store, question, C)
    store.set_unsent(first.chat_id, Unsent("more", pictures=(D,)))
    return first.chat_id


def contents(store, chat_id):
    held = [one for message in store.messages(chat_id) for one in message.all_pictures]
    return [(one, one.read()) for one in (*held, *store.unsent(chat_id)[NEXT].pictures)]


WHOLE = [(one, one.read()) for one in (B, A, C, D)]


def test_pictures_outlast_a_restart_and_reach_the_prompt(store, album):
    store.close()
    with Store.open() as again:
        assert contents(again, album) == WHOLE
        prompt = prompt_messages("", again.branch(again.fork(album).id))
        assert [(m["role"], [p.data for p in pictures_in(m["content"])]) for m in prompt] == [
            ("user", [A.read()]),
            ("assistant", []),
            ("tool", [C.read()]),
            ("assistant", []),
        ]
        assert {hit.chat.id for hit in again.search("shot1")} == {album}
        assert again.chat(ask(again, A, text="").chat_id).title == "shot0.png"


def test_a_store_in_memory_holds_pictures_too():
    with Store.temporary() as store:
        assert store.message(ask(store, A).id).pictures[0].read() == A.read()
    assert not on_disk()


def test_a_picture_leaves_the_disk_with_the_last_that_holds_it(store, album):
    kept, undone = ask(store, A), ask(store, attached(5))
    store.restore_message(store.delete_message(undone.id))
    secret = ask(store, attached(6, "xylophone.png"), parent=kept)
    with_tool(store, secret, B)
    store.delete_message(secret.id)
    store.pictures.keep(attached(7))  # It was attached, and removed again.
    store.delete(album)
    with Store.open():
        pass
    assert len(on_disk()) == 7  # The first window can still undo.
    store.close()
    assert on_disk() == {A.digest, B.digest, attached(5).digest}
    assert b"xylophone" not in (folder("data") / "chats.sqlite3").read_bytes()
    with Store.open() as again:
        assert again.trace(again.branch(kept.chat_id)[-1].id).prompt == ""


def test_pictures_come_through_a_repair_and_wait_with_the_damaged_copy(store, album):
    store.close()
    (folder("data") / "pictures" / ("0" * 64)).write_bytes(b"Its row is lost.")
    with (folder("data") / "chats.sqlite3").open("r+b") as file:
        file.write(bytes(4096))
    with Store.open() as again:
        assert contents(again, album) == WHOLE
        [copy] = again.database.damaged_copies()
    assert len(on_disk()) == 5
    copy.unlink()
    Store.open().close()
    assert len(on_disk()) == 4


def test_format_6_opens_with_what_was_typed():
    folder("data").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder("data") / "chats.sqlite3")) as old, old:
        schema.migrate(old, 6)
        old.execute("INSERT INTO unsent VALUES (NULL, 0, 0, NULL, 'half', '[]')")
    with Store.open() as store:
        assert store.unsent(None) == {NEXT: Unsent("half")}


def test_a_message_is_not_saved_without_its_picture(store):
    (folder("data") / "pictures").write_text("In the way.")
    chat = store.create_chat()
    with pytest.raises(StoreError, match=r"Could not save shot0\.png"):
        store.add_message(chat.id, None, "Look", pictures=[A])
    assert store.messages(chat.id) == []


@pytest.mark.parametrize("form", ["as written", "pretty", "too large to repeat"])
def test_an_export_comes_back_whole_and_only_once(store, album, export, tmp_path, monkeypatch, form):
    if form == "too large to repeat":
        monkeypatch.setattr(exporting, "_MOST_INLINE", 10)
    document = json.loads(text := export())
    shown = "[Picture: shot0.png]" if "large" in form else [{"type": "image_url", "image_url": {"url": A.picture.url}}]
    assert document["chats"][0]["messages"][0]["content"] == shown
    (path := tmp_path / "in.json").write_text(json.dumps(document, indent=1) if form == "pretty" else text)
    with Store.open(tmp_path / "other") as other:
        result = import_chats(other, path)
        assert (contents(other, *result.chat_ids), result.summary) == (WHOLE, "Imported 1 chat.")
        assert export(source=other) == text
        assert import_chats(other, path).skipped == 1


def test_markdown_names_each_picture(store, export):
    with_tool(store, ask(store, attached(0, "<b>*a*.png")), C)
    assert "Picture: \\<b\\>\\*a\\*.png (60 × 40)" in export("markdown")
    assert "Result:\n\nPicture: shot2.png" in export("markdown")


def test_a_lost_picture_is_named_and_attaching_it_again_restores_it(store, album, export, warnings, tmp_path):
    (folder("data") / "pictures" / A.digest).write_bytes(b"Damaged")
    with pytest.raises(PictureError, match=r"shot0\.png is missing or damaged"):
        contents(store, album)
    (path := tmp_path / "in.json").write_text(export())
    assert "shot0.png" in warnings[0]
    with Store.open(tmp_path / "other") as other:
        result = import_chats(other, path)
        assert (+result.left_out, len(other.messages(*result.chat_ids))) == ({UNFIT: 1}, 3)
    store.pictures.keep(A)
    assert contents(store, album) == WHOLE


def test_an_import_cannot_claim_a_picture_that_it_does_not_hold(store, album, export, take):
    chat = json.loads(export())["chats"][0] | {"id": "other"}
    result = take(chat)  # Cut out of its export, it has those of `messages`.
    held = [one for message in store.messages(*result.chat_ids) for one in message.all_pictures]
    assert (held, +result.left_out) == ([A, C], {UNFIT: 2})
    chat["tree"][0]["pictures"][0]["digest"] = "../chats.sqlite3"
    with pytest.raises(DraftlightError, match="digest"):
        take(chat)


def imported(store, result):
    return [(one.name, one.read()) for message in store.messages(*result.chat_ids) for one in message.pictures]


BASE64, URL = base64.b64encode(A.read()).decode(), A.picture.url


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "image_url", "image_url": {"url": URL}}]},
        {"content": [{"type": "input_image", "image_url": URL}]},
        {"content": [{"type": "image", "source": {"type": "base64", "data": BASE64}}]},
        {"content": "", "images": [BASE64]},
    ],
)
def test_the_pictures_of_an_apis_messages_are_kept(store, take, fields):
    result = take([{"role": "user", **fields}])
    assert (imported(store, result), result.summary) == ([("Picture", A.read())], "Imported 1 chat.")


def test_pictures_that_cannot_be_kept_are_counted(store, take):
    def message(role, *urls):
        return {"role": role, "content": [{"type": "image_url", "image_url": {"url": url}} for url in urls]}

    many = (attached(seed).picture.url for seed in range(18))
    result = take([message("user", "http://127.0.0.1:9/a.png", URL[:-40], *many), message("assistant", URL)])
    assert (len(imported(store, result)), +result.left_out) == (16, {NOT_TEXT: 2, UNFIT: 1, TOO_MANY: 2})


def test_open_webuis_pictures_are_kept(store, take):
    files = [{"type": "image", "url": URL, "name": "a.png"}, {"type": "image", "url": "/api/v1/files/1/content"}]
    history = {"currentId": "1", "messages": {"1": {"role": "user", "content": "Look", "files": files}}}
    result = take([{"chat": {"title": "T", "history": history}}])
    assert (imported(store, result), +result.left_out) == ([("a.png", A.read())], {NOT_TEXT: 1})


def chatgpt():
    parts = [{"content_type": "image_asset_pointer", "asset_pointer": p} for p in POINTERS]
    files = [{"id": "file-Ab1", "name": "cat.png", "mime_type": "image/png"}]
    said = {"author": {"role": "user"}, "content": {"parts": parts}, "metadata": {"attachments": files}}
    chat = json.dumps([{"mapping": {"1": {"message": said}}, "current_node": "1"}]).encode()
    return {"conversations.json": chat, "file-Ab1-cat.png": A.read(), "user-1/file_00ff-sanitized.dat": B.read()}


def lm_studio():
    names = ("17 - 4.png", "17 - 5.png", "../outside.png")
    parts = [{"type": "file", "fileType": "image", "fileIdentifier": name} for name in names]
    chat = json.dumps({"messages": [{"versions": [{"role": "user", "content": parts}]}]}).encode()
    pictures = {"user-files/17 - 4.png": A.read(), "user-files/17 - 5.png": B.read(), "outside.png": C.read()}
    return {"conversations/Work/1.conversation.json": chat} | pictures


POINTERS = ("file-service://file-Ab1", "sediment://file_00ff", "file-service://file-Ab")


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    ("files", "names"), [(chatgpt(), ["cat.png", "Picture"]), (lm_studio(), ["17 - 4.png", "17 - 5.png"])]
)
def test_pictures_are_found_among_the_files_of_an_archive(store, tmp_path, files, names, packed):
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    if not packed:
        shutil.unpack_archive(path, tmp_path / "export")
        path = tmp_path / "export" / next(iter(files))
    result = import_chats(store, path)
    assert imported(store, result) == list(zip(names, [A.read(), B.read()], strict=True))
    assert +result.left_out == {NOT_TEXT: 1}


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (picture_bytes(kind="BMP"), "a BMP picture"),
        (picture_bytes(kind="TIFF"), "a TIFF"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC picture"),
        (b"\0\0\0\x1cftypmif1\0\0\0\0mif1avifmiaf", "an AVIF picture"),
        (picture_bytes()[:-30], "damaged"),
        (picture_bytes() + bytes(33 * 10**6), "may have 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_picture_is_refused_by_its_content(tmp_path, content, saying):
    (path := tmp_path / "a.txt").write_bytes(content)
    assert is_picture_file(path)
    with pytest.raises(DraftlightError, match=rf"a\.txt .*{saying}"):
        read_picture(path)


@pytest.mark.parametrize("text", ["BMW, Audi and other cars", "II* is a grade", "GIF89a came after GIF87a."])
def test_text_that_begins_like_a_picture_is_text(tmp_path, text):
    (path := tmp_path / "a.png").write_text(text)
    assert not is_picture_file(path)


def test_scanned_pages_become_pictures(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", ["Words", None, b"1 0 0 rg 0 0 300 300 re f"])
    scan = Scan.within(path, read_attachment(path))
    assert (scan.pages, scan.without_text, scan.choose("3, 1")) == (3, (2, 3), [1, 3])
    with pytest.raises(DraftlightError, match="room for 1"):
        scan.choose("2-", room=1)
    [page] = scan.pictures([3])
    image = Image.open(io.BytesIO(page.read()))
    assert (page.name, round(page.width / page.height, 2)) == ("a.pdf, page 3", 2)
    assert [image.getpixel((x, 500))[1] > 128 for x in (100, page.width - 100)] == [False, True]
    with pytest.raises(ScanError) as refusal:
        read_attachment(write_pdf(path, [None, None]))
    assert refusal.value.pages == 2


def test_a_scanners_stamp_does_not_hide_a_scan(tmp_path):
    stamped = b"q 300 0 0 300 0 0 cm BI /W 2 /H 2 /BPC 8 /CS /G ID abcd EI Q BT /F 9 Tf 9 9 Td (Scanned by us) Tj ET"
    found = []
    for pages in ([stamped, stamped], [stamped, "Some words. " * 8], ["Short", "Words"]):
        path = write_pdf(tmp_path / "a.pdf", pages)
        found.append((scan := Scan.within(path, read_attachment(path))) and scan.without_text)
    assert found == [(1, 2), None, None]
