"""The index of llama-cpp-python's makers on the loopback interface, and a machine to set llama.cpp up on."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from packaging.tags import sys_tags

from draftlight.runners.llama_cpp.setup import compiling, install, published
from draftlight.system.llama_cpp import hardware, library
from draftlight.system.llama_cpp.facts import Installation

HERE = next(iter(sys_tags())).platform
WHEEL = f"llama_cpp_python-{library.VERSION}-py3-none-{HERE}.whl"


class Bench(HTTPServer):
    """A wheel holds the name of its build, and pip only takes note of it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.wheels = {build: [WHEEL] for build in ("cpu", "metal", "vulkan", "cu130", "rocm72")}
        self.gpus, self.tools, self.features, self.gcc, self.has_driver = (), (), "+avx2,+fma,+f16c", "12", True
        self.fault = None
        """`corrupt`, or for a published wheel `crash` if it does not start, and `blind` if it has no mtmd."""
        self.requests, self.compiled, self.installed = [], [], None
        self.may_send = threading.Event()
        self.may_send.set()

    def pip(self, command, *arguments, hear=None, **_):
        if command == "install":
            self.installed = Path(arguments[-1]).read_text().strip()
            return
        self.compiled.append(options := " ".join(arguments))
        hear("  [1/400] Building\n  [2/2] Linking the generator\n  [200/400] Building\n")
        build = next((build for build, name in compiling.OPTIONS.items() if f"-D{name}=ON" in options), "cpu")
        Path(arguments[arguments.index("--wheel-dir") + 1], WHEEL).write_text(f"compiled {build}")

    def survey(self):
        if self.fault == "crash" and self.installed.startswith("published"):
            return Installation(problem="does not start")
        gpus = self.gpus * (self.has_driver and not self.installed.endswith("cpu"))
        sees = self.fault != "blind" or not self.installed.startswith("published")
        return Installation(library.VERSION, gpus, sees=sees)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        bench, (_, kind, build, *_) = self.server, self.path.split("/")
        bench.requests.append(self.path)
        wheel = f"published {build}".encode().ljust(10**6)
        if kind == "releases":  # As GitHub does.
            self.send_response(302)
            self.send_header("Location", f"/files/{build}/asset")
            return self.end_headers()
        if build not in bench.wheels:
            return self.send_error(404)
        digest = hashlib.sha256(wheel + b"!" * (bench.fault == "corrupt")).hexdigest()
        links = (f'<a href="/releases/{build}/{name}#sha256={digest}">{name}</a>' for name in bench.wheels[build])
        body = wheel if kind == "files" else "<br>".join(links).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:600_000])
        if kind == "files":
            bench.may_send.wait(30)
            self.wfile.write(body[600_000:])
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def bench(monkeypatch, tmp_path):
    for name in (
        "DRAFTLIGHT_LLAMA_CPP",
        "DRAFTLIGHT_LLAMA_BUILD",
        "DRAFTLIGHT_WHEELS",
        "CMAKE_ARGS",
        "CXX",
        "VULKAN_SDK",
    ):
        monkeypatch.delenv(name, raising=False)
    with Bench() as bench:
        bench.handle_error = lambda *_: None  # A download that is stopped breaks the pipe.
        monkeypatch.setenv("DRAFTLIGHT_LLAMA_INDEX", f"http://127.0.0.1:{bench.server_port}/whl")
        answers = {"c++": lambda: bench.gcc, "xcode-select": lambda: "/Library" * ("xcode" in bench.tools)}
        stand_ins = {
            compiling: {"PLATFORM": "linux", "VULKAN_HEADER": tmp_path / "vulkan_core.h", "pip": bench.pip}
            | {"output_of": lambda name, *_: answers[name](), "processor_features": lambda: bench.features},
            compiling.shutil: {"which": lambda name: name in bench.tools},
            published: {"processor_features": lambda: bench.features},
            install: {"pip": bench.pip},
            hardware: {"present_gpus": lambda: bench.gpus},
            library: {"_version": lambda: bench.installed and library.VERSION, "_survey": bench.survey}
            | {"forget": lambda: None, "look_again": lambda: None},
        }
        for module, values in stand_ins.items():
            for name, value in values.items():
                monkeypatch.setattr(module, name, value)
        (thread := threading.Thread(target=bench.serve_forever, args=(0.01,))).start()
        yield bench
        bench.may_send.set()
        bench.shutdown()
        thread.join()
