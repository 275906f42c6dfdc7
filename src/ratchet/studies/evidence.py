"""Where exclusion pays and where it does not, over the grid of `evidence_plan`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ratchet.answers.plain import code
from ratchet.errors import RunError
from ratchet.jobs import Job, ready, run
from ratchet.models.draws import digest
from ratchet.models.loading import load
from ratchet.models.model import Folder, Model
from ratchet.search.policy import Policy
from ratchet.stats.comparison import Comparison, adjusted, compare
from ratchet.stats.estimators import herfindahl
from ratchet.stats.intervals import Estimate, mean_interval, tasks_to_plan
from ratchet.studies import evidence_plan as plan
from ratchet.studies.ab import AB, ab
from ratchet.studies.forecast import forecast
from ratchet.studies.frontier import break_even
from ratchet.studies.noise import noise
from ratchet.studies.peakedness import Peakedness, peakedness
from ratchet.studies.pilot import BANDS
from ratchet.studies.result import Result, records
from ratchet.tasks import load as load_tasks
from ratchet.tasks.task import Task
from ratchet.verifiers.unit_tests import UnitTests
from ratchet.verifiers.verdict import Verdict

ARMS = ("iid", "iid-cached", "rejection", "tree")


class Cell(NamedTuple):
    model: str
    family: str
    source: str
    study: AB
    forecast: Estimate
    """The gain that the pilot's draws predict, with its interval over the pilot's tasks."""
    wanted: int

    def gain(self, within: tuple[str, float] | None = None) -> Comparison:
        tree, iid = (self.study.outcomes.scores(arm, within) for arm in ("tree", "iid"))
        return compare(tree, iid, ("tree", "iid"))

    @property
    def token_budget(self) -> float:
        """What best-of-N spends when it uses all its calls, or at most, if it never does."""
        rows = self.study.outcomes.rows.query("arm == 'iid'")
        return float(
            rows.loc[
                rows["verifier_calls"] == rows["verifier_calls"].max(), "model_tokens"
            ].median()
        )

    @property
    def among_wrong(self) -> float:
        """From the i.i.d. arm's refuted draws, on the tasks that have at least two."""
        refuted = (
            Counter(
                e.answer
                for arm, r in runs
                if arm == "iid"
                for e in r.events
                if e.outcome == "refuted"
            )
            for runs in self.study.receipts.values()
        )
        indices = [
            index for counts in refuted if (index := herfindahl(counts.values())) is not None
        ]
        return float(np.mean(indices)) if indices else math.nan


@dataclass(frozen=True, repr=False)
class Evidence(Result):
    cells: list[Cell]
    noise: pd.DataFrame | None
    setup: dict[str, Any]

    null = "In each cell, at equal verifier calls, tree solves no more tasks than iid."

    @cached_property
    def frame(self) -> pd.DataFrame:
        rows = []
        for cell, gain in zip(
            self.cells, adjusted([cell.gain() for cell in self.cells]), strict=True
        ):
            row: dict[str, Any] = {
                "model": cell.model,
                "family": cell.family,
                "source": cell.source,
            }
            row |= {"tasks": gain.tasks, "wanted": cell.wanted, "seeds": cell.study.setup["seeds"]}
            row |= {
                "iid": gain.mean_b,
                "tree": gain.mean_a,
                "verdict": gain.verdict,
                "reason": gain.reason,
            }
            for name, found in (
                ("gain", gain),
                ("at_generations", cell.gain(("generations", plan.CALLS))),
                ("at_tokens", cell.gain(("model_tokens", cell.token_budget))),
            ):
                row |= {name: found.delta, f"{name}_low": found.low, f"{name}_high": found.high}
            row |= dict(
                zip(("forecast", "forecast_low", "forecast_high"), cell.forecast, strict=True)
            )
            row |= {
                "price_rejection": break_even(cell.study.frame, "rejection", "iid"),
                "price_tree": break_even(cell.study.frame, "tree", "iid"),
                "price_cached": break_even(cell.study.frame, "tree", "iid-cached"),
            }
            faults = {
                name: cell.study.arms["tree"][name]
                for name in ("gold_exclusions", "false_accepts", "truncated")
            }
            causes = {
                "among_wrong": cell.among_wrong,
                "repeats": cell.study.repeats,
                "support": cell.study.outcomes.support,
            }
            rows.append(row | faults | causes)
        return pd.DataFrame(rows)

    @property
    def headline(self) -> str:
        verdicts, gain = self.frame["verdict"].value_counts(), 100 * self.frame["gain"]
        counts = ", ".join(
            f"{verdicts.get(v, 0)} {v}" for v in ("SUPPORTED", "REFUTED", "INCONCLUSIVE")
        )
        return (
            f"Of {len(self.cells)} cells: {counts}. At equal verifier calls the gain of "
            "exclusion runs from "
            f"{gain.min():+z.1f} to {gain.max():+z.1f} points, "
            f"with a median of {gain.median():+z.1f}."
        )

    def to_dict(self) -> dict[str, Any]:
        noisy = None if self.noise is None else records(self.noise)
        return {
            "cells": records(self.frame.replace(np.inf, np.nan)),
            "noise": noisy,
            "setup": self.setup,
        }


def evidence(
    store: Folder,
    *,
    models: Sequence[str] = tuple(plan.MODELS),
    families: Sequence[str] = tuple(plan.FAMILIES),
    seed: int = plan.SEED,
    run_code: bool = False,
) -> Evidence:
    """Run the plan.

    Verdicts on code are stored too, so `run_code` is needed only for new replies.
    """
    cells, noisy, described = [], None, []
    for size in models:
        model = load(plan.MODELS.get(size, size), store=store)
        described.append(model.describe())
        for name in families:
            cells.append(_cell(model, size, name, seed, run_code))
            if (size, name) == plan.NOISE_CELL:
                tasks = load_tasks(cells[-1].source, plan.NOISE_TASKS)
                policy = Policy("rejection", plan.CALLS, plan.FAMILIES[name].generations)
                noisy = noise(
                    model, tasks, policy, range(seed, seed + plan.NOISE_SEEDS), plan.NOISE_RATES
                )
    return Evidence(cells, noisy, {"models": described, "calls": plan.CALLS, "seed": seed})


def _cell(model: Model, size: str, name: str, seed: int, run_code: bool) -> Cell:
    family = plan.FAMILIES[name]

    def tasks(source: str, count: int, pilot: bool = False) -> list[Task]:
        return [
            _remembering(model, t, run_code)
            for t in load_tasks(source, count, run_code=True, pilot=pilot)
        ]

    sources = (
        [f"multiplication:{band}" for band in BANDS]
        if name == "multiplication"
        else [family.source]
    )
    pilots = {
        s: peakedness(
            model, tasks(s, family.pilot_tasks, True), draws=family.pilot_draws, seed=seed
        )
        for s in sources
    }
    source = min(pilots, key=lambda s: abs((pilots[s].pass_at(plan.CALLS) or 0) - 0.5))
    expected, wanted = _size(pilots[source], family.seeds)
    count = min(wanted, family.most_tasks.get(size, min(family.most_tasks.values())))
    options: dict[str, Any] = {
        "calls": plan.CALLS,
        "generations": family.generations,
        "seeds": family.seeds,
    }
    return Cell(
        size,
        name,
        source,
        ab(model, tasks(source, count), arms=ARMS, seed=seed, **options),
        expected,
        wanted,
    )


def _size(pilot: Peakedness, seeds: int) -> tuple[Estimate, int]:
    """A pilot that saw only sure wins and losses says nothing of the variance, hence the floor."""
    foreseen = forecast(pilot, calls=plan.CALLS, arms=["iid", "tree"])
    gain = mean_interval(foreseen.gains(), -1, 1)
    variance = max(foreseen.variance(seeds=seeds), plan.TARGET_EFFECT / seeds)
    return gain, tasks_to_plan(plan.TARGET_EFFECT, variance, plan.CELLS)


def _remembering(model: Model, task: Task, run_code: bool) -> Task:
    def remembered(tests: UnitTests) -> Any:
        def verify(reply: str) -> Verdict:
            def check() -> Job[dict[str, Any]]:
                if not run_code:
                    raise RunError(
                        "checking new replies runs model-written code; allow it with RUN_CODE=1 "
                        "or run_code=True"
                    )
                return ready({"outcome": tests(reply).outcome})

            query = model.query(task)
            slot = (query.id, None, 0, digest("verdict", tests.tests, code(reply)))
            return Verdict(run(model.store.fetch(query, slot, check, model.render))["outcome"])

        verify.__dict__["kind"] = tests.kind
        return verify

    if isinstance(task.verify, UnitTests) and isinstance(task.grade, UnitTests):
        return replace(task, verify=remembered(task.verify), grade=remembered(task.grade))
    return task
