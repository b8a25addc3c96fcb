"""Which GPUs the llama.cpp runner uses, and what to say of the library."""

import re
import sys

from draftlight.system import devices
from draftlight.system.llama_cpp import hardware, library
from draftlight.system.llama_cpp.facts import LlamaGpu
from draftlight.system.sizes import format_size

_SMALLEST_CARD = 3 * 10**9  # bytes


def gpus_for(device: str | None) -> list[LlamaGpu]:
    gpus = [] if device == "cpu" else list(library.installation().gpus)
    if not (gpus and device and device.startswith("cuda")):
        return gpus
    cards = [card for card in devices.nvidia_gpus() if card.is_allowed_by(device)]
    # A CUDA build numbers the cards as torch does. A Vulkan build has an order of its own.
    by_number = [gpu for gpu in gpus if gpu.name in [f"CUDA{card.index}" for card in cards]]
    return by_number or [gpu for gpu in gpus if any(card.name in gpu.description for card in cards)][: len(cards)]


def is_worth_using(gpu: LlamaGpu) -> bool:
    """The CPU runner beats a card that holds little of a model, and Intel's older built-in GPUs."""
    if gpu.integrated:
        return not re.search(r"\bU?HD Graphics|Iris\S* Plus", gpu.description)
    return gpu.total_bytes >= _SMALLEST_CARD


def gpus_to_set_up() -> tuple[LlamaGpu, ...]:
    """Those that the library would reach if it were set up now, and does not reach yet."""
    if library.is_turned_off() or getattr(sys, "frozen", False):
        return ()
    gpus = tuple(filter(is_worth_using, hardware.present_gpus()))
    return gpus if gpus and not library.installation().gpus else ()


def offer() -> str:
    """A sentence to add where another runner would unpack a GGUF file, or finds no room for it."""
    absence = library.absence()
    return f" llama.cpp keeps the file's own size, in any memory, but {absence}." if absence else ""


def llama_cpp_status() -> str:
    """The version and the GPUs that it can use, or why it cannot be used."""
    if (found := library.installation()).problem:
        return f"It {found.problem}, for more GGUF files and for Apple's, AMD's and Intel's GPUs."
    gpus = [f"{gpu.description} ({gpu.name}, {format_size(gpu.free_bytes)} free)" for gpu in found.gpus]
    blind = "" if found.sees else f" It cannot see pictures, since it {library.NO_TOWERS}."
    return f"llama-cpp-python {found.version}, with {' and '.join(gpus) or 'no GPU'}.{blind}"
