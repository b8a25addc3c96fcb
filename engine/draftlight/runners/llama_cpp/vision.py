"""Pictures through llama.cpp's own towers.

A tower has a child process of its own, so Stop or a crash there costs neither the model nor its cache. Another one,
without weights, counts a picture's rows, and so waits for neither.
"""

import functools
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.gguf.mmproj_size import MmprojSize
from draftlight.checkpoint.stamps import require_unchanged, stamp
from draftlight.checkpoint.tensors import fingerprint
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError
from draftlight.system.llama_cpp import library
from draftlight.system.llama_cpp.facts import Encoded
from draftlight.system.remote import Remote
from draftlight.vision.kept import KeptSpans
from draftlight.vision.picture import Picture, PictureError
from draftlight.vision.spans import Layout, PictureSpan

TOWER = "draftlight.system.llama_cpp.tower"
IDLE_SECONDS = 120
"""A child that has had nothing to do for so long ends, which gives its memory back."""
_NARROWEST = 200
"""The ratio of a picture's sides. The library may scale a narrower one to nothing."""


class Child:
    """A `Tower` that is started when it is needed, for one thread at a time."""

    def __init__(self, checkpoint: Checkpoint, most_rows: int, threads: int) -> None:
        assert checkpoint.mmproj
        self.gpu: str | None = None
        self._name, self._files, self._mmproj = checkpoint.name, list(checkpoint.files), checkpoint.mmproj
        self._most_rows, self._threads = most_rows, threads
        self._stamps = [*checkpoint.stamps, stamp(checkpoint.mmproj)]
        self._lock, self._closed = threading.Lock(), False
        self._remote: Remote | None = None
        self._idle: threading.Timer | None = None

    @contextmanager
    def running(self, cancel: threading.Event | None = None) -> Iterator[Remote]:
        failed, remedy = f"llama.cpp failed in the vision tower of {self._name}", "Chats without pictures still work."
        with self._lock, library.crash_as(failed, remedy=remedy):
            if self._closed:
                raise DraftlightError("The model is unloaded. Load it again.")
            if self._idle:
                self._idle.cancel()
            try:
                yield self._remote if self._remote and self._remote.alive else self._start(cancel)
            except BaseException as error:
                if self._remote:  # After Stop it is still dying, and after a failure it may hold half a tower.
                    self._remote.close()
                if isinstance(error, NotEnoughMemoryError):
                    raise NotEnoughMemoryError(f"{error} Close other programs, or use a smaller context.") from None
                raise
            self._idle = threading.Timer(IDLE_SECONDS, self._end)
            self._idle.daemon = True
            self._idle.start()

    def close(self) -> None:
        self._closed = True
        self._end()

    def _start(self, cancel: threading.Event | None) -> Remote:
        require_unchanged(self._stamps)
        self._remote = remote = Remote(TOWER)
        tower = self._name, self._files, self._mmproj, self.gpu, self._threads, self._most_rows
        try:
            remote.call("Tower", *tower, keep=True, cancel=cancel)
        finally:
            logging.getLogger(__name__).info("llama.cpp, loading %s:\n%s", self._mmproj.name, remote.output()[-4000:])
        return remote

    def _end(self) -> None:
        with self._lock:
            if self._idle:
                self._idle.cancel()
            if self._remote:
                self._remote.close()
            self._remote = self._idle = None


class LlamaVision:
    """A `Vision`."""

    def __init__(self, checkpoint: Checkpoint, size: MmprojSize, threads: int) -> None:
        assert checkpoint.mmproj
        self.tower, self._counter = (Child(checkpoint, size.most_rows, some) for some in (threads, 0))
        self._name, self._one_pass = checkpoint.name, size.one_pass
        self._source = f"mtmd {library.installation().version} {fingerprint([checkpoint.mmproj])} {size.most_rows}"
        self._layouts: dict[tuple[int, int], tuple[list[str | int], bool, int]] = {}
        """By a picture's size: its texts and the lengths of its spans, and the tower's `facts`."""
        self._kept: KeptSpans[Encoded] = KeptSpans()

    def layout(self, picture: Picture) -> Layout:
        size = picture.width, picture.height
        unfit = PictureError(f"A picture of {size[0]:,} × {size[1]:,} pixels is too narrow for {self._name}. Crop it.")
        if max(size) > _NARROWEST * min(size):
            raise unfit
        if size not in self._layouts:
            with self._counter.running() as counter:
                self._layouts[size] = counter.call("layout", *size), *counter.call("facts")
        (pieces, both_ways, placeholder), parts = self._layouts[size], count()
        lengths = [piece for piece in pieces if isinstance(piece, int)]
        if not min(lengths, default=0) or (both_ways and max(lengths) > self._one_pass):
            raise unfit
        span = functools.partial(
            PictureSpan,
            picture=picture,
            placeholder=placeholder,
            both_ways=both_ways,
            source=self._source,
            embed=lambda span: self.encoded(span).rows,
        )
        return [piece if isinstance(piece, str) else span(part=next(parts), length=piece) for piece in pieces]

    def is_encoded(self, span: PictureSpan) -> bool:
        return span in self._kept

    def encode(self, span: PictureSpan, cancel: threading.Event | None = None) -> None:
        with self.tower.running(cancel) as tower:
            if tower.call("shown") != span.picture.digest:
                image = span.picture.image()
                tower.call("show", span.picture.digest, *image.size, image.tobytes(), cancel=cancel)
            found: Encoded = tower.call("encode", span.part, cancel=cancel)
        if len(found.rows) != span.length or not np.isfinite(found.rows).all():
            what = "no numbers" if len(found.rows) == span.length else f"{len(found.rows)} rows, not {span.length}"
            raise DraftlightError(f"The vision tower of {self._name} gives {what}. Its mmproj file may be damaged.")
        self._kept.add(span, found, found.rows.nbytes)

    def encoded(self, span: PictureSpan) -> Encoded:
        return self._kept.get(span, self.encode)

    def clear(self) -> None:
        self._kept.clear()

    def close(self) -> None:
        self.clear()
        self.tower.close()
        self._counter.close()
