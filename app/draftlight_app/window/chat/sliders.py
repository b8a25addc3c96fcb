"""The two sliders and the line of figures: all that a newcomer sees of speculation."""

from collections.abc import Callable

from PySide6.QtCore import QPointF, QRectF, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QSlider, QStyle, QWidget

from draftlight import MAX_DRAFT, Trace
from draftlight_app.window.kit.dense import Dense, dense_size
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import ElidedLabel, button, column, label, row, tip
from draftlight_app.window.state.captions import figures_of
from draftlight_app.window.state.definitions import FIGURES, capital
from draftlight_app.window.state.moves import Move, Stretches, auto_choices, last_move, unusual, values_of
from draftlight_app.window.state.session import Session

AUTO = -1
_HANDLE = 14
"""Its width in the style sheet."""
_POINTER = 4
_REPLIES_KEPT = 10


class Scale(QWidget):
    """Under a track: "Auto" at its left end, and a triangle where Auto last chose to be."""

    def __init__(self, slider: QSlider) -> None:
        super().__init__()
        self._slider = slider
        self.chosen: float | None = None

    def minimumSizeHint(self) -> QSize:
        return QSize(0, _POINTER + round(dense_size() * 1.15))

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def x_of(self, position: float) -> float:
        most, room = 10 * self._slider.maximum(), self.width() - _HANDLE
        return _HANDLE / 2 + QStyle.sliderPositionFromValue(10 * AUTO, most, round(10 * position), room)

    def paintEvent(self, event: QPaintEvent) -> None:
        font, colours = self.font(), theme().colours
        font.setPointSizeF(max(0.75 * dense_size(), 7))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(font)
            painter.setPen(QColor(colours.muted))
            width, text = painter.fontMetrics().horizontalAdvance, "Auto's choice"
            line = QRectF(self.rect()).adjusted(0, _POINTER, 0, 0)
            painter.drawText(line, Qt.AlignmentFlag.AlignVCenter, "Auto")
            if self.chosen is not None:
                x = self.x_of(self.chosen)
                left = max(width("Auto  "), min(x - width(text) / 2, self.width() - width(text)))
                painter.setPen(QColor(colours.accent))
                painter.drawText(line.translated(left, 0), Qt.AlignmentFlag.AlignVCenter, text)
                painter.setBrush(QColor(colours.accent))
                painter.drawPolygon([QPointF(x, 0.5), QPointF(x + 3, _POINTER + 0.5), QPointF(x - 3, _POINTER + 0.5)])


class AutoSlider(QWidget):
    """Its leftmost position is Auto."""

    moved = Signal(object)
    """The position, or None for Auto."""

    def __init__(self, name: str, sentence: str, more: str, most: int, write: Callable[[float], str]) -> None:
        super().__init__()
        self._write = write
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(AUTO, most)
        self.slider.setPageStep(most // 10)
        self.slider.setAccessibleName(name)
        self.slider.valueChanged.connect(self._moved)
        self.value, self.scale, self.speeds = label(role="heading"), Scale(self.slider), label(role="figure", wrap=True)
        self.setToolTip(tip(f"{sentence} {more} At the far left, Auto chooses for each round."))
        self.scale.setToolTip(tip(FIGURES["auto"]))
        self._sentence = ElidedLabel(sentence, "muted")
        title = row(label(name), self.value, None, spacing=8)
        self.setLayout(column(title, self.slider, self.scale, self._sentence, self.speeds, None, spacing=0))
        self.speeds.hide()

    def _moved(self, position: int) -> None:
        self.moved.emit(None if position == AUTO else position)

    def show_value(self, position: float | None, chosen: float | None) -> None:
        """`chosen` is what Auto has taken of late."""
        with QSignalBlocker(self.slider):
            self.slider.setValue(AUTO if position is None else round(position))
        auto = "Auto" if chosen is None else f"Auto: {self._write(chosen)}"
        self.value.setText(auto if position is None else self._write(position))
        self.slider.setAccessibleDescription(self.value.text())
        if chosen is not None and chosen != self.scale.chosen:
            self.scale.chosen = chosen
            self.scale.update()

    def show_move(self, move: Move | None) -> None:
        """The speeds take the place of the sentence, which whoever moves the slider has read."""
        self.speeds.setText(move.speeds if move else "")
        self.speeds.setToolTip(tip(f"{capital(move.changed)}. {FIGURES['move']}") if move else "")
        self._sentence.setVisible(move is None)
        self.speeds.setVisible(move is not None)


class Sliders(QWidget):
    run_again = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._pair: object = None
        self._replies: list[Stretches] = []
        """The latest of the loaded pair, whatever their chat."""
        self.length = AutoSlider(
            "Draft length",
            "The most tokens guessed in one round.",
            "Longer drafts gain more when they are right, and waste more when they are wrong. Off is plain decoding.",
            MAX_DRAFT,
            lambda position: f"{position:g}" if position else "off",
        )
        self.threshold = AutoSlider(
            "Threshold",
            "A guess less sure than this ends the draft.",
            "It applies to the draft model, not to lookup. It changes the speed, never the text.",
            100,
            lambda position: f"{position / 100:.2f}",
        )
        self.length.moved.connect(lambda position: session.drafting.change({"draft_max": position}))
        self.threshold.moved.connect(
            lambda position: session.drafting.change({"draft_p_min": None if position is None else position / 100})
        )
        self.others, self.again = label(role="muted", wrap=True), button("Run again with the same seed")
        self.others.setToolTip(tip("Draft settings that have no slider. They are in the chat's settings."))
        self.again.setToolTip(tip(FIGURES["run_again"]))
        self.again.clicked.connect(self.run_again)
        both = row(spacing=18, margins=(10, 0, 4, 0))
        for slider in (self.length, self.threshold):
            both.addWidget(slider, 1)
        self.again.setStyleSheet("QPushButton { padding: 1px 8px; }")
        self.setLayout(column(both, flow(self.again, self.others, spacing=10, margins=(10, 2, 0, 0)), spacing=0))
        Dense(self)
        session.drafting.changed.connect(self.refresh)
        session.shown_changed.connect(self.refresh)
        session.loader.changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        values, trace = values_of(self._session.settings), self._session.shown_trace
        self._note(trace)
        length, threshold = auto_choices(trace)
        self.length.show_value(values["draft_max"], length)
        self.threshold.show_value(_hundredths(values["draft_p_min"]), _hundredths(threshold))
        move = last_move(self._replies, values)
        for slider, name in ((self.length, "draft_max"), (self.threshold, "draft_p_min")):
            slider.show_move(move if move and move.before.values[name] != values[name] else None)
        self.others.setText(f"Also set: {', '.join(unusual(values))}")
        self.others.setVisible(bool(unusual(values)))
        self.again.setVisible(move is not None and bool(trace and trace.rounds))
        self.again.setEnabled(self._session.conversation.live is None)

    def _note(self, trace: Trace | None) -> None:
        """Replies count in the order in which they were written. A stored one only stands in until the first."""
        info, live = self._session.loader.info, self._session.conversation.live
        if (pair := info and (info.model, info.draft)) != self._pair:
            self._pair, self._replies = pair, []
            self.length.scale.chosen = self.threshold.scale.chosen = None
            self.update()
        written = live.trace if live else None if self._replies else trace
        known = self._replies and self._replies[-1].trace is written
        if written is not None and not known and (written.model, written.draft) == pair:
            self._replies = [*self._replies[1 - _REPLIES_KEPT :], Stretches(written)]


def _hundredths(share: float | None) -> float | None:
    return None if share is None else 100 * share


class FiguresLine(QWidget):
    """Of the shown reply."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        strong = ("speed", "speedup")
        self.labels = {name: label(role="figure" if name in strong else "muted") for name in figures_of(Trace())}
        for widget in self.labels.values():
            widget.setMinimumWidth(1)
        self.setLayout(flow(*self.labels.values(), spacing=16, margins=(10, 0, 0, 0)))
        self.setAccessibleName("Figures of the reply")
        Dense(self)
        session.shown_changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        trace = self._session.shown_trace
        figures = figures_of(trace) if trace and trace.figures.tokens else {}
        for name, widget in self.labels.items():
            text, meaning = figures.get(name, ("", ""))
            widget.setText(text)
            widget.setToolTip(tip(meaning))
            widget.setVisible(bool(text) or name == "speed")  # One keeps the line's height.
