"""How smooth the window is, and what it costs the decoder. Run it on a display, or under xvfb-run.

python tests/benchmarks/window_speed.py stream [SPEED [CASE ...]]    5,000 scripted tokens, at 300 a second or SPEED
python tests/benchmarks/window_speed.py scale                a chat of 500 messages; 500 and 5,000 chats
python tests/benchmarks/window_speed.py pictures [MODEL]    a chat of 200 photographs; or a real model's first picture
python tests/benchmarks/window_speed.py load MODEL [DRAFT [RUNNER]]    while a real pair loads
python tests/benchmarks/window_speed.py cost MODEL [DRAFT [RUNS]]    against the terminal's loop, in turns on one engine
"""

import asyncio
import dataclasses
import hashlib
import io
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from PIL import Image
from PySide6.QtCore import Qt, QTimer

from draftlight import Choice, Trace
from draftlight.internal import Picture
from draftlight_app.store import AttachedPicture, Store, Unsent
from draftlight_app.window import application
from draftlight_app.window.chat.thumbnails import Thumbnail
from draftlight_app.window.state import collector
from support.scripted import Scripted, finished, make_rounds, split

SENTENCE = "The draft guesses **a few** tokens, and the target checks `all` of them in one pass, number {n}. "
PARTS = {
    "prose": SENTENCE * 4 + "\n\n",
    "paragraph": SENTENCE,
    "list": "{n}. " + SENTENCE + "\n",
    "code": 'def step_{n}(x, y=2):\n    # Add and scale.\n    return (x + y) * {n}, "done"\n\n',
    "table": "| {n} | a guess | **accepted** | 0.75 |\n",
    "formulas": "The gain is $g_{{{n}}} = t / c$, and so\n\n$$\\frac{{1 - a^{{{n}}}}}{{1 - a}}$$\n\n",
}
HEADS = {"code": "```python\n", "table": "| round | token | verdict | p |\n|---|---|---|---|\n"}
PARTS["mixed"] = "## Part {n}\n\n" + PARTS["prose"] + PARTS["list"] * 3 + "\n" + HEADS["code"] + PARTS["code"] * 3
PARTS["mixed"] += "```\n\n" + HEADS["table"] + PARTS["table"] * 3 + "\n" + PARTS["formulas"]
CASES = [*PARTS, "mixed+500", "mixed+tokens", "mixed+insight"]
CHOICES = tuple(Choice(n, f" word{n}", 0.1) for n in range(5))
QUESTION = "Write a long Python module for a bank account, with docstrings, and then explain it step by step."


def script(kind, tokens):
    """With five top choices from each model, as the window asks for."""
    parts = (PARTS[kind].format(n=n) for n in range(1, 2 + tokens // len(split(PARTS[kind].format(n=1)))))
    text = "".join(split(HEADS.get(kind, "") + "".join(parts))[:tokens])

    def full(items):
        return tuple(dataclasses.replace(item, top_choices=CHOICES) for item in items)

    return [dataclasses.replace(r, tokens=full(r.tokens), guesses=full(r.guesses)) for r in make_rounds(text)]


def long_chat(store):
    chat, parent, rounds = store.create_chat(), None, script("mixed", 400)
    trace = Trace(model="target")
    for event in [*rounds, finished()]:
        trace.add(event)
    for number in range(250):
        parent = store.add_message(chat.id, parent, f"Question {number}").id
        recorder = store.begin_reply(chat.id, parent, trace)
        recorder.add(finished())
        parent = recorder.close().id
    return chat.id


class Stalls:
    """The gaps between the ticks of a timer that asks for one every 5 ms."""

    def __enter__(self):
        self._ticks, self._cpu = [time.perf_counter()], time.thread_time()
        self._timer = QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(lambda: self._ticks.append(time.perf_counter()))
        self._timer.start()
        return self

    def __exit__(self, *_):
        self._timer.stop()
        gaps = sorted(1000 * (b - a) for a, b in itertools.pairwise([*self._ticks, time.perf_counter()]))
        seconds = sum(gaps) / 1000
        self.text = (
            f"longest gap {gaps[-1]:.0f} ms, 99.9th percentile {gaps[int(len(gaps) * 0.999)]:.0f} ms, "
            f"{sum(gap >= 50 for gap in gaps)} of 50 ms or more in {seconds:.1f} s; "
            f"window's thread {(time.thread_time() - self._cpu) / seconds:.1%} of a core"
        )


async def opened(load, settings=None, **engine):
    window = application.open_window(load, settings or {}, **engine)
    # The scan for models runs beside the load, and outlasts a scripted one.
    while window.session.loader.loading or window.library.stock is None:
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.3)
    return window


async def ask(window, text):
    conversation = window.session.conversation
    conversation.set_unsent(Unsent(text))
    conversation.send()
    await asyncio.wait(window.session.replies._tasks.values())
    return window.session.shown_trace


async def shut(window):
    window.close()
    await window.shut_down()
    window.deleteLater()


def fresh_home():
    os.environ["DRAFTLIGHT_HOME"] = tempfile.mkdtemp(dir=HOME)


async def stream(speed=300, *cases):
    for case in cases or CASES:
        fresh_home()
        kind, _, extra = case.partition("+")
        engine = Scripted(script(kind, 5000), tokens_per_second=int(speed), context=10**6)
        window = await opened({"model": "target"}, engine=collector.loading()(engine.load))
        if extra == "500":
            window.open_chat(long_chat(window.session.store))
        elif extra:
            window.menus.actions[extra.title()].trigger()
        await asyncio.sleep(1.5)
        with Stalls() as stalls:
            await ask(window, "Go")
        print(f"{case:14} {stalls.text}", flush=True)
        await shut(window)


async def scale():
    for count in (500, 5000):
        fresh_home()
        with Store.open() as store:
            for number in range(count):
                store.add_message(store.create_chat().id, None, f"A question about topic{number % 100}")
        starts, searches = [], []
        for _ in range(5):
            began = time.perf_counter()
            window = application.open_window({}, {})
            window.grab()
            starts.append(time.perf_counter() - began)
            await asyncio.sleep(0.3)
            began = time.perf_counter()
            window.session.chats.search("question")
            window.sidebar.grab()
            searches.append(time.perf_counter() - began)
            await shut(window)
        start, search = (1000 * statistics.median(times) for times in (starts, searches))
        print(f"{count} chats: the window is built and drawn in {start:.0f} ms, a search in {search:.0f} ms")
    window = await opened({})
    chat = long_chat(window.session.store)
    began = time.perf_counter()
    window.open_chat(chat)
    window.grab()
    print(f"500 messages of 400 tokens a reply: opened and drawn in {1000 * (time.perf_counter() - began):.0f} ms")
    await shut(window)


async def pictures(model=None):
    """Of 12 million pixels each. Bytes after a JPEG file's end make them differ."""
    Image.effect_noise((1000, 750), 40).convert("RGB").resize((4000, 3000)).save(file := io.BytesIO(), "JPEG")
    photo = Picture.read(file.getvalue())
    window = await opened({"model": model, "draft": None} if model else {})
    store, parent = window.session.store, None
    if model:
        with Stalls() as stalls:
            await window.session.context.attach([file.getvalue])
            while not (window.session.context.pictured and window.session.read_ahead.ready):
                await asyncio.sleep(0.05)
        print(f"From a paste until the picture is read: {stalls.text}")
    else:
        chat = store.create_chat().id
        for number in range(100):
            files = (photo.data + bytes([number, side]) for side in (0, 1))
            pair = (dataclasses.replace(photo, data=data, digest=hashlib.sha256(data).hexdigest()) for data in files)
            parent = store.add_message(chat, parent, "Look", pictures=[AttachedPicture.of(p, "a.jpg") for p in pair]).id
            parent = store.add_message(chat, parent, SENTENCE * 3, role="assistant").id
        began = time.perf_counter()
        window.open_chat(chat)
        window.grab()
        print(f"200 pictures of {len(photo.data):,} bytes: opened in {1000 * (time.perf_counter() - began):.0f} ms")
        with Stalls() as stalls:
            while not all(t.drawing.image or t.visibleRegion().isEmpty() for t in window.findChildren(Thumbnail)):
                await asyncio.sleep(0.02)
        print(f"Until those in sight are drawn: {stalls.text}")
    await shut(window)


async def load(model, draft=None, runner="auto"):
    window = application.open_window({"model": model, "draft": draft or None, "runner": runner}, {})
    await asyncio.sleep(0.2)
    with Stalls() as stalls:
        while window.session.loader.loading:
            await asyncio.sleep(0.05)
    print(f"{window.status.runner.text()}; torch imported: {'torch' in sys.modules}; {stalls.text}")
    await shut(window)


async def cost(model, draft=None, pairs=7):
    """The bare loop stands for the terminal, and prints nothing, so it can only flatter the terminal."""
    flags = {"temperature": 0.0, "max_tokens": 128}
    window = await opened({"model": model, "draft": draft or None}, flags)
    worker, ratios = window.session.worker, []

    def bare(_emit, _cancel):
        trace, settings = Trace(), dataclasses.replace(window.session.settings, top_choices=0)
        worker.engine.forget()
        for event in worker.engine.events([{"role": "user", "content": QUESTION}], settings):
            trace.add(event)
        return trace

    await worker.submit(bare).result()
    for _ in range(int(pairs)):
        window.open_chat(None)
        await asyncio.sleep(0.6)
        alone = (await worker.submit(bare).result()).figures.tokens_per_second
        await worker.submit(lambda _emit, _cancel: worker.engine.forget()).result()
        shown = (await ask(window, QUESTION)).figures.tokens_per_second
        ratios.append(shown / alone)
        print(f"bare {alone:.1f} tokens/s, in the window {shown:.1f}", flush=True)
    print(f"The window keeps {statistics.median(ratios):.1%} (from {min(ratios):.1%} to {max(ratios):.1%}).")
    await shut(window)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as HOME:
        if sys.argv[1] in ("stream", "scale"):
            fresh_home()
        else:  # Keep the packed weights, but none of the user's chats or preferences.
            from draftlight.internal import folder

            folder("cache").mkdir(parents=True, exist_ok=True)
            (Path(HOME) / "cache").symlink_to(folder("cache"), target_is_directory=True)
            os.environ["DRAFTLIGHT_HOME"] = HOME
        application.run(lambda: globals()[sys.argv[1]](*sys.argv[2:]))
