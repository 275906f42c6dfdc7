"""What the notebooks define, for tests to call."""

import ast

import nbformat

from support.places import ROOT


def statements(name):
    cells = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4).cells
    return [node for c in cells if c.cell_type == "code" for node in ast.parse(c.source).body]


def defined_in(name):
    """A notebook's imports, functions, classes and CONSTANTS, with none of its analysis run."""
    kinds = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
    kept = [
        node
        for node in statements(name)
        if isinstance(node, kinds)
        or (isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper())
    ]
    names = {}
    exec(compile(ast.Module(kept, []), name, "exec"), names)
    return names


likeliest = defined_in("policies")["likeliest"]
"""A user's policy that walks the token tree."""
