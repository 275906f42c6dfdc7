"""`advise`: chooses the policy or the cascade that gives most for the money."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ratchet import display
from ratchet.comparing.exclusion import ExclusionStudy
from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, drawn, records, records_by_arm
from ratchet.display.tables import RATE, Format, fill, points, table
from ratchet.distributions.forecast import Forecast
from ratchet.draws.model import Model
from ratchet.errors import InputError, require_above_zero, require_positive
from ratchet.experiment.run import Experiment, seeds_from
from ratchet.logs.model import logs_in, shared_tasks
from ratchet.models.cascade import Cascade
from ratchet.models.function import as_model
from ratchet.plan import Arm
from ratchet.replaying.playing import shuffles_for
from ratchet.results.compared import rates_chart
from ratchet.results.config import about_policies
from ratchet.results.runs import Runs
from ratchet.rounding import significant, steady
from ratchet.search.limits import CALLS
from ratchet.search.receipt import SIDE_CHECKS, Receipt
from ratchet.search.stops import UNFINISHED
from ratchet.stats.choosing import choose
from ratchet.stats.intervals import Estimate, mean_interval
from ratchet.tasks import Source, as_tasks
from ratchet.tasks.task import Task, task_list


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
    """Choose the arm that pays least for a solved task, from pilot runs, a replay or a forecast.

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
        return _advise_on_cascades(source, tasks, draw_price, worth, margin, calls, seed)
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


# Choosing a policy.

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
        """The best arm's name, or None where no arm solved anything."""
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
        advice = fill(
            "Use “{arm}”: it {} {rate:.1%} of tasks, at {cost_per_solved:money}", solves, **first
        )
        sure = f"it is {_percent(first)} sure to be the best buy"
        if others and self.chance < SURE:
            rival = max(others, key=lambda arm: arm["chance"])
            sure += f", and “{rival['arm']}” {_percent(rival)}"
        return f"{advice} for each solved task. On {self.setup['tasks']} tasks, {sure}."

    @property
    def notes(self) -> list[str]:
        arms = records(self._frame)
        most = max(arms, key=lambda arm: arm["rate"])
        note = (
            "“{arm}” solves {rate:.1%}, and with a smaller budget of calls it may be the better "
            "buy: try that too."
        )
        return [fill(note, **most)] if most["rate"] - arms[0]["rate"] > MUCH_MORE else []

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
            "cost a task": "{cost:money}",
            f"{words} (95% interval)": f"{{{column}:money}} ({{low:money}} to {{high:money}})",
            "chance that it is best": _percent,
        }
        return {"arms": table(self._frame, "Each arm", columns)}

    @property
    def charts(self) -> Charts:
        """A chart of each arm's value. One that may solve nothing has no finite price to show."""
        column, words = self._judged_by
        frame = self._frame.assign(name=self._frame["arm"], estimate=self._frame[column])
        caption = f"Each arm's {words} at the prices given, with its 95% interval."
        return drawn(
            {"value": display.charts.intervals(frame, words, caption, frame["arm"], scale=1)}
        )

    def to_dict(self) -> dict[str, Any]:
        arms = records(self._frame)
        return {"policy": self.policy, "chance": self.chance, "arms": arms, "setup": self.setup}


def _percent(arm: Mapping[str, Any]) -> str:
    """Write the probability that an arm is best. Resampling never shows a certainty."""
    return fill("{:.0%}", min(arm["chance"], 0.99))


def _by_arm(source: object) -> dict[str, pd.DataFrame]:
    """Return each arm's rows by task, in one order."""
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
    """Return each task's cost. A price of None stands for what the run itself recorded."""
    priced = [price * tasks[name] for name, price in prices.items() if price and name in tasks]
    judging = tasks.get("judge_cost")
    if prices["verifier_calls"] is None:
        if judging is None or judging.isna().any():
            hint = "give call_price (--call-price), or a verifier or judge with prices"
            raise InputError(f"the verifier calls of {arm} have no price; {hint}")
        priced.append(judging)
    if prices["generations"] is None:
        if "cost" not in tasks or tasks["cost"].isna().any():
            hint = "give draw_price (--draw-price), or a model with prices"
            raise InputError(f"the draws of {arm} have no price; {hint}")
        priced.append(tasks["cost"] - tasks.get("judge_cost", 0))
    return sum(priced, 0 * tasks["solved"])


# Choosing a cascade and a vote margin on half of the tasks, and judging them on the other half.

LEADS = (2, 3)
FEWEST_TASKS = 4


@dataclass(frozen=True, repr=False)
class CascadeAdvice(Result):
    """The `arm` to use, and its `runs` on the tasks that had no part in choosing it."""

    arm: Arm
    """Its `model`, `policy`, `calls` and `lead` are what `rt.solve` takes."""
    runs: Runs
    pilot: pd.DataFrame
    """A row for each arm that was tried on the first half."""
    _judged: pd.DataFrame
    setup: dict[str, Any]

    question = "Which models should draw, and when should they stop?"

    @property
    def frame(self) -> pd.DataFrame:
        """The held-out results of the choice, and of the best model's vote and single draw."""
        return self._judged

    def gap(self, against: str = "vote") -> Estimate:
        """Return the choice's rate less that of the best model's "vote", or of it "once"."""
        own, other = (self.runs.scores(self.setup[role]) for role in ("chosen", against))
        return mean_interval([own[task] - other[task] for task in own if task in other], -1, 1)

    @property
    def _cost(self) -> str:
        """The format of a row's cost."""
        return "{cost:money} in money" if self.setup["unit"] == "money" else "{cost:,.0f} tokens"

    def _solves(self, role: str) -> str:
        """Say what the arm in this role ("chosen", "vote" or "once") solves, and for how much."""
        row = records_by_arm(self.frame)[self.setup[role]]
        return fill("solves {rate:.1%}, for " + self._cost, **row)

    @property
    def headline(self) -> str:
        chosen, vote, tasks = self.setup["chosen"], self.setup["vote"], self.setup["tasks"]
        advice = f"Use “{chosen}”. On {tasks:,} other tasks, it {self._solves('chosen')} a task."
        if chosen == vote:
            return f"{advice} Nothing cheaper came near it in the pilot."
        return f"{advice} “{vote}” {self._solves('vote')}: the gap is {points(*self.gap())} points."

    @property
    def notes(self) -> list[str]:
        setup, rule, luck = self.setup, "the most gainful", ""
        if setup["worth"] is None:
            rule = fill("the cheapest within {:.1f} points of the best vote", 100 * setup["margin"])
            if self.gap().value < -setup["margin"]:
                luck = " On the others it fell outside that margin, so it may have won by luck."
        notes = [
            f"Of {len(self.pilot)} arms, it was {rule} on {setup['pilot tasks']:,} tasks.{luck}"
        ]
        if (once := setup["once"]) != setup["chosen"]:
            costs = self.frame.set_index("arm")["cost"]
            is_better = costs[once] <= costs[setup["chosen"]] and self.gap("once").low <= 0
            buy = (
                ": the choice is not clearly better, so that may be the better buy"
                if is_better
                else ""
            )
            notes.append(f"“{once}” {self._solves('once')}{buy}.")
        if setup["unit"] == "tokens":
            notes.append("No model has prices, so a token of any counts the same.")
        return notes

    @property
    def warning(self) -> str | None:
        return self.runs.warning

    @property
    def searches(self) -> list[Searches]:
        return self.runs.searches

    @property
    def tables(self) -> Tables:
        columns = {
            "arm": "{arm}",
            "solved (95% interval)": RATE,
            "draws": "{generations:.1f}",
            "cost a task": self._cost,
        }
        pilot = self.pilot.sort_values("cost", kind="stable")
        return {
            "judged": table(self.frame, "On the tasks that chose nothing", columns),
            "pilot": table(pilot, "On the pilot's tasks", columns, detail=True),
        }

    @property
    def charts(self) -> Charts:
        return {"rates": rates_chart(self.frame, self.frame["arm"])}

    def to_dict(self) -> dict[str, Any]:
        return {
            "choice": self.setup["chosen"],
            "lead": self.arm.lead,
            "calls": self.arm.calls,
            "gap": self.gap()._asdict(),
            "arms": records(self.frame),
            "pilot": records(self.pilot),
            "setup": self.setup,
        }


def _advise_on_cascades(
    given: Sequence[Any],
    tasks: Source | None,
    draw_price: float | Sequence[float] | None,
    worth: float | None,
    margin: float,
    calls: int,
    seed: int,
) -> CascadeAdvice:
    require_positive(calls=calls)
    if not 0 <= margin < 1:
        raise InputError(f"margin must be from 0 to 1, as 0.01 is one point, not {margin!r}")
    models = _models(given, draw_price)
    listed = _tasks(models, tasks)
    shuffles = shuffles_for(len(listed), "shuffled") if models[0].is_log else 1
    prices = _draw_prices(draw_price, models)
    in_money = bool(prices) or any(model.prices for model in models)
    arms: dict[str, Arm] = {}

    def named(model: Model, votes: int, lead: int | None = None) -> str:
        """Make the arm for a vote of this model, and return its name."""
        how = f", lead {lead}" if lead else " once" if votes == 1 else f", vote of {votes}"
        policy = "adaptive-vote" if lead else "vote"
        arms[model.name + how] = Arm(policy, model=model, calls=votes, lead=lead)
        return model.name + how

    def run(names: Iterable[str], some: list[Task]) -> tuple[Runs, pd.DataFrame]:
        """Run and price these arms. They share their draws, so a model is asked `calls` times."""
        experiment = Experiment(models[0], {name: arms[name] for name in names})
        runs = experiment.run(some, seeds_from(seed, shuffles))
        costs = pd.Series([_cost(r, prices, in_money) for r in runs.receipts], dtype=float)
        frame = runs.summary().set_index("arm")[["rate", "low", "high", "generations"]]
        if frame["rate"].isna().any():
            raise InputError("no answer could be graded; give the tasks gold answers")
        return runs, frame.assign(cost=costs.groupby(runs.frame["arm"]).mean().map(significant))

    shuffled = random.Random(seed).sample(listed, len(listed))
    pilot, others = shuffled[: len(listed) // 2], shuffled[len(listed) // 2 :]

    _, tried = run([named(model, votes) for votes in (1, calls) for model in models], pilot)
    by_cost = sorted(models, key=lambda model: tried["cost"][named(model, 1)])
    best = max(by_cost, key=lambda model: steady(tried["rate"][named(model, calls)]))
    stopping = [named(m, calls, n) for n in LEADS if n < calls for m in _cascades(by_cost, best, n)]
    if stopping:
        tried = pd.concat([tried, run(stopping, pilot)[1]])
    vote = named(best, calls)
    roles = {"chosen": _pick(tried, vote, margin, worth), "vote": vote, "once": named(best, 1)}
    runs, judged = run(roles.values(), others)
    setup = {
        "models": [model.name for model in by_cost],
        "pilot tasks": len(pilot),
        "tasks": len(others),
        "calls": calls,
        "margin": margin,
        "worth": worth,
        "seed": seed,
        "unit": "money" if in_money else "tokens",
        **roles,
    }
    return CascadeAdvice(
        arms[roles["chosen"]], runs, tried.reset_index(), judged.reset_index(), setup
    )


def _cascades(models: list[Model], best: Model, lead: int) -> Iterator[Model]:
    """Yield the models and cascades to try at one lead. `models` go from cheap to expensive."""
    yield from models
    for cheap in models[: models.index(best)]:  # it goes first: once, or enough to settle the vote
        yield from (Cascade([cheap] * times + [best]) for times in (1, lead))
    if len(models) > 1:
        yield Cascade(models, cycle=True)


def _cost(receipt: Receipt, prices: Mapping[Any, float], in_money: bool) -> float:
    """Return a search's cost: by the `prices` of a draw if any, or else in money or in tokens."""
    total = 0.0
    for event in (event for event in receipt.events if event.drawn):
        cost = prices[event.model] if prices else event.cost if in_money else event.tokens or None
        if event.text and cost is None:
            hint = "give each model's draw_price (--draw-price)"
            raise InputError(f"{event.model} counts no prompt and reply tokens; {hint}")
        total += cost or 0
    return total


def _pick(tried: pd.DataFrame, reference: str, margin: float, worth: float | None) -> str:
    """Return the cheapest arm within the margin of the reference, or the most gainful one."""
    if worth is not None:
        return str((worth * tried["rate"] - tried["cost"]).map(significant).idxmax())
    is_near = (tried["rate"] - tried["rate"][reference] + margin).map(steady) >= 0
    return str(tried[is_near].sort_values(["cost", "rate"], ascending=[True, False]).index[0])


def _models(given: Sequence[Any], draw_price: object) -> list[Model]:
    """Return the distinct models, which must differ in name, and all have prices or none."""
    if not given:
        raise InputError("give the models to choose among, as in advise([cheap, dear], tasks)")
    models = list(dict.fromkeys(e for each in dict.fromkeys(given) for e in as_model(each).entries))
    names = [model.name for model in models]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two models are named {twice[0]!r}; load or read each with its own name=")
    unpriced = [model.name for model in models if model.billed and not model.prices]
    if unpriced and draw_price is None and any(model.prices for model in models):
        raise InputError(f"{unpriced[0]} has no prices, and others have; give it prices too")
    return models


def _draw_prices(given: float | Sequence[float] | None, models: list[Model]) -> dict[str, float]:
    """Return the price of a draw by its model's name, or nothing if none was given."""
    if given is None:
        return {}
    prices = [given] * len(models) if isinstance(given, int | float) else given
    if len(prices) != len(models) or not all(price >= 0 for price in prices):
        raise InputError(f"give one draw price of 0 or more for each of the {len(models)} models")
    return {model.name: price for model, price in zip(models, prices, strict=True)}


def _tasks(models: Sequence[Model], given: Source | None) -> list[Task]:
    """Return the labelled tasks: those that were given, or those that the logs share."""
    if any(model.is_log for model in models):
        if given is not None:
            raise InputError("logs bring their own tasks; give any others to `rt.read_log`")
        listed = shared_tasks(logs_in(models))
    elif given is None:
        raise InputError("give labelled tasks for the pilot, as in advise([cheap, dear], tasks)")
    else:
        listed = task_list(as_tasks(given), checkable=True)
    if any(task.traits.only_judges and not task.gradable for task in listed):
        raise InputError(
            "a judge's verdicts are no labels; give the tasks gold answers, or a grade"
        )
    if len(listed) < FEWEST_TASKS:
        raise InputError(f"half of the tasks choose and half judge, so give {FEWEST_TASKS} or more")
    return listed
