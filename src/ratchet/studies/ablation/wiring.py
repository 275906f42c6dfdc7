"""Conditions that need no model. They show that a part is connected, not that it helps."""

import random
from collections.abc import Callable
from itertools import combinations, pairwise

from ratchet.comparing.lesions import Scores
from ratchet.studies.ablation.controller import Controller, Setting, Situation, distance
from ratchet.studies.ablation.solver import Solver
from ratchet.tasks import multiplication
from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Task

# A mixed battery: half of it within an exact solver's reach, and half beyond it.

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


# The conditions.

STATES = {
    "neutral": Situation(),
    "uncertain": Situation(uncertainty=1, agreement=0.1),
    "distrustful": Situation(distrust=0.9),
    "pressed": Situation(pressure=0.9),
    "critical": Situation(stakes=1),
    "violating": Situation(violations=0.9),
    "agreed": Situation(uncertainty=0.1, agreement=1),
}
TASKS = 48


def substrate() -> Scores:
    seeing = {name: Controller()(state) for name, state in STATES.items()}
    blind = {name: Controller(blind=True)(state) for name, state in STATES.items()}

    def distances(settings: dict[str, Setting]) -> dict[str, float]:
        pairs = combinations(STATES, 2)
        return {f"{a} / {b}": distance(settings[a], settings[b]) for a, b in pairs}

    notes = (
        f"{len(set(seeing.values()))} distinct policies over {len(STATES)} states, "
        f"against {len(set(blind.values()))} when blinded"
    )
    return Scores(distances(seeing), distances(blind), notes)


def system2() -> Scores:
    tasks, solver = battery(TASKS), Solver()

    def exact_answers(solve: Callable[[str], str | None]) -> dict[str, float]:
        replies = [(task, solve(task.prompt)) for task in tasks]
        return {t.id: float(reply is not None and bool(t.truth(reply))) for t, reply in replies}

    declined = sum(solver(task.prompt) is None for task in tasks)
    notes = f"the solver declined {declined} of {TASKS}"
    return Scores(exact_answers(solver), exact_answers(lambda prompt: None), notes)


def verifier() -> Scores:
    def balanced_accuracy(accepts: Callable[[Task, str], object]) -> dict[str, float]:
        scores = {}
        for task in multiplication((3, 1), TASKS):
            right = int(str(task.answer))
            passes, fooled = accepts(task, str(right)), accepts(task, str(right + 10))
            scores[task.id] = (bool(passes) + (not fooled)) / 2
        return scores

    intact, lesioned = balanced_accuracy(Task.verdict), balanced_accuracy(lambda *_: True)
    return Scores(intact, lesioned, "one right and one wrong answer for each task")
