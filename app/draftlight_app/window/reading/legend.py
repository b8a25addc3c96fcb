"""How each mark looks. Every mark has a line of its own kind, so none depends on colour."""

from collections.abc import Collection

from PySide6.QtGui import QColor, QPainter, QPaintEvent, QTextCharFormat, QTextCursor, QTextDocument
from PySide6.QtWidgets import QWidget

from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import row, tip
from draftlight_app.window.state.marks import MEANINGS, Mark

_Line = QTextCharFormat.UnderlineStyle


def mark_format(mark: Mark) -> QTextCharFormat:
    """To be merged over the text's own format. Tokens of the reply keep their ink, so highlighted code stays so."""
    colours, style = theme().colours, QTextCharFormat()
    if mark is Mark.ACCEPTED:
        line = QColor(colours.accepted)
        line.setAlphaF(0.55)
        style.setBackground(QColor(colours.accepted_fill))
        style.setUnderlineStyle(_Line.SingleUnderline)
        style.setUnderlineColor(line)
    elif mark is Mark.TOLERATED:
        style.setBackground(QColor(colours.tolerated_fill))
        style.setUnderlineStyle(_Line.WaveUnderline)
        style.setUnderlineColor(QColor(colours.tolerated))
    elif mark is Mark.REJECTED:
        style.setForeground(QColor(colours.rejected))
        style.setBackground(QColor(colours.rejected_fill))
        style.setFontStrikeOut(True)
    elif mark is Mark.DISCARDED:
        style.setForeground(QColor(colours.discarded))
        style.setFontStrikeOut(True)
        style.setFontItalic(True)
    elif mark is Mark.PENDING:
        style.setForeground(QColor(colours.pending))
        style.setUnderlineStyle(_Line.DotLine)
        style.setFontItalic(True)
    return style


class _Sample(QWidget):
    """The name of a mark, written in that mark."""

    def __init__(self, mark: Mark) -> None:
        super().__init__()
        self._mark = mark
        self._text = QTextDocument(self)
        self._text.setDocumentMargin(1)
        self.setAccessibleName(f"{mark}: {MEANINGS[mark]}")
        self.setToolTip(tip(MEANINGS[mark]))
        self._write()
        theme().changed.connect(self._write)

    def _write(self) -> None:
        style = QTextCharFormat()
        style.setFontPointSize(theme().font_size - 1)
        style.setForeground(QColor(theme().colours.text))
        style.merge(mark_format(self._mark))
        self._text.clear()
        QTextCursor(self._text).insertText(self._mark.value, style)
        self.setFixedSize(self._text.size().toSize())
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._text.drawContents(painter)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Legend")
        self._samples = {mark: _Sample(mark) for mark in Mark}
        self.setLayout(row(*self._samples.values(), spacing=7))

    def show_marks(self, marks: Collection[Mark]) -> None:
        for mark, sample in self._samples.items():
            sample.setVisible(mark in marks)
