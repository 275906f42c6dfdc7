"""Generated two-step word problems, each with a worked solution."""

import random

from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Suggested, Task

THINGS = ["apples", "pencils", "stamps", "marbles", "tickets", "candles"]


def word_problems(n: int = 100, *, seed: int = 0, pilot: bool = False) -> list[Task]:
    """The model is asked for its working, so replies are long. `data["solution"]` has ours."""
    return distinct(_make, n, seed, pilot)


def _make(stream: random.Random) -> Task:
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
