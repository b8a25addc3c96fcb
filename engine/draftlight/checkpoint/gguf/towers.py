"""An mmproj file as a `Tower`: transformers' config and tensor names, with what llama.cpp's converter did undone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from draftlight.checkpoint.base import why_unreadable
from draftlight.checkpoint.families.family import Config, GgufValues
from draftlight.checkpoint.gguf.header import Header
from draftlight.checkpoint.tensors import ConvertedTensor, FileTensor, Tensor
from draftlight.checkpoint.tower import Tower, published_processor
from draftlight.system.errors import UnsupportedError

_SOUND = ("a.", "mm.a.")
_GELU = "gelu_pytorch_tanh"
_GEMMA4_NORMS = {
    "ln1": "input_layernorm",
    "attn_post_norm": "post_attention_layernorm",
    "ln2": "pre_feedforward_layernorm",
    "ffn_post_norm": "post_feedforward_layernorm",
}


@dataclass(frozen=True, eq=False)
class _Rearranged:
    """A `Tensor` with the numbers of others in another order. It is small, so it is read whole."""

    sources: Sequence[FileTensor]
    shape: tuple[int, ...]
    arrange: Callable[..., NDArray[np.float32]]
    kind = "F32"

    @property
    def nbytes(self) -> int:
        return sum(source.nbytes for source in self.sources)

    def floats(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        whole = self.arrange(*(source.floats() for source in self.sources))
        return np.ascontiguousarray(whole.reshape(self.shape)[start:stop])

    def blocks(self, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        values = self.floats(start, stop)
        return values.reshape(len(values), math.prod(self.shape[1:])).view(np.uint8)


class Reader:
    """Takes a file's tensors one by one. Raises `KeyError` or `ValueError` for one that is missing or misshapen."""

    def __init__(self, header: Header, text: Mapping[str, Any]) -> None:
        self.values, self.text, self.text_width = GgufValues(header.values, {}), text, text["hidden_size"]
        self.left = {name: tensor for name, tensor in header.tensors.items() if not name.startswith(_SOUND)}
        self.tensors: dict[str, Tensor] = {}
        self.width, self.patch = self.number("embedding_length"), self.number("patch_size")
        self.epsilon = float(f"{self.values.get('vision.attention.layer_norm_epsilon', 1e-6):.6g}")
        self.processor: Config = {key: self._colours(key) for key in ("image_mean", "image_std")}
        """What the file says of it. The family's published values fill in the rest."""
        self.processor["do_normalize"] = True

    def number(self, key: str, default: int | None = None) -> int:
        if type(value := self.values.get(f"vision.{key}", default)) is not int or value < 1:
            raise ValueError(f"clip.vision.{key}")
        return value

    def _colours(self, key: str) -> list[float]:
        red, green, blue = self.values[f"vision.{key}"]
        return [round(float(value), 7) for value in (red, green, blue)]

    def take(self, stored: str, *shape: int) -> FileTensor:
        if (tensor := self.left.pop(stored)).shape != shape:
            raise ValueError(f"the shape of {stored}")
        return tensor

    def weight(self, stored: str, name: str, *shape: int) -> None:
        self.tensors[f"{name}.weight"] = self.take(f"{stored}.weight", *shape)

    def biased(self, stored: str, name: str, *shape: int) -> None:
        self.weight(stored, name, *shape)
        self.tensors[f"{name}.bias"] = self.take(f"{stored}.bias", shape[0])

    def rows(self, stored: str, axis: int = 0) -> int:
        return self.left[f"{stored}.weight"].shape[axis]


def read_tower(header: Header, read: Callable[[Reader], Config], text: Mapping[str, Any], placeholder: int) -> Tower:
    """`read` is one of the functions below, and `text` the config of the language model."""
    reader = Reader(header, text)
    stored = list(reader.left.values())
    config = read(reader)
    if reader.left:
        raise UnsupportedError(f"it holds a tensor, {min(reader.left)[:80]}, that such a tower does not usually have")
    if reason := why_unreadable(stored):
        raise UnsupportedError(reason)
    config["text_config"] = {"hidden_size": reader.text_width} | config.get("text_config", {})
    config["image_token_id"] = placeholder
    processor = published_processor(config) | reader.processor
    return Tower(config=config, processor=processor, tensors=reader.tensors, files=header.files)


def _siglip(reader: Reader, prefix: str) -> Config:
    width, patch, size, layers = reader.width, reader.patch, reader.number("image_size"), reader.number("block_count")
    reader.biased("v.patch_embd", f"{prefix}.embeddings.patch_embedding", width, 3, patch, patch)
    reader.weight("v.position_embd", f"{prefix}.embeddings.position_embedding", (size // patch) ** 2, width)
    reader.biased("v.post_ln", f"{prefix}.post_layernorm", width)
    # The converter once gave each of these two the other's name, and such files are still on the hub.
    up, down = ("ffn_down", "ffn_up") if reader.rows("v.blk.0.ffn_up", 1) != width else ("ffn_up", "ffn_down")
    inner = reader.rows(f"v.blk.0.{up}")
    for number in range(layers):
        stored, layer = f"v.blk.{number}", f"{prefix}.encoder.layers.{number}"
        for part in ("q", "k", "v", "out"):
            reader.biased(f"{stored}.attn_{part}", f"{layer}.self_attn.{part}_proj", width, width)
        for norm in (1, 2):
            reader.biased(f"{stored}.ln{norm}", f"{layer}.layer_norm{norm}", width)
        reader.biased(f"{stored}.{up}", f"{layer}.mlp.fc1", inner, width)
        reader.biased(f"{stored}.{down}", f"{layer}.mlp.fc2", width, inner)
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": reader.number("attention.head_count"),
        "image_size": size,
        "patch_size": patch,
        "layer_norm_eps": reader.epsilon,
        "hidden_act": _GELU,
    }


def smolvlm(reader: Reader) -> Config:
    vision, scale = _siglip(reader, "vision_model"), reader.number("projector.scale_factor")
    reader.weight("mm.model.fc", "connector.modality_projection.proj", reader.text_width, reader.width * scale**2)
    if reader.values.get("vision.preproc_image_size"):  # Early files leave it out.
        reader.processor["size"] = {"longest_edge": reader.number("preproc_image_size")}
    return {"model_type": "idefics3", "vision_config": vision, "scale_factor": scale}


def gemma3(reader: Reader) -> Config:
    vision = _siglip(reader, "vision_tower") | {"vision_use_head": False}
    projection = reader.take("mm.input_projection.weight", reader.width, reader.text_width)
    norm = ConvertedTensor(reader.take("mm.soft_emb_norm.weight", reader.width), lambda values: values - np.float32(1))
    reader.tensors["multi_modal_projector.mm_input_projection_weight"] = projection
    reader.tensors["multi_modal_projector.mm_soft_emb_norm.weight"] = norm
    side = vision["image_size"] // reader.patch // reader.number("projector.scale_factor", 4)
    return {"model_type": "gemma3", "vision_config": vision, "mm_tokens_per_image": side**2}


def qwen35(reader: Reader) -> Config:
    width, patch, layers = reader.width, reader.patch, reader.number("block_count")
    merge, inner = reader.number("spatial_merge_size", 2), reader.rows("v.blk.0.ffn_up")
    positions, merged = reader.rows("v.position_embd"), width * merge**2
    frames = [reader.take(f"v.patch_embd.weight{end}", width, 3, patch, patch) for end in ("", ".1")]
    convolution = _Rearranged(frames, (width, 3, 2, patch, patch), lambda *both: np.stack(both, 2))
    reader.tensors["visual.patch_embed.proj.weight"] = convolution
    reader.tensors["visual.patch_embed.proj.bias"] = reader.take("v.patch_embd.bias", width)
    reader.weight("v.position_embd", "visual.pos_embed", positions, width)
    for number in range(layers):
        stored, layer = f"v.blk.{number}", f"visual.blocks.{number}"
        for norm in (1, 2):
            reader.biased(f"{stored}.ln{norm}", f"{layer}.norm{norm}", width)
        reader.biased(f"{stored}.attn_qkv", f"{layer}.attn.qkv", 3 * width, width)
        reader.biased(f"{stored}.attn_out", f"{layer}.attn.proj", width, width)
        reader.biased(f"{stored}.ffn_up", f"{layer}.mlp.linear_fc1", inner, width)
        reader.biased(f"{stored}.ffn_down", f"{layer}.mlp.linear_fc2", width, inner)
    reader.biased("v.post_ln", "visual.merger.norm", width)
    reader.biased("mm.0", "visual.merger.linear_fc1", merged, merged)
    reader.biased("mm.2", "visual.merger.linear_fc2", reader.text_width, merged)
    if reader.values.get("vision.image_min_pixels") and reader.values.get("vision.image_max_pixels"):
        least, most = reader.number("image_min_pixels"), reader.number("image_max_pixels")
        reader.processor["size"] = {"shortest_edge": least, "longest_edge": most}
    vision = {
        "depth": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_heads": reader.number("attention.head_count"),
        "patch_size": patch,
        "spatial_merge_size": merge,
        "out_hidden_size": reader.text_width,
        "num_position_embeddings": positions,
    }
    return {"model_type": reader.text["model_type"].removesuffix("_text"), "vision_config": vision}


def gemma4(reader: Reader) -> Config:
    width, patch, layers = reader.width, reader.patch, reader.number("block_count")
    head, inner = reader.rows("v.blk.0.attn_q_norm"), reader.rows("v.blk.0.ffn_up")
    queries, keys = reader.rows("v.blk.0.attn_q"), reader.rows("v.blk.0.attn_k")
    positions, pool = reader.rows("v.position_embd", 1), reader.number("projector.scale_factor", 3)
    clipped, standardised = "v.blk.0.attn_q.input_min" in reader.left, "v.std_bias" in reader.left
    patches = _colours_last(reader.take("v.patch_embd.weight", width, 3, patch, patch), width)
    table = reader.take("v.position_embd.weight", 2, positions, width)
    reader.tensors["vision_tower.patch_embedder.input_proj.weight"] = patches
    reader.tensors["vision_tower.patch_embedder.position_embedding_table"] = table
    linears = {
        "attn_q": ("self_attn.q_proj", queries, width),
        "attn_k": ("self_attn.k_proj", keys, width),
        "attn_v": ("self_attn.v_proj", keys, width),
        "attn_out": ("self_attn.o_proj", width, queries),
        "ffn_gate": ("mlp.gate_proj", inner, width),
        "ffn_up": ("mlp.up_proj", inner, width),
        "ffn_down": ("mlp.down_proj", width, inner),
    }
    for number in range(layers):
        stored, layer = f"v.blk.{number}", f"vision_tower.encoder.layers.{number}"
        for part, (name, rows, columns) in linears.items():
            reader.weight(f"{stored}.{part}", f"{layer}.{name}.linear", rows, columns)
            for limit in ("input_min", "input_max", "output_min", "output_max") * clipped:
                scalar = replace(reader.take(f"{stored}.{part}.{limit}", 1), shape=())
                reader.tensors[f"{layer}.{name}.{limit}"] = scalar
        for part in "qk":
            reader.weight(f"{stored}.attn_{part}_norm", f"{layer}.self_attn.{part}_norm", head)
        for part, name in _GEMMA4_NORMS.items():
            reader.weight(f"{stored}.{part}", f"{layer}.{name}", width)
    for name in ("std_bias", "std_scale") * standardised:
        reader.tensors[f"vision_tower.{name}"] = reader.take(f"v.{name}", width)
    reader.weight("mm.input_projection", "embed_vision.embedding_projection", reader.text_width, width)
    vision = {
        "patch_size": patch,
        "pooling_kernel_size": pool,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": queries // head,
        "num_key_value_heads": keys // head,
        "head_dim": head,
        "rms_norm_eps": reader.epsilon,
        "position_embedding_size": positions,
        "use_clipped_linears": clipped,
        "standardize": standardised,
    }
    # No file says this. Only E2B and E4B, the two with per-layer embeddings, read a picture causally.
    both_ways = None if reader.text["hidden_size_per_layer_input"] else "vision"
    return {"model_type": "gemma4", "vision_config": vision, "text_config": {"use_bidirectional_attention": both_ways}}


def gemma4_unified(reader: Reader) -> Config:
    width, pool = reader.width, reader.number("projector.scale_factor", 3)
    inputs, positions = 3 * (reader.patch * pool) ** 2, reader.rows("v.position_embd", 1)
    table = reader.take("v.position_embd.weight", 2, positions, width)
    reader.tensors |= {
        "embed_vision.patch_ln1.weight": _colours_last(reader.take("v.patch_norm.1.weight", inputs)),
        "embed_vision.patch_ln1.bias": _colours_last(reader.take("v.patch_norm.1.bias", inputs)),
        "embed_vision.patch_dense.weight": _colours_last(reader.take("v.patch_embd.weight", width, inputs), width),
        "embed_vision.patch_dense.bias": reader.take("v.patch_embd.bias", width),
        "embed_vision.pos_embedding": _Rearranged([table], (positions, 2, width), lambda both: both.swapaxes(0, 1)),
    }
    reader.biased("v.patch_norm.2", "embed_vision.patch_ln2", width)
    reader.biased("v.patch_norm.3", "embed_vision.pos_norm", width)
    projection = "embed_vision.multimodal_embedder.embedding_projection"
    reader.weight("mm.input_projection", projection, reader.text_width, width)
    cutting = {"patch_size": reader.patch, "pooling_kernel_size": pool}
    sizes = {"mm_embed_dim": width, "output_proj_dims": width, "mm_posemb_size": positions}
    return {"model_type": "gemma4_unified", "vision_config": cutting | sizes | {"rms_norm_eps": reader.epsilon}}


def _colours_last(tensor: FileTensor, *rows: int) -> Tensor:
    """GGUF lists a patch's red, then its green, then its blue; transformers lists it pixel by pixel."""
    shape = (*rows, math.prod(tensor.shape[len(rows) :]))
    return _Rearranged([tensor], shape, lambda values: values.reshape(*rows, 3, -1).swapaxes(-1, -2))
