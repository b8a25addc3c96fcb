import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from draftlight import DraftlightError
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import reference
from support.families import FAMILIES, TOKENS, exact_logits, relative_error
from support.tiny import build_model, byte_tokenizer, save_model


def error(folder, model):
    checkpoint = open_checkpoint(str(folder))
    return relative_error(reference.logits(checkpoint.model(), TOKENS, rounded=lambda x: x), exact_logits(model))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_description_computes_what_transformers_does(tmp_path, name):
    family, config = FAMILIES[name]
    assert error(save_model(tmp_path, family, **config), build_model(family, **config)) < 5e-3
    assert open_checkpoint(str(tmp_path)).notices == ()


@pytest.mark.parametrize(
    ("name", "wrapper", "reader"),
    [
        ("qwen3.5", "qwen3_5", {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}),
        ("qwen3.5 mixture", "qwen3_5_moe", {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}),
        ("gemma3", "gemma3", {"num_hidden_layers": 1, "hidden_size": 24, "intermediate_size": 16}),
        ("gemma4 small", "gemma4", {"num_hidden_layers": 1, "hidden_size": 24, "intermediate_size": 16}),
    ],
)
def test_a_model_that_also_reads_images_has_the_text_model_and_a_tower_apart(tmp_path, name, wrapper, reader):
    family, options = FAMILIES[name]
    text = build_model(family, **options)
    config = transformers.AutoConfig.for_model(wrapper, text_config=text.config, vision_config=reader)
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.lm_head.load_state_dict(text.lm_head.state_dict())
    whole.save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    assert error(tmp_path, text) < 5e-3
    checkpoint = open_checkpoint(str(tmp_path))
    assert checkpoint.notices == ()
    assert checkpoint.tower.tensors.keys() == {key for key in whole.model.state_dict() if "language_model" not in key}


def test_the_older_keys_of_the_published_gemma_configs_mean_the_same(tmp_path):
    older = {
        "gemma3": {
            "rope_theta": 1e4,
            "rope_local_base_freq": 100.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "sliding_window_pattern": 2,
        },
        "gemma4 mixture": {"global_head_dim": 32, "num_global_key_value_heads": 1},
    }
    for name, keys in older.items():
        family, options = FAMILIES[name]
        before = open_checkpoint(save_model(tmp_path / name, family, **options)).description
        config = json.loads((file := tmp_path / name / "config.json").read_text())
        kept = config.keys() - {"rope_parameters", "layer_types", "per_layer_config"}
        file.write_text(json.dumps({key: config[key] for key in kept} | keys))
        assert open_checkpoint(str(tmp_path / name)).description == before


def test_experts_are_read_alike_whether_stored_singly_or_fused_and_a_missing_one_is_refused(tmp_path):
    family, options = FAMILIES["qwen3 mixture"]
    model, file = build_model(family, **options), tmp_path / "model.safetensors"
    single = load_file(save_model(tmp_path, family, **options) + "/model.safetensors")
    single = {name: torch.clone(tensor) for name, tensor in single.items()}
    save_file(model.state_dict(), file)
    assert error(tmp_path, model) < 5e-3
    del single["model.layers.1.mlp.experts.3.up_proj.weight"]
    save_file(single, file)
    with pytest.raises(DraftlightError, match=r"incomplete: it has no tensor model.layers.1.mlp.experts.up_proj"):
        open_checkpoint(str(tmp_path))
