import errno
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import filelock
import numpy as np
import pytest

from draftlight import CancelledError, DraftlightError
from draftlight.checkpoint.footprint import measure
from draftlight.decoding.prefill import prefill
from draftlight.models.source import open_checkpoint
from draftlight.runners.cpu import compiling, memory, reference
from draftlight.runners.cpu.packed_cache import cache_folder
from draftlight.runners.prompt_cache import PromptCache
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.sampling import SamplingParams
from draftlight.runners.select import start_runner
from draftlight.runners.snapshots import SNAPSHOTS
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.remote import Remote
from support.families import FAMILIES, LLAMAS, TOKENS, exact_logits, relative_error
from support.tiny import build_model, save_model
from support.tiny_gguf import K_SHAPE, save_gguf


def start(name, context=512, **options):
    return closing(
        start_runner(open_checkpoint(str(name)), "cpu", RunnerOptions(context=context, **options), may_hand_over=False)
    )


def logits(name, **options):
    with start(name, **options) as runner:
        return runner.logits(TOKENS, len(TOKENS)).copy()


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_agree_with_transformers(tmp_path, name):
    """A tiny model magnifies rounding at some tokens, as where two experts nearly tie."""
    family, config = FAMILIES[name]
    ours, exact = logits(save_model(tmp_path, family, **config)), exact_logits(build_model(family, **config))
    rounded = reference.logits(open_checkpoint(str(tmp_path)).model(), TOKENS)
    error, from_rounding = (np.median(list(map(relative_error, rows, exact))) for rows in (ours, rounded))
    assert error < min(2 * from_rounding, 0.15)
    assert name not in LLAMAS or relative_error(ours, exact) < 0.05


def mixture(name):
    return "Q6_K" if "v" in name.split(".")[-2][-6:] or "down" in name else "Q4_K"


@pytest.mark.parametrize(
    "kind",
    ["Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "Q5_1", "Q2_K", "TQ2_0", "IQ4_XS", "IQ2_XS", "MXFP4", "F16", mixture],
)
def test_gguf_files_agree_with_transformers_on_the_same_numbers(tmp_path, kind):
    path, model = save_gguf(tmp_path / "a.gguf", kind=kind, **K_SHAPE)
    assert relative_error(logits(path), exact_logits(model)) < 0.08


def long_model(folder, name):
    """Its context can be long enough for sliding layers to get rings."""
    family, config = FAMILIES[name]
    return save_model(folder, family, **config, max_position_embeddings=4096)


@pytest.mark.parametrize("name", ["smollm2", "qwen3.5 mixture", "gemma4 small"])
def test_any_series_of_calls_gives_the_bits_of_a_fresh_runner(tmp_path, name):
    rng, tokens, path = random.Random(1), [], long_model(tmp_path, name)
    with start(path, 4096, threads=3) as used, start(path, threads=1) as fresh:
        for _ in range(60):
            tokens = tokens[: rng.randint(len(tokens) * 3 // 4, 400)] + rng.choices(range(259), k=rng.randint(1, 110))
            last = rng.randint(1, min(len(tokens), 33))
            used.prefill(tokens[: rng.randint(0, len(tokens))])
            fresh.reset_cache()
            assert np.array_equal(used.logits(tokens, last), fresh.logits(tokens, last))


@pytest.mark.parametrize("name", ["smollm2", "some windows", "qwen3.5", "gemma4 mixture"])
def test_a_node_of_any_tree_has_the_bits_of_plain_decoding_and_so_has_the_text_that_follows_it(tmp_path, name):
    rng, text, path = random.Random(2), TOKENS[:5], long_model(tmp_path, name)
    with start(path, 4096, threads=3) as used, start(path, 700, threads=1) as plain:
        while len(text) < 500:
            parents = [
                rng.randint(max(ROOT, node - rng.choice([1, 3, 40])), node - 1) for node in range(rng.randint(1, 32))
            ]
            tree, first = Tree(rng.sample(range(259), len(parents)), parents), ROOT
            for size in sorted({rng.randint(1, len(parents)), len(parents)}):  # As a draft model grows its tree.
                part = Tree(tree.tokens[:size], parents[:size])
                rows = used.score(text, part, SamplingParams(), 0, first).logits
                for node, row in zip(range(first, size), rows, strict=True):
                    assert np.array_equal(row, plain.logits(text + tree.path(node), 1)[0])
                first = size
            text = text + tree.path(rng.randrange(len(parents)))
            assert used.cached([*text, 259]) == len(text)
            text += rng.choices(range(259), k=rng.choice([0, 1, 1, 100]))


@pytest.mark.parametrize("name", ["qwen3.5", "gemma3"])
def test_layers_that_forget_read_again_only_the_turn_that_changed(tmp_path, name):
    rng, text, prompts = random.Random(3), [], []
    with start(path := long_model(tmp_path, name), 4096) as runner, start(path, 4096) as fresh:
        cache = PromptCache(runner)
        for _ in range(2):
            prompts.append(text := text + rng.choices(range(259), k=300))
            list(prefill(cache, text[:-1], threading.Event()))
            for _ in range(40):
                guesses = rng.choices(range(259), k=9)
                runner.score(text, Tree.chain(guesses), SamplingParams(), 0)
                text = text + guesses[:7]
        regenerated, thought_dropped = prompts[1][:-1], prompts[1][:-6] + text[:9]
        edited, edited_earlier = prompts[1][:-200] + text[:9], prompts[0][:-200] + text[:9]
        for tokens, cached in ((regenerated, 879), (thought_dropped, 874), (edited, 573), (edited_earlier, 0)):
            assert cached <= cache.resume(tokens) <= cached + 8
            fresh.reset_cache()
            assert np.array_equal(runner.logits([*tokens, 1], 1), fresh.logits([*tokens, 1], 1))


@pytest.mark.parametrize("name", ["qwen3.5", "gemma3", "gemma4 small"])
def test_the_plan_covers_what_the_cache_takes_and_sliding_layers_take_less(tmp_path, name):
    family, config = FAMILIES[name]
    wide = {"head_dim": 64, "global_head_dim": 64, "linear_value_head_dim": 64, "max_position_embeddings": 4096}
    footprint = measure(open_checkpoint(path := save_model(tmp_path, family, **config | wide)))
    with start(path, 4096) as runner:
        runner.prefill([1] * 4096)
        cache = runner._cache
        taken = (1 + SNAPSHOTS) * cache.block.nbytes + sum(layer.nbytes for layer in cache._growing.values())
    assert memory.plan(footprint, 4096, 0).cache == taken
    assert (taken < 0.65 * 4096 * footprint.kv_bytes_per_token) == bool(footprint.sliding)


@pytest.mark.parametrize(("tokens", "last"), [([259], 1), ([-1], 1), ([0] * 513, 1), ([0], 2)])
def test_a_pass_outside_the_buffers_is_refused(tiny_target, tokens, last):
    with start(tiny_target) as runner, pytest.raises(DraftlightError):
        runner.logits(tokens, last)


def test_weights_that_are_not_numbers_are_refused(tmp_path):
    save_model(tmp_path)
    model = build_model()
    model.model.layers[1].mlp.up_proj.weight.data[3, 5] = float("nan")
    model.save_pretrained(tmp_path)
    with pytest.raises(DraftlightError, match="not numbers"):
        logits(tmp_path)


@pytest.mark.parametrize(
    "damage", [None, lambda data: data[:-9], lambda data: bytes(len(data)), lambda data: b"\1" + data[1:]]
)
def test_packed_weights_serve_the_next_start_unless_damaged(tiny_target, damage):
    first, stages = logits(tiny_target), set()
    (file,) = cache_folder().iterdir()
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(logits(tiny_target, progress=lambda progress: stages.add(progress.stage)), first)
    assert ("pack" in stages) == bool(damage)


def test_a_full_disk_costs_only_the_cache_and_is_told(tiny_target, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", fail)
    with start(tiny_target) as runner:
        assert "No space left" in runner.notices[0].message
    assert list(cache_folder().iterdir()) == []


@pytest.fixture
def uncompiled(tmp_path, monkeypatch):
    monkeypatch.setenv("DRAFTLIGHT_KERNEL_CACHE", str(tmp_path))
    monkeypatch.setattr(compiling, "_loaded", [])


def test_a_start_waits_for_another_that_compiles_and_can_be_stopped(uncompiled, monkeypatch):
    monkeypatch.setattr(compiling, "_compile", lambda *_: pytest.fail("Two compiled into one folder."))
    cancel = threading.Event()
    with filelock.FileLock(compiling._cache_folder() / "lock"), ThreadPoolExecutor() as pool:
        waiting = pool.submit(compiling.compiled_pass, lambda _: cancel.set(), cancel)
        assert isinstance(waiting.exception(), CancelledError)


def test_compiling_can_be_stopped(uncompiled, monkeypatch):
    cancel, children = threading.Event(), []

    def start_and_stop(module):
        children.append(Remote(module))
        cancel.set()
        return children[0]

    monkeypatch.setattr(compiling, "Remote", start_and_stop)
    with pytest.raises(CancelledError):
        compiling.compiled_pass(lambda _: None, cancel)
    assert children[0]._child.returncode not in (None, 0)


def test_compiling_passes_on_the_childs_progress_and_admits_when_it_is_late(uncompiled, monkeypatch):
    def child(cache, is_stopped):
        for text in ("[500, 9000]", "[10", "[500, 9000]", "[9500, 9000]"):
            (cache / "progress.json").write_text(text)
            assert not is_stopped()

    monkeypatch.setattr(compiling, "_run_child", child)
    steps = []
    compiling._ensure_compiled(compiling._cache_folder(), steps.append, None)
    assert [(step.done, step.total) for step in steps] == [(0, 0), (500, 9000), (0, 0)]
    assert "longer than expected" in steps[-1].message


def compile_with(monkeypatch, folder, body):
    """In the child, `body` takes the compiler's place."""
    start = "import errno, os\nimport draftlight.runners.cpu.compiling as compiling\n"
    end = "compiling._jit = jit\ncompile_and_check = compiling.compile_and_check"
    (folder / "faulty_compiler.py").write_text(f"{start}def jit(_): {body}\n{end}")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(compiling, "Remote", lambda _: Remote("faulty_compiler"))


def test_kernels_that_crash_end_only_the_child(uncompiled, monkeypatch, tmp_path):
    compile_with(monkeypatch, tmp_path, "os.abort()")
    with pytest.raises(DraftlightError, match="does not work on this processor"):
        compiling.compiled_pass(lambda _: None, None)


def test_a_disk_that_fills_while_compiling_is_named_as_the_cause(uncompiled, monkeypatch, tmp_path):
    compile_with(monkeypatch, tmp_path, "raise OSError(errno.ENOSPC, 'No space left on device')")
    with pytest.raises(
        DraftlightError, match=r"cannot keep its compiled code in .*: No space left on device. Make room"
    ):
        compiling.compiled_pass(lambda _: None, None)


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_compiled_code_with_a_zeroed_page_is_compiled_again_and_never_run(tmp_path, monkeypatch, pattern):
    compiling.compiled_pass(lambda _: None, None)
    good, runs = compiling._cache_folder(), []
    cache = shutil.copytree(good, tmp_path / "pass")
    monkeypatch.setattr(
        compiling, "_run_child", lambda *_: runs.append(shutil.copytree(good, cache, dirs_exist_ok=True))
    )
    monkeypatch.setattr(compiling, "_jit", lambda folder: next(folder.rglob(pattern)).read_bytes())
    code = compiling._load_or_compile(cache, print, None)
    assert runs == []
    middle = len(code) // 2
    next(cache.rglob(pattern)).write_bytes(code[:middle] + bytes(min(4096, middle)) + code[middle + 4096 :])
    assert (compiling._load_or_compile(cache, print, None), len(runs)) == (code, 1)
