"""The conditions for ratchet's own parts."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from statistics import fmean
from typing import NamedTuple

from ratchet.answers.numbers import leading_number
from ratchet.comparing.lesions import Condition, Scorecard, Scores, scorecard
from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment.loop import run
from ratchet.experiment.outcomes import COSTS
from ratchet.experiment.plan import Arm, split
from ratchet.experiment.runs import Runs
from ratchet.models.function import Generate, as_model
from ratchet.policies import iid, rejection, vote
from ratchet.rounding import steady
from ratchet.search.limits import GENERATIONS_PER_CALL
from ratchet.search.receipt import Decision, Receipt
from ratchet.search.search import Search
from ratchet.search.stops import ABSTAINED
from ratchet.studies.ablation import wiring
from ratchet.studies.ablation.capability import FULL, conversations, recall_arms
from ratchet.studies.ablation.controller import Controller, Setting, Situation, distance
from ratchet.studies.ablation.governor import STAKES, Governor
from ratchet.studies.ablation.solver import Solver
from ratchet.studies.ablation.wiring import battery
from ratchet.tasks import multiplication
from ratchet.tasks.task import Task

CALLS, SHARED_CALLS, VOTES, GENERATIONS = 4, 2, 8, 32
PILOT_TASKS, PERMUTATIONS = 24, 999
FIXED = [Setting(heat, threshold, 1, 1, 8) for heat in (0.4, 0.7, 1.0) for threshold in (1, 2)]

INTACT, LESIONED = "intact", "lesioned"


@dataclass
class _Bench:
    model: Model
    limit: int
    seeds: int
    seed: int

    @cached_property
    def tasks(self) -> list[Task]:
        return multiplication((3, 1), self.limit)

    def run(self, arms: Mapping[str, Arm], tasks: list[Task] | None = None, draws: int = 1) -> Runs:
        """Unless an arm has budgets of its own, it has `draws` generations and as many calls."""
        return run(
            self.model,
            tasks or self.tasks,
            arms,
            calls=draws,
            generations=draws,
            seeds=self.seeds,
            seed=self.seed,
        )

    def substrate(self) -> Scores:
        fixed = {str(setting): _steered(Controller(fixed=setting)) for setting in FIXED}
        pilot = self.run(fixed, multiplication((3, 1), PILOT_TASKS, pilot=True))
        best = max(FIXED, key=lambda setting: steady(fmean(pilot.scores(str(setting)).values())))
        runs = self.run({INTACT: _steered(Controller()), LESIONED: fixed[str(best)]})
        chosen = f"temperature {best.temperature:g}, threshold {best.threshold}"
        return _scores(runs, f"the pilot's best fixed setting was {chosen}")

    def system2(self) -> Scores:
        tasks = battery(self.limit)
        runs = self.run({INTACT: Arm(iid, solver=Solver()), LESIONED: Arm(iid)}, tasks)
        beyond = sum(Solver()(task.prompt) is None for task in tasks)
        return _scores(runs, f"{beyond} of {len(tasks)} tasks are beyond the solver")

    def verifier(self) -> Scores:
        runs = self.run({INTACT: Arm(iid), LESIONED: Arm(vote)}, draws=VOTES)
        return _scores(runs, f"an oracle, on {VOTES} draws")

    def will(self) -> Scores:
        stakes = dict(zip([task.id for task in self.tasks], cycle(STAKES.values())))
        governor = Governor(SHARED_CALLS * len(stakes))
        share = Arm(calls=SHARED_CALLS, generations=GENERATIONS_PER_CALL * SHARED_CALLS)
        even = self.run({LESIONED: share})
        seeds = range(self.seed, self.seed + self.seeds)
        by_seed = [governor.solve(self.model, self.tasks, stakes, seed) for seed in seeds]
        governed = [receipt for receipts in by_seed for receipt in receipts]
        solved = {
            task.id: fmean(r.reply is not None and bool(task.truth(r.reply)) for r in receipts)
            for task, *receipts in zip(self.tasks, *by_seed, strict=True)
        }
        intact, lesioned = (
            {task: score * stakes[task] / fmean(stakes.values()) for task, score in arm.items()}
            for arm in (solved, even.scores(LESIONED))
        )
        abstained = fmean(receipt.stop_reason == ABSTAINED for receipt in governed)
        notes = (
            f"{governor.calls} calls in all; it abstained on {abstained:.0%} of tasks; "
            f"{_costs(governed, even.receipts)}"
        )
        spent = max(sum(r.verifier_calls for r in receipts) for receipts in by_seed)
        return Scores(intact, lesioned, notes, (max(spent, governor.calls), governor.calls))

    def memory(self) -> Scores:
        tasks = conversations(40, min(self.limit, 48))
        runs = self.run(recall_arms({FULL: 8, "none": 0}), tasks)
        notes = "`ratchet capability` has the harder baseline"
        return Scores(runs.scores(FULL), runs.scores("none"), notes)

    def reasoning_amplifier(self) -> Scores:
        arms = {
            INTACT: Arm(vote, screen=_casts_out_nines),
            LESIONED: Arm(vote),
            "single": Arm(vote, calls=1, generations=1),
        }
        runs = self.run(arms, draws=VOTES)
        single = runs.compare(INTACT, "single")
        notes = (
            f"the screen casts out nines; against a single sample ({single.mean_b:.1%}) it gains "
            f"{single.effect}"
        )
        return Scores(runs.scores(INTACT), runs.scores(LESIONED), notes)

    def causal_agency(self) -> Scores:
        controller, rounds = Controller(), []

        def count_rounds(search: Search) -> None:
            """Apart from the controller, to check that each of its decisions has a receipt."""

            async def count() -> None:
                rounds.append(search.task_id)

            search.before_round.append(count)

        runs = self.run({INTACT: replace(_steered(controller), parts=[count_rounds])})
        decisions: dict[str, list[Decision]] = {}
        for receipt in runs.receipts:
            decisions.setdefault(receipt.task, []).extend(receipt.decisions)
        tasks = list(decisions)
        chosen = {t: [Setting._make(d.chosen.values()) for d in decisions[t]] for t in tasks}
        implied = {t: [controller(Situation(**d.seen)) for d in decisions[t]] for t in tasks}

        def coupling(donors: Sequence[str]) -> dict[str, float]:
            """How nearly each task's choices follow from the states of its donor."""
            return {
                task: 1 - fmean(map(distance, chosen[task], cycle(implied[donor])))
                for task, donor in zip(tasks, donors, strict=True)
            }

        stream, own = random.Random(self.seed), coupling(tasks)
        swaps = [coupling(stream.sample(tasks, len(tasks))) for _ in range(PERMUTATIONS)]
        as_high = sum(steady(sum(swap.values()) - sum(own.values())) >= 0 for swap in swaps)
        p = (1 + as_high) / (1 + PERMUTATIONS)
        receipted = sum(map(len, decisions.values())) / len(rounds)
        notes = f"permutation p = {p:.3f}; {receipted:.0%} of decisions have a receipt"
        return Scores(own, {task: fmean(swap[task] for swap in swaps) for task in tasks}, notes)


def _steered(controller: Controller) -> Arm:
    return Arm(rejection, controller=controller, calls=CALLS, generations=GENERATIONS)


def _casts_out_nines(reply: str, task: Task) -> bool:
    answer = leading_number(reply) or ""
    return answer.isdecimal() and int(answer) % 9 == task.data["a"] % 9 * (task.data["b"] % 9) % 9


def _scores(runs: Runs, note: str) -> Scores:
    arms = ([r for r in runs.receipts if r.arm == arm] for arm in (INTACT, LESIONED))
    return Scores(runs.scores(INTACT), runs.scores(LESIONED), f"{note}; {_costs(*arms)}")


def _costs(*arms: Sequence[Receipt]) -> str:
    def means(cost: str) -> str:
        return " against ".join(f"{fmean(getattr(r, cost) for r in arm):.1f}" for arm in arms)

    return "calls {}, generations {}, tokens {}".format(*map(means, COSTS))


class Part(NamedTuple):
    what: str
    about: str
    metric: str
    wiring_metric: str = ""
    task_success: bool = True


PARTS = {
    "substrate": Part(
        "rt.Controller",
        "A controller that adjusts the temperature and other settings as a search goes on.",
        "success, against the best fixed setting",
        "mean pairwise L1 between policies",
    ),
    "system2": Part(
        "rt.Solver",
        "An exact solver for sums and puzzles, which is tried before the model.",
        "success on a mixed battery",
        "exact-answer rate",
    ),
    "verifier": Part(
        "the task's verifier",
        "The check that accepts or refutes an answer.",
        "success, against the vote",
        "balanced accuracy",
    ),
    "will": Part(
        "rt.Governor",
        "A rule that gives more of a shared budget to the tasks that matter more.",
        "stake-weighted success, against an even split",
    ),
    "memory": Part(
        "rt.Memory",
        "A look-up of the earlier turns of a conversation that bear on the question.",
        "retention, against no memory",
    ),
    "reasoning_amplifier": Part(
        "a vote with screen=",
        "A cheap, partial check that screens answers before a vote.",
        "success, against the plain vote",
    ),
    "causal_agency": Part(
        "the controller's coupling to its state",
        "The link from what that controller sees to what it chooses.",
        "fit of choices to states, against swapped states",
        task_success=False,
    ),
}
BUILT_IN = {
    "system2": "half of the battery was written in the forms that the solver parses",
    "verifier": "it knows the answer, so it solves whatever a vote on the same draws does",
    "reasoning_amplifier": "the screen rules out most wrong products, and so nearly solves them",
}
"""Why these conditions' tasks or baselines guarantee a gain."""


def ablate(
    model: Model | Generate | None = None,
    conditions: str | Sequence[str] = tuple(PARTS),
    *,
    limit: int = 96,
    seeds: int = 2,
    seed: int = 0,
) -> Scorecard:
    """Lesion ratchet's own parts.

    With no model, three run as wiring checks and the rest are deferred.
    """
    require_positive(limit=limit, seeds=seeds)
    typed = split(conditions)
    names = dict.fromkeys(name.replace("-", "_").removeprefix("without_") for name in typed)
    if unknown := [name for name in names if name not in PARTS]:
        choices = f"choose from {', '.join(PARTS)}, or give file.py:name"
        raise InputError(f"unknown condition {unknown[0]!r}; {choices}")
    bench = None if model is None else _Bench(as_model(model), limit, seeds, seed)
    card = scorecard(_condition(name, bench) for name in names)
    if bench is None:
        return card
    return replace(card, setup={"model": bench.model.describe(), "seeds": seeds, "seed": seed})


def _condition(name: str, bench: _Bench | None) -> Condition:
    part = PARTS[name]
    condition = partial(Condition, name, about=part.about)
    if bench:
        measure, wired = getattr(bench, name), not part.task_success
        built_in = BUILT_IN.get(name, "")
        return condition(part.metric, measure, part.task_success, wired, built_in=built_in)
    if part.wiring_metric:
        metric = f"wiring check: {part.wiring_metric}"
        return condition(metric, getattr(wiring, name), wired=True)
    command = f"ratchet ablate --model HuggingFaceTB/SmolLM2-360M-Instruct --conditions {name}"
    return condition(part.metric, None, command=command)
