"""The Triton kernels against torch: on a GPU if there is one, else in Triton's interpreter."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import torch

from draftlight.checkpoint.protocol import Architecture
from draftlight.runners.cuda import selfcheck
from draftlight.runners.cuda.network import Cache
from draftlight.runners.cuda.repack import load_projection
from draftlight.runners.cuda.setup import triton_operations
from draftlight.runners.cuda.tiling import TILINGS
from draftlight.runners.cuda.torch_ops import TorchOperations
from support.gpu import DEVICE, cuda_runner, logits_of, needs_triton, reference_logits, some_tokens
from support.tiny import build_model, save_model
from support.tiny_gguf import random_blocks

pytestmark = needs_triton
HERE = torch.device(DEVICE)
SHAPE = Architecture(
    layers=1,
    hidden_size=96,
    feed_forward_size=600,
    heads=3,
    kv_heads=1,
    head_size=24,
    vocab_size=10,
    norm_epsilon=1e-5,
    rotary_frequencies=tuple(0.7**pair for pair in range(12)),
    rotary_scale=1.1,
)


def both(shape=SHAPE, tiling=None):
    return triton_operations(shape, torch.float16, HERE, tiling), TorchOperations(shape, torch.float16)


def normal(*size):
    return torch.randn(*size, generator=torch.Generator().manual_seed(sum(size))).to(HERE)


def stored(kind, rows, columns):
    """A weight, and what the `gguf` library reads from it."""
    how, rng = gguf.GGMLQuantizationType[kind], np.random.default_rng(rows)
    if "K" in kind:
        blocks = random_blocks(kind, rows, columns, rng)
    else:
        blocks = gguf.quantize(rng.normal(0, 0.1, (rows, columns)).astype(np.float32), how).view(np.uint8)
    weight = SimpleNamespace(kind=kind, shape=(rows, columns), blocks=lambda start, stop: blocks[start:stop])
    return weight, torch.tensor(gguf.dequantize(blocks, how))


@pytest.mark.parametrize(
    ("kinds", "columns", "count"),
    [
        (["Q8_0"], 352, 1),
        (["Q4_0"], 352, 17),
        (["Q4_K"], 768, 3),
        (["Q5_K"], 512, 16),
        (["Q6_K"], 512, 70),
        (["Q4_K", "Q4_K", "Q6_K"], 512, 4),
        (["Q8_0", "F16"], 64, 2),
    ],
)
def test_products_equal_those_of_the_numbers_in_the_file(kinds, columns, count):
    weights, numbers = zip(*(stored(kind, 70 - 23 * n, columns) for n, kind in enumerate(kinds)), strict=True)
    projection, inputs = load_projection(weights, False, HERE, torch.float16, print), normal(count, columns).half()
    expected, (ops, _) = inputs.float().cpu() @ torch.cat(numbers).T, both()
    whole = torch.full(expected.shape, torch.nan, device=HERE)
    ops.project_into(whole, inputs, projection)
    for found in (ops.project(inputs, projection).sum(0), whole):
        torch.testing.assert_close(found.cpu(), expected, atol=3e-3 * float(expected.std()), rtol=1e-3)


def test_every_tiling_gives_the_same_product():
    weight, numbers = stored("Q8_0", 40, 11 * 256 if DEVICE == "cuda" else 512)
    projection, inputs = load_projection([weight], False, HERE, torch.float16, print), normal(2, weight.shape[1]).half()
    for tiling in list(TILINGS)[:: 1 if DEVICE == "cuda" else 6]:
        found = both(tiling=tiling)[0].project(inputs, projection).sum(0).cpu()
        torch.testing.assert_close(found, inputs.float().cpu() @ numbers.T, atol=0.02, rtol=0)


@pytest.mark.parametrize("parts", [0, 1, 8])
def test_the_norm_adds_every_part_to_the_stream(parts):
    (ops, plain), product, weight = both(), normal(parts, 3, 96) if parts else None, normal(96)
    ours, theirs = normal(3, 96), normal(3, 96)
    expected = plain.add_norm(theirs, product.sum(0, keepdim=True) if parts else None, weight)
    torch.testing.assert_close(ops.add_norm(ours, product, weight), expected)
    torch.testing.assert_close(ours, theirs)


def test_swiglu_saturates_where_float16_would_overflow():
    (ops, plain), product = both(), normal(3, 2, 1200)
    product[0, 0, :2], product[0, 0, 600:602] = 1000, torch.tensor([1000, -1000])
    found = ops.swiglu(product)
    assert found[0, :2].tolist() == [65504, -65504]
    torch.testing.assert_close(found, plain.swiglu(product.sum(0, keepdim=True)))


@pytest.mark.parametrize(
    ("start", "count", "window", "extras"),
    [(0, 1, None, False), (1100, 2, None, True), (60, 7, 5, False), (1150, 1, 100, False), (70, 66, 40, True)],
)
def test_attention_equals_torch_and_reads_no_stale_position(start, count, window, extras):
    shape = replace(SHAPE, sliding_window=window, **{"heads": 4, "kv_heads": 2} if count == 2 else {})
    heads = shape.heads + shape.kv_heads
    cache = Cache(SimpleNamespace(architecture=shape, device=HERE, dtype=torch.float16), 1200)
    qkv, position = normal(2, count, (heads + shape.kv_heads) * 24), torch.tensor([start], device=HERE)
    layer = SimpleNamespace(qkv_bias=normal(qkv.shape[2]), qk_norm=normal(heads, 24))
    layer = layer if extras else SimpleNamespace(qkv_bias=None, qk_norm=None)
    ours, theirs = (normal(2, shape.kv_heads, 1200, 24).half() for _ in range(2))
    ours[:, :, start:] = torch.nan
    ops, plain = both(shape)
    expected = plain.attention(cache, position, count, 1200)(qkv.sum(0, keepdim=True), layer, theirs)
    found = ops.attention(cache, position, count, 1200)(qkv, layer, ours)
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=0)
    torch.testing.assert_close(ours[:, :, : start + count], theirs[:, :, : start + count], atol=4e-3, rtol=1e-3)
    assert ours[:, :, start + count :].isnan().all()


def test_a_whole_model_on_the_kernels_agrees_with_transformers(tmp_path, monkeypatch):
    if DEVICE == "cpu":  # The interpreter would take a minute over the check at load.
        monkeypatch.setattr(selfcheck, "check_kernels", lambda passes, kernels, *_: setattr(passes, "ops", kernels))
    config = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    ours = cuda_runner(save_model(tmp_path, "qwen3", **config), device=DEVICE, kernels=True, drafting=True)
    assert "Q8_0 weights, Triton kernels" in ours.description
    assert ours.notices == []
    tokens = some_tokens(5)
    found = torch.cat([logits_of(ours, tokens[:4], 4), logits_of(ours, tokens, 1)])
    assert selfcheck.difference(found, reference_logits(build_model("qwen3", **config), tokens, 5)) < 0.03


def test_the_kernels_compile_for_a_real_gpu(monkeypatch):
    """The interpreter accepts much that the compiler refuses."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(Path(__file__).parents[4] / "build" / "triton"))
    script = Path(__file__).parents[3] / "benchmarks" / "gpu_kernels.py"
    command = [sys.executable, "-W", "error", script, "--tokens", "1", "--dtypes", "float16"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(" registers, ") == 10
