"""Reads a prompt a chunk at a time, so that it shows progress and can be stopped."""

from collections.abc import Iterator
from contextlib import suppress
from threading import Event

from draftlight.runners.prompt_cache import PromptCache
from draftlight.system.errors import CancelledError
from draftlight.trace.events import Progress
from draftlight.vision.spans import spans_in


def prefill(cache: PromptCache, tokens: list[int], cancel: Event, *, draft: bool = False) -> Iterator[Progress]:
    start, vision = cache.resume(tokens), cache.vision
    for chunk in cache.prefill(tokens, start):
        spans = [span for _, span in spans_in(tokens[chunk.start : chunk.stop])]
        doing = "looking at the picture" if spans else "reading the prompt"
        message = f"The draft is {doing}" if draft else doing.capitalize()
        yield Progress("prompt", message, chunk.start - start, len(tokens) - start)
        with suppress(CancelledError):
            for span in spans:
                if vision and not (cancel.is_set() or vision.is_encoded(span)):
                    vision.encode(span, cancel)
        if cancel.is_set():
            return
