"""A draft model's own view of the pictures in the target's text."""

from collections.abc import Callable, Sequence

from draftlight.runners.protocol import shared_prefix
from draftlight.vision.picture import Picture, PictureError
from draftlight.vision.spans import spans_in


class DraftPictures:
    """Replaces all from a picture's first row to its last."""

    def __init__(self, tokens_of: Callable[[Picture], list[int]] | None = None) -> None:
        """Without `tokens_of` the draft cannot see, and has only the words."""
        self._tokens_of = tokens_of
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
                    self._own += [*text[self._end : at], *self._seen(span.picture)]
                self._end = at + span.length
        self._text[same:] = text[same:]
        return self._own + text[self._end :] if self._end else text

    def _seen(self, picture: Picture) -> list[int]:
        try:
            return self._tokens_of(picture) if self._tokens_of else []
        except PictureError:  # One that only the target can take.
            return []


def between_rows(tokens: Sequence[int]) -> list[int]:
    """From the first row of a picture to its last."""
    (start, _), *_ = spans = spans_in(tokens)
    return list(tokens[start : spans[-1][0] + spans[-1][1].length])
