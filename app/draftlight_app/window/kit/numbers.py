"""Fields for numbers that mean what was typed. Qt's own drop a foreign decimal sign, and read 0.7 as 7."""

import re
import unicodedata

from PySide6.QtCore import QLocale
from PySide6.QtGui import QValidator
from PySide6.QtWidgets import QDoubleSpinBox, QSpinBox

# Arabic has signs of its own, and a Chinese keyboard gives a full stop of its own.
_SIGNS = str.maketrans({"\u066b": ".", "\u3002": ".", "−": "-"} | dict.fromkeys(" '’\u066c", None))
_GROUPED = re.compile(r"(?P<whole>-?[1-9]\d{0,2}(?P<sign>[.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](?P<fraction>\d*))?")


def _read(box: QSpinBox | QDoubleSpinBox, text: str) -> float | None:
    """A point or a comma is the decimal sign, unless it can only part thousands or does so in the user's locale."""
    if text and text == box.specialValueText():
        return box.minimum()
    text = unicodedata.normalize("NFKC", text.removesuffix(box.suffix().strip())).translate(_SIGNS)
    whole, readings = isinstance(box, QSpinBox), []
    if re.fullmatch(r"-?\d+(?:[.,]0{0,2})?" if whole else r"-?(?:\d+[.,]?\d*|[.,]\d+)", text):
        readings.append(float(text.replace(",", ".")))
    if (grouped := _GROUPED.fullmatch(text)) and not (whole and grouped["fraction"]):
        number = float(f"{grouped['whole'].replace(grouped['sign'], '')}.{grouped['fraction'] or 0}")
        usual = grouped["sign"] == box.locale().groupSeparator() and number <= box.maximum()
        readings.insert(0 if usual else 1, number)
    return min(max(readings[0], box.minimum()), box.maximum()) if readings else None


def _state(box: QSpinBox | QDoubleSpinBox, text: str) -> QValidator.State:
    if _read(box, text) is not None:
        return QValidator.State.Acceptable
    return QValidator.State.Intermediate  # A key that was refused would join the digits around it: 1e3 as 13.


class WholeBox(QSpinBox):
    def validate(self, text: str, pos: int) -> tuple[QValidator.State, str, int]:
        return _state(self, text), text, pos

    def fixup(self, text: str) -> str:
        return text

    def valueFromText(self, text: str) -> int:
        return self.value() if (number := _read(self, text)) is None else int(number)


class DecimalBox(QDoubleSpinBox):
    def validate(self, text: str, pos: int) -> tuple[QValidator.State, str, int]:
        return _state(self, text), text, pos

    def fixup(self, text: str) -> str:
        return text

    def valueFromText(self, text: str) -> float:
        return self.value() if (number := _read(self, text)) is None else round(number, self.decimals())

    def textFromValue(self, value: float) -> str:
        locale = self.locale()
        locale.setNumberOptions(QLocale.NumberOption.OmitGroupSeparator)
        shortest = QLocale.FloatingPointPrecisionOption.FloatingPointShortest.value
        return locale.toString(round(value, self.decimals()), "f", shortest)
