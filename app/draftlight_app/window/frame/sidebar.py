"""The list of chats, with search."""

from functools import partial

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPoint, QRect, QSignalBlocker, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QFont, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import (
    QFrame,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from draftlight_app.window.frame.search import MatchBar, SearchField
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import IconButton, button, column, icon, label, row, tip
from draftlight_app.window.state.chat_list import Entry
from draftlight_app.window.state.session import Session

_Index = QModelIndex | QPersistentModelIndex
_MORE_WIDTH = 30


class _Painter(QStyledItemDelegate):
    def __init__(self, view: "_List") -> None:
        super().__init__(view)
        self._view = view

    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        entry, line = self._view.entry(index.row()), self._view.fontMetrics().height()
        return QSize(100, line + 14 + (line if entry and entry.snippet else 0))

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        view, colours = self._view, theme().colours
        area, entry = option.rect.adjusted(0, 1, 0, -1), view.entry(index.row())
        line = QRect(area.left() + 10, area.top() + 6, area.width() - 18, view.fontMetrics().height())
        small = QFont(view.font())
        small.setPointSize(theme().font_size - 1)

        def write(text: str, place: QRect, font: QFont, colour: str) -> None:
            painter.setFont(font)
            painter.setPen(QColor(colour))
            painter.drawText(place, painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, place.width()))

        if entry is None:
            write(index.data(), line.translated(0, 5), small, colours.muted)
            return
        hovered, is_open = bool(option.state & QStyle.StateFlag.State_MouseOver), entry.chat_id == view.open_id
        focused = view.hasFocus() and index == view.currentIndex()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QColor(colours.accent) if focused else Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.raised) if hovered or is_open else Qt.BrushStyle.NoBrush)
        painter.drawRoundedRect(area.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 7, 7)
        sign = "ph.dots-three-bold" if hovered else "ph.chat-dots" if entry.replying else ""
        if sign:
            icon(sign).paint(painter, QRect(area.right() - 24, line.center().y() - 8, 18, 18))
        write(entry.title, line.adjusted(0, 0, -20 if sign else 0, 0), view.font(), colours.text)
        write(entry.snippet, line.translated(0, line.height()), small, colours.muted)


class _List(QListWidget):
    opened = Signal(object)
    deleted = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry | None] = []
        """By row; None for a heading."""
        self.open_id = 0
        self.setProperty("role", "bare")
        self.setAccessibleName("Chats")
        self.setItemDelegate(_Painter(self))
        self.setMouseTracking(True)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setEditTriggers(QListWidget.EditTrigger.DoubleClicked)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)

    def entry(self, number: int) -> Entry | None:
        return self.entries[number] if 0 <= number < len(self.entries) else None

    def row_of(self, chat_id: int) -> int:
        return next((n for n, entry in enumerate(self.entries) if entry and entry.chat_id == chat_id), -1)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        point = event.position().toPoint()
        entry = self.entry(self.indexAt(point).row())
        if entry and event.button() == Qt.MouseButton.LeftButton and self.state() != self.State.EditingState:
            if point.x() > self.viewport().width() - _MORE_WIDTH:
                self.customContextMenuRequested.emit(point)
            else:
                self.opened.emit(entry)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        entry = self.entry(self.currentRow()) if self.state() != self.State.EditingState else None
        if entry and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.opened.emit(entry)
        elif entry and event.key() == Qt.Key.Key_Delete:
            self.deleted.emit(entry.chat_id)
        else:
            super().keyPressEvent(event)


class Sidebar(QFrame):
    opened = Signal(object, object)
    """A chat's id or None for a new one, and the id of a message that was found in it."""
    export_requested = Signal(int)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._chats, self._conversation = session.chats, session.conversation
        self._shown: list[Entry] = []
        self.setProperty("role", "sidebar")
        new = IconButton("ph.note-pencil", "New chat")
        new.clicked.connect(lambda: self.opened.emit(None, None))
        self.search, self.matches = SearchField(), MatchBar(session)
        self._typing = QTimer(self, singleShot=True, interval=150)
        self._typing.timeout.connect(self._find)
        self.search.textChanged.connect(lambda: self._typing.start())
        self.search.stepped.connect(self._step_match)
        self.list = _List()
        self.list.opened.connect(self._open)
        self.list.deleted.connect(self._chats.delete)
        self.list.itemChanged.connect(self._renamed, Qt.ConnectionType.QueuedConnection)
        self.list.itemDelegate().closeEditor.connect(self._show, Qt.ConnectionType.QueuedConnection)
        self.list.customContextMenuRequested.connect(self._show_menu)
        self.list.verticalScrollBar().valueChanged.connect(self._scrolled)
        self.empty = label(role="muted", wrap=True)
        self.empty.setContentsMargins(10, 8, 10, 0)
        self.models, self.server = button("Models", "flat"), button("Server", "flat")
        ends = row(self.models, self.server)
        top = row(self.search, new)
        self.setLayout(column(top, self.matches, self.empty, self.list, ends, spacing=2, margins=(8, 9, 8, 6)))
        self._chats.changed.connect(self._show)
        self._conversation.opened.connect(self._show)
        theme().changed.connect(self._restyle)
        self._restyle()

    def rename(self, chat_id: int) -> None:
        if (number := self.list.row_of(chat_id)) >= 0:
            self.list.setCurrentRow(number)
            self.list.editItem(self.list.item(number))

    def step(self, step: int) -> None:
        """Open the chat above or below the open one."""
        ids = [entry.chat_id for entry in self._shown]
        number = ids.index(self.list.open_id) + step if self.list.open_id in ids else 0
        if 0 <= number < len(ids):
            self._open(self._shown[number])
            self.list.scrollToItem(self.list.currentItem())

    def _restyle(self) -> None:
        self.models.setIcon(icon("ph.cube"))
        self.server.setIcon(icon("ph.broadcast"))
        self.setMinimumWidth(60 + 12 * theme().font_size)
        self.list.doItemsLayout()

    def _find(self) -> None:
        self._typing.stop()
        self._chats.search(self.search.text())

    def _step_match(self, step: int) -> None:
        if self._typing.isActive():
            self._find()
        self.matches.step(step)

    def _open(self, entry: Entry) -> None:
        self.opened.emit(entry.chat_id, entry.message_id)

    def _scrolled(self, value: int) -> None:
        if value > self.list.verticalScrollBar().maximum() - 100:
            self._chats.more()

    def _renamed(self, item: QListWidgetItem) -> None:
        if entry := self.list.entry(self.list.row(item)):
            self._chats.rename(entry.chat_id, item.text())

    def _show(self) -> None:
        if self.list.state() == QListWidget.State.EditingState:
            return
        if self._chats.entries != self._shown:
            self._shown = self._chats.entries
            self._fill()
        self.list.open_id = self._conversation.chat.id
        if (number := self.list.row_of(self.list.open_id)) >= 0 or not self.list.hasFocus():
            self.list.setAutoScroll(False)
            self.list.setCurrentRow(number)
            self.list.setAutoScroll(True)
        self.list.viewport().update()
        self.empty.setVisible(not self._shown)
        self.empty.setText("No chat holds these words." if self._chats.query else "Your chats will be listed here.")

    def _fill(self) -> None:
        bar, group = self.list.verticalScrollBar(), ""
        position = bar.value()
        with QSignalBlocker(self.list), QSignalBlocker(bar):
            self.list.clear()
            self.list.entries = []
            for entry in self._shown:
                if entry.group != group:
                    group = entry.group
                    self.list.entries.append(None)
                    QListWidgetItem(group, self.list).setFlags(Qt.ItemFlag.NoItemFlags)
                self.list.entries.append(entry)
                item = QListWidgetItem(entry.title, self.list)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                item.setToolTip(tip(f"{entry.title}\n{entry.snippet}".strip()))
            self.list.doItemsLayout()
            bar.setValue(position)

    def _show_menu(self, point: QPoint) -> None:
        if (entry := self.list.entry(self.list.indexAt(point).row())) is None:
            return
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for text, act in (
            ("&Rename", self.rename),
            ("Un&pin" if entry.pinned else "&Pin", self._chats.toggle_pin),
            ("D&uplicate", self._chats.duplicate),
            ("&Export…", self.export_requested.emit),
            ("&Delete", self._chats.delete),
        ):
            menu.addAction(text, partial(act, entry.chat_id))
        menu.popup(self.list.viewport().mapToGlobal(point))
