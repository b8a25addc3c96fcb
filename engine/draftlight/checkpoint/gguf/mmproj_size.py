"""What an mmproj file takes when llama.cpp runs it, from its header."""

from pathlib import Path
from typing import NamedTuple

from draftlight.checkpoint.gguf.header import read_header

_QWEN_ROWS = 2048
"""As on the other runners. llama.cpp's own limit is twice that."""
_ONE_PASS = {"gemma3": 256, "gemma4v": 512, "gemma4uv": 512, "sensenova_u1": 512, "deepseek4v": 512}
"""The kinds whose rows see each other. `llama-server` too holds those of any size to a pass of 512."""
_CAUSAL_GEMMA4, _CAUSAL_GEMMA4_ROWS = (1536, 2560), 1120  # The widths of E2B and E4B, and the library's limit.
_USUAL_PATCHES = 4096


class MmprojSize(NamedTuple):
    weights: int
    workspace: int
    """Bytes, for the largest picture or tile."""
    most_rows: int = 0
    """A larger picture is scaled down. 0 leaves that to the library."""
    one_pass: int = 0
    """The most rows of a picture if they see each other, which takes them all in one pass. Otherwise 0."""


def mmproj_size(path: Path) -> MmprojSize:
    header = read_header(path)

    def number(key: str) -> int:
        return max(value, 0) if type(value := header.values.get(f"clip.vision.{key}")) is int else 0

    kind = str(header.values.get("clip.vision.projector_type", header.values.get("clip.projector_type")))
    one_pass = 0 if kind == "gemma4v" and number("projection_dim") in _CAUSAL_GEMMA4 else _ONE_PASS.get(kind, 0)
    patch, most_rows = number("patch_size") or 16, one_pass * (kind != "gemma3")
    if kind.startswith("qwen"):
        most_rows = min(number("image_max_pixels") // (2 * patch) ** 2 or _QWEN_ROWS, _QWEN_ROWS)
        patches = 4 * most_rows
    elif kind.startswith("gemma4"):
        patches = (most_rows or _CAUSAL_GEMMA4_ROWS) * (9 if kind == "gemma4v" else 1)
    else:
        patches = (number("image_size") // patch) ** 2 if kind in ("gemma3", "idefics3") else _USUAL_PATCHES
    # Floats for each patch: two rows inside a feed-forward layer, and about six of the tower's width.
    workspace = 4 * patches * (2 * number("feed_forward_length") + 6 * number("embedding_length"))
    return MmprojSize(sum(tensor.nbytes for tensor in header.tensors.values()), workspace, most_rows, one_pass)
