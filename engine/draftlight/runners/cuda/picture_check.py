"""A text with made-up pictures, for the check at load of a model that can see."""

from torch import Tensor

from draftlight.runners.cuda.memory import WIDTHS
from draftlight.runners.cuda.passes import Passes
from draftlight.vision.picture import Picture
from draftlight.vision.spans import Embeddings, PictureSpan, spans_in

_COLUMNS, _WORDS, _ROWS_COMPARED = 3, 5, 8
_LENGTHS = (21, WIDTHS[-1] + 2)
"""One takes the kernels of a reply, at a width that has no graph, and one those of a prompt."""


def made_up_span(rows: Embeddings, name: str, grid: tuple[int, int] | None, both_ways: bool) -> PictureSpan:
    """Spans with other rows need other names."""
    picture = Picture(b"", name, "image/png", 1, 1, animated=False)
    return PictureSpan(
        picture=picture,
        length=len(rows),
        placeholder=0,
        grid=grid,
        both_ways=both_ways,
        source="",
        embed=lambda _: rows,
    )


def logits(passes: Passes, picture_rows: int) -> list[Tensor]:
    """Those within each picture and after it. `picture_rows` is as in `RunnerOptions`."""
    description, found = passes.weights.description, list[Tensor]()
    has_grids = any(one.rotary.axes for one in description.attentions)

    def words(count: int) -> list[int]:
        return [(300 + 41 * at % 700) % description.vocab_size for at in range(len(text), len(text) + count)]

    def run(tokens: list[int], last: int) -> Tensor:
        start = len(text)
        text.extend(tokens)
        passes.place_pictures([(at, span) for at, span in spans_in(text) if span.grid])
        # A picture's first rows are those that its mask changes most.
        return passes.run(tokens, start, last, (start, len(text)))[:_ROWS_COMPARED].clone()

    text: list[int] = []
    passes.cache.wipe()
    try:
        run(words(_WORDS), 0)
        for length in (*_LENGTHS, *[picture_rows] * (picture_rows > _LENGTHS[-1])):
            if length <= min(passes.chunk, passes.context - len(text) - _WORDS):
                # The rows are embeddings of words, since noise could make a trained model magnify any rounding.
                rows = passes.embed(description.embedding, words(length)) * description.embedding_scale
                grid = (length // _COLUMNS, _COLUMNS) if has_grids else None
                span = made_up_span(rows.cpu().numpy(), str(len(text)), grid, picture_rows > 0)
                found += [run(span.tokens(), length if length in _LENGTHS else 1), run(words(_WORDS), _WORDS)]
    finally:
        passes.place_pictures([])
    return found
