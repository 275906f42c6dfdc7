"""A weight matrix on a CPU, multiplied in float32 by onnxruntime.

numpy's BLAS packs the weights again for every product, which is most of the time of a small batch.
onnxruntime packs them once, and has a kernel for quantised ones.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ratchet.models.local.networks.cores import cores, on_all_cores
from ratchet.sampler.tree import Floats

LEAST_WEIGHTS, MOST_WEIGHTS = 1 << 18, 1 << 23
"""In one strip. The most bounds the memory that loading takes."""


def as_numpy(array: mx.array) -> Floats:
    """Float32, sharing the array's memory where it is float32 already."""
    return np.asarray(array.astype(mx.float32))


def dense_rows(module: Any, rows: slice | mx.array) -> mx.array:
    """Rows of a linear layer's or an embedding's weights in float32, quantised or not."""
    weight: mx.array = module.weight[rows]
    if "scales" not in module:
        return weight.astype(mx.float32)
    scales, biases = module.scales[rows], None
    if module.mode == "affine":
        scales, biases = scales.astype(mx.float32), module.biases[rows].astype(mx.float32)
    layout = module.group_size, module.bits, module.mode
    return mx.dequantize(weight, scales, biases, *layout, dtype=mx.float32)


class _Strip(NamedTuple):
    """Some of the outputs, which one core computes."""

    outputs: slice
    session: Any


class Matrix:
    """One or more linear layers of one input, side by side. It keeps no reference to them."""

    def __init__(self, *modules: Any) -> None:
        self.strips: list[_Strip] = []
        self.outputs = 0
        for module in modules:
            for rows in _cut(module):
                place = slice(self.outputs + rows.start, self.outputs + rows.stop)
                self.strips.append(_Strip(place, _multiplier(module, rows)))
            self.outputs += len(module.weight)
        self.strips.sort(key=lambda strip: strip.outputs.start - strip.outputs.stop)
        self.bias = _bias(modules)

    def __call__(self, x: Floats) -> Floats:
        """x: (rows, inputs)."""
        given = {"x": np.ascontiguousarray(x)}
        y = np.empty((len(x), self.outputs), np.float32)

        def multiply(strip: _Strip) -> None:
            (y[:, strip.outputs],) = strip.session.run(["y"], given)

        on_all_cores(multiply, self.strips)
        if self.bias is not None:
            y += self.bias
        return y


def _bias(modules: Sequence[Any]) -> Floats | None:
    if not any("bias" in module for module in modules):
        return None
    return np.hstack([as_numpy(m.get("bias", mx.zeros(len(m.weight)))) for m in modules])


def inputs_of(module: Any) -> int:
    width: int = module.weight.shape[1]
    return width * 32 // module.bits if "scales" in module else width


def _cut(module: Any) -> list[slice]:
    """As many strips as keep every core busy, each of whole blocks of 16 outputs."""
    outputs = len(module.weight)
    weights = outputs * inputs_of(module)
    turns = math.ceil(weights / MOST_WEIGHTS / cores())
    count = max(1, min(turns * cores(), weights // LEAST_WEIGHTS))
    edges = [*range(0, outputs, 16 * math.ceil(outputs / count / 16)), outputs]
    return [slice(start, end) for start, end in pairwise(edges)]


def _multiplier(module: Any, rows: slice) -> Any:
    from ratchet.models.local.networks import kernels  # only Linux has onnxruntime installed

    if kernels.has_codes(module):
        return kernels.quantised(kernels.codes_of(module, rows))
    return kernels.dense(np.asarray(dense_rows(module, rows)))
