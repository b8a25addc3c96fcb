"""markdown-it as a chat needs it: tables and TeX on, HTML off, and enough marks to find each token in the source."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_ENVIRONMENTS = r"(?:equation|align|gather)\*?"
_INLINE_MATH = re.compile(
    r"\$\$(?P<display>[^$]{1,2000})\$\$|\\\[(?P<bracket>.{1,2000}?)\\\]|\\\((?P<paren>.{1,2000}?)\\\)"
    rf"|(?P<environment>\\begin\{{{_ENVIRONMENTS}\}}.{{1,2000}}?\\end\{{{_ENVIRONMENTS}\}})"
    # Pandoc's rule keeps "$5 and $10" as text: no space inside the signs, and no digit after them.
    r"|(?<![\w$])\$(?P<dollar>[^\s$`](?:[^$`\n]{0,2000}[^\s$`\\])?)\$(?![\d$])",
    re.DOTALL,
)
_OPENER = re.compile(rf"\$\$|\\\[|\\begin\{{{_ENVIRONMENTS}\}}")
_PARAGRAPH_LINES = 100
_InlineRule = Callable[[StateInline, bool], bool]


def _inline_math(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\" or not (match := _INLINE_MATH.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("math", "", 0)
        token.content = match[match.lastgroup or 0]
        token.meta = {"start": match.start(), "end": match.end(), "display": match.lastgroup not in ("paren", "dollar")}
    state.pos = match.end()
    return True


def _block_math(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keeps the lines of a formula together, so that one that begins with a minus is no list item."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]

    opener = _OPENER.match(line(start))
    if opener is None or state.is_code_block(start):
        return False
    closer = opener[0].replace("[", "]").replace("begin", "end")
    _, closed_here, after = line(start)[opener.end() :].partition(closer)
    if after.strip():
        return False
    if silent:
        return True
    last, closed = start, bool(closed_here)
    while not closed and last + 1 < end and not state.isEmpty(last + 1) and state.sCount[last + 1] >= state.blkIndent:
        last += 1
        closed = closer in line(last)
    token = state.push("math_block", "", 0)
    token.content = "\n".join(line(number) for number in range(start, last + 1)).rstrip()
    token.map = [start, last + 1]
    state.line = last + 1
    return True


def _end_long_paragraph(state: StateBlock, line: int, _end: int, silent: bool) -> bool:
    """An open paragraph is parsed again at each step, so one of very many lines becomes several."""
    return silent and line - state.line >= _PARAGRAPH_LINES


def _with_span(rule: _InlineRule) -> _InlineRule:
    """Leaves the end of what the rule read on its last token: the text of a link may recur in its address."""

    def spanned(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        found = rule(state, silent)
        if found and len(state.tokens) > count:
            state.tokens[-1].meta = {"start": start, "end": state.pos}
        return found

    return spanned


def _parser() -> MarkdownIt:
    # The core rules would change offsets. A reference definition would vanish, and reach back into closed blocks.
    parser = MarkdownIt("js-default").disable(["normalize", "inline", "text_join", "reference"])
    parser.inline.ruler.before("escape", "math", _inline_math)
    parser.inline.ruler.at("link", _with_span(rules_inline.link))
    parser.inline.ruler.at("image", _with_span(rules_inline.image))
    parser.inline.ruler.at("autolink", _with_span(rules_inline.autolink))
    parser.block.ruler.before("table", "math_block", _block_math, {"alt": ["paragraph", "blockquote", "list"]})
    parser.block.ruler.before("table", "long_paragraph", _end_long_paragraph, {"alt": ["paragraph"]})
    return parser


PARSER = _parser()
