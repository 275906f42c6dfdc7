"""What each policy will solve and spend, worked out before any search is run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ratchet.errors import InputError
from ratchet.experiment.arm import split
from ratchet.experiment.result import Result, records
from ratchet.policies import laws
from ratchet.policies.lookup import BUILT_IN, Named, policy_of
from ratchet.policies.policy import Policy
from ratchet.search.budget import Budget
from ratchet.stats.comparison import SMALLEST_EFFECT
from ratchet.stats.frontier import FRONTIER, frontier
from ratchet.stats.intervals import mean_interval, tasks_needed
from ratchet.studies.distribution import Distribution, Distributions
from ratchet.theory import Array, Curve


def predict(d: Distribution, policy: Policy, budget: Budget) -> pd.DataFrame:
    """One task's rate and costs at each budget. `low` and `high` bound the exact rate.

    The estimate takes unexplored mass as wrong answers that never repeat; `high` takes it as right.
    """
    if d.correct is None:
        raise InputError(
            f"task {d.task} has no gold answer; forecast from pilot draws (rt.peakedness)"
        )
    if (law := policy.law) is None:
        raise InputError(f"{policy.name} has no closed form; run it on an rt.TableModel instead")
    curve = _curve(law, _masses(d, d.correct.low, d.unexplored), budget)
    low, high = curve.rate, _curve(law, _masses(d, d.correct.high, 0.0), budget).rate
    calls = np.arange(1, budget.calls + 1)
    if law.by_rank and d.rank:
        low = 1.0 * (calls >= d.rank.high)
        high = 1.0 * (calls >= d.rank.low) * (d.correct.high > 0)
    bounds = {"low": low, "high": np.maximum(high, curve.rate)}
    return pd.DataFrame({"task": d.task, "calls": calls, **curve._asdict(), **bounds})


def _masses(d: Distribution, correct: float, dust: float) -> laws.Masses:
    answers = [(mass, answer in (d.right or ())) for answer, mass in d.answers.items()]
    pieces = sum(len(reply.pieces) * reply.probability for reply in d.replies)
    length = pieces / max(1 - d.unexplored, 1e-9)
    walked = d.positions / length if length else np.nan
    return laws.Masses(correct, dust, d.unanswered, answers, walked)


def _curve(law: laws.Law, masses: laws.Masses, budget: Budget) -> Curve:
    """Where no reply has an answer, every policy fares alike."""
    return law.curve(masses, budget) if masses.answered else laws.independent(masses, budget)


@dataclass(frozen=True, repr=False)
class Forecast(Result):
    """Each policy's solve rate and costs at each budget, with their `frontier`."""

    by_task: pd.DataFrame
    exact: bool
    setup: dict[str, Any]

    @property
    def frame(self) -> pd.DataFrame:
        """Each arm at each budget. From pilot draws, the bounds allow for sampling error too."""
        groups = self.by_task.drop(columns="task").groupby(["arm", "calls"], sort=False)
        frame = groups.mean()
        if not self.exact:
            frame["low"] = groups["low"].agg(lambda x: mean_interval(x.clip(0, 1)).low)
            frame["high"] = groups["high"].agg(lambda x: mean_interval(x.clip(0, 1)).high)
        return pd.DataFrame(frame.reset_index())

    @property
    def final(self) -> pd.DataFrame:
        frame = self.frame
        return frame.query("calls == calls.max()").reset_index(drop=True)

    @property
    def frontier(self) -> pd.DataFrame:
        return frontier(self.final)

    def _rates(self, arm: str) -> Array:
        last = self.by_task[self.by_task["calls"] == self.by_task["calls"].max()]
        return np.asarray(last.loc[last["arm"] == arm, "rate"])

    def gains(self, arm: str = "tree", baseline: str = "iid") -> Array:
        """For each task, at the full budget."""
        return self._rates(arm) - self._rates(baseline)

    def variance(self, arm: str = "tree", baseline: str = "iid", seeds: int = 1) -> float:
        """Of a task's observed gain. It takes the arms' luck as independent, and so errs high."""
        a, b = self._rates(arm), self._rates(baseline)
        return float(np.var(a - b) + np.mean(a * (1 - a) + b * (1 - b)) / seeds)

    def tasks_needed(self, arm: str = "tree", baseline: str = "iid", seeds: int = 1) -> int:
        """For 80% power at the forecast effect, or at 2 points if that is larger."""
        effect = max(abs(float(self.gains(arm, baseline).mean())), SMALLEST_EFFECT)
        return tasks_needed(effect, self.variance(arm, baseline, seeds))

    @property
    def headline(self) -> str:
        final = self.final.set_index("arm")
        rates = ", ".join(f"{arm} {rate:.1%}" for arm, rate in final["rate"].items())
        return f"Forecast solve rates at {final['calls'].max()} verifier calls: {rates}."

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"": self.final, FRONTIER: self.frontier}

    def to_dict(self) -> dict[str, Any]:
        has_both = {"tree", "iid"} <= set(self.by_task["arm"])
        return {
            "forecast": records(self.frame),
            "frontier": records(self.frontier),
            "exact": self.exact,
            "tasks_needed": self.tasks_needed() if has_both else None,
            "setup": self.setup,
        }


def forecast(
    source: Any,
    *,
    calls: int = 6,
    generations: int | None = None,
    arms: str | Sequence[Named] | None = None,
) -> Forecast:
    """From what `rt.distribution` returns, or from the draws of `rt.peakedness` or `rt.replay`.

    `prompt` has no forecast of its own, since it changes the distribution. If asked for, it is
    forecast as if the model obeyed it.
    """
    source = getattr(source, "estimated", source)
    found: Iterable[Distribution] = [source] if isinstance(source, Distribution) else source
    if isinstance(source, Distributions) and len({d.temperature for d in source}) > 1:
        raise InputError("a forecast is for one temperature; pick it with .at(temperature)")
    if arms:
        policies = [policy_of(arm) for arm in (split(arms) if isinstance(arms, str) else arms)]
    else:
        policies = [p for p in BUILT_IN.values() if p.law and not p.law.if_obeyed]
    budget = Budget.of(calls, generations)
    frames = [predict(d, p, budget).assign(arm=p.name) for d in found for p in policies]
    exact = all(d.positions for d in found)
    return Forecast(pd.concat(frames, ignore_index=True), exact, source.setup | {"calls": calls})
