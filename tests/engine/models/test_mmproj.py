"""Which mmproj file a GGUF model gets, and that file's download, listing and removal."""

import shutil
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from draftlight import CancelledError, DraftlightError, internal, models
from draftlight.models.hub.cache import CachedRepo, hub_folder
from draftlight.models.hub.names import are_other_models, pick_mmproj
from draftlight.models.source import open_checkpoint
from support.hub import GB, set_memory
from support.ollama import manifest, put_model
from support.seeing import build_seeing, save_seeing
from support.tiny_gguf import save_gguf
from support.tiny_mmproj import save_mmproj, save_text

REPO = "owner/Tiny-GGUF"
NAME = f"{REPO}:Q8_0"
built = cache(build_seeing)


def text(path, title=None, name="qwen3.5"):
    return save_text(path, built(name), title=title)


def mmproj(path, title=None, name="qwen3.5", **options):
    return save_mmproj(path, built(name), title=title, **options)


def taken(path):
    return (file := open_checkpoint(str(path)).mmproj) and file.name


@pytest.fixture
def files(hub, tmp_path):
    """Of a repository with two quantisations, one in a subfolder, and three mmproj files."""
    names = ("Tiny-Q8_0.gguf", "Q4_0/Tiny-Q4_0.gguf")
    towers = {f"mmproj-{kind}.gguf": mmproj(tmp_path / "hub" / kind, kind=kind) for kind in ("BF16", "F16", "F32")}
    hub.add(REPO, {name: text(tmp_path / "hub" / name, name[-9:]) for name in names} | towers)
    return hub.repos[REPO]


@pytest.mark.parametrize(
    ("paths", "best"),
    [
        (["mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"], "mmproj-F16.gguf"),
        (["mmproj-model-f32.gguf", "mmproj-model-bf16.gguf"], "mmproj-model-bf16.gguf"),
        (["Qwen3.5-9B.mmproj-Q8_0.gguf", "Qwen3.5-9B.mmproj-f16.gguf"], "Qwen3.5-9B.mmproj-f16.gguf"),
        (["mmproj-Q4_0.gguf", "mmproj-F32.gguf", "mmproj-Q8_0.gguf"], "mmproj-Q8_0.gguf"),
        (["mmproj-Other-F16.gguf", "mmproj-Qwen_Qwen3.5-9B-bf16.gguf"], "mmproj-Other-F16.gguf"),
        (["mmproj-Other-F16.gguf", "v/mmproj-Qwen3.5-9B-F32.gguf"], "v/mmproj-Qwen3.5-9B-F32.gguf"),
        (["mmproj-Qwen3.5-4B-F16.gguf", "mmproj-Qwen3.6-9B-F16.gguf", "mmproj.txt"], None),
    ],
)
def test_a_repositorys_files_are_ranked_by_name_and_then_by_type(paths, best):
    assert next(iter(pick_mmproj("Qwen3.5-9B-Q4_K_M.gguf", paths)), None) == best


@pytest.mark.parametrize(
    ("one", "other", "differ"),
    [
        ("Qwen3.5-27B", "Qwen3.6 27B", True),
        ("Qwen3.5-2B", "qwen3.5-35b-a3b", True),
        ("qwen35-35b-a3b", "Qwen3_5-35B-A3B-Uncensored", False),
        ("gemma-3-4b-it", "Gemma 3 4B It Qat", False),
        ("gemma-4-12b-it", "gemma4 12B", False),
        ("mmproj-F16.gguf", "Qwen3.5-0.8B-Q8_0.gguf", False),
    ],
)
def test_names_of_other_generations_or_sizes_are_told_apart(one, other, differ):
    assert are_other_models(one, other) == differ


def test_in_a_crowded_folder_each_model_gets_its_own_or_none(tmp_path):
    wanted = {
        text(tmp_path / "Qwen3.5-27B-Q4_K_M.gguf"): mmproj(tmp_path / "mmproj-Qwen3.5-27B-BF16.gguf"),
        text(tmp_path / "Qwen3.5-27B-Q8_0.gguf"): tmp_path / "mmproj-Qwen3.5-27B-BF16.gguf",
        text(tmp_path / "renamed.gguf", "Qwen3.6-27B"): mmproj(tmp_path / "mmproj-F16.gguf", "Qwen3.6 27B"),
        text(tmp_path / "Qwen3.8-27B-Q4_K_M.gguf", "Qwen3.8-27B"): None,
        text(tmp_path / "Bob-Q4_K_M.gguf"): None,
        text(tmp_path / "me_Cat-GGUF_big-Q8_0.gguf"): mmproj(tmp_path / "me_Cat-GGUF_mmproj-model-f16.gguf"),
        text(tmp_path / "gemma.gguf", name="gemma3"): mmproj(tmp_path / "mmproj (1).gguf", "Gemma", "gemma3"),
        text(tmp_path / "g4.gguf", name="gemma4 small"): mmproj(tmp_path / "mmproj.gguf", name="gemma4 small"),
        save_gguf(tmp_path / "SmolVLM.gguf")[0]: None,  # Its vocabulary has no tokens for pictures.
    }
    mmproj(tmp_path / "mmproj-Qwen3.5-27B-F32.gguf")
    mmproj(tmp_path / "mmproj-SmolVLM.gguf", name="smolvlm")
    assert {path: open_checkpoint(path).mmproj for path in wanted} == wanted


def test_a_nameless_file_is_taken_until_a_second_model_fits_it(tmp_path):
    one, file = text(tmp_path / "One-Q8_0.gguf"), mmproj(tmp_path / "mmproj-F16.gguf")
    text(tmp_path / "One-Q4_0.gguf"), text(tmp_path / "Gemma.gguf", name="gemma3")
    assert taken(one) == file.name
    two = text(tmp_path / "Two-Q8_0.gguf")
    assert taken(one) is taken(two) is None
    why = open_checkpoint(one).no_tower
    assert "may be that of Two-Q8_0.gguf" in why
    file.rename(tmp_path / why.split()[-1])
    assert (taken(one), taken(two)) == ("mmproj-One-Q8_0.gguf", None)


def test_a_lone_model_takes_a_file_of_any_name_but_that_of_another_generation(tmp_path):
    path = text(tmp_path / "Bob.gguf", "Bob on Qwen3.6")
    file = mmproj(tmp_path / "mmproj-F16.gguf", "Checkpoint 500")
    assert taken(path) == taken(tmp_path) == file.name
    assert open_checkpoint(str(tmp_path)).notices == ()
    mmproj(file, "Qwen3.5-27B")
    assert "named for another model" in open_checkpoint(path).no_tower


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-100]), "is cut off"),
        (lambda file: file.write_bytes(b""), "mmproj-tiny.gguf"),
        (lambda file: text(file), "no mmproj file"),
        (lambda file: mmproj(file, name="gemma3"), "for Gemma 3"),
        (lambda file: save_mmproj(file, build_seeing("qwen3.5", hidden_size=96)), "width 96, and this one has 64"),
        (lambda file: mmproj(file, edit=lambda _, held: held.update({"v.deepstack.0.fc1": np.ones(1)})), "Qwen3-VL"),
        (lambda file: mmproj(file, edit=lambda values, _: values.update({"clip.projector_type": "new"})), "new"),
    ],
)
def test_a_damaged_or_unfitting_file_is_named_and_a_sound_one_is_preferred(tmp_path, spoil, cause):
    path = text(tmp_path / "tiny.gguf")
    spoil(mmproj(tmp_path / "mmproj-tiny.gguf"))
    model = models.look_up(path)
    assert model.ready and not model.sees and cause in model.cannot_see
    mmproj(tmp_path / "mmproj-F32.gguf")
    assert taken(path) == "mmproj-F32.gguf"


def test_a_tower_that_only_llama_cpp_runs_is_found_too(tmp_path):
    path, _ = save_gguf(tmp_path / "Mistral-Q8_0.gguf")
    mmproj(tmp_path / "mmproj.gguf", edit=lambda values, _: values.update({"clip.projector_type": "pixtral"}))
    model = open_checkpoint(path)
    assert (model.mmproj, model.tower) == (tmp_path / "mmproj.gguf", None)
    assert "llama.cpp" in model.no_tower and "pixtral" in model.no_tower


def test_a_model_in_its_quantisations_folder_looks_one_level_up(tmp_path):
    mmproj(tmp_path / "mmproj-F16.gguf")
    assert taken(text(tmp_path / "UD-Q4_K_XL" / "Tiny-UD-Q4_K_XL.gguf")) == "mmproj-F16.gguf"
    assert taken(text(tmp_path / "other" / "Tiny-Q8_0.gguf")) is None


def test_ollamas_projector_layer_is_used_if_it_is_sound(tmp_path):
    model = Path(text(tmp_path / "tiny.gguf"))
    seeing = open_checkpoint(put_model("good", manifest(model=model, projector=mmproj(tmp_path / "tower"))))
    assert seeing.tower.files == [seeing.mmproj] and seeing.notices == ()
    blind = open_checkpoint(put_model("bad", manifest(model=model, projector="rubbish")))
    assert blind.mmproj is None and "Pull it again" in blind.no_tower
    assert internal.missing_mmproj("ollama:bad") is None


def test_the_file_is_offered_without_the_network_and_fetched_only_on_request(hub, files):
    size = len(files["mmproj-F16.gguf"])
    offer = internal.MissingMmproj(NAME, REPO, "mmproj-F16.gguf", size)
    assert models.look_up(NAME).mmproj == offer
    internal.fetch(NAME)
    assert not any("mmproj" in path for path, _ in hub.requests)
    hub.requests.clear()
    assert internal.missing_mmproj(NAME) == offer and hub.requests == []
    assert all(part in offer.question for part in (REPO, "mmproj-F16.gguf", internal.format_size(size)))
    hub.commit, steps = "d" * 40, []  # So the file lands in another snapshot than the model.
    assert internal.fetch_mmproj(NAME, progress=steps.append).read_bytes() == files["mmproj-F16.gguf"]
    assert steps[-1].done == steps[-1].total == size
    internal.fetch(f"{REPO}:Q4_0")
    listed = [(model.name, model.sees, model.mmproj, model.mmproj_size) for model in internal.local_models()]
    assert listed == [(f"{REPO}:Q4_0", True, None, size), (NAME, True, None, size)]


def test_a_stopped_download_resumes(hub, files):
    internal.fetch(NAME)
    hub.fault, cancel = "stall", threading.Event()
    with pytest.raises(CancelledError):
        internal.fetch_mmproj(NAME, cancel=cancel, progress=lambda step: step.done > step.total / 3 and cancel.set())
    assert [(model.name, model.sees) for model in internal.local_models()] == [(NAME, False)]
    hub.fault = None
    assert internal.fetch_mmproj(NAME).read_bytes() == files["mmproj-F16.gguf"]
    assert int(hub.ranges("mmproj-F16.gguf")[-1].removeprefix("bytes=").rstrip("-")) > 0


def test_a_file_that_does_not_fit_is_not_downloaded(hub, files, tmp_path):
    files["mmproj-F16.gguf"] = mmproj(tmp_path / "other", name="gemma3").read_bytes()
    assert internal.fetch_mmproj(NAME).name == "mmproj-BF16.gguf"
    internal.remove(NAME)
    del files["mmproj-BF16.gguf"], files["mmproj-F32.gguf"]
    with pytest.raises(DraftlightError, match=r"mmproj-F16\.gguf does not fit: it is for Gemma 3"):
        internal.fetch_mmproj(NAME)
    assert [file.path for file in CachedRepo(REPO).own_files()] == ["Tiny-Q8_0.gguf"]


def test_a_repository_without_the_file_gets_no_offer(hub, tmp_path):
    hub.add(REPO, {"Tiny-Q8_0.gguf": text(tmp_path / "tiny.gguf")})
    assert models.look_up(NAME).cannot_see == "its repository has no mmproj file"
    internal.fetch(NAME)
    assert internal.missing_mmproj(NAME) is None
    with pytest.raises(DraftlightError, match="cannot tell from which repository"):
        internal.fetch_mmproj(str(tmp_path / "tiny.gguf"))


def test_the_file_goes_with_the_last_model_that_uses_it(files):
    internal.fetch(f"{REPO}:Q4_0"), internal.fetch_mmproj(NAME)
    internal.remove(NAME)
    assert models.look_up(f"{REPO}:Q4_0").sees
    assert internal.remove(REPO) == len(files["Tiny-Q8_0.gguf"]) + len(files["mmproj-F16.gguf"])
    assert not CachedRepo(REPO).folder.exists()


def test_another_tools_file_is_used_and_never_removed(files):
    theirs = mmproj(CachedRepo(REPO).folder / "snapshots" / ("e" * 40) / "mmproj-F32.gguf")
    assert internal.fetch_mmproj(NAME) == theirs
    internal.remove(NAME)
    assert theirs.exists()


def test_a_model_of_lm_studio_gets_its_file_into_the_cache(hub, files):
    path = text(Path.home() / ".lmstudio" / "models" / REPO / "Tiny-Q8_0.gguf")
    assert internal.missing_mmproj(path) == internal.MissingMmproj(path, REPO) and hub.requests == []
    assert internal.fetch_mmproj(path).is_relative_to(hub_folder())
    assert [(model.name, model.sees) for model in internal.local_models()] == [(path, True)]
    internal.fetch(NAME), internal.remove(NAME)
    assert models.look_up(path).sees
    shutil.rmtree(Path(path).parent)
    (orphan,) = internal.local_models()
    assert internal.remove(orphan.name) == len(files["mmproj-F16.gguf"])


def test_a_folder_on_the_hub_is_known_to_see_and_brings_its_processor(hub, tmp_path, tiny_target):
    save_seeing(tmp_path / "folder", "smolvlm")
    assert models.look_up(name := hub.add("owner/seeing", tmp_path / "folder")).sees
    assert models.look_up(hub.add("owner/blind", tiny_target)).cannot_see
    assert open_checkpoint(name).tower.processor["size"] == {"longest_edge": 64}


def test_the_model_named_for_pictures_is_on_the_disk_if_one_is(hub, files, tmp_path, monkeypatch):
    assert internal.seeing_model().name == internal.recommended_pair().target.name
    assert all(bool(pair.target.mmproj) != pair.older for pair in internal.catalogue())
    internal.fetch(NAME)
    assert internal.seeing_model().name == NAME
    path = text(tmp_path / "shelf" / "tiny.gguf", name="smolvlm")
    mmproj(tmp_path / "shelf" / "mmproj.gguf", name="smolvlm")
    internal.add_model_folder(tmp_path / "shelf")
    assert internal.seeing_model().name == path
    set_memory(monkeypatch, GB // 1000)
    assert not (offered := internal.seeing_model()).ready and (offered.sees or offered.mmproj)
