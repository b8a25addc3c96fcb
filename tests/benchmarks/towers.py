"""The time and memory of a vision tower with random weights in its real shape, for a picture of 1920 × 1080 pixels.

Usage: python tests/benchmarks/towers.py {qwen3.5,gemma3,gemma4}

They are the towers of Qwen3.5 9B and larger, of every Gemma 3, and of Gemma 4 E2B and E4B.
They run as beside the CPU runner. It needs Linux.
"""

import copy
import io
import resource
import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil
import torch
import transformers
from PIL import Image

from draftlight.checkpoint.tower import Tower, published_processor
from draftlight.runners.cpu.compiling import compiled_pass
from draftlight.runners.cpu.layout import TILINGS
from draftlight.runners.cpu.linear import Linear
from draftlight.runners.cpu.status import path_for, processor_features
from draftlight.runners.cpu.thread_pool import shared_pool
from draftlight.system.machine import usable_cores
from draftlight.vision.encoder import Encoder
from draftlight.vision.memory import tower_bytes
from draftlight.vision.picture import Picture
from draftlight.vision.place import Place

SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
SHAPES = {
    "qwen3.5": ("qwen3_5", {"out_hidden_size": 4096}, 4096),
    "gemma3": ("gemma3", SIGLIP | {"image_size": 896, "patch_size": 14, "vision_use_head": False}, 2560),
    "gemma4": ("gemma4", {"use_clipped_linears": True}, 2560),
}


class RandomTensor(NamedTuple):
    name: str
    shape: tuple
    kind: str = "F32"

    def floats(self, start=0, stop=None):
        if not self.shape:  # The limits of a clipped layer.
            return np.float32([-9 if self.name.endswith("min") else 9])
        noise = np.random.default_rng(0).normal(0, 0.02, 9973).astype(np.float32)
        return np.resize(noise, ((stop or self.shape[0]) - start, *self.shape[1:])) + ("norm" in self.name)


def main():
    model_type, vision, width = SHAPES[sys.argv[1]]
    config = {"model_type": model_type, "vision_config": vision, "text_config": {"hidden_size": width}}
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**copy.deepcopy(config)))
    shapes = {name: tuple(one.shape) for name, one in model.state_dict().items() if not name.startswith("language")}
    tensors = {name: RandomTensor(name, shape) for name, shape in shapes.items()}
    tower = Tower(config=config, processor=published_processor(config), tensors=tensors, files=[])
    Image.effect_noise((1920, 1080), 64).save(file := io.BytesIO(), "PNG")
    pool = shared_pool(compiled_pass(lambda _: None, None), usable_cores())
    linear = partial(Linear, pool, TILINGS[path_for(processor_features())])
    encoder = Encoder(sys.argv[1], tower, Place("cpu", usable_cores(), linear=linear))
    (span,) = (one for one in encoder.layout(Picture.read(file.getvalue())) if not isinstance(one, str))
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    encoder.encode(span)
    seconds, peak = time.perf_counter() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    planned = tower_bytes(tower, "cpu")
    print(f"{span.length} rows, {seconds:.0f} s with the load; {peak / 1e9:.2f} GB of {planned / 1e9:.2f} planned")


if __name__ == "__main__":
    main()
