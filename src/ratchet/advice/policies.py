"""Which policy to use at the user's prices, and how sure that is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ratchet import display
from ratchet.advice.cascades import advise_on
from ratchet.comparing.exclusion import ExclusionStudy
from ratchet.display.result import Charts, Result, Tables, drawn, records
from ratchet.display.tables import Format, chance, fill, table
from ratchet.distributions.forecast import Forecast
from ratchet.draws.spending import money
from ratchet.errors import InputError, require_above_zero
from ratchet.experiment.config import about_policies
from ratchet.experiment.runs import Runs
from ratchet.search.limits import CALLS
from ratchet.search.receipt import SIDE_CHECKS
from ratchet.search.stops import UNFINISHED
from ratchet.stats.choosing import choose
from ratchet.tasks import Source

SURE = 0.95
MUCH_MORE = 0.1
"""An arm that solves this much less than another may be cheap only because it gives up sooner."""


@dataclass(frozen=True, repr=False)
class Advice(Result):
    """The `policy` to use, and the `chance` that no other arm would do better on such tasks."""

    _frame: pd.DataFrame
    setup: dict[str, Any]

    question = "Which policy should be used?"

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each arm, the best first. `low` and `high` bound what it is judged by."""
        return self._frame

    @property
    def policy(self) -> str | None:
        """None where no arm solved anything."""
        return str(self._frame["arm"].iloc[0]) if self._frame["rate"].any() else None

    @property
    def chance(self) -> float:
        return float(self._frame["chance"].iloc[0])

    @property
    def headline(self) -> str:
        if self.policy is None:
            return "No arm solved any task, so there is nothing to choose by."
        first, *others = records(self._frame)
        solves = "is forecast to solve" if self.setup["forecast"] else "solves"
        said = fill("Use “{}”: it {} {:.1%} of tasks, ", self.policy, solves, first["rate"])
        said += f"at {money(first['cost_per_solved'])} for each solved task. "
        said += (
            f"On {self.setup['tasks']} tasks, it is {chance(self.chance)} sure to be the best buy"
        )
        if others and self.chance < SURE:
            rival = max(others, key=lambda arm: arm["chance"])
            said += f", and “{rival['arm']}” {chance(rival['chance'])}"
        return f"{said}."

    @property
    def notes(self) -> list[str]:
        first, most = self._frame.iloc[0], max(records(self._frame), key=lambda arm: arm["rate"])
        if most["rate"] - first["rate"] <= MUCH_MORE:
            return []
        said = fill("“{arm}” solves {rate:.1%}, and with a smaller budget of calls ", **most)
        return [f"{said}it may be the better buy: try that too."]

    @property
    def key(self) -> dict[str, str]:
        return about_policies(self._frame["arm"])

    @property
    def _judged_by(self) -> tuple[str, str]:
        if "net" in self._frame:
            return "net", "net gain a task"
        return "cost_per_solved", "cost a solved task"

    @property
    def tables(self) -> Tables:
        column, words = self._judged_by
        columns: dict[str, Format] = {
            "arm": "{arm}",
            "solved": "{rate:.1%}",
            "cost a task": lambda row: money(row["cost"]),
            f"{words} (95% interval)": lambda row: (
                f"{money(row[column])} ({money(row['low'])} to {money(row['high'])})"
            ),
            "chance that it is best": lambda row: chance(row["chance"]),
        }
        return {"arms": table(self._frame, "Each arm", columns)}

    @property
    def charts(self) -> Charts:
        """An arm that may solve nothing has no finite price to show."""
        column, words = self._judged_by
        frame = self._frame.assign(name=self._frame["arm"], estimate=self._frame[column])
        caption = f"Each arm's {words} at the prices given, with its 95% interval."
        return drawn(
            {"value": display.charts.intervals(frame, words, caption, frame["arm"], scale=1)}
        )

    def to_dict(self) -> dict[str, Any]:
        arms = records(self._frame)
        return {"policy": self.policy, "chance": self.chance, "arms": arms, "setup": self.setup}


def advise(
    source: Runs | ExclusionStudy | Forecast | list[Any] | tuple[Any, ...],
    tasks: Source | None = None,
    *,
    call_price: float | None = None,
    draw_price: Any = None,
    reward_price: float = 0.0,
    step_price: float = 0.0,
    run_price: float = 0.0,
    worth: float | None = None,
    arms: Sequence[str] | None = None,
    margin: float = 0.01,
    calls: int = CALLS,
    seed: int = 0,
) -> Any:
    """The arm that pays least for a solved task, of runs on pilot tasks, a replay or a forecast.

    Prices are for one verifier call, draw, reward call, step check and program run, in money or
    in seconds. Without a `draw_price`, draws cost what the model's own `prices` say, and without
    a `call_price`, calls cost what the verifier's or the judge's do. Given the
    `worth` of a solved task, it is the arm that gains most, net of its costs. Where some arms
    verify their answers, those that do not are left out. `arms` narrows the choice.

    Given a list of models and labelled `tasks`, or a list of logs, it chooses a cascade and a lead
    for votes of up to `calls` draws: the cheapest that comes within `margin` of the best model's
    full vote, on half of the tasks. The other half judge it. There, `draw_price` may list one for
    each model, and with no prices at all, tokens are counted.
    """
    require_above_zero(worth=worth)
    if isinstance(source, list | tuple):
        return advise_on(source, tasks, draw_price, worth, margin, calls, seed)
    if tasks is not None or isinstance(draw_price, Sequence):
        raise InputError(
            "to choose a policy, give runs and at most one draw_price; "
            "to choose a cascade, give a list of models or logs"
        )
    given = {
        "call": call_price,
        "draw": draw_price,
        "reward": reward_price,
        "step": step_price,
        "run": run_price,
    }
    for name, price in given.items():
        if price is not None and not 0 <= price < math.inf:
            raise InputError(f"the {name} price must be 0 or more, not {price}")
    prices = dict(zip(("verifier_calls", "generations", *SIDE_CHECKS), given.values(), strict=True))

    rows = _by_arm(source)
    if unknown := [arm for arm in arms or () if arm not in rows]:
        raise InputError(f"no arm {unknown[0]!r} with costs; there are {', '.join(rows)}")
    rows = {arm: rows[arm] for arm in arms or rows}
    rows = {arm: own for arm, own in rows.items() if own["verifier_calls"].any()} or rows
    solved = np.array([own["solved"] for own in rows.values()], float).T
    costs = np.array([_costs(arm, own, prices) for arm, own in rows.items()], float).T
    if solved.any() and not costs.any() and worth is None:
        raise InputError("at these prices everything is free; give one above 0, or a worth")
    setup: dict[str, Any] = {
        f"{name} price": price for name, price in given.items() if price is not None
    }
    setup |= {"worth": worth, "tasks": len(solved), "forecast": isinstance(source, Forecast)}
    return Advice(choose(list(rows), solved, costs, worth), source.setup | setup)


def _by_arm(source: object) -> dict[str, pd.DataFrame]:
    """Each arm's rows by task, in one order."""
    if isinstance(source, Forecast):
        last = source.by_task.query("calls == calls.max()").rename(columns={"rate": "solved"})
        found = {str(arm): tasks for arm, tasks in last.groupby("arm", sort=False)}
    elif isinstance(source, Runs | ExclusionStudy):
        runs = source.outcomes if isinstance(source, ExclusionStudy) else source
        if runs.frame["stop_reason"].isin(UNFINISHED).any():
            raise InputError("some searches are unfinished; finish the run before choosing by it")
        found = {a: runs.by_task(a).assign(generations=runs.draws_paid(a)) for a in runs.arms}
        graded = np.all([tasks["solved"].notna() for tasks in found.values()], axis=0)
        found = {arm: tasks[graded] for arm, tasks in found.items() if graded.any()}
    else:
        raise InputError("advice comes from runs, an A/B, a replay or a forecast")
    if not found:
        raise InputError("there are no arms with verdicts and costs to choose among")
    return found


def _costs(arm: str, tasks: pd.DataFrame, prices: Mapping[str, float | None]) -> pd.Series:
    priced = [price * tasks[name] for name, price in prices.items() if price and name in tasks]
    judging = tasks.get("judge_cost")
    if prices["verifier_calls"] is None:
        if judging is None or judging.isna().any():
            cure = "give call_price (--call-price), or a verifier or judge with prices"
            raise InputError(f"the verifier calls of {arm} have no price; {cure}")
        priced.append(judging)
    if prices["generations"] is None:
        if "cost" not in tasks or tasks["cost"].isna().any():
            cure = "give draw_price (--draw-price), or a model with prices"
            raise InputError(f"the draws of {arm} have no price; {cure}")
        priced.append(tasks["cost"] - tasks.get("judge_cost", 0))
    return sum(priced, 0 * tasks["solved"])
