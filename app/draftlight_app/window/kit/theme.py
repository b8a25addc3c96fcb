"""Light and dark colours, the font size, and the style sheet made from them."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from string import Template

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPalette
from PySide6.QtWidgets import QApplication

import draftlight_resources

MODES = ("system", "light", "dark")
FONT_SIZES = range(8, 21)
"""Points."""
_RESOURCES = Path(draftlight_resources.__file__).parent


@dataclass(frozen=True, kw_only=True)
class Colours:
    dark: bool
    window: str
    sidebar: str
    surface: str
    raised: str
    border: str
    text: str
    muted: str
    accent: str
    on_accent: str
    selection: str
    accepted: str
    accepted_fill: str
    lookup: str
    lookup_fill: str
    side: str
    side_fill: str
    forced: str
    forced_fill: str
    tolerated: str
    tolerated_fill: str
    rejected: str
    rejected_fill: str
    discarded: str
    pending: str
    warning: str
    warning_fill: str
    danger: str
    keyword: str
    string: str
    number: str
    function: str


@cache
def read_colours(name: str) -> Colours:
    return Colours(**json.loads((_RESOURCES / "themes" / f"{name}.json").read_text(encoding="utf-8")))


class Theme(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.mode = "system"
        self.usual_font_size = max(QApplication.font().pointSize(), 10)
        self.font_size = self.usual_font_size
        self.colours = read_colours("light")
        self._applied: tuple[str, int] | None = None
        QApplication.styleHints().colorSchemeChanged.connect(self._follow_system)

    @property
    def caption_size(self) -> int:
        """For the labels of the top and bottom bars, which must fit on one line of a small screen."""
        return min(self.font_size - 1, 13)

    def apply(self, mode: str | None = None, font_size: int | None = None) -> None:
        """None keeps what is set."""
        if mode in MODES and mode != self.mode:
            self.mode = mode
            schemes = {"light": Qt.ColorScheme.Light, "dark": Qt.ColorScheme.Dark}
            # The title bar and the platform's own dialogs follow this hint.
            QApplication.styleHints().setColorScheme(schemes.get(mode, Qt.ColorScheme.Unknown))
        if font_size is not None and font_size in FONT_SIZES:
            self.font_size = font_size
        system = "dark" if QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark else "light"
        name = system if self.mode == "system" else self.mode
        application = QApplication.instance()
        if (name, self.font_size) == self._applied or not isinstance(application, QApplication):
            return
        if self._applied is None:
            application.setStyle("Fusion")
        self._applied = (name, self.font_size)
        self.colours = read_colours(name)
        font = application.font()
        font.setPointSize(self.font_size)
        application.setFont(font)
        application.setPalette(_palette(self.colours))
        application.setStyleSheet(
            Template((_RESOURCES / "themes" / "style.qss").read_text(encoding="utf-8")).substitute(
                asdict(self.colours),
                mode=name,
                icons=(_RESOURCES / "icons").as_posix(),
                title_size=round(self.font_size * 1.7),
                small_size=self.font_size - 1,
                caption_size=self.caption_size,
            )
        )
        self.changed.emit()

    def _follow_system(self) -> None:
        if self.mode == "system":
            self.apply()


@cache
def theme() -> Theme:
    return Theme()


def reading_font(scale: float = 1.0) -> QFont:
    """For messages: a little larger than the controls around them."""
    font = QApplication.font()
    font.setPointSizeF((theme().font_size + 1) * scale)
    return font


def mono_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPointSizeF(theme().font_size)
    return font


def application_icon() -> QIcon:
    return QIcon(str(_RESOURCES / "icons" / "draftlight.svg"))


def _palette(colours: Colours) -> QPalette:
    role = QPalette.ColorRole
    palette = QPalette(QColor(colours.surface), QColor(colours.window))
    texts = (role.WindowText, role.Text, role.ButtonText, role.ToolTipText, role.HighlightedText)
    for colour, roles in (
        (colours.window, (role.Window, role.Base)),
        (colours.surface, (role.AlternateBase, role.Button, role.ToolTipBase)),
        (colours.text, texts),
        (colours.muted, (role.PlaceholderText,)),
        (colours.selection, (role.Highlight,)),
        (colours.accent, (role.Accent, role.Link, role.LinkVisited)),
        (colours.border, (role.Mid,)),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in texts:
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(colours.discarded))
    return palette
