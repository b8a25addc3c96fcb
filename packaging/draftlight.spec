# One self-contained folder for the system that builds it, with the build of torch that is installed.
#     pyinstaller --noconfirm packaging/draftlight.spec
import ctypes.util
import importlib.metadata
import importlib.util
import shutil
import sys
from pathlib import Path

import torch
from PyInstaller.building.api import COLLECT, EXE, PYZ
from PyInstaller.building.build_main import Analysis
from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, collect_submodules, copy_metadata
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

import draftlight

HERE = Path(CONF["specpath"])
ROOT = HERE.parent
SVG = ROOT / "resources/draftlight_resources/icons/draftlight.svg"
OURS = ("draftlight", "draftlight_app", "draftlight_resources")


def render_icon(name, size):
    reader = QImageReader(str(SVG))
    reader.setScaledSize(QSize(size, size))
    path = Path(CONF["workpath"], name)
    if not reader.read().save(str(path)):
        sys.exit(f"Qt could not turn {SVG} into {name}.")
    return str(path)


def outside_the_zoo(module):
    """transformers' hundreds of models go in as source files, which it imports by name. Tracing them takes an hour."""
    parts = module.split(".")
    return parts[1:2] not in (["models"], ["cli"], ["testing_utils"]) or parts[2:3] in ([], ["auto"], ["llama"])


def llama_cpp_libraries():
    """With Vulkan's loader if this machine has one, so that the library also starts where no GPU's driver brings it."""
    backend = "metal" if sys.platform == "darwin" else "vulkan"
    found = collect_dynamic_libs("llama_cpp", search_patterns=["*.dll", "*.dylib", "*.so", "*.so.*"])
    if not all(any(name in Path(path).name for path, _ in found) for name in (f"ggml-{backend}", "mtmd")):
        sys.exit(f"The application needs llama.cpp's {backend} build with mtmd. Run `python launch.py setup build`.")
    loader = sys.platform == "win32" and ctypes.util.find_library("vulkan-1")  # Elsewhere PyInstaller finds it.
    return found + [(loader, "llama_cpp/lib")] * bool(loader)


def is_needed(path):
    """torch's wheel holds its C++ headers and test programs too."""
    spare = any(path.is_relative_to(folder) for folder in ("torch/bin", "torch/include", "torch/test"))
    return not spare or path.stem == "torch_shm_manager" or path.suffix == ".dll"


hidden = [module for package in (*OURS, "anyio._backends", "uvicorn") for module in collect_submodules(package)]
hidden += collect_submodules("mcp_types")
hidden += collect_submodules("transformers", filter=outside_the_zoo, on_error="ignore")
data = collect_data_files("transformers", include_py_files=True) + copy_metadata("draftlight", recursive=True)
data += collect_data_files("kernels")  # transformers imports it.
data += collect_data_files("draftlight", includes=["**/*.cu"])  # The CUDA runner compiles them.
binaries = collect_dynamic_libs("pypdfium2_raw")  # ctypes loads it.
for package in (
    *("chardet", "draftlight_resources", "latex2mathml", "pypdfium2", "pypdfium2_raw"),
    *("qtawesome", "ziafont", "ziamath"),
):
    data += collect_data_files(package)
    hidden += collect_submodules(package, filter=lambda module: ".tests" not in module)
# Imports from Cython cannot be traced.
if importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings"):
    hidden += [module for name in ("cuda.bindings", "cuda.pathfinder") for module in collect_submodules(name)]
# chardet's compiled modules share a library whose name changes with each release.
hidden += [path.name.partition(".")[0] for path in importlib.metadata.files("chardet") if "__mypyc" in path.name]
# What tests and linters bring into the environment, and libraries would pick up.
excluded = ["_pytest", "docx", "hypothesis", "mypy", "pytest", "scipy", "tkinter"]
excluded += ["anthropic", "langchain_core", "langchain_openai", "openai", "tiktoken"]
binaries += llama_cpp_libraries()
data += copy_metadata("llama-cpp-python")
if not (torch.version.cuda and importlib.util.find_spec("triton")):
    excluded.append("triton")
else:
    hidden += collect_submodules("triton", on_error="ignore")
    data += collect_data_files("triton", include_py_files=True)

analysis = Analysis(
    [str(ROOT / "app/draftlight_app/__main__.py")],
    pathex=[str(ROOT / folder) for folder in ("engine", "app", "resources")],
    hiddenimports=hidden,
    binaries=binaries,
    datas=data,
    excludes=excluded,
    # Numba's disk cache and Triton both read a kernel's source file.
    module_collection_mode={"draftlight.runners": "py"},
)
analysis.datas = [entry for entry in analysis.datas if is_needed(Path(entry[0]))]
analysis.binaries = [entry for entry in analysis.binaries if is_needed(Path(entry[0]))]
archive = PYZ(analysis.pure)

icon = {"win32": ("draftlight.ico", 256), "darwin": ("draftlight.icns", 1024)}.get(sys.platform)
icon = icon and render_icon(*icon)


def program(name, console):
    return EXE(archive, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=icon, upx=False)


# Windows and macOS decide when a program is built whether it has a console, so the window gets a program of its own.
programs = [program("draftlight", console=True)]
if sys.platform != "linux":
    programs.insert(0, program("draftlight-window", console=False))
folder = COLLECT(*programs, analysis.binaries, analysis.datas, name="draftlight", upx=False)

extras = [ROOT / "LICENSE"]
if sys.platform == "linux":
    extras += [SVG, HERE / "draftlight.desktop", HERE / "add-to-menu.sh"]
for path in extras:
    shutil.copy(path, folder.name)

if sys.platform == "darwin":
    from PyInstaller.building.osx import BUNDLE

    BUNDLE(
        folder,
        name="Draftlight.app",
        icon=icon,
        version=draftlight.__version__,
        info_plist={"CFBundleExecutable": "draftlight-window", "LSBackgroundOnly": False},
    )
