"""Tiny random models that can see, test pictures, and transformers' own answers for them."""

import io
import json
from functools import cache

import numpy as np
import torch
import transformers
from PIL import Image

from draftlight.vision.picture import Picture
from support.drafters import calmed
from support.families import FAMILIES
from support.tiny import SHAPE, SPECIALS, byte_tokenizer

_TILES = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
_TOKENS = {
    "idefics3": ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *_TILES],
    "qwen": ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"],
    "gemma3": ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
    "gemma4": ["<|image|>", "<|image>", "<image|>", "<|video|>"],
}
"""The placeholder comes first, and so has the id 259."""
_IDS = {
    "idefics3": "image_token_id",
    "qwen": "image_token_id vision_start_token_id vision_end_token_id video_token_id",
    "gemma3": "image_token_index boi_token_index eoi_token_index",
    "gemma4": "image_token_id boi_token_id eoi_token_id video_token_id",
}
"""The config's names for those tokens."""
_WRITTEN = {
    "idefics3": "<image>",
    "qwen": "<|vision_start|><|image_pad|><|vision_end|>",
    "gemma3": "<start_of_image>",
    "gemma4": "<|image|>",
}
PLACEHOLDER, VOCABULARY = 259, 288
_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
_SIGLIP = _TOWER | {"image_size": 32, "patch_size": 4}
_QWEN = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "num_position_embeddings": 16}
_GEMMA_4 = _TOWER | {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 4, "position_embedding_size": 256}
_UNIFIED = {"patch_size": 4, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 80}
_HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_BOTH_WAYS = {"use_bidirectional_attention": "vision", "pad_token_id": 0}
SEEING = {
    "smolvlm": ("idefics3", "smollm2", {"tie_word_embeddings": False}, _SIGLIP),
    "qwen3.5": ("qwen3_5", "qwen3.5", {}, _QWEN),
    "qwen3.5 mixture": ("qwen3_5_moe", "qwen3.5 mixture", {}, _QWEN),
    "gemma3": ("gemma3", "gemma3", {}, _SIGLIP | {"vision_use_head": False}),
    "gemma4 small": (
        "gemma4",
        "gemma4 small",
        {"vocab_size_per_layer_input": VOCABULARY, "pad_token_id": 0},
        _GEMMA_4 | {"use_clipped_linears": True},
    ),
    "gemma4 mixture": ("gemma4", "gemma4 mixture", _BOTH_WAYS, _GEMMA_4 | {"standardize": True}),
    "gemma4 unified": ("gemma4_unified", "gemma4 unified", _BOTH_WAYS, _UNIFIED),
}
"""By name: the model type, the text model among `FAMILIES`, changes to that, and the tower's config."""
_QWEN_4 = {"hc_lowrank": 16, "indexer_n_heads": 2, "indexer_head_dim": 16, "indexer_budget": 32}
_NGRAMS = {"ple_layer_ids": [2], "heads_per_ngram": 2, "ngram_vocab_size_base": 500, "split_ngram_parts": 2}
UNTUNED = {
    "qwen4": ("qwen4", "qwen3.5", _QWEN_4 | {"model_type": "qwen4_text"}, _QWEN),
    "qwen4 mixture": ("qwen4_moe", "qwen3.5 mixture", _QWEN_4 | _NGRAMS | {"model_type": "qwen4_moe_text"}, _QWEN),
}
"""The same, of those that only the transformers runner runs."""


def _kind(model_type):
    return "qwen" if model_type.startswith("qwen") else model_type.removesuffix("_unified")


def seeing_tokenizer(model_type):
    kind = _kind(model_type)
    parts = f"{{% for p in m.content %}}{{{{ '{_WRITTEN[kind]}' if p.type == 'image' else p.text }}}}{{% endfor %}}"
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
        + parts
        + "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    return byte_tokenizer(template, [*SPECIALS, *_TOKENS[kind]])


def _image_processor(model_type):
    match _kind(model_type):
        case "idefics3":
            sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
            return transformers.Idefics3ImageProcessorPil(**sizes, **_HALF)
        case "qwen":
            size = {"shortest_edge": 64**2, "longest_edge": 256**2}
            return transformers.Qwen2VLImageProcessorPil(size=size, patch_size=16, **_HALF)
        case "gemma3":
            return transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    return transformers.Gemma4ImageProcessorPil(patch_size=4, max_soft_tokens=70)


def build_seeing(name, seed=0, blur=0.0, vision=(), calm=False, **text):
    """With `blur`, the weights differ by that share from those of the same seed. `calm` is as in `calm_model`."""
    model_type, family, changes, tower = (SEEING | UNTUNED)[name]
    text_type, values = FAMILIES[family]
    text = SHAPE | {"model_type": text_type, "vocab_size": VOCABULARY} | values | changes | text
    text |= {"initializer_range": 0.03} if calm else {}
    tower = tower | {"initializer_range": 0.1} | dict(vision)
    own = dict(zip(_IDS[_kind(model_type)].split(), range(PLACEHOLDER, VOCABULARY), strict=False))
    own |= {"idefics3": {"scale_factor": 2}, "gemma3": {"mm_tokens_per_image": 16}}.get(model_type, {})
    tower |= {"out_hidden_size": text["hidden_size"]} if _kind(model_type) == "qwen" else {}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=tower, **own)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():  # Norms start as ones, and some matrices as zeros, which would hide mistakes.
            weight += 0.2 * torch.randn_like(weight) if weight.ndim == 1 or not weight.std() > 0 else 0
        for key, values in model.named_buffers():
            if key.endswith(("_min", "_max")):
                values.fill_(-2.5 if key.endswith("_min") else 2.0)
            elif key.endswith(("layer_scalar", "std_bias", "std_scale")):
                values.copy_((not key.endswith("bias")) + 0.2 * torch.randn_like(values))
        for weight in model.parameters():
            weight += blur * weight.std().nan_to_num() * torch.randn_like(weight) if blur else 0
    if calm:
        calmed(model.get_decoder())
    return model.eval()


def save_seeing(folder, name, **options):
    """Gives transformers' model."""
    model = build_seeing(name, **options)
    model.save_pretrained(folder)
    seeing_tokenizer(model.config.model_type).save_pretrained(folder)
    values = json.loads(_image_processor(model.config.model_type).to_json_string())
    (folder / "preprocessor_config.json").write_text(json.dumps(values))
    return model


@cache
def picture(seed=0, width=150, height=100, format="PNG"):
    """Patches of colour."""
    colours = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC).save(file := io.BytesIO(), format)
    return Picture.read(file.getvalue())


def user(*parts):
    """A message of strings and `Picture`s, in OpenAI's form."""
    content = [
        {"type": "text", "text": one} if isinstance(one, str) else {"type": "image_url", "image_url": {"url": one.url}}
        for one in parts
    ]
    return {"role": "user", "content": content}


def exact(model, chat, more=()):
    """The prompt's ids, and transformers' logits for those and for `more` ids after them."""
    model_type, images, shown = model.config.model_type, [], []
    for message in chat:
        parts = message["content"]
        if not isinstance(parts, str):
            images += [Picture.from_url(one["image_url"]["url"]).image() for one in parts if "image_url" in one]
            parts = [{"type": "image"} if "image_url" in one else one for one in parts]
        shown.append(message | {"content": parts})
    tokenizer, processor = seeing_tokenizer(model_type), _image_processor(model_type)
    first, *rest = tokenizer.apply_chat_template(shown, tokenize=False, add_generation_prompt=True).split(
        _WRITTEN[_kind(model_type)]
    )
    inputs, texts = _processed(model, processor, images) if images else ({}, [])
    text = first + "".join(one + after for one, after in zip(texts, rest, strict=True))
    prompt = tokenizer.encode(text, add_special_tokens=False)
    ids = torch.tensor([[*prompt, *more]])
    kinds = torch.tensor([[token == PLACEHOLDER for token in prompt] + [False] * len(more)]).long()
    if model_type != "idefics3":
        inputs["token_type_ids" if model_type == "gemma3" else "mm_token_type_ids"] = kinds
    if model_type == "gemma4_unified":  # By itself its `forward` has another mask than `generate` and llama.cpp have.
        embedded = torch.zeros(*ids.shape, 1)
        inputs["attention_mask"] = model.create_masks_for_generate(model.config, embedded, None, None, None, kinds)
    with torch.no_grad():
        return prompt, model(input_ids=ids, **inputs).logits[0].numpy()


def _processed(model, processor, images):
    """The model's inputs, and each picture's text. transformers' whole processors need torchvision, for videos."""
    match _kind(model.config.model_type):
        case "idefics3":
            whole = transformers.Idefics3Processor(processor, seeing_tokenizer("idefics3"), model.model.image_seq_len)
            inputs = processor([images], return_tensors="pt", return_row_col_info=True)
            texts = [whole.replace_image_token(inputs, n) for n in range(len(images))]
            return {"pixel_values": inputs["pixel_values"]}, texts
        case "qwen":
            inputs = dict(processor(images, return_tensors="pt"))
            counts = (inputs["image_grid_thw"].prod(1) // 4).tolist()
            return inputs, [f"<|vision_start|>{'<|image_pad|>' * count}<|vision_end|>" for count in counts]
        case "gemma3":
            text = f"\n\n<start_of_image>{'<image_soft_token>' * model.config.mm_tokens_per_image}<end_of_image>\n\n"
            return {"pixel_values": processor(images, return_tensors="pt")["pixel_values"]}, [text] * len(images)
    inputs = dict(processor(images, return_tensors="pt"))
    counts = [int(count) for count in inputs.pop("num_soft_tokens_per_image")]
    if model.config.model_type == "gemma4_unified":
        inputs = _joined_patches(inputs, counts)
    return inputs, [f"<|image>{'<|image|>' * count}<image|>" for count in counts]


def _joined_patches(inputs, counts):
    """Each 3 × 3 small patches as one."""
    pixels, places = torch.zeros(len(counts), 70, 12 * 12 * 3), torch.full((len(counts), 70, 2), -1)
    for n, count in enumerate(counts):
        columns = int(inputs["image_position_ids"][n, :, 0].max() + 1) // 3
        small = inputs["pixel_values"][n, : 9 * count].reshape(-1, 3, columns, 3, 4, 4, 3)
        pixels[n, :count] = small.permute(0, 2, 1, 4, 3, 5, 6).reshape(count, -1)
        places[n, :count] = torch.tensor([(at % columns, at // columns) for at in range(count)])
    return {"pixel_values": pixels, "image_position_ids": places}
