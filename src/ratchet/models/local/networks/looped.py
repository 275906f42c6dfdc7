"""Runs a model with a block of its layers fed its own output."""

from collections.abc import Iterator, Sequence
from typing import Any

import mlx.core as mx

from ratchet.models.local.networks.matrix import as_numpy
from ratchet.sampler.tree import Floats


class _Tap:
    """Stands in for a layer, and notes its input and output at one position."""

    def __init__(self, layer: Any, position: int) -> None:
        self.layer, self.position = layer, position
        self.inputs: list[Floats] = []
        self.outputs: list[Floats] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def __call__(self, x: mx.array, *args: Any, **options: Any) -> Any:
        y = self.layer(x, *args, **options)
        self.inputs.append(as_numpy(x[0, self.position]).copy())
        self.outputs.append(as_numpy(y[0, self.position]).copy())
        return y


def looped(
    model: Any, prompt: Sequence[int], reply: Sequence[int], block: tuple[int, int], passes: int
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For 1…passes passes: the block's last input and output at the prompt's end, and the logits
    from there on, with the reply forced."""
    layers = list(model.layers)
    start, end = block
    try:
        for count in range(1, passes + 1):
            taps = [_Tap(layer, len(prompt) - 1) for layer in layers[start:end]]
            model.layers[:] = layers[:start] + taps * count + layers[end:]
            logits = as_numpy(model(mx.array([[*prompt, *reply[:-1]]]))[0, len(prompt) - 1 :])
            yield taps[0].inputs[-1], taps[-1].outputs[-1], logits.copy()
    finally:
        model.layers[:] = layers
