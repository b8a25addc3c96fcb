"""Runs Python's garbage collector on the window's thread, between events, and nowhere else.

Left to itself it starts wherever an object is made. Inside a Qt call that holds a lock, such as `QObject::disconnect`,
it may then destroy a QObject and deadlock; on the worker it would destroy widgets from the wrong thread. A full
collection also holds the GIL for tenths of a second, so none runs during a load or a reply.
"""

import asyncio
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 0.02
"""So often that a collection of young objects takes well under a millisecond, also at hundreds of tokens a second."""
_loading = threading.Event()
_thaws: list[threading.Event] = []
_replies = 0
_MANY_MODULES = 200
_modules = 0
"""How many were imported at the last freeze."""


@contextmanager
def on_timer(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Turn automatic collection off, and collect from `loop` instead."""
    global _modules
    _modules = len(sys.modules)
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(_SECONDS, tick)
        _collect_what_is_due()

    automatic = gc.isenabled()
    gc.disable()
    timer = loop.call_later(_SECONDS, tick)
    try:
        yield
    finally:
        timer.cancel()
        _thaws.clear()
        gc.unfreeze()  # Some libraries complain of leaks if their objects outlive Python.
        if automatic:
            gc.enable()


def _collect_what_is_due() -> None:
    global _modules
    if _loading.is_set():
        _modules = len(sys.modules)
        return
    if asked := _thaws[:]:
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        for done in asked:
            _thaws.remove(done)
            done.set()
    counts, limits = gc.get_count(), gc.get_threshold()
    if counts[0] <= limits[0]:
        return
    if len(sys.modules) > _modules + _MANY_MODULES:  # The first picture imports torch, as some loads do.
        gc.collect(1)
        gc.freeze()
        _modules = len(sys.modules)
    else:
        gc.collect(2 if counts[2] > limits[2] and not _replies else 1 if counts[1] > limits[1] else 0)


@contextmanager
def loading() -> Iterator[None]:
    """Importing torch and transformers makes a million objects that stay. Frozen, no later collection visits them."""
    thaw()
    _loading.set()
    gc.freeze()  # A library that collects while it loads must not find the window's garbage.
    try:
        yield
    finally:
        gc.freeze()
        _loading.clear()


def thaw() -> None:
    """After a model is dropped: any cycle in it was frozen with the rest, and would stay for good.

    For the worker, which waits until the window's thread has collected, or has evidently stopped.
    """
    if gc.get_freeze_count():
        _thaws.append(done := threading.Event())
        done.wait(2)


@contextmanager
def replying() -> Iterator[None]:
    """Young objects are still collected. For the event loop's thread only."""
    global _replies
    _replies += 1
    try:
        yield
    finally:
        _replies -= 1
