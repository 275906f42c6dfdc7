"""Conditions that need no model. They show that a part is connected, not that it helps."""

from collections.abc import Callable
from itertools import combinations

from ratchet.studies.ablation.battery import battery
from ratchet.studies.ablation.controller import Controller, Setting, Situation, distance
from ratchet.studies.ablation.lesion import Scores
from ratchet.studies.ablation.solver import Solver
from ratchet.tasks import multiplication
from ratchet.tasks.task import Task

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
