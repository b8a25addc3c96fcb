"""Guesses from a model with another tokenizer, passed through text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from draftlight.chat.vocabulary import Vocabulary
from draftlight.decoding.drafters.model import ModelDrafter
from draftlight.decoding.drafters.protocol import Candidate, Path, Places
from draftlight.decoding.pacing import Pacer
from draftlight.runners.protocol import Runner, shared_prefix
from draftlight.runners.sampling import SampledToken, SamplingParams
from draftlight.trace.settings import MAX_DRAFT
from draftlight.vision.spans import PictureToken

_SEGMENT = 32  # target tokens; earlier text is encoded once, in segments of about this size
_OPEN = 2  # draft tokens; so many of the text's last may be spelled otherwise once more follows


class TranslatedDrafter(ModelDrafter):
    def __init__(self, runner: Runner, encode: Callable[[str], list[int]], own: Vocabulary, target: Vocabulary) -> None:
        super().__init__(runner, runner.vocab_size)
        self.branches = False
        self._encode, self._own, self._target = encode, own, target
        self._target_ids = target.ids_by_piece
        self._tokens: list[int] = []
        self._translated: list[int] = []
        self._ends = [(0, 0)]
        """Where each segment ends, in `_tokens` and in `_translated`."""
        self._rest: tuple[list[int], bytes, SampledToken] | None = None
        """A draft token that spells more than one target token goes on to answer the next call."""
        self._closed = (0, 0)
        """The length of the round's text, and how many of its draft tokens will stay as they are."""

    def own_tokens(self, text: list[int]) -> list[int]:
        text = self.pictures(text) if self.pictures else text
        same = shared_prefix(self._tokens, text)
        while self._ends[-1][0] >= max(same, 1):
            self._ends.pop()
        start, count = self._ends[-1]
        self._tokens = list(text)
        del self._translated[count:]
        for at in range(start + _SEGMENT, len(text) - _SEGMENT):
            if at >= start + _SEGMENT and self._begins_word(text[at]):
                self._translated += self._translate(text[start:at], first=not start)
                start = at
                self._ends.append((at, len(self._translated)))
        return self._translated + self._translate(text[start:], first=not start)

    def follow(self, text: list[int], position: int, params: SamplingParams, pacer: Pacer) -> None:
        if self.head:  # The last tokens may yet be spelled otherwise, and `params` has the target's ids.
            self.head.follow(self.own_tokens(text)[:-_OPEN], position, SamplingParams(), pacer)

    def overlooks(self, token: int) -> bool:
        return False  # The rows are tokens of the other vocabulary.

    def guess(self, text: list[int], places: Places, params: SamplingParams, position: int) -> list[Candidate | None]:
        return super().guess(text, places, replace(params, constraint=None), position)

    def alternatives(self, first: Candidate) -> Iterator[Candidate]:
        return iter(())  # The runners-up are tokens of the other vocabulary.

    def _pick(self, text: list[int], path: Path, params: SamplingParams, position: int) -> SampledToken | None:
        if self._closed[0] != len(text):
            self._closed = len(text), len(self.own_tokens(text)) - _OPEN
        text = [*text, *path]
        if self._rest is not None and self._rest[0] == text:
            _, piece, sampled = self._rest
        else:
            own = self.own_tokens(text)
            closed = max(min(self._closed[1], len(own)), len(own) - MAX_DRAFT, 1)
            # The noise belongs to token ids, which the two models do not share, so the best guess is the likeliest.
            greedy = SamplingParams(top_choices=params.top_choices, drafting=True)
            if (said := self._pick_after(own[:closed], own[closed:], greedy, position)) is None:
                return None
            piece = self._own.piece(said.token_id)
            choices = ((self._first_token(self._own.piece(own_id))[0], p) for own_id, p in said.top_choices)
            sampled = said._replace(top_choices=tuple((token, p) for token, p in choices if token is not None))
        token, rest = self._first_token(piece)
        if token is None or (params.limit is not None and token >= params.limit):
            return None
        self._rest = ([*text, token], rest, sampled._replace(top_choices=())) if rest else None
        return sampled._replace(token_id=token)

    def _begins_word(self, token: int) -> bool:
        piece = self._target.piece(token) if token >= 0 else b""
        return piece.startswith(b" ") and piece[1:2].isalpha()

    def _translate(self, tokens: Sequence[int], first: bool) -> list[int]:
        own: list[int] = []
        for run in (list(run) for _, run in groupby(tokens, lambda token: token < 0)):
            own += map(_flipped, run) if run[0] < 0 else self._translate_words(run, first and not own)
        return own

    def _translate_words(self, tokens: Sequence[int], first: bool) -> list[int]:
        text = b"".join(map(self._target.piece, tokens)).decode(errors="ignore")
        if self._own.drops_first_space and not first:
            text = text.removeprefix(" ")  # The tokenizer puts it back.
        return [token for token in self._encode(text) if token < self.runner.vocab_size]

    def _first_token(self, piece: bytes) -> tuple[int | None, bytes]:
        """The longest target token that `piece` begins with, and what is left."""
        for length in range(len(piece), 0, -1):
            if (token := self._target_ids.get(piece[:length])) is not None:
                return token, piece[length:]
        return None, b""


def untranslated(tokens: Sequence[int]) -> list[int]:
    """For `DraftPictures`: tokens that are the draft's own already. They are negative until they are read."""
    return list(map(_flipped, tokens))


def _flipped(token: int) -> int:
    return token if isinstance(token, PictureToken) else ~token
