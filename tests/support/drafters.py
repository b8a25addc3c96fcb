"""Tiny random targets with a trained drafter of each kind, and what the drafters' own libraries compute."""

import copy
import json
import re
from dataclasses import dataclass
from pathlib import Path

import gguf
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpLayer

from draftlight.checkpoint.drafters import BUILT_IN, built_in, read_drafter
from draftlight.models.source import open_checkpoint
from support.families import FAMILIES
from support.tiny import SHAPE, build_model, byte_tokenizer
from support.tiny_gguf import finish, save_gguf, weights_of, write_shape, write_tokenizer, write_weights

BLOCK, MASK = 6, 256
_KINDS = ["sliding_attention", "full_attention"]


class Mtp:
    """transformers' `MtpLayer`, wired as its `MtpModel` does."""

    def __init__(self, target):
        self.target, self.config = target, copy.deepcopy(target.config)
        self.config.layer_types = ["full_attention"] * self.config.num_hidden_layers
        self.module = MtpLayer(self.config, type(target.model.layers[-1]), type(target.model.norm), 0)

    def logits(self, text, guesses):
        model, rows = self.target.model, []
        hidden = model(torch.tensor([text[:-1]])).last_hidden_state
        for count in range(len(guesses) + 1):
            embedded = model.embed_tokens(torch.tensor([[*text[1:], *guesses[:count]]]))
            positions = torch.arange(1, embedded.shape[1] + 1)[None]
            mask = torch.ones(embedded.shape[1], embedded.shape[1], dtype=torch.bool).tril()[None, None]
            turns = model.rotary_emb(embedded, positions.expand(3, 1, -1))
            own = self.module(embedded, hidden, turns, mask, positions, None)[:, -1:]
            hidden = torch.cat([hidden, own], 1)
            rows.append(self.target.lm_head(own)[0, 0])
        return torch.stack(rows)

    def tensors(self):
        """By the names that Qwen gives them."""
        names = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}
        names |= {"post_norm": "norm", "mtp_block": "layers.0"}
        parts = ((*name.split(".", 1), weight) for name, weight in self.module.state_dict().items())
        return {f"mtp.{names[module]}.{rest}": weight for module, rest, weight in parts}

    def write(self, writer, kind):
        """As a last block, after the target's header."""
        last = self.config.num_hidden_layers
        writer.add_block_count(last + 1)
        writer.add_nextn_predict_layers(1)
        own = {"enorm": "enorm", "hnorm": "hnorm", "eh_proj": "eh_proj", "post_norm": "shared_head_norm"}
        names = {f"{ours}.weight": f"blk.{last}.nextn.{theirs}.weight" for ours, theirs in own.items()}
        weights = {
            name.replace("mtp_block", f"model.layers.{last}"): one for name, one in weights_of(self.module).items()
        }
        write_weights(writer, weights, self.config, kind, stored_names=names)


class Assistant:
    """transformers' `Gemma4AssistantForCausalLM`, driven as its candidate generator does after a prompt."""

    def __init__(self, target, **options):
        theirs = target.config.per_layer_config[target.config.num_hidden_layers - 1]
        text = SHAPE | {"hidden_size": 32, "num_hidden_layers": 3, "layer_types": [_KINDS[0], *_KINDS]}
        text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 3}
        text |= {"head_dim": target.config.per_layer_config[0].head_dim, "vocab_size": target.config.vocab_size}
        text |= {"sliding_window": target.config.sliding_window, "global_head_dim": theirs.head_dim}
        text |= {"attention_k_eq_v": True, "num_global_key_value_heads": theirs.num_key_value_heads}
        text = transformers.Gemma4TextConfig(**text)
        self.target, width = target, target.config.hidden_size
        self.config = transformers.Gemma4AssistantConfig(text_config=text, backbone_hidden_size=width, **options)
        self.module = transformers.Gemma4AssistantForCausalLM(self.config)
        if self.module.masked_embedding:
            self.module.masked_embedding.token_ordering[:] = torch.randperm(text.vocab_size)

    def logits(self, text, guesses):
        model, rows = self.target.model, []
        read = model(torch.tensor([text[:-1]]), return_shared_kv_states=True)
        hidden, place = read.last_hidden_state[:, -1:], torch.tensor([[len(text) - 1]])
        for token in [text[-1], *guesses]:
            inputs = torch.cat([model.embed_tokens(torch.tensor([[token]])), hidden], -1)
            result = self.module(inputs_embeds=inputs, position_ids=place, shared_kv_states=read.shared_kv_states)
            hidden = result.last_hidden_state
            rows.append(result.logits[0, 0])
        return torch.stack(rows)

    def save(self, folder):
        self.module.save_pretrained(folder)

    def save_gguf(self, path, kind):
        writer, text = gguf.GGUFWriter(path, "gemma4-assistant"), self.config.text_config
        write_shape(writer, text)
        writer.add_embedding_length_out(self.config.backbone_hidden_size)
        writer.add_nextn_predict_layers(text.num_hidden_layers)
        write_tokenizer(writer, byte_tokenizer())
        weights = {name: weight for name, weight in weights_of(self.module).items() if "masked" not in name}
        names = {f"{end}_projection.weight": f"nextn.{end}_projection.weight" for end in ("pre", "post")}
        write_weights(writer, weights, text, kind, stored_names=names)
        finish(writer)


class DFlash:
    """From transformers' Qwen3 layers. A test holds it to results recorded from the `dflash` package."""

    def __init__(self, target, own=None, **options):
        self.target, width = target, target.config.hidden_size
        self.own = {"mask_token_id": MASK, "target_layer_ids": [0, 2]} | (own or {})
        self.config = transformers.Qwen3Config(**SHAPE | {"hidden_size": width, "head_dim": 32} | options)
        self.module = transformers.Qwen3Model(self.config)
        del self.module.embed_tokens
        self.module.fc = torch.nn.Linear(len(self.own["target_layer_ids"]) * width, width, bias=False)
        self.module.hidden_norm = copy.deepcopy(self.module.norm)

    def logits(self, text, guesses):
        model, own, start = self.module, self.own, len(text) - 1
        read = self.target(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states
        context = model.hidden_norm(model.fc(torch.cat([read[tap + 1] for tap in own["target_layer_ids"]], -1)))
        block = self.target.get_input_embeddings()(torch.tensor([[text[-1], *[MASK] * (BLOCK - 1)]]))
        positions = torch.arange(start + BLOCK)
        behind, turns = positions[:, None] - positions, model.rotary_emb(block, positions[None])
        for layer, kind in zip(model.layers, self.config.layer_types, strict=True):
            mask = (behind >= 0) & (behind < self.config.sliding_window) if kind == _KINDS[0] else behind == behind
            inputs = torch.cat([context, layer.input_layernorm(block)], 1)
            block = block + layer.self_attn(inputs, turns, mask[None, None])[0][:, start:]
            block = block + layer.mlp(layer.post_attention_layernorm(block))
        logits = self.target.lm_head(model.norm(block))[0, 1 : len(guesses) + 2] * own.get("output_multiplier", 1)
        return cap * torch.tanh(logits / cap) if (cap := own.get("final_logit_softcapping")) else logits

    def save(self, folder):
        config = self.config.to_dict() | {"architectures": ["DFlashDraftModel"], "dflash_config": self.own}
        config |= {"block_size": BLOCK, "num_target_layers": self.target.config.num_hidden_layers}
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        save_file(self.module.state_dict(), folder / "model.safetensors")

    def save_gguf(self, path, kind, module=None, edit=lambda _: None):
        writer = gguf.GGUFWriter(path, "dflash")
        write_shape(writer, self.config)
        write_tokenizer(writer, byte_tokenizer())
        writer.add_mask_token_id(MASK)
        writer.add_uint32("dflash.block_size", BLOCK)
        writer.add_array("dflash.target_layers", [tap + 1 for tap in self.own["target_layer_ids"]])
        if "output_multiplier" in self.own:
            writer.add_logit_scale(self.own["output_multiplier"])
            writer.add_final_logit_softcapping(self.own["final_logit_softcapping"])
            writer.add_embedding_scale(self.config.hidden_size**0.5)
        weights = {f"model.{name}": weight for name, weight in weights_of(module or self.module).items()}
        names = {"model.fc.weight": "fc.weight", "model.hidden_norm.weight": "enc.output_norm.weight"}
        write_weights(writer, weights, self.config, kind, stored_names=names)
        edit(writer)
        finish(writer)


_FOR_GEMMA = {"use_sliding_window": True, "sliding_window": 12, "layer_types": _KINDS}
_FOR_GEMMA |= {"own": {"output_multiplier": 0.5, "final_logit_softcapping": 2.0}}
CASES = {
    "MTP": (FAMILIES["qwen3.5"], Mtp, {}),
    "MTP mixture": (FAMILIES["qwen3.5 mixture"], Mtp, {}),
    "assistant": (FAMILIES["gemma4 small"], Assistant, {}),
    "assistant of a mixture": (FAMILIES["gemma4 mixture"], Assistant, {}),
    "DFlash": (("llama", {"num_hidden_layers": 4}), DFlash, {}),
    "DFlash for Qwen3.5": (FAMILIES["qwen3.5"], DFlash, {}),
    "DFlash for Gemma": (FAMILIES["gemma4 small"], DFlash, _FOR_GEMMA),
}
KINDS = ("MTP", "assistant", "DFlash")
"""The first case of each kind."""


@dataclass(frozen=True)
class Pair:
    target: str
    draft: str
    """As `load` takes them."""
    drafter: Mtp | Assistant | DFlash

    def oracle(self, text, guesses=()):
        """The drafter's logits for what follows the text and each of a chain of guesses."""
        with torch.no_grad():
            return self.drafter.logits(list(text), list(guesses)).numpy()

    def models(self):
        """The target and the drafter, as a tuned runner gets them."""
        target = open_checkpoint(self.target)
        drafter = built_in(target) if self.draft == BUILT_IN else read_drafter(self.draft, Path(self.draft))
        return target.model(), drafter.fit(target)


def calmed(model):
    """Gemma's norms set the size of its scores and of each part's result, and at about 1 both would be chaotic."""
    for name, weight in model.named_parameters():
        if "gemma4" in model.config.model_type and name.endswith("q_norm.weight"):
            weight.data *= len(weight) ** -0.5
        elif "gemma" in model.config.model_type and re.search(r"post_\w+norm", name):
            weight.data = weight * 0.3 - ("gemma3" in model.config.model_type) * 0.7
    return model


def calm_model(family, **config):
    """One in which 8-bit error does not grow much from layer to layer, so that a mistake stands out."""
    width = (SHAPE | config)["hidden_size"]
    return calmed(build_model(family, **{"initializer_range": 0.3 * width**-0.5} | config))


def build_drafter(case, shape=None, **options):
    """`shape` changes the target's config, and `options` the drafter's."""
    (family, config), kind, own = CASES[case] if isinstance(case, str) else case
    drafter, generator = kind(calm_model(family, **config | (shape or {})), **own | options), torch.Generator()
    generator.manual_seed(1)
    for name, weight in sorted(drafter.module.eval().state_dict().items()):
        if weight.is_floating_point():
            noise, factor = torch.randn(weight.shape, generator=generator), kind is not Mtp or "norm" not in name
            weight[:] = 0.8 * weight.shape[-1] ** -0.5 * noise if weight.ndim > 1 else 0.2 * noise + factor
    calmed(drafter.module)
    return drafter


def save_pair(folder, case, *, kind=None, apart=False, **options):
    """As folders, or with `kind`, the type of the matrices, as GGUF files. `apart` gives an MTP layer its own file."""
    folder, drafter = Path(folder), build_drafter(case, **options)
    folder.mkdir(parents=True, exist_ok=True)
    if kind:
        return _save_ggufs(folder, drafter, kind, apart)
    drafter.target.save_pretrained(target := folder / "target")
    byte_tokenizer().save_pretrained(target)
    if isinstance(drafter, Mtp):
        file = target / "model.safetensors"
        save_file({name: one.clone() for name, one in load_file(file).items()} | drafter.tensors(), file)
        return Pair(str(target), BUILT_IN, drafter)
    drafter.save(folder / "draft")
    return Pair(str(target), str(folder / "draft"), drafter)


def _save_ggufs(folder, drafter, kind, apart):
    def only_mtp(writer):
        writer.tensors[0] = {name: tensor for name, tensor in writer.tensors[0].items() if "blk." not in name}
        drafter.write(writer, kind)

    inside = isinstance(drafter, Mtp) and not apart
    edit = (lambda writer: drafter.write(writer, kind)) if inside else None
    target, _ = save_gguf(folder / f"tiny-{kind}.gguf", kind=kind, edit=edit, model=drafter.target)
    word = "mtp" if isinstance(drafter, Assistant) else type(drafter).__name__.lower()
    path = folder / f"{word}-tiny-{kind}.gguf"
    if not isinstance(drafter, Mtp):
        drafter.save_gguf(path, kind)
    elif apart:
        save_gguf(path, kind=kind, edit=only_mtp, model=drafter.target)
    return Pair(target, BUILT_IN if inside else str(path), drafter)
