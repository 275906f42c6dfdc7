"""Conditions that need no model. They show that a part is connected, not that it helps."""

from itertools import combinations

from ratchet.parts.controller import Controller, Situation, distance
from ratchet.parts.solver import Solver
from ratchet.studies.scorecard import Scores
from ratchet.tasks import multiplication
from ratchet.tasks.battery import battery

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
    controllers = Controller(), Controller(blind=True)
    intact, lesioned = (
        {f"{a} / {b}": distance(c(STATES[a]), c(STATES[b])) for a, b in combinations(STATES, 2)}
        for c in controllers
    )
    seeing, blind = (len({c(state) for state in STATES.values()}) for c in controllers)
    return Scores(
        intact,
        lesioned,
        f"{seeing} distinct policies over {len(STATES)} states, against {blind} when blinded",
    )


def system2() -> Scores:
    tasks = battery(TASKS)
    intact, lesioned = (
        {
            t.id: float((reply := solve(t.prompt)) is not None and bool(t.truth(reply)))
            for t in tasks
        }
        for solve in (Solver(), lambda prompt: None)
    )
    return Scores(
        intact,
        lesioned,
        f"the solver declined {sum(Solver()(t.prompt) is None for t in tasks)} of {TASKS}",
    )


def verifier() -> Scores:
    tasks = multiplication((3, 1), TASKS)
    intact, lesioned = (
        {
            t.id: (accepts(t, str(t.answer)) + (not accepts(t, str(int(str(t.answer)) + 10)))) / 2
            for t in tasks
        }
        for accepts in (lambda task, reply: bool(task.verdict(reply)), lambda task, reply: True)
    )
    return Scores(intact, lesioned, "one right and one wrong answer for each task")
