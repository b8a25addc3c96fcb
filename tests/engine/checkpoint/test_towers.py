"""An mmproj file read as transformers' tower."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import draftlight
from draftlight.checkpoint.gguf import towers
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import reference
from support.families import relative_error
from support.seeing import SEEING, build_seeing, exact, picture, user
from support.tiny_mmproj import save_mmproj, save_seeing_gguf, save_text, tower_weights

CHAT = [
    user("Look: ", picture(0), " What is it?"),
    {"role": "assistant", "content": "A sea."},
    user(picture(1, 90, 160), "And this?"),
]
built = cache(build_seeing)


def opened(folder, name, kind="F32", edit=None):
    save_mmproj(folder / "mmproj.gguf", built(name), kind, edit=edit)
    return open_checkpoint(save_text(folder / "tiny.gguf", built(name)))


def furthest(tower, name):
    wanted = tower_weights(built(name))
    assert {key: one.shape for key, one in tower.tensors.items()} == {key: one.shape for key, one in wanted.items()}
    return max(np.abs(one.floats().reshape(one.shape) - wanted[key]).max() for key, one in tower.tensors.items())


@pytest.mark.parametrize("name", SEEING)
def test_ids_and_logits_agree_with_transformers_also_in_the_turn_after_a_picture(tmp_path, monkeypatch, name):
    published, few = towers.published_processor, {"max_soft_tokens": 70} if "gemma4" in name else {}
    monkeypatch.setattr(towers, "published_processor", lambda config: published(config) | few)  # As the oracle has it.
    path, model = save_seeing_gguf(tmp_path, name, calm=True)
    ids, logits = exact(model, CHAT)
    with draftlight.load(path, runner="cpu") as engine:
        assert engine.info.sees and engine.info.notices == ()
        assert engine.encode(CHAT) == ids
        described = reference.logits(open_checkpoint(path).model(), engine._prompter.encode(CHAT).ids, lambda x: x)
    assert relative_error(described, logits) < 0.002


@pytest.mark.parametrize("name", SEEING)
def test_the_tensors_come_back_as_transformers_has_them(tmp_path, name):
    assert furthest(opened(tmp_path, name).tower, name) < 1e-7


@pytest.mark.parametrize(("kind", "error"), [("F16", 3e-4), ("BF16", 2e-3), ("Q8_0", 3e-3)])
def test_narrower_types_are_read(tmp_path, kind, error):
    assert 1e-5 < furthest(opened(tmp_path, "qwen3.5", kind).tower, "qwen3.5") < error


@pytest.mark.parametrize("name", ["smolvlm", "gemma3"])
def test_an_early_file_with_up_and_down_swapped_is_read(tmp_path, name):
    def swap(values, tensors):
        values.pop("clip.vision.preproc_image_size", None)
        for up in [key for key in tensors if "ffn_up" in key]:
            down = up.replace("_up", "_down")
            tensors[up], tensors[down] = tensors[down], tensors[up]

    tower = opened(tmp_path, name, edit=swap).tower
    assert furthest(tower, name) < 1e-7
    assert tower.processor["size"] == ({"longest_edge": 128} if name == "smolvlm" else {"height": 32, "width": 32})


def test_the_tower_for_sound_is_left_alone(tmp_path):
    sound = {"a.blk.0.attn_q.weight": np.ones((4, 4)), "mm.a.input_projection.weight": np.ones((64, 4))}
    tower = opened(tmp_path, "gemma4 small", edit=lambda _, tensors: tensors.update(sound)).tower
    assert furthest(tower, "gemma4 small") < 1e-7


def test_a_tensor_that_transformers_would_not_apply_leaves_the_file_to_llama_cpp(tmp_path):
    extra = {"v.blk.0.out_scale.weight": np.ones(1)}
    model = opened(tmp_path, "gemma4 small", edit=lambda _, tensors: tensors.update(extra))
    assert (model.tower, model.mmproj) == (None, tmp_path / "mmproj.gguf")
    assert "llama.cpp" in model.no_tower and "v.blk.0.out_scale.weight" in model.no_tower


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma3", "gemma4 small", "gemma4 unified"])
def test_no_missing_or_misshapen_part_stops_the_text_model(tmp_path, name):
    rng, path = np.random.default_rng(0), save_text(tmp_path / "tiny.gguf", built(name))

    def spoil(_values, tensors):
        key = rng.choice(sorted(tensors))
        weight = tensors.pop(key)
        if how := rng.integers(3):
            tensors[key] = weight[None] if how == 1 and weight.ndim < 4 else np.ones(7)

    def misstate(values, _tensors):
        key = f"clip.vision.{rng.choice(['patch_size', 'embedding_length', 'image_mean'])}"
        values[key] = [0, 2**31, "many", 1.5, [1, 2]][rng.integers(5)]

    for edit in [spoil, misstate] * 12:
        save_mmproj(tmp_path / "mmproj.gguf", built(name), edit=edit)
        model = open_checkpoint(path)
        assert (model.tower, model.mmproj) == (None, None)
        assert "mmproj.gguf" in model.no_tower


def test_opening_imports_no_torch(tmp_path):
    path, _ = save_seeing_gguf(tmp_path, "qwen3.5")
    code = "import sys; from draftlight import models; print(models.look_up(sys.argv[1]).sees, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["True", "False"]
