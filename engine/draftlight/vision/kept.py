"""What a tower has made of the latest pictures."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from draftlight.vision.memory import KEPT_BYTES
from draftlight.vision.spans import PictureSpan

T = TypeVar("T")


class KeptSpans(Generic[T]):
    """Up to `KEPT_BYTES`, but always the newest."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[int, tuple[T, int]] = OrderedDict()
        """Each with its bytes. The least recently used comes first."""

    def __contains__(self, span: PictureSpan) -> bool:
        return span.key in self._by_key

    def add(self, span: PictureSpan, encoded: T, nbytes: int) -> None:
        while self._by_key and sum(size for _, size in self._by_key.values()) + nbytes > KEPT_BYTES:
            self._by_key.popitem(last=False)
        self._by_key[span.key] = encoded, nbytes

    def get(self, span: PictureSpan, encode: Callable[[PictureSpan], None]) -> T:
        """`encode` adds a span that is missing."""
        if span not in self:
            encode(span)
        self._by_key.move_to_end(span.key)
        return self._by_key[span.key][0]

    def clear(self) -> None:
        self._by_key.clear()
