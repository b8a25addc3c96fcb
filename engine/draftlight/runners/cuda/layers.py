"""What a layer's steps read and write besides its matrices, in the form that the kernels take."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from draftlight.checkpoint.description import Attention, DeltaNet, Experts, Rotary
from draftlight.runners.cuda.kv_cache import KvCache
from draftlight.runners.cuda.weights import Weights


class AttentionLayer(NamedTuple):
    attention: Attention
    cache: Tensor
    """[2, kv_heads, slots, head_size], written by slot, so that a rejected guess needs no undoing."""
    rotary: Tensor  # [positions, 2, pairs that turn]
    bias: Tensor | None
    norm: Tensor | None  # [query heads and its own key heads, head_size]

    @property
    def is_ring(self) -> bool:
        return self.cache.shape[2] < len(self.rotary)

    def written_heads(self, qkv: Tensor) -> int:
        """Of keys and values in these products. Only as many as it has key heads means that the keys serve for both."""
        own = self.attention
        return qkv.shape[1] // own.head_size - own.heads * (1 + own.gated)

    def without_queries(self) -> "AttentionLayer":
        """Such a layer only writes its keys and values."""
        own = self.attention
        return self._replace(
            attention=replace(own, heads=0, gated=False),
            bias=None if self.bias is None else self.bias[own.inputs[0].shape[0] :],
            norm=None if self.norm is None else self.norm[own.heads :],
        )


class RecurrentLayer(NamedTuple):
    net: DeltaNet
    state: Tensor  # [value_heads, value_size, key_size]
    journal: Tensor
    """[JOURNAL, the convolution's channels, then each head's decay and share], as the products gave them."""
    taps: Tensor  # [taps, channels]
    rates: Tensor  # [value_heads], below zero
    decay_bias: Tensor
    norm: Tensor
    places: Tensor


class Router(NamedTuple):
    experts: Experts
    weights: Tensor  # [experts and perhaps the shared one, hidden]
    scales: Tensor | None


class Layers(NamedTuple):
    """By the name of each part's last matrix, which costs far less to hash than the part."""

    attentions: dict[str, AttentionLayer]
    recurrent: dict[str, RecurrentLayer]
    routers: dict[str, Router]

    def both_ways(self) -> "Layers":
        """For a pass of exactly the rows of a picture that see each other."""
        opened = {
            name: layer._replace(attention=replace(layer.attention, mask="block"))
            for name, layer in self.attentions.items()
            if layer.attention.pictures_both_ways
        }
        return self._replace(attentions=self.attentions | opened)


def build_layers(weights: Weights, cache: KvCache, positions: int, host: Layers | None) -> Layers:
    """Those of a trained drafter include its `host`'s."""
    description, vectors, device = weights.description, weights.vectors, weights.device
    layers = Layers({**host.attentions}, {**host.recurrent}, {**host.routers}) if host else Layers({}, {}, {})
    tables: dict[Rotary, Tensor] = {layer.attention.rotary: layer.rotary for layer in layers.attentions.values()}
    caches = iter(cache.layers)
    for mixer in description.attentions:
        if mixer.rotary not in tables:
            tables[mixer.rotary] = torch.tensor(mixer.rotary.table(positions), device=device)
        biases, counts = [vectors[bias] for bias in mixer.biases], (mixer.heads, mixer.kv_heads)
        norms = [vectors[one].expand(count, -1) for one, count in zip(mixer.head_norms, counts, strict=False)]
        layers.attentions[mixer.output.name] = AttentionLayer(
            mixer,
            layers.attentions[mixer.source.output.name].cache if mixer.source else next(caches),
            tables[mixer.rotary],
            *(torch.cat(own) if own else None for own in (biases, norms)),
        )
    for net, (state, journal) in zip(description.delta_nets, cache.recurrent, strict=True):
        layers.recurrent[net.output.name] = RecurrentLayer(
            net,
            state,
            journal,
            taps=vectors[net.convolution][:, 0].T.contiguous(),
            rates=-vectors[net.log_rates].exp(),
            decay_bias=vectors[net.decay_bias],
            norm=vectors[net.norm],
            places=torch.tensor(net.places, device=device),
        )
    for experts in (layer.feed_forward for layer in description.layers):
        if isinstance(experts, Experts):
            parts, scales = [vectors[one] for one in experts.router], experts.scales
            layers.routers[experts.routed.down.name] = Router(
                experts, torch.cat(parts), vectors[scales] if scales else None
            )
    return layers
