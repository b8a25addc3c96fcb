"""The three steps of a round, with the current one lit."""

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from draftlight_app.window.insight.common.tree_layout import Phase
from draftlight_app.window.kit.theme import reading_font, theme


class PhaseBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._phase: Phase | None = None
        self._scale = 1.0
        self.setAccessibleName("Step of the round")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def set_scale(self, scale: float) -> None:
        self._scale = scale
        self.updateGeometry()

    def show_phase(self, phase: Phase | None) -> None:
        self._phase = phase
        self.setAccessibleDescription(phase or "")
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(200, round(QFontMetricsF(reading_font(self._scale)).height() * 1.3))

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, width, font = theme().colours, self.width() / len(Phase), reading_font(self._scale * 0.8)
        font.setPointSizeF(max(min(font.pointSizeF(), width / 8), 1))  # The longest name is about 8 times as wide.
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for number, phase in enumerate(Phase):
                area, now = QRectF(number * (width + 1), 0, width - 2, self.height()), phase is self._phase
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(colours.accent if now else colours.surface))
                painter.drawRoundedRect(area, area.height() / 5, area.height() / 5)
                font.setBold(now)
                painter.setFont(font)
                painter.setPen(QColor(colours.on_accent if now else colours.muted))
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter, f"{number + 1}  {phase.capitalize()}")
