"""transformers' vision tower and projection, without the language model around them."""

from collections.abc import Mapping
from functools import partial
from threading import Event
from typing import Any

import torch
import transformers

from draftlight.checkpoint.tensors import Tensor
from draftlight.checkpoint.tower import Tower
from draftlight.system.errors import check_cancel
from draftlight.vision.place import Place, Product, is_packed
from draftlight.vision.spans import Embeddings


class Network:
    """Products have 8 bits with a runner's `linear`, or 16 on a GPU that is fast at them. All else has 32."""

    def __init__(self, tower: Tower, config: Any, place: Place, cancel: Event | None) -> None:
        """Raises `ValueError` for weights that do not fit the config."""
        self.device, self._place = torch.device(place.device), place
        self._halves = _has_bfloat16(self.device)
        parts = {name.partition(".")[0] for name in tower.tensors}
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(
                config, dtype=torch.float32, attn_implementation="sdpa", trust_remote_code=False
            )
        for name in [name for name, _ in model.named_children() if name not in parts]:
            delattr(model, name)
        self._model = model.eval().requires_grad_(False)
        self._fill(tower.tensors, cancel)
        lists = (one for one in model.modules() if isinstance(one, torch.nn.ModuleList))
        self._layers = [layer for layers in lists for layer in layers]

    def __call__(self, inputs: Mapping[str, Any], cancel: Event | None) -> Embeddings:
        hooks = [layer.register_forward_pre_hook(lambda *_: check_cancel(cancel)) for layer in self._layers]
        threads = torch.get_num_threads()
        torch.set_num_threads(self._place.threads)
        try:
            with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self._halves):
                given = {name: torch.as_tensor(value, device=self.device) for name, value in inputs.items()}
                rows: Embeddings = self._model.get_image_features(**given).pooler_output[0].float().cpu().numpy()
        finally:
            torch.set_num_threads(threads)
            for hook in hooks:
                hook.remove()
        return rows

    def _fill(self, tensors: Mapping[str, Tensor], cancel: Event | None) -> None:
        """A tensor at a time, so that the weights are never held twice."""
        stored = self._model.state_dict().keys()
        for prefix, module in self._model.named_modules():
            computed = [name for name, _ in module.named_buffers(recurse=False) if f"{prefix}.{name}" not in stored]
            if computed:  # Such as rotary frequencies.
                module.to_empty(device=self.device, recurse=False)
                self._model.get_submodule(prefix.partition(".")[0])._init_weights(module)
            for name, empty in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                if name in computed:
                    continue
                check_cancel(cancel)
                if (tensor := tensors.get(f"{prefix}.{name}")) is None:
                    raise ValueError(f"it has no tensor {prefix}.{name}")
                if [size for size in tensor.shape if size != 1] != [size for size in empty.shape if size != 1]:
                    raise ValueError(f"{prefix}.{name} has the shape {tensor.shape}, not {tuple(empty.shape)}")
                is_linear = isinstance(module, torch.nn.Linear)
                if is_linear and self._place.linear and is_packed(f"{prefix}.{name}", tensor.shape):
                    bias = tensors.get(f"{prefix}.bias") if module.bias is not None else None
                    module.forward = partial(
                        _product, self._place.linear(tensor), None if bias is None else bias.floats()
                    )
                    values = torch.empty(0)
                else:
                    values = torch.from_numpy(tensor.floats()).reshape(empty.shape)
                    values = values.to(self.device, torch.bfloat16 if is_linear and self._halves else torch.float32)
                is_parameter = isinstance(empty, torch.nn.Parameter)
                setattr(module, name, torch.nn.Parameter(values, False) if is_parameter else values)


def _product(product: Product, bias: Embeddings | None, inputs: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(product(inputs.flatten(0, -2).numpy(), bias)).view(*inputs.shape[:-1], -1)


def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
