"""Generated small Python functions, with visible tests that verify and hidden tests that grade."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Suggested, Task
from ratchet.verifiers.sandbox import Sandbox
from ratchet.verifiers.unit_tests import UnitTests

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
    """One-line list functions. Checking them runs the model's code, which `run_code` allows."""
    tests_of = partial(UnitTests, prelude="def f(xs):", run_code=run_code, sandbox=sandbox)

    def make(stream: random.Random) -> Task:
        wording, result, k = (
            stream.choice([*FILTERS]),
            stream.choice([*RESULTS]),
            stream.randint(2, 9),
        )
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
