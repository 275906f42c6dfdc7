"""Which cascade, and which lead to stop at: chosen on half of the tasks, judged on the others."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, records, records_by_arm
from ratchet.display.tables import RATE, Format, fill, points, table
from ratchet.draws.model import Model
from ratchet.draws.spending import money
from ratchet.errors import InputError, require_positive
from ratchet.experiment import charts
from ratchet.experiment.run import Experiment, seeds_from
from ratchet.experiment.runs import Runs
from ratchet.logs.model import logs_in, shared_tasks
from ratchet.models.cascade import Cascade
from ratchet.models.function import as_model
from ratchet.plan import Arm
from ratchet.replaying.playing import shuffles_for
from ratchet.rounding import significant, steady
from ratchet.search.receipt import Receipt
from ratchet.stats.intervals import Estimate, mean_interval
from ratchet.tasks import Source, as_tasks
from ratchet.tasks.task import Task, task_list

# The cascade and the stopping point that a pilot chose, and how they did on other tasks.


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
        """On the other half: the choice, and the best model's full vote and single draw."""
        return self._judged

    def _row(self, role: str) -> dict[str, Any]:
        """The row of `frame` for the arm in this role: "chosen", "vote" or "once"."""
        return records_by_arm(self.frame)[self.setup[role]]

    def gap(self, against: str = "vote") -> Estimate:
        """The choice's rate less that of the best model's "vote", or of it "once"."""
        own, other = (self.runs.scores(self.setup[role]) for role in ("chosen", against))
        return mean_interval([own[task] - other[task] for task in own if task in other], -1, 1)

    def _priced(self, cost: float) -> str:
        return f"{money(cost)} in money" if self.setup["unit"] == "money" else f"{cost:,.0f} tokens"

    @property
    def headline(self) -> str:
        chosen, vote, setup = self._row("chosen"), self._row("vote"), self.setup
        said = fill(
            "Use “{}”. On {:,} other tasks, it solves {:.1%}, for {} a task.",
            setup["chosen"],
            setup["tasks"],
            chosen["rate"],
            self._priced(chosen["cost"]),
        )
        if setup["chosen"] == setup["vote"]:
            return f"{said} Nothing cheaper came near it in the pilot."
        return said + fill(
            " “{}” solves {:.1%}, for {}: the gap is {} points.",
            setup["vote"],
            vote["rate"],
            self._priced(vote["cost"]),
            points(*self.gap()),
        )

    @property
    def notes(self) -> list[str]:
        setup, chosen, once = self.setup, self._row("chosen"), self._row("once")
        rule = fill("the cheapest within {:.1f} points of the best vote", 100 * setup["margin"])
        rule = rule if setup["worth"] is None else "the most gainful"
        said = [f"Of {len(self.pilot)} arms, it was {rule} on {setup['pilot tasks']:,} tasks."]
        if setup["worth"] is None and self.gap().value < -setup["margin"]:
            said[0] += " On the others it fell outside that margin, so it may have won by luck."
        if setup["chosen"] != setup["once"]:
            one = fill("“{}” solves {:.1%}, for ", setup["once"], once["rate"])
            is_better = once["cost"] <= chosen["cost"] and self.gap("once").low <= 0
            buy = ": the choice is not clearly better, so that may be the better buy" * is_better
            said.append(f"{one}{self._priced(once['cost'])}{buy}.")
        if setup["unit"] == "tokens":
            said.append("No model has prices, so a token of any counts the same.")
        return said

    @property
    def warning(self) -> str | None:
        return self.runs.warning

    @property
    def searches(self) -> list[Searches]:
        return self.runs.searches

    @property
    def tables(self) -> Tables:
        columns: dict[str, Format] = {
            "arm": "{arm}",
            "solved (95% interval)": RATE,
            "draws": "{generations:.1f}",
            "cost a task": lambda row: self._priced(row["cost"]),
        }
        pilot = self.pilot.sort_values("cost", kind="stable")
        return {
            "judged": table(self.frame, "On the tasks that chose nothing", columns),
            "pilot": table(pilot, "On the pilot's tasks", columns, detail=True),
        }

    @property
    def charts(self) -> Charts:
        return {"rates": charts.rates(self.frame, self.frame["arm"], self.frame["arm"])}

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


# Making that choice.

LEADS = (2, 3)
FEWEST_TASKS = 4


def _once(model: Model) -> Arm:
    return Arm("vote", model=model, calls=1)


def _name(arm: Arm) -> str:
    model = as_model(arm.model).name
    if arm.lead:
        return f"{model}, lead {arm.lead}"
    return f"{model} once" if arm.calls == 1 else f"{model}, vote of {arm.calls}"


def candidates(models: Sequence[Model], best: Model, calls: int) -> Iterator[Arm]:
    """`models` go from cheap to dear. A cheap one goes first: once, or enough to settle it."""
    cheaper = models[: models.index(best)]
    for lead in (lead for lead in LEADS if lead < calls):
        streams = list(models)
        streams += [Cascade([cheap] * times + [best]) for cheap in cheaper for times in (1, lead)]
        streams += [Cascade(models, cycle=True)] * (len(models) > 1)
        for stream in streams:
            yield Arm("adaptive-vote", model=stream, calls=calls, lead=lead)


@dataclass(frozen=True)
class _Trial:
    """Runs arms, and prices them. Arms share their draws, so a model is asked `calls` times."""

    models: Sequence[Model]
    draw_prices: Sequence[float] | None
    seeds: range

    @property
    def is_in_money(self) -> bool:
        return bool(self.draw_prices or any(model.prices for model in self.models))

    def run(self, arms: Sequence[Arm], tasks: Sequence[Task]) -> tuple[Runs, pd.DataFrame]:
        """The frame has a row for each arm, by its name."""
        runs = Experiment(self.models[0], {_name(arm): arm for arm in arms}).run(tasks, self.seeds)
        costs = pd.Series(map(self._cost, runs.receipts), runs.frame.index, float)
        frame = runs.summary().set_index("arm")[["rate", "low", "high", "generations"]]
        if frame["rate"].isna().any():
            raise InputError("no answer could be graded; give the tasks gold answers")
        return runs, frame.assign(cost=costs.groupby(runs.frame["arm"]).mean().map(significant))

    def _cost(self, receipt: Receipt) -> float:
        drawn = [event for event in receipt.events if event.drawn]
        if self.draw_prices:
            price = {m.name: each for m, each in zip(self.models, self.draw_prices, strict=True)}
            return sum(price[event.model] for event in drawn)
        for event in drawn:
            is_uncounted = event.cost is None if self.is_in_money else not event.tokens
            if event.text and is_uncounted:
                cure = "give each model's draw_price (--draw-price)"
                raise InputError(f"{event.model} counts no prompt and reply tokens; {cure}")
        return sum((event.cost or 0) if self.is_in_money else event.tokens for event in drawn)


def advise_on(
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
    trial = _Trial(models, _draw_prices(draw_price, len(models)), seeds_from(seed, shuffles))
    shuffled = random.Random(seed).sample(listed, len(listed))
    pilot, others = shuffled[: len(listed) // 2], shuffled[len(listed) // 2 :]

    votes = {model: Arm("vote", model=model, calls=calls) for model in models}
    plain = [*map(_once, models), *votes.values()]
    _, alone = trial.run(plain, pilot)
    by_cost = sorted(models, key=lambda model: alone["cost"][_name(_once(model))])
    best = max(by_cost, key=lambda model: steady(alone["rate"][_name(votes[model])]))
    stopping = list(candidates(by_cost, best, calls))
    tried = pd.concat([alone, trial.run(stopping, pilot)[1]]) if stopping else alone
    arms = {_name(arm): arm for arm in [*plain, *stopping]}
    chosen = arms[_pick(tried, _name(votes[best]), margin, worth)]

    roles = {"chosen": chosen, "vote": votes[best], "once": _once(best)}
    runs, judged = trial.run(list(roles.values()), others)
    setup = {
        "models": [model.name for model in by_cost],
        "pilot tasks": len(pilot),
        "tasks": len(others),
        "calls": calls,
        "margin": margin,
        "worth": worth,
        "seed": seed,
        "unit": "money" if trial.is_in_money else "tokens",
        **{role: _name(arm) for role, arm in roles.items()},
    }
    return CascadeAdvice(chosen, runs, tried.reset_index(), judged.reset_index(), setup)


def _pick(tried: pd.DataFrame, reference: str, margin: float, worth: float | None) -> str:
    """The cheapest that comes within the margin of the reference, or else the most gainful."""
    if worth is not None:
        return str((worth * tried["rate"] - tried["cost"]).map(significant).idxmax())
    is_near = (tried["rate"] - tried["rate"][reference] + margin).map(steady) >= 0
    return str(tried[is_near].sort_values(["cost", "rate"], ascending=[True, False]).index[0])


def _models(given: Sequence[Any], draw_price: object) -> list[Model]:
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


def _draw_prices(given: float | Sequence[float] | None, models: int) -> Sequence[float] | None:
    prices = [given] * models if isinstance(given, int | float) else given
    if prices is not None and (len(prices) != models or not all(price >= 0 for price in prices)):
        raise InputError(f"give one draw price of 0 or more for each of the {models} models")
    return prices


def _tasks(models: Sequence[Model], given: Source | None) -> list[Task]:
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
