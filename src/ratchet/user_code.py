"""Loads a user's own function from `module:name` or `file.py:name`."""

import importlib
import importlib.util
import sys
from pathlib import Path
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
