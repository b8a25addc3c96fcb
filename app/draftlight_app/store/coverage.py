"""What a reply's model was given of its chat and of the chat's files."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from draftlight_app.store.attachments.ranges import Extent

_Count = Annotated[int, Meta(ge=0, le=2**32)]
How = Literal["whole", "chosen", "matches", "spread"]


@dataclass(frozen=True)
class FileCoverage:
    """It holds no word of the file, nor its name, so the file goes wholly with its own message."""

    key: _Count
    """The attachment's."""
    size: Annotated[int, Meta(ge=1, le=2**32)]
    """Of its text, in characters."""
    how: How
    spans: tuple[Extent, ...]
    """In order. None at all if the model did not see the file."""

    @property
    def share(self) -> float:
        return min(sum(max(end - start, 0) for start, end in self.spans) / self.size, 1.0)

    @property
    def in_passages(self) -> bool:
        return self.how in ("matches", "spread")


@dataclass(frozen=True)
class Coverage:
    left_out: _Count = 0
    """So many of the oldest messages. Their files may have been given all the same."""
    files: tuple[FileCoverage, ...] = ()
    passages_at: _Count = 0
    """The number of the message that the passages were put in."""
    unseen: _Count = 0
    """So many pictures were only named, since the model could not see."""
