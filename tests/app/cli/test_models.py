import json
import shutil

import pytest

from draftlight import internal
from draftlight.system import machine
from draftlight_app.cli.main import main
from support.hub import hub, set_memory  # noqa: F401
from support.tiny_gguf import save_gguf
from support.tiny_mmproj import save_seeing_gguf

pytestmark = pytest.mark.usefixtures("hub")


@pytest.fixture
def name(request, tiny_target):
    return request.getfixturevalue("hub").add("owner/tiny", tiny_target)


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main([str(word) for word in words]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words else out + err

    return run


def test_a_model_is_fetched_listed_and_removed(run, name):
    assert "No models are on this machine" in run("models", "list")
    planned = run("models", "get", name, "--dry-run")
    assert "of main memory; 16.0 GB is free" in planned
    assert "to download" in planned
    assert run("models", "list", "--json")["models"] == []
    assert run("models", "get", name, "--json")["model"]["ready"]
    (listed,) = run("models", "list", "--json")["models"]
    assert (listed["name"], listed["label"], listed["format"], listed["removable"]) == (
        name,
        "fast",
        "safetensors F32",
        True,
    )
    assert run("models", "remove", name, "--json")["freed"] > listed["size"]
    assert "not on this disk" in run("models", "remove", name, status=2)


def test_the_catalogue_marks_what_is_untried_and_what_suits(run):
    pairs = run("models", "list", "--json")["catalogue"]
    assert [pair["memory"] for pair in pairs] == sorted(pair["memory"] for pair in pairs)
    assert [pair["title"] for pair in pairs if pair["recommended"]] == ["Gemma 4 E4B"]
    said = run("models", "list")
    assert said.index("Qwen3.8 27B") < said.index("Older pairs") < said.index("SmolLM2")
    assert said.count("(untried)") == sum(not pair["tried"] for pair in pairs) > 0


def test_short_memory_warns_and_a_full_disk_refuses(run, name, monkeypatch):
    set_memory(monkeypatch, 10**6)
    monkeypatch.setattr(machine, "free_disk", lambda _: 10**6)
    said = run("models", "get", name, status=2)
    assert "memory is short" in said
    assert "not enough disk" in said
    assert run("models", "list", "--json")["models"] == []


def test_drafts_in_a_named_folder_are_judged_and_picked(run, tmp_path, tiny_draft):
    shutil.copytree(tiny_draft, draft := tmp_path / "shelf" / "draft")
    target, _ = save_gguf(tmp_path / "target.gguf", num_hidden_layers=8)
    assert "No draft with the vocabulary" in run("models", "get", target, "--draft", "auto")
    assert str(draft.parent) in run("models", "folders", "--add", draft.parent)
    (option,) = run("models", "list", "--drafts-for", target, "--json")["drafts"]
    assert (option["name"], option["fit"]) == (str(draft), "same")
    assert run("models", "get", target, "--draft", "auto", "--json")["draft"]["name"] == str(draft)
    assert "never deletes" in run("models", "remove", draft, status=2)
    assert str(draft.parent) not in run("models", "folders", "--forget", draft.parent)
    assert draft.is_dir()


def test_the_cache_is_capped_and_cleared(run):
    (packed := internal.folder("cache") / "packed").mkdir(parents=True)
    (packed / "a.pack").write_bytes(bytes(5000))
    assert run("models", "cache", "--cap", "1.5", "--json") == {"size": 5000, "cap": 1_500_000_000}
    assert run("models", "cache", "--clear", "--json")["size"] == 0
    assert "gigabytes" in run("models", "cache", "--cap", "nan", status=2)


def test_doctor_names_devices_vector_path_runner_and_folders(run, tmp_path):
    said = run("doctor")
    for fact in (
        "4 cores",
        "16.0 GB free",
        internal.cpu_runner_status(),
        "cpu. There is no usable NVIDIA GPU",
        str(internal.folder("data")),
    ):
        assert fact in said
    report = run("doctor", "--model", save_gguf(tmp_path / "a.gguf", "gemma2")[0], "--json")
    assert report["runner"] == "transformers"
    assert "gemma2" in report["reason"]


def test_an_mmproj_file_is_offered_fetched_counted_and_removed(run, request, tmp_path):
    path, _ = save_seeing_gguf(tmp_path, "qwen3.5")
    files = {"tiny-Q8_0.gguf": path, "mmproj-F16.gguf": tmp_path / "mmproj-tiny.gguf"}
    name = request.getfixturevalue("hub").add("owner/tiny", files) + ":Q8_0"
    size = files["mmproj-F16.gguf"].stat().st_size
    assert f"mmproj-F16.gguf adds {internal.format_size(size)}" in run("models", "get", name, "--mmproj", "--dry-run")
    model = run("models", "get", name, "--json")["model"]
    assert (model["sees"], model["mmproj"]) == (False, {"path": None, "size": size})
    (command,) = (line.split() for line in run("models", "list").splitlines() if "--mmproj" in line)
    assert "Its mmproj file is" in run(*command[1:])
    assert f"sees pictures (mmproj, {internal.format_size(size)})" in run("models", "list")
    assert run("models", "remove", name, "--json")["freed"] == model["size"] + size
