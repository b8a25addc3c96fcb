"""The layer, written once. The CPU runner, its NumPy reference and the CUDA runner each supply the steps."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from draftlight.checkpoint.description import Attention, Description, Parameter

Rows = TypeVar("Rows")
"""Numbers for each token of a pass, in whatever form the runner has them."""


class Steps(Protocol[Rows]):
    """They hold the residual stream, which begins as the embedded tokens."""

    def norm(self, weight: Parameter) -> Rows:
        """The stream's RMS norm."""

    def project(self, inputs: Rows, matrices: Sequence[Parameter]) -> Rows:
        """The products, side by side."""

    def attend(self, qkv: Rows, attention: Attention, layer: int) -> Rows:
        """Add biases, norm and rotate the heads, write keys and values to the layer's cache, and attend."""

    def swiglu(self, gate_up: Rows) -> Rows: ...

    def add(self, inputs: Rows, matrix: Parameter) -> None:
        """Add a product to the stream."""


def run_layers(description: Description, steps: Steps[Rows]) -> None:
    for number, layer in enumerate(description.layers):
        mixer, feed_forward = layer.mixer, layer.feed_forward
        qkv = steps.project(steps.norm(layer.mixer_norm), mixer.qkv)
        steps.add(steps.attend(qkv, mixer, number), mixer.output)
        gate_up = steps.project(steps.norm(layer.feed_forward_norm), feed_forward.gate_up)
        steps.add(steps.swiglu(gate_up), feed_forward.down)
