"""Has one model call our functions in place of mlx-lm's, and leaves mlx-lm itself as it is.

mlx-lm's layers call attention by a global name, and offer no hook for it.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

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
