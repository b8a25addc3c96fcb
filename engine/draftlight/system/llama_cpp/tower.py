"""A vision tower in mtmd, llama.cpp's library for pictures. Only a child process imports this."""

import ctypes
import os
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from draftlight.system.errors import UnsupportedError
from draftlight.system.llama_cpp.binding import LOG, devices, failure, llama, load_model
from draftlight.system.llama_cpp.context import floats_at
from draftlight.system.llama_cpp.facts import Encoded

# isort: split
from llama_cpp import mtmd_cpp  # Only after the binding has set the library's variables.

mtmd: Any = mtmd_cpp
mtmd.mtmd_log_set(LOG, None)
_PLACEHOLDERS = (b"<|image_pad|>", b"<image_soft_token>", b"<|image|>", b"<image>")


class Tower:
    """Of the language model it loads only the header, from which mtmd takes tokens and the kind of positions."""

    def __init__(self, name: str, files: list[Path], mmproj: Path, gpu: str | None, threads: int, rows: int) -> None:
        """A picture is scaled down to so many `rows`, if the tower takes any size. 0 leaves the library's limit.

        With 0 `threads` it reads no weights, and gives only layouts.
        """
        self._name, self._no_devices = name, (ctypes.c_void_p * 1)()
        unread = {"no_alloc": True, "load_mode": llama.LLAMA_LOAD_MODE_NONE, "use_extra_bufts": False}
        model = load_model(files, name, devices=ctypes.addressof(self._no_devices), n_gpu_layers=0, **unread)
        self._vocabulary, self._width = llama.llama_model_get_vocab(model), llama.llama_model_n_embd_inp(model)
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.device = bool(gpu), devices()[gpu] if gpu else None
        params.n_threads, params.print_timings, params.warmup = threads or 1, False, False
        params.image_max_tokens = rows or -1
        with tempfile.TemporaryDirectory() as folder:
            file = mmproj if threads else _write_outline(mmproj, Path(folder, "outline.gguf"))
            self._handle = mtmd.mtmd_init_from_file(os.fsencode(file), model, params)
        if not self._handle:
            raise failure(f"load {mmproj.name} for {name}")
        if not mtmd.mtmd_support_vision(self._handle):
            raise UnsupportedError(f"{name} cannot see: {mmproj.name} has no vision tower.")
        self._chunks, self._shown = mtmd.mtmd_input_chunks_init(), ""

    def facts(self) -> tuple[bool, int]:
        """Whether a picture's rows see each other, and the token that transformers would have in their place."""
        ids = (llama.llama_token * 1)()
        for text in _PLACEHOLDERS:
            if llama.llama_tokenize(self._vocabulary, text, len(text), ids, 1, False, True) == 1:
                break
        else:
            ids[0] = 0
        return bool(mtmd.mtmd_decode_use_non_causal(self._handle, None)), ids[0]

    def layout(self, width: int, height: int) -> list[str | int]:
        """The texts and the lengths of the spans that stand for a picture of this size."""
        self._split(chunks := mtmd.mtmd_input_chunks_init(), width, height, None)
        found = [self._text(one) if _is_text(one) else mtmd.mtmd_input_chunk_get_n_tokens(one) for one in _each(chunks)]
        mtmd.mtmd_input_chunks_free(chunks)
        return found

    def shown(self) -> str:
        return self._shown

    def show(self, digest: str, width: int, height: int, pixels: bytes) -> None:
        """Scale and cut a picture, three bytes a pixel, for `encode`."""
        self._shown = ""
        self._split(self._chunks, width, height, ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8)))
        self._shown = digest

    def encode(self, part: int) -> Encoded:
        chunk = [one for one in _each(self._chunks) if not _is_text(one)][part]
        if mtmd.mtmd_encode_chunk(self._handle, chunk):
            raise failure(f"run the vision tower of {self._name}")
        length, image = mtmd.mtmd_input_chunk_get_n_tokens(chunk), mtmd.mtmd_input_chunk_get_tokens_image(chunk)

        def positions(start: int) -> Any:
            found = (mtmd.mtmd_image_tokens_get_decoder_pos(image, start, row) for row in range(length))
            return np.array([(one.t, one.y, one.x, one.z) for one in found], np.int32)

        rows, first = floats_at(mtmd.mtmd_get_output_embd(self._handle), length, self._width).copy(), positions(0)
        return Encoded(rows, first, positions(1) - first, mtmd.mtmd_input_chunk_get_n_pos(chunk))

    def _split(self, chunks: Any, width: int, height: int, pixels: Any) -> None:
        """Without pixels, the library only counts."""
        marker, bitmap = mtmd.mtmd_default_marker(), mtmd.mtmd_bitmap_init(width, height, pixels)
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        status = mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), (ctypes.c_void_p * 1)(bitmap), 1)
        mtmd.mtmd_bitmap_free(bitmap)
        if status:
            raise failure(f"fit a picture of {width:,} × {height:,} pixels to {self._name}")

    def _text(self, chunk: Any) -> str:
        count, out, text = ctypes.c_size_t(), ctypes.create_string_buffer(256), b""
        for token in mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value]:
            if token < 0:
                raise UnsupportedError(f"{self._name} lacks a token that its mmproj file puts around a picture.")
            size = llama.llama_token_to_piece(self._vocabulary, token, out, len(out), 0, True)
            text += out.raw[:size]
        return text.decode(errors="replace")


def _write_outline(mmproj: Path, path: Path) -> Path:
    """mtmd counts a picture's rows only once it has loaded a file. This one has zeros, and one for a layer's matrix."""
    reader, writer, size = gguf.GGUFReader(mmproj), gguf.GGUFWriter(path, "clip"), 0
    for key, field in reader.fields.items():
        if key.startswith("clip.") and not key.startswith(("clip.has_audio", "clip.has_gen_audio")) and field.data:
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in (tensor for tensor in reader.tensors if not tensor.name.startswith(("a.", "mm.a."))):
        is_matrix = tensor.name.startswith("v.blk.") and len(tensor.shape) > 1
        data = np.zeros(1, np.float32) if is_matrix else tensor.data
        writer.add_tensor_info(
            tensor.name, data.shape, data.dtype, data.nbytes, None if is_matrix else tensor.tensor_type
        )
        size += writer.ggml_pad(data.nbytes, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, writer.ggml_pad(path.stat().st_size, writer.data_alignment) + size)
    return path


def _each(chunks: Any) -> list[Any]:
    return [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks))]


def _is_text(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT)
