"""The model manager: what is here, what is recommended, and any other model by a search or its name."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QMessageBox, QProgressBar, QPushButton, QTabWidget, QWidget

from draftlight import Progress, internal
from draftlight.internal import CataloguePair, Needs, format_size, short_name
from draftlight.models import ModelInfo
from draftlight_app.time_left import TimeLeft
from draftlight_app.window.kit.widgets import ElidedLabel, button, column, frame, label, row, scrolling
from draftlight_app.window.models.details import Details
from draftlight_app.window.models.finder import Finder
from draftlight_app.window.models.gpu_card import GpuCard
from draftlight_app.window.models.library import Library
from draftlight_app.window.models.rows import ListEntry, RowList, model_row
from draftlight_app.window.models.storage import StoragePage
from draftlight_app.window.models.way_out import WayOut

_UNTRIED = " These files are untried in Draftlight."


class ModelManager(QDialog):
    model_chosen = Signal(str, object)
    draft_chosen = Signal(object)
    unload_requested = Signal()
    reload_requested = Signal()
    threads_chosen = Signal(object)

    def __init__(self, library: Library, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._library = library
        self._named: ModelInfo | None = None  # What the user typed, browsed to or chose among the matches.
        self._needs: dict[str, Needs] = {}  # Of each recommended pair by its title, and of each target by its name.
        self._entries: dict[str, tuple[ModelInfo, str | None, str]] = {}
        self._current: str | None = None
        self.finder, self.list, self.details = Finder(library), RowList("Models"), Details(library)
        self.storage, self._tabs = StoragePage(library), QTabWidget()
        self.problem, self._problem_box = label(wrap=True), frame("error")
        self.way_out, self._time_left = WayOut(library), TimeLeft()
        self._step, self._bar, self.stop, self._progress_box = (
            ElidedLabel(),
            QProgressBar(),
            button("Stop"),
            frame("note"),
        )
        self._loaded, self.unload = ElidedLabel("", "muted"), button("Unload", "flat")
        self.gpu = GpuCard(library)
        self.setWindowTitle("Models")
        self._lay_out()
        self.gpu.shown.connect(partial(self._tabs.setTabVisible, self._gpu_tab))
        self.gpu.refresh()
        self.resize(QSize(940, 660).boundedTo(self.screen().availableSize() - QSize(20, 50)))
        self.finder.searched.connect(self._searched)
        self.finder.found.connect(self._found)
        self.finder.failed.connect(self._show_problem)
        self.list.picked.connect(self._select)
        self.details.load_requested.connect(self._load)
        self.details.remove_requested.connect(self._confirm_removal)
        self.details.mmproj_requested.connect(lambda name: library.download_mmproj(name, partial(self._reload, name)))
        self.storage.threads_chosen.connect(self.threads_chosen)
        self.stop.clicked.connect(library.stop_download)
        self.unload.clicked.connect(self.unload_requested)
        library.changed.connect(self._fill)
        library.changed.connect(self._estimate)
        library.failed.connect(self._show_problem)
        library.download_ended.connect(lambda text, failed: self._show_problem(text * failed))
        library.refused.connect(self.way_out.show_refusal)
        self.way_out.chosen.connect(self._load)
        self.way_out.retried.connect(lambda: self._show_problem(""))
        library.progressed.connect(self._show_progress)
        library.attention.connect(self._show_pair)
        self._show_problem("")
        self._show_progress(library.progress)
        self.set_pair(None, None)
        self._fill()

    def _lay_out(self) -> None:
        right = column(self.finder.files, self.details)
        sides = row(column(self.finder, self.list), right, spacing=20)
        sides.setContentsMargins(0, 12, 0, 0)
        sides.setStretch(0, 2)
        sides.setStretch(1, 3)
        page = QWidget()
        page.setLayout(sides)
        self._tabs.addTab(page, "Models")
        self._tabs.addTab(scrolling(self.storage), "Threads and storage")
        gpu_page = QWidget()
        gpu_page.setLayout(column(self.gpu, None, margins=(0, 12, 0, 0)))
        self._gpu_tab = self._tabs.addTab(gpu_page, "Set up the GPU")
        self.problem.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._problem_box.setLayout(column(self.problem, self.way_out, margins=(12, 8, 12, 8)))
        self._bar.setAccessibleName("Download")
        self._progress_box.setLayout(row(column(self._step, self._bar), self.stop, spacing=14, margins=(12, 8, 12, 8)))
        close = button("Close")
        close.clicked.connect(self.reject)
        footer = row(self._loaded, self.unload, None, close)
        layout = column(self._tabs, self._problem_box, self._progress_box, footer, spacing=10, margins=(16, 8, 16, 12))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        for child in self.findChildren(QPushButton):
            child.setAutoDefault(False)  # Enter in the name field must press nothing.

    def set_pair(self, model: str | None, draft: str | None, loading: bool = False) -> None:
        """The pair that is loaded, or being loaded."""
        if (model, draft) != self.details.loaded:
            self._show_problem("")
        self.details.loaded, self.details.loading = (model, draft), loading
        names = " with ".join(short_name(name) for name in (model, draft) if name)
        self._loaded.setText(f"{'Loading' if loading else 'Loaded:'} {names}" if model else "No model is loaded.")
        self.unload.setVisible(model is not None)
        if model is not None and not self.isVisible():
            self._current, self.details.target = model, None
            self._fill()
        self._estimate()

    def set_threads(self, threads: int | None) -> None:
        self.storage.set_threads(threads)

    def set_contexts(self, contexts: dict[str, int]) -> None:
        """Those that the memory estimates count, by model."""
        self.details.contexts = contexts
        self._estimate()

    def _estimate(self) -> None:
        """The list and the details state the same figure for a pair."""
        self.details.estimate()
        if (stock := self._library.stock) is not None:
            needs = partial(internal.needs, loaded=stock.find_all(self.details.loaded))
            contexts = self.details.contexts

            targets = [model for model in (*stock.local, self._named) if model and model.is_target]
            pairs = {model.name: (model, None) for model in targets} | {
                pair.title: (pair.target, pair.draft) for pair in stock.catalogue
            }

            def work(_cancel: object) -> dict[str, Needs]:
                return {key: needs(target, draft, contexts.get(target.name)) for key, (target, draft) in pairs.items()}

            self._library.ask(self, "memory", work, self._set_needs)

    def _set_needs(self, needs: dict[str, Needs]) -> None:
        self._needs = needs
        self._fill()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.finder.entry.setFocus()
        self._library.refresh()

    def _show_pair(self, target: str, draft: str | None) -> None:
        self._tabs.setCurrentIndex(0)
        self._current = target
        self._fill()
        if draft is not None:
            self.details.select_draft(draft)

    def _searched(self) -> None:
        self._named = None
        self._fill()
        if self.finder.matches:
            self.list.setCurrentRow(1)
            self.list.scrollToTop()

    def _found(self, model: ModelInfo) -> None:
        self._named = model
        if beside := [drafter for drafter in model.drafters if drafter.missing]:  # Still on offer after its download.
            self._library.on_hub.setdefault(model.name, beside)
        if self._current not in self.finder.matches:
            self._current = model.name
        self._fill()
        self._estimate()

    def _fill(self) -> None:
        stock, named, matched = self._library.stock, self._named, self._current in self.finder.matches
        local = list(stock.local if stock else ())
        if named is not None and stock is not None and (here := stock.find(named.name)):
            # A model that is on this disk is shown as it now is. One that is half here keeps what the hub told.
            named = replace(named, missing=here.missing, removable=True) if here.missing else here
        apart = [named] if named and named not in local and not matched else []
        local = [model for model in local if not apart or model.name != apart[0].name]
        usable = [model for model in local if model.label not in ("unsupported", "drafter")]
        self._entries = {model.name: (model, None, "") for model in (*apart, *local)}
        if matched and named and self._current:
            self._entries[self._current] = (named, None, "")
        offers: dict[bool, list[ListEntry]] = {False: [], True: []}
        for pair in stock.catalogue if stock else ():
            offers[pair.older].append(
                _pair_row(pair, self._needs.get(pair.title), stock is not None and pair.title == stock.recommended)
            )
            note = pair.note + _UNTRIED * (not pair.tried)
            self._entries[pair.title] = (pair.target, pair.draft.name, note)
        sections = {
            "On the hub, most downloaded first": self.finder.rows(),
            "By name": [self._row(model) for model in apart],
            "On this machine": [self._row(model) for model in usable],
            "Trained drafters on this machine": [model_row(model) for model in local if model.drafter],
            "Recommended pairs": offers[False],
            "Older pairs": offers[True],
            "Cannot be used": [model_row(model) for model in local if model.label == "unsupported"],
        }
        rows = [each for title, found in sections.items() if found for each in (ListEntry(title), *found)]
        if stock is not None and self._current not in self._entries and not matched:
            self._current = usable[0].name if usable else stock.recommended
        self.list.fill(rows or [ListEntry("Looking for models…")], self._current)
        self.finder.files.setVisible(matched and self.finder.files.count() > 1)
        self.details.setVisible(self._current in self._entries)
        if self._current in self._entries:
            self.details.show_model(*self._entries[self._current])

    def _row(self, model: ModelInfo) -> ListEntry:
        return model_row(model, self._needs[model.name].speed if model.name in self._needs else "")

    def _select(self, key: str) -> None:
        if key in self.finder.matches or self._current in self.finder.matches:
            self._named = None
        self._current, self.details.target = key, None
        self._show_problem("")
        self.finder.choose(key)
        self._fill()

    def _load(self, target: str, draft: str | None) -> None:
        if target == self.details.loaded[0]:
            self.draft_chosen.emit(draft)
        else:
            self.model_chosen.emit(target, draft)
        self.accept()

    def _reload(self, target: str) -> None:
        """A model finds its mmproj file, and plans memory for it, as it loads."""
        if target == self.details.loaded[0]:
            self.reload_requested.emit()

    def _confirm_removal(self, model: ModelInfo) -> None:
        if model.name in self.details.loaded:
            self._show_problem(f"{model.title} is loaded. Unload it first.")
            return
        if not model.removable:
            self._named = None
            self._library.set_opened([path for path in self._library.opened if path != model.name])
            return
        question = QMessageBox(QMessageBox.Icon.Question, "Remove a model", "", QMessageBox.StandardButton.Cancel, self)
        question.setTextFormat(Qt.TextFormat.PlainText)
        mmproj = "If Draftlight downloaded its mmproj file, that goes with the last model that uses it."
        question.setText(f"Delete {model.title} from the Hugging Face cache? It can be downloaded again.")
        question.setInformativeText(mmproj if model.mmproj_path else "")
        question.addButton("Delete", QMessageBox.ButtonRole.DestructiveRole).clicked.connect(
            lambda: self._remove(model)
        )
        question.finished.connect(question.deleteLater)
        question.open()

    def _remove(self, model: ModelInfo) -> None:
        self._named = None
        self._library.ask(self, "removal", lambda _: internal.remove(model.name), lambda _: self._library.refresh())

    def _show_problem(self, problem: str) -> None:
        self.unsetCursor()
        self.problem.setText(problem)
        self._problem_box.setVisible(bool(problem))
        self.way_out.hide()

    def _show_progress(self, progress: Progress | None) -> None:
        left = self._time_left.after(progress)
        if progress is not None:
            if self._progress_box.isHidden():
                self._show_problem("")
            done = f": {format_size(progress.done)}" if progress.total else ""
            self._step.setText(progress.message + done + f" · {left}" * bool(left))
            self._bar.setMaximum(1000 if progress.total else 0)
            self._bar.setValue(1000 * progress.done // max(progress.total, 1))
        self._progress_box.setVisible(progress is not None)


def _pair_row(pair: CataloguePair, needs: Needs | None, recommended: bool) -> ListEntry:
    used = [pair.target, pair.draft]
    missing = sum(model.missing for model in used)
    detail = f"{format_size(missing)} download" if missing else "downloaded"
    chip, tone = ("suits this machine", "good") if recommended else ("" if pair.tried else "untried", "")
    if needs is not None:
        speed = needs.speed if needs.memory.fits else "too large here"
        detail = " · ".join(filter(None, (speed, f"{format_size(needs.memory.needed)} of memory", detail)))
    detail = "sees · " * bool(pair.target.sees or pair.target.mmproj) + detail
    return ListEntry(pair.title, detail, chip, tone, pair.title, tooltip="\nwith ".join(model.name for model in used))
