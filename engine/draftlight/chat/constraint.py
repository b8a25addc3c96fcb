"""Holds a reply to a grammar, with llguidance."""

from collections.abc import Container, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.chat.grammar import Grammar
from draftlight.chat.markup import TAG
from draftlight.chat.output import MAX_PROPERTIES, Output, compiling, guidance
from draftlight.chat.prompt import Encoded, Prompter
from draftlight.chat.vocabulary import Vocabulary
from draftlight.runners.protocol import shared_prefix
from draftlight.runners.sampling import Constraint
from draftlight.system.errors import DraftlightError
from draftlight.system.validation import InvalidError

_KEPT = 128
"""Masks. A round asks about each node of its tree for the draft, and again for the target."""
_ROW_ITEMS = 5 * MAX_PROPERTIES
"""A row of the parser holds four items for each optional property. llguidance's own limit is reached at 500."""
_LIKELY = (b"a", b"1", b"t", b"f", b'"', b"{", b"[", b",", b"}", b"]")
"""What usually follows forced text in JSON, likeliest first."""


class Guide:
    """Makes the constraints of one model. Making it takes up to a second, to index the vocabulary."""

    def __init__(self, prompter: Prompter, vocabulary: Vocabulary, size: int, end_ids: frozenset[int]) -> None:
        self._form, self._first_space = prompter.format, vocabulary.drops_first_space
        self._end_ids = frozenset(token for token in end_ids if token < size)
        if not self._end_ids:
            raise DraftlightError("This model has no end token, so its replies cannot be constrained.")
        # The format's own tags are never text either, so that the model writes them as it was trained to.
        self._special = {
            name: token
            for name, token in prompter.template.tokens.items()
            if token < size and (token in vocabulary.control or (name in self._form.markup and TAG.fullmatch(name)))
        }
        special = {*self._special.values(), *self._end_ids}
        self._encode = partial(_encode, prompter, vocabulary, size)
        encode = partial(self._encode, special)  # llguidance takes a function with these attributes.
        vars(encode).update(tokens=[*map(vocabulary.piece, range(size))], special_token_ids=[*special])
        vars(encode).update(eos_token_id=min(self._end_ids), bos_token_id=None)
        self._tokenizer = guidance().LLTokenizer(guidance().TokenizerWrapper(encode), eos_token=sorted(self._end_ids))

    def constraint(self, output: Output, prompt: Encoded, resume: Sequence[int]) -> Constraint:
        grammar = Grammar(self._special, output, self._form.calls)
        lark = grammar.of_reply(prompt, self._first_space and not prompt.continues)
        llguidance, place = guidance(), "tools" if output.schema is None else "schema"
        limits = llguidance.LLParserLimits(verbose_errors=False, max_items_in_row=_ROW_ITEMS)
        matcher = compiling(llguidance.LLMatcher, self._tokenizer, lark, log_level=0, limits=limits)
        if matcher.is_error():
            raise InvalidError(place, f"cannot be made into a grammar: {_reason(matcher)}")
        if matcher.try_consume_tokens(begun := self._encode((), prompt.begun.encode())) < len(begun):
            raise InvalidError(place, "does not allow an answer that begins like the message to be continued.")
        constraint = _GrammarConstraint(matcher, self._tokenizer, self._end_ids, place)
        if constraint.allowed(resume) is None:
            raise InvalidError(place, "does not allow the resumed reply: it has ended, or was written without it.")
        return constraint


def _encode(prompter: Prompter, vocabulary: Vocabulary, size: int, avoided: Container[int], text: bytes) -> list[int]:
    """As in the middle of a reply."""
    for before in ("", "\n"):  # SentencePiece would put a space before the start.
        tokens = prompter.encode_text(before + text.decode())[len(prompter.encode_text(before)) if before else 0 :]
        usable = all(token < size and token not in avoided for token in tokens)
        if usable and b"".join(map(vocabulary.piece, tokens)) == text:
            return tokens
    spelled = (vocabulary.ids_by_piece.get(bytes([byte])) for byte in text)
    return [token for token in spelled if token is not None]


def _reason(matcher: Any) -> str:
    return str(matcher.get_error().splitlines()[0][:300])


class _GrammarConstraint:
    """Moves one parser to whichever reply it is asked about."""

    def __init__(self, matcher: Any, tokenizer: Any, end_ids: frozenset[int], place: str) -> None:
        self._matcher, self._tokenizer, self._end_ids, self._place = matcher, tokenizer, end_ids, place
        self._read: list[int] = []
        self._answer = lru_cache(_KEPT)(self._compute)

    def allowed(self, reply: Sequence[int]) -> NDArray[np.uint32] | None:
        return self._answer(tuple(reply))[0]

    def forced(self, reply: Sequence[int]) -> int | None:
        return self._answer(tuple(reply))[1]

    def _compute(self, reply: tuple[int, ...]) -> tuple[NDArray[np.uint32] | None, int | None]:
        matcher, wanted = self._matcher, list(reply)
        kept = shared_prefix(self._read, wanted)
        if not self._end_ids.isdisjoint(new := wanted[kept:]):
            return None, None
        matcher.rollback(len(self._read) - kept)
        self._read = wanted[: kept + matcher.try_consume_tokens(new)]
        fits = len(self._read) == len(wanted)
        answer = (np.frombuffer(matcher.compute_bitmask(), np.uint32), self._forced()) if fits else (None, None)
        if matcher.is_error():
            raise InvalidError(self._place, f"is too complex, or nothing fits it: {_reason(matcher)}")
        return answer

    def _forced(self) -> int | None:
        if self._matcher.is_stopped():
            return None
        if tokens := self._matcher.compute_ff_tokens():  # The mask allows no other.
            return int(tokens[0])
        # The last forced text could also be the start of a longer token, as ` "` is of ` "$`. Mostly it is not.
        if not (text := self._matcher.compute_ff_bytes()) or b"\xff" in text:
            return None
        for more in (*_LIKELY, b""):
            tokens = self._tokenizer.tokenize_bytes(text + more)
            if tokens and self._matcher.validate_tokens(tokens) == len(tokens):
                return int(tokens[0]) if text.startswith(self._tokenizer.decode_bytes(tokens[:1])) else None
        return None
