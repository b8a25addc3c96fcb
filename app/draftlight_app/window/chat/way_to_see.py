"""Below the news that a model cannot see: the offer of its mmproj file, or else of a model that can."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from draftlight import internal
from draftlight.internal import MissingMmproj, format_size
from draftlight.models import ModelInfo
from draftlight_app.window.kit.widgets import STRETCH, button, label, row
from draftlight_app.window.models import Library
from draftlight_app.window.state.loader import Loader
from draftlight_app.worker import UNNAMED


class WayToSee(QWidget):
    def __init__(self, library: Library, loader: Loader, done: Callable[[], object]) -> None:
        super().__init__()
        self._library, self._loader = library, loader
        self._act: Callable[[], object] = lambda: None
        self._about, self._button = label("Looking for a model that can see…", wrap=True), button("", "primary")
        self._button.clicked.connect(lambda: (done(), self._act()))
        layout = row(self._about, self._button, STRETCH, spacing=10, margins=(0, 0, 8, 4))
        layout.setStretch(0, 100)
        self.setLayout(layout)
        self._button.hide()
        self._follow_download(library.progress)
        library.progressed.connect(self._follow_download)
        model, loaded = loader.request.model, library.stock.find_all(library.running) if library.stock else []
        library.ask(
            self,
            "seeing",
            lambda _: internal.missing_mmproj(model) or internal.seeing_model(loaded=loaded),
            partial(self._offer, model),
            self._about.setText,
        )

    def _offer(self, loaded: str, way: MissingMmproj | ModelInfo) -> None:
        loader, fetch = self._loader, self._library.download_mmproj
        if isinstance(way, MissingMmproj):
            about, text = way.question, "Download and Reload"
            # The user may have taken another model during the download.
            self._act = partial(fetch, loaded, lambda: loader.load() if loader.request.model == loaded else None)
        else:
            self._act = load = partial(loader.load, model=way.name, draft=UNNAMED)
            if way.ready and way.mmproj:
                about, text = f"{way.title} could see. {way.mmproj.question}", "Download and Load"
                self._act = partial(fetch, way.name, load)
            elif way.ready:
                about, text = f"{way.title} can see, and is on this machine.", "Load It"
            else:
                about, text = f"{way.title} can see, and suits this machine.", f"Get It ({format_size(way.size)})"
        self._about.setText(about)
        self._button.setText(text)
        self._button.show()

    def _follow_download(self, progress: object) -> None:
        """There is one at a time."""
        self._button.setEnabled(progress is None)
