"""One target in the manager: its label, the drafts that fit it, and what the pair will take."""

import re
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QProgressBar, QSizePolicy, QWidget

from draftlight import internal
from draftlight.internal import Needs, format_size
from draftlight.models import DraftOption, ModelInfo
from draftlight_app.window.kit.widgets import (
    STRETCH,
    ElidedLabel,
    button,
    column,
    frame,
    label,
    row,
    scrolling,
    set_role,
    tip,
)
from draftlight_app.window.models.library import OPENED, Library
from draftlight_app.window.models.pickers import ASKS_THE_HUB, Measured, measured_drafts, verdict
from draftlight_app.window.models.rows import ListEntry, RowList, facts, sight
from draftlight_app.window.state.definitions import count

_NO_DRAFT = ""
_EIGHT_BITS = " Its float weights run at 8 bits on the CPU, and on a GPU that lacks room for 16."
_TONES = {"same": "good", "translated": "warning", "unfit": ""}
_LABEL_ROLES = {"slow": "warning", "incomplete": "warning", "unsupported": "error"}


class Details(QWidget):
    load_requested = Signal(str, object)
    remove_requested = Signal(object)
    mmproj_requested = Signal(str)

    def __init__(self, library: Library) -> None:
        super().__init__()
        self._library = library
        self.target: ModelInfo | None = None
        self.needs: Needs | None = None
        self.loaded: tuple[str | None, str | None] = (None, None)
        self.loading = False
        """The pair in `loaded` is not there yet."""
        self.contexts: dict[str, int] = {}
        self._options: Sequence[DraftOption] | None = None
        self._measured: Measured = {}
        self._wanted: str | None = None  # The draft that the user picked, `_NO_DRAFT`, or None for the best.
        self._title, self._facts = ElidedLabel("", "title"), ElidedLabel("", "muted")
        self._name, self.reason, self._note = ElidedLabel("", "muted"), label(wrap=True), label(wrap=True)
        self.sight, self.get_mmproj = label(wrap=True), button("Get the mmproj file")
        self.drafts, self.get_draft = RowList("Drafts"), button("")
        self.find_drafters, self.answer = button("Find on the hub"), label("", "muted", wrap=True)
        self.find_drafters.setToolTip(tip(ASKS_THE_HUB))
        self.memory, self._parts, self.disk = (
            label(wrap=True),
            label("", "muted", wrap=True),
            label("", "muted", wrap=True),
        )
        self.speed, self._meter = label(wrap=True), QProgressBar()
        self._meter.setAccessibleName("Share of the free memory")
        self.remove, self.download, self.load = button("Remove…", "flat"), button("Download"), button("Load", "primary")
        self._lay_out()
        self.drafts.picked.connect(self._pick_draft)
        self.get_draft.clicked.connect(self._get_draft)
        self.get_mmproj.clicked.connect(lambda: self.target and self.mmproj_requested.emit(self.target.name))
        self.download.clicked.connect(self._download)
        self.load.clicked.connect(self._load)
        self.remove.clicked.connect(lambda: self.remove_requested.emit(self.target))
        self.find_drafters.clicked.connect(lambda: self.target and library.find_drafters(self.target))
        library.drafters_asked.connect(self._asked)
        library.progressed.connect(self._update_buttons)

    def _lay_out(self) -> None:
        card = frame("card")
        card.setLayout(column(self.speed, self.memory, self._meter, self._parts, self.disk, margins=(14, 10, 14, 10)))
        self._pairing = QWidget()
        heading = row(label("Draft", "heading"), STRETCH, self.find_drafters, self.get_draft)
        pairing = column(heading, self.answer, self.drafts, card)
        pairing.setStretchFactor(self.drafts, 1)
        self._pairing.setLayout(pairing)
        self.reason.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        names = column(self._title, self._name, self._facts, spacing=1)
        seeing = row(self.sight, self.get_mmproj)
        seeing.setStretch(0, 1)
        layout = column(names, column(self._note, self.reason, seeing, spacing=2), self._pairing, spacing=10)
        layout.setStretchFactor(self._pairing, 1000)
        layout.addStretch(1)
        self.drafts.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.drafts.setMinimumHeight(110)
        page = QWidget()
        page.setLayout(layout)
        self.setLayout(column(scrolling(page), row(self.remove, STRETCH, self.download, self.load)))

    @property
    def draft(self) -> ModelInfo | None:
        usable = [option for option in self._options or () if option.fit.kind != "unfit"]
        if self._wanted is None:
            usable = [option for option in usable if not option.crowds]
            trained = (option.model for option in usable if option.model.drafter)
            # A target that must be downloaded anyway brings its drafter along.
            return internal.best_draft(usable) or (None if self.target and self.target.ready else next(trained, None))
        return next((option.model for option in usable if option.model.name == self._wanted), None)

    def show_model(self, target: ModelInfo, draft: str | None = None, note: str = "") -> None:
        """`draft` is selected at first. Showing the same target again keeps the user's own choice."""
        if self.target is None or self.target.name != target.name:
            self._options, self.needs, self._measured = None, None, {}
            self.answer.hide()
            self._wanted = (self.loaded[1] or _NO_DRAFT) if target.name == self.loaded[0] else draft
        self.target = target
        self._title.setText(target.title)
        self._name.setText(target.name)
        self._facts.setText(facts(target))
        self._note.setText(note)
        self._note.setVisible(bool(note))
        plain = "" if target.for_chat else " It has no chat template, so it may only continue text."
        floats = target.badge == "fast" and not re.search(r"Q\d", target.format)
        opening = "" if target.badge in ("fast", "drafter", "llama.cpp") else f"{target.label.capitalize()}. "
        self.reason.setText(f"{opening}{target.reason}{plain}{_EIGHT_BITS * floats}")
        set_role(self.reason, _LABEL_ROLES.get(target.badge, ""))
        self.sight.setText(sight(target))
        self.sight.setVisible(bool(self.sight.text()))
        self.get_mmproj.setToolTip(tip(target.mmproj.question if target.mmproj else ""))
        self._pairing.setVisible(target.is_target)
        self._show_drafts()
        self._library.drop(self, "drafts")
        if target.is_target:
            known = self._library.candidates(target.name)
            loaded = self._library.stock.find_all(self.loaded) if self._library.stock else []
            compare = partial(internal.drafts_for, target, known, context=self.contexts.get(target.name), loaded=loaded)
            self._library.ask(self, "drafts", compare, self._set_options, self._fail)
            self._library.ask(self, "gains", lambda _: measured_drafts(target.name), self._set_measured)

    def select_draft(self, name: str) -> None:
        self._wanted = name
        self._show_drafts()

    def estimate(self) -> None:
        target, draft, stock = self.target, self.draft, self._library.stock
        self._library.drop(self, "needs")
        if target is not None and target.is_target and self._options is not None:
            loaded, context = stock.find_all(self.loaded) if stock else [], self.contexts.get(target.name)
            self._library.ask(
                self, "needs", lambda _: internal.needs(target, draft, context, loaded=loaded), self._set_needs
            )
        self._set_needs(self.needs)

    def _asked(self, target: str, answered: bool) -> None:
        if self.target is not None and self.target.name == target:
            found = count(len(self._library.on_hub.get(target, ())), "trained drafter")
            asking = "Asking the hub…" * (self._library.asking_for == target)
            self.answer.setText(f"The hub has {found} for it." if answered else asking)
            self.answer.setVisible(bool(self.answer.text()))
        self._update_buttons()

    def _fail(self, problem: str) -> None:
        self.reason.setText(problem)
        set_role(self.reason, "error")
        self._set_options([])

    def _set_options(self, options: Sequence[DraftOption]) -> None:
        self._options = options
        self._show_drafts()

    def _set_measured(self, measured: Measured) -> None:
        if measured != self._measured:
            self._measured = measured
            self._show_drafts()

    def _show_drafts(self) -> None:
        rows = [ListEntry("Comparing vocabularies…")]
        if self._options is not None:
            rows = [_draft_row(option, self._measured) for option in self._options]
            usable = sum(row.enabled for row in rows)
            gain, about = self._measured.get(None, ("", ""))
            detail = "Guesses can still come from earlier text."
            rows.insert(usable, ListEntry("No draft model", detail, gain, key=_NO_DRAFT, tooltip=about))
        self.drafts.fill(rows, self.draft.name if self.draft else _NO_DRAFT)
        self.estimate()

    def _pick_draft(self, name: str) -> None:
        self._wanted = name
        self.estimate()

    def _set_needs(self, needs: Needs | None) -> None:
        self.needs = needs
        short = needs is not None and not needs.memory.fits
        self.memory.setText(("Memory is short. " * short + needs.memory.summary) if needs else "Estimating memory…")
        self.speed.setText(needs.speed_summary if needs else "")
        self._parts.setText(needs.memory.details if needs else "")
        self._meter.setValue(min(100, round(100 * needs.memory.needed / max(needs.memory.free, 1))) if needs else 0)
        full = needs is not None and not needs.disk_fits
        self.disk.setText(("The disk is too full. " * full + needs.disk_summary) if needs else "")
        set_role(self.memory, "warning" if short else "")
        set_role(self._meter, "full" if short else "")
        set_role(self.disk, "warning" if full else "muted")
        self._update_buttons()

    def _matching(self) -> ModelInfo | None:
        """The draft to offer, if none that matches is here."""
        first = next((option.model for option in self._options or () if option.fit.kind == "same"), None)
        return None if first is None or first.at_hand else first

    def _absent(self) -> list[ModelInfo]:
        return [model for model in (self.target, self.draft) if model and not model.at_hand]

    def _update_buttons(self) -> None:
        if (target := self.target) is None:
            return
        idle, absent, matching = self._library.progress is None, self._absent(), self._matching()
        resumable = target.path is None and (target.label == "incomplete" or target.removable)
        possible = self.needs is not None and self.needs.disk_fits
        missing = sum(model.missing for model in absent)
        is_loaded = self.loaded == (target.name, self.draft.name if self.draft else None)
        self.find_drafters.setVisible(target.badge == "fast")
        self.find_drafters.setEnabled(self._library.asking_for != target.name)
        self.get_draft.setVisible(matching is not None and target.ready)
        self.get_draft.setText(f"Get a matching draft ({format_size(matching.missing)})" if matching else "")
        self.get_draft.setEnabled(idle)
        self.get_mmproj.setVisible(target.mmproj is not None and target.ready)
        self.get_mmproj.setEnabled(idle)
        self.download.setVisible(bool(absent) and (resumable or target.footprint is not None))
        self.download.setText(("Resume" if resumable else "Download") + f" {format_size(missing)}" * bool(missing))
        self.download.setEnabled(idle and (possible or not target.is_target))
        self.load.setVisible(target.is_target)
        state = "Loading…" if self.loading else "Loaded"
        self.load.setText(state if is_loaded else "Download and load" if absent else "Load")
        self.load.setEnabled(possible and not is_loaded and (idle or not absent))
        self.remove.setVisible(target.removable or target.origin == OPENED)
        self.remove.setText("Remove…" if target.removable else "Forget")
        self.remove.setEnabled(idle)

    def _get_draft(self) -> None:
        if (draft := self._matching()) is not None:
            self._library.download([draft.name])
            self.select_draft(draft.name)

    def _download(self) -> None:
        self._library.download([model.name for model in self._absent()])

    def _load(self) -> None:
        if self.target is not None:
            self.load_requested.emit(self.target.name, self.draft.name if self.draft else None)


def _draft_row(option: DraftOption, measured: Measured) -> ListEntry:
    model, fit = option.model, option.fit
    usable = fit.kind != "unfit"
    detail = f"{fit.reason} {format_size(model.missing)} to download." if usable and not model.at_hand else fit.reason
    tone = "" if model.name in measured else "warning" if option.doubtful or option.crowds else _TONES[fit.kind]
    chip, about = measured.get(model.name, (verdict(option), ""))
    return ListEntry(model.title, detail, chip, tone, model.name, usable, f"{model.name}\n{fit.reason} {about}")
