"""A box that grows with what is typed. Enter sends, and Shift+Enter breaks the line."""

from math import ceil

from PySide6.QtCore import QEvent, QMetaMethod, QMimeData, Qt, Signal
from PySide6.QtGui import QInputMethodEvent, QKeyEvent
from PySide6.QtWidgets import QPlainTextEdit

from draftlight_app.window.kit.given import brings_files, files_in
from draftlight_app.window.kit.theme import reading_font, theme


class TextInput(QPlainTextEdit):
    submitted = Signal()
    escaped = Signal()
    resized = Signal()
    files_given = Signal(list)
    """As `files_in` gives them."""
    recalled = Signal()
    """Up was pressed with nothing typed."""
    paged = Signal(int)

    def __init__(self, name: str, most_lines: int) -> None:
        super().__init__()
        self._most_lines = most_lines
        self._composing = False
        self.setProperty("role", "bare")
        self.setAccessibleName(name)
        self.setTabChangesFocus(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)  # The text wraps.
        self.document().documentLayout().documentSizeChanged.connect(self._grow)
        self.verticalScrollBar().rangeChanged.connect(self._grow)  # Wrapping anew changes the size without a signal.
        theme().changed.connect(self._restyle)
        self._restyle()

    def text(self) -> str:
        """Unlike `toPlainText`, this keeps no-break spaces."""
        return self.document().toRawText().replace("\u2029", "\n").replace("\u2028", "\n")

    def setPlaceholderText(self, text: str) -> None:
        """Qt repaints when a placeholder comes or goes, but not when its words change."""
        super().setPlaceholderText(text)
        self.viewport().update()

    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        self._composing = bool(event.preeditString())
        super().inputMethodEvent(event)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.ShortcutOverride and self._takes_escape(event):
            event.accept()
            return True
        return super().event(event)

    def _takes_escape(self, event: QKeyEvent) -> bool:
        return event.key() == Qt.Key.Key_Escape and self.isSignalConnected(QMetaMethod.fromSignal(self.escaped))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, shift = event.key(), event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        if key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if shift:
                self.insertPlainText("\n")
                self.ensureCursorVisible()
            elif not self._composing:  # That Enter is the input method's.
                self.submitted.emit()
        elif self._takes_escape(event):
            self.escaped.emit()
        elif key == Qt.Key.Key_Up and self.document().isEmpty() and not self._composing:
            self.recalled.emit()
        elif key in (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown) and not self.verticalScrollBar().maximum():
            self.paged.emit(-1 if key == Qt.Key.Key_PageUp else 1)
        else:
            super().keyPressEvent(event)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return brings_files(source) or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if files := files_in(source):
            self.files_given.emit(files)
        else:
            super().insertFromMimeData(source)

    def _restyle(self) -> None:
        # Under the application's style sheet, `setFont` does not last.
        self.setStyleSheet(f"TextInput {{ font-size: {reading_font().pointSizeF()}pt; }}")
        self.ensurePolished()
        self._grow()

    def _grow(self) -> None:
        lines = min(max(int(self.document().size().height()), 1), self._most_lines)  # This layout counts in lines.
        height = lines * (self.fontMetrics().lineSpacing() + 1) + ceil(2 * self.document().documentMargin()) + 2
        if height != self.maximumHeight():
            self.setFixedHeight(height)
            self.resized.emit()
