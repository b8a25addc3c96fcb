"""The two sliders and the line of figures: all that a newcomer sees of speculation."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QSlider, QWidget

from draftlight import MAX_DRAFT, Trace
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import STRETCH, ElidedLabel, column, label, row, tip
from draftlight_app.window.state.captions import auto_choices, figures_of
from draftlight_app.window.state.session import Session

AUTO = -1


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
        self.value = label()
        self.setToolTip(tip(f"{sentence} {more} At the far left, Auto chooses for each round."))
        self.setLayout(
            column(row(label(name), self.slider, self.value, spacing=9), ElidedLabel(sentence, "muted"), spacing=0)
        )
        theme().changed.connect(self._reserve)
        self._reserve()

    def _reserve(self) -> None:
        """With a fixed size, a new value lays nothing out again."""
        metrics = self.fontMetrics()
        self.value.setFixedSize(metrics.horizontalAdvance("Auto: 88.8") + 6, metrics.height() + 2)

    def _moved(self, position: int) -> None:
        self.moved.emit(None if position == AUTO else position)

    def show_value(self, position: float | None, chosen: float | None) -> None:
        """`chosen` is what Auto has taken of late."""
        with QSignalBlocker(self.slider):
            self.slider.setValue(AUTO if position is None else round(position))
        auto = "Auto" if chosen is None else f"Auto: {self._write(chosen)}"
        self.value.setText(auto if position is None else self._write(position))
        self.slider.setAccessibleDescription(self.value.text())


class Sliders(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.length = AutoSlider(
            "Draft length",
            "The most tokens guessed in one round.",
            "Longer drafts gain more when they are right, and waste more when they are wrong. Off is plain decoding.",
            MAX_DRAFT,
            lambda position: f"{round(position, 1):g}" if position else "off",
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
        layout = row(spacing=18, margins=(10, 0, 4, 0))
        for slider in (self.length, self.threshold):
            layout.addWidget(slider, 1)
        self.setLayout(layout)
        session.drafting.changed.connect(self.refresh)
        session.shown_changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        values, trace = self._session.drafting.values, self._session.shown_trace
        length, threshold = auto_choices(trace)
        self.length.show_value(values["draft_max"], length)
        self.threshold.show_value(_hundredths(values["draft_p_min"]), _hundredths(threshold))


def _hundredths(share: float | None) -> float | None:
    return None if share is None else 100 * share


class FiguresLine(QWidget):
    """Of the shown reply."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.labels = {name: ElidedLabel(role="muted") for name in figures_of(Trace())}
        self.labels["speed"].setProperty("role", "figure")
        self.labels["speedup"].setProperty("role", "figure")
        self.setLayout(row(*self.labels.values(), STRETCH, spacing=16, margins=(10, 0, 0, 0)))
        self.setAccessibleName("Figures of the reply")
        session.shown_changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        trace = self._session.shown_trace
        figures = figures_of(trace) if trace and trace.figures.tokens else {}
        for name, widget in self.labels.items():
            text, meaning = figures.get(name, ("", ""))
            widget.setText(text)
            widget.setToolTip(tip(meaning))
