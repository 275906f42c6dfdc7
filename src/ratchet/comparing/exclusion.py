"""The verdict on exclusion against best-of-N, for live searches and for replayed logs alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ratchet.answers import WITHHELD
from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, records, records_by_arm
from ratchet.display.tables import fill, table
from ratchet.errors import InputError
from ratchet.experiment.compared import Compared, design, spent
from ratchet.experiment.tables import cost_tables
from ratchet.plan import Plan
from ratchet.policies import (
    best_first,
    commonest,
    iid,
    iid_cached,
    prompt,
    refine,
    rejection,
    reward_first,
    stepwise,
    tree,
)
from ratchet.policies.choosing import BUILT_IN, policy_of
from ratchet.rounding import steady
from ratchet.search.search import PolicyFunction
from ratchet.search.stops import OUT_OF_DRAWS
from ratchet.stats.choosing import frontier, frontier_table
from ratchet.stats.comparison import INCONCLUSIVE, SUPPORTED, Comparison, answer

BASELINES = (iid, iid_cached)
EXCLUDING = (tree, rejection, prompt)
TREATMENTS = (*EXCLUDING, best_first, commonest, reward_first, stepwise, refine)
RANKING = (best_first, commonest)
LOW_COMPLIANCE, LOW_HEADROOM = 0.9, 0.05
NO_ANSWER = ["truncated", "unanswered", "errors", *WITHHELD]


def roles(plans: Mapping[str, Plan], treatment: str | None, smallest: float) -> dict[str, Any]:
    """Which arms are set against which. It follows from the arms alone, before any draw.

    Unless one is named, a user's own policy carries the verdict, or else the first treatment.
    Under a total of calls, one that ranks by chance goes first.
    """

    def running(*functions: PolicyFunction) -> list[str]:
        """In the order of the functions, but plain arms before those with their own settings."""
        arms = [arm for f in functions for arm in plans if plans[arm].policy.function is f]
        return sorted(arms, key=lambda arm: not plans[arm].plain)

    if treatment is not None and treatment not in plans:
        raise InputError(f"the treatment {treatment!r} is not among the arms: {', '.join(plans)}")
    own = [arm for arm in plans if plans[arm].policy not in BUILT_IN.values()]
    by_chance = [arm for arm in running(*RANKING) if plans[arm].shares_by_chance]
    treatment = treatment or next(iter(own + by_chance + running(*TREATMENTS)), None)
    baseline = next((arm for arm in running(*BASELINES) if arm != treatment), None)
    if baseline is None:
        return design(treatment, None, [], smallest)
    alike = [arm for arm in running(iid_cached) if plans[arm].plain]  # it solves what iid solves
    others = [(arm, baseline) for arm in plans if arm not in (baseline, treatment, *alike)]
    if treatment:
        others += [(treatment, arm) for arm in running(iid) if arm not in (baseline, treatment)]
        rivals = running(*RANKING) if by_chance else running(best_first)
        pairs = [(treatment, arm) if by_chance else (arm, treatment) for arm in rivals]
        others += [(a, b) for a, b in pairs if a != b]
    return design(treatment, baseline, others, smallest)


@dataclass(frozen=True, repr=False)
class ExclusionStudy(Result):
    outcomes: Compared
    setup: dict[str, Any]
    plans: Mapping[str, Plan]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each arm: its solve rate, its costs and its faults."""
        return self.outcomes.summary()

    @cached_property
    def arms(self) -> dict[str, dict[str, Any]]:
        return records_by_arm(self.frame)

    def compare(self, a: str, b: str) -> Comparison:
        """Any two arms, with no adjustment for other comparisons."""
        return self.outcomes.compare(a, b)

    @property
    def comparisons(self) -> list[Comparison]:
        """The primary one is first, and stands alone; Holm's method binds the rest."""
        return self.outcomes.comparisons

    @property
    def primary(self) -> Comparison | None:
        """The treatment against the baseline."""
        return self.outcomes.primary

    @property
    def verdict(self) -> str:
        return self.outcomes.verdict or INCONCLUSIVE

    @property
    def _claimant(self) -> str:
        treatment = self.outcomes.treatment
        if treatment and self.plans[treatment].policy.function not in EXCLUDING:
            return treatment
        return "excluding refuted answers"

    @property
    def question(self) -> str:
        return (
            f"Does {self._claimant} solve more tasks than best-of-N, for the same verifier calls?"
        )

    @property
    def null(self) -> str:
        return f"At equal verifier calls, {self._claimant} solves no more tasks than best-of-N."

    @property
    def premises(self) -> pd.DataFrame:
        """What exclusion needs in order to help, as measured on the arm with the verdict."""
        rows = list(self._premises()) if self.outcomes.arms else []
        return pd.DataFrame(rows, columns=["premise", "measured", "holds"])

    def _premises(self) -> Iterator[tuple[str, str, bool | None]]:
        treatment, baseline = self.outcomes.treatment, self.outcomes.baseline
        arm = self.arms[treatment or self.outcomes.arms[0]]
        searches = self.outcomes.frame[self.outcomes.frame["arm"] == treatment]
        ran_out = searches["stop_reason"].isin(OUT_OF_DRAWS)
        tolerated = 1 - LOW_COMPLIANCE
        empty = ran_out & (searches[NO_ANSWER].sum(axis=1) > searches["excluded"])
        starved = ran_out & ~empty

        if arm["policy_errors"]:
            said = f"it raised in {arm['policy_errors']} of {len(searches)} searches"
            yield "policy", said, False

        if empty.any():
            counts = ", ".join(f"{name}: {arm[name]}" for name in NO_ANSWER if arm[name])
            said = f"{empty.sum()} of {len(empty)} searches ran out on replies with no answer"
            cure = "; raise the token limit" if arm["truncated"] else ""
            yield "answers", f"{said}; {counts}{cure}", bool(empty.mean() <= tolerated)

        if self.setup.get("graded", True):
            lost, fooled = arm["gold_exclusions"], arm["false_accepts"]
            said = f"right answers excluded: {lost}; wrong ones accepted: {fooled}"
            yield "soundness", said, not lost and not fooled
        else:
            said = "not measured: the tasks have no gold answer or grader besides the verifier"
            yield "soundness", said, None

        # An excluded draw does no harm if it is rejected, as long as the generations last.
        enforced = searches["rejected"].sum() >= searches["excluded"].sum()
        obeyed = enforced or arm["compliance"] >= LOW_COMPLIANCE
        said = (
            f"{arm['compliance']:.1%} of draws fell outside the excluded set; "
            f"{starved.sum()} of {len(starved)} searches ran out of generations on redraws"
        )
        yield "compliance", said, bool(obeyed and starved.sum() <= tolerated * len(starved))

        support, rate = self.outcomes.support, (self.arms[baseline] if baseline else arm)["rate"]
        said = (
            f"some arm drew a right answer on {support:.1%} of tasks (the oracle ceiling); "
            f"the baseline solves {rate:.1%}"
        )
        yield "support", said, steady(support - rate) >= LOW_HEADROOM

        if (repeats := self.repeats) is not None:
            said = f"{repeats:.1%} of {baseline}'s verifier calls went to an answer already checked"
            yield "repetition", said, steady(repeats) >= LOW_HEADROOM

    @property
    def repeats(self) -> float | None:
        """The share of i.i.d.'s verifier calls that went to an answer already checked."""
        baseline = self.outcomes.baseline
        if baseline not in self.arms or self.plans[baseline].policy.function is not iid:
            return None
        calls, distinct = (self.arms[baseline][name] for name in ("verifier_calls", "distinct"))
        return float(1 - distinct / calls) if calls else 0.0

    @property
    def reason(self) -> str:
        if self.primary is None:
            baselines = ", ".join(policy_of(f).name for f in BASELINES)
            treatments = ", ".join(policy_of(f).name for f in TREATMENTS)
            return f"missing arm: a verdict needs one of {baselines} and one of {treatments}"
        if self.verdict == SUPPORTED:
            return self.primary.reason
        broken = [f"{name} ({said})" for name, said, holds in self._premises() if holds is False]
        cause = f"premises that failed: {'; '.join(broken)}" if broken else "no premise failed"
        return f"{self.primary.reason}; {cause}"

    @property
    def headline(self) -> str:
        if self.primary is None:
            return f"No verdict ({self.verdict}): {self.reason}."
        said = f"{answer(self.verdict, self.primary.doubt)}: {self.outcomes.finding(self.primary)}"
        ahead = [c.a for c in self.comparisons if c.b == self.primary.a and c.above and not c.void]
        if not ahead:
            return said
        cheapest = min(ahead, key=lambda arm: steady(self.arms[arm]["model_tokens"]))
        arm = self.arms[cheapest]
        return said + fill(
            " “{}” clearly solves more: {:.1%}, for {}.", cheapest, arm["rate"], spent(arm)
        )

    @property
    def notes(self) -> list[str]:
        why = [f"Why: {self.reason}."] if self.primary and self.verdict != SUPPORTED else []
        return [*why, f"Null hypothesis: {self.null}", *self.outcomes.notes]

    @property
    def key(self) -> dict[str, str]:
        return self.outcomes.key if self.arms else {}

    @property
    def searches(self) -> list[Searches]:
        return self.outcomes.searches

    @property
    def _priced(self) -> pd.DataFrame:
        """An arm that walks the tree draws little, so its tokens are counted in average replies."""
        if self.frame.empty or not self.outcomes.frame["explored"].any():
            return self.frame
        paid = [self.outcomes.draws_paid(arm).mean() for arm in self.frame["arm"]]
        return self.frame.assign(generations=paid)

    @property
    def frontier(self) -> pd.DataFrame:
        """The best `arm` for the money, while a call costs from `r_from` to `r_to` draws."""
        return frontier(self._priced)

    @property
    def tables(self) -> Tables:
        note = (
            "Soundness is a verifier that never errs, and support a right answer that can be "
            f"drawn at all. Kind of verifier: {self.setup['verifier']}."
        )
        columns = {"premise": "{premise}", "holds": "{holds}", "measured": "{measured}"}
        premises = self.premises if self.primary else pd.DataFrame()
        return {
            **self.outcomes.tables,
            **cost_tables(self.frame),
            "frontier": frontier_table(self.frontier),
            "premises": table(
                premises,
                "What exclusion needs, as measured",
                columns,
                note=note,
                detail=True,
                prose=["measured"],
            ),
        }

    @property
    def charts(self) -> Charts:
        return {name: chart for name, chart in self.outcomes.charts.items() if name != "rates"}

    def to_dict(self) -> dict[str, Any]:
        return self.outcomes.to_dict() | {
            "verdict": self.verdict,
            "reason": self.reason,
            "null": self.null,
            "arms": self.arms,
            "premises": records(self.premises),
            "frontier": records(self.frontier),
            "warning": self.warning,
        }
