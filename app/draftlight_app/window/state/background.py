"""Slow work away from the event loop, on threads that never hold up the end of the program. No Qt."""

import asyncio
import contextlib
import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
_log = logging.getLogger(__name__)
_tasks: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task and keep it alive: the loop holds only a weak reference."""
    task = asyncio.get_running_loop().create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def cancel_tasks() -> None:
    """So that none goes on to touch a window that has closed."""
    tasks = _tasks - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, whose pool qasync waits for when its loop closes."""
    loop = asyncio.get_running_loop()
    done, result = asyncio.Event(), Future[T]()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=run, name="draftlight-background", daemon=True).start()
    await done.wait()
    return result.result()


class NotReadyError(Exception):
    """Ask again soon."""


class Prepared(Generic[K, T]):
    """A cache that fills itself on a thread. A value that cannot be made is None."""

    def __init__(self, make: Callable[[K], T], size: int) -> None:
        self._make, self._size = make, size
        self._values: OrderedDict[K, T | None] = OrderedDict()
        self._wanted: deque[K] = deque()
        self._lock = threading.Lock()

    def get(self, key: K) -> T | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
            if key not in self._wanted:
                self._wanted.append(key)
                if len(self._wanted) == 1:
                    threading.Thread(target=self._work, name="draftlight-prepare", daemon=True).start()
        raise NotReadyError

    def forget(self, key: K) -> None:
        with self._lock:
            self._values.pop(key, None)

    def _work(self) -> None:
        while True:
            try:
                value = self._make(self._wanted[0])
            except Exception as error:  # The input is a model's text, and the libraries raise what they like.
                _log.debug("%s failed: %s", self._make.__name__, type(error).__name__)
                value = None
            with self._lock:
                self._values[self._wanted.popleft()] = value
                if len(self._values) > self._size:
                    self._values.popitem(last=False)
                if not self._wanted:
                    return
