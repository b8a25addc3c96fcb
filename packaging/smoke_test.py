"""Tries a built or installed Draftlight as a user would. It needs a display, and downloads the 135M model if need be.

python packaging/smoke_test.py dist/draftlight/draftlight
"""

import argparse
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
ASK = ("ask", QUESTION, "--model", MODEL, "--temperature", "0", "--max-tokens", "16")
DRAFTING = ("--draft", MODEL, "--draft-max", "3", "--draft-p-min", "0")
PATIENCE = 1200


def require(condition: object, what: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}", flush=True)


def environment(folder: Path) -> dict[str, str]:
    """A home of its own, and no way back to a checkout."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("DRAFTLIGHT_", "PYTHON"))}
    return kept | {"DRAFTLIGHT_HOME": str(folder / "Zoë 模型 home")}


def run(program: Path, folder: Path, *arguments: str, **variables: str) -> str:
    env = environment(folder) | variables
    done = subprocess.run([program, *arguments], cwd=folder, env=env, stdout=subprocess.PIPE, timeout=PATIENCE)
    if done.returncode:
        sys.exit(f"FAILED: draftlight {' '.join(arguments)} ended with status {done.returncode}")
    return done.stdout.decode()


def compiled(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.glob("*home/**/*.nb[ci]")}


def check_basics(program: Path, folder: Path) -> None:
    run(program, folder, "--smoke-test")
    print("ok: the window opens and draws", flush=True)
    require(MODEL in run(program, folder, "models", "list", "--json"), "the catalogue is in place")

    reply = json.loads(run(program, folder, *ASK, *DRAFTING, "--runner", "cpu", "--json"))
    require("Paris" in reply["text"] and reply["runner"] == "cpu", "it answers on the tuned CPU runner")
    require(reply["accepted"] > 0, "the target accepts guesses")
    first = compiled(folder)
    require(first, "the first start keeps its compiled kernels")

    second = run(program, folder, *ASK, *DRAFTING, "--runner", "cpu", NUMBA_DEBUG_CACHE="1")
    require("[cache] data loaded" in second and "Paris" in second, "the second start loads those kernels")
    require("[cache] data saved" not in second and compiled(folder) == first, "the second start compiles nothing")


def check_lazy_imports(program: Path, folder: Path, packaged: bool) -> None:
    """What a frozen application could lack, because it is imported by name at run time."""
    reply = json.loads(run(program, folder, *ASK, "--runner", "transformers", "--json"))
    require("Paris" in reply["text"], "it answers on the transformers runner")
    require(report := json.loads(run(program, folder, "doctor", "--json")), "doctor describes the machine")
    if packaged:
        require(report["llama_cpp"].startswith("llama-cpp-python"), f"llama.cpp starts: {report['llama_cpp']}")
        require("cannot see" not in report["llama_cpp"], "llama.cpp's vision towers load")
    require(json.loads(run(program, folder, "chats", "export", "--json"))["chats"] == [], "the store opens")
    (folder / "chat.json").write_bytes('[{"role": "user", "content": "Привет, как дела?"}]'.encode("cp1251"))
    run(program, folder, "chats", "import", "chat.json")
    require("Привет" in run(program, folder, "chats", "export"), "it detects an encoding")
    require(json.loads(run(program, folder, "bench", "--synthetic", "tiny", "--json")), "the CUDA runner's code loads")
    require("Paris" in served_reply(program, folder)["choices"][0]["message"]["content"], "the server answers")


def served_reply(program: Path, folder: Path) -> Any:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    request = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 16}
    command: list[str | Path] = [program, "serve", "--port", str(port), "--model", MODEL, "--runner", "cpu"]
    with subprocess.Popen(command, cwd=folder, env=environment(folder)) as server:
        try:
            for _ in range(PATIENCE):
                if server.poll() is not None:
                    break
                connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
                with suppress(ConnectionError), closing(connection):
                    headers = {"Content-Type": "application/json"}
                    connection.request("POST", "/v1/chat/completions", json.dumps(request), headers)
                    return json.load(connection.getresponse())
                time.sleep(1)
        finally:
            server.terminate()
    sys.exit("FAILED: the server did not start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("--packaged", action="store_true", help="it is the application, which includes llama.cpp")
    program = (arguments := parser.parse_args()).program.absolute()
    with tempfile.TemporaryDirectory(prefix="draftlight ", ignore_cleanup_errors=True) as folder:
        check_basics(program, Path(folder))
        check_lazy_imports(program, Path(folder), arguments.packaged)


if __name__ == "__main__":
    main()
