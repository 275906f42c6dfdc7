"""The generated families of tasks."""

import ast
import math
import operator
import random
import re
import zlib
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from ratchet.answers.numbers import leading_number
from ratchet.answers.reply import without_reasoning
from ratchet.errors import InputError, require_positive
from ratchet.tasks.task import Suggested, Task
from ratchet.verifiers.sandbox import Sandbox
from ratchet.verifiers.unit_tests import UnitTests

# Draws distinct tasks from a generator, keeping pilot tasks apart from all others.

PATIENCE = 20_000


def distinct(
    make: Callable[[random.Random], Task], n: int, seed: int = 0, pilot: bool = False
) -> list[Task]:
    """Make a family of your own: `n` tasks with distinct ids, each from `make(random_stream)`.

    A larger `n` keeps the first tasks. A fifth of all ids belong to pilots, whatever the seed.
    """
    require_positive(n=n)
    stream = random.Random(seed)
    tasks: dict[str, Task] = {}
    misses = 0
    while len(tasks) < n:
        task = make(stream)
        if task.id not in tasks and (zlib.crc32(task.id.encode()) % 5 == 0) == pilot:
            tasks[task.id], misses = task, 0
        elif (misses := misses + 1) > PATIENCE:
            raise Scarce(list(tasks.values()), n)
    return list(tasks.values())


class Scarce(InputError):
    """A family has fewer distinct tasks than were asked for. `tasks` has those that it has."""

    def __init__(self, tasks: list[Task], wanted: int) -> None:
        super().__init__(
            f"this family has only {len(tasks)} distinct tasks, not {wanted}; ask for fewer"
        )
        self.tasks = tasks


# Generated arithmetic: multiplication, and two families that are easier to check than to solve.

_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def multiplication(
    digits: tuple[int, int] = (3, 1), n: int = 100, *, seed: int = 0, pilot: bool = False
) -> list[Task]:
    """Make products of two operands with these numbers of digits, checked by recomputing."""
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
    """Make tasks that ask for a proper divisor of a number with none below 7. Any one is right."""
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
    """Make tasks that ask for an expression which reaches a target, and uses each number once."""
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
    """Return the arithmetic expression that opens a reply, in standard spacing."""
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
    """Return an expression's exact value, and add its numbers to `used`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_evaluate(node.left, used), _evaluate(node.right, used))
    raise ValueError("only + - * / on whole numbers")


_is_product.kind = "oracle: recomputes the answer"  # type: ignore[attr-defined]
_divides.kind = _makes_target.kind = "exact check of a property"  # type: ignore[attr-defined]


# Generated two-step word problems, each with a worked solution.

THINGS = ["apples", "pencils", "stamps", "marbles", "tickets", "candles"]


def word_problems(n: int = 100, *, seed: int = 0, pilot: bool = False) -> list[Task]:
    """Make two-step word problems. `data["solution"]` has a worked solution of each.

    The model is asked for its working, so replies are long.
    """
    return distinct(_word_problem, n, seed, pilot)


def _word_problem(stream: random.Random) -> Task:
    things = stream.choice(THINGS)
    a, b, c = stream.randint(3, 9), stream.randint(12, 48), stream.randint(5, 30)
    kind, story, solution, answer = stream.choice(
        [
            (
                "sell",
                f"A shop has {a} boxes of {b} {things} and sells {c} {things}. How many are left?",
                f"{a} * {b} = {a * b}, and {a * b} - {c} = {a * b - c}.",
                a * b - c,
            ),
            (
                "add",
                f"A club has {c} {things} and buys {a} packs of {b}. How many does it have now?",
                f"{a} * {b} = {a * b}, and {c} + {a * b} = {a * b + c}.",
                a * b + c,
            ),
            (
                "share",
                f"Of {a * b + c} {things}, {c} are lost. The rest are shared equally among "
                f"{a} children. How many does each child get?",
                f"{a * b + c} - {c} = {a * b}, and {a * b} / {a} = {b}.",
                b,
            ),
            (
                "days",
                f"A stall sells {b} {things} each morning and {c} each afternoon. "
                f"How many does it sell in {a} days?",
                f"{b} + {c} = {b + c}, and {b + c} * {a} = {(b + c) * a}.",
                (b + c) * a,
            ),
        ]
    )
    return Task(
        f"{story} Work it out briefly, and end with the number.",
        id=f"{kind}-{a}-{b}-{c}",
        answer=str(answer),
        key="number",
        max_tokens=Suggested(128),
        data={"solution": f"{solution} The answer is {answer}."},
    )


# Generated small Python functions, with visible tests that verify and hidden tests that grade.

VISIBLE, HIDDEN = 2, 12
FILTERS: dict[str, tuple[str, Callable[[int, int], bool]]] = {
    "greater than {k}": ("x > {k}", lambda x, k: x > k),
    "at most {k}": ("x <= {k}", lambda x, k: x <= k),
    "multiples of {k}": ("x % {k} == 0", lambda x, k: x % k == 0),
    "not multiples of {k}": ("x % {k} != 0", lambda x, k: x % k != 0),
    "odd and greater than {k}": ("x % 2 and x > {k}", lambda x, k: x % 2 == 1 and x > k),
}
RESULTS: dict[str, tuple[str, Callable[[list[int]], Any]]] = {
    "the sum of the numbers": ("sum({})", sum),
    "the count of the distinct numbers": ("len(set({}))", lambda xs: len(set(xs))),
    "the sum of the squares of the numbers": (
        "sum(y * y for y in {})",
        lambda xs: sum(x * x for x in xs),
    ),
    "a list, largest first, of the numbers": ("sorted({})[::-1]", lambda xs: sorted(xs)[::-1]),
    "a list of the doubles of the numbers": ("[2 * y for y in {}]", lambda xs: [2 * x for x in xs]),
}


def functions(
    n: int = 100,
    *,
    seed: int = 0,
    pilot: bool = False,
    run_code: bool = False,
    sandbox: bool | Sandbox = True,
) -> list[Task]:
    """Make tasks that ask for one-line functions on lists.

    Checking them runs the model's code, which `run_code` allows.
    """
    tests_of = partial(UnitTests, prelude="def f(xs):", run_code=run_code, sandbox=sandbox)

    def make(stream: random.Random) -> Task:
        wording = stream.choice([*FILTERS])
        result = stream.choice([*RESULTS])
        k = stream.randint(2, 9)
        (condition, keeps), (formula, reduce) = FILTERS[wording], RESULTS[result]
        wanted = f"{result} in xs that are {wording.format(k=k)}"
        cases = random.Random(wanted)
        inputs = [[cases.randint(0, 20) for _ in range(cases.randint(4, 8))] for _ in range(HIDDEN)]
        tests = [
            f"assert f({xs}) == {reduce([x for x in xs if keeps(x, k)])}"
            for xs in [*inputs, [], [k, k, k - 1, k + 1]]
        ]
        kept = f"[x for x in xs if {condition.format(k=k)}]"
        return Task(
            f"Write a Python function f(xs) that returns {wanted}.",
            id=wanted,
            # Tokenisers join a line end to its indent, so a lone line end would close the function.
            prefill="```python\ndef f(xs):",
            answer=f"    return {formula.format(kept)}\n",
            key="code",
            verify=tests_of("\n".join(tests[:VISIBLE])),
            grade=tests_of("\n".join(tests)),
            max_tokens=Suggested(96),
            stop=("```", "\n\n#", "\n\nprint", "\n\n\n"),
        )

    return distinct(make, n, seed, pilot)
