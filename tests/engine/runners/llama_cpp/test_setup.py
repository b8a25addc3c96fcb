"""Which build of llama.cpp is installed, and when that is offered. pip and the makers' index are stand-ins."""

import re
import sys
import threading
import tomllib
from pathlib import Path

import psutil
import pytest

from draftlight import CancelledError, DraftlightError, internal
from draftlight.models.source import open_checkpoint
from draftlight.runners.llama_cpp.setup import compiling
from draftlight.runners.llama_cpp.setup.__main__ import main
from draftlight.runners.llama_cpp.setup.pip import pip
from draftlight.system import machine
from draftlight.system.llama_cpp import library
from draftlight.system.llama_cpp.facts import LlamaGpu
from support.hub import GB, set_memory
from support.wheel_index import HERE, WHEEL, bench  # noqa: F401

RADEON = LlamaGpu("Vulkan0", "AMD Radeon RX 7800 XT", 16 * GB, 15 * GB, False)
ARC, GEFORCE = (RADEON._replace(description=name) for name in ("Intel(R) Arc(TM) B580", "NVIDIA GeForce RTX 2080"))
APPLE = LlamaGpu("MTL0", "Apple M3 Pro", 12 * GB, 12 * GB, True)
ALL_TOOLS = ("c++", "xcode", "nvcc", "hipconfig", "glslc")


@pytest.fixture
def here(request):
    return request.getfixturevalue("bench")


@pytest.mark.parametrize(
    ("gpus", "build"),
    [((), "cpu"), ((APPLE,), "metal"), ((RADEON,), "vulkan"), ((ARC,), "vulkan"), ((GEFORCE,), "vulkan")],
)
def test_a_published_wheel_needs_no_compiler(here, gpus, build):
    here.gpus, steps = gpus, []
    here.wheels[build][:0] = [WHEEL.replace(library.VERSION, "0.3.99"), WHEEL.replace(HERE, "other"), "notes.txt"]
    internal.install_llama_cpp(steps.append)
    assert (here.installed, here.compiled) == (f"published {build}", [])
    assert here.requests[:2] == [f"/whl/{build}/llama-cpp-python/", f"/releases/{build}/{WHEEL}"]
    done = [step.done for step in steps if step.total == 10**6]
    assert len(done) > 2 and done == sorted(done) and done[-1] == 10**6


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"wheels": {"vulkan": [WHEEL.replace(library.VERSION, "0.3.37")]}}, "no vulkan wheel of version"),
        ({"wheels": {"vulkan": [WHEEL.replace(HERE, "other")]}}, "for this system"),
        ({"wheels": {}}, "status 404"),
        ({"fault": "corrupt"}, "arrived damaged"),
        ({"fault": "crash"}, "does not start"),
        ({"fault": "blind"}, "cannot see pictures"),
        ({"features": "+avx"}, "can take an hour"),
    ],
)
def test_it_is_compiled_if_no_published_wheel_serves_and_the_reason_is_told(here, change, why):
    vars(here).update(change, gpus=(ARC,), tools=ALL_TOOLS)
    internal.install_llama_cpp((steps := []).append)
    compiled = [step for step in steps if step.stage == "compile"]
    assert here.installed == "compiled vulkan" and why in compiled[-1].message
    assert [(step.done, step.total) for step in compiled] == [(0, 0), (1, 400), (200, 400)]


@pytest.mark.parametrize(
    ("gpu", "tools", "build"),
    [
        (GEFORCE, ALL_TOOLS, "cuda"),
        (GEFORCE, ("c++", "glslc"), "vulkan"),
        (GEFORCE._replace(name="CUDA0"), ALL_TOOLS, "cuda"),
        (RADEON, ALL_TOOLS, "rocm"),
        (APPLE, ALL_TOOLS, "metal"),
    ],
)
def test_the_compiled_build_suits_the_gpu_and_the_tools(here, gpu, tools, build):
    here.gpus, here.tools, here.wheels = (gpu,), tools, {}
    assert (main([]), here.installed) == (0, f"compiled {build}")


@pytest.mark.parametrize(
    ("platform", "gpus", "tools", "missing"),
    [
        ("linux", (), (), ["a C++ compiler"]),
        ("darwin", (APPLE,), ("c++",), ["xcode-select --install"]),
        ("win32", (RADEON,), (), ["Visual Studio", "HIP SDK", "Vulkan SDK"]),
    ],
)
def test_what_is_missing_is_named_before_anything_is_built(here, monkeypatch, capsys, platform, gpus, tools, missing):
    monkeypatch.setattr(compiling, "PLATFORM", platform)
    here.gpus, here.tools, here.wheels = gpus, tools, {}
    assert (main([]), here.compiled, here.installed) == (2, [], None)
    said = capsys.readouterr().err
    assert [words for words in [*missing, "status 404"] if words not in said] == []


@pytest.mark.parametrize(("declared", "status"), [("VkInstanceCreateInfo", 2), ("VkLayerSettingsCreateInfoEXT", 0)])
def test_vulkan_headers_that_are_too_old_count_as_missing(here, capsys, declared, status):
    here.gpus, here.tools, here.wheels = (ARC,), ("c++", "glslc"), {}
    compiling.VULKAN_HEADER.write_text(f"typedef struct {declared} {{}};")
    assert (main([]), "2024 or later" in capsys.readouterr().err) == (status, bool(status))


def test_options_mean_a_build_of_ones_own_which_is_kept_for_a_machine_like_this(here, monkeypatch):
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_BLAS=ON")
    here.tools = ("c++",)
    assert main([]) == 0 and "-DGGML_BLAS=ON" in here.compiled[0]
    here.tools = ()
    assert (main([]), len(here.compiled)) == (0, 1)
    here.tools, here.features = ("c++",), "+avx2,+avx512f"
    assert (main([]), len(here.compiled), here.requests) == (0, 2, [])


def test_a_kept_wheel_without_vision_towers_is_compiled_anew(here, monkeypatch):
    here.tools, here.wheels, options = ("c++",), {}, compiling._cmake_options
    monkeypatch.setattr(compiling, "_cmake_options", lambda *_: ["-DLLAVA_BUILD=OFF"])
    assert main([]) == 0
    monkeypatch.setattr(compiling, "_cmake_options", options)
    assert (main([]), ["-DLLAVA_BUILD=ON" in one for one in here.compiled]) == (0, [False, True])


@pytest.mark.parametrize(("gcc", "off"), [("12.2.0", True), ("14", False)])
def test_amx_is_left_out_with_a_compiler_that_breaks_it(here, gcc, off):
    here.tools, here.features, here.gcc = ("c++",), "+amx-int8", gcc
    assert (main([]), "-mno-amx-int8" in here.compiled[0]) == (0, off)


def test_a_gpu_build_that_finds_no_gpu_is_no_success(here, capsys):
    here.gpus, here.has_driver = (ARC,), False
    assert main([]) == 2 and "driver" in capsys.readouterr().err


@pytest.mark.parametrize(("platform", "build"), [("darwin", "metal"), ("win32", "vulkan"), ("linux", "vulkan")])
def test_the_application_gets_a_build_for_other_machines(here, monkeypatch, platform, build):
    monkeypatch.setattr(compiling, "PLATFORM", platform)
    assert (main(["--portable"]), here.installed) == (0, f"published {build}")
    here.tools, here.wheels = ALL_TOOLS, {}
    assert (main(["--portable"]), here.installed) == (0, f"compiled {build}") and "NATIVE=OFF" in here.compiled[0]


def test_stop_during_the_download_installs_and_compiles_nothing(here):
    here.tools, cancel = ALL_TOOLS, threading.Event()
    with pytest.raises(CancelledError):
        internal.install_llama_cpp(lambda step: step.done and cancel.set(), cancel)
    assert (here.installed, here.compiled) == (None, [])


def test_the_real_pip_tells_its_error_and_stop_ends_its_children(tmp_path):
    (tmp_path / WHEEL).write_text("no zip file")
    with pytest.raises(DraftlightError, match=r"pip failed: ERROR.*invalid.*llama-setup\.log"):
        pip("install", "--no-index", "--target", tmp_path / "target", tmp_path / WHEEL)
    child = "import os, time; print(os.getpid()); time.sleep(60)"
    (tmp_path / "pip.py").write_text(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    cancel, printed = threading.Event(), []
    with pytest.raises(CancelledError):
        pip(hear=lambda text: text and (printed.append(text), cancel.set()), cancel=cancel, PYTHONPATH=str(tmp_path))
    alive = [one for one in psutil.process_iter(["status"]) if one.pid == int(printed[0])]
    assert [one for one in psutil.wait_procs(alive, 1)[1] if one.status() != psutil.STATUS_ZOMBIE] == []


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[4] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["optional-dependencies"]["llama"] == [f"llama-cpp-python=={library.VERSION}"]


@pytest.mark.parametrize(
    ("gpu", "ram", "nvidia", "gain"),
    [
        (RADEON, 16, 0, r"Gemma 4 12B would likely write over \d+ tokens a second in place of \d"),
        (APPLE, 18, 0, r"over \d+ tokens a second"),
        (APPLE._replace(description="Apple M1"), 18, 0, "leaves the processor free"),
        (GEFORCE._replace(description="Card"), 32, 16, r"share a model .* changes from Gemma 4 12B to Qwen3.6 35B-A3B"),
        (GEFORCE._replace(description="Card"), 16, 16, None),
        (LlamaGpu("Vulkan0", "Intel(R) UHD Graphics 620", 8 * GB, 8 * GB, True), 16, 0, None),
        (LlamaGpu("Vulkan0", "AMD Radeon RX 550", 2 * GB, GB, False), 16, 0, None),
        (None, 16, 0, None),
    ],
)
def test_it_is_offered_where_it_gains_and_until_it_is_set_up(here, monkeypatch, gpu, ram, nvidia, gain):
    monkeypatch.setattr(machine, "free_disk", lambda _: 500 * GB)
    set_memory(monkeypatch, int(0.75 * ram * GB), ram * GB, gpu=nvidia * GB)
    here.gpus = (gpu,) * bool(gpu)
    offer = internal.gpu_offer()
    assert (offer is None, here.requests) == (gain is None, [])
    assert gain is None or (gpu.description in offer.title and re.search(gain, offer.gain))
    internal.install_llama_cpp(lambda _: None)
    assert (internal.gpu_offer(), internal.recommended_pair().target.on_llama_cpp) == (None, gain is not None)


def test_a_load_on_the_cpu_tells_of_the_gpu_that_could_be_set_up(here, tiny_gguf, monkeypatch):
    here.gpus, checkpoint = (RADEON,), open_checkpoint(tiny_gguf)
    (notice,) = internal.choose_runner(checkpoint).notices
    assert "The AMD Radeon RX 7800 XT goes unused" in notice.message and "setup llama" in notice.message
    assert internal.choose_runner(checkpoint, device="cpu").notices == ()
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert internal.gpu_offer() is None
