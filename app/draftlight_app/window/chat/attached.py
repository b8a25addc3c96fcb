"""A message's files: choosing them, and a chip for each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFileDialog, QFrame, QWidget

from draftlight_app.fitting import places
from draftlight_app.store import ATTACHMENT_LIMITS, PICTURE_LIMITS, Attachment, special_letters
from draftlight_app.window.chat.file_view import FileView
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.widgets import STRETCH, ElidedLabel, IconButton, button, column, frame, row, tip
from draftlight_app.window.state.context import FileState


class AttachButton(IconButton):
    chosen = Signal(list)

    def __init__(self) -> None:
        super().__init__("ph.paperclip", "Attach files")
        self.setToolTip(tip(f"Attach files or pictures, or drop or paste them. {PICTURE_LIMITS} {ATTACHMENT_LIMITS}"))
        self.clicked.connect(self.choose)

    def choose(self) -> None:
        dialog = QFileDialog(self, "Attach files")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setFileMode(QFileDialog.FileMode.ExistingFiles)
        dialog.filesSelected.connect(lambda names: self.chosen.emit([Path(name) for name in names]))
        dialog.open()


class FileChips(QWidget):
    changed = Signal(object)
    """The files, after the user removed one or changed what the model gets of it."""
    reused = Signal(object)
    """A file of a sent message, as the user wants it for the next."""

    def __init__(self, *, editable: bool) -> None:
        super().__init__()
        self._editable = editable
        self._shown: list[tuple[Attachment, FileState]] = []
        self._layout = (flow if editable else column)(margins=(0, 2, 0, 4))
        self.setLayout(self._layout)

    @property
    def files(self) -> tuple[Attachment, ...]:
        return tuple(file for file, _ in self._shown)

    def show_files(self, files: Sequence[Attachment], states: Mapping[Attachment, FileState] | None = None) -> None:
        shown = [(file, (states or {}).get(file, FileState())) for file in files]
        self.setVisible(bool(files))
        if shown == self._shown:
            return
        self._shown = shown
        for old in self.findChildren(QFrame, options=Qt.FindChildOption.FindDirectChildrenOnly):
            old.hide()
            old.deleteLater()
        for file, state in shown:
            chip = self._chip(file, state)
            self._layout.addWidget(chip)
            chip.show()

    def _chip(self, file: Attachment, state: FileState) -> QFrame:
        layout = row(ElidedLabel(file.name), ElidedLabel(_size(file, state), "muted"), STRETCH, margins=(8, 0, 0, 0))
        if file.encoding:
            encoding = button(file.encoding, "flat")
            encoding.setToolTip(tip("The file is not UTF-8, so this encoding is a guess. Click to check it."))
            encoding.clicked.connect(partial(self._view, file))
            layout.addWidget(encoding)
        view = IconButton("ph.eye", f"See {file.name} as the model gets it, or choose {file.unit}s")
        view.clicked.connect(partial(self._view, file))
        layout.addWidget(view)
        if self._editable:
            remove = IconButton("ph.x", f"Remove {file.name}")
            remove.clicked.connect(partial(self._replace, file, None))
            layout.addWidget(remove)
        sample = file.encoding and special_letters(file.text)
        loss = f"Read as “{sample}”" if sample else file.left_out and f"Left out: {file.left_out}"
        below = [row(ElidedLabel(loss, "warning"), margins=(8, 0, 8, 4))] if loss else []
        if state.note:
            note = ElidedLabel(state.note, "warning" if state.warns else "muted")
            below.append(row(note, *self._offers(file, state), STRETCH, margins=(8, 0, 8, 6)))
        chip = frame("chip")
        chip.setToolTip(tip("\n".join(filter(None, (file.name, loss, state.note)))))
        chip.setLayout(column(layout, *below, spacing=0))
        return chip

    def _offers(self, file: Attachment, state: FileState) -> list[QWidget]:
        if not self._editable:
            return []
        passages, pages = button("Use Passages", "pill"), button(f"Choose {file.unit.capitalize()}s…", "pill")
        passages.setToolTip(tip("The model then reads only the passages that match each question, anew for each."))
        passages.clicked.connect(partial(self._replace, file, replace(file, passages=True)))
        pages.clicked.connect(partial(self._view, file))
        return [passages, pages] if state.warns else [pages]

    def _view(self, file: Attachment) -> None:
        dialog = FileView(file, self._editable, self)
        dialog.accepted.connect(lambda: self._replace(file, dialog.file))
        dialog.open()

    def _replace(self, old: Attachment, new: Attachment | None) -> None:
        if self._editable:
            self.changed.emit(tuple(filter(None, (new if file == old else file for file in self.files))))
        else:
            self.reused.emit(new)


def _size(file: Attachment, state: FileState) -> str:
    size = f"{state.tokens:,} tokens" if state.tokens else ""
    pages = places(file, file.scope) if file.chosen else f"{len(file.pages):,} pages" * (len(file.pages) > 1)
    return " · ".join(filter(None, (pages, size))) or f"{len(file.text):,} characters"
