"""Reads a task's tests without running them: can they run, and what should run them?"""

import ast
import importlib.util
import re
import textwrap
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ratchet.answers.programs import FUNCTIONS

_DEFINITIONS = *FUNCTIONS, ast.ClassDef
_CHECKING_CALL = re.compile(r"assert\w*|raises|fail")
_RUNNER_CALL = re.compile(r"((raise )?[\w.]*([eE]xit)\()?(unittest|pytest)\.main\(.*", re.S)
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_COUNT = "__import__('_progress').checked()"
_SEE_REPLY = "globals().update(n for n in vars(__import__('solution')).items() if n[0][:2] != '__')"


class Suite(NamedTuple):
    source: str = ""
    """The tests, made to count the checks that they reach."""
    runner: str = "plain"
    """Or "unittest", "pytest" or "stdio"."""
    names: tuple[str, ...] = ()
    """The functions and classes that the tests define."""
    has_fixtures: bool = False
    fault: str | None = None


@lru_cache(4096)
def prepare(tests: str) -> Suite:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(textwrap.dedent(tests))
            compile(tree, "<tests>", "exec")
    except SyntaxError as error:
        return Suite(fault=f"they do not compile: {error.msg}, at their line {error.lineno}")
    except (ValueError, RecursionError, MemoryError) as error:
        return Suite(fault=f"they do not compile: {error}")

    defined: list[ast.stmt] = [node for node in _reached(tree) if isinstance(node, _DEFINITIONS)]
    cases = [node for node in defined if _is_test_case(node)]
    others = [n for n in defined if n not in cases and _is_collected(n, tree)]
    functions = [n for test in cases + others for n in _test_functions(test)]
    if fault := _fault(tree, defined, functions):
        return Suite(fault=fault)

    uses_pytest = bool(others) or (bool(cases) and "pytest" in _imports(tree))
    runner = "pytest" if uses_pytest else "unittest" if cases else "plain"
    has_fixtures = any(a.arg != "self" for function in functions for a in function.args.args)
    _Counting().generic_visit(tree)
    if uses_pytest:
        futures = [n for n in tree.body if getattr(n, "module", "") == "__future__"]
        rest = [node for node in tree.body if node not in futures]
        tree.body = [*futures, *ast.parse(_SEE_REPLY).body, *rest]
    names = tuple(node.name for node in cases + others if isinstance(node, _DEFINITIONS))
    return Suite(ast.unparse(tree), runner, names, uses_pytest and has_fixtures)


def _fault(
    tree: ast.Module, defined: list[ast.stmt], functions: list[ast.FunctionDef]
) -> str | None:
    for module in _imports(tree) - {"solution"}:
        if importlib.util.find_spec(module) is None:
            return f"they import {module}, which is not installed"
    for function in functions:
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _reached(function)):
            return f"{function.name} yields, so nothing would run it; use parametrize"
    used = {node.id for node in _reached(tree) if isinstance(node, ast.Name)}
    calls_own = any(getattr(node, "name", "") in used for node in defined)
    if functions or any(map(_is_check, ast.walk(tree) if calls_own else _reached(tree))):
        return None
    if any(getattr(node, "name", "") == "check" for node in defined):
        return "nothing calls check(); give an entry_point, or end them with the call"
    return "they check nothing; write an assert, a test_ function or a unittest case"


def _reached(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run with this scope. Of a definition, that is only the definition itself."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, _DEFINITIONS):
            yield from _reached(node)


def _imports(tree: ast.Module) -> set[str]:
    """The packages that are imported unconditionally."""
    modules = [a.name for node in tree.body if isinstance(node, ast.Import) for a in node.names]
    modules += [n.module for n in tree.body if isinstance(n, ast.ImportFrom) and n.module]
    return {module.partition(".")[0] for module in modules}


def _is_test_case(node: ast.AST) -> bool:
    bases = node.bases if isinstance(node, ast.ClassDef) else []
    return any(ast.unparse(base).endswith("TestCase") for base in bases)


def _is_collected(node: ast.stmt, tree: ast.Module) -> bool:
    """By pytest's naming rule. A function that the tests call with arguments is their helper."""
    if isinstance(node, ast.ClassDef):
        return bool(_test_functions(node)) and (node.name.startswith("Test") or bool(node.bases))
    if not isinstance(node, FUNCTIONS) or not node.name.startswith("test"):
        return False
    calls = (call for call in ast.walk(tree) if isinstance(call, ast.Call) and call.args)
    return not any(_called(call) == node.name for call in calls)


def _test_functions(node: ast.AST) -> list[ast.FunctionDef]:
    members = node.body if isinstance(node, ast.ClassDef) else [node]
    return [m for m in members if isinstance(m, FUNCTIONS) and m.name.startswith("test")]  # type: ignore[misc]


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _is_check(node: ast.AST) -> bool:
    """An assert, a call such as `assert_allclose`, or a branch on the way to a failure."""
    match node:
        case ast.Assert() | ast.Raise():
            return True
        case ast.Expr(call) | ast.With([ast.withitem(call), *_]):
            return bool(_CHECKING_CALL.fullmatch(_called(call)))
        case ast.If() | ast.Try() if not _is_main_guard(node):
            inside = [*node.body, *node.orelse]
            return any(map(_fails, inside))
    return False


def _fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert(ast.Constant(False)):
            return True
        case ast.Expr(call):
            return _called(call) in ("exit", "fail")
    return False


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS


class _Counting(ast.NodeTransformer):
    """Opens the `__main__` guard, takes out the call of a runner, and counts each check."""

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, ast.expr):
            return node
        if isinstance(node, ast.Expr | ast.Raise) and _RUNNER_CALL.fullmatch(ast.unparse(node)):
            return ast.Pass()
        is_check = _is_check(node)
        self.generic_visit(node)
        if isinstance(node, ast.If) and _is_main_guard(node):
            return node.body
        return [*ast.parse(_COUNT).body, node] if is_check and isinstance(node, ast.stmt) else node
