"""A model folder in the layout of transformers."""

import importlib.util
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from draftlight.checkpoint import unsupported_files
from draftlight.checkpoint.base import (
    OWN_DRAFTER,
    READER,
    SOUND_READER,
    ChatDefaults,
    Checkpoint,
    UnusableError,
    unusable,
)
from draftlight.checkpoint.drafter_kinds import kind_in_config
from draftlight.checkpoint.end_tokens import sampling_advice, token_ids
from draftlight.checkpoint.experts import stack_experts
from draftlight.checkpoint.families import DESCRIBERS, text_config
from draftlight.checkpoint.safetensors import read_json, read_tensors, read_text, weight_files
from draftlight.checkpoint.tensors import FileTensor, Tensor, stamps_of
from draftlight.checkpoint.tower import SEEING, Tower, published_processor
from draftlight.system.errors import DraftlightError
from draftlight.system.quiet import quiet

TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "tekken.json", "vocab.txt", "spiece.model")
_CAUSAL_CLASSES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForMultimodalLM")
_MTP = ("mtp.", "model.mtp.")
_WRAPPED = re.compile(r"^(model\.)?(language|text)_model\.")
_TOWER = re.compile(r"(model\.)?(visual|vision_(tower|embedder|model)|connector|multi_modal_projector|embed_vision)\.")
_SOUND = re.compile(r"(model\.)?(audio_(tower|embedder)|embed_audio)\.")
_TOWER_RENAMES = {"vision_tower.vision_model.": "vision_tower.", "vision_embedder.": "embed_vision."}
"""What transformers does to the names in published files."""
_UNAPPLIED = (
    *("begin_suppress_tokens", "bad_words_ids", "sequence_bias"),
    *("no_repeat_ngram_size", "min_length", "min_new_tokens"),
)
"""Values of a generation config that change what transformers writes, and not what Draftlight does."""


def refusal(config: Mapping[str, Any]) -> str | None:
    """Why no runner can run a model with this config, if that is so."""
    classes = [str(name) for name in listed] if isinstance(listed := config.get("architectures"), list) else []
    family, quantisation = config.get("model_type"), config.get("quantization_config")
    if isinstance(config.get("quantization"), dict) and "bits" in config["quantization"]:
        return "it is in Apple's MLX format. Get its GGUF or safetensors version"
    if kind_in_config(config):
        return unsupported_files.DRAFTER
    if config.get("is_encoder_decoder") or (classes and not any(name.endswith(_CAUSAL_CLASSES) for name in classes)):
        return f"it is not a model that continues text ({', '.join(classes) or family})"
    if not isinstance(family, str):
        return "its config.json names no model_type"
    if isinstance(quantisation, dict) and (method := quantisation.get("quant_method")) not in ("fp8", "mxfp4"):
        return f"it is quantised for {method or 'another library'}. Get its GGUF or unquantised version"
    if family in DESCRIBERS or family in (known := text_families()) or not known:
        return None
    if "auto_map" in config:
        return "it needs code of its own, and Draftlight never runs code that comes with a model"
    return f"the installed transformers has no model that writes text for its architecture, {family[:40]}"


@cache
def text_families() -> frozenset[str]:
    """The model types that the transformers runner can build. Read from the source, whose import takes seconds."""
    spec = importlib.util.find_spec("transformers")
    source = read_text(Path((spec and spec.origin) or "").parent / "models" / "auto" / "modeling_auto.py") or ""
    table = source.partition("\nMODEL_FOR_CAUSAL_LM_MAPPING_NAMES = ")[2].partition("\n)")[0]
    return frozenset(re.findall(r'\(\s*"([^"]+)",', table))


def _member(text: str, key: str) -> Any:
    """One value out of a tokenizer.json. Parsing all of it would hold the GIL for long enough to stall a window."""
    found = re.search(rf'"{key}"\s*:\s*(?=[\[{{])', text)
    # A hook in Python lets other threads run between the numbers.
    return json.JSONDecoder(parse_int=lambda digits: int(digits)).raw_decode(text, found.end())[0] if found else []


class FolderCheckpoint(Checkpoint):
    is_gguf = False

    def __init__(self, name: str, path: Path) -> None:
        self.path = path
        config = self._check_files(name)
        weights = {key: tensor for file in self.files for key, tensor in read_tensors(file).items()}
        self.stamps = stamps_of(weights.values())
        if unmerged := next((key for key in weights if ".lora_A." in key or key.endswith(".lora_a")), None):
            reason = f"its weights hold a LoRA adapter that is not merged, as in {unmerged[:80]}"
            raise UnusableError(name, f"{reason}. Save it again after PEFT's merge_and_unload")
        self._generation = read_json(path / "generation_config.json")
        self.sampling_defaults = sampling_advice(self._generation)
        self.suppressed_ids = token_ids([self._generation.get("suppress_tokens")])
        stop = self._generation.get("stop_strings")
        strings = stop if isinstance(stop, list) else [stop]
        self.chat_defaults = ChatDefaults(stop=tuple(text for text in strings if text and isinstance(text, str)))
        self.unused = tuple(self._unused_parts())
        in_config = read_json(path / "tokenizer_config.json").get("chat_template")
        if "vision_config" in config and config["model_type"] not in SEEING:
            self.no_tower = f"Draftlight cannot run the vision tower of its architecture, {config['model_type'][:40]}"
        self.has_template = bool(in_config) or any(path.glob("chat_template.j*"))
        described = config["model_type"] in DESCRIBERS
        kept = self._without_readers(config, weights) if described or config["model_type"] in SEEING else weights
        super().__init__(name, config, self._text_model(kept) if described else kept)

    def _without_readers(self, config: Mapping[str, Any], weights: Mapping[str, FileTensor]) -> dict[str, FileTensor]:
        """Takes out the vision tower, and any for sound."""
        tower = {key: tensor for key, tensor in weights.items() if _TOWER.match(key)}
        sound = {key for key in weights if _SOUND.match(key)}
        if tower and config["model_type"] in SEEING and isinstance(config.get("vision_config"), dict):
            self._read_tower(config, tower)
        self.unused += (READER,) if tower and not self.tower else (SOUND_READER,) * bool(sound)
        return {key: tensor for key, tensor in weights.items() if key not in tower and key not in sound}

    def _text_model(self, weights: Mapping[str, FileTensor]) -> dict[str, Tensor]:
        """Under the names that it would have without an image or sound reader around it."""
        kept = {_WRAPPED.sub(r"\1", key): tensor for key, tensor in weights.items()}
        self.mtp_tensors = {key: kept.pop(key) for key in list(kept) if key.startswith(_MTP)}
        self.unused += (OWN_DRAFTER,) * bool(self.mtp_tensors)
        return stack_experts(kept)

    def _read_tower(self, config: Mapping[str, Any], tensors: Mapping[str, FileTensor]) -> None:
        def renamed(name: str) -> str:
            name = name.removeprefix("model.")
            if config["model_type"] == "gemma4_unified":
                name = name.replace("embed_vision.embedding_", "embed_vision.multimodal_embedder.embedding_")
            return next((name.replace(old, new) for old, new in _TOWER_RENAMES.items() if name.startswith(old)), name)

        try:  # Since transformers 5 the image processor is saved inside the processor.
            processor = read_json(self.path / "processor_config.json").get("image_processor")
            processor = processor or read_json(self.path / "preprocessor_config.json")
        except DraftlightError as error:
            self.no_tower = f"its image processor cannot be read ({str(error).rstrip('.')})"
            return
        if not processor or not isinstance(processor, dict):  # A download for text alone lacks both files.
            processor = published_processor(config)
        named = {renamed(name): tensor for name, tensor in tensors.items()}
        self.tower = Tower(config=config, processor=processor, tensors=named, files=self.files)

    def _check_files(self, name: str) -> dict[str, Any]:
        """Finds the weights, and returns the config."""
        path = self.path
        names = sorted(file.name for file in path.iterdir())
        if any(map(unsupported_files.is_adapter_file, names)):
            base = read_json(path / "adapter_config.json").get("base_model_name_or_path")
            raise UnusableError(name, unsupported_files.adapter_refusal(names, base))
        self.files = weight_files(path)
        tokenizer = next((path / file for file in TOKENIZER_FILES if (path / file).is_file()), path / "tokenizer.json")
        needed = [path / "config.json", *self.files, tokenizer]
        for file in filter(Path.is_file, needed):
            unsupported_files.refuse_stand_in(file, file.suffix[1:])
        config = read_json(path / "config.json")
        if needed[0].is_file() and (reason := refusal(config)):
            raise unusable(name, reason)
        if not any(map(unsupported_files.is_weight_file, names)) and (reason := unsupported_files.other_weights(names)):
            raise UnusableError(name, reason)
        if missing := next((file for file in needed if not file.is_file()), None):
            raise unsupported_files.missing_file(name, path, missing.name)
        return config

    def _unused_parts(self) -> Iterator[str]:
        if keys := [key for key in _UNAPPLIED if self._generation.get(key)]:
            yield f"its generation config's {', '.join(keys)}"
        adapters = (file for file in self.path.glob("*/adapter*") if unsupported_files.is_adapter_file(file.name))
        if folders := sorted({file.parent.name for file in adapters}):
            yield f"the LoRA adapter in {', '.join(folders)}"
        others = {*self.path.glob("*.safetensors"), *self.path.glob("adapter_config.json")} - {*self.files}
        if names := sorted(
            file.name for file in others if file.name[0] != "." and not unsupported_files.is_second_copy(file.name)
        ):
            yield ", ".join(names[:5])

    def end_ids(self) -> frozenset[int]:
        sources = (self._generation, self.config_values, text_config(self.config_values))
        return token_ids([*(source.get("eos_token_id") for source in sources), self.tokenizer().eos_token_id])

    def config(self) -> Any:
        import transformers

        try:
            with quiet():
                return transformers.AutoConfig.from_pretrained(
                    self.path, local_files_only=True, trust_remote_code=False
                )
        except Exception as error:
            raise DraftlightError(f"transformers cannot read the config of {self.name}: {error}") from error

    def _read_tokenizer(self) -> Any:
        import transformers

        # AutoTokenizer imports torch, which takes seconds, and tokenizer.json describes a tokenizer completely.
        whole = (self.path / "tokenizer.json").is_file()
        reader = transformers.PreTrainedTokenizerFast if whole else transformers.AutoTokenizer
        tokenizer = reader.from_pretrained(self.path, local_files_only=True, trust_remote_code=False)
        if not tokenizer.chat_template:  # Models that also read images kept theirs for the processor.
            tokenizer.chat_template = read_json(self.path / "chat_template.json").get("chat_template")
        return tokenizer

    def vocabulary(self) -> Sequence[str | None]:
        return self._vocabulary

    @cached_property
    def _vocabulary(self) -> list[str | None]:
        try:
            if text := read_text(self.path / "tokenizer.json"):
                ids, added = _member(text, "vocab"), {token["id"] for token in _member(text, "added_tokens")}
            else:
                ids, added = self.tokenizer().get_vocab(), set(self.tokenizer().added_tokens_decoder)
            if isinstance(ids, list):  # A unigram model lists [piece, score].
                ids = {piece: index for index, (piece, _) in enumerate(ids)}
            tokens = {index: token for token, index in ids.items() if index not in added}
            return [tokens.get(index) for index in range(min(max(tokens) + 1, 2 * len(ids) + len(added)))]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise DraftlightError(f"The tokenizer.json of {self.name} is damaged. Download it again.") from None
