"""How text is cut into words before byte pairs are merged. A GGUF file holds only the name of its way."""

from dataclasses import dataclass

_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _by_letters(number: str, letter: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|{_LEAD}[{letter}]+|{number}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(number: str, tail: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{tail}|{_LEAD}{_UPPER}+{_LOWER}*{tail}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class Splitting:
    patterns: tuple[str, ...]
    """Each cuts the pieces that the one before left."""
    whole_words: bool = False
    """A word that is in the vocabulary is one token, whatever the merges say."""
    adds_start: bool = False
    """Whether a start token is added where the file does not say."""


_WAYS = {
    "llama-bpe llama3 llama-v3 falcon3": Splitting((_by_letters(_THREE_DIGITS),), whole_words=True, adds_start=True),
    "dbrx smaug-bpe": Splitting((_by_letters(_THREE_DIGITS),)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez": Splitting((_by_letters(_DIGIT),)),
    "qwen35": Splitting((_by_letters(_DIGIT, r"\p{L}\p{M}"),)),
    "tekken pixtral": Splitting((_by_case(_DIGIT),), whole_words=True, adds_start=True),
    "gpt-4o llama4": Splitting((_by_case(_THREE_DIGITS, _CONTRACTION + "?"),)),
    "smollm starcoder refact command-r exaone minerva-7b": Splitting((_DIGIT, _GPT2)),
    "gpt-2 phi-2 mpt olmo": Splitting((_GPT2,)),
    "deepseek-coder": Splitting(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", _DIGIT)
    ),
    "default": Splitting((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
}
SPLITTINGS = {name: way for names, way in _WAYS.items() for name in names.split()}
