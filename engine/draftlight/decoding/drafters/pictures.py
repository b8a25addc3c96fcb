"""A draft model's own view of the pictures in the target's text."""

from collections.abc import Callable

from draftlight.runners.protocol import shared_prefix
from draftlight.vision.picture import Picture, PictureError
from draftlight.vision.spans import PictureToken, spans_in

TokensOf = Callable[[Picture], list[int]]
"""A picture's rows, with the tokens around them."""


class DraftPictures:
    """Turns the target's text into one with the draft's tokens for each picture."""

    def __init__(self, target: TokensOf, draft: TokensOf | None) -> None:
        """A draft that cannot see has only the words."""
        self._target, self._draft = target, draft
        self._text: list[int] = []
        self._end = 0
        self._own: list[int] = []
        """The last text, where its last picture ends, and what stands for all before that."""

    def __call__(self, text: list[int]) -> list[int]:
        same = shared_prefix(self._text, text)
        if same < self._end or min(text[same:], default=0) < 0:
            self._end, self._own = 0, []
            for at, span in spans_in(text):
                if not span.part:
                    theirs = self._target(span.picture)
                    start = at - next(n for n, token in enumerate(theirs) if isinstance(token, PictureToken))
                    self._own += [*text[self._end : start], *self._seen(span.picture)]
                    self._end = start + len(theirs)
        self._text[same:] = text[same:]
        return self._own + text[self._end :] if self._end else text

    def _seen(self, picture: Picture) -> list[int]:
        try:
            return self._draft(picture) if self._draft else []
        except PictureError:  # One that only the target can take.
            return []
