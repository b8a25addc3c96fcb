"""Tiny seeing models for llama.cpp's own towers, and the chats that `llama-server` has answered with them."""

from contextlib import ExitStack
from unittest.mock import patch

import gguf

from support import drafters, library_drafters, tiny_gguf
from support.seeing import VOCABULARY, build_seeing, picture, seeing_tokenizer, user
from support.tiny import SHAPE
from support.tiny_mmproj import save_mmproj, save_text

FAMILIES = ("smolvlm", "qwen3.5", "gemma3", "gemma4 small")
DRAFTERS = {"MTP": "qwen3.5", "assistant": "gemma4 small", "DFlash2": "qwen3.5", "EAGLE-3 for Qwen3.5": "qwen3.5"}
CONTEXT = 1024
_FIRST, _ANSWER = user("Look: ", picture(0, 380, 260), "What is it?"), {"role": "assistant", "content": "Colours."}
CHATS = {
    "one": [_FIRST],
    "the turn after": [_FIRST, _ANSWER, {"role": "user", "content": "Which colours? " * 6}],
    "another": [_FIRST, _ANSWER, user("And ", picture(1, 90, 140))],
    "two": [user(picture(2, 60, 200), " or ", picture(0, 380, 260), "?")],
}


def _build(name):
    """With Gemma 4's real patches, a picture has about 70 rows."""
    return build_seeing(name, vision={"patch_size": 16} if "gemma4" in name else {}, max_position_embeddings=CONTEXT)


def _with_many_rows(values, _):
    """A picture then takes more than one chunk."""
    if "clip.vision.image_max_pixels" in values:
        values["clip.vision.image_max_pixels"] = 384**2


def save_seeing_pair(folder, case):
    """One of `library_drafters.CASES`, with the tokens and a tower for pictures."""
    model = _build(DRAFTERS[case])
    tokenizer = seeing_tokenizer(model.config.model_type)
    tokenizer.add_tokens([f"<unused{index}>" for index in range(len(tokenizer), VOCABULARY)], special_tokens=True)
    shape = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT}
    with ExitStack() as patches:
        patches.enter_context(patch.dict(SHAPE, shape))
        for module in (drafters, library_drafters, tiny_gguf):
            patches.enter_context(patch.object(module, "byte_tokenizer", lambda: tokenizer))
        shape |= {"vocab_size_per_layer_input": VOCABULARY} if case == "assistant" else {}
        pair = library_drafters.save_pair(folder, case, kind="F32", shape=shape)
    save_mmproj(folder / "mmproj-tiny-F32.gguf", model, edit=_with_many_rows)
    return pair


def save_for_library(folder, name):
    """Gives the model's path."""

    def with_blank_line(writer):
        """mtmd wants one token for the blank line before SmolVLM's last tile."""
        writer.kv_data[0]["tokenizer.ggml.tokens"].value[-1] = "\n\n"
        writer.kv_data[0]["tokenizer.ggml.token_type"].value[-1] = gguf.TokenType.USER_DEFINED

    model = _build(name)
    save_mmproj(folder / "mmproj-tiny.gguf", model, edit=_with_many_rows)
    return save_text(folder / "tiny.gguf", model, edit=with_blank_line if name == "smolvlm" else None)
