"""The middle of the window: the transcript above, and all that goes with the composer below."""

from dataclasses import replace

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QAbstractSlider, QStackedWidget, QWidget

from draftlight_app.store import Scan
from draftlight_app.window.chat.activity import Banners, Loading
from draftlight_app.window.chat.composer import Composer
from draftlight_app.window.chat.downloading import Downloading, way_out
from draftlight_app.window.chat.queued import Queued
from draftlight_app.window.chat.scan_pages import ScanPages
from draftlight_app.window.chat.sliders import Sliders
from draftlight_app.window.chat.transcript.view import Transcript
from draftlight_app.window.chat.way_to_see import WayToSee
from draftlight_app.window.chat.welcome import Welcome
from draftlight_app.window.kit.given import brings_files, files_in
from draftlight_app.window.kit.widgets import centred, column
from draftlight_app.window.models import Library
from draftlight_app.window.reading.markdown.formula import warm_up
from draftlight_app.window.state.alerts import Alert
from draftlight_app.window.state.attaching import Box
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.session import Session
from draftlight_app.window.state.sight import CANNOT_SEE

_FIGURES_MILLISECONDS = 400


class ChatPage(QWidget):
    ticked = Signal()
    """The open chat's reply has grown. It comes a few times a second at most."""

    def __init__(self, session: Session, library: Library) -> None:
        super().__init__()
        self._session, self._library, self._conversation = session, library, session.conversation
        self.transcript, self.welcome = Transcript(session), Welcome(session, library)
        self.banners = Banners(session.alerts, self._below)
        self.loading = Loading(session.loader)
        self.composer, self.sliders = Composer(session), Sliders(session, self)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self.transcript)
        self.downloading = Downloading(library)
        self.queued = Queued(session.conversation)
        notes = (self.banners, self.downloading, self.loading, self.queued)
        below = column(*notes, self.composer, self.sliders, margins=(0, 8, 0, 7))
        layout = column(self._pages, centred(below), spacing=0)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.setAcceptDrops(True)

        self._tick = QTimer(self, singleShot=True, interval=_FIGURES_MILLISECONDS)
        for slot in (self.sliders.refresh, self.composer.show_context, self.ticked):
            self._tick.timeout.connect(slot)
        session.replies.grew.connect(self._grew)
        session.loader.changed.connect(lambda: warm_up() if session.loader.info and not session.replies.live else None)
        self._conversation.changed.connect(self._show_page)
        self._conversation.edit_restored.connect(self.transcript.edit)
        self.queued.taken.connect(self.composer.setFocus)
        self.welcome.asked.connect(self._suggest)
        self.transcript.edited.connect(self.composer.setFocus)
        self.welcome.offer.chosen.connect(lambda *_: self.composer.setFocus())
        self.transcript.typed.connect(self._type)
        self.transcript.pasted.connect(self._paste)
        session.context.pages_wanted.connect(self._ask_for_pages)
        self.composer.input.recalled.connect(self._recall)
        self.composer.input.paged.connect(self._page)

    def edit_message(self) -> None:
        """The one that has the keyboard, or else the last question."""
        questions = (message for message in reversed(self._conversation.messages) if message.role == "user")
        if (message := self.transcript.focused() or next(questions, None)) is not None:
            self.transcript.edit(message)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(brings_files(event.mimeData()))

    def dropEvent(self, event: QDropEvent) -> None:
        self.composer.attach(files_in(event.mimeData()))

    def _below(self, alert: Alert) -> QWidget | None:
        if alert.topic == CANNOT_SEE:
            return WayToSee(self._library, self._session.loader, self._focus)
        return way_out(self._library, self._session.loader, self._focus, alert)

    def _ask_for_pages(self, scan: Scan, box: Box) -> None:
        dialog = ScanPages(scan, box, self)
        dialog.accepted.connect(lambda: self._session.context.add_pages(scan, dialog.numbers, box))
        dialog.open()

    def _paste(self) -> None:
        self.composer.setFocus()
        self.composer.input.paste()

    def _grew(self, live: LiveReply) -> None:
        if live is self._conversation.live and not self._tick.isActive():
            self._tick.start()

    def _focus(self) -> None:
        self.composer.setFocus()

    def _show_page(self) -> None:
        self._pages.setCurrentWidget(self.transcript if self._conversation.messages else self.welcome)

    def _recall(self) -> None:
        if queue := self._conversation.queue:
            self._conversation.edit_queued(queue[-1])
        else:
            self.edit_message()

    def _suggest(self, question: str) -> None:
        unsent = self._conversation.unsent
        self._conversation.set_unsent(replace(unsent, text=f"{unsent.text}\n\n{question}".lstrip()))
        self.composer.setFocus()

    def _type(self, text: str) -> None:
        self.composer.setFocus()
        self.composer.input.insertPlainText(text)

    def _page(self, direction: int) -> None:
        steps = QAbstractSlider.SliderAction
        step = steps.SliderPageStepAdd if direction > 0 else steps.SliderPageStepSub
        self.transcript.verticalScrollBar().triggerAction(step)
