"""The short head on the CUDA runner: its kernel, its graphs, and its check at load."""

import numpy as np
import pytest
import torch

from draftlight.checkpoint.random_model import RandomCheckpoint, llama_config
from draftlight.runners.cuda import loaded
from draftlight.runners.cuda.kernels.product import KernelProducts
from draftlight.runners.cuda.repack import Target, load_projection
from draftlight.runners.cuda.short_head import ShortHead
from draftlight.runners.cuda.torch_ops import TorchProducts
from draftlight.runners.protocol import RunnerOptions
from support.drafters import KINDS, save_pair
from support.families import TOKENS, relative_error
from support.gpu import DEVICE, cuda_runner, record_on_tape, runner_with_rings

OPTIONS = RunnerOptions(context=520, drafting=True, head_rows=259)


@pytest.mark.parametrize(("kind", "tokens"), [("Q8_0", 1), ("Q4_K", 3), ("Q6_K", 9), ("BF16", 17)])
def test_the_listed_rows_get_the_whole_products_bits_and_no_others_are_written(cuda_kernels, kind, tokens):
    model, device = RandomCheckpoint("a", llama_config(1, 256, 256, 2, 1, 75), kind).model(), torch.device(DEVICE)
    target = Target(device, torch.float16, keeps_bfloat16=True)
    projection = load_projection([model[model.description.head]], True, target, lambda _: None)
    inputs, head, products = torch.randn(tokens, 256, device=device), ShortHead(75, device), KernelProducts(512, False)
    whole = products.multiply(inputs, projection)
    for ids in (np.arange(0, 75, 2), np.array([74])):
        head.hold(ids)
        products.multiply_listed(inputs, projection[0], head.listed, found := torch.full_like(whole, torch.nan))
        assert torch.equal(found[:, ids], whole[:, ids])
        assert found.isnan().sum() == tokens * (75 - len(ids))


@pytest.mark.parametrize("case", KINDS)
def test_one_graph_gives_the_oracles_logits_for_any_rows(tmp_path, monkeypatch, case):
    monkeypatch.setattr(loaded, "recorder", lambda device: record_on_tape)
    pair, text = save_pair(tmp_path, case), TOKENS[:30]
    target, drafter = pair.models()
    host = runner_with_rings(target)
    ours = host.attach(drafter, OPTIONS)
    assert (ours.notices, ours.head_rows, bool(ours.passes.graphs)) == ([], 259, True)
    for ids in (np.arange(0, 259, 3), np.arange(200, 259), None):
        ours.score_only(ids)
        found, rows = ours.logits(text, 1), np.arange(259) if ids is None else ids
        assert np.flatnonzero(np.isfinite(found)).tolist() == rows.tolist()
        assert relative_error(found[:, rows], pair.oracle(text)[:, rows]) < 2e-4
        assert np.isfinite(host.logits(text, 1)).all()


def test_a_draft_model_passes_the_check_with_the_kernel_and_the_devices_picks(tiny_draft, monkeypatch, cuda_kernels):
    monkeypatch.setattr("draftlight.runners.cuda.kernels.pick._DECIDING_WARPS", 2)  # Each costs the emulator time.
    ours = cuda_runner(tiny_draft, nvrtc=True, drafting=True, head_rows=259, context=12, device=DEVICE)
    assert ours.head_rows == 259 and not [one for one in ours.notices if "head" in one.message]
    whole = ours.logits([1, 2], 1).copy()
    ours.score_only(ids := np.arange(100, 140))
    found = ours.logits([1, 2], 1)
    assert np.array_equal(found[:, ids], whole[:, ids]) and np.isfinite(found).sum() == len(ids)


def skips_the_last_row(self, inputs, matrix, listed, out):
    out[:, :-1] = self.multiply(inputs, (matrix,))[:, :-1]


def shifts_the_rows(self, inputs, matrix, listed, out):
    out[:] = self.multiply(inputs, (matrix,)).roll(1, 1)


@pytest.mark.parametrize("fault", [skips_the_last_row, shifts_the_rows])
def test_a_faulty_short_head_gives_way_to_the_whole_one(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(TorchProducts, "multiply_listed", fault)
    pair = save_pair(tmp_path, "MTP")
    target, drafter = pair.models()
    ours = runner_with_rings(target).attach(drafter, OPTIONS)
    assert ours.head_rows == 0 and "The short head failed its check" in ours.notices[0].message
    assert relative_error(ours.logits(TOKENS[:9], 1), pair.oracle(TOKENS[:9])) < 2e-4
