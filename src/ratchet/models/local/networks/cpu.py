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

from ratchet.models.local.networks import cpu_layers
from ratchet.models.local.networks.matrix import Matrix, as_numpy, dense_rows, inputs_of

# Has one model call our functions in place of mlx-lm's, and leaves mlx-lm itself as it is.
#
# mlx-lm's layers call attention by a global name, and offer no hook for it.

Function = Callable[..., Any]


def rebound(function: Any, **names: Function) -> Function:
    """A copy of a function, in which these global names have other values."""
    code, scope = function.__code__, function.__globals__ | names
    copy = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def rebind(model: Any, name: str, function: Function) -> None:
    for module in model.modules():
        kind = module.__class__
        object.__setattr__(module, "__class__", _subclass(kind, name, function))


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
GATED_DELTA_UPDATE = rebound(gated_delta_update, gated_delta_ops=cpu_layers.gated_delta)


def needs_help() -> bool:
    """Metal, CUDA and Apple's CPU library are fast as they are."""
    return sys.platform == "linux" and mx.default_device() == mx.cpu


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
        """Read back out of the matrix, for the few layers that ask."""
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
    """From here on the model computes in float32. Quantised weights stay quantised."""
    products = vars(model)["products"] = _Products()
    swapped: dict[int, Any] = {}  # a module may serve in several places

    def swap(module: Any) -> Any:
        if id(module) in swapped or "global_scale" in module:
            return swapped.get(id(module), module)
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
    """mlx computes nothing that is not asked for, but our products are made at once."""
    products = vars(model).get("products", _Products())
    products.skipping = skipping
    try:
        yield
        products.head = products.latest
    finally:
        products.skipping = False
