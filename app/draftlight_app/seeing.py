"""What a command or a client is told to do when its model cannot see."""

import functools
import time

from draftlight import internal, models


def remedy(model: str) -> str:
    """It reads the disk, and never the network."""
    if missing := internal.missing_mmproj(model):
        return f"`{missing.command}` downloads what it lacks. Then load the model again."
    if internal.is_on_disk(model) and models.look_up(model).sees:  # Its mmproj file may have come since the load.
        return "With the files that it has now, it can: load it again, or on another runner."
    return _other_than(model, int(time.monotonic() // 60))


@functools.lru_cache(maxsize=1)
def _other_than(model: str, _minute: int) -> str:
    """Kept for a while, since it opens every model on the disk, and a client may try again and again."""
    other = internal.seeing_model(loaded=[models.look_up(model)] if internal.is_on_disk(model) else [])
    if not other.ready:
        return f"{other.name} can, after a download of {internal.format_size(other.size)}."
    return f"{other.name} can" + (f", after `{other.mmproj.command}`." if other.mmproj and not other.sees else ".")
