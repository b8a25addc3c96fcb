"""The tiny seeing models as GGUF files with an mmproj file, written in the way of llama.cpp's converter."""

import re

import gguf
import numpy as np
import transformers

from support.seeing import VOCABULARY, build_seeing, seeing_tokenizer
from support.tiny_gguf import finish, save_gguf

_PROJECTORS = {"idefics3": "idefics3", "gemma3": "gemma3", "gemma4": "gemma4v", "gemma4_unified": "gemma4uv"}
_LAYER = re.compile(r".+\.(?:layers|blocks)\.(\d+)\.(.+)")
_IN_A_LAYER = {
    r"self_attn\.([qkv])_proj": r"attn_\1",
    r"self_attn\.(o|out)_proj|attn\.proj": "attn_out",
    r"self_attn\.([qk])_norm": r"attn_\1_norm",
    r"attn\.qkv": "attn_qkv",
    r"(layer_)?norm1|input_layernorm": "ln1",
    r"(layer_)?norm2|pre_feedforward_layernorm": "ln2",
    "post_attention_layernorm": "attn_post_norm",
    "post_feedforward_layernorm": "ffn_post_norm",
    r"mlp\.(linear_)?fc1": "ffn_up",
    r"mlp\.(linear_)?fc2": "ffn_down",
    r"mlp\.(\w+)_proj": r"ffn_\1",
}
_OUTSIDE = {
    r".+\.(patch_embedding|patch_embed\.proj|input_proj|patch_dense)\.": "v.patch_embd.",
    r".+\.pos(ition)?_embed(ding)?(\.weight|_table)?$": "v.position_embd.weight",
    r".+\.(post_layernorm|merger\.norm)\.": "v.post_ln.",
    r".+\.linear_fc1\.": "mm.0.",
    r".+\.linear_fc2\.": "mm.2.",
    r"connector.+\.": "mm.model.fc.",
    r".+(mm_input_projection_|embedding_projection\.)": "mm.input_projection.",
    r".+\.mm_soft_emb_norm\.": "mm.soft_emb_norm.",
    r".+\.std_": "v.std_",
    r".+\.patch_ln(\d)\.": r"v.patch_norm.\1.",
    r".+\.pos_norm\.": "v.patch_norm.3.",
}


def tower_weights(model):
    """By their names in the base model, as views."""
    weights = model.model.state_dict().items()
    return {name: one.numpy() for name, one in weights if not name.startswith(("language_model.", "text_model."))}


def _stored_name(name):
    layer = _LAYER.fullmatch(name.replace(".linear.", "."))
    rules, name = (_IN_A_LAYER, layer[2]) if layer else (_OUTSIDE, name)
    renamed = next(re.sub(old, new, name, count=1) for old, new in rules.items() if re.match(old, name))
    return f"v.blk.{layer[1]}.{renamed}" if layer else renamed


def _as_stored(name, weight, vision):
    if name.endswith("patch_embed.proj.weight"):
        return {"v.patch_embd.weight": weight[:, :, 0], "v.patch_embd.weight.1": weight[:, :, 1]}
    if name.endswith("input_proj.weight"):
        weight = weight.reshape(len(weight), vision.patch_size, vision.patch_size, 3).transpose(0, 3, 1, 2)
    if "patch_ln1" in name or name.endswith("patch_dense.weight"):
        weight = np.concatenate([weight[..., colour::3] for colour in range(3)], -1)
    if name.endswith("pos_embedding"):
        weight = weight.transpose(1, 0, 2)
    return {_stored_name(name): np.atleast_1d(weight + ("soft_emb_norm" in name))}


def _values(config):
    vision, kind = config.vision_config, _PROJECTORS.get(config.model_type, "qwen3vl_merger")
    is_gemma4, width = kind.startswith("gemma4"), getattr(vision, "mm_embed_dim", None) or vision.hidden_size
    values = {
        "projection_dim": config.text_config.hidden_size,
        "image_size": getattr(vision, "image_size", 224),
        "patch_size": vision.patch_size,
        "embedding_length": width,
        "feed_forward_length": getattr(vision, "intermediate_size", 0),
        "block_count": getattr(vision, "num_hidden_layers", 0),
        "attention.head_count": getattr(vision, "num_attention_heads", 0),
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.0 if is_gemma4 else 0.5] * 3,
        "image_std": [1.0 if is_gemma4 else 0.5] * 3,
    }
    if kind == "idefics3":
        values |= {"projector.scale_factor": config.scale_factor, "preproc_image_size": 2 * vision.image_size}
    if kind == "gemma3":
        side = int(config.mm_tokens_per_image**0.5)
        values["projector.scale_factor"] = vision.image_size // vision.patch_size // side
    if kind == "qwen3vl_merger":
        values["image_size"] = int(vision.num_position_embeddings**0.5) * vision.patch_size
        values |= {"spatial_merge_size": 2, "image_min_pixels": 64**2, "image_max_pixels": 256**2}
    own = {"clip.vision.projector_type" if is_gemma4 else "clip.projector_type": kind}
    flags = {"general.type": "mmproj", "clip.has_vision_encoder": True, "clip.use_gelu": True}
    return flags | own | {f"clip.vision.{key}": value for key, value in values.items()}


def save_mmproj(path, model, kind="F32", title=None, edit=None):
    """`title` is the model's name in the header. `edit(values, tensors)` may change both."""
    values, tensors = _values(model.config) | ({"general.name": title} if title else {}), {}
    for name, weight in tower_weights(model).items():
        tensors |= _as_stored(name, weight, model.config.vision_config)
    if edit:
        edit(values, tensors)
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "clip")
    for key, value in values.items():
        is_count = type(value) is int
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value))
    for name, weight in tensors.items():
        is_matrix = weight.ndim == 2 and "_embd" not in name and weight.shape[-1] % 32 == 0
        how = gguf.GGMLQuantizationType[kind if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(weight, np.float32), how), raw_dtype=how)
    finish(writer)
    return path


def full_tokenizer(model):
    """llama.cpp wants a token for each embedding."""
    tokenizer = seeing_tokenizer(model.config.model_type)
    tokenizer.add_tokens([f"<unused{index}>" for index in range(len(tokenizer), VOCABULARY)], special_tokens=True)
    return tokenizer


def save_text(path, model, kind="F32", title=None, edit=None):
    """The language model alone. Its weights are replaced by exactly what the file stores."""
    text = transformers.AutoModelForCausalLM.from_config(model.config.text_config)
    text.model, text.lm_head = getattr(model.model, "text_model", None) or model.model.language_model, model.lm_head

    def named(writer):
        if title:
            writer.add_name(title)
        if edit:
            edit(writer)

    path.parent.mkdir(parents=True, exist_ok=True)
    return save_gguf(path, model=text, kind=kind, tokenizer=full_tokenizer(model), edit=named)[0]


def save_seeing_gguf(folder, name, kind="F32", **options):
    """One of `SEEING` as `tiny.gguf` and `mmproj-tiny.gguf`. Gives the former's path, and transformers' model."""
    model = build_seeing(name, **options)
    save_mmproj(folder / "mmproj-tiny.gguf", model)
    return save_text(folder / "tiny.gguf", model, kind), model
