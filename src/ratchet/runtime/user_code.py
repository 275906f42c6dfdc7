"""A user's own functions: loaded from `module:name` or `file.py:name`, and told apart."""

import ast
import dis
import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ratchet.errors import InputError

_SECRET = re.compile("key|secret|password|(?<!max_)token$", re.I)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def load_object(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise InputError(f"{reference!r} must be module:name or file.py:name")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise InputError(f"{where}: no such file")
    # As under `python file.py` or `python -m module`, the code can import its neighbours.
    folder = str(Path(where).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = _run_file(Path(where)) if is_file else importlib.import_module(where)
    except Exception as error:
        raise InputError(f"{where}: cannot be imported: {type(error).__name__}: {error}") from None
    if not hasattr(module, name):
        raise InputError(f"{where} has no {name!r}")
    return getattr(module, name)


def load_function(reference: str) -> Callable[..., Any]:
    function: Callable[..., Any] = load_object(reference)
    if not callable(function):
        raise InputError(f"{reference} is not a function")
    return function


def fingerprint(*things: object) -> str:
    """Return a hash of a function's code, and of the values and functions that it refers to."""
    return _digest(part for thing in things for part in _parts(thing, set()))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.blake2b("\0".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


def _parts(thing: object, seen: set[int]) -> Iterator[str]:
    """An object with no better account of itself gives its address, which no later run shares."""
    if isinstance(thing, CodeType):
        yield from (thing.co_code.hex(), *thing.co_names)
        yield from (part for constant in thing.co_consts for part in _parts(constant, seen))
    elif not isinstance(thing, FunctionType):
        yield repr(thing)
    elif id(thing) not in seen:
        seen.add(id(thing))
        code = list(_parts(thing.__code__, seen))
        used = [value for name, value in thing.__globals__.items() if name in code]
        used += [cell.cell_contents for cell in thing.__closure__ or ()]
        yield from code
        for value in (*used, thing.__defaults__, thing.__kwdefaults__):
            yield from _parts(value, seen)


def source_digest(function: object) -> str:
    """Return a hash of the source of a function and the user's helpers, with their constants.

    Unlike `fingerprint`, it is the same in every process: it leaves out clients and counters, and
    also comments, layout and credentials.
    """
    return _digest(_source_parts(function, set()))


def _source_parts(thing: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(thing, str | int | float):
        yield repr(thing)
    elif isinstance(thing, tuple):
        yield from (part for value in thing for part in _source_parts(value, seen))
    elif isinstance(thing, partial):
        named = (pair for pair in sorted(thing.keywords.items()) if not _SECRET.search(pair[0]))
        yield from _source_parts((thing.func, thing.args, *named), seen)
    elif inspect.ismethod(thing):
        yield from _source_parts(thing.__func__, seen)
    elif callable(thing) and id(thing) not in seen:
        seen.add(id(thing))
        yield from _source_parts(getattr(thing, "__wrapped__", None), seen)
        if not isinstance(thing, FunctionType):
            yield from _source_parts(vars(type(thing)).get("__call__"), seen)
        elif len(seen) == 1 or not thing.__code__.co_filename.startswith(_LIBRARIES):
            yield _source(thing.__code__)
            yield from _source_parts((thing.__defaults__, *_values_used(thing)), seen)


@lru_cache(256)
def _source(code: CodeType) -> str:
    """Return source without comments or docstrings, or else the compiled code."""
    with suppress(OSError, SyntaxError):
        found: list[ast.AST] = []
        for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0]))):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                node.body = node.body[ast.get_docstring(node) is not None :]
                if min(n.lineno for n in [node, *node.decorator_list]) == code.co_firstlineno:
                    found.append(node)
            elif isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
                found.append(node)
        if found:
            return "\n".join(map(ast.unparse, found))
    return "\0".join(_parts(code, set()))


def _values_used(function: FunctionType) -> list[object]:
    """Return the values of the outer names that a function reads and never sets."""
    read, written = set[str](), set[str]()
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname.endswith(("_GLOBAL", "_DEREF")):
                (read if step.opname.startswith("LOAD") else written).add(step.argval)
    outside = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            outside[name] = cell.cell_contents
    return [outside.get(name) for name in sorted(read - written) if not _SECRET.search(name)]


def _run_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"_ratchet_user_{path.stem}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # dataclasses look their module up while it loads
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules[spec.name]  # so its functions travel to other processes by value
    return module
