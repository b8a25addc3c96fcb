import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from draftlight import DraftlightError, internal, models
from draftlight.checkpoint.vocabulary_fit import vocabulary_digest
from draftlight.internal import folder
from draftlight.models import advice
from draftlight.models.library import recommended
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import packed_cache
from draftlight.system import machine
from support.hub import GB
from support.tiny import byte_tokenizer, save_model
from support.tiny_gguf import save_gguf


def put(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)
    return path


def test_other_tools_models_are_found_and_open(tmp_path, tiny_gguf, tiny_target):
    user = tmp_path / "user"
    put(tiny_gguf, user / ".lmstudio/models/maker/tiny-GGUF/studio.gguf")
    put(tiny_gguf, tmp_path / "elsewhere/maker/x/moved.gguf")
    (user / ".lmstudio/settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "elsewhere")}))
    put(tiny_gguf, user / "data/Jan/data/llamacpp/models/jan-nano/model.gguf")
    put(tiny_gguf, user / "cache/llama.cpp/maker_tiny.gguf")
    manifest = put(tiny_gguf, user / ".ollama/models/manifests/registry.ollama.ai/library/tiny/latest")
    manifest.write_text(
        json.dumps({"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:ab"}]})
    )
    put(tiny_gguf, manifest.with_name("damaged"))
    put(tiny_gguf, user / ".ollama/models/blobs/sha256-ab")
    shutil.copytree(tiny_target, tmp_path / "Zoë 模型" / "deep" / "mine")
    internal.add_model_folder(tmp_path / "Zoë 模型")
    found = internal.local_models()
    assert {model.title: model.origin for model in found} == {
        "studio": "LM Studio",
        "moved": "LM Studio",
        "jan-nano": "Jan",
        "maker_tiny": "llama.cpp",
        "tiny:latest": "Ollama",
        "mine": "folder",
    }
    assert all(model.ready and not model.removable and internal.is_on_disk(model.name) for model in found)
    assert len(open_checkpoint("ollama:tiny").description.layers) == 2
    internal.forget_model_folder(tmp_path / "Zoë 模型")
    assert len(internal.local_models()) == 5


@pytest.fixture
def shelf(tmp_path):
    (path := tmp_path / "shelf").mkdir()
    internal.add_model_folder(path)
    return path


def test_each_model_gets_a_label_with_its_reason(shelf, tiny_target):
    save_gguf(shelf / "split.gguf", parts=2)
    save_gguf(shelf / "gemma.gguf", "gemma2")
    save_gguf(shelf / "mmproj-F16.gguf", edit=lambda writer: writer.add_type("mmproj"))
    (shelf / "text.gguf").write_text("hello")
    config = Path(shutil.copytree(tiny_target, shelf / "mlx")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization": {"bits": 4}}))
    expected = {
        "split": ("fast", "tuned runner"),
        "gemma": ("slow", "gemma2, is not one of theirs"),
        "text": ("incomplete", "not a GGUF file"),
        "mlx": ("unsupported", "MLX"),
        "mmproj-F16": ("unsupported", "mmproj"),
    }
    found = internal.local_models()
    assert [model.title for model in found] == list(expected)
    for model in found:
        assert model.label == expected[model.title][0]
        assert expected[model.title][1] in model.reason


@pytest.mark.skipif(os.name == "nt", reason="Links need a privilege.")
def test_links_neither_loop_nor_repeat_a_model(shelf, tiny_gguf):
    (shelf / "again.gguf").symlink_to(put(tiny_gguf, shelf / "a.gguf"))
    (shelf / "loop").symlink_to(shelf)
    assert len(internal.local_models()) == 1


def test_drafts_are_listed_with_reasons_and_the_best_pair_is_chosen(shelf, tiny_gguf):
    assert internal.best_local_pair() is None
    save_model(shelf / "target", num_hidden_layers=8)
    save_model(shelf / "base", num_hidden_layers=9, tokenizer=byte_tokenizer(None))
    save_gguf(
        shelf / "other.gguf",
        edit=lambda w: w.add_token_list(byte_tokenizer().convert_ids_to_tokens([1, 0, *range(2, 259)])),
    )
    put(tiny_gguf, shelf / "small.gguf")
    (shelf / "text.gguf").write_text("hello")
    options = internal.drafts_for(models.look_up(str(shelf / "target")))
    kinds = [(option.model.title, option.fit.kind) for option in options]
    assert kinds == [("small", "same"), ("other", "translated"), ("base", "unfit"), ("text", "unfit")]
    for option, words in zip(options[1:], ("gain less", "half the target's size", "not a GGUF file"), strict=True):
        assert words in option.fit.reason
    assert internal.best_local_pair() == (str(shelf / "target"), str(shelf / "small.gguf"))


def test_every_pair_of_the_catalogue_is_offered_its_own_draft():
    for pair in internal.catalogue():
        (option,) = internal.drafts_for(pair.target, [])
        assert (option.model, option.fit.kind) == (pair.draft, "same")


def test_the_catalogues_shapes_agree_with_its_sizes():
    for pair in internal.catalogue():
        weights = sum(model.footprint.parameters for model in (pair.target, *pair.target.drafters))
        low, high = {"Q4_K_M": (4.7, 5.5), "Q8_0": (8.5, 8.6), "BF16": (16, 16.1)}[
            re.split("[ -]", pair.target.format)[-1]
        ]
        assert low <= 8 * pair.target.size / weights <= high
    newest = next(pair.target.footprint for pair in internal.catalogue() if pair.title == "Qwen3.8 27B")
    assert (newest.kv_bytes_per_token, newest.state_bytes) == (16 * 4096, 48 * 48 * 128 * 128 * 4)


def test_a_matching_draft_is_known_by_the_vocabulary_not_the_name(tiny_target, monkeypatch):
    family = recommended.stored_catalogue()["vocabularies"]["Qwen"]
    monkeypatch.setitem(family, "digest", vocabulary_digest(open_checkpoint(tiny_target)))
    monkeypatch.setattr(advice, "_LARGEST_DRAFT", 1e9)
    assert [option.model.name for option in internal.drafts_for(models.look_up(tiny_target))] == family["drafts"]


@pytest.fixture
def packs():
    packed_cache.cache_folder().mkdir(parents=True)
    for age, name in enumerate(["new", "middle", "old"]):
        (path := packed_cache.cache_folder() / f"{name}.pack").write_bytes(bytes(100))
        os.utime(path, (1000 - age, 1000 - age))
    return lambda: sorted(path.stem for path in packed_cache.cache_folder().iterdir())


def test_the_least_recently_used_packs_make_room(packs):
    internal.set_cache_cap(300)
    assert not packed_cache.make_room(301)
    assert packs() == ["middle", "new", "old"]
    assert packed_cache.make_room(100)
    assert packs() == ["middle", "new"]
    internal.set_cache_cap(150)
    assert (packs(), internal.cache_cap()) == (["new"], 150)
    assert (internal.clear_cache(), packs()) == (100, [])


def test_a_draft_never_evicts_the_pack_of_its_loaded_target(packs):
    packed_cache.in_use[packed_cache.cache_folder() / "old.pack"] = weights = set()
    internal.set_cache_cap(300)
    assert (packed_cache.make_room(201), packs()) == (False, ["middle", "new", "old"])
    assert (packed_cache.make_room(200), packs()) == (True, ["old"])
    del weights
    assert (packed_cache.make_room(300), packs()) == (True, [])


@pytest.mark.parametrize(("system", "reason"), [("win32", "Windows keeps those of a loaded"), ("linux", "Denied")])
def test_packs_that_cannot_be_cleared_are_explained(packs, monkeypatch, system, reason):
    def unlink(path, missing_ok):
        if path.stem == "middle":
            raise PermissionError(13, "Denied")
        os.unlink(path)  # noqa: PTH108

    (packed_cache.cache_folder() / "middle.pack").write_bytes(bytes(5000))
    (packed_cache.cache_folder() / "old.pack").write_bytes(bytes(2000))
    with monkeypatch.context() as patch:
        patch.setattr(type(packed_cache.cache_folder()), "unlink", unlink)
        patch.setattr(packed_cache, "sys", SimpleNamespace(platform=system))
        with pytest.raises(DraftlightError, match=f"Freed 2 kB, but 5 kB of packed weights could not .*: {reason}"):
            internal.clear_cache()
    assert packs() == ["middle"]


def test_packs_never_fill_the_disk(packs, monkeypatch):
    monkeypatch.setattr(machine, "free_disk", lambda _: 10**6)
    assert not packed_cache.make_room(100)
    assert len(packs()) == 3


def test_damaged_preferences_are_kept_and_bad_ones_refused(tmp_path):
    internal.set_cache_cap(5)
    (folder("config") / "models.json").write_bytes(bytes(40))
    assert internal.cache_cap() == 40 * GB
    internal.set_cache_cap(7)
    assert (folder("config") / "models.damaged-1.json").read_bytes() == bytes(40)
    with pytest.raises(DraftlightError, match="at least 0"):
        internal.set_cache_cap(-1)
    with pytest.raises(DraftlightError, match="no folder"):
        internal.add_model_folder(tmp_path / "absent")
    assert (internal.cache_cap(), internal.model_folders()) == (7, [])
