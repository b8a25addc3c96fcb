import inspect

import pytest
from PySide6.QtGui import QGuiApplication

from draftlight_app.window.kit.theme import theme
from draftlight_app.window.models import Library
from support.window import App


@pytest.fixture
def app(loop, monkeypatch):
    monkeypatch.setattr(Library, "refresh", lambda self: None)  # It would read this machine's models.
    yield App()
    QGuiApplication.clipboard().clear()
    theme().apply("system", theme().usual_font_size)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async def` test of the `app` fixture, and closes the window before the loop stops."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}

    async def run():
        try:
            await pyfuncitem.obj(**arguments)
        finally:
            await arguments["app"].close()

    pyfuncitem.funcargs["loop"].run_until_complete(run())
    return True
