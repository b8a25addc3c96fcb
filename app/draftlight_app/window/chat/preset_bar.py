"""Chooses, saves and deletes presets of system prompt and sampling."""

from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from draftlight_app.window.kit.widgets import IconButton, button, row
from draftlight_app.window.state.alerts import Alert
from draftlight_app.window.state.presets import Presets
from draftlight_app.window.state.session import Session


class PresetBar(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._alerts, self._presets = session.alerts, Presets(session.preferences, session.conversation)
        self.names, self.save, self.delete = QComboBox(), button("Save"), IconButton("ph.trash", "Delete this preset")
        field = QLineEdit(placeholderText="Choose one, or type a name", maxLength=80)
        self.names.setLineEdit(field)
        self.names.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.names.setCompleter(None)  # type: ignore[arg-type]
        self.names.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.names.setMinimumWidth(100)
        self.names.setAccessibleName("Preset of system prompt and sampling")
        self.save.setToolTip("Keep this chat's system prompt and sampling under this name.")
        layout = row(self.names, self.save, self.delete)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        field.returnPressed.connect(lambda: None if self._name in self._presets.names() else self._save())
        self.names.textActivated.connect(self._apply)
        self.names.currentTextChanged.connect(self._enable)
        self.save.clicked.connect(self._save)
        self.delete.clicked.connect(self._delete)
        session.conversation.opened.connect(self._show)
        session.conversation.settings_changed.connect(self._enable)
        self._show()

    @property
    def _name(self) -> str:
        return self.names.currentText().strip()

    def _show(self, name: str = "") -> None:
        self.names.clear()
        self.names.addItems(self._presets.names())
        self.names.setCurrentIndex(self.names.findText(name or next(iter(self._presets.in_use()), "")))
        self._enable()

    def _enable(self) -> None:
        known, same = self._name in self._presets.names(), self._name in self._presets.in_use()
        self.save.setText("In use" if same else "Replace" if known else "Save")
        self.save.setEnabled(bool(self._name) and not same)
        self.delete.setEnabled(known)

    def _apply(self, name: str) -> None:
        if name in self._presets.names():
            with self._alerts.catching("settings"):
                self._presets.apply(name)

    def _save(self) -> None:
        if name := self._name:
            self._presets.save(name)
            self._show(name)

    def _delete(self) -> None:
        name = self._name
        preset = self._presets.delete(name)

        def undo() -> None:
            self._presets.restore(name, preset)
            self._show(name)

        self._show()
        self._alerts.replace(Alert("settings", f"Deleted the preset “{name}”.", "note", ("Undo", undo)))
