import asyncio
import gc
import threading

from PySide6.QtCore import QObject

from draftlight_app.window import application
from draftlight_app.window.state import collector
from support.qt import until


def abandon_a_qobject(destroyed_on):
    cycle = [QObject()]
    cycle.append(cycle)
    cycle[0].destroyed.connect(lambda: destroyed_on.append(threading.current_thread()))


def make_many_objects():
    return [[] for _ in range(20 * gc.get_threshold()[0])]


def test_the_window_collects_only_between_events_and_on_its_own_thread(qapp):
    destroyed_on = []

    async def main():
        abandon_a_qobject(destroyed_on)
        kept = [make_many_objects()]
        other = threading.Thread(target=lambda: kept.append(make_many_objects()))
        other.start()
        other.join()
        assert destroyed_on == []
        await until(lambda: destroyed_on)

    gc.enable()  # As in a new process.
    try:
        application.run(main)
        assert gc.isenabled()
    finally:
        gc.disable()
        asyncio.set_event_loop(None)
    assert destroyed_on == [threading.main_thread()]


def test_a_library_that_collects_during_a_load_destroys_nothing_of_the_window(loop):
    destroyed_on = []

    def load():
        with collector.loading():
            gc.collect()

    async def main():
        abandon_a_qobject(destroyed_on)
        for job in (load, collector.thaw):
            assert destroyed_on == []
            worker = threading.Thread(target=job)
            worker.start()
            await until(lambda worker=worker: not worker.is_alive())

    loop.run_until_complete(main())
    assert destroyed_on == [threading.main_thread()]
