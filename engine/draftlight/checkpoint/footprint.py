"""The few numbers about a model from which its memory on any runner follows."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from draftlight.checkpoint.base import Checkpoint
from draftlight.checkpoint.description import Experts, Matrix, Model
from draftlight.checkpoint.families import text_config
from draftlight.checkpoint.file_layout import FileLayout
from draftlight.checkpoint.formats import EIGHT_BITS, FLOAT_KINDS, FORMATS
from draftlight.checkpoint.gguf.mmproj_size import MmprojSize, mmproj_size
from draftlight.checkpoint.tower import Tower
from draftlight.system.errors import UnsupportedError


class StoredMatrix(NamedTuple):
    kind: str
    rows: int
    columns: int
    copies: int = 1

    @property
    def packed_bytes(self) -> int:
        format = FORMATS.get(self.kind, EIGHT_BITS)
        return self.copies * self.rows * self.columns * format.stored_bytes // format.block


@dataclass(frozen=True, kw_only=True)
class Footprint:
    parameters: int
    kv_bytes_per_token: int
    """The 16-bit keys and values of one token."""
    sliding: tuple[tuple[int, int], ...] = ()
    """For each sliding layer, its window and its share of `kv_bytes_per_token`."""
    state_bytes: int = 0
    journal_bytes: int = 0
    """Of the recurrent layers: their states, and their inputs for one token."""
    max_context: int = 2**31
    matrices: tuple[StoredMatrix, ...] = ()
    """Those that a pass reads. Empty if the tuned runners cannot run the model."""
    embedding: StoredMatrix | None = None
    """None for a model that is not on this disk, if its size is not known."""
    tied: bool = True
    """The embedding is the head, and so among `matrices`."""
    head: StoredMatrix | None = None
    """None for a trained drafter that scores with its target's."""
    layer_table: StoredMatrix | None = None
    """A second embedding, which is never the head."""
    vector_bytes: int = 0
    """Norms, routers and the like, as float32."""
    routed: int = 0
    """Through how many of a layer's experts a token goes."""
    idle: tuple[StoredMatrix, ...] = ()
    """The experts among `matrices` that a token does not go through."""
    hidden_size: int = 0
    widest: int = 0
    """The most inputs of a matrix, which sets the size of a pass's activations."""
    is_gguf: bool = False
    layout: FileLayout | None = None
    """Of a GGUF file whose header has been read."""
    needs_llama_cpp: bool = False
    """Only llama.cpp can run it."""
    hosted: bool = False
    """It is a trained drafter, which runs inside its target's runner."""
    tower: Tower | None = field(default=None, compare=False, repr=False)
    mmproj: MmprojSize | None = None
    """The tower as llama.cpp runs it."""

    @property
    def picture_rows(self) -> int:
        return self.tower.picture_rows if self.tower else 0

    @property
    def tuned(self) -> bool:
        return bool(self.matrices)

    @property
    def table_bytes(self) -> int:
        """The part of `packed_bytes` that only looks tokens up."""
        return sum(table.packed_bytes for table in (None if self.tied else self.embedding, self.layer_table) if table)

    @property
    def packed_bytes(self) -> int:
        """Its weights as the file has them, or at 8 bits where that is no format of the tuned runners."""
        return sum(matrix.packed_bytes for matrix in self.matrices) + self.table_bytes

    @property
    def widened(self) -> tuple[str, ...]:
        """Its quantised types that the tuned runners hold at 8 bits."""
        return tuple(sorted({matrix.kind for matrix in self.matrices} - {*FORMATS, *FLOAT_KINDS}))


def model_footprint(model: Model) -> Footprint:
    def stored(matrix: Matrix) -> StoredMatrix:
        return StoredMatrix(model[matrix].kind, matrix.shape[0] // matrix.stacked, matrix.shape[1], matrix.stacked)

    description, nets = model.description, model.description.delta_nets
    matrices = Counter(map(stored, description.matrices()))
    caches = [(one.window, 2 * 2 * one.kv_heads * one.head_size) for one in description.attentions if not one.source]
    embedding, layer_table = [*map(stored, description.tables()), None, None][:2]
    mixtures = (layer.feed_forward for layer in description.layers if isinstance(layer.feed_forward, Experts))
    routed = max((experts.chosen for experts in mixtures), default=0)
    return Footprint(
        parameters=sum(math.prod(parameter.shape) for parameter in description.parameters()),
        kv_bytes_per_token=sum(size for _, size in caches),
        sliding=tuple((window, size) for window, size in caches if window and not description.feed),
        state_bytes=sum(4 * net.value_heads * net.key_size * net.value_size for net in nets),
        journal_bytes=sum(4 * net.journal_size for net in nets),
        matrices=tuple(matrix._replace(copies=count * matrix.copies) for matrix, count in matrices.items()),
        embedding=embedding,
        tied=description.head == description.embedding,
        head=stored(description.head) if description.owns(description.head) else None,
        layer_table=layer_table,
        vector_bytes=sum(4 * math.prod(vector.shape) for vector in description.vectors()),
        routed=routed,
        idle=tuple(one._replace(copies=n * (one.copies - routed)) for one, n in matrices.items() if one.copies > 1),
        hidden_size=description.hidden_size,
        hosted=description.feed is not None,
        widest=max(matrix.columns for matrix in matrices),
    )


def measure(checkpoint: Checkpoint) -> Footprint:
    try:
        found = model_footprint(Model(checkpoint.name, checkpoint.description, checkpoint.tensors))
    except UnsupportedError:
        # MXFP4 folders hold two weights in each unsigned byte.
        counts = (math.prod(one.shape) * (2 if one.kind == "U8" else 1) for one in checkpoint.tensors.values())
        found = Footprint(parameters=sum(counts), kv_bytes_per_token=kv_bytes_per_token(checkpoint.config_values))
    found = replace(found, max_context=checkpoint.max_context, is_gguf=checkpoint.is_gguf, tower=checkpoint.tower)
    found = replace(found, mmproj=mmproj_size(checkpoint.mmproj) if checkpoint.mmproj else None)
    return replace(found, layout=checkpoint.layout, needs_llama_cpp=bool(checkpoint.needs_llama_cpp))


def kv_bytes_per_token(config: Mapping[str, Any]) -> int:
    """For a model of any family, from its config alone."""
    values = text_config(config)

    def number(*keys: str) -> int:
        return next((values[key] for key in keys if type(values.get(key)) is int and values[key] > 0), 0)

    layers, heads = number("num_hidden_layers", "n_layer", "num_layers"), number("num_attention_heads", "n_head")
    if isinstance(kinds := values.get("layer_types"), list):
        layers = sum(str(kind).endswith("attention") and kind != "linear_attention" for kind in kinds)
    head_size = number("head_dim") or number("hidden_size", "n_embd") // max(heads, 1)
    indexed = number("indexer_head_dim") // (number("indexer_compress_ratio") or 1)
    return 2 * layers * (2 * (number("num_key_value_heads") or heads) * head_size + indexed)
