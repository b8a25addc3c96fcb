"""Writes parsed Markdown into a document, touching only what differs from the version before."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QUrl
from PySide6.QtGui import QTextBlockFormat, QTextCharFormat, QTextCursor, QTextDocument, QTextImageFormat, QTextTable
from PySide6.QtWidgets import QTextEdit

from draftlight_app.window.reading.markdown.items import Item, Line, Run, Table
from draftlight_app.window.reading.markdown.picture import draw_formula
from draftlight_app.window.reading.markdown.styles import Styles
from draftlight_app.window.reading.trace_text import COPY_AS, Piece, units
from draftlight_app.window.state.marks import Mark, MarkedText


class Written(NamedTuple):
    item: Item
    before: int
    """The end of the document before the item was written."""
    start: int
    """A position in its first block."""
    table: QTextTable | None = None


class Writer:
    def __init__(self, view: QTextEdit, pieces: list[Piece], source: MarkedText, styles: Styles, marked: bool) -> None:
        self.written: list[Written] = []
        self.decorated = False
        """Some line needs a panel, a bar or a rule painted behind it."""
        self._view, self._pieces, self._source, self._styles, self._marked = view, pieces, source, styles, marked
        self._closed = 0

    def write(self, cursor: QTextCursor, closed: Sequence[Item], open_: Sequence[Item]) -> None:
        items, number = [*closed, *open_], self._closed
        same = 0
        for item, old in zip(items, self.written[number:], strict=False):
            if item is not old.item and item != old.item:
                break
            same += 1
        number += same
        if number < len(self.written):
            if same < len(items) and self._grow_table(cursor, number, items[same]):
                number, same = number + 1, same + 1
            if number < len(self.written):
                self._cut(cursor, number)
        for item in items[same:]:
            cursor.movePosition(QTextCursor.MoveOperation.End)
            self.written.append(self._table(cursor, item) if isinstance(item, Table) else self._line(cursor, item))
        self._closed += len(closed)

    def _cut(self, cursor: QTextCursor, number: int) -> None:
        position = self.written[number].before
        cursor.setPosition(position)
        style, letters = cursor.blockFormat(), cursor.blockCharFormat()
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        del self.written[number:]
        self._drop_pieces(position)
        # If the last block that is left is empty, Qt gives it the formats of one that was removed.
        cursor.setBlockFormat(QTextBlockFormat() if self._at_empty_block() else style)
        cursor.setBlockCharFormat(letters)

    def _drop_pieces(self, position: int) -> None:
        del self._pieces[bisect_left(self._pieces, position, key=lambda piece: piece.start) :]

    def _at_empty_block(self) -> bool:
        """A new document has one, and so has the end of a table."""
        return not self.written or self.written[-1].table is not None

    def _line(self, cursor: QTextCursor, line: Line) -> Written:
        before, style = cursor.position(), self._styles.block(line, first=not self.written)
        if self._at_empty_block():
            cursor.setBlockFormat(style)
            cursor.setBlockCharFormat(self._styles.char(line.kind))
        else:
            cursor.insertBlock(style, self._styles.char(line.kind))
        start = cursor.position()
        self.decorated |= line.decorated
        if line.kind == "code_head":
            name = QTextCharFormat(self._styles.char(line.kind))
            name.setProperty(COPY_AS, "")
            cursor.insertText(line.marker or "text", name)
        elif line.marker:
            cursor.insertText(f"{line.marker}\t", self._styles.char("text"))
        self._runs(cursor, line.kind, line.runs)
        return Written(line, before, start)

    def _table(self, cursor: QTextCursor, item: Table) -> Written:
        before = cursor.position()
        if not item.has_head:
            cursor.setBlockFormat(self._styles.seam())
        table = cursor.insertTable(len(item.rows), len(item.aligns), self._styles.table(item))
        self._rows(cursor, table, item, 0)
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.setBlockFormat(QTextBlockFormat())
        return Written(item, before, before, table)

    def _grow_table(self, cursor: QTextCursor, number: int, new: Item) -> bool:
        """Keep the rows that are the same."""
        old, table = self.written[number].item, self.written[number].table
        if table is None or not isinstance(new, Table) or not isinstance(old, Table):
            return False
        pairs = enumerate(zip(old.rows, new.rows, strict=False))
        same = next((row for row, (was, now) in pairs if was != now), min(len(old.rows), len(new.rows)))
        if not same or old._replace(rows=()) != new._replace(rows=()):
            return False
        if number + 1 < len(self.written):
            self._cut(cursor, number + 1)
        if same < len(old.rows):
            self._drop_pieces(table.cellAt(same, 0).firstPosition())
            table.removeRows(same, len(old.rows) - same)
        table.appendRows(len(new.rows) - same)
        self._rows(cursor, table, new, same)
        self.written[number] = self.written[number]._replace(item=new)
        return True

    def _rows(self, cursor: QTextCursor, table: QTextTable, item: Table, first: int) -> None:
        for row, cells in enumerate(item.rows[first:], first):
            head = item.has_head and row == 0
            for column, runs in enumerate(cells):
                cell = table.cellAt(row, column)
                cell.setFormat(self._styles.cell(head))
                cursor.setPosition(cell.firstPosition())
                cursor.setBlockFormat(self._styles.cell_block(item.aligns[column], first=column == 0))
                self._runs(cursor, "th" if head else "text", runs)

    def _runs(self, cursor: QTextCursor, kind: str, runs: Sequence[Run]) -> None:
        at = cursor.position()
        for run in runs:
            tokens = list(self._source.cut(run.start, max(run.end, run.start + 1)))
            if run.formula:
                self._formula(cursor, run, [(end - start, self._shown(mark)) for start, end, _, mark in tokens])
                parts = [("\ufffc", *tokens[0][2:])]
            elif run.end - run.start == len(run.text):
                parts = [(run.text[start - run.start : end - run.start], *rest) for start, end, *rest in tokens]  # type: ignore[misc]
            else:  # An entity or an escape, which is shown as other characters than it is written in.
                parts = [(run.text, *tokens[-1][2:])]
            for mark, group in groupby(parts if not run.formula else (), key=lambda part: self._shown(part[2])):
                style = self._styles.char(kind, run.styles, mark)
                text = "".join(part[0] for part in group)
                cursor.insertText(text, self._styles.link(style, run.link) if run.link else style)
            for text, place, _ in parts:
                end = at + units(text)
                if place is not None and text:
                    self._pieces.append(Piece(at, end, place))
                at = end

    def _shown(self, mark: Mark) -> Mark:
        return mark if self._marked else Mark.TARGET

    def _formula(self, cursor: QTextCursor, run: Run, marks: list[tuple[int, Mark]]) -> None:
        assert run.formula is not None
        ratio = self._view.devicePixelRatioF()
        image = draw_formula(run.formula, marks, self._view.font(), ratio, self._view.viewport().width() - 40)
        name = f"formula:{run.start}"
        self._view.document().addResource(QTextDocument.ResourceType.ImageResource, QUrl(name), image)
        style = QTextImageFormat()
        style.setName(name)
        style.setWidth(image.width() / ratio)
        style.setHeight(image.height() / ratio)
        style.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
        style.setProperty(COPY_AS, run.text)
        cursor.insertImage(style)
