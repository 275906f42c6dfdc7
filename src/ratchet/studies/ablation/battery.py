"""A mixed battery: half of it within an exact solver's reach, and half beyond it."""

import random
from itertools import pairwise

from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Task

TREES = ["Oak", "Elm", "Ash", "Pine", "Birch"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def battery(n: int = 48, *, seed: int = 0, pilot: bool = False) -> list[Task]:
    return distinct(_make, n, seed, pilot)


def _make(stream: random.Random) -> Task:
    a, b, c = stream.randint(12, 99), stream.randint(2, 9), stream.randint(2, 19)
    order, day = stream.sample(TREES, 3), stream.randrange(7)
    facts = stream.sample([f"{x} is taller than {y}." for x, y in pairwise(order)], 2)
    question, prefill, answer = stream.choice(
        [
            (f"What is {a} * {b} + {c}?", f"{a} * {b} + {c} = ", a * b + c),
            (f"Solve {b}x + {a} = {b * c + a} for x.", "x = ", c),
            (f"{' '.join(facts)} Who is the tallest?", "The tallest is", order[0]),
            (
                f"A jar holds {a} beads, and {b} more are added. How many are there now?",
                "There are ",
                a + b,
            ),
            (f"Which is larger, {a} or {a + b}?", "The larger is ", a + b),
            (
                f"Which day comes {b % 2 + 1} after {DAYS[day]}?",
                "It is",
                DAYS[(day + b % 2 + 1) % 7],
            ),
        ]
    )
    numeric = isinstance(answer, int)
    return Task(
        f"{question} Reply with only the {'number' if numeric else 'name'}.",
        prefill=prefill,
        answer=str(answer),
        key="leading-number" if numeric else "text",
        max_tokens=8,
        stop=() if numeric else (".", ",", "\n"),
    )
