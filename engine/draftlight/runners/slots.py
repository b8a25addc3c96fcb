"""Which token each slot of a tuned runner's cache holds, and what a pass therefore has to move and compute.

The text's tokens lie in the slots of their positions. Node n of the last pass's tree lies n slots after the text.
"""

from collections.abc import Sequence

from draftlight.runners.protocol import shared_prefix
from draftlight.runners.tree import NO_GUESSES, ROOT, Tree
from draftlight.vision.spans import PictureSpan, spans_in, whole_spans

Moves = list[tuple[int, int]]
"""From which slot to which. Each goes down, and they must be made in order, before the pass."""


class Slots:
    def __init__(self) -> None:
        self.text: list[int] = []
        self.tree = NO_GUESSES
        self._grids: list[tuple[int, PictureSpan]] = []
        self._searched = 0
        """So many of the text's tokens have been searched for those."""

    def cached(self, tokens: Sequence[int]) -> int:
        shared = whole_spans(tokens, shared_prefix(self.text, tokens))
        return shared + len(self._path(tokens, shared))

    def keep(self, tokens: Sequence[int], most: int) -> Moves:
        """Keep only what is cached of the first `most` tokens, which then is `text`."""
        shared = whole_spans(tokens, min(shared_prefix(self.text, tokens), most))
        path = self._path(tokens, shared)[: most - shared]
        self.text[shared:], self.tree = tokens[shared : shared + len(path)], NO_GUESSES
        return [(shared + node, shared + depth) for depth, node in enumerate(path) if node != depth]

    def keep_for(self, text: list[int], tree: Tree, first: int) -> Moves:
        """Keep what a pass can use whose picks begin at node `first`. If `self.tree` has nodes, `tree` begins so."""
        if first == ROOT or self.text != text:
            return self.keep(text, len(text) - (first == ROOT))
        same = min(shared_prefix(list(zip(*self.tree, strict=True)), list(zip(*tree, strict=True))), first)
        self.tree = Tree(tree.tokens[:same], tree.parents[:same])
        return []

    def grids(self, text: Sequence[int]) -> list[tuple[int, PictureSpan]]:
        """For `rotary_positions`, of the text that a pass is about to compute. Only its new tokens are searched."""
        known = min(self._searched, len(self.text))
        new = [(at, span) for at, span in spans_in(text, known) if span.grid and at >= known]
        self._grids, self._searched = [one for one in self._grids if one[0] < known] + new, len(text)
        return self._grids

    def _path(self, tokens: Sequence[int], shared: int) -> list[int]:
        """The nodes that spell how `tokens` go on after the text."""
        path: list[int] = []
        if shared == len(self.text):
            for node, (token, parent) in enumerate(zip(*self.tree, strict=True)):
                at = shared + len(path)
                if at < len(tokens) and token == tokens[at] and parent == (path[-1] if path else ROOT):
                    path.append(node)
        return path
