"""The CUDA runner's passes against transformers, on the CPU."""

import random
from dataclasses import replace

import gguf
import pytest
import torch

from draftlight.checkpoint.footprint import measure
from draftlight.checkpoint.formats import FORMATS
from draftlight.measure.synthetic.checks import SMALL
from draftlight.models.source import open_checkpoint
from draftlight.runners.cuda import loaded, memory, repack, selfcheck, torch_ops
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.cuda.repack import Target
from draftlight.runners.cuda.weights import load_weights
from draftlight.runners.protocol import RunnerOptions, shared_prefix
from support.gpu import NoMixing, cuda_runner, logits_of, record_on_tape, reference_logits, some_tokens
from support.tiny import REAL, build_model, save_model
from support.tiny_gguf import K_SHAPE, save_gguf

LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"factor": 4.0, "original_max_position_embeddings": 128}
FAMILIES = {
    "llama 3": ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e4} | LLAMA_3}),
    "tied head": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    "sliding window": ("mistral", {"sliding_window": 8}),
    "biases": ("qwen2", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4} | YARN}),
    "query and key norms": ("qwen3", {"head_dim": 32}),
    "some windows": ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
    "layers without rotation": ("smollm3", {"num_hidden_layers": 5}),
}


def held(ours, layer):
    return list(ours.passes.weights.projections.values())[4 * layer : 4 * layer + 4]


@pytest.mark.parametrize(("family", "config"), FAMILIES.values(), ids=FAMILIES)
def test_logits_equal_those_of_transformers(tmp_path, family, config):
    ours, model = cuda_runner(save_model(tmp_path, family, **config)), build_model(family, **config)
    tokens = some_tokens(200)
    for length, last in [(1, 1), (90, 3), (91, 1), (108, 17), (200, 80), (200, 1)]:
        expected = reference_logits(model, tokens[:length], last)
        torch.testing.assert_close(logits_of(ours, tokens[:length], last), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("graphs", "embedding_on_gpu"), [(False, True), (True, True), (True, False)])
def test_any_sequence_of_token_lists_gives_the_logits_of_a_fresh_pass(
    tiny_target, monkeypatch, graphs, embedding_on_gpu
):
    plan = replace(memory.plan(measure(open_checkpoint(tiny_target)), 200, 10**10), embedding_on_gpu=embedding_on_gpu)
    monkeypatch.setattr(torch_ops, "SMALLEST_SPAN", 72)
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape if graphs else None)
    ours, model, rng, tokens = cuda_runner(tiny_target, memory=plan), build_model(), random.Random(0), []
    ours.chunk = 70
    assert len(ours.passes.graphs) == (36 if graphs else 0)
    assert ours.notices == []
    for step in range(40):
        keep = rng.choice([len(tokens), max(0, len(tokens) - 3), rng.randint(0, len(tokens))])
        tokens, before = (tokens[:keep] + some_tokens(rng.choice([1, 1, 2, 5, 33, 64, 65, 150]), step))[:200], tokens
        assert ours.cached(tokens) == shared_prefix(before, tokens)
        if step % 5 == 0:
            ours.prefill(tokens[:-1])
        last = rng.randint(1, min(len(tokens), 34))
        expected = reference_logits(model, tokens, last)
        torch.testing.assert_close(logits_of(ours, tokens, last), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("kind", FORMATS)
def test_gguf_weights_lose_nothing_and_stay_their_size(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(repack, "WEIGHTS_AT_ONCE", 100 * 256)
    monkeypatch.setattr(torch_ops.TorchProducts, "_piece", 200 * 256)
    path, model = save_gguf(tmp_path / "a.gguf", kind=kind, **K_SHAPE)
    ours, tokens = cuda_runner(path), some_tokens(20)
    weights = ours.passes.weights
    down = model.model.layers[1].mlp.down_proj.weight.detach()
    torch.testing.assert_close(held(ours, 1)[-1][0].floats(slice(None), torch.float32), down, atol=1e-7, rtol=0)
    torch.testing.assert_close(logits_of(ours, tokens, 20), reference_logits(model, tokens, 20), atol=2e-3, rtol=0)
    tensors = gguf.GGUFReader(path).tensors
    in_file = sum(tensor.n_bytes for tensor in tensors if len(tensor.shape) == 2 and "embd" not in tensor.name)
    size = sum(matrix.nbytes for matrix in weights.matrices())
    count = sum(tensor.n_elements for tensor in tensors if len(tensor.shape) == 2 and "embd" not in tensor.name)
    assert in_file <= size <= max(1.03 * in_file, count * (6 if kind == "Q4_1" else 4.625) / 8)
    assert size + sum(one.nbytes for one in weights.vectors.values()) == (
        memory.plan(measure(open_checkpoint(path)), 200, 0).weights
    )
    assert kind in ours.description


def test_a_file_of_mixed_kinds_keeps_each_and_widens_the_rest(tmp_path):
    kinds = {"v_proj": "Q6_K", "up_proj": "F16", "down_proj": "TQ2_0", "lm_head": "Q6_K"}
    path, model = save_gguf(tmp_path / "a.gguf", kind=lambda name: kinds.get(name.split(".")[-2], "Q4_K"), **K_SHAPE)
    ours, tokens = cuda_runner(path), some_tokens(20)
    formats = [[matrix.format and matrix.format.name for matrix in projection] for projection in held(ours, 0)]
    assert formats == [["Q4_K", "Q6_K"], ["Q4_K"], ["Q4_K", None], ["Q8_0"]]
    assert "TQ2_0 weights run at 8 bits" in ours.description
    assert selfcheck.difference(logits_of(ours, tokens, 20), reference_logits(model, tokens, 20)) < 0.05


def test_floats_round_to_eight_bits_as_gguf_does(tiny_target):
    down = held(cuda_runner(tiny_target, memory=memory.plan(measure(open_checkpoint(tiny_target)), 200, 0)), 0)[-1][0]
    exact = build_model().model.layers[0].mlp.down_proj.weight.detach()
    theirs = torch.tensor(gguf.dequantize(gguf.quantize(exact.numpy(), gguf.GGMLQuantizationType.Q8_0), 8))
    error = (down.floats(slice(None), torch.float32) - exact).norm()
    assert 0.9 < error / (theirs - exact).norm() < 1.01


@pytest.mark.parametrize(
    ("family", "kind"),
    [("Qwen3", "BF16"), ("Qwen2.5", "Q4_0"), ("Mistral", "Q5_K"), ("Llama", "Q6_K"), ("Qwen3", "F16")],
)
def test_no_tensor_is_left_behind_on_the_host(family, kind):
    checkpoint = SMALL[family].checkpoint(kind)
    plan = memory.plan(measure(checkpoint), 100, 10**10 if kind in ("BF16", "Q6_K") else 0)
    with NoMixing():
        weights = load_weights(
            checkpoint.model(), RunnerOptions(context=100), plan, Target(torch.device("meta"), torch.half)
        )
        passes = Passes(weights, 100, torch_ops.TorchProducts(), torch_ops.TorchOperations(1e-5, torch.half))
        for count in (3, 70):
            logits = passes.run([1] * count, 2, 2)
            assert (logits.device.type, logits.dtype) == ("meta", torch.float32)
    tables = [matrix for table, matrix in weights.tables.items() if table not in weights.on_host]
    held = {id(one): one.nbytes for one in [*weights.matrices(), *tables, *weights.vectors.values()]}
    assert sum(held.values()) == plan.weights


@pytest.mark.real
def test_a_real_model_in_bfloat16_passes_the_check_at_load_with_room_to_spare(monkeypatch):
    monkeypatch.setattr(loaded.setup, "choose_target", lambda *_: Target(torch.device("cpu"), torch.bfloat16))
    monkeypatch.setattr(selfcheck.require_close, "__defaults__", (selfcheck.TOLERANCE / 2,))
    ours, tokenizer = cuda_runner(REAL), open_checkpoint(REAL).tokenizer()
    tokens = tokenizer.encode("The capital of France is")
    assert tokenizer.decode(logits_of(ours, tokens, 1).argmax(1)) == " Paris"
