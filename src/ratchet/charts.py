"""Altair charts of any run. A chart's `description` is its caption in a report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ratchet.display import html, page
from ratchet.display.charts import Chart, by_arm, intervals, lines
from ratchet.errors import InputError
from ratchet.experiment import charts
from ratchet.experiment.outcomes import Outcome, Outcomes
from ratchet.stats import comparison

__all__ = ["by_arm", "curve", "differences", "intervals", "key", "lines", "rates"]


def _outcomes(runs: Any) -> Outcomes:
    if isinstance(runs, pd.DataFrame) and len(runs) and set(runs) >= set(Outcome._fields):
        return Outcomes(runs.reset_index(drop=True))
    found = getattr(runs, "outcomes", runs)
    if not isinstance(found, Outcomes):
        raise InputError("this chart takes runs, an A/B, a replay, or some rows of `runs.frame`")
    return found


def rates(runs: Any) -> Chart:
    """Each arm's solve rate, with its interval. `runs` may be an A/B, or rows of `runs.frame`."""
    outcomes = _outcomes(runs)
    return charts.rates(outcomes.summary(), outcomes.arms, charts.all_arms(outcomes))


def curve(runs: Any, cost: str = "verifier_calls") -> Chart:
    """Solve rate against `verifier_calls`, `generations`, `model_tokens` or `total_calls`.

    An arm that never verifies has no place on the axis of calls, nor has one that walks the token
    tree on the axis of generations, so they are left out there.
    """
    return charts.curve(_outcomes(runs), cost)


def differences(runs: Any) -> Chart:
    """The paired differences in `runs.comparisons`, with their intervals."""
    arms = _outcomes(runs).arms
    if not getattr(runs, "comparisons", None):
        raise InputError("a chart of differences takes runs or a study with arms to compare")
    return comparison.differences(runs.comparisons, arms)


def key(meanings: Mapping[str, str]) -> page.Fragment:
    """A legend that says what each arm is, such as `runs.key`, in the colours of `by_arm`."""
    return page.fragment(html.key(meanings), {"key": dict(meanings)})
