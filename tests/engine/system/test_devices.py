"""Finding GPUs and placing models on them, against a stand-in for NVIDIA's libraries."""

import subprocess
import sys

import pytest
import torch
import transformers

from draftlight.runners.cuda.setup import choose_device
from draftlight.runners.transformers import placement
from draftlight.system import devices
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError

GB = 10**9
LLAMA_8B = transformers.LlamaConfig(num_key_value_heads=8)
CARDS = [(b"RTX 3060", 12 * GB, 11 * GB, (8, 6)), (b"RTX 4090", 24 * GB, 20 * GB, (8, 9))]


class Libraries:
    """The driver and NVML, whose functions fill their arguments and return 0."""

    def __init__(self, cards):
        self.cards = cards

    def __getattr__(self, name):
        fill = {
            "cuDeviceGetCount": lambda out: (out.contents, len(self.cards)),
            "cuDeviceGet": lambda out, index: (out.contents, index),
            "cuDeviceGetName": lambda out, size, card: (out, self.cards[card.value][0]),
            "cuDeviceGetPCIBusId": lambda out, size, card: (out, b"%d" % (card.value + 1)),
            "cuDeviceTotalMem_v2": lambda out, card: (out.contents, self.cards[card.value][1]),
            "cuDeviceGetAttribute": lambda out, which, card: (out.contents, self.cards[card.value][3][which - 75]),
            "nvmlDeviceGetHandleByPciBusId_v2": lambda bus, out: (out.contents, int(bus)),
        }.get(name)
        return lambda *arguments: (fill and setattr(*self._entry(fill(*arguments)))) or 0

    def _entry(self, pair):
        return pair[0], "value", pair[1]

    def nvmlDeviceGetMemoryInfo(self, handle, out):
        out[1] = self.cards[handle.value - 1][2]
        return 0


@pytest.fixture
def machine(monkeypatch):
    def fit(cards, cuda="13.0", works=True, ram=32 * GB):
        monkeypatch.setattr(devices, "_library", lambda *names: Libraries(cards) if cards else None)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: works)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"])
        monkeypatch.setattr(placement, "free_bytes", lambda at: cards[at.index][2] if at.type == "cuda" else ram)

    return fit


def test_gpus_are_listed_with_their_free_memory(machine):
    machine(CARDS)
    found = [(gpu.name.encode(), gpu.total_bytes, gpu.free_bytes, gpu.capability) for gpu in devices.nvidia_gpus()]
    assert found == CARDS
    assert devices.has_cuda()
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda:1")
    assert choose_device("cuda:0") == torch.device("cuda:0")
    with pytest.raises(DraftlightError, match=r"no device cuda:2.*cuda:1 \(RTX 4090\)"):
        devices.check_device("cuda:2")


@pytest.mark.parametrize(
    ("cards", "options", "reason"),
    [
        (CARDS, {"cuda": None}, "RTX 3060 goes unused.*has no CUDA"),
        (CARDS, {"works": False}, "Update the driver"),
        ([(b"GTX 1080", 8 * GB, 8 * GB, (6, 1))], {}, "GTX 1080 goes unused.*no code for it"),
        ([], {}, "none was found"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_with_the_reason(machine, cards, options, reason):
    machine(cards, **options)
    assert not devices.has_cuda()
    with pytest.raises(UnsupportedError, match=reason):
        choose_device(None)
    with pytest.raises(DraftlightError, match=reason):
        devices.check_device("cuda")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", "CPU", ""])
def test_a_misspelt_device_is_refused(name):
    with pytest.raises(DraftlightError, match="must be cpu, mps, cuda or cuda:N"):
        devices.check_device(name)


def test_asking_for_gpus_and_budgets_imports_no_torch():
    code = (
        "import sys, draftlight.runners.cuda.memory, draftlight.measure.synthetic, draftlight.system.devices as d;"
        "d.nvidia_gpus(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_model_goes_whole_onto_the_roomiest_gpu_if_it_fits(machine):
    machine(CARDS)
    assert placement.cache_numbers(LLAMA_8B) == 2 * 32 * 8 * 128
    found = placement.place("8B", LLAMA_8B, 8 * GB, 4096, None)
    assert found == placement.Placement(torch.device("cuda:1"), torch.bfloat16)


def test_a_model_too_big_for_one_gpu_is_spread_and_leaves_room_for_its_cache(machine):
    machine(CARDS)
    limits = placement.place("14B", LLAMA_8B, 14 * GB, 4096, None).limits
    assert list(limits) == [0, 1, "cpu"]
    spare = 31 * GB - limits[0] - limits[1] - 2 * placement.WORKSPACE
    assert spare == pytest.approx(4096 * 131072, rel=1e-6)
    spilling = placement.place("8B", LLAMA_8B, 8 * GB, 4096, "cuda:0").limits
    assert list(spilling) == [0, "cpu"]
    assert spilling[0] == pytest.approx(11 * GB - 4096 * 131072 - placement.WORKSPACE - placement.DRAFT_ROOM)
    with pytest.raises(NotEnoughMemoryError, match=r"70B needs 140\.0 GB.*up to 21\.6 billion parameters would fit"):
        placement.place("70B", LLAMA_8B, 70 * GB, 4096, None)


def test_an_older_gpu_takes_float16_unless_the_model_overflows_it(machine):
    machine([(b"RTX 2080", 8 * GB, 8 * GB, (7, 5))])
    assert placement.place("a", LLAMA_8B, GB, 512, None).dtype == torch.float16
    assert placement.place("a", transformers.Gemma2Config(), GB, 512, None).dtype == torch.bfloat16
