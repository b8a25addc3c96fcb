"""Llama 2 and 3, SmolLM2 and Mistral. Most other families are Llama with a few changes."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from draftlight.checkpoint.description import Attention, Description, Gated, Layer, Parameter
from draftlight.checkpoint.families.family import Config, Family, Gguf, GgufValues, Stacks, transposed
from draftlight.checkpoint.families.rotary import read_rotary
from draftlight.checkpoint.tensors import FileTensor, Tensor
from draftlight.system.errors import DraftlightError, UnsupportedError

NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_MAX_LAYERS, _MAX_HEAD_SIZE = 1024, 4096


def describe(
    config: Config,
    tensors: Mapping[str, Tensor],
    vary: Callable[[int, Attention], Attention] = lambda _layer, attention: attention,
    *,
    biases: bool = False,
    head_norms: bool = False,
) -> Description:
    """`vary` changes the attention of a layer."""
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        raise UnsupportedError(f"its activation is {config['hidden_act']}")
    if config.get("attention_bias") or config.get("mlp_bias"):
        raise UnsupportedError("its output or feed-forward projections have biases")
    if "embed_tokens.weight" in tensors:
        raise UnsupportedError("its tensors are not named as those of a model that writes text")
    layers, heads, hidden = config["num_hidden_layers"], config["num_attention_heads"], config["hidden_size"]
    size, kv_heads = config.get("head_dim") or hidden // heads, config.get("num_key_value_heads") or heads
    if not 0 < layers <= _MAX_LAYERS or not 0 < size <= _MAX_HEAD_SIZE or size % 2 or heads % kv_heads:
        raise ValueError(f"{layers} layers, {heads} heads of size {size}, {kv_heads} key heads")
    if f"model.layers.{layers}.input_layernorm.weight" in tensors:
        raise DraftlightError("it has more layers than its description says")
    rotary, wide = read_rotary(config, size), config["intermediate_size"]
    widths = {"q": heads * size, "k": kv_heads * size, "v": kv_heads * size}

    def layer(number: int) -> Layer:
        def own(name: str, *shape: int, part: str = "weight") -> Parameter:
            return Parameter(f"model.layers.{number}.{NAMES[name]}.{part}", shape)

        attention = Attention(
            heads=heads,
            kv_heads=kv_heads,
            head_size=size,
            rotary=rotary,
            qkv=tuple(own(f"attn_{name}", width, hidden) for name, width in widths.items()),
            output=own("attn_output", hidden, widths["q"]),
            biases=tuple(own(f"attn_{name}", width, part="bias") for name, width in widths.items() if biases),
            head_norms=tuple(own(f"attn_{name}_norm", size) for name in "qk" if head_norms),
        )
        gate_up = own("ffn_gate", wide, hidden), own("ffn_up", wide, hidden)
        return Layer(
            mixer_norm=own("attn_norm", hidden),
            mixer=vary(number, attention),
            feed_forward_norm=own("ffn_norm", hidden),
            feed_forward=Gated(gate_up=gate_up, down=own("ffn_down", hidden, wide)),
        )

    embedding, head = (
        Parameter(f"{NAMES[n]}.weight", (config["vocab_size"], hidden)) for n in ("token_embd", "output")
    )
    # Some tied models store the embedding twice. If the two differ, transformers believes the weights.
    copies = (tensors[one.name].blocks(0, 64).tobytes() for one in (embedding, head) if one.name in tensors)
    return Description(
        embedding=embedding,
        layers=tuple(map(layer, range(layers))),
        final_norm=Parameter("model.norm.weight", (hidden,)),
        head=embedding if config.get("tie_word_embeddings") and len(set(copies)) < 2 else head,
        norm_epsilon=float(config.get("rms_norm_eps", 1e-6)),
    )


def stacks(config: Config) -> Stacks:
    width = config["num_key_value_heads"] * config["head_dim"]
    return {"attn_qkv": ("attn_q", {"attn_k": width, "attn_v": width})}


def _biases(values: GgufValues, _config: Config) -> Config:
    tensors = values.tensors
    return {"attention_bias": "blk.0.attn_output.bias" in tensors, "mlp_bias": "blk.0.ffn_up.bias" in tensors}


def _restore(name: str, tensor: FileTensor, config: Config) -> Tensor:
    """GGUF rotates neighbouring rows together; transformers rotates the two halves of a head."""
    if ".q_proj." not in name and ".k_proj." not in name:
        return tensor
    return replace(tensor, order=transposed(tensor.shape[0], -1, config["head_dim"] // 2, 2, axes=(0, 2, 1)))


def _mistral(config: Config, tensors: Mapping[str, Tensor]) -> Description:
    return describe(config, tensors, lambda _, attention: replace(attention, window=config["sliding_window"]))


GGUF = Gguf("llama", NAMES, _biases, stacks, _restore)
FAMILIES = (
    Family("llama", GGUF, describe, {"max_position_embeddings": 2048}),
    Family(
        "mistral", None, _mistral, {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}
    ),
)
