"""Lays out the panels, connects them, and remembers the layout."""

import asyncio
from dataclasses import asdict
from typing import Any

from PySide6.QtCore import QByteArray, QMargins, QSize, Qt
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QMainWindow, QSplitter, QStackedWidget, QWidget

from draftlight_app.window.chat.chat_page import ChatPage
from draftlight_app.window.chat.transcript.row import Looks
from draftlight_app.window.frame.files import Files
from draftlight_app.window.frame.menus import Menus
from draftlight_app.window.frame.model_bar import ModelBar
from draftlight_app.window.frame.side_panel import SidePanel
from draftlight_app.window.frame.sidebar import Sidebar
from draftlight_app.window.frame.status_bar import StatusBar
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import STRETCH, IconButton, column, frame, row
from draftlight_app.window.models import Library
from draftlight_app.window.serving import ServingPanel
from draftlight_app.window.state.alerts import Alert
from draftlight_app.window.state.session import Session


class MainWindow(QMainWindow):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.closed = asyncio.Event()
        self.library = Library(self)
        self.sidebar, self.chat, self.side = Sidebar(session), ChatPage(session, self.library), SidePanel(session)
        self.models, self.status = ModelBar(session.loader, self.library), StatusBar(session)
        self.serving = ServingPanel(session.worker, session.preferences, self)
        self.serving.hide()
        self.files = Files(session, self)
        self.menus = Menus(self)
        self._widths = {self.sidebar: 230, self.side: 400}
        self._lay_out()
        self._connect()
        self._restore()

    def _lay_out(self) -> None:
        self._toggles = {
            "Chats": IconButton("ph.list", "Chats"),
            "Token View": IconButton("ph.text-strikethrough", "Token view, with the rejected guesses"),
            "Insight": IconButton("ph.chart-bar", "Insight: inspect, replay, race and tune"),
            "Chat Settings": IconButton("ph.sliders-horizontal", "Chat settings"),
        }
        for name, toggle in self._toggles.items():
            action = self.menus.actions[name]
            keys = action.shortcut().toString(action.shortcut().SequenceFormat.NativeText)
            toggle.setToolTip(f"{toggle.accessibleName()} ({keys})")
            toggle.clicked.connect(action.trigger)
            toggle.setCheckable(name != "Chats")
            action.toggled.connect(toggle.setChecked)
        chats, *others = self._toggles.values()
        self._pages = QStackedWidget()
        self._pages.addWidget(self.chat)
        middle = QWidget()
        top = frame("bar")
        top.setLayout(row(chats, self.models, STRETCH, *others, spacing=4, margins=(8, 6, 8, 6)))
        middle.setLayout(column(top, self._pages, spacing=0))
        self._splitter = QSplitter(handleWidth=1, childrenCollapsible=False)
        for panel in (self.sidebar, middle, self.side):
            self._splitter.addWidget(panel)
        self._splitter.setStretchFactor(1, 1)
        self.setCentralWidget(self._splitter)
        self.setStatusBar(self.status)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)

    def _connect(self) -> None:
        transcript = self.chat.transcript
        self.sidebar.opened.connect(self.open_chat)
        self.sidebar.export_requested.connect(self.files.export_chats)
        self.sidebar.models.clicked.connect(self.models.manage)
        self.sidebar.server.clicked.connect(self.toggle_server)
        self.chat.welcome.offer.browse.connect(self.models.manage)
        self.chat.ticked.connect(self.side.refresh)
        transcript.hovered.connect(self.side.hover)
        transcript.selected.connect(self.side.select)
        transcript.inspected.connect(self.side.inspect)
        transcript.left.connect(lambda: None if self.side.page == "insight" else transcript.clear_selections())
        self.side.round_selected.connect(transcript.select_round)
        self.side.changed.connect(self._arrange)
        self.serving.status_changed.connect(self.status.server.setText)
        self.serving.failed.connect(lambda text: self.session.alerts.replace(Alert("server", text)))
        self._splitter.splitterMoved.connect(self._dragged)
        for hook in (self.session.conversation.opened, self.session.chats.changed):
            hook.connect(self._show_title)
        theme().changed.connect(self._remember)

    @property
    def shows_server(self) -> bool:
        return self._pages.currentWidget() is self.serving

    def open_chat(self, chat_id: int | None, message_id: int | None = None) -> None:
        if message_id is not None or (chat_id or 0) != self.session.conversation.chat.id:
            self.session.conversation.open(chat_id, message_id)
        self.write()
        if message_id is not None:
            self.chat.transcript.reveal_words(message_id, self.session.chats.query)

    def write(self) -> None:
        self._pages.setCurrentWidget(self.chat)
        self._pages.removeWidget(self.serving)
        self.side.setVisible(bool(self.side.page))
        self.chat.composer.setFocus()

    def toggle_server(self) -> None:
        if self.shows_server:
            self.write()
        else:  # It is in the stack only while it shows, so that its least size does not bind the chat.
            self._pages.setCurrentIndex(self._pages.addWidget(self.serving))
            self.side.hide()  # The page has a panel of its own.

    def toggle_sidebar(self) -> None:
        self.sidebar.setVisible(self.sidebar.isHidden())
        self._arrange()

    def find_chats(self) -> None:
        self.sidebar.show()
        self.sidebar.search.setFocus()
        self.sidebar.search.selectAll()

    def rename_chat(self) -> None:
        self.sidebar.show()
        self.sidebar.rename(self.session.conversation.chat.id)

    def set_looks(self, looks: Looks) -> None:
        self.chat.transcript.set_looks(looks)
        self.menus.update()
        self._remember()

    def closeEvent(self, event: QCloseEvent) -> None:
        self._remember()
        self.closed.set()

    async def shut_down(self) -> bool:
        """As `Session.close`."""
        self.chat.composer.stop_timers()
        self.session.save()
        self.side.stop_jobs()
        self.session.loader.close()
        await self.serving.shutdown()
        ended = await self.session.close()
        self.library.close()
        return ended

    def _show_title(self) -> None:
        chat_id = self.session.conversation.chat.id
        # Qt takes [*] for the place of a "modified" sign.
        title = self.session.chats.title(chat_id).replace("[*]", "[*][*]")
        self.setWindowTitle(f"{title} – Draftlight" if chat_id else "Draftlight")

    def _dragged(self) -> None:
        self._widths |= {panel: panel.width() for panel in self._widths if panel.isVisible()}

    def _arrange(self) -> None:
        if self.shows_server and not self.side.isHidden():
            self.write()
        left, right = (0 if panel.isHidden() else width for panel, width in self._widths.items())
        self._splitter.setSizes([left, max(self.width() - left - right - 2, 1), right])
        self.menus.update()
        self._remember()

    def _remember(self) -> None:
        if self.isVisible():
            layout = {
                "geometry": bytes(self.saveGeometry().toHex().data()).decode(),
                "widths": list(self._widths.values()),
                "sidebar": not self.sidebar.isHidden(),
                "side": self.side.state(),
                "looks": asdict(self.chat.transcript.looks),
                "theme": theme().mode,
                "font_size": theme().font_size,
            }
            self.session.preferences.update({f"window.{name}": value for name, value in layout.items()})

    def _restore(self) -> None:
        preferences = self.session.preferences
        self.resize(self.screen().availableSize().boundedTo(QSize(1240, 820)).shrunkBy(QMargins(10, 30, 10, 10)))
        self.restoreGeometry(QByteArray.fromHex(preferences.get("window.geometry", "").encode(errors="replace")))
        for panel, width in zip(self._widths, preferences.get("window.widths", list[Any]()), strict=False):
            if isinstance(width, int) and 0 < width < 10_000:
                self._widths[panel] = width
        self.sidebar.setVisible(preferences.get("window.sidebar", True))
        looks = preferences.get("window.looks", dict[str, Any]())
        self.set_looks(Looks(**{name: bool(looks.get(name, usual)) for name, usual in asdict(Looks()).items()}))
        self.side.restore(preferences.get("window.side", dict[str, Any]()))
        self.chat.composer.setFocus()
