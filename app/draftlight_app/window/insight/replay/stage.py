"""One round, drawn as two rows: the drafter's guesses above the target's tokens."""

from typing import NamedTuple

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from draftlight import Round, Source, Verdict
from draftlight_app.window.insight.common.parts import mark_colours, paint_chip
from draftlight_app.window.insight.replay.playback import Phase
from draftlight_app.window.kit.theme import reading_font, theme
from draftlight_app.window.kit.widgets import tip
from draftlight_app.window.state.definitions import percent
from draftlight_app.window.state.marks import Mark
from draftlight_app.window.state.token_facts import KEPT, kept_count, visible

_SIGNS = {Verdict.ACCEPTED: "=", Verdict.TOLERATED: "≈", Verdict.REJECTED: "≠"}
_SMALL = 0.8
_Chip = tuple[str, Mark]


class Column(NamedTuple):
    guess: _Chip | None
    between: str
    """Before the check, how sure the drafter is; after it, how the guess compares with the target's token."""
    token: _Chip | None


def columns_of(round_: Round, phase: Phase) -> list[Column]:
    if phase is Phase.GUESS:
        return [
            Column(
                (visible(guess.text), Mark.PENDING),
                "lookup" if guess.source is Source.LOOKUP else percent(guess.confidence),
                None,
            )
            for guess in round_.guesses
        ]
    columns = []
    for index, guess in enumerate(round_.guesses):
        mark, token = Mark(guess.verdict), None
        if guess.verdict is not Verdict.DISCARDED:
            joins = phase is Phase.COMMIT and guess.verdict in KEPT
            token = visible(round_.tokens[index].text), mark if joins else Mark.TARGET
        columns.append(Column((visible(guess.text), mark), _SIGNS.get(guess.verdict, ""), token))
    for own in round_.tokens[len(columns) :]:
        columns.append(Column(None, "bonus" if round_.guesses else "", (visible(own.text), Mark.TARGET)))
    return columns


class Stage(QWidget):
    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.columns: list[Column] = []
        self._round: Round | None = None
        self._phase: Phase | None = None
        self._scale = scale
        self.setAccessibleName("The round's guesses and the target's tokens")
        self.setToolTip(
            tip("Each guess stands above the target's token for its place. A percentage is its confidence.")
        )
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def set_scale(self, scale: float) -> None:
        self._scale = scale
        self.updateGeometry()

    def show_round(self, round_: Round | None, phase: Phase | None) -> None:
        self._round, self._phase = round_, phase
        self.columns = columns_of(round_, phase) if round_ and phase else []
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(200, round(QFontMetricsF(reading_font(self._scale)).height() * 6.2))

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, align = theme().colours, Qt.AlignmentFlag
        font, small = reading_font(self._scale), reading_font(self._scale * _SMALL)
        line = QFontMetricsF(font).height()
        rows = [QRectF(0, line * top, 0, line * height) for top, height in ((2.1, 1.45), (3.55, 1.1), (4.65, 1.45))]
        with QPainter(self) as painter:
            self._paint_phases(painter, small, line * 1.4)
            left = QFontMetricsF(small).horizontalAdvance("Drafter") + line / 2
            painter.setFont(small)
            painter.setPen(QColor(colours.muted))
            for area, name in ((rows[0], "Drafter"), (rows[2], "Target")):
                painter.drawText(area.adjusted(0, 0, left, 0), align.AlignVCenter, name)
            for width, column in self.fitting(self.width() - left):
                above, between, below = (area.adjusted(left, 0, left + width - line / 5, 0) for area in rows)
                for area, chip in ((above, column.guess), (below, column.token)):
                    if chip:
                        paint_chip(painter, area, *chip, font)
                painter.setFont(font if column.between in _SIGNS.values() else small)
                painter.setPen(QColor(mark_colours(column.guess[1])[0] if column.guess else colours.muted))
                painter.drawText(between, align.AlignCenter, column.between)
                left += width

    def _paint_phases(self, painter: QPainter, font: QFont, height: float) -> None:
        colours, width = theme().colours, self.width() / len(Phase)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        font = QFont(font)
        font.setPointSizeF(max(min(font.pointSizeF(), width / 8), 1))  # The longest name is about 8 times as wide.
        for number, phase in enumerate(Phase):
            area, now = QRectF(number * (width + 1), 0, width - 2, height), phase is self._phase
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.accent if now else colours.surface))
            painter.drawRoundedRect(area, height / 5, height / 5)
            bold = QFont(font)
            bold.setBold(now)
            painter.setFont(bold)
            painter.setPen(QColor(colours.on_accent if now else colours.muted))
            painter.drawText(area, Qt.AlignmentFlag.AlignCenter, f"{number + 1}  {phase.capitalize()}")

    def fitting(self, room: float) -> list[tuple[float, Column]]:
        """Columns and their widths. Of a long round, those up to its first lost guess; a count stands for the rest."""
        if self._round is None:
            return []
        metrics, small = QFontMetricsF(reading_font(self._scale)), QFontMetricsF(reading_font(self._scale * _SMALL))
        line = metrics.height()
        # Widths come from the whole round, so that nothing moves from one step to the next.
        whole = columns_of(self._round, Phase.CHECK)
        notes = [column.between for column in columns_of(self._round, Phase.GUESS)] + ["bonus"]
        widths = [
            max(
                small.horizontalAdvance(note) + line / 3,
                *(min(metrics.horizontalAdvance(chip[0]) + line * 0.8, room / 2) for chip in column[::2] if chip),
            )
            for column, note in zip(whole, notes, strict=False)
        ]
        start, end, counter = 0, len(widths), line * 1.7
        decisive = min(kept_count(self._round), end - 1)
        while end - start > 1 and sum(widths[start:end]) + counter * ((start > 0) + (end < len(widths))) > room:
            start, end = (start, end - 1) if end > decisive + 1 else (start + 1, end)
        hidden = len(self.columns) - end
        return [
            *[(counter, Column(None, f"{start}…", None))] * (start > 0),
            *zip(widths[start:end], self.columns[start:end], strict=False),
            *[(counter, Column(None, f"+{hidden}", None))] * (hidden > 0),
        ]
