"""Qt's formats for parsed Markdown, in the theme of the moment."""

from PySide6.QtCore import Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontMetricsF,
    QTextBlockFormat,
    QTextCharFormat,
    QTextLength,
    QTextOption,
    QTextTableCellFormat,
    QTextTableFormat,
)

from draftlight_app.window.kit.theme import mono_font, theme
from draftlight_app.window.reading.legend import mark_format
from draftlight_app.window.reading.markdown.items import Indent, Line, Table
from draftlight_app.window.reading.trace_text import COPY_AS
from draftlight_app.window.state.marks import PLAIN, Look

CODE_PADDING = 12
_HEADINGS = {"h1": 1.45, "h2": 1.25, "h3": 1.1, "h4": 1.0, "h5": 1.0, "h6": 1.0}
_ALIGNS = {"center": Qt.AlignmentFlag.AlignHCenter, "right": Qt.AlignmentFlag.AlignRight}
_Height = QTextBlockFormat.LineHeightTypes


class Styles:
    def __init__(self, font: QFont, *, quiet: bool = False) -> None:
        self.colours = theme().colours
        self.em = QFontMetricsF(font).height() * 0.75
        self._font, self._quiet = font, quiet
        self._chars: dict[tuple[str, tuple[str, ...], Look], QTextCharFormat] = {}

    def left(self, indent: Indent) -> float:
        return self.em * (1.9 * min(indent.lists, 8) + 1.1 * min(indent.quotes, 8))

    def block(self, line: Line, first: bool) -> QTextBlockFormat:
        style, left = QTextBlockFormat(), self.left(line.indent)
        style.setLineHeight(self.em * 0.25, _Height.LineDistanceHeight.value)
        gap = 0.0 if line.follows != "paragraph" else 0.3 if line.marker else 0.7
        if line.follows == "word":
            style.setProperty(COPY_AS, "")
        if line.kind.startswith("code"):
            left += CODE_PADDING
            style.setRightMargin(CODE_PADDING)
            style.setLineHeight(1, _Height.LineDistanceHeight.value)
            gap = 0.7 if line.kind == "code_head" else 0
            if line.kind != "code":
                # Qt sets the text of a fixed line on four fifths of its height, which leaves the padding above.
                style.setLineHeight(self.em * (1.8 if line.kind == "code_head" else 0.8), _Height.FixedHeight.value)
                style.setBottomMargin(self.em * 0.35)
                style.setProperty(COPY_AS, "")
        elif line.kind == "display":
            style.setAlignment(Qt.AlignmentFlag.AlignHCenter)
            gap = 0.5
        elif line.marker:
            style.setTextIndent(-1.6 * self.em)
            style.setTabPositions([QTextOption.Tab(1.6 * self.em, QTextOption.TabType.LeftTab)])
        elif line.kind in _HEADINGS:
            gap *= 1.5
        style.setLeftMargin(left)
        style.setTopMargin(0 if first else gap * self.em)
        return style

    def char(self, kind: str, styles: tuple[str, ...] = (), look: Look = PLAIN) -> QTextCharFormat:
        if (style := self._chars.get((kind, styles, look))) is None:
            style = self._chars[kind, styles, look] = self._char(kind, styles)
            style.merge(mark_format(look, light=kind != "code"))
        return style

    def _char(self, kind: str, styles: tuple[str, ...]) -> QTextCharFormat:
        style, size = QTextCharFormat(), self._font.pointSizeF()
        if kind == "guess":
            style.setFontPointSize(size * 0.72)
            style.setProperty(COPY_AS, "")
            return style
        if self._quiet or kind == "code_head":
            style.setForeground(QColor(self.colours.muted))
        if kind == "code" or "code" in styles:
            style.setFontFamilies(mono_font().families())
            style.setFontFixedPitch(True)
            style.setFontPointSize(size * 0.9)
        if kind == "code":
            if styles and styles[0]:
                style.setForeground(QColor(getattr(self.colours, styles[0])))
            return style
        if "code" in styles:
            style.setBackground(QColor(self.colours.surface))
        if kind in _HEADINGS or kind == "code_head":
            style.setFontPointSize(size * _HEADINGS.get(kind, 0.82))
        if kind in _HEADINGS or kind == "th" or "strong" in styles:
            style.setFontWeight(QFont.Weight.DemiBold)
        style.setFontItalic("em" in styles)
        style.setFontStrikeOut("s" in styles)
        return style

    def link(self, base: QTextCharFormat, address: str) -> QTextCharFormat:
        style = QTextCharFormat(base)
        style.setAnchor(True)
        style.setAnchorHref(address)
        style.setForeground(QColor(self.colours.accent))
        return style

    def table(self, table: Table) -> QTextTableFormat:
        style = QTextTableFormat()
        style.setBorder(0)
        style.setBorderCollapse(True)
        style.setCellSpacing(0)
        style.setCellPadding(self.em * 0.4)
        style.setLeftMargin(self.left(table.indent))
        style.setTopMargin(self.em * 0.6 if table.has_head else 0)
        style.setBottomMargin(0 if table.widths else self.em * 0.7)
        style.setColumnWidthConstraints([QTextLength(QTextLength.Type.PercentageLength, w) for w in table.widths])
        return style

    @staticmethod
    def seam() -> QTextBlockFormat:
        """For the empty block that Qt needs between two parts of a table."""
        style = QTextBlockFormat()
        style.setLineHeight(0.01, _Height.FixedHeight.value)
        style.setProperty(COPY_AS, "")
        return style

    def cell(self, head: bool) -> QTextTableCellFormat:
        style = QTextTableCellFormat()
        style.setLeftPadding(self.em * 0.7)
        style.setRightPadding(self.em * 0.7)
        style.setBottomBorder(1)
        style.setBottomBorderStyle(QTextTableFormat.BorderStyle.BorderStyle_Solid)
        style.setBottomBorderBrush(QColor(self.colours.border))
        if head:
            style.setBackground(QColor(self.colours.surface))
        return style

    @staticmethod
    def cell_block(align: str, first: bool) -> QTextBlockFormat:
        style = QTextBlockFormat()
        style.setAlignment(_ALIGNS.get(align, Qt.AlignmentFlag.AlignLeft))
        style.setProperty(COPY_AS, "\n" if first else "\t")
        return style
