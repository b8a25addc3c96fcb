"""Each family that can see, against transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import draftlight
from draftlight import DraftlightError, Settings
from draftlight.internal import PictureError, fetch
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import reference
from draftlight.vision import network
from draftlight.vision.encoder import Encoder
from draftlight.vision.place import Place
from support.families import relative_error
from support.puppet import run
from support.seeing import SEEING, UNTUNED, exact, picture, save_seeing, user

FIRST = [user("Look: ", picture(0), " What is it?")]
LATER = [*FIRST, {"role": "assistant", "content": "A sea."}, user(picture(1, 90, 160), picture(0), "And these?")]


@pytest.mark.parametrize("name", SEEING)
def test_ids_and_logits_agree_with_transformers_also_in_the_turn_after_a_picture(tmp_path, name):
    ids, logits = exact(save_seeing(tmp_path, name, calm=True, pad_token_id=7), LATER)
    with draftlight.load(tmp_path, runner="cpu") as engine:
        assert engine.info.sees and engine.info.notices == ()
        assert (engine.encode(LATER), engine.count_tokens(LATER)) == (ids, len(ids))
        tokens, runner = engine._prompter.encode(LATER).ids, engine._pair.target
        described = reference.logits(open_checkpoint(str(tmp_path)).model(), tokens, lambda inputs: inputs)
        assert relative_error(described, logits) < 0.002
        at_once = runner.logits(tokens, len(tokens)).copy()
        # Plain positions would make it over 0.055 for Qwen, and a causal mask 0.11 for Gemma 3 and 0.3 for Gemma 4.
        assert relative_error(at_once, logits) < (0.12 if "gemma4" in name else 0.04)
        engine.forget()
        runner.prefill(engine._prompter.encode(FIRST).ids)
        assert runner.cached(tokens) >= engine.count_tokens(FIRST)
        assert np.array_equal(runner.logits(tokens, 5), at_once[-5:])


@pytest.mark.parametrize("name", UNTUNED)
def test_qwen4_sees_on_the_transformers_runner(tmp_path, name):
    ids, logits = exact(save_seeing(tmp_path, name), LATER)
    with draftlight.load(tmp_path) as engine:
        assert [notice.kind for notice in engine.info.notices] == ["runner"] and engine.encode(LATER) == ids
        run(engine, Settings(max_tokens=3), FIRST)
        assert relative_error(engine._pair.target.logits(engine._prompter.encode(LATER).ids, 9), logits[-9:]) < 0.002


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma3", "gemma4 small"])
def test_products_of_fewer_bits_change_a_pictures_rows_little(tmp_path, monkeypatch, name):
    """8 on the CPU runner, with a width that its kernels have to pad, and a GPU's 16."""
    wide = {"hidden_size": 128, "intermediate_size": 200, "initializer_range": 0.05}
    save_seeing(tmp_path, name, vision=wide | ({"head_dim": 64} if "gemma4" in name else {}))
    with draftlight.load(tmp_path, runner="cpu") as engine:
        packed = min(engine._prompter.encode(FIRST).ids, key=lambda token: token >= 0).span.embeddings()

    def in_torch():
        encoder = Encoder(name, open_checkpoint(str(tmp_path)).tower, Place())
        return next(one for one in encoder.layout(picture(0)) if not isinstance(one, str)).embeddings()

    floats = in_torch()
    monkeypatch.setattr(network, "_has_bfloat16", lambda _: True)
    assert 0 < relative_error(packed, floats) < 0.03 and 0 < relative_error(in_torch(), floats) < 0.03


def test_a_picture_of_more_rows_than_a_chunk_is_still_one_pass(tmp_path):
    save_seeing(tmp_path, "gemma4 unified", calm=True, max_position_embeddings=4096)
    (tmp_path / "preprocessor_config.json").unlink()
    with draftlight.load(tmp_path, runner="cpu") as engine:
        tokens, runner = engine._prompter.encode(LATER).ids, engine._pair.target
        assert min(tokens).span.length > 2 * runner.chunk and runner.needs_snapshots
        run(engine, Settings(max_tokens=1), LATER)
        described = reference.logits(open_checkpoint(str(tmp_path)).model(), tokens)
        assert relative_error(runner.logits(tokens, 1), described[-1:]) < 0.05
        assert relative_error(runner.logits(tokens, len(tokens)), described) < 0.05


def test_qwen_gets_a_large_photo_at_2048_tokens_and_refuses_a_sliver(tmp_path):
    save_seeing(tmp_path, "qwen3.5")
    (tmp_path / "preprocessor_config.json").unlink()
    with draftlight.load(tmp_path, runner="cpu") as engine:
        words = engine.count_tokens([user("")]) + 2
        assert engine.count_tokens([user(picture(0, 1920, 1080))]) - words == 60 * 34
        assert engine.count_tokens([user(picture(0, 4000, 3000, "JPEG"))]) - words == 52 * 39
        with pytest.raises(PictureError, match="900 × 3 pixels is too narrow"):
            engine.count_tokens([user(picture(0, 900, 3))])


def test_a_processor_that_transformers_5_saved_is_read(tmp_path):
    model = save_seeing(tmp_path, "smolvlm")
    values = json.loads((old := tmp_path / "preprocessor_config.json").read_text())
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": values}))
    old.unlink()
    with draftlight.load(tmp_path, runner="cpu") as engine:
        assert engine.encode(FIRST) == exact(model, FIRST)[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "no tensor visual.merger.norm.bias"),
        (torch.zeros(3), "has the shape"),
        (torch.full([32], torch.nan), "not a number"),
    ],
)
def test_a_damaged_tower_is_named_and_the_model_still_writes(tmp_path, change, cause):
    save_seeing(tmp_path, "qwen3.5")
    weights = {name: one.clone() for name, one in load_file(tmp_path / "model.safetensors").items()}
    weights["model.visual.merger.norm.bias"] = change
    save_file({name: one for name, one in weights.items() if one is not None}, tmp_path / "model.safetensors")
    with draftlight.load(tmp_path, runner="cpu") as engine:
        with pytest.raises(DraftlightError, match=f"vision tower of .*{cause}"):
            run(engine, Settings(max_tokens=1), FIRST)
        assert run(engine, Settings(max_tokens=2), [user("Hello")]).rounds


@pytest.mark.real
def test_the_real_smolvlm_agrees_with_transformers(tmp_path):
    fetch(name := "HuggingFaceTB/SmolVLM-256M-Instruct")
    folder = shutil.copytree(
        open_checkpoint(name).path, tmp_path / "model", copy_function=lambda a, b: Path(b).symlink_to(a)
    )
    values = json.loads((file := folder / "preprocessor_config.json").read_text())
    file.unlink()
    file.write_text(json.dumps(values | {"size": {"longest_edge": 1024}}))  # Three tiles, not five.
    photo = picture(0, 400, 150)
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        64,
    )
    shown = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Name the colours."}]}]
    text = processor.tokenizer.apply_chat_template(shown, tokenize=False, add_generation_prompt=True)
    inputs = processor(text=text, images=[photo.image()], return_tensors="pt")
    with torch.no_grad():
        model = transformers.Idefics3ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
        theirs = model(**inputs).logits[0, -8:].softmax(1).numpy()
    with draftlight.load(folder, runner="cpu") as engine:
        greeted = run(engine, Settings(temperature=0, max_tokens=4), hello := [user("Say hello.")])
        again = engine.encode([*hello, {"role": "assistant", "content": greeted.text}])
        assert again[len(engine.encode(hello)) :][:2] == greeted.token_ids[:2]  # Its first space is not doubled.
        chat = [user(photo, "Name the colours.")]
        assert engine.encode(chat) == inputs["input_ids"][0].tolist()
        ours = torch.tensor(engine._pair.target.logits(engine._prompter.encode(chat).ids, 8)).softmax(1).numpy()
    assert np.abs(ours - theirs).sum(1).mean() / 2 < 0.07
