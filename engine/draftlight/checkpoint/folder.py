"""A model folder in the layout of transformers."""

import importlib.util
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from draftlight.checkpoint.base import Checkpoint, UnusableError
from draftlight.checkpoint.end_tokens import sampling_advice, token_ids
from draftlight.checkpoint.families import text_config
from draftlight.checkpoint.safetensors import read_json, read_tensors, read_text, weight_files
from draftlight.system.errors import DraftlightError

PICKLES = "its weights are pickle files, which can run code. Get its GGUF or safetensors version"
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "tekken.json", "vocab.txt", "spiece.model")
_CAUSAL_CLASSES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForMultimodalLM")


def refusal(config: Mapping[str, Any]) -> str | None:
    """Why no runner can run a model with this config, if that is so."""
    classes = [str(name) for name in listed] if isinstance(listed := config.get("architectures"), list) else []
    family, quantisation = config.get("model_type"), config.get("quantization_config")
    if isinstance(config.get("quantization"), dict) and "bits" in config["quantization"]:
        return "it is in Apple's MLX format. Get its GGUF or safetensors version"
    if config.get("is_encoder_decoder") or (classes and not any(name.endswith(_CAUSAL_CLASSES) for name in classes)):
        return f"it is not a model that continues text ({', '.join(classes) or family})"
    if not isinstance(family, str):
        return "its config.json names no model_type"
    if isinstance(quantisation, dict) and (method := quantisation.get("quant_method")) not in ("fp8", "mxfp4"):
        return f"it is quantised for {method or 'another library'}. Get its GGUF or unquantised version"
    if "auto_map" in config and not _transformers_has(family):
        return "it needs code of its own, and Draftlight never runs code that comes with a model"
    return None


def _transformers_has(family: str) -> bool:
    """Judged by its folders, since its own list takes seconds to import."""
    spec = importlib.util.find_spec("transformers")
    models = Path(spec.origin).parent / "models" if spec and spec.origin else Path()
    names = {entry.name for entry in models.glob("*")}
    return "llama" not in names or family.replace("-", "_").removesuffix("_text") in names


def _member(text: str, key: str) -> Any:
    """One value out of a tokenizer.json. Parsing all of it would hold the GIL for long enough to stall a window."""
    found = re.search(rf'"{key}"\s*:\s*(?=[\[{{])', text)
    # A hook in Python lets other threads run between the numbers.
    return json.JSONDecoder(parse_int=lambda digits: int(digits)).raw_decode(text, found.end())[0] if found else []


class FolderCheckpoint(Checkpoint):
    is_gguf = False

    def __init__(self, name: str, path: Path) -> None:
        self.path, config = path, read_json(path / "config.json")
        if not config:
            raise DraftlightError(f"{name} is not a model: it has no config.json and no GGUF file.")
        if reason := refusal(config):
            raise UnusableError(name, reason)
        self.files = weight_files(path)
        if missing := [file.name for file in self.files if not file.is_file()]:
            if missing == ["model.safetensors"] and any(path.glob("pytorch_model*.bin")):
                raise UnusableError(name, PICKLES)
            raise DraftlightError(f"{name} is incomplete: {missing[0]} is missing. Download it again.")
        if not any((path / file).is_file() for file in _TOKENIZER_FILES):
            raise DraftlightError(f"{name} is incomplete: it has no tokenizer.json. Download it again.")
        weights = {key: tensor for file in self.files for key, tensor in read_tensors(file).items()}
        self._generation = read_json(path / "generation_config.json")
        self.sampling_defaults = sampling_advice(self._generation)
        in_config = read_json(path / "tokenizer_config.json").get("chat_template")
        self.has_template = bool(in_config) or any(path.glob("chat_template.j*"))
        super().__init__(name, config, weights)

    def end_ids(self) -> frozenset[int]:
        sources = (self._generation, self.config_values, text_config(self.config_values))
        return token_ids([*(source.get("eos_token_id") for source in sources), self.tokenizer().eos_token_id])

    def config(self) -> Any:
        import transformers

        try:
            return transformers.AutoConfig.from_pretrained(self.path, local_files_only=True, trust_remote_code=False)
        except Exception as error:
            raise DraftlightError(f"transformers cannot read the config of {self.name}: {error}") from error

    def _read_tokenizer(self) -> Any:
        import transformers

        # AutoTokenizer imports torch, which takes seconds, and tokenizer.json describes a tokenizer completely.
        whole = (self.path / "tokenizer.json").is_file()
        reader = transformers.PreTrainedTokenizerFast if whole else transformers.AutoTokenizer
        return reader.from_pretrained(self.path, local_files_only=True, trust_remote_code=False)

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
