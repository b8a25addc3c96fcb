"""The two replies of a race, played side by side at their recorded pace."""

import time
from bisect import bisect_right
from itertools import accumulate

from PySide6.QtCore import QObject, QRectF, Qt, QTimer
from PySide6.QtGui import QColor, QHideEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QGridLayout, QProgressBar, QSizePolicy, QWidget

from draftlight import Drafted, Trace
from draftlight_app.window.insight.common.parts import paragraph, set_type_size
from draftlight_app.window.insight.race.race import Race, lane_name
from draftlight_app.window.insight.replay.window import LargeWindow
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import IconButton, column, row, set_role, tip
from draftlight_app.window.reading.token_view import TokenView
from draftlight_app.window.state.definitions import FIGURES, decimal
from draftlight_app.window.state.marks import Place, place_of
from draftlight_app.window.state.round_tree import RoundTree
from draftlight_app.window.state.token_facts import summary

_FRAME_MS = 40


class Lane(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.source, self.shown = Trace(), Trace()
        self._ends: list[float] = []
        self.name, self.figures = paragraph(1, "heading"), paragraph(2, "muted")
        self.bar, self.text = QProgressBar(), TokenView()
        self.bar.setAccessibleName("Tokens so far")
        self.figures.setToolTip(tip(f"Tokens, decoding time, and speed. {FIGURES['speed']}"))
        self.text.set_show_rejected(False)
        self.text.hovered.connect(self._explain)
        self.text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)

    def set_trace(self, trace: Trace) -> None:
        self.source, self.shown = trace, Trace()
        self._ends = list(accumulate(round_.seconds for round_ in trace.rounds))
        self.name.setText(lane_name(trace.settings))
        self.bar.setRange(0, max(trace.figures.tokens, 1))
        self.text.set_trace(self.shown)

    def show_at(self, seconds: float) -> None:
        """The reply as it stood so long after its decoding began."""
        rounds, done = self.source.rounds, bisect_right(self._ends, seconds)
        before = len(self.shown.rounds), self.shown.pending
        for round_ in rounds[len(self.shown.rounds) : done]:
            self.shown.add(round_)
        if done < len(rounds) and seconds > self._ends[done] - rounds[done].check_seconds:
            self.shown.add(Drafted(RoundTree(rounds[done]).drafted))
        if before != (len(self.shown.rounds), self.shown.pending):
            self.text.refresh()
        figures = self.shown.figures
        self.bar.setValue(figures.tokens)
        clock = figures.seconds if done == len(rounds) else seconds
        self.figures.setText(f"{figures.tokens} tokens in {clock:.1f} s\n{decimal(figures.tokens_per_second)} tokens/s")

    def _explain(self, place: Place | None) -> None:
        self.text.setToolTip(tip(summary(self.shown, place)) if place else "")


class MatchStrip(QWidget):
    """One cell for each token that both lanes have reached: full if the two are equal, half as high if not."""

    def __init__(self) -> None:
        super().__init__()
        self.equal: list[bool] = []
        self.reached = 0
        self.setFixedHeight(12)
        self.setToolTip(tip(f"{FIGURES['race_tokens']} A full cell is a match, a low one a difference."))

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, width = theme().colours, self.width() / max(len(self.equal), 1)
        with QPainter(self) as painter:
            for position, equal in enumerate(self.equal):
                reached = position < self.reached
                colour = colours.raised if not reached else colours.accepted if equal else colours.rejected
                top = self.height() / 2 if reached and not equal else 0
                left, right = round(position * width), round((position + 1) * width) - (width >= 2.5)
                painter.fillRect(QRectF(left, top, right - left, self.height() - top), QColor(colour))


class RaceView(QWidget):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.race: Race | None = None
        self.lanes, self.strip = (Lane(self), Lane(self)), MatchStrip()
        self.speedup, self.verdict = paragraph(1, "heading"), paragraph(1)
        self.speedup.setToolTip(tip(FIGURES["race_speedup"]))
        self.verdict.setToolTip(tip(FIGURES["race_tokens"]))
        self.toggle, self.skip = (
            IconButton("ph.play", "Play", "primary"),
            IconButton("ph.skip-forward", "Skip to the end"),
        )
        self.toggle.clicked.connect(self.play_or_pause)
        self.skip.clicked.connect(self.finish)
        self._clock = self._began = self._end = 0.0
        self._scale = scale
        self._timer = QTimer(self, interval=_FRAME_MS)
        self._timer.timeout.connect(self._tick)
        self.controls = row(self.toggle, self.skip, self.strip)
        self.controls.setStretch(2, 1)
        lanes = QGridLayout()  # The lanes stay level, however their names wrap.
        lanes.setHorizontalSpacing(12)
        lanes.setVerticalSpacing(3)
        for side, lane in enumerate(self.lanes):
            for line, widget in enumerate((lane.name, lane.bar, lane.figures, lane.text)):
                lanes.addWidget(widget, line, side)
            lanes.setColumnStretch(side, 1)
        lanes.setRowStretch(3, 1)
        self.setLayout(column(self.speedup, self.verdict, self.controls, lanes))
        theme().changed.connect(self._set_fonts)
        self._set_fonts()

    @property
    def playing(self) -> bool:
        return self._timer.isActive()

    def set_scale(self, scale: float) -> None:
        if scale != self._scale:
            self._scale = scale
            self._set_fonts()

    def set_race(self, race: Race) -> None:
        self.pause()
        self.race = race
        self._end = max(sum(round_.seconds for round_ in trace.rounds) for trace in (race.left, race.right))
        self.speedup.setText(race.result)
        self.verdict.setText(race.verdict)
        set_role(self.verdict, "" if race.parting is None else "warning")
        self.strip.equal = race.matches
        self._clock = 0.0
        for lane, trace in zip(self.lanes, (race.left, race.right), strict=True):
            lane.set_trace(trace)
        self.show_at(0)

    def play(self) -> None:
        if self.race is not None:
            if self._clock >= self._end:
                self.set_race(self.race)
            self._began = time.monotonic() - self._clock
            self.toggle.set_icon("ph.pause", "Pause")
            self._timer.start()

    def pause(self) -> None:
        self._timer.stop()
        self.toggle.set_icon("ph.play", "Play")

    def play_or_pause(self) -> None:
        self.pause() if self.playing else self.play()

    def finish(self) -> None:
        self.pause()
        self.show_at(self._end + 1)
        if self.race is not None and (position := self.race.parting) is not None:
            for lane in self.lanes:
                if position < lane.shown.figures.tokens:
                    lane.text.select(place_of(lane.shown, position))

    def show_at(self, seconds: float) -> None:
        self._clock = seconds
        for lane in self.lanes:
            lane.show_at(seconds)
        reached = (
            min(lane.shown.figures.tokens for lane in self.lanes) if seconds < self._end else len(self.strip.equal)
        )
        self.strip.reached = reached
        self.strip.update()

    def hideEvent(self, event: QHideEvent) -> None:
        self.pause()

    def _tick(self) -> None:
        seconds = time.monotonic() - self._began
        self.finish() if seconds >= self._end else self.show_at(seconds)

    def _set_fonts(self) -> None:
        set_type_size(self.speedup, self._scale * 1.05)
        set_type_size(self.verdict, self._scale)
        for lane in self.lanes:
            lane.text.set_scale(self._scale)
            set_type_size(lane.name, self._scale)
            set_type_size(lane.figures, self._scale * 0.88)


class RaceWindow(LargeWindow):
    def __init__(self, race: Race, parent: QWidget | None = None) -> None:
        super().__init__("Race", parent)
        self.view = RaceView(1.0)
        self.view.controls.addWidget(self.full_screen)
        self.view.set_race(race)
        self.setLayout(column(self.view, margins=(24, 12, 24, 12)))
        self.view.toggle.setFocus(Qt.FocusReason.OtherFocusReason)

    def set_scale(self, scale: float) -> None:
        self.view.set_scale(scale * 0.8)
