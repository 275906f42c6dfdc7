"""Arms on the same tasks, set against each other: a run's, or a replay's."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import pandas as pd

from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, drawn, records_by_arm
from ratchet.display.tables import MONEY, counted, fill
from ratchet.draws.spending import money
from ratchet.experiment import charts
from ratchet.experiment.config import about_arms
from ratchet.experiment.outcomes import Outcomes, Within
from ratchet.experiment.sharing import LAST_RATES
from ratchet.experiment.tables import cost_tables, flip_table
from ratchet.plan import SAMPLING, TOTAL_CALLS, Plan
from ratchet.rounding import steady
from ratchet.search.stops import UNFINISHED
from ratchet.stats import comparison
from ratchet.stats.comparison import (
    SMALLEST_EFFECT,
    Comparison,
    adjusted,
    allowing_for_unknown,
    answer,
)
from ratchet.stats.no_worse import NoWorse, gated
from ratchet.stats.sides import SPENT, Scores, Side
from ratchet.tasks.golds import options_in
from ratchet.tasks.misreading import KEY_DECIDES
from ratchet.tasks.task import Task

# When two arms can be compared.

TOLERATED = 0.1
GUESSABLE = "tasks whose options an arm can exhaust"

Setup = Mapping[str, Any]


def guessable(plans: Mapping[str, Plan], tasks: Sequence[Task]) -> dict[str, Any]:
    """For a run's setup: the arms with calls enough to try every option of many tasks."""
    options = list(filter(None, map(options_in, tasks)))
    verifying = {arm: _calls(plan, tasks) for arm, plan in plans.items() if plan.policy.verifies}
    counts = {arm: sum(few <= calls for few in options) for arm, calls in verifying.items()}
    many = {arm: count for arm, count in counts.items() if count > TOLERATED * len(tasks)}
    return {GUESSABLE: many} if many else {}


def _calls(plan: Plan, tasks: Sequence[Task]) -> float:
    """For each task."""
    return min(plan.budget.calls, (plan.total_calls or math.inf) / len(tasks))


def calls_allowed(arm: Setup) -> str:
    """From an arm's settings."""
    if TOTAL_CALLS not in arm:
        return counted(arm["calls"], "verifier call")
    cap = f" ({arm['calls']:,} a task at most)" if arm["calls"] else ""
    return f"a total of {counted(arm[TOTAL_CALLS], 'verifier call')}{cap}"


def exhaustible(setup: Setup, arm: str) -> str | None:
    """A warning, for one of those arms."""
    if not (tasks := setup.get(GUESSABLE, {}).get(arm)):
        return None
    return (
        f"{calls_allowed(setup['arms'][arm])} can try every option of {tasks} of the "
        f"{setup['tasks']} tasks, so a guesser would solve them; to judge a model or a prompt, "
        "use calls=1 (--calls 1)"
    )


def why_void(a: tuple[Setup, str], b: tuple[Setup, str], names: tuple[str, str]) -> str | None:
    """Unequal calls allow no verdict. Nor do calls enough to guess, between models or prompts."""
    first, second = (setup["arms"][arm] for setup, arm in (a, b))
    totals = first.get(TOTAL_CALLS), second.get(TOTAL_CALLS)
    if totals[0] != totals[1]:
        return f"{names[0]} may make {calls_allowed(first)}, and {names[1]} {calls_allowed(second)}"
    if first["calls"] != second["calls"] and not any(totals):
        return f"{names[0]} may make {calls_allowed(first)}, and {names[1]} {second['calls']}"
    return (exhaustible(*a) or exhaustible(*b)) if _asks(*a) != _asks(*b) else None


def _asks(setup: Setup, arm: str) -> dict[str, Any]:
    settings = {"model": setup.get("model"), **setup["arms"][arm]}
    return {name: settings.get(name) for name in ("model", "prompt", *SAMPLING)}


# The comparison of a run's arms.

NO_WORSE, STOPPED_OF = "no worse by", "stopped early, of tasks"
PARTIAL = "partial, of tasks"
CURVES = {"calls": "verifier_calls", "generations": "generations", "tokens": "model_tokens"}


def design(
    treatment: str | None,
    baseline: str | None,
    others: Sequence[tuple[str, str]] = (),
    smallest: float = SMALLEST_EFFECT,
) -> dict[str, Any]:
    """For a setup: the comparison that carries the verdict, and those that Holm's method binds."""
    pairs = [list(pair) for pair in others]
    return {
        "treatment": treatment,
        "baseline": baseline,
        "other comparisons": pairs,
        "smallest effect": smallest,
    }


class Compared(Outcomes, Result):
    def __init__(
        self,
        frame: pd.DataFrame,
        setup: dict[str, Any],
        alike: Mapping[str, Sequence[str]] | None = None,
        weights: Sequence[float] | None = None,
    ) -> None:
        super().__init__(frame, alike, weights)
        self.setup = setup
        """The model, the tasks and each arm's settings."""

    @property
    def partial(self) -> bool:
        """Whether the run was stopped, so that it has only the tasks that had finished."""
        return PARTIAL in self.setup

    @property
    def baseline(self) -> str | None:
        """The arm that the others are set against: an A/B's own, or else the first."""
        baseline: str | None = self.setup.get("baseline", next(iter(self.arms), None))
        return baseline

    @property
    def treatment(self) -> str | None:
        """The arm that carries the verdict, in an A/B. It is saved with the runs."""
        return self.setup.get("treatment")

    def displaced(self, arm: str) -> pd.Series | None:
        rate = self.setup.get(LAST_RATES, {}).get(arm)
        return None if rate is None else rate * self.by_task(arm)["verifier_calls"]

    @property
    def _repeated(self) -> Container[str]:
        """The tasks that only repeat an earlier one. They share its draws, and add no evidence."""
        return ()

    def side(self, arm: str, within: Within | None = None) -> "ArmSide":
        solved = self._solved(arm, within)
        scores = {task: x for task, x in self._scores(solved).items() if task not in self._repeated}
        return ArmSide(scores, runs=self, arm=arm, outcomes=solved)

    def compare(
        self,
        a: str,
        b: str,
        *,
        smallest: float | None = None,
        within: Within | None = None,
        no_worse: float | None = None,
    ) -> Comparison:
        """Arm `a` less arm `b` on the same tasks. The `smallest` useful effect is 2 points.

        `within=("generations", 6)` cuts both arms off at that cost. Without it, arms with unequal
        budgets of calls get no verdict. Nor do unfinished ones, or models and prompts whose calls
        can try every option.

        `no_worse=0.03` asks instead whether `a` is within 3 points of `b`, or better. The result
        is true only if a larger loss is ruled out, and its `report` lists the tasks that broke.
        """
        smallest = self.setup.get("smallest effect") if smallest is None else smallest
        sides = self.side(a, within), self.side(b, within)
        return compare_sides(
            *sides, (a, b), smallest, at_equal_cost=within is not None, no_worse=no_worse
        )

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each arm against the first, with Holm's adjustment. An A/B has its own pairs."""
        baseline = self.baseline
        if baseline is None or not self.arms:
            return []
        graded = {arm: self.scores(arm).keys() for arm in self.arms}
        pairs = self.setup.get("other comparisons", [(arm, baseline) for arm in self.arms[1:]])
        others = [self.compare(a, b) for a, b in pairs if graded[a] & graded[b]]
        if self.primary is None:
            return adjusted(others)
        return [self.primary, *adjusted([self.primary, *others])[1:]]

    @cached_property
    def primary(self) -> Comparison | None:
        """The treatment against the baseline. It was fixed beforehand, so it is not adjusted."""
        if not (self.treatment and self.baseline and self.arms):
            return None
        if not self.scores(self.treatment).keys() & self.scores(self.baseline).keys():
            return None
        return self.compare(self.treatment, self.baseline, no_worse=self.setup.get(NO_WORSE))

    @property
    def verdict(self) -> str | None:
        """That of `primary`, if there is one."""
        return None if self.primary is None else self.primary.verdict

    @property
    def question(self) -> str:
        return "What did each arm solve?" if self.primary is None else self.primary.question

    @property
    def headline(self) -> str:
        if isinstance(self.primary, NoWorse):
            return self.primary.headline
        if self.primary:
            return (
                f"{answer(self.primary.verdict, self.primary.doubt)}: {self.finding(self.primary)}"
            )
        arms = records_by_arm(self.summary())
        rates = {name: arm["rate"] for name, arm in arms.items() if arm["rate"] is not None}
        tasks = counted(self.task_count, "task")
        if not rates:
            return f"On {tasks}, no search could be graded."
        if not self.comparisons:
            each = (
                fill("“{}” {}, for {} a task", a, _does(arms[a]), spent(arms[a])) for a in rates
            )
            return f"On {tasks}, {'; '.join(each)}."
        best = max(self.comparisons, key=lambda c: (c.mean_a, -steady(arms[c.a]["verifier_calls"])))
        gap = "a clear gap" if best.above or best.below else "no clear gap"
        gap = "no fair comparison" if best.void else gap
        return f"On {tasks}, {best.contrast}: {gap}. {self._costs(best)}"

    def finding(self, found: Comparison, with_costs: bool = True) -> str:
        calls = calls_allowed(self.setup["arms"][found.a])
        said = f"in {calls} on {counted(found.tasks, 'task')}, {found.contrast}."
        return f"{said} {self._costs(found)}" if with_costs else said

    def _costs(self, found: Comparison) -> str:
        arms = records_by_arm(self.summary())
        return f"It spends {spent(arms[found.a])} a task, against {spent(arms[found.b])}."

    @property
    def key(self) -> dict[str, str]:
        return about_arms(self.setup["arms"])

    @property
    def tables(self) -> Tables:
        if isinstance(self.primary, NoWorse):
            return self.primary.tables | cost_tables(self.summary())
        which = "every row but the first" if self.primary else "every row"
        compared = comparison.comparison_table(
            self.comparisons, "Paired comparisons", adjusted=which
        )
        flips = flip_table([self.primary] if self.primary else self.comparisons)
        return {**cost_tables(self.summary()), "comparisons": compared, "flips": flips}

    @property
    def charts(self) -> Charts:
        if not self.arms:
            return {}
        found = {"rates": charts.rates(self.summary(), self.arms, self.arms)}
        curves = {"calls": "total_calls"} if self._frame["turn"].notna().any() else CURVES
        found |= {name: charts.curve(self, cost) for name, cost in curves.items()}
        return drawn(found | {"comparisons": comparison.differences(self.comparisons, self.arms)})

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "arms": records_by_arm(self.summary()),
            "comparisons": [found.figures for found in self.comparisons],
            "warning": self.warning,
            "setup": self.setup,
        }


def _does(arm: Mapping[str, Any]) -> str:
    if not arm["abstained"]:
        return fill("solves {rate:.1%}", **arm)
    return fill("solves {rate:.1%}, errs on {wrong:.1%} and abstains on {abstained:.1%}", **arm)


def spent(arm: Mapping[str, Any]) -> str:
    """An arm's calls, if any, and the best measure that there is of its drawing."""
    if arm.get("cost") is not None:
        drawing = f"{money(arm['cost'])} in money"
    elif arm["model_tokens"]:
        drawing = fill("{:.0f} tokens", arm["model_tokens"])
    else:
        drawing = fill("{:.1f} draws", arm["generations"])
    if not arm["verifier_calls"]:
        return drawing
    return fill("{:.1f} calls and {}", arm["verifier_calls"], drawing)


@dataclass(frozen=True, kw_only=True)
class ArmSide(Side):
    runs: Compared = field(repr=False)
    arm: str
    outcomes: pd.Series = field(repr=False, compare=False)
    """Each search's, from which the scores come."""

    @property
    def _is_unknown(self) -> pd.Series:
        return self.runs.rows_of(self.arm)["unobserved"] | self.outcomes.isna()

    @property
    def unknown(self) -> int:
        return int(self._is_unknown.sum())

    def assuming(self, score: float, tasks: Iterable[str]) -> Self:
        scores = self.runs._scores(self.outcomes.mask(self._is_unknown, bool(score)))
        return replace(self, scores={task: scores.get(task, score) for task in tasks})

    @cached_property
    def unless_wrong(self) -> Self:
        """The same side, where only a wrong answer is a failure, and giving none is not."""
        outcomes = self.outcomes.mask(self.outcomes.notna(), ~self.runs.rows_of(self.arm)["wrong"])
        return replace(self, scores=self.runs._scores(outcomes), outcomes=outcomes).on(
            [*self.scores]
        )

    def arms_beside(self) -> Sequence[str]:
        return () if self.source else self.runs.arms

    def about(self) -> str:
        where = f"Arm {self.arm} of {self.source}. " if self.source not in ("", "runs") else ""
        return where + self.runs.key[self.arm]

    def warning(self) -> str | None:
        return self.runs.warning

    def notes(self) -> list[str]:
        return self.runs.notes

    def settings(self) -> dict[str, Any]:
        """The arm's own stand over its model's."""
        own = dict(self.runs.setup["arms"][self.arm])
        model = dict(own.pop("model", self.runs.setup.get("model", {})))
        return {"model": model.pop("name", None), **model, **own}

    def setup(self) -> dict[str, Any]:
        ungraded = int(self.runs.rows_of(self.arm)["ungraded"].sum())
        return super().setup() | {"arm": self.arm, "ungraded": ungraded}

    def costs(self) -> dict[str, Any]:
        summary = records_by_arm(self.runs.summary())[self.arm]
        tasks = self.runs.by_task(self.arm)
        means = {name: tasks[name].mean(skipna=False) for name in SPENT}
        paid = {name: summary[name] for name in MONEY if name in summary}
        return {"rate": summary["rate"], **means, **paid}

    def searches(self) -> Searches | None:
        for shown in self.runs.searches:
            return shown._replace(graded=[each for each in shown.graded if each.arm == self.arm])
        return None

    def displaced(self) -> Scores:
        displaced = self.runs.displaced(self.arm)
        return {} if displaced is None else dict(zip(displaced.index, displaced, strict=True))

    @property
    def unfinished(self) -> int:
        return int(self.runs.rows_of(self.arm)["stop_reason"].isin(UNFINISHED).sum())


def compare_sides(
    a: Side,
    b: Side,
    names: tuple[str, str],
    smallest: float | None,
    *,
    at_equal_cost: bool = False,
    no_worse: float | None = None,
    **how: Any,
) -> Comparison:
    """Compare two sides, or gate on the first. It is void where arms were not given the same."""
    arms = [side for side in (a, b) if isinstance(side, ArmSide)]
    stopped = next((side.runs.setup for side in arms if STOPPED_OF in side.runs.setup), {})
    margin = stopped.get(NO_WORSE) if no_worse is None else no_worse  # no fixed test holds there

    def judge(a: Side, b: Side) -> Any:
        found = comparison.compare(a, b, names, smallest, **how)
        return found if margin is None else gated(found, margin, stopped.get(STOPPED_OF))

    found = replace(allowing_for_unknown(judge, a, b), void=_void(arms, names, at_equal_cost))
    if margin is not None and len(arms) == 2 and _may_guess_more(*arms):
        on_wrong = allowing_for_unknown(judge, *(side.unless_wrong for side in arms))
        lost = found.lost if on_wrong else tuple(dict.fromkeys(found.lost + on_wrong.lost))
        found = replace(found, on_wrong=on_wrong, lost=lost)
    return cast(Comparison, found)


def _may_guess_more(new: ArmSide, old: ArmSide) -> bool:
    """Whether the new side may have a wrong answer, and the old side a search with no answer."""
    may_err = new.unknown or not new.unless_wrong.outcomes.all()
    return bool(may_err and (old.unknown or old.unless_wrong.scores != old.scores))


def _void(arms: Sequence[ArmSide], names: tuple[str, str], at_equal_cost: bool) -> str | None:
    if any(side.runs.partial for side in arms):
        return "the run was stopped before its end"
    if unfinished := sum(side.unfinished for side in arms):
        return f"{unfinished} searches are unfinished"
    if of_key := next(filter(None, (side.runs.setup.get(KEY_DECIDES) for side in arms)), None):
        return str(of_key)
    if at_equal_cost or len(arms) < 2:
        return None
    first, second = ((side.runs.setup, side.arm) for side in arms)
    return why_void(first, second, names)
