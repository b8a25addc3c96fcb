"""How each mark looks. Every mark has a line of its own kind, so none depends on colour."""

from collections.abc import Collection

from PySide6.QtGui import QColor, QPainter, QPaintEvent, QTextCharFormat, QTextCursor, QTextDocument
from PySide6.QtWidgets import QWidget

from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import row, tip
from draftlight_app.window.state.marks import MEANINGS, Look, Mark

_Line = QTextCharFormat.UnderlineStyle
_LOOKUP = "A dashed line: the guess was looked up in earlier text, and did not come from the draft model."


def _tint(name: str, alpha: float) -> QColor:
    colour = QColor(getattr(theme().colours, name))
    colour.setAlphaF(alpha)
    return colour


def mark_format(mark: Mark, lookup: bool = False, *, light: bool = False) -> QTextCharFormat:
    """To be merged over the text's own format. Tokens of the reply keep their ink, so highlighted code stays so.

    `light` is for prose that is read at length: lines alone, with no tint behind the two common marks.
    """
    colours, style = theme().colours, QTextCharFormat()
    if mark is Mark.ACCEPTED:
        style.setBackground(_tint("lookup_fill" if lookup else "accepted_fill", 0.7))
        style.setUnderlineStyle(_Line.SingleUnderline)
        style.setUnderlineColor(_tint("accepted", 0.6 if light else 0.3))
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
    if lookup and mark is not Mark.TOLERATED:
        style.setUnderlineStyle(_Line.DashUnderline)
        style.setUnderlineColor(_tint("lookup", 0.8))
    if light and mark is not Mark.TOLERATED:
        style.clearBackground()
    return style


class _Sample(QWidget):
    """The name of a mark, written in that mark."""

    def __init__(self, name: str, look: Look, meaning: str) -> None:
        super().__init__()
        self._name, self._look, self._light = name, look, False
        self._text = QTextDocument(self)
        self._text.setDocumentMargin(1)
        self.setAccessibleName(f"{name}: {meaning}")
        self.setToolTip(tip(meaning))
        self._write()
        theme().changed.connect(self._write)

    def set_light(self, light: bool) -> None:
        if light != self._light:
            self._light = light
            self._write()

    def _write(self) -> None:
        style = QTextCharFormat()
        style.setFontPointSize(theme().caption_size)
        style.setForeground(QColor(theme().colours.text))
        style.merge(mark_format(*self._look, light=self._light))
        self._text.clear()
        QTextCursor(self._text).insertText(self._name, style)
        self.setFixedSize(self._text.size().toSize())
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._text.drawContents(painter)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Legend")
        self._samples = {mark: _Sample(mark.value, Look(mark), MEANINGS[mark]) for mark in Mark}
        self._lookup = _Sample("from lookup", Look(Mark.ACCEPTED, lookup=True), _LOOKUP)
        accepted, *others = self._samples.values()
        self.setLayout(row(accepted, self._lookup, *others, spacing=7))

    def show_marks(self, marks: Collection[Mark], light: bool = False) -> None:
        for sample in (self._lookup, *self._samples.values()):
            sample.set_light(light)
        self._lookup.setVisible(Mark.ACCEPTED in marks)
        for mark, sample in self._samples.items():
            sample.setVisible(mark in marks)
