"""Whether one model can draft for another, judged by the tokens themselves."""

import hashlib
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from draftlight.checkpoint.base import Checkpoint
from draftlight.system.errors import DraftlightError

# Models of one family differ in a few added tokens. A guess is only ever a guess, so those cost a rejection at most.
_ONE_SIDED_SHARE = 0.02


@dataclass(frozen=True)
class PairFit:
    kind: Literal["same", "translated", "unfit"]
    """`same`: token ids mean the same to both. `translated`: guesses must pass through text."""
    reason: str


SAME = PairFit("same", "It has the target's vocabulary.")
TRANSLATED = PairFit("translated", "Its vocabulary differs, so its guesses pass through text and it will gain less.")


def vocabulary_digest(checkpoint: Checkpoint) -> str:
    """Tells families apart without their files. It covers ids where no model keeps special tokens."""
    tokens = checkpoint.vocabulary()
    text = "\n".join(token or "" for token in tokens[1000:30000] or tokens)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def check_pair(target: Checkpoint, draft: Checkpoint) -> PairFit:
    wanted = target.vocabulary()
    try:
        offered = draft.vocabulary()
    except DraftlightError as error:
        return PairFit("unfit", str(error))
    one_sided = clashes = 0
    for ours, theirs in zip_longest(wanted, offered):
        if ours != theirs:
            one_sided += ours is None or theirs is None
            clashes += ours is not None and theirs is not None
    if not clashes and one_sided <= _ONE_SIDED_SHARE * len(wanted):
        return SAME
    if set(wanted).isdisjoint(filter(None, offered)):
        return PairFit("unfit", "It has no token in common with the target, so it would never guess right.")
    return TRANSLATED
