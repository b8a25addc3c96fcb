"""Builds a transformers model from a checkpoint: quietly, stoppably, and with every weight accounted for."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers.utils import logging

from draftlight.checkpoint.base import Checkpoint, unused_tensors
from draftlight.checkpoint.experts import as_transformers_holds
from draftlight.checkpoint.footprint import measure
from draftlight.checkpoint.stamps import require_unchanged
from draftlight.checkpoint.tensors import Tensor
from draftlight.runners.protocol import RunnerOptions
from draftlight.runners.torch_memory import first_line, free_bytes, is_out_of_memory, release
from draftlight.runners.transformers.placement import Placement, place, too_big
from draftlight.system.errors import DraftlightError, check_cancel
from draftlight.system.quiet import quiet
from draftlight.trace.events import Progress

_ROWS_AT_ONCE = 4096
_WRAPPERS = ("gemma3", "gemma4", "gemma4_unified", "idefics3", "smolvlm")
"""transformers would build these with their towers, or not at all. Of Qwen3.5 it builds the language model alone."""
_UNWRAPPING = {r"^language_model\.": "", r"^model\.(?:language|text)_model\.": "model."}


def load_model(checkpoint: Checkpoint, options: RunnerOptions, context: int) -> tuple[Any, Placement]:
    check_cancel(options.cancel)
    options.progress(Progress("load", f"Loading {checkpoint.name}"))
    config = checkpoint.config()
    if wrapped := config.model_type in _WRAPPERS:
        config = _language_model(config)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise DraftlightError(f"{checkpoint.name} is a {config.model_type} model, which does not write text.")
    # A config may name an attention kernel on the hub, which would be fetched and run.
    config._attn_implementation = None
    placement, footprint = None, measure(checkpoint)
    try:
        with quiet(), _reporting(checkpoint.name, options):
            with torch.device("meta"):
                outline = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
            placement = place(checkpoint.name, config.model_type, footprint, replace(options, context=context))
            model, report = _from_pretrained(checkpoint, type(outline), outline.config, placement, wrapped)
            require_unchanged(checkpoint.stamps)
    except DraftlightError as error:
        release(error)
        raise
    except Exception as error:
        release(error)
        if is_out_of_memory(error):
            device = placement.device if placement else torch.device("cpu")
            raise too_big(checkpoint.name, 2 * footprint.parameters, free_bytes(device)) from error
        raise DraftlightError(f"transformers cannot load {checkpoint.name}: {first_line(error)}") from error
    wrong = sorted({*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])})
    if wrong:
        del model
        release()
        raise DraftlightError(
            f"{checkpoint.name} is incomplete: {len(wrong)} of its weights are missing or have the wrong shape, such "
            f"as {wrong[0]}. Download it again."
        )
    # The checkpoint has said what becomes of the tower, whose tensors are not among its own.
    checkpoint.unused += unused_tensors(
        name for name in report["unexpected_keys"] if not wrapped or name in checkpoint.tensors
    )
    return model.requires_grad_(False), placement


def _language_model(whole: Any) -> Any:
    config = whole.get_text_config(decoder=True)
    config.tie_word_embeddings = whole.tie_word_embeddings
    if quantisation := getattr(whole, "quantization_config", None):
        skipped = quantisation.get("modules_to_not_convert") or []
        for old, new in _UNWRAPPING.items():
            skipped = [re.sub(old, new, name) for name in skipped]
        config.quantization_config = quantisation | ({"modules_to_not_convert": skipped} if skipped else {})
    return config


def _from_pretrained(checkpoint: Checkpoint, kind: Any, config: Any, placement: Placement, wrapped: bool) -> Any:
    source: dict[str, Any]
    if checkpoint.is_gguf:
        weights = {
            name: _LazyTensor(*held, placement.dtype)
            for name, held in as_transformers_holds(checkpoint.tensors).items()
        }
        source = {"pretrained_model_name_or_path": None, "state_dict": weights}
    else:
        source = {"pretrained_model_name_or_path": checkpoint.path, "use_safetensors": True}
        source["key_mapping"] = _UNWRAPPING if wrapped else None
    return kind.from_pretrained(
        **source,
        config=config,
        generation_config=transformers.GenerationConfig(),
        dtype=placement.dtype,
        device_map="auto" if placement.limits else {"": placement.device},
        max_memory=placement.limits,
        local_files_only=True,
        trust_remote_code=False,
        use_kernels=False,  # They would be fetched from the hub.
        ignore_mismatched_sizes=True,  # They are refused afterwards, by name.
        output_loading_info=True,
    )


class _LazyTensor:
    """Unpacks a weight when transformers indexes it, as it does a slice of a safetensors file."""

    def __init__(self, weight: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self._weight = weight
        self.shape = shape
        self.dtype = torch.float32 if len(weight.shape) == 1 else dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        if len(self.shape) == 1:
            return torch.tensor(self._weight.floats())[index]
        tensor = torch.empty(self._weight.shape, dtype=self.dtype)
        for start in range(0, len(tensor), _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, len(tensor))
            tensor[start:stop] = torch.tensor(self._weight.floats(start, stop))
        return tensor.view(self.shape)[index]


@contextlib.contextmanager
def _reporting(name: str, options: RunnerOptions) -> Iterator[None]:
    """Turns transformers' progress bar into our events, and into a place to stop."""

    def steps(items: Iterable[Any]) -> Iterator[Any]:
        items = list(items)
        for done, item in enumerate(items):
            check_cancel(options.cancel)
            options.progress(Progress("load", f"Loading {name}", done, len(items)))
            yield item

    def hook(factory: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if keywords.get("desc") == "Loading weights":
            return steps(arguments[0])
        return factory(*arguments, **keywords | {"disable": True})

    previous = logging.set_tqdm_hook(hook)
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)
