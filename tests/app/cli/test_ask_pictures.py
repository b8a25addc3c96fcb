import io
import json
import sys

import pytest

import draftlight
from draftlight import internal
from draftlight.internal import CannotSeeError
from draftlight_app import seeing
from draftlight_app.cli import ask_pictures
from draftlight_app.cli.main import main
from draftlight_app.store import pictures_in
from support.hub import hub  # noqa: F401
from support.mcp_server import entry, write_config
from support.pdf import write_pdf
from support.pictures import picture_bytes
from support.scripted import PICTURE_TOKENS, Scripted, tool_call
from support.seeing import exact, picture, user
from support.tiny_mmproj import save_seeing_gguf

FILES = {"one.png": picture_bytes(1), "two.txt": picture_bytes(2, "JPEG"), "three": picture_bytes(3, "WEBP")}


@pytest.fixture
def server(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    others = {"cut.png": FILES["one.png"][:60], "old.bmp": picture_bytes(0, "BMP"), "note.txt": b"Hello"}
    for name, data in (FILES | others).items():
        (tmp_path / name).write_bytes(data)
    seeing._other_than.cache_clear()
    return request.getfixturevalue("hub")


@pytest.fixture
def engine(server, monkeypatch):
    engine = Scripted("Yes.", sees=True)
    monkeypatch.setattr(draftlight, "load", engine.load)
    monkeypatch.setattr(ask_pictures, "require_sight", lambda _: None)
    return engine


def ask(arguments, model="big"):
    return main(["ask", "What is it?", "--model", model, "--max-tokens", "3", *arguments.split()])


def shown(engine):
    return pictures_in(engine.prompts[-1][-1]["content"])


def test_pictures_keep_their_order_and_are_known_by_their_content(engine):
    assert ask("--image one.png --file note.txt --file two.txt --image three") == 0
    assert [one.data for one in shown(engine)] == list(FILES.values())
    assert engine.prompts[0][-1]["content"][-1]["text"] == '<file name="note.txt">\nHello\n</file>\n\nWhat is it?'
    assert (ask("--file one.png " * 16), len(shown(engine))) == (0, 16)


def test_a_scan_is_given_as_pictures_and_so_are_any_pages_that_are_asked_for(engine, capsys):
    write_pdf("scan.pdf", [None] * 17)
    write_pdf("mixed.pdf", ["Words", None, None])
    assert (ask("--file scan.pdf"), engine.loads) == (2, [])
    assert "Choose some with --pages" in capsys.readouterr().err
    assert ask("--file scan.pdf --pages 2 --pages 16- --file mixed.pdf --image mixed.pdf --pages 1 --json") == 0
    out, err = capsys.readouterr()
    names = ["scan.pdf, page 2", "scan.pdf, page 16", "scan.pdf, page 17", "mixed.pdf, page 1"]
    assert [one["name"] for one in json.loads(out)["pictures"]] == names
    first, *_, last = shown(engine)
    assert (round(first.width / first.height, 2), first != last, "--pages 2–3" in err) == (2, True, True)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--image missing.png", "Cannot read missing.png"),
        ("--image .", "is a folder"),
        ("--image note.txt", "note.txt is not a PNG"),
        ("--file cut.png", "cut.png is damaged"),
        ("--file old.bmp", "old.bmp is a BMP picture"),
        ("--image one.png --pages 1", "--pages cannot follow it"),
        ("--image cut.png " * 17, "at most 16 pictures"),
    ],
)
def test_a_bad_picture_is_refused_before_the_model_loads(engine, capsys, arguments, problem):
    assert (ask(arguments), engine.loads) == (2, [])
    assert problem in capsys.readouterr().err


def test_a_model_that_cannot_see_is_refused_before_it_loads(server, tiny_target, monkeypatch, capsys):
    monkeypatch.setattr(draftlight, "load", (engine := Scripted()).load)
    assert (ask("--image one.png", tiny_target), engine.loads, server.requests) == (2, [], [])
    assert f"cannot see pictures: it has no vision tower. {internal.seeing_model().name} can" in capsys.readouterr().err


def test_a_model_that_cannot_see_is_not_even_downloaded(server, tiny_target, capsys):
    name = server.add("owner/blind", tiny_target)
    assert (ask("--image one.png", name), internal.is_on_disk(name)) == (2, False)
    assert "owner/blind cannot see pictures" in capsys.readouterr().err


def test_one_whose_runner_cannot_is_refused_before_the_prompt(engine, capsys):
    engine._info |= {"sees": False, "cannot_see": "big cannot see here."}
    assert (ask("--image one.png"), engine.prompts) == (2, [])
    assert f"big cannot see here. {internal.seeing_model().name} can" in capsys.readouterr().err


def test_a_missing_mmproj_file_is_fetched_only_after_a_yes(server, tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "made").mkdir()
    path, model = save_seeing_gguf(folder, "gemma3")
    name = server.add("owner/tiny-GGUF", {"tiny-F32.gguf": path, "mmproj-tiny.gguf": folder / "mmproj-tiny.gguf"})
    (tmp_path / "it.png").write_bytes(picture().data)
    assert ask("--image it.png", name) == 2
    assert "--mmproj` downloads" in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for typed, status in (("n\n", 130), ("", 130), ("y\n", 0)):
        assert not internal.is_on_disk(name) and not server.ranges("mmproj-tiny.gguf")
        monkeypatch.setattr(sys, "stdin", type("Keys", (io.StringIO,), {"isatty": lambda _: True})(typed))
        assert ask("--image it.png --json", name) == status
        out, err = capsys.readouterr()
        assert "needs mmproj-tiny.gguf" in err
    assert json.loads(out)["prompt_tokens"] == len(exact(model, [user(picture(), "What is it?")])[0])


class Blind(Scripted):
    def count_tokens(self, prompt, **options):
        if not isinstance(prompt, str) and any(pictures_in(message["content"]) for message in prompt):
            raise CannotSeeError("It cannot see.")
        return super().count_tokens(prompt, **options)


@pytest.mark.parametrize(
    ("kind", "context", "seen"), [(Scripted, 4096, 3), (Scripted, 8 * PICTURE_TOKENS, 1), (Blind, 4096, 0)]
)
def test_a_tools_pictures_reach_a_seeing_model_as_far_as_they_fit(monkeypatch, tmp_path, capsys, kind, context, seen):
    engine = kind(tool_call("picture", times=3), "Dots.", has_tools=True, sees=kind is Scripted)
    monkeypatch.setattr(draftlight, "load", engine.load)
    tools = ["--mcp", str(write_config(tmp_path / "mcp.json", test=entry())), "--allow-tool", "test"]
    assert main(["ask", "Go", "--model", "big", "--context", str(context), "--json", *tools]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (engine.prompts[-1][-1]["role"], len(shown(engine)), document["text"]) == ("tool", seen, "Dots.")
    (call,) = document["calls"]
    assert call["cut"] == ("From picture 2 on" in call["result"]) == (seen == 1)
    assert any("cannot see" in notice for notice in document["notices"]) == (seen == 0)
