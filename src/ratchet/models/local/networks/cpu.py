"""Makes mlx-lm's modules fast on a Linux CPU.

mlx's Linux wheel bundles the reference BLAS, about 60 times slower than a tuned one, and has no
fast kernel for quantised weights. Only the modules of the one model are swapped.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from types import FunctionType
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx.utils import tree_map
from mlx_lm.models.gated_delta import gated_delta_update

from ratchet.models.local.networks.kernels import (
    Matrix,
    as_numpy,
    blas_on_one_core,
    dense_rows,
    inputs_of,
    on_all_cores,
)


def needs_help() -> bool:
    """Whether mlx is on a Linux CPU. Metal, CUDA and Apple's CPU library are fast as they are."""
    return sys.platform == "linux" and mx.default_device() == mx.cpu


# The functions of mlx-lm's layers that are slow on a Linux CPU, in numpy.


@blas_on_one_core()
def attention(
    queries: mx.array, keys: mx.array, values: mx.array, scale: float, mask: Any, sinks: Any
) -> mx.array:
    """Compute `mx.fast.scaled_dot_product_attention` in numpy."""
    rows, heads, length, dim = queries.shape
    _, kv_heads, count, _ = keys.shape
    grouped = as_numpy(queries * scale).reshape(rows, kv_heads, -1, dim)
    scores = (grouped @ as_numpy(keys).swapaxes(2, 3)).reshape(rows, heads, length, count)
    if isinstance(mask, str):  # "causal"
        mask = mx.tri(length, count, count - length, mx.bool_)
    if mask is not None and mask.dtype == mx.bool_:
        np.copyto(scores, np.finfo(np.float32).min, where=~np.asarray(mask))
    elif mask is not None:
        scores += as_numpy(mask)
    # A sink is one more score, with no value behind it.
    sink = -np.inf if sinks is None else as_numpy(sinks)[:, None, None]
    top = np.maximum(scores.max(axis=-1, keepdims=True), sink)
    scores -= top
    # Denormal weights would make the next product many times slower.
    np.exp(np.maximum(scores, -60, out=scores), out=scores)
    total = scores.sum(axis=-1, keepdims=True) + np.exp(sink - top)
    mixed = scores.reshape(rows, kv_heads, -1, count) @ as_numpy(values)
    return mx.array(mixed.reshape(rows, heads, length, -1) / total)


def gated_delta(
    q: mx.array, k: mx.array, v: mx.array, g: mx.array, beta: mx.array, state: mx.array, mask: Any
) -> tuple[mx.array, mx.array]:
    """Compute mlx-lm's `gated_delta_ops` a row at a time, so that its state stays in the cache.

    q, k, v, g and beta are (rows, positions, heads, …), and state is (rows, heads, v's dim, k's).
    """
    if mask is not None:
        raise ValueError("no row of a recurrent layer is padded")
    mx.eval(q, k, v, g, beta, state)
    rows, length, heads, _ = v.shape
    queries, keys = (np.repeat(as_numpy(x), heads // x.shape[2], axis=2) for x in (q, k))
    decay = as_numpy(g).reshape(rows, length, heads, 1, -1)
    values, rate, before = as_numpy(v), as_numpy(beta)[..., None], as_numpy(state)
    out, after = np.empty(values.shape, np.float32), np.empty(before.shape, np.float32)

    def one(row: int) -> None:
        memory = before[row]
        for t in range(length):
            memory = np.multiply(memory, decay[row, t], out=after[row])
            recalled = (memory @ keys[row, t, :, :, None])[..., 0]
            correction = (values[row, t] - recalled) * rate[row, t]
            memory += correction[:, :, None] * keys[row, t, :, None]
            out[row, t] = (memory @ queries[row, t, :, :, None])[..., 0]

    with blas_on_one_core():
        on_all_cores(one, range(rows))
    return mx.array(out), mx.array(after)


# mlx-lm's layers call such functions by a global name, and offer no hook for them.

Function = Callable[..., Any]


def rebound(function: Any, **names: Function) -> Function:
    """Return a copy of a function, in which these global names have other values."""
    code, scope = function.__code__, function.__globals__ | names
    copy = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def rebind(model: Any, name: str, function: Function) -> None:
    """Have one model call our function in place of mlx-lm's, which is left as it is."""
    for module in model.modules():
        object.__setattr__(module, "__class__", _subclass(module.__class__, name, function))


@cache
def _subclass(kind: type, name: str, function: Function) -> type:
    methods = {title: method for base in kind.__mro__[::-1] for title, method in vars(base).items()}
    changed = {
        title: rebound(method, **{name: function})
        for title, method in methods.items()
        if isinstance(method, FunctionType) and name in method.__code__.co_names
    }
    if not changed:
        return kind
    return type(kind.__name__, (kind,), changed | {"__module__": kind.__module__})


# The modules that are swapped in.

Module: Any = nn.Module
GATED_DELTA_UPDATE = rebound(gated_delta_update, gated_delta_ops=gated_delta)


class _Products:
    """Which matrix a model multiplies by last, its output head, and whether that may be skipped."""

    head: object = None
    latest: object = None
    skipping = False


class _Swapped(Module):
    matrix: Matrix

    def __init__(self, products: _Products) -> None:
        super().__init__()
        self.products = products

    def as_linear(self, x: mx.array) -> mx.array:
        products, shape = self.products, (*x.shape[:-1], self.matrix.outputs)
        products.latest = self
        if products.skipping and products.head is self:
            return mx.zeros(shape)
        return mx.array(self.matrix(as_numpy(x).reshape(-1, x.shape[-1]))).reshape(shape)


class _Linear(_Swapped):
    def __init__(self, module: Any, products: _Products) -> None:
        super().__init__(products)
        self.matrix, self.inputs = Matrix(module), inputs_of(module)
        if "bias" in module:
            self.bias = module.bias
        module.clear()

    __call__ = _Swapped.as_linear

    @cached_property
    def weight(self) -> mx.array:
        """The weights, read back out of the matrix for the few layers that ask."""
        columns = self.matrix(np.eye(self.inputs, dtype=np.float32))
        return mx.array(columns.T) - (self.bias[:, None] if "bias" in self else 0)


class _Embedding(_Swapped):
    def __init__(self, module: Any, products: _Products) -> None:
        super().__init__(products)
        mx.eval(module.state)
        self.__dict__["source"] = module  # not a child, so that it keeps its own precision

    def __call__(self, tokens: mx.array) -> mx.array:
        return dense_rows(self.source, tokens)

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        return Matrix(self.source)

    @cached_property
    def weight(self) -> mx.array:
        return dense_rows(self.source, slice(None))


def speed_up(model: Any) -> None:
    """Swap a model's linear layers for ours. It then computes in float32, though quantised weights
    stay quantised."""
    products = vars(model)["products"] = _Products()
    swapped: dict[int, Any] = {}  # a module may serve in several layers

    def swap(module: Any) -> Any:
        if id(module) not in swapped and "global_scale" not in module:
            if type(module) in (nn.Linear, nn.QuantizedLinear):
                swapped[id(module)] = _Linear(module, products)
            elif type(module) in (nn.Embedding, nn.QuantizedEmbedding):
                swapped[id(module)] = _Embedding(module, products)
        return swapped.get(id(module), module)

    mx.disable_compile()  # on a CPU it needs a C++ compiler at run time, and gains nothing
    model.update_modules(tree_map(swap, model.leaf_modules(), is_leaf=Module.is_module))
    rebind(model, "gated_delta_update", GATED_DELTA_UPDATE)
    model.set_dtype(mx.float32)
    mx.eval(model.parameters())
    mx.clear_cache()


@contextmanager
def head_skipped(model: Any, skipping: bool) -> Iterator[None]:
    """Skip the output head if no logits are wanted. Unlike mlx's, our products are not lazy."""
    products = vars(model).get("products", _Products())
    products.skipping = skipping
    try:
        yield
        products.head = products.latest
    finally:
        products.skipping = False
