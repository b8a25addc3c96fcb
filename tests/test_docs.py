"""Runs the examples in the README and docs/, with tiny models in place of SmolLM2.

A page's `python` blocks share one namespace. In `sh` blocks, the lines that call `draftlight` run; the window and
`serve` only have their flags parsed. So has a block that follows `<!-- not run: reason -->`.
"""

import contextlib
import io
import json
import re
import shlex
import sys
import textwrap
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

import draftlight
from draftlight import Settings
from draftlight_app.cli.main import COMMANDS, main, parse
from draftlight_app.store import Preferences
from support.served import Served

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+-->\s*)?^( *)```(\w*)\n((?s:.*?))^\2```", re.MULTILINE)
ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+")
FLAG = re.compile(r"--[\w-]+")
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str
    runs: bool


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [Block(language, textwrap.dedent(code), not excuse) for excuse, _, language, code in found]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A target and its draft, then a model that sees."""
    from support.seeing import save_seeing
    from support.tiny import save_model

    options = {"max_position_embeddings": 8192}
    target = save_model(tmp_path_factory.mktemp("target"), **options)
    draft = save_model(tmp_path_factory.mktemp("draft"), blur=0.06, **options)
    save_seeing(seeing := tmp_path_factory.mktemp("seeing"), "smolvlm", **options)
    return Path(target).as_posix(), Path(draft).as_posix(), seeing.as_posix()


@pytest.fixture
def sandbox(pair, tmp_path, monkeypatch):
    """An example can neither download a model nor remove one of the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    Image.linear_gradient("L").save("photo.jpg")
    Preferences().set("window.pair", {"model": pair[0], "draft": pair[1]})


def with_tiny_models(code, pair):
    code = code.replace("HuggingFaceTB/SmolVLM-500M-Instruct", pair[2])
    return re.sub(r"HuggingFaceTB/SmolLM2-([\d.]+[MB])[\w-]*", lambda name: pair[name[1] != "1.7B"], code)


def run_line(line, runs, capsys):
    """Whether it was a command of ours. Knows `NAME=value`, `echo ... |`, `< file`, `> file` and a pipe."""
    words, stdin, output = shlex.split(line, comments=True), b"", None
    if words[:2] == ["python", "launch.py"]:
        if words[2:3] in (["test"], ["setup"]):
            assert not runs, f"{line} would install packages"
            return True
        words[:2] = ["draftlight"]
    if words[:1] == ["echo"] and words[2:3] == [">"]:
        Path(words[3]).write_text(words[1] + "\n", encoding="utf-8")
    if "draftlight" not in words:
        return False
    before, words = words[: words.index("draftlight")], words[words.index("draftlight") + 1 :]
    if before[:1] == ["echo"]:
        stdin = " ".join(before[1:-1]).encode()
    elif before[-1:] != ["|"] and not all("=" in word for word in before):
        return False
    arguments = words[: next((place for place, word in enumerate(words) if word in ("|", "<", ">")), None)]
    if "--help" in arguments or "--version" in arguments:
        with pytest.raises(SystemExit, match="0"):
            parse(arguments)
        return True
    parse(arguments)
    if not runs or not arguments or arguments[0] not in COMMANDS or arguments[0] == "serve":
        return True
    if "<" in words:
        stdin = Path(words[words.index("<") + 1]).read_bytes()
    if ">" in words:
        output = Path(words[words.index(">") + 1])
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main(arguments)
    out, err = capsys.readouterr()
    assert status == 0, f"{line}\n{err}"
    if output:
        output.write_text(out, encoding="utf-8")
    if "--json" in arguments and out:
        json.loads(out)
    return True


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_work(page, pair, sandbox, capsys):
    assert 2 * len(blocks(page)) == len(re.findall(r"^ *```", page.read_text("utf-8"), re.MULTILINE))
    namespace, address = {"__name__": "__main__"}, None
    with contextlib.ExitStack() as stack:
        for language, code, runs in blocks(page):
            code = with_tiny_models(code, pair)
            if language == "json":
                json.loads(code)
            elif language == "toml":
                tomllib.loads(code)
            elif language == "sh":
                ours = [run_line(line, runs, capsys) for line in code.replace("\\\n", " ").splitlines()]
                assert any(ours), f"Nothing checks this block:\n{code}"
            else:
                assert language == "python", f"Nothing checks a block of {language or 'no language'}."
                if runs and ADDRESS.search(code) and address is None:
                    served = stack.enter_context(Served(draftlight.load, *pair[:2], Settings(max_tokens=16)))
                    address = f"http://127.0.0.1:{served.server.port}"
                program = compile(ADDRESS.sub(address, code) if address else code, page.name, "exec")
                if runs:
                    exec(program, namespace)
        for value in namespace.values():
            if isinstance(value, draftlight.Engine) or type(value).__name__ == "OpenAI":
                value.close()


@pages
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], target


def help_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([*command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_action_and_flag_is_in_the_manual(command, capsys):
    own_page = {"serve": ["server.md"], "models": ["models.md"]}.get(command, [])
    manual = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ["cli.md", *own_page])
    text = help_of(command.split(), capsys)
    actions = re.findall(r"^    ([a-z]+)  ", text, re.MULTILINE)
    assert bool(actions) == (command in ("models", "chats"))
    assert [action for action in actions if f"`{command} {action}" not in manual] == []
    text += "".join(help_of([command, action], capsys) for action in actions)
    offered = {flag for line in re.findall(r"^  -\S.*?(?=  |$)", text, re.MULTILINE) for flag in FLAG.findall(line)}
    assert offered > {"--help"}
    assert offered - {"--help", *FLAG.findall(manual)} == set()
