import asyncio
import gc
import sys

import pytest

from draftlight_app.window.state import collector


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("ignore:path is deprecated:DeprecationWarning:ziamath"))
    item.add_marker(pytest.mark.qt_log_ignore("This plugin does not support"))  # The offscreen platform's.


def _windows():
    widgets = sys.modules.get("PySide6.QtWidgets")
    if widgets is None or widgets.QApplication.instance() is None:
        return []
    from PySide6.QtCore import QEvent

    widgets.QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    # Qt keeps a tooltip's label for the next tooltip.
    return [
        widget
        for widget in widgets.QApplication.topLevelWidgets()
        if widget.parent() is None and widget.objectName() != "qtooltip_label"
    ]


@pytest.fixture(autouse=True)
def no_leaked_widgets():
    """Register each top-level widget with `qtbot.addWidget`, or give it a parent."""
    before = _windows()
    yield
    if any(widget not in before for widget in _windows()):
        gc.collect()
    leaked = [widget for widget in _windows() if widget not in before]
    for widget in leaked:
        widget.deleteLater()
    assert [type(widget).__name__ for widget in leaked] == []


@pytest.fixture
def loop(qapp):
    """An asyncio loop that runs Qt's events too, as in the application. An error in a task fails the test."""
    import qasync

    errors = []
    qapp.setQuitOnLastWindowClosed(False)
    with qasync.QEventLoop(qapp) as loop, collector.on_timer(loop):
        asyncio.set_event_loop(loop)
        loop.set_exception_handler(lambda _loop, context: errors.append(context))
        yield loop
    asyncio.set_event_loop(None)
    assert errors == []
