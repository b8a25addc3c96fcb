"""Pictures through transformers' processors and towers, for every runner but llama.cpp."""

import copy
import functools
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from draftlight.checkpoint.tensors import fingerprint
from draftlight.checkpoint.tower import Tower
from draftlight.system.errors import DraftlightError, check_cancel
from draftlight.system.quiet import quiet
from draftlight.vision.kept import KeptSpans
from draftlight.vision.picture import Picture, PictureError
from draftlight.vision.place import Place
from draftlight.vision.spans import Embeddings, Layout, PictureSpan

if TYPE_CHECKING:
    from draftlight.vision.families import Family
    from draftlight.vision.network import Network


class Encoder:
    """A `Vision`. Until it meets a picture it imports no torch, and until it encodes one it reads no weights."""

    def __init__(self, name: str, tower: Tower, place: Place) -> None:
        self._name, self._tower, self._place = name, tower, place
        self._source = fingerprint(tower.files, tower.config, tower.processor)
        self._lock = threading.Lock()
        self._family: Family | None = None
        self._network: Network | None = None
        self._kept: KeptSpans[Embeddings] = KeptSpans()
        self._processed: tuple[str, Mapping[str, Any]] | None = None
        """The pixels of the picture whose tiles are being encoded."""

    def layout(self, picture: Picture) -> Layout:
        family = self._get_family()
        try:
            pieces = family.layout(picture.width, picture.height)
        except (ValueError, ZeroDivisionError):
            size = f"{picture.width:,} × {picture.height:,} pixels"
            raise PictureError(f"A picture of {size} is too narrow for {self._name}. Crop it.") from None
        span = functools.partial(
            PictureSpan,
            picture=picture,
            placeholder=family.config.image_token_id,
            both_ways=bool(self._tower.picture_rows),
            source=self._source,
            embed=self._embeddings,
        )
        parts = iter(range(len(pieces)))
        return [
            one if isinstance(one, str) else span(part=next(parts), length=one.length, grid=one.grid) for one in pieces
        ]

    def is_encoded(self, span: PictureSpan) -> bool:
        return span in self._kept

    def encode(self, span: PictureSpan, cancel: threading.Event | None = None) -> None:
        family = self._get_family()
        with self._errors(), self._place.watch():
            if self._network is None:
                from draftlight.vision.network import Network

                self._network = Network(self._tower, copy.deepcopy(family.config), self._place, cancel)
            if self._processed is None or self._processed[0] != span.picture.digest:
                self._processed = span.picture.digest, family.processor([span.picture.image()], return_tensors="np")
            check_cancel(cancel)
            rows = self._network(family.inputs(self._processed[1], span.part), cancel)
            if rows.shape != (wanted := (span.length, family.config.text_config.hidden_size)):
                raise ValueError(f"it gives rows of the shape {rows.shape}, where the model needs {wanted}")
            if not np.isfinite(rows).all():
                raise ValueError("its result is not a number")
        if span.part == sum(isinstance(one, PictureSpan) for one in self.layout(span.picture)) - 1:
            self._processed = None
        self._kept.add(span, rows, rows.nbytes)

    def clear(self) -> None:
        self._kept.clear()
        self._processed = None

    def close(self) -> None:
        self.clear()
        self._network = None

    def _embeddings(self, span: PictureSpan) -> Embeddings:
        return self._kept.get(span, self.encode)

    def _get_family(self) -> "Family":
        with self._lock:
            if self._family is None:
                with self._errors():
                    import transformers

                    from draftlight.vision.families import FAMILIES

                    config = transformers.AutoConfig.for_model(**copy.deepcopy(dict(self._tower.config)))
                    self._family = FAMILIES[config.model_type](config, copy.deepcopy(self._tower.processor))
            return self._family

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with quiet():
                yield
        except (DraftlightError, MemoryError):
            raise
        except Exception as error:  # The values of a model's files can make transformers raise anything.
            raise DraftlightError(f"The vision tower of {self._name} cannot be run: {str(error)[:300]}.") from error
