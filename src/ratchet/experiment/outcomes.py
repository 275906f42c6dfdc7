"""The table of an experiment, with a row for each search, and what follows from it by arm."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ratchet.answers.key import WITHHELD
from ratchet.errors import InputError
from ratchet.experiment.grading import Grade
from ratchet.search.receipt import CHECKS, SIDE_CHECKS, Receipt
from ratchet.search.stops import EXHAUSTED
from ratchet.stats.intervals import DECIMALS, mean_interval, steady

COSTS = ["verifier_calls", "generations", "model_tokens"]
FAULTS = ["truncated", "unanswered", "undecided", "errors", "gold_exclusions", "false_accepts"]
FAULTS += ["ungraded", "policy_errors", *WITHHELD]
MONEY = ["cost", "cost_per_solved", "judge_cost"]
CURVE_POINTS = 24

Within = tuple[str, float]
"""A cost, and the most of it that a search may have spent."""


class Outcome(NamedTuple):
    task: str
    arm: str
    seed: int
    solved: bool | None
    """None where it could not be graded."""
    answer: str | None
    stop_reason: str
    verifier_calls: int
    generations: int
    prompt_tokens: int | None
    reply_tokens: int | None
    reasoning_tokens: int
    model_tokens: int
    explored: int
    rejected: int
    excluded: int
    distinct: int
    """Different answers that were verified."""
    truncated: int
    unanswered: int
    undecided: int
    errors: int
    content_filter: int
    abort: int
    refusal: int
    policy_errors: int
    gold_exclusions: int
    false_accepts: int
    saw_correct: bool
    exhausted: bool
    reward_calls: int
    step_checks: int
    program_runs: int
    dropped: int
    ungraded: int
    judge_tokens: int


def outcome(receipt: Receipt, grade: Grade) -> Outcome:
    events = receipt.events
    counts = Counter([event.outcome for event in events])
    tokens, of_prompts = receipt.model_tokens, receipt.prompt_tokens
    reasoning = receipt.reasoning_tokens
    return Outcome(
        task=receipt.task,
        arm=receipt.arm,
        seed=receipt.seed,
        solved=None if grade.ungraded else grade.solved,
        answer=receipt.answer,
        stop_reason=receipt.stop_reason,
        verifier_calls=sum([counts[check] for check in CHECKS]),
        generations=receipt.generations,
        prompt_tokens=of_prompts,
        reply_tokens=None if of_prompts is None else tokens - of_prompts - reasoning,
        reasoning_tokens=reasoning,
        model_tokens=tokens,
        explored=receipt.explored,
        rejected=counts["rejected"],
        excluded=sum([event.excluded for event in events]),
        distinct=len({event.answer for event in events if event.outcome in CHECKS}),
        truncated=counts["truncated"],
        unanswered=counts["unanswered"],
        undecided=counts["undecided"],
        errors=counts["error"],
        content_filter=counts["content_filter"],
        abort=counts["abort"],
        refusal=counts["refusal"],
        policy_errors=int(receipt.error is not None),
        gold_exclusions=grade.gold_exclusions,
        false_accepts=grade.false_accepts,
        saw_correct=grade.saw_correct,
        exhausted=receipt.stop_reason == EXHAUSTED,
        reward_calls=receipt.reward_calls,
        step_checks=receipt.step_checks,
        program_runs=receipt.program_runs,
        dropped=counts["dropped"],
        ungraded=int(grade.ungraded),
        judge_tokens=receipt.judge_tokens,
    )


def frame_of(rows: Iterable[Outcome]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=Outcome._fields)
    if_missing = {"solved": "boolean", "prompt_tokens": "float", "reply_tokens": "float"}
    return frame.astype({name: if_missing[name] for name in if_missing if frame[name].isna().any()})


def with_cost(
    frame: pd.DataFrame, receipts: Sequence[Receipt], priced: Container[str]
) -> pd.DataFrame:
    """Only the `priced` arms have a cost. It is whole, or else missing."""
    if not priced:
        return frame
    costs = [receipt.cost if receipt.arm in priced else None for receipt in receipts]
    frame = frame.assign(cost=pd.Series(costs, frame.index, float))
    judging = pd.Series([receipt.judge_cost for receipt in receipts], frame.index, float)
    return frame.assign(judge_cost=judging) if frame["judge_tokens"].any() else frame


def brief(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary without the faults that never happened."""
    absent = [name for name in FAULTS if not summary[name].any()]
    return summary.drop(columns=["distinct", "rejected", *absent])


class Outcomes:
    def __init__(
        self,
        frame: pd.DataFrame,
        alike: Mapping[str, Sequence[str]] | None = None,
        weights: Sequence[float] | None = None,
    ) -> None:
        """`alike` names the tasks, if several, that a row's task stands for. `weights` has each
        row's share of its task and arm, where those are not equal."""
        self._weights = None if weights is None else pd.Series(weights, frame.index, float)
        self._frame = frame
        groups = alike or {task: [task] for task in frame["task"].unique()}
        self._ids = [task for group in groups.values() for task in group]
        self._stand_ins = [first for first, group in groups.items() for _ in group]
        self._sizes = {first: len(group) for first, group in groups.items()}

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each task, arm and seed."""
        return self._frame

    @property
    def rows(self) -> pd.DataFrame:
        """`frame`, with `solved` named `correct`."""
        return self._frame.rename(columns={"solved": "correct"})

    @property
    def arms(self) -> list[str]:
        """The arms' names, in order."""
        return list(self._frame["arm"].unique())

    def _of(self, arm: str) -> pd.DataFrame:
        rows = self._frame[self._frame["arm"] == arm]
        if rows.empty:
            raise InputError(f"no arm {arm!r}; there are {', '.join(self.arms)}")
        return rows

    def _means(self, values: pd.DataFrame, tasks: pd.Series) -> pd.DataFrame:
        """A search that could not be graded has no part in the mean of `solved`."""
        values = values.astype({"solved": float})
        if self._weights is None:
            return values.groupby(tasks).mean().loc[self._stand_ins]
        weights = self._weights[values.index]
        means = values.mul(weights, axis=0).groupby(tasks).sum()
        means["solved"] /= weights.where(values["solved"].notna()).groupby(tasks).sum(min_count=1)
        return means.round(DECIMALS).loc[self._stand_ins]

    def by_task(self, arm: str) -> pd.DataFrame:
        """One arm's means over seeds, with a row for each task."""
        rows = self._of(arm).drop(columns=["arm", "seed", "answer", "stop_reason"])
        means = self._means(rows.drop(columns="task"), rows["task"])
        return means.set_axis(pd.Index(self._ids, name="task"))

    def _draws_paid(self, arm: str) -> pd.Series:
        """Each task's generations. A walk's positions count as the draws that they would buy."""
        tasks, drawing = self.by_task(arm), self._frame[self._frame["explored"] == 0]
        if not (tasks["explored"].any() and drawing["reply_tokens"].sum()):
            return tasks["generations"]
        a_draw = float(drawing["reply_tokens"].sum() / drawing["generations"].sum())
        return tasks["reply_tokens"] / a_draw

    def scores(self, arm: str, within: Within | None = None) -> dict[str, float]:
        """Each task's solve rate. `within=("generations", 6)` counts only solves at that cost.

        A task is left out if none of its searches could be graded.
        """
        rows = self._of(arm)
        solved = rows["solved"]
        if within:
            solved = solved.mask(rows[_cost(within[0])].gt(within[1]) & solved.notna(), False)
        means = self._means(solved.to_frame("solved"), rows["task"])["solved"]
        scores = zip(self._ids, means.tolist(), strict=True)
        return {task: score for task, score in scores if not math.isnan(score)}

    def summary(self) -> pd.DataFrame:
        """A row for each arm. Costs are means for a task; faults are counts over all searches.

        Given prices, `cost` is money for a task, and `cost_per_solved` for a solved one. Both
        include the `judge_cost`. Searches that are `ungraded` have no part in the rate.
        Reward calls, step checks and program runs have a column if there are any.
        """
        rows, aids = [], [name for name in SIDE_CHECKS if self._frame[name].any()]
        for arm in self.arms:
            tasks = self.by_task(arm)
            graded = tasks["solved"].dropna()
            rate, low, high = mean_interval(graded) if len(graded) else [math.nan] * 3
            counted = [*COSTS, *aids, "rejected", "distinct"]
            means = {name: float(tasks[name].mean()) for name in counted}
            compliance = 1 - tasks["excluded"].sum() / (tasks["generations"].sum() or 1)
            faults = {name: int(self._of(arm)[name].sum()) for name in FAULTS}
            estimate = {"arm": arm, "rate": rate, "low": low, "high": high}
            rows.append({**estimate, **means, "compliance": compliance, **faults})
            if "cost" in self._frame:
                cost = self._of(arm)["cost"].mean(skipna=False)
                rows[-1] |= {"cost": cost, "cost_per_solved": cost / rate if rate else math.nan}
            if "judge_cost" in self._frame:
                rows[-1]["judge_cost"] = self._of(arm)["judge_cost"].mean(skipna=False)
        return pd.DataFrame(rows)

    def curve(self, cost: str = "verifier_calls") -> pd.DataFrame:
        """The share of tasks solved by the time a search has spent each amount of a cost."""
        frame, budgets = self._frame.dropna(subset="solved"), self._budgets(_cost(cost))
        weights = pd.Series(1.0 if self._weights is None else self._weights, frame.index)
        weights /= weights.groupby([frame["task"], frame["arm"]]).transform("sum")
        weights *= frame["task"].map(self._sizes).astype(float)
        weights /= weights.groupby(frame["arm"]).transform("sum")
        shares = frame["solved"].astype(float) * weights
        points = [
            (arm, budget, steady(shares[rows.index][rows[cost] <= budget].sum()))
            for arm, rows in frame.groupby("arm", sort=False)
            for budget in budgets
        ]
        return pd.DataFrame(points, columns=["arm", cost, "rate"])

    def _budgets(self, cost: str) -> list[int]:
        spent = self._frame[cost]
        on_solves = spent[self._frame["solved"].fillna(False).astype(bool)]
        whole = cost == "verifier_calls" or on_solves.empty
        most = max(1, spent.max() if whole else on_solves.quantile(0.995))
        if most <= CURVE_POINTS:
            return list(range(1, int(np.ceil(most)) + 1))
        steps = np.geomspace(max(1, spent.min()), most, CURVE_POINTS)
        return sorted({round(steady(step)) for step in steps})

    @property
    def support(self) -> float:
        """The share of tasks on which any arm ever drew a right answer."""
        seen = self._frame.groupby("task")["saw_correct"].any()
        return float(seen.loc[self._stand_ins].mean())


def _cost(name: str) -> str:
    if name not in COSTS:
        raise InputError(f"a cost is one of {', '.join(COSTS)}, not {name!r}")
    return name
