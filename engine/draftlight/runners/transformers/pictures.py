"""Gives a transformers language model the rows of pictures, with the positions and masks of its family."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from draftlight.vision.spans import PictureToken, rotary_positions, spans_in


@contextmanager
def inputs_for(
    model: Any, cache: Any, tokens: Sequence[int], start: int, device: torch.device
) -> Iterator[dict[str, Any]]:
    """Those of a pass over the tokens from `start` on, which must run within the block."""
    spans, config = spans_in(tokens), model.config.get_text_config(decoder=True)
    ids = tokens[start:] if not spans else [_stand_in(token, config) for token in tokens[start:]]
    inputs: dict[str, Any] = {"input_ids": torch.tensor([list(ids)], device=device)}
    if any(span.grid for _, span in spans):
        positions = rotary_positions(spans, len(tokens))[start:]
        inputs["position_ids"] = torch.tensor(positions.T[:, None], device=device)  # [3, 1, tokens]
    if not (new := [(at, span) for at, span in spans if at + span.length > start]):
        yield inputs
        return
    if any(span.both_ways for _, span in new):
        blocks = torch.full((1, len(tokens)), -1, device=device)
        for at, span in new:
            blocks[0, at : at + span.length] = at
        like_embeddings = torch.empty(1, len(ids), 0, dtype=model.dtype, device=device)
        # Each of Gemma's modules has one, which says in which layers a picture's rows see each other.
        create_masks = sys.modules[type(model).__module__].create_masks_for_vision_model
        inputs["attention_mask"] = create_masks(config, like_embeddings, None, cache, None, blocks)

    def overlay(_module: Any, _ids: Any, embedded: torch.Tensor) -> None:
        for at, span in new:
            rows = torch.tensor(span.embeddings()[max(start - at, 0) : len(tokens) - at])
            embedded[0, max(at - start, 0) :][: len(rows)] = rows.to(embedded)

    # Not `inputs_embeds`: Gemma 4 needs the ids as well, and accelerate may keep the embedding on another device.
    with model.get_input_embeddings().register_forward_hook(overlay):
        yield inputs


def _stand_in(token: int, config: Any) -> int:
    """Only a second embedding still shows it: Gemma 4's for each layer, and Qwen4's of n-grams."""
    if not isinstance(token, PictureToken):
        return token
    return token.span.placeholder if getattr(config, "ple_layer_ids", None) else config.pad_token_id or 0
