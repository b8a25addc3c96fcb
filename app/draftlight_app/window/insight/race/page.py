"""Setting a race up, running it on the worker, and showing it."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QGridLayout, QLineEdit, QSpinBox, QWidget

from draftlight import DRAFT_SETTINGS, MAX_DRAFT, DraftlightError, Settings
from draftlight.measure import presets
from draftlight_app.window.insight.common.job_bar import Context, JobBar
from draftlight_app.window.insight.common.parts import MARGINS, narrow
from draftlight_app.window.insight.race.race import Race, last_question, run_race
from draftlight_app.window.insight.race.view import RaceView, RaceWindow
from draftlight_app.window.kit.widgets import IconButton, column, label, row, tip
from draftlight_app.worker import Worker

_AUTO: dict[str, Any] = {name: getattr(Settings(), name) for name in DRAFT_SETTINGS}
_PLAIN, _SLIDERS, _CUSTOM = "Plain", "The sliders", "Custom"
_HINT = (
    "The same prompt and seed run twice, one after the other, so that the two do not compete. Then both play side by "
    "side at their recorded pace."
)


class LaneForm(QWidget):
    """A lane's draft settings: plain, Auto, the sliders, a preset, or typed."""

    def __init__(self, side: str, first: str) -> None:
        super().__init__()
        self.choice, self.length, self.threshold = narrow(QComboBox()), QSpinBox(), QDoubleSpinBox()
        self.lookup = QCheckBox("Lookup")
        self.length.setRange(-1, MAX_DRAFT)
        self.threshold.setRange(-0.05, 1)
        self.threshold.setSingleStep(0.05)
        self.choice.setAccessibleName(f"{side} lane")
        self.choice.addItem(first)
        self._custom = QWidget()
        grid = QGridLayout(self._custom)
        grid.setContentsMargins(0, 0, 0, 0)
        for line, (name, box) in enumerate((("Length", self.length), ("Threshold", self.threshold))):
            box.setSpecialValueText("Auto")
            box.setAccessibleName(f"{side} lane: {name}")
            grid.addWidget(label(name, "muted"), line, 0)
            grid.addWidget(box, line, 1)
        grid.addWidget(self.lookup, 2, 1)
        self.length.setValue(4)
        self.threshold.setValue(0)
        self.lookup.setChecked(True)
        self.choice.currentTextChanged.connect(self._show_custom)
        self.setLayout(column(self.choice, self._custom, None))
        self.offer({})

    def offer(self, named: Mapping[str, Mapping[str, Any]]) -> None:
        chosen = self.choice.currentText()
        self._choices = {_PLAIN: _AUTO | {"draft_max": 0}, "Auto": _AUTO, _SLIDERS: {}}
        self._choices |= {f"Preset: {name}": _AUTO | dict(values) for name, values in named.items()}
        self.choice.clear()
        self.choice.addItems([*self._choices, _CUSTOM])
        self.choice.setCurrentText(chosen)

    def onto(self, settings: Settings) -> Settings:
        typed = {
            "draft_max": None if self.length.value() < 0 else self.length.value(),
            "draft_p_min": None if self.threshold.value() < 0 else self.threshold.value(),
            "lookup": self.lookup.isChecked(),
        }
        return replace(settings, **self._choices.get(self.choice.currentText(), _AUTO | typed))

    def _show_custom(self, text: str) -> None:
        self._custom.setVisible(text == _CUSTOM)


class RacePage(QWidget):
    def __init__(self, worker: Worker, context: Context) -> None:
        super().__init__()
        self._worker, self._context = worker, context
        self.prompt, self.limit = QLineEdit(), QSpinBox()
        self.prompt.setAccessibleName("Prompt of the race")
        self.prompt.setToolTip(tip("Leave this empty to race on this chat, up to the question of the reply shown."))
        self.limit.setRange(1, 2048)
        self.limit.setValue(128)
        self.limit.setSuffix(" tokens")
        self.limit.setAccessibleName("Most tokens in each lane")
        self.limit.setToolTip(tip("Each lane stops after so many tokens."))
        self.forms = LaneForm("Left", _PLAIN), LaneForm("Right", _SLIDERS)
        self.job, self.view = JobBar(worker, "Race", _HINT), RaceView(0.9)
        self.job.requested.connect(self.start)
        self.prompt.returnPressed.connect(self.start)
        self.enlarge = IconButton("ph.projector-screen", "Open in large type")
        self.enlarge.clicked.connect(self._open_large)
        self.view.controls.addWidget(self.enlarge)
        layout = column(
            row(self.prompt, self.limit, self.job.button),
            row(*self.forms, spacing=12),
            self.job,
            self.view,
            None,
            spacing=8,
            margins=MARGINS,
        )
        layout.setStretch(3, 1000)
        self.setLayout(layout)
        self.view.hide()

    def show_context(self) -> None:
        question = " ".join(last_question(self._context()[0])[:200].split())
        self.prompt.setPlaceholderText(f"This chat: {question}" if question else "Type a prompt to race on")

    def show_pair(self) -> None:
        named = {}
        if (info := self._worker.info) is not None:
            with contextlib.suppress(DraftlightError):  # The tuner's page says what is wrong with the presets.
                named = presets(info.model, info.draft)
        for form in self.forms:
            form.offer(named)

    def showEvent(self, event: QShowEvent) -> None:
        self.show_pair()
        self.show_context()

    def start(self) -> None:
        if self.job.busy:
            return
        messages, settings = self._context()
        if typed := self.prompt.text().strip():
            messages = [*(each for each in messages if each["role"] == "system"), {"role": "user", "content": typed}]
        if not last_question(messages):
            self.job.say("Type a prompt, or send a message in the chat first.", "error")
            return
        settings = replace(settings, max_tokens=self.limit.value(), top_choices=0)
        lanes = self.forms[0].onto(settings), self.forms[1].onto(settings)
        self.view.pause()
        self.job.run(lambda emit, cancel: run_race(self._worker.engine, messages, lanes, emit, cancel), self._show)

    def _show(self, race: Race) -> None:
        self.job.say(" ".join(dict.fromkeys(notice.message for notice in race.left.notices + race.right.notices)))
        self.view.set_race(race)
        self.view.show()
        if self.isVisible():
            self.view.play()

    def _open_large(self) -> None:
        if self.view.race is not None:
            self.view.pause()
            RaceWindow(self.view.race, self).show()
