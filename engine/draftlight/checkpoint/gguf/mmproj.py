"""Whether an mmproj file, which holds a vision tower, fits a GGUF model. Only headers are read."""

from collections.abc import Callable
from dataclasses import dataclass

from draftlight.checkpoint.families import BY_ARCHITECTURE
from draftlight.checkpoint.families.family import Config
from draftlight.checkpoint.gguf import towers
from draftlight.checkpoint.gguf.checkpoint import GgufCheckpoint
from draftlight.checkpoint.gguf.header import Header, Strings
from draftlight.system.errors import DraftlightError, UnsupportedError

_TEXT_ONLY_GEMMA3 = (640, 1152)  # The widths of the 270M and 1B models, whose vocabulary is that of the others.


@dataclass(frozen=True)
class _Projector:
    title: str
    architectures: tuple[str, ...]
    """Of the language models that Draftlight reads, those that it goes with."""
    start: str
    placeholder: str
    """The token before a picture, and the one that stands for each of its rows."""
    output: tuple[str, int]
    """The tensor, and its axis, that has the width of the language model."""
    read: Callable[[towers.Reader], Config]


_QWEN, _GEMMA4 = ("<|vision_start|>", "<|image_pad|>"), ("<|image>", "<|image|>")
_PROJECTORS = {
    "idefics3": _Projector(
        "SmolVLM", ("llama",), "<fake_token_around_image>", "<image>", ("mm.model.fc", 0), towers.smolvlm
    ),
    "qwen3vl_merger": _Projector("Qwen", ("qwen35", "qwen35moe"), *_QWEN, ("mm.2", 0), towers.qwen35),
    "gemma3": _Projector(
        "Gemma 3", ("gemma3",), "<start_of_image>", "<image_soft_token>", ("mm.input_projection", 1), towers.gemma3
    ),
    "gemma4v": _Projector("Gemma 4", ("gemma4",), *_GEMMA4, ("mm.input_projection", 0), towers.gemma4),
    "gemma4uv": _Projector("Gemma 4", ("gemma4",), *_GEMMA4, ("mm.input_projection", 0), towers.gemma4_unified),
}


def takes_mmproj(model: Header) -> bool:
    """Whether models of its kind see, given that file."""
    architecture = _architecture(model)
    if architecture == "gemma3" and _width(model) in _TEXT_ONLY_GEMMA3:
        return False
    if architecture not in BY_ARCHITECTURE:
        return _has(model, "general.tags", "image-text-to-text")
    return any(_goes_with(projector, model) for projector in _PROJECTORS.values())


def why_unfit(mmproj: Header, model: Header) -> str | None:
    """By projector type and width, which cannot tell two models of one shape apart."""
    if _architecture(mmproj) != "clip":
        return "it is no mmproj file"
    if not any(name.startswith("v.") for name in mmproj.tensors):
        return "it holds no vision tower"
    architecture, width = _architecture(model), _width(model)
    if (projector := _PROJECTORS.get(kind := _projector_type(mmproj))) is None:
        if architecture in BY_ARCHITECTURE and takes_mmproj(model):
            return f"its kind of tower, {kind}, is for other models"
        outer = (tensor for name, tensor in mmproj.tensors.items() if not name.startswith(("v.", "a.")))
        return None if any(width in tensor.shape for tensor in outer) else "it is for a model of another width"
    if not _goes_with(projector, model):
        return f"it is for {projector.title} models of another kind than this one"
    if architecture in BY_ARCHITECTURE and any(name.startswith("v.deepstack.") for name in mmproj.tensors):
        return "it is for Qwen3-VL"
    name, axis = projector.output
    if (output := mmproj.tensors.get(f"{name}.weight")) is None or len(output.shape) != 2:
        return f"it is damaged, and lacks {name}.weight. Download it again"
    if output.shape[axis] != width:
        return f"it is for a model of width {output.shape[axis]:,}, and this one has {width:,}"
    return None


def attach(model: GgufCheckpoint, mmproj: Header) -> None:
    """For a file that fits. If it is damaged, this raises and leaves the model as it was."""
    file, kind = mmproj.files[0], _projector_type(mmproj)
    try:
        if model.needs_llama_cpp or (projector := _PROJECTORS.get(kind)) is None:
            raise UnsupportedError(f"its kind of tower, {kind}, is not one that the others run for this model")
        # Early files of Gemma 3 end their vocabulary before the placeholder.
        tokens = model.header.values["tokenizer.ggml.tokens"]
        placeholder = tokens.index(projector.placeholder if projector.placeholder in tokens else projector.start)
        model.tower = towers.read_tower(mmproj, projector.read, model.config_values, placeholder)
    except UnsupportedError as error:
        model.no_tower = f"only the llama.cpp runner may read its mmproj file: {error}"
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise DraftlightError(
            f"{file} is damaged: its header lacks or misstates {str(error)[:100]}. Download it again."
        ) from None
    model.mmproj = file


def _goes_with(projector: _Projector, model: Header) -> bool:
    is_foreign = (architecture := _architecture(model)) not in BY_ARCHITECTURE
    return (is_foreign or architecture in projector.architectures) and _has(
        model, "tokenizer.ggml.tokens", projector.start
    )


def _has(header: Header, key: str, text: str) -> bool:
    return isinstance(strings := header.values.get(key), Strings) and text in strings


def _architecture(header: Header) -> str:
    return str(header.values.get("general.architecture"))[:40]


def _width(model: Header) -> int:
    return width if type(width := model.values.get(f"{_architecture(model)}.embedding_length")) is int else 0


def _projector_type(mmproj: Header) -> str:
    """A file that holds a tower for sound too has a type for each."""
    return str(mmproj.values.get("clip.vision.projector_type", mmproj.values.get("clip.projector_type", "mlp")))[:40]
