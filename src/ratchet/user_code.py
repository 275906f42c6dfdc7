"""A user's own functions: loaded from `module:name` or `file.py:name`, and told apart."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ratchet.errors import InputError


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


def fingerprint(*things: object) -> str:
    """Changes with a function's code, and with the values and functions that it refers to."""
    parts = "\0".join(part for thing in things for part in _parts(thing, set()))
    return hashlib.blake2b(parts.encode(errors="replace"), digest_size=8).hexdigest()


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
