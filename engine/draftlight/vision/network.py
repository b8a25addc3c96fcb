"""transformers' vision tower and projection, without the language model around them."""

from collections.abc import Mapping
from threading import Event
from typing import Any

import torch
import transformers

from draftlight.checkpoint.tensors import Tensor
from draftlight.checkpoint.tower import Tower
from draftlight.system.errors import check_cancel
from draftlight.vision.spans import Embeddings


class Network:
    """Products have 16 bits where the device is fast at them. The residual, the norms and the result have 32."""

    def __init__(self, tower: Tower, config: Any, device: str, threads: int, cancel: Event | None) -> None:
        """Raises `ValueError` for weights that do not fit the config."""
        self.device, self._threads, self._cancel = torch.device(device), threads, cancel
        self._halves = _has_bfloat16(self.device)
        parts = {name.partition(".")[0] for name in tower.tensors}
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(
                config, dtype=torch.float32, attn_implementation="sdpa", trust_remote_code=False
            )
        for name in [name for name, _ in model.named_children() if name not in parts]:
            delattr(model, name)
        self._model = model.eval().requires_grad_(False)
        self._fill(tower.tensors)
        for layers in model.modules():
            for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
                layer.register_forward_pre_hook(lambda *_: check_cancel(self._cancel))

    def __call__(self, inputs: Mapping[str, Any], cancel: Event | None) -> Embeddings:
        self._cancel, threads = cancel, torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self._halves):
                given = {name: torch.as_tensor(value, device=self.device) for name, value in inputs.items()}
                rows: Embeddings = self._model.get_image_features(**given).pooler_output[0].float().cpu().numpy()
        finally:
            torch.set_num_threads(threads)
        return rows

    def _fill(self, tensors: Mapping[str, Tensor]) -> None:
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
                check_cancel(self._cancel)
                if (tensor := tensors.get(f"{prefix}.{name}")) is None:
                    raise ValueError(f"it has no tensor {prefix}.{name}")
                values = torch.from_numpy(tensor.floats())
                if values.squeeze().shape != empty.squeeze().shape:
                    raise ValueError(f"{prefix}.{name} has the shape {tensor.shape}, not {tuple(empty.shape)}")
                halves = self._halves and isinstance(module, torch.nn.Linear)
                values = values.reshape(empty.shape).to(self.device, torch.bfloat16 if halves else torch.float32)
                setattr(
                    module, name, torch.nn.Parameter(values, False) if isinstance(empty, torch.nn.Parameter) else values
                )


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
