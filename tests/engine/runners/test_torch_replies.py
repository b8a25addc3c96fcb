"""Whole replies through `draftlight.load`, on the two runners that use torch."""

import json

import pytest
import torch

import draftlight
from draftlight.runners import select
from draftlight.runners.cuda import loaded
from draftlight.system import devices
from draftlight.system.errors import NotEnoughMemoryError
from support.families import HYBRID
from support.gpu import record_on_tape
from support.tiny import END, build_model, save_model
from support.tiny_gguf import save_gguf

PROMPT = "The quick brown fox jumps over the quick brown dog. " * 2
WINDOW = {"sliding_window": 8}


def reply(engine, prompt=PROMPT, **settings):
    settings = draftlight.Settings(**{"temperature": 0, "max_tokens": 40, "draft_p_min": 0} | settings)
    rounds = list(engine.stream(prompt, settings))
    verdicts = {guess.verdict for one in rounds for guess in one.guesses}
    return [token for one in rounds for token in one.token_ids], verdicts


def generated(model, ids):
    output = model.generate(torch.tensor([ids]), max_new_tokens=40, do_sample=False, pad_token_id=END)
    return output[0, len(ids) :].tolist()


@pytest.mark.parametrize(
    ("name", "family", "config"),
    [
        ("cuda", "llama", {}),
        ("cuda", "mistral", WINDOW),
        ("transformers", "mistral", WINDOW),
        ("transformers", "gpt2", {}),
        ("transformers", "qwen3_5_text", HYBRID),
    ],
)
def test_drafting_gives_the_ids_of_plain_and_of_generate(tmp_path, monkeypatch, name, family, config):
    # On the CPU, the draft of a CUDA target would otherwise take the CPU runner.
    monkeypatch.setattr(draftlight.loading, "choose_runner", lambda *_: select.RunnerChoice(name, ""))
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    target = save_model(tmp_path / "target", family, **config)
    draft = save_model(tmp_path / "draft", family, blur=0.2, **config)
    with draftlight.load(target, draft, name, 200, device="cpu") as engine:
        assert engine.runner == name
        for prompt in (PROMPT, "Hi"):
            expected, verdicts = generated(build_model(family, **config), engine.encode(prompt)), set()
            for length in (0, 1, 8):
                ids, seen = reply(engine, prompt, draft_max=length)
                assert ids == expected
                verdicts |= seen
            assert {"accepted", "rejected"} <= verdicts
        sampled = {"temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.3, "seed": 5}
        ids, verdicts = reply(engine, draft_max=4, **sampled)
        assert ids == reply(engine, draft_max=0, **sampled)[0]
        assert {"accepted", "rejected"} <= verdicts


@pytest.mark.parametrize("stored_in", ["folder", "gguf"])
def test_tokens_that_the_maker_suppresses_are_left_out_as_by_generate(tmp_path, stored_in):
    model = build_model()
    with draftlight.load(save_model(tmp_path), None, "transformers", 200, device="cpu") as engine:
        prompt = engine.encode(PROMPT)
    banned = model.generation_config.suppress_tokens = sorted(set(generated(model, prompt)[:6]))
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": banned}))
    path = str(tmp_path)
    if stored_in == "gguf":
        key = "tokenizer.ggml.suppress_tokens"
        path, _ = save_gguf(tmp_path / "a.gguf", kind="F32", edit=lambda writer: writer.add_array(key, banned))
    with draftlight.load(path, path, "transformers", 200, device="cpu") as engine:
        assert reply(engine, draft_max=4, lookup=False) == (generated(model, prompt), {"accepted"})
        forced = {"temperature": 2, "seed": 1, "logit_bias": {banned[0]: 100}}
        assert not set(reply(engine, **forced)[0]) & set(banned)


def test_a_recurrent_model_replies_plain_and_refuses_a_draft_with_the_reason(tmp_path, tiny_draft):
    target = save_model(tmp_path, "mamba", state_size=8)
    with draftlight.load(target, tiny_draft, context=200, device="cpu", require_draft=False) as engine:
        assert engine.info.draft is None
        assert any("recurrent layers" in notice.message for notice in engine.info.notices)
        expected = generated(build_model("mamba", state_size=8), engine.encode(PROMPT))
        assert reply(engine, draft_max=4) == reply(engine, draft_max=4) == (expected, set())


@pytest.mark.parametrize("name", ["cuda", "transformers"])
def test_running_out_of_memory_in_the_middle_of_a_reply_leaves_a_working_engine(tiny_target, monkeypatch, name):
    with draftlight.load(tiny_target, None, name, 200, device="cpu") as engine:
        expected, calls, real = reply(engine, draft_max=0), iter(range(10**6)), torch.nn.functional.silu

        def silu(*arguments, **keywords):
            if next(calls) == 20:  # In the first of two layers, whose keys are already written.
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return real(*arguments, **keywords)

        monkeypatch.setattr(torch.nn.functional, "silu", silu)
        with pytest.raises(NotEnoughMemoryError, match="would fit"):
            reply(engine, draft_max=0)
        assert reply(engine, draft_max=0) == expected


@pytest.mark.skipif(bool(devices.nvidia_gpus()), reason="needs a machine without an NVIDIA GPU")
def test_the_cuda_runner_without_a_gpu_is_a_clear_error(tiny_target):
    with pytest.raises(draftlight.DraftlightError, match="NVIDIA GPU"):
        draftlight.load(tiny_target, runner="cuda")


def test_a_target_too_big_for_the_cuda_runner_goes_to_transformers_and_the_user_is_told(tiny_target, monkeypatch):
    monkeypatch.setattr(draftlight.loading, "choose_runner", lambda *_: select.RunnerChoice("cuda", ""))
    monkeypatch.setattr(loaded, "free_bytes", lambda device: 1000)
    with draftlight.load(tiny_target, context=200, device="cpu") as engine:
        assert engine.runner == "transformers"
        assert "needs about" in engine.info.notices[0].message
