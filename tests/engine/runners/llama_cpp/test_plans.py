"""Large models on small cards: the context, the expert cache, the 8-bit KV cache, and a table that stays on disk."""

import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import draftlight
from draftlight import NotEnoughMemoryError, Round, Settings, internal, models
from draftlight.checkpoint import file_layout
from draftlight.checkpoint.file_layout import FileLayer, FileLayout
from draftlight.checkpoint.footprint import Footprint, measure
from draftlight.checkpoint.gguf.mmproj_size import MmprojSize
from draftlight.models.memory import estimate
from draftlight.models.source import open_checkpoint
from draftlight.runners.llama_cpp import memory
from draftlight.runners.llama_cpp.choice import gpus_for
from draftlight.runners.llama_cpp.runner import LlamaCppRunner
from draftlight.runners.protocol import RunnerOptions
from draftlight.system import machine
from draftlight.system.errors import UnsupportedError
from draftlight.system.llama_cpp.facts import LlamaGpu
from support.foreign import pretend_gpus
from support.hub import GB, set_memory
from support.qwen4 import TABLE, save_qwen4

TEXT = list(range(40, 100))


def card(size, name="Radeon RX 7700 XT"):
    return LlamaGpu("Vulkan0", name, int(size * GB), int((size - 1) * GB), False)


def model(weights, experts=0.0, kv_bytes=4096, takes_8bit_kv=True):
    """32 layers with so many GB in all, and a head of 0.5 GB."""
    layers = (FileLayer(int(weights * GB / 32), int(experts * GB / 32), kv_bytes),) * 32
    layout = FileLayout(layers, GB // 2, int((weights + experts + 0.5) * GB), takes_8bit_kv=takes_8bit_kv)
    return Footprint(parameters=30 * GB, kv_bytes_per_token=0, layout=layout, is_gguf=True, needs_llama_cpp=True)


def planned(monkeypatch, footprint, gpu, free=26, context=None):
    set_memory(monkeypatch, int(free * GB), 32 * GB)
    pretend_gpus(monkeypatch, *filter(None, [gpu]))
    return estimate([footprint], "llama.cpp", context)


@pytest.fixture(scope="module")
def qwen4(tmp_path_factory):
    return save_qwen4(tmp_path_factory.mktemp("qwen4") / "qwen4.gguf")


@pytest.mark.parametrize(
    ("weights", "takes_8bit_kv", "contexts", "kv_8bit", "is_split"),
    [
        (3.1, True, range(16384, 20000), False, False),  # The card has 5.9 GB of room, and 16,384 tokens take 2.1.
        (4.0, True, [16384], True, False),
        (4.6, True, range(8192, 16384), True, False),
        (4.6, False, [16384], False, True),
        (9.0, True, [16384], True, True),
    ],
)
def test_a_dense_model_takes_8_bits_before_a_shorter_context_and_that_before_a_split(
    monkeypatch, weights, takes_8bit_kv, contexts, kv_8bit, is_split
):
    need = planned(monkeypatch, model(weights, takes_8bit_kv=takes_8bit_kv), card(8))
    assert need.context in contexts and need.fits
    assert (need.plans[0].kv_8bit, "KV cache has 8 bits" in need.details) == (kv_8bit, kv_8bit)
    assert ("stay in main memory" in need.details) == is_split


@pytest.mark.parametrize(
    ("weights", "experts", "size", "on_gpu"),
    [(3, 0, 12, True), (3.1, 0, 8, False), (9, 0, 8, False), (1, 18, 12, True), (3, 0, 0, False)],
)
def test_a_tower_takes_room_from_experts_and_a_long_context_but_never_from_a_layer(
    monkeypatch, weights, experts, size, on_gpu
):
    blind, gpu = model(weights, experts), card(size) if size else None
    seeing = replace(blind, mmproj=MmprojSize(GB, GB // 5, 512, 512))
    without, need = (planned(monkeypatch, one, gpu) for one in (blind, seeing))
    (before,), (plan,) = without.plans, need.plans
    assert (plan.tower_on_cpu, plan.picture_pass, need.towers) == (not on_gpu, 512, 1_728_000_000)
    assert (plan.gpu_layers, plan.kv_8bit, plan.chunk) == (before.gpu_layers, before.kv_8bit, before.chunk)
    assert need.context >= min(without.context, 16384) and plan.gpu_bytes <= memory.room_on([gpu] if gpu else [])
    assert plan.expert_cache < before.expert_cache or not experts


def test_without_a_gpu_8_bits_serve_only_a_context_that_would_not_fit(monkeypatch):
    short, ample = (planned(monkeypatch, model(4), None, free) for free in (7.2, 9))
    assert (short.context, short.plans[0].kv_8bit, short.plans[0].flash) == (16384, True, True)
    assert ample.context >= 16384 and not ample.plans[0].kv_8bit


@pytest.mark.parametrize("size", [8, 12, 16])
def test_the_room_that_a_mixture_leaves_goes_to_the_expert_cache(monkeypatch, size):
    need = planned(monkeypatch, mixture := model(1.5, 20, kv_bytes=640), card(size))
    (plan,), room = need.plans, memory.room_on([card(size)])
    on_gpu = 2 * GB + plan.cache + plan.workspace + (32 - len(plan.host_experts)) * 20 * GB // 32
    assert room - GB < on_gpu <= room and plan.expert_cache > room / 3
    assert (need.context >= 16384, need.fits, plan.kv_8bit, plan.gpu_layers) == (True, True, False, 33)
    assert re.search(r"The GPU keeps [\d.]+ GB of the experts", need.details)
    assert planned(monkeypatch, mixture, card(size)._replace(integrated=True), free=30).plans[0].expert_cache == 0


def test_experts_keep_their_place_on_the_gpu_if_main_memory_cannot_hold_them_too(monkeypatch):
    ample, short = (planned(monkeypatch, model(1.5, 20, kv_bytes=640), card(16), free) for free in (26, 14))
    assert short.fits and short.context >= 16384
    assert len(short.plans[0].host_experts) * 20 / 32 <= 14 < len(ample.plans[0].host_experts) * 20 / 32


@settings(max_examples=60, derandomize=True)
@given(st.floats(0.5, 12), st.floats(0, 40), st.integers(0, 8192), st.floats(3, 24), st.floats(2, 30))
def test_no_plan_overfills_the_gpu_or_loses_its_fit_to_the_expert_cache(weights, experts, kv_bytes, size, free):
    with pytest.MonkeyPatch.context() as patch:
        need = planned(patch, footprint := model(weights, experts, kv_bytes), card(size), free)
        least = estimate([footprint], "llama.cpp", need.context, frugal=True)
        at_16k = estimate([footprint], "llama.cpp", 16384, frugal=True)
    (plan,), layers = need.plans, footprint.layout.layers
    placed = [number for number in range(32) if number >= 33 - plan.gpu_layers]
    on_gpu = sum(layers[n].weights + layers[n].experts * (n not in plan.host_experts) for n in placed)
    assert on_gpu + plan.cache * len(placed) // 32 + plan.expert_cache <= memory.room_on([card(size)])
    assert need.fits == least.fits
    if memory.left_behind(footprint, plan) and at_16k.needed <= 0.9 * at_16k.free:
        assert need.context >= 16384


@pytest.mark.parametrize("size", [8, 12, 16])
@pytest.mark.parametrize("is_nvidia", [False, True])
def test_a_mixture_is_recommended_for_a_small_card_with_32_gb_and_not_with_16(monkeypatch, size, is_nvidia):
    monkeypatch.setattr(machine, "free_disk", lambda _: 500 * GB)
    pretend_gpus(monkeypatch, card(size, "Card" if is_nvidia else "Arc B580"))
    set_memory(monkeypatch, 25 * GB, 32 * GB, gpu=size * GB * is_nvidia, bandwidth=300 * GB)
    pair = internal.recommended_pair()
    need = internal.needs(pair.target, pair.draft).memory
    assert (pair.title, pair.target.badge, need.fits) == ("Qwen3.6 35B-A3B", "llama.cpp", True)
    assert need.context >= 16384 and need.plans[0].expert_cache > 2 * GB
    set_memory(monkeypatch, 11 * GB, 16 * GB, gpu=size * GB * is_nvidia, bandwidth=300 * GB)
    pair = internal.recommended_pair()
    assert pair.title in ("Gemma 4 E4B", "Qwen3.5 9B", "Gemma 4 12B")
    assert "stay in main memory" not in internal.needs(pair.target, pair.draft).memory.details


@pytest.mark.parametrize(
    ("error", "has_cache", "cause"),
    [(NotEnoughMemoryError, True, "less room than it reported"), (UnsupportedError, False, "failed with a cache")],
)
def test_a_gpu_that_fails_with_the_expert_cache_gets_a_smaller_one_or_none(qwen4, monkeypatch, error, has_cache, cause):
    def start(runner, _options):
        if runner._plan.expert_cache > (first.expert_cache - 1) * has_cache:
            raise error("llama.cpp cannot start it.")

    (first,) = planned(monkeypatch, mixture := model(1.5, 20, kv_bytes=640), card(12), context=2048).plans
    checkpoint = open_checkpoint(qwen4)
    checkpoint.layout = mixture.layout
    monkeypatch.setattr(LlamaCppRunner, "_start", start)
    (notice,) = LlamaCppRunner(checkpoint, RunnerOptions(context=2048, memory=first)).notices
    assert (cause in notice.message, "The GPU keeps" in notice.message) == (True, has_cache)


def started(path, **changes):
    checkpoint = open_checkpoint(path)
    plan = replace(memory.plan(measure(checkpoint), 1024, memory.room_on(gpus_for(None))), **changes)
    return closing(LlamaCppRunner(checkpoint, RunnerOptions(context=1024, threads=1, memory=plan)))


def logged_megabytes(runner, kind):
    return sum(map(float, re.findall(rf"{kind} buffer size = +([\d.]+) MiB", runner._remote.output())))


def test_qwen4s_caches_and_table_are_planned_as_the_library_holds_them(qwen4, llama_cpp, monkeypatch):
    monkeypatch.setattr(file_layout, "_LEAST_ON_DISK", 1000)
    layout = (found := models.look_up(qwen4)).footprint.layout
    assert (found.badge, found.ready, layout.on_disk) == ("llama.cpp", True, 4 * TABLE[0] * TABLE[1])
    with started(qwen4) as runner:
        assert runner._plan.weights == layout.size - layout.on_disk and "stays on the disk" in runner.notices[0].message
        assert re.search("per_layer_token_embd.weight .* lazy read enabled", runner._remote.output())
        assert logged_megabytes(runner, "KV") == pytest.approx(layout.layers[3].kv_bytes_per_token / 1024, abs=0.02)
        states = (1 + runner._plan.undo) * sum(layer.state_bytes for layer in layout.layers) / 2**20
        assert logged_megabytes(runner, "RS") <= states < 1.3 * logged_megabytes(runner, "RS")


def test_an_8_bit_kv_cache_is_half_as_large_and_nearly_as_exact(qwen4, llama_cpp):
    with started(qwen4) as exact, started(qwen4, kv_8bit=True, flash=True) as small:
        assert logged_megabytes(small, "KV") / logged_megabytes(exact, "KV") == pytest.approx(34 / 64, abs=0.04)
        assert "KV cache has 8 bits" in small.notices[0].message
        assert 0 < np.median(np.abs(small.logits(TEXT, 20) - exact.logits(TEXT, 20)).max(1)) < 0.1


def test_the_expert_cache_is_hit_and_leaves_the_logits_as_they_are(qwen4, llama_cpp):
    if not gpus_for(None):
        pytest.skip("It needs a build of llama.cpp with a GPU.")
    with started(qwen4) as whole, started(qwen4, host_experts=(0, 1, 2, 3), expert_cache=600_000) as cached:
        assert "MoE cache size" in cached._remote.output()
        for end in range(3, len(TEXT), 3):
            assert cached.logits(TEXT[:end], 3) == pytest.approx(whole.logits(TEXT[:end], 3), abs=0.05)


@pytest.mark.parametrize("is_built_in", [False, True])
def test_qwen4_takes_guesses_back(qwen4, llama_cpp, is_built_in):
    def rounds(**drafting):
        chat = [{"role": "user", "content": "abcabcabc abcabc"}]
        events = engine.events(chat, Settings(temperature=0.7, seed=1, max_tokens=40, **drafting))
        return [event for event in events if isinstance(event, Round)]

    with draftlight.load(qwen4, draftlight.BUILT_IN if is_built_in else qwen4, context=512, threads=1) as engine:
        plain, drafted = rounds(draft_max=0), rounds(draft_max=4, draft_p_min=0, lookup=False)
    assert [token.token_id for one in drafted for token in one.tokens] == [one.tokens[0].token_id for one in plain]
    verdicts = {guess.verdict.value for one in drafted for guess in one.guesses}
    assert ("rejected" if is_built_in else "accepted") in verdicts
