"""How a document's text says what its page shows by position or by a line, and the limit on that text."""

import itertools
from collections import Counter
from collections.abc import Iterable

from draftlight import DraftlightError
from draftlight_app.store.records import LEFT_OUT

MAX_CHARACTERS, MAX_PAGES = 1_000_000, 1000
PICTURES = "pictures"
Paged = tuple[str, tuple[int, ...]]
"""A text, and where its pages begin."""
PdfPart = tuple[dict[int, str], Counter[str]]
"""The texts of some pages by their numbers, and what those leave out."""
_PLAIN = "0123456789+-−–=()"
_RAISED, _LOWERED = str.maketrans(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾"), str.maketrans(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎")
_SAME_ON_THE_LINE = ("st", "nd", "rd", "th", "®", "™", "©", "°", "*", "**", "†", "‡", ".", ",")
_WINGDINGS = {
    **{
        ("Wingdings", code): sign
        for code, sign in zip(b" JLo\xa8\xfb\xfc\xfd\xfe\xdf\xe0\xe8", " ☺☹☐☐✗✓☒☑←→→", strict=True)
    },
    **{("Wingdings 2", code): sign for code, sign in zip(b" OPRST\xa3", " ✗✓☑☒☒☐", strict=True)},
}


class ScanError(DraftlightError):
    """A PDF has no text on any of its `pages`."""

    pages = 0


def page_without_text(number: int) -> str:
    return f"[Page {number} has no text]"


def shifted(text: str, raised: bool) -> str:
    """10⁶ and H₂O. What Unicode cannot raise or lower is written as 2^(n+1) or v_(max)."""
    if not (inner := text.strip()) or inner in _SAME_ON_THE_LINE:
        return text
    if not inner.strip(_PLAIN):
        return text.translate(_RAISED if raised else _LOWERED)
    return text.replace(inner, f"{'^' if raised else '_'}({inner})")


def struck(text: str) -> str:
    return text.replace(inner, f"~~{inner}~~") if (inner := text.strip()) else text


def symbol(font: str, code: int) -> str:
    """These fonts draw other signs than their letters: in Symbol, "5 mg" reads 5 μg."""
    from pypdf._codecs import charset_encoding

    if code > 0xFF and code >> 8 != 0xF0:
        return chr(code)
    if font == "Symbol":
        return charset_encoding["/Symbol"][code & 0xFF]
    return _WINGDINGS.get((font, code & 0xFF), "\ufffd" if "dings" in font else chr(code & 0xFF))


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def with_left_out(text: str, name: str, left_out: Counter[str]) -> str:
    """Both the model and the window read this last line."""
    kinds = "; ".join(kind + f" ({count:,})" * (count > 1) for kind, count in left_out.items() if count)
    if kinds and not text:
        raise DraftlightError(f"No text could be read from {name}. The reader leaves out {kinds}.")
    return text.strip("\n") + f"\n\n{LEFT_OUT}{kinds}]" * bool(kinds)


def joined_pages(parts: Iterable[PdfPart], name: str) -> Paged:
    by_number, left_out = dict[int, str](), Counter[str]()
    for some, lost in parts:
        by_number |= some
        left_out.update(lost)
    texts = [by_number[number] for number in sorted(by_number)]
    if not any(map(str.isalnum, whole := "".join(texts))):
        scan = ScanError(f"{name} has no text; it is probably a scan. Run text recognition (OCR) on it first.")
        scan.pages = len(texts)
        raise scan
    left_out["pages without text, such as scans"] = texts.count("")
    left_out["letters that their font does not name, shown as \ufffd"] = whole.count("\ufffd")
    pages = [text.strip("\n") or page_without_text(number) for number, text in enumerate(texts, 1)]
    starts = itertools.accumulate((len(page) + 2 for page in pages[:-1]), initial=0)
    return with_left_out("\n\n".join(pages), name, left_out), tuple(starts)


def check_length(characters: int, name: str) -> None:
    if characters > MAX_CHARACTERS:
        raise DraftlightError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters. Attach a part of it.")
