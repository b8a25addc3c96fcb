"""Edits a question with its files and pictures, or a reply, in the place of its row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QBoxLayout, QFrame, QWidget
from shiboken6 import isValid

from draftlight_app.store import AttachedPicture, Attachment, Unsent
from draftlight_app.window.chat.attached import AttachButton, FileChips
from draftlight_app.window.chat.thumbnails import Thumbnails
from draftlight_app.window.kit.text_input import TextInput
from draftlight_app.window.kit.widgets import STRETCH, ElidedLabel, button, column, row
from draftlight_app.window.state.attaching import Box, Given

if TYPE_CHECKING:
    from draftlight_app.window.chat.transcript.row import MessageRow


def _editor_of(owner: QWidget) -> "Editor | None":
    return next((editor for editor in owner.findChildren(Editor) if not editor.isHidden()), None)


def is_editing(owner: QWidget) -> bool:
    return _editor_of(owner) is not None


def open_editor(owner: "MessageRow", shown: QWidget) -> None:
    """The editor stands in for `shown`, a widget of the row, until it closes.

    One that only comes back with its row, and what was typed in it, leaves the keyboard where it is.
    """
    if (editor := _editor_of(owner)) is not None:
        editor.input.setFocus()
        return
    layout = next(box for box in owner.findChildren(QBoxLayout) if box.indexOf(shown) >= 0)
    editor = Editor(owner, shown)
    layout.insertWidget(layout.indexOf(shown), editor)
    editor.show()
    if owner.isVisible() or owner.message.id not in owner.session.conversation.edits:
        editor.input.setFocus()
    shown.hide()
    owner.resized.emit()


class Editor(QFrame):
    def __init__(self, owner: "MessageRow", shown: QWidget) -> None:
        super().__init__()
        self._owner, self._shown = owner, shown
        self._conversation, message = owner.session.conversation, owner.message
        reply = message.role == "assistant"
        typed = self._conversation.edits.get(message.id, message.as_typed)
        self.setProperty("role", "composer")
        self.input = TextInput("Edit the reply" if reply else "Edit your message", most_lines=12)
        self.input.setPlainText(typed.text)
        self.input.moveCursor(QTextCursor.MoveOperation.End)
        self.input.resized.connect(owner.resized)
        self.input.textChanged.connect(self._keep)
        self.files = FileChips(editable=True)
        self.files.changed.connect(self._set_files)
        self.pictures = Thumbnails(editable=True)
        self.pictures.changed.connect(self._set_pictures)
        cancel, done = button("Cancel"), button("Save" if reply else "Send", "primary")
        for signal in (self.input.submitted, done.clicked):
            signal.connect(self._submit)
        for signal in (self.input.escaped, cancel.clicked):
            signal.connect(self._cancel)
        hint = f"The old version is kept, with its {'rounds' if reply else 'replies'}."
        tools = row(ElidedLabel(hint, "muted"), STRETCH, cancel, done)
        if not reply:
            clip = AttachButton()
            for signal in (clip.chosen, self.input.files_given):
                signal.connect(self.attach)
            tools.insertWidget(0, clip)
        self.setLayout(column(self.pictures, self.files, self.input, tools, margins=(12, 8, 8, 8)))
        self.pictures.show_pictures(typed.pictures)
        self.files.show_files(typed.attachments)

    @property
    def _typed(self) -> Unsent:
        return Unsent(self.input.text(), self.files.files, self.pictures.pictures)

    def attach(self, given: Sequence[Given]) -> None:
        self._owner.session.context.attach(given, Box(self._conversation.chat.id, self._held, self._put))

    def _held(self) -> Unsent | None:
        """The edit may have ended while a file was read."""
        return self._typed if isValid(self) and not self.isHidden() else None

    def _put(self, typed: Unsent) -> None:
        self.files.show_files(typed.attachments)
        self.pictures.show_pictures(typed.pictures)
        self._keep()

    def _set_files(self, files: tuple[Attachment, ...]) -> None:
        self._put(replace(self._typed, attachments=files))

    def _set_pictures(self, pictures: tuple[AttachedPicture, ...]) -> None:
        self.input.setFocus()  # The button that has the keyboard is about to go.
        self._put(replace(self._typed, pictures=pictures))

    def _keep(self) -> None:
        if not self.isHidden():
            self._conversation.set_edit(self._owner.message, self._typed)

    def _cancel(self) -> None:
        self._close()
        self._conversation.cancel_edit(self._owner.message)

    def _submit(self) -> None:
        self._owner.session.context.when_read(self._send)

    def _send(self) -> None:
        if (typed := self._held()) is None:
            return
        conversation, message = self._conversation, self._owner.message
        done = conversation.edit(message, typed.text, typed.attachments, typed.pictures)
        if done and message in conversation.messages:
            self._close()  # Nothing changed. Otherwise the row goes, and the editor with it.

    def _close(self) -> None:
        self._shown.show()
        self._owner.body.setFocus()
        self.hide()
        self.deleteLater()
        self._owner.resized.emit()
