"""Generated arithmetic: multiplication, and two families that are easier to check than to solve."""

import ast
import math
import operator
import random
import re
from collections.abc import Callable
from fractions import Fraction

from ratchet.answers.numbers import leading_number
from ratchet.answers.reasoning import without_reasoning
from ratchet.errors import InputError
from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Suggested, Task

_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def multiplication(
    digits: tuple[int, int] = (3, 1), n: int = 100, *, seed: int = 0, pilot: bool = False
) -> list[Task]:
    """Products of two operands with these numbers of digits, checked by recomputing."""
    if len(digits) != 2 or not all(1 <= count <= 50 for count in digits):
        raise InputError("multiplication takes two digit counts from 1 to 50, as in 3x1")

    def make(stream: random.Random) -> Task:
        a, b = (stream.randrange(max(2, 10 ** (count - 1)), 10**count) for count in digits)
        return Task(
            f"What is {a} * {b}? Reply with only the number.",
            id=f"{a}x{b}",
            prefill=f"{a} * {b} = ",
            answer=str(a * b),
            key=leading_number,
            verify=_is_product,
            max_tokens=Suggested(2 * sum(digits) + 2),
            data={"a": a, "b": b},
        )

    return distinct(make, n, seed, pilot)


def _is_product(reply: str, task: Task) -> bool:
    return task.reader(reply) == str(task.data["a"] * task.data["b"])


def factoring(digits: int = 3, n: int = 100, *, seed: int = 0, pilot: bool = False) -> list[Task]:
    """Name a proper divisor of a number that has none below 7. Any one of them is right."""
    if not 3 <= digits <= 12:
        raise InputError("factoring takes a digit count from 3 to 12, as in factoring:3")

    def make(stream: random.Random) -> Task:
        while True:
            number = stream.randrange(10 ** (digits - 1), 10**digits)
            factor = next((f for f in range(2, math.isqrt(number) + 1) if number % f == 0), 0)
            if factor >= 7:
                return Task(
                    f"Name a factor of {number} other than 1 and {number}. Reply with only the "
                    "number.",
                    id=f"factor-{number}",
                    prefill=f"{number} is divisible by ",
                    answer=str(factor),
                    key=leading_number,
                    verify=_divides,
                    grade=_divides,
                    max_tokens=Suggested(digits + 5),
                    data={"number": number},
                )

    return distinct(make, n, seed, pilot)


def _divides(reply: str, task: Task) -> bool:
    answer, number = task.reader(reply) or "", task.data["number"]
    return answer.isdecimal() and 1 < int(answer) < number and number % int(answer) == 0


def target(numbers: int = 3, n: int = 100, *, seed: int = 0, pilot: bool = False) -> list[Task]:
    """Make a target from a few numbers, each used once. Any expression that does so is right."""
    if not 2 <= numbers <= 8:
        raise InputError("target takes a count of numbers from 2 to 8, as in target:3")

    def make(stream: random.Random) -> Task:
        while True:
            given = [stream.randint(1, 9) for _ in range(numbers)]
            solution = "".join(f"{x} {stream.choice('+-*')} " for x in given)[:-3]
            if (goal := _evaluate(ast.parse(solution, mode="eval").body, [])) > 0:
                listed = ", ".join(map(str, sorted(given)))
                return Task(
                    f"Use each of the numbers {listed} exactly once, with + - * / and brackets, "
                    f"to make {goal}. Reply with only the expression.",
                    id=f"{goal} from {listed}",
                    prefill=f"{goal} = ",
                    answer=solution,
                    key=expression,
                    verify=_makes_target,
                    grade=_makes_target,
                    max_tokens=Suggested(6 * numbers + 4),
                    stop=("\n", "="),
                    data={"numbers": sorted(given), "target": int(goal)},
                )

    return distinct(make, n, seed, pilot)


def expression(reply: str) -> str | None:
    """The arithmetic expression that opens a reply, in standard spacing."""
    text = without_reasoning(reply).translate(str.maketrans("×x÷−", "**/-"))
    found = re.match(r"\s*(?:[-+*/()0-9 ]|\.[0-9]){1,200}", text)
    try:
        return ast.unparse(ast.parse(found[0].strip(), mode="eval")) if found else None
    except SyntaxError:
        return None


def _makes_target(reply: str, task: Task) -> bool:
    used: list[int] = []
    try:
        value = _evaluate(ast.parse(expression(reply) or "", mode="eval").body, used)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return False
    return bool(value == task.data["target"] and sorted(used) == task.data["numbers"])


def _evaluate(node: ast.expr, used: list[int]) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_evaluate(node.left, used), _evaluate(node.right, used))
    raise ValueError("only + - * / on whole numbers")


_is_product.kind = "oracle: recomputes the answer"  # type: ignore[attr-defined]
_divides.kind = _makes_target.kind = "exact check of a property"  # type: ignore[attr-defined]
