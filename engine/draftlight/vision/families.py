"""What is each family's own about a picture: its processor, the tokens around its rows, and its tower's inputs.

A layout follows from a picture's size alone, so counting its tokens touches no pixel.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import transformers
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from draftlight.checkpoint.tower import QWENS
from draftlight.vision.memory import MOST_ROWS


class Rows(NamedTuple):
    length: int
    grid: tuple[int, int] | None = None


class Family:
    """`config` is transformers' for the whole model, and `values` are the processor's."""

    processor_class: Callable[..., Any]

    def __init__(self, config: Any, values: Mapping[str, Any]) -> None:
        self.config, self.processor = config, self.processor_class(**values)

    def layout(self, width: int, height: int) -> list[str | Rows]:
        raise NotImplementedError

    def inputs(self, processed: Mapping[str, Any], part: int) -> dict[str, Any]:
        """For `get_image_features`."""
        return {"pixel_values": processed["pixel_values"]}


class SmolVlm(Family):
    """Tiles by row and column, then the whole picture."""

    processor_class = transformers.Idefics3ImageProcessorPil

    def layout(self, width: int, height: int) -> list[str | Rows]:
        vision, edge = self.config.vision_config, "<fake_token_around_image>"
        tile = Rows((vision.image_size // vision.patch_size // self.config.scale_factor) ** 2)
        _, rows, columns = self.processor.get_number_of_image_patches(height, width)
        layout: list[str | Rows] = []
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                layout += [f"{edge}<row_{row}_col_{column}>", tile]
            layout.append("\n")
        return [*layout, "\n" * bool(rows) + f"{edge}<global-img>", tile, edge]

    def inputs(self, processed: Mapping[str, Any], part: int) -> dict[str, Any]:
        return {"pixel_values": processed["pixel_values"][:, part : part + 1]}


class Qwen(Family):
    processor_class = transformers.Qwen2VLImageProcessorPil

    def __init__(self, config: Any, values: Mapping[str, Any]) -> None:
        super().__init__(config, values)
        self._side, size = self.processor.patch_size * self.processor.merge_size, self.processor.size
        size.longest_edge = min(size.longest_edge, MOST_ROWS * self._side**2)  # Both are pixels in all.
        size.shortest_edge = min(size.shortest_edge, size.longest_edge)

    def layout(self, width: int, height: int) -> list[str | Rows]:
        size = self.processor.size
        resized = smart_resize(height, width, self._side, size.shortest_edge, size.longest_edge)
        rows, columns = (pixels // self._side for pixels in resized)
        return ["<|vision_start|>", Rows(rows * columns, (rows, columns)), "<|vision_end|>"]

    def inputs(self, processed: Mapping[str, Any], part: int) -> dict[str, Any]:
        return {name: processed[name] for name in ("pixel_values", "image_grid_thw")}


class Gemma3(Family):
    processor_class = transformers.Gemma3ImageProcessorPil

    def __init__(self, config: Any, values: Mapping[str, Any]) -> None:
        super().__init__(config, {**values, "do_pan_and_scan": False})  # As transformers' `Gemma3Processor` does.

    def layout(self, width: int, height: int) -> list[str | Rows]:
        return ["\n\n<start_of_image>", Rows(self.config.mm_tokens_per_image), "<end_of_image>\n\n"]


class Gemma4(Family):
    processor_class = transformers.Gemma4ImageProcessorPil

    def layout(self, width: int, height: int) -> list[str | Rows]:
        patch, pool = self.processor.patch_size, self.processor.pooling_kernel_size
        patches = self.processor.max_soft_tokens * pool**2
        height, width = get_aspect_ratio_preserving_size(height, width, patch, patches, pool)
        return ["<|image>", Rows(height * width // (patch * pool) ** 2), "<image|>"]

    def inputs(self, processed: Mapping[str, Any], part: int) -> dict[str, Any]:
        return {name: processed[name] for name in ("pixel_values", "image_position_ids")}


class Gemma4Unified(Gemma4):
    """Its own processor needs torchvision. It joins small patches into large ones, which Gemma 4's can cut at once."""

    def __init__(self, config: Any, values: Mapping[str, Any]) -> None:
        patch = config.vision_config.model_patch_size
        super().__init__(config, {**values, "patch_size": patch, "pooling_kernel_size": 1})


FAMILIES: dict[str, type[Family]] = {
    "idefics3": SmolVlm,
    "smolvlm": SmolVlm,
    **dict.fromkeys(QWENS, Qwen),
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "gemma4_unified": Gemma4Unified,
}
