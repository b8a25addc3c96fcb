"""The pickers for target and draft, and the model manager behind them, joined to the loader."""

from PySide6.QtWidgets import QWidget

from draftlight_app.window.kit.widgets import row
from draftlight_app.window.models import Library, ModelManager, PairPicker
from draftlight_app.window.state.loader import Loader


class ModelBar(QWidget):
    def __init__(self, loader: Loader, library: Library) -> None:
        super().__init__()
        self._loader, self._library = loader, library
        self.manager: ModelManager | None = None
        self.picker = PairPicker(library)
        self.picker.manage_requested.connect(self.manage)
        self._join(self.picker)
        self.setLayout(row(self.picker))
        self._downloaded = False
        loader.changed.connect(self._changed)
        loader.progressed.connect(self._progressed)

    def manage(self) -> None:
        if self.manager is None:
            self.manager = ModelManager(self._library, self)
            self.manager.threads_chosen.connect(lambda threads: self._loader.configure(threads=threads))
            self._join(self.manager)
        self._show_pair()
        self.manager.show()
        self.manager.raise_()

    def _join(self, chooser: PairPicker | ModelManager) -> None:
        loader = self._loader
        chooser.model_chosen.connect(lambda model, draft: loader.load(model=model, draft=draft))
        chooser.draft_chosen.connect(loader.set_draft)
        chooser.unload_requested.connect(loader.unload)

    def _changed(self) -> None:
        self._show_pair()
        # A scan reads tokenizers, and would slow the first reply, so there must be a reason for it.
        if not self._loader.loading and (self._downloaded or self._loader.info is None):
            self._downloaded = False
            self._library.refresh()

    def _progressed(self) -> None:
        progress = self._loader.progress
        self._downloaded |= progress is not None and progress.stage == "download"

    def _show_pair(self) -> None:
        request = self._loader.request
        pair = (request.model, request.draft) if self._loader.info or self._loader.loading else (None, None)
        self.picker.set_pair(*pair)
        if self.manager is not None:
            self.manager.set_pair(*pair)
            self.manager.set_threads(request.threads)
            self.manager.set_context(request.context)
