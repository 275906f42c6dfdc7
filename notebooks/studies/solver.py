"""An exact solver for arithmetic, equations and ordering puzzles. It declines everything else."""

import ast
import graphlib
import operator
import re
from collections.abc import Callable
from typing import Any

import sympy

import ratchet as rt

MAX_LENGTH, MAX_BITS, MAX_DEGREE = 1000, 4096, 4
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_SCALES = [
    ("taller", "shorter", "tallest", "shortest"),
    ("older", "younger", "oldest", "youngest"),
    ("faster", "slower", "fastest", "slowest"),
    ("heavier", "lighter", "heaviest", "lightest"),
    ("richer", "poorer", "richest", "poorest"),
]
_FORMAT = re.compile(
    r"\s*(?:reply|answer) with (?:only|just) (?:the|a) (?:number|name)\.?\s*$", re.I
)


def try_solver(search: rt.Search) -> None:
    """A part that has the solver's answer verified before anything is drawn."""
    if (answer := solve(search.prompt)) is not None:
        search.offer(answer)


def solve(prompt: str) -> str | None:
    if len(prompt) > MAX_LENGTH:
        return None
    question = _FORMAT.sub("", prompt).strip()
    try:
        return _arithmetic(question) or _equation(question) or _ordering(question)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _arithmetic(question: str) -> str | None:
    asked = re.fullmatch(
        r"(?:what is|what's|compute|calculate|evaluate)?([-+*/×÷^().\d\s]+?)[=?.\s]*",
        question,
        re.I,
    )
    return _rational(_parse(asked[1], None)) if asked else None


def _equation(question: str) -> str | None:
    side = r"([-+*/×÷^().\d\sa-z]+?)"
    asked = re.fullmatch(
        rf"[Ss]olve(?: for [a-z][:,]?)? {side}={side}(?: for [a-z])?[.?]?", question
    )
    if not asked:
        return None
    names = set(re.findall("[a-z]+", f"{asked[1]} {asked[2]}"))
    if len(names) != 1 or not names.issuperset(re.findall(r"\bfor ([a-z])\b", question)):
        return None
    unknown = sympy.Symbol(names.pop())
    difference = _parse(asked[1], unknown) - _parse(asked[2], unknown)
    if (
        not difference.has(unknown)
        or not difference.is_polynomial(unknown)
        or difference.has(sympy.zoo, sympy.nan)
    ):
        return None
    polynomial = sympy.Poly(difference, unknown)
    roots = set(polynomial.real_roots()) if 0 < polynomial.degree() <= MAX_DEGREE else set()
    return _rational(roots.pop()) if len(roots) == 1 else None


def _rational(value: Any) -> str | None:
    return rt.answers.number(str(value)) if value.is_Rational else None


def _parse(written: str, unknown: Any) -> Any:
    """Through Python's parser into sympy. Nothing is ever passed to eval."""
    code = re.sub(r"(?<=[\d)])(?=[a-z(])", "*", written.strip()).translate(
        str.maketrans("×÷", "*/")
    )
    code = code.replace("^", "**")

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float()):
                return sympy.Rational(ast.get_source_segment(code, node))
            case ast.Name() if unknown is not None:
                return unknown
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(operand))
            case ast.BinOp(left, ast.Pow(), right):
                base, exponent = build(left), build(right)
                limit = (
                    MAX_BITS // (4 * len(str(base)))
                    if base.is_Rational
                    else MAX_DEGREE * (not base.has(sympy.Pow))
                )
                if exponent.is_Integer and abs(exponent) <= limit:
                    return base**exponent
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(left), build(right))
        raise ValueError(written)

    return build(ast.parse(code, mode="eval").body)


def _ordering(question: str) -> str | None:
    *facts, last = [sentence.strip() for sentence in question.removesuffix("?").split(".")]
    asked = re.fullmatch(r"who is (?:the )?(\w+)", last, re.I)
    scale = next((words for words in _SCALES if asked and asked[1] in words[2:]), None)
    if not asked or not scale or not facts:
        return None
    beaten_by: dict[str, set[str]] = {}
    for fact in facts:
        said = re.fullmatch(rf"(\w+) is ({scale[0]}|{scale[1]}) than (\w+)", fact)
        if said is None:
            return None
        toward = scale.index(said[2]) == scale.index(asked[1]) - 2
        beaten_by.setdefault(said[3 if toward else 1], set()).add(said[1 if toward else 3])
    order = graphlib.TopologicalSorter(beaten_by)
    order.prepare()  # a cycle raises a ValueError
    unbeaten = order.get_ready()
    return unbeaten[0] if len(unbeaten) == 1 else None
