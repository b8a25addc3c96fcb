"""Ollama's converter writes a few things otherwise than llama.cpp's. Ollama mends the same ones when it loads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from draftlight.checkpoint.tensors import FileTensor

_LLAMA_3_TOKENS = 128_256


def mend_values(values: Mapping[str, Any]) -> dict[str, Any]:
    mended, architecture = dict(values), str(values.get("general.architecture"))
    kind, splitting = (str(values.get(f"tokenizer.ggml.{key}") or "default") for key in ("model", "pre"))
    if kind == "llama" and "gemma4" in (architecture, splitting):
        mended["tokenizer.ggml.model"] = "gemma4"  # It has merges, and its scores are only the ids.
    size = getattr(values.get("tokenizer.ggml.tokens"), "count", None)
    if (architecture, kind, splitting, size) == ("llama", "gpt2", "default", _LLAMA_3_TOKENS):
        mended["tokenizer.ggml.pre"] = "llama-bpe"
    if isinstance(heads := values.get("qwen35.attention.head_count_kv"), np.ndarray):
        mended["qwen35.attention.head_count_kv"] = int(heads.max(initial=0))  # A recurrent layer has 0.
    return mended


def mend_tensors(tensors: Mapping[str, FileTensor]) -> dict[str, FileTensor]:
    return {f"{name}.bias" if name.endswith(".ssm_dt") else name: tensor for name, tensor in tensors.items()}
