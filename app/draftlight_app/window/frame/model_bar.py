"""The pickers for target and draft, and the model manager behind them, joined to the loader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from draftlight.internal import RefusedError
from draftlight_app.window.kit.widgets import row
from draftlight_app.window.models import Library, ModelManager, PairPicker
from draftlight_app.window.models.saved_prompts import SavedPrompts
from draftlight_app.window.state.alerts import Alert
from draftlight_app.window.state.session import Session

_OPENED, _MOST_OPENED = "window.opened", 20


class ModelBar(QWidget):
    def __init__(self, session: Session, library: Library) -> None:
        super().__init__()
        self._loader = loader = session.loader
        self._alerts, self._library, self._replies = session.alerts, library, session.replies
        library.opened = [path for path in session.preferences.get(_OPENED, list[Any]()) if isinstance(path, str)]
        library.opened_changed.connect(lambda: session.preferences.set(_OPENED, library.opened))
        library.download_ended.connect(self._download_ended)
        library.refused.connect(self._refused)
        self.manager: ModelManager | None = None
        self.picker = PairPicker(library)
        self.picker.manage_requested.connect(self.manage)
        self._join(self.picker)
        self.setLayout(row(self.picker))
        self._downloaded, self._read_ahead = False, session.read_ahead
        loader.changed.connect(self._changed)
        loader.progressed.connect(self._progressed)

    def manage(self) -> None:
        if self.manager is None:
            self.manager = ModelManager(self._library, self)
            self.manager.threads_chosen.connect(lambda threads: self._loader.configure(threads=threads))
            self.manager.storage.add_cache(SavedPrompts.TITLE, SavedPrompts.ABOUT, SavedPrompts(self._read_ahead))
            self.manager.reload_requested.connect(self._reload)
            self._join(self.manager)
        self._show_pair()
        self.manager.show()
        self.manager.raise_()

    def _join(self, chooser: PairPicker | ModelManager) -> None:
        loader = self._loader
        chooser.model_chosen.connect(lambda model, draft: loader.load(model=model, draft=draft))
        chooser.draft_chosen.connect(loader.set_draft)
        chooser.unload_requested.connect(loader.unload)

    def _reload(self) -> None:
        """Loading would stop a reply, so during one it is only offered."""
        if self._replies.live:
            text = "The model will see pictures once it is loaded again."
            self._alerts.add(Alert("model", text, "warning", ("Load Again", self._loader.load)))
        else:
            self._loader.load()

    def _changed(self) -> None:
        self._show_pair()
        info, opened, stock = self._loader.info, self._library.opened, self._library.stock
        names = (info.model, info.draft) if info else ()
        listed = {*opened, *(model.name for model in (stock.local if stock else ()))}
        if new := [name for name in names if name and name not in listed and Path(name).is_absolute()]:
            self._library.set_opened([*new, *opened][:_MOST_OPENED])
        # A scan reads tokenizers, and would slow the first reply, so there must be a reason for it.
        if not self._loader.loading and (self._downloaded or self._loader.info is None):
            self._downloaded = False
            self._library.refresh()

    def _download_ended(self, text: str, failed: bool) -> None:
        if self.manager is None or not self.manager.isVisible():
            self._alerts.replace(Alert("download", text, "error" if failed else "note", ("Open Models", self.manage)))

    def _refused(self, refusal: RefusedError, again: Callable[[], object]) -> None:
        def retry() -> None:
            self._alerts.clear("download")
            again()

        if self.manager is None or not self.manager.isVisible():
            self._alerts.replace(Alert("download", str(refusal), "error", ("Try again", retry), refusal=refusal))

    def _progressed(self) -> None:
        progress = self._loader.progress
        self._downloaded |= progress is not None and progress.stage == "download"

    def _show_pair(self) -> None:
        request, active = self._loader.request, self._loader.info or self._loader.loading
        model, draft = (request.model, request.draft or None) if active else (None, None)
        self.picker.set_pair(model, draft)
        self._library.running = (model, draft)
        if self.manager is not None:
            self.manager.set_pair(model, draft, loading=self._loader.loading)
            self.manager.set_threads(request.threads)
            self.manager.set_contexts(self._loader.contexts)
