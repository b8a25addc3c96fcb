import pytest
from PySide6.QtCore import QLocale, Qt
from PySide6.QtTest import QTest

from draftlight_app.window.kit.numbers import DecimalBox, WholeBox

LOCALES = ["en_US", "de_DE", "fr_FR", "de_CH", "ar_EG", "hi_IN"]


@pytest.fixture
def typed(qtbot):
    def typed(box, locale, text):
        qtbot.addWidget(box)
        box.setLocale(QLocale(locale))
        box.setValue(3)
        box.selectAll()
        for character in text:
            box.lineEdit().insert(character)
        QTest.keyClick(box, Qt.Key.Key_Return)
        value = box.value()
        box.interpretText()  # What it shows must mean the same.
        assert box.value() == value
        return value

    return typed


@pytest.mark.parametrize("locale", LOCALES)
def test_either_decimal_sign_means_a_fraction(typed, locale):
    cases = {"0.7": 0.7, "0,7": 0.7, ",5": 0.5, "1.125": 1.125, "1,125": 1.125, "0.005": 0.005, "500": 100, "1e1": 3}
    cases |= {"\u0660\u066b\u0667": 0.7, "\uff10\u3002\uff17": 0.7}
    assert {
        text: typed(DecimalBox(decimals=4, maximum=100, keyboardTracking=False), locale, text) for text in cases
    } == cases


@pytest.mark.parametrize("locale", LOCALES)
def test_a_whole_number_may_be_grouped_and_a_fraction_is_never_read_as_one(typed, locale):
    cases = {"4096": 4096, "4.096": 4096, "4,096": 4096, "4 096": 4096, "1.000.000": 10**6, "1.5": 3, "8k": 3}
    assert {text: typed(WholeBox(maximum=2**24, keyboardTracking=False), locale, text) for text in cases} == cases


@pytest.mark.parametrize(
    ("locale", "text", "value"),
    [("de_DE", "1.500", 1500), ("en_US", "1.500", 1.5), ("en_US", "1,500", 1500), ("en_US", "1.500,5", 1500.5)],
)
def test_the_locale_decides_where_both_readings_are_possible(typed, locale, text, value):
    assert typed(DecimalBox(decimals=3, maximum=10**5, suffix=" GB"), locale, text) == value
