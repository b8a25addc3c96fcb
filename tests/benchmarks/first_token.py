"""The time to the first token when a prompt need not be read again.

Usage: python tests/benchmarks/first_token.py [--server llama-server --gguf TARGET.gguf] [--only back restart typing]

back      A chat of 2,000 tokens goes on, after another such chat has had a turn. `llama-server` does the same by turns.
restart   The same in a new process, which has only the chat's files. The message is sent the moment the model has
          loaded, with the files in the system's cache or not; or once the open chat has been read ahead.
typing    In the window's own state, a file and a question stand in the composer for a cold read's time. Then Enter.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import draftlight
from draftlight import Round, Settings
from draftlight.internal import StateFolder, Use, prompt_cache

DOCS = Path(__file__).parents[2] / "docs"
QUESTIONS = ["What is this text about?", "Name one limit that it mentions.", "Who would want to read it?"]
QUESTIONS += ["Which part is hardest to follow?", "Give it a title.", "What does it leave out?"]
SETTINGS = Settings(temperature=0, max_tokens=24)


def document(engine, name, tokens):
    text = " ".join((DOCS / name).read_text(encoding="utf-8").split())
    while engine.count_tokens([{"role": "user", "content": f"{text}\n\n{QUESTIONS[0]}"}]) > tokens:
        text = text[:-40]
    return text


def our_reply(engine, chat):
    began, first, text = time.perf_counter(), None, ""
    for event in engine.events(chat, SETTINGS):
        if isinstance(event, Round):
            first, text = first or time.perf_counter() - began, text + event.text
    return first, text


def their_reply(post, chat):
    began, first, text = time.perf_counter(), None, ""
    with post("v1/chat/completions", {"messages": chat, "stream": True, "temperature": 0, "max_tokens": 24}) as lines:
        for line in lines:
            if line.startswith(b"data: {") and (piece := json.loads(line[6:])["choices"][0]["delta"].get("content")):
                first, text = first or time.perf_counter() - began, text + piece
    return first, text


@contextmanager
def llama_server(server, gguf, *flags, reply=their_reply):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(path, body):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", json.dumps(body).encode())
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

    command = [server, "--model", gguf, "--host", "127.0.0.1", "--port", str(port), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    post("tokenize", {"content": "a"}).close()
                    break
                except OSError:
                    time.sleep(0.2)
            yield partial(reply, post)
        finally:
            process.terminate()


def turn(reply, chat, question):
    chat.append({"role": "user", "content": question})
    seconds, text = reply(chat)
    chat.append({"role": "assistant", "content": text})
    return seconds


def back(engine, texts, args):
    def measure(replies):
        chats, times = {name: ([], []) for name in replies}, {name: [] for name in replies}
        for number, question in enumerate(QUESTIONS[:4]):
            for which, text in enumerate(texts):
                for name, reply in replies.items():
                    times[name].append(turn(reply, chats[name][which], question if number else f"{text}\n\n{question}"))
        for name, seconds in times.items():
            print(f"back, {name}: cold {seconds[0]:.2f} s, then", *(f"{one:.3f}" for one in seconds[2:]))
        return [statistics.median(seconds[2:]) for seconds in times.values()]

    engine.forget()
    if not args.server:
        measure({"Draftlight": partial(our_reply, engine)})
        return
    with llama_server(args.server, args.gguf) as theirs:
        ours, other = measure({"Draftlight": partial(our_reply, engine), "llama-server": theirs})
    print(f"back: {ours:.3f} s against {other:.3f} s, {other / ours:.2f} times as soon")


def restart(engine, texts, args):
    with tempfile.TemporaryDirectory(dir=args.disk) as root:
        chat, cache = [], prompt_cache(engine)
        engine.forget()
        with cache.using(Use(StateFolder(Path(root, "chat"), lambda: 10**11))):
            cold = turn(partial(our_reply, engine), chat, f"{texts[0]}\n\n{QUESTIONS[0]}")
        began = time.perf_counter()
        cache.save(threading.Event())
        seconds, files = time.perf_counter() - began, [path for path in Path(root).rglob("*") if path.is_file()]
        print(f"restart: saved {sum(f.stat().st_size for f in files) / 1e6:.0f} MB in {seconds:.2f} s")
        for case in ("files cached", "files on the disk", "read ahead"):
            times = []
            for question in QUESTIONS[1:3]:
                for path in files:
                    with path.open("r+b") as file:
                        file.read()
                        if case != "files cached" and hasattr(os, "posix_fadvise"):
                            os.fsync(file.fileno())
                            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                asked = json.dumps([case, chat, question])
                command = [sys.executable, *sys.argv, "--restarted", root]
                times.append(json.loads(subprocess.check_output(command, input=asked, text=True)))
            seconds, touching = map(statistics.mean, zip(*times, strict=True))
            print(f"restart, {case}: cold {cold:.2f} s, then {seconds:.3f} s, {cold / seconds:.1f} times as soon")
            print(f"  one thread's first touch of new memory took {touching:.2f} s a GB")


def restarted(engine, root):
    case, chat, question = json.load(sys.stdin)
    with prompt_cache(engine).using(Use(StateFolder(Path(root, "chat"), lambda: 10**11))):
        if case == "read ahead":
            list(engine.prefill([*chat, {"role": "user", "content": ""}], SETTINGS))
        seconds = turn(partial(our_reply, engine), chat, question)
    began = time.perf_counter()
    np.ones(10**9 // 4, np.uint8)
    print(json.dumps([seconds, 4 * (time.perf_counter() - began)]))


async def typing(engine, texts, args):
    from draftlight_app.store import Attachment, Unsent
    from draftlight_app.window.state.session import Session
    from draftlight_app.worker import Worker

    session = Session(Worker(load=lambda **_: engine), {"temperature": 0, "max_tokens": 8})
    session.start({"model": args.model})
    while session.loader.loading:
        await asyncio.sleep(0.05)

    async def first_token(wait):
        conversation, grown = session.conversation, asyncio.Event()
        conversation.open(None)
        await asyncio.sleep(1)
        await session.worker.submit(lambda _emit, _cancel: engine.forget()).result()
        conversation.set_unsent(Unsent(QUESTIONS[0], (Attachment("notes.txt", texts[0]),)))
        await asyncio.sleep(wait)
        session.replies.grew.connect(lambda live: live.trace.rounds and grown.set())
        began = time.perf_counter()
        conversation.send()
        await grown.wait()
        seconds = time.perf_counter() - began
        while conversation.live:
            await asyncio.sleep(0.05)
        return seconds

    for _ in range(2):
        warm = await first_token(cold := await first_token(0))
        print(f"typing: cold {cold:.2f} s, then {warm:.3f} s, {cold / warm:.1f} times as soon")
    await session.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--runner", default="auto")
    parser.add_argument("--tokens", type=int, default=2000)
    parser.add_argument("--server")
    parser.add_argument("--gguf")
    parser.add_argument("--disk", help="a folder on the disk to measure, if the temporary one is not on it")
    parser.add_argument("--only", nargs="+", default=["back", "restart", "typing"])
    parser.add_argument("--restarted", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with draftlight.load(args.model, args.draft, args.runner) as engine, tempfile.TemporaryDirectory() as home:
        if args.restarted:
            restarted(engine, args.restarted)
            return
        texts = [document(engine, name, args.tokens) for name in ("window.md", "models.md")]
        for part in (back, restart):
            if part.__name__ in args.only:
                part(engine, texts, args)
        if "typing" in args.only:
            os.environ["DRAFTLIGHT_HOME"] = home  # The user's own chats stay out of it.
            asyncio.run(typing(engine, texts, args))


if __name__ == "__main__":
    main()
