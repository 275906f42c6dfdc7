"""A notebook's Papermill parameters, and the values that are typed for them."""

import ast
import os
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from pydantic import TypeAdapter

from ratchet.errors import InputError

KINDS = {bool: "1 or 0", int: "a whole number", float: "a number", dict: "a JSON object"}
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["system", "header", "template", "columns", "decimal", "schema", "tools"], ""),
    "verifier_command": "",
    "temperature": 0.0,
    **dict.fromkeys(["max_tokens", "concurrency", "generations", "patience"], 0),
    "thinking": True,
    "run_code": False,
    "extra_body": {},
}
"""Further settings of the model, the tasks and the searches, each with a value of its type.

They reach the notebooks' shared set-up through the environment. Papermill would write them into
the notebook, and a header or an extra field may hold a key.
"""


def parameter_cells(notebook: NotebookNode) -> str:
    return "\n".join(c.source for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))


def defaults(notebook: NotebookNode) -> dict[str, Any]:
    """What the cell tagged `parameters` assigns. A default that is not a literal is None."""
    lines = parameter_cells(notebook).splitlines()
    source = "\n".join(line for line in lines if not line.startswith(("%", "!")))
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return {}  # running the notebook reports it, with its cell and line
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                found[name] = _literal(value, otherwise=None)
    return found


def value_of(name: str, typed: str, default: Any, folder: Path) -> Any:
    """Read typed text as its default's type. Paths become relative to the notebook's `folder`."""
    if isinstance(default, list | tuple):
        items = [item.strip(" '\"") for item in typed.strip("[]() ").split(",")]
        return [value_of(name, item, next(iter(default), None), folder) for item in items if item]
    if type(default) in KINDS:
        try:
            adapter = TypeAdapter(type(default))
            return adapter.validate_json(typed) if default == {} else adapter.validate_python(typed)
        except ValueError:
            raise InputError(f"{name} must be {KINDS[type(default)]}, not {typed!r:.40}") from None
    value = typed if isinstance(default, str) else _literal(typed, otherwise=typed)
    return _from_folder(name, value, folder) if isinstance(value, str) else value


def _literal(source: str | ast.expr | None, otherwise: Any) -> Any:
    try:
        return ast.literal_eval(source or "")
    except (SyntaxError, ValueError):
        return otherwise


def _from_folder(name: str, text: str, folder: Path) -> str:
    """Make a path, or each `file.py:function` in a list, relative to `folder`.

    Other text counts as a path only if it exists, or if it names a store or an output.
    """
    path = os.path.expanduser(text)
    if text and (name in ("store", "out") or (os.path.exists(path) and text.strip("."))):
        return os.path.relpath(path, folder)
    items = []
    for item in text.split(","):
        file, colon, function = item.strip().rpartition(":")
        is_reference = colon and file.endswith(".py") and os.path.isfile(file)
        items.append(f"{os.path.relpath(file, folder)}:{function}" if is_reference else item)
    return ",".join(items)
