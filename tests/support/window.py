"""Drives the real window, with a scripted engine behind it."""

import asyncio

from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QLabel

from draftlight_app.window.application import open_window
from draftlight_app.window.reading.legend import mark_format
from draftlight_app.window.reading.trace_text import GAP
from draftlight_app.window.state.marks import Look, Mark, Origin
from support.qt import until
from support.scripted import Scripted

PAIR = {"model": "target", "draft": "draft"}


class App:
    def __init__(self):
        self.window = None

    async def start(self, *scripts, load=PAIR, settings=None, engine=None, wait=True, **options):
        self.engine = engine or Scripted(*scripts, **options)
        self.window = open_window(load, settings or {}, self.engine.load)
        self.session, self.chat = self.window.session, self.window.chat
        self.conversation, self.transcript = self.session.conversation, self.chat.transcript
        self.input = self.chat.composer.input
        self.window.activateWindow()
        await until(self.window.isActiveWindow)
        if wait:
            await self.loaded()

    async def close(self):
        window, self.window = self.window, None
        if window is not None:
            window.close()
            assert await window.shut_down()
            window.deleteLater()

    async def loaded(self):
        await until(lambda: not self.session.loader.loading)

    def send(self, text):
        self.input.setPlainText(text)
        QTest.keyClick(self.input, Qt.Key.Key_Return)

    async def ask(self, text="Hello"):
        self.send(text)
        await self.idle()

    async def idle(self):
        await until(lambda: not self.session.replies.live)
        await until(lambda: not any(row.body.unfinished for row in self.transcript.rows.values()))
        await asyncio.sleep(0.005)

    def do(self, name):
        action = self.window.menus.actions[name]
        assert action.isEnabled(), name
        action.trigger()

    def row(self, number=-1):
        return self.transcript.rows[self.conversation.messages[number].id]

    def shows(self, text):
        bodies = [row.body for row in self.transcript.rows.values()]
        return any(text in shown(body) or text in body.toPlainText() for body in bodies)

    @property
    def said(self):
        return [message.content for message in self.conversation.messages]

    @property
    def alerts(self):
        return labels(self.chat.banners)


def shown(view):
    """Its text without the guesses that did not reach the reply."""
    return view.copied_text(0, view.document().characterCount())


def labels(widget):
    return "\n".join(label.text() for label in widget.findChildren(QLabel) if label.isVisible())


def buttons(widget):
    found = (button for button in widget.findChildren(QAbstractButton) if button.isVisible())
    return {button.text() or button.accessibleName(): button for button in found}


def click(widget, name):
    (button,) = [button for text, button in buttons(widget).items() if text.startswith(name)]
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)


def mark_of_format(style):
    """Read from the lines alone, as by someone who sees no colours."""

    def lines(format_):
        return format_.underlineStyle(), format_.fontStrikeOut(), format_.fontStrikeOut() and format_.fontItalic()

    return next(mark for origin in Origin for mark in Mark if lines(mark_format(Look(mark, origin))) == lines(style))


def marked(view):
    """What the view shows, as pairs of text and mark. Line breaks and the gaps after guesses are left out."""
    result, block = [], view.document().begin()
    while block.isValid():
        for part in block.begin():
            text, mark = part.fragment().text(), mark_of_format(part.fragment().charFormat())
            if text == GAP:
                continue
            if result and result[-1][1] is mark:
                text = result.pop()[0] + text
            result.append((text, mark))
        block = block.next()
    return result


def point_of(view, text):
    """A point on the first character of `text`, in the viewport."""
    cursor = QTextCursor(view.document())
    cursor.setPosition(view.document().find(text).selectionStart())
    area = view.cursorRect(cursor)
    return area.translated(2, 0).center()
