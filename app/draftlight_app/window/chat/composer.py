"""Where the next message is written, with its files, its pictures and the context meter."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import QEvent, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QFrame, QProgressBar, QScrollArea, QWidget

from draftlight_app.store import AttachedPicture, Attachment
from draftlight_app.window.chat.ahead import AheadLabel
from draftlight_app.window.chat.attached import AttachButton, FileChips
from draftlight_app.window.chat.thinking import Thinking
from draftlight_app.window.chat.thumbnails import Thumbnails
from draftlight_app.window.chat.tool_servers.chooser import ServerChooser
from draftlight_app.window.kit.text_input import TextInput
from draftlight_app.window.kit.widgets import STRETCH, ElidedLabel, IconButton, column, row, set_role, tip
from draftlight_app.window.state.attaching import Given
from draftlight_app.window.state.background import spawn
from draftlight_app.window.state.session import Session

_QUIET_MILLISECONDS = 400


class _Tray(QScrollArea):
    """As tall as the chips need, up to a share of the window; so that large text leaves each in reach."""

    def __init__(self, chips: QWidget, least: int = 0) -> None:
        super().__init__(widgetResizable=True)
        self._chips, self._least = chips, least
        self.setWidget(chips)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.LayoutRequest):
            self.fit()
        return super().event(event)

    def fit(self) -> None:
        most = max(self.window().height() // 6, self._least)
        self.setFixedHeight(max(min(self._chips.heightForWidth(self.width()), most), 0))


class Composer(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._conversation = session, session.conversation
        self.setProperty("role", "composer")
        self.input = TextInput("Message", most_lines=8)
        self.input.textChanged.connect(self._typed)
        self.input.submitted.connect(self._submit)
        self.input.files_given.connect(self.attach)
        self.setFocusProxy(self.input)
        clip = AttachButton()
        clip.chosen.connect(self.attach)
        self.choose_files = clip.choose
        self.send = IconButton("ph.arrow-up-bold", "Send", "primary")
        self.send.clicked.connect(self._send_or_stop)
        self.reading = ElidedLabel("Reading files…", "muted")
        self.meter_text = ElidedLabel(role="muted")
        self._meter = QProgressBar(textVisible=False)
        self._meter.setFixedWidth(56)
        self._meter.setAccessibleName("Context in use")
        self.files = FileChips(editable=True)
        self.files.changed.connect(self._set_files)
        self.pictures = Thumbnails(editable=True)
        self.pictures.changed.connect(self._set_pictures)
        self._tray, self._picture_tray = _Tray(self.files), _Tray(self.pictures, least=100)
        self.thinking, self.servers = Thinking(session), ServerChooser(session)
        self.ahead = AheadLabel(session.read_ahead)
        meter = self.ahead, self.meter_text, self._meter
        tools = row(clip, self.thinking, self.servers, self.reading, STRETCH, *meter, self.send, spacing=8)
        self.setLayout(column(self._picture_tray, self._tray, self.input, tools, spacing=0, margins=(9, 7, 7, 6)))

        self._quiet = QTimer(self, singleShot=True, interval=_QUIET_MILLISECONDS)
        self._quiet.timeout.connect(self._save_and_count)
        self._conversation.unsent_changed.connect(self._show_unsent)
        self._conversation.changed.connect(self._show_button)
        for hook in (self._conversation.changed, self._conversation.settings_changed, session.drafting.changed):
            hook.connect(self._soon)
        session.tools.changed.connect(self._soon)
        session.context.changed.connect(self.show_context)
        self._show_button()
        self.show_context()

    def attach(self, given: Sequence[Given]) -> None:
        self._session.context.attach(given)
        self.input.setFocus()

    def stop_timers(self) -> None:
        self._quiet.blockSignals(True)

    def _soon(self) -> None:
        # Not started afresh at each key, or someone who types without a pause would never be saved.
        if not self._quiet.isActive():
            self._quiet.start()

    def _save_and_count(self) -> None:
        self._session.save()
        spawn(self._session.context.count())

    def _typed(self) -> None:
        self._conversation.set_unsent(replace(self._conversation.unsent, text=self.input.text()))

    def _submit(self) -> None:
        self._session.context.when_read(self._conversation.send)

    def _send_or_stop(self) -> None:
        if self._conversation.live is None:
            self._submit()
        else:
            self._conversation.stop()

    def _show_unsent(self) -> None:
        if (text := self._conversation.unsent.text) != self.input.text():
            with QSignalBlocker(self.input):
                self.input.setPlainText(text)
            self.input.moveCursor(QTextCursor.MoveOperation.End)
        self._show_button()
        self._show_files()
        self._soon()

    def _show_button(self) -> None:
        unsent, replying = self._conversation.unsent, self._conversation.live is not None
        self.send.set_icon(*(("ph.stop-fill", "Stop") if replying else ("ph.arrow-up-bold", "Send")))
        enter = "queues it until the reply has ended" if replying else "sends it, Shift+Enter breaks the line"
        self.input.setPlaceholderText(f"Write a message. Enter {enter}.")
        self.send.setEnabled(replying or not unsent.is_blank)

    def _show_files(self) -> None:
        unsent = self._conversation.unsent
        self.files.show_files(unsent.attachments, self._session.context.files)
        self.pictures.show_pictures(unsent.pictures)
        for tray, held in ((self._tray, unsent.attachments), (self._picture_tray, unsent.pictures)):
            tray.setVisible(bool(held))
            tray.fit()

    def _set_pictures(self, pictures: tuple[AttachedPicture, ...]) -> None:
        self.input.setFocus()  # The button that has the keyboard is about to go.
        self._conversation.set_unsent(replace(self._conversation.unsent, pictures=pictures))

    def _set_files(self, files: tuple[Attachment, ...]) -> None:
        self._conversation.set_unsent(replace(self._conversation.unsent, attachments=files))

    def show_context(self) -> None:
        context, info = self._session.context, self._session.loader.info
        self.reading.setVisible(context.reading > 0)
        self._show_files()
        for widget in (self.meter_text, self._meter):
            widget.setVisible(info is not None)
        if info is None:
            return
        used = context.history + context.message
        warning = "Too long: " if context.typed + context.pictured >= info.context else "Old turns will be left out: "
        self.meter_text.setText(f"{warning if used >= info.context else ''}{used:,} of {info.context:,} tokens")
        self._meter.setMaximum(info.context)
        self._meter.setValue(min(used, info.context))
        set_role(self._meter, "full" if used >= info.context else "")
        pictures = f", of which pictures take {context.pictured:,}" * bool(context.pictured)
        meaning = (
            f"The context is all that the model can read at once. The chat takes {context.history:,} tokens of it, and "
            f"your message {context.message:,}{pictures}. When a reply needs the room, the oldest turns are left out."
        )
        for widget in (self.meter_text, self._meter):
            widget.setToolTip(tip(meaning))
