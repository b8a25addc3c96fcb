"""Named draft settings of the loaded pair."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QWidget

from draftlight import DraftlightError, EngineInfo, Settings
from draftlight.measure import delete_preset, presets, save_preset
from draftlight_app.window.insight.common.parts import narrow
from draftlight_app.window.kit.widgets import IconButton, button, column, label, row, tip
from draftlight_app.window.state.moves import USUAL, values_of


class PresetsBar(QWidget):
    chosen = Signal(dict)
    reported = Signal(str, str)
    """A message, and the role of the label that shows it."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        super().__init__()
        self._settings = settings
        self._info: EngineInfo | None = None
        self._presets: dict[str, dict[str, Any]] = {}
        self.names, self.save = narrow(QComboBox()), button("Save")
        self.delete = IconButton("ph.trash", "Delete this preset")
        self.names.setEditable(True)
        self.names.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.names.setCompleter(None)  # type: ignore[arg-type]
        self.names.setAccessibleName("Preset of draft settings")
        if (field := self.names.lineEdit()) is not None:
            field.setPlaceholderText("Choose one, or type a name")
            field.returnPressed.connect(self._enter)
        self.save.setToolTip(tip("Save the sliders under this name, for this pair of models."))
        self.names.textActivated.connect(self._apply)
        self.names.currentTextChanged.connect(self._enable)
        self.save.clicked.connect(self._save)
        self.delete.clicked.connect(self._delete)
        self.setLayout(
            column(label("Preset of draft settings", "muted"), row(self.names, self.save, self.delete), spacing=2)
        )

    def show_pair(self, info: EngineInfo | None, name: str = "") -> None:
        self._info, self._presets = info, {}
        try:
            self._presets = presets(info.model, info.draft) if info else {}
        except DraftlightError as error:
            self.reported.emit(str(error), "error")
        self.names.clear()
        self.names.addItems(sorted(self._presets, key=str.casefold))
        self.names.setCurrentIndex(self.names.findText(name))
        self.setEnabled(info is not None)
        self._enable()

    @property
    def _name(self) -> str:
        return self.names.currentText().strip()

    def _enable(self) -> None:
        self.save.setText("Replace" if self._name in self._presets else "Save")
        self.save.setEnabled(bool(self._name))
        self.delete.setEnabled(self._name in self._presets)

    def _enter(self) -> None:
        if self._name and self._name not in self._presets:
            self._save()

    def _apply(self, name: str) -> None:
        if name in self._presets:
            self.chosen.emit(USUAL | self._presets[name])

    def _save(self) -> None:
        values = values_of(self._settings())
        self._change(lambda info: save_preset(info.model, info.draft, self._name, values), "Saved")

    def _delete(self) -> None:
        self._change(lambda info: delete_preset(info.model, info.draft, self._name), "Deleted")

    def _change(self, change: Callable[[EngineInfo], None], done: str) -> None:
        if self._info is None:
            return
        try:
            change(self._info)
        except DraftlightError as error:
            self.reported.emit(str(error), "error")
        else:
            self.reported.emit(f"{done} the preset “{self._name}”.", "muted")
            self.show_pair(self._info, self._name)
