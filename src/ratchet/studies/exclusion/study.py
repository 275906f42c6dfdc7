"""The verdict on exclusion against best-of-N, for live searches and for replayed logs alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ratchet.answers.key import WITHHELD
from ratchet.errors import InputError
from ratchet.experiment.fairness import unless_guessable
from ratchet.experiment.outcomes import Outcomes, brief
from ratchet.experiment.plan import Plan
from ratchet.experiment.result import Result, records, records_by_arm
from ratchet.experiment.runs import Runs
from ratchet.policies import (
    best_first,
    commonest,
    iid,
    iid_cached,
    likeliest,
    prompt,
    refine,
    rejection,
    reward_first,
    stepwise,
    tree,
)
from ratchet.policies.lookup import BUILT_IN, policy_of
from ratchet.search.loop import PolicyFunction
from ratchet.search.stops import NO_ANSWERS, ONE_REPLY, ONLY_REFUTED, OUT_OF_GENERATIONS
from ratchet.stats.comparison import (
    INCONCLUSIVE,
    SUPPORTED,
    Comparison,
    adjusted,
    at_equal_calls,
    compare,
    graded_in_both,
)
from ratchet.stats.frontier import FRONTIER, frontier
from ratchet.stats.intervals import steady

BASELINES = (iid, iid_cached)
EXCLUDING = (tree, rejection, likeliest, prompt)
TREATMENTS = (*EXCLUDING, best_first, commonest, reward_first, stepwise, refine)
LOW_COMPLIANCE, LOW_HEADROOM = 0.9, 0.05
NO_ANSWER = ["truncated", "unanswered", "errors", *WITHHELD]


class Roles(NamedTuple):
    """Which arms are set against which. It follows from the arms alone, before any draw."""

    treatment: str | None
    baseline: str | None
    others: list[tuple[str, str]]
    """The comparisons that Holm's method binds."""


def roles(plans: Mapping[str, Plan], treatment: str | None = None) -> Roles:
    """Unless one is named, a user's own policy carries the verdict, or else the first treatment."""

    def running(*functions: PolicyFunction) -> list[str]:
        """In the order of the functions, but plain arms before those with their own settings."""
        arms = [arm for f in functions for arm in plans if plans[arm].policy.function is f]
        return sorted(arms, key=lambda arm: not plans[arm].plain)

    if treatment is not None and treatment not in plans:
        raise InputError(f"the treatment {treatment!r} is not among the arms: {', '.join(plans)}")
    own = [arm for arm in plans if plans[arm].policy not in BUILT_IN.values()]
    treatment = treatment or _first([*own, *running(*TREATMENTS)])
    baseline = _first([arm for arm in running(*BASELINES) if arm != treatment])
    if baseline is None:
        return Roles(treatment, None, [])
    alike = [arm for arm in running(iid_cached) if plans[arm].plain]  # it solves what iid solves
    others = [(arm, baseline) for arm in plans if arm not in (baseline, treatment, *alike)]
    if treatment:
        others += [(treatment, arm) for arm in running(iid) if arm not in (baseline, treatment)]
        others += [(arm, treatment) for arm in running(likeliest, best_first) if arm != treatment]
    return Roles(treatment, baseline, others)


def _first(arms: list[str]) -> str | None:
    return arms[0] if arms else None


@dataclass(frozen=True, repr=False)
class ExclusionStudy(Result):
    outcomes: Outcomes
    setup: dict[str, Any]
    smallest: float
    plans: Mapping[str, Plan]
    roles: Roles

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each arm: its solve rate, its costs and its faults."""
        return self.outcomes.summary()

    @cached_property
    def arms(self) -> dict[str, dict[str, Any]]:
        return records_by_arm(self.frame)

    def compare(self, a: str, b: str) -> Comparison:
        """Any two arms, with no adjustment for other comparisons."""
        scores = graded_in_both(self.outcomes.scores(a), self.outcomes.scores(b))
        found = compare(*scores, (a, b), self.smallest)
        if isinstance(self.outcomes, Runs):
            found = unless_guessable(found, (self.outcomes.setup, a), (self.outcomes.setup, b))
        return at_equal_calls(found, self.plans[a].budget.calls, self.plans[b].budget.calls)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The primary one is first, and stands alone; Holm's method binds the rest."""
        treatment, baseline, others = self.roles
        if baseline is None or not self.outcomes.arms:
            return []
        rest = [self.compare(a, b) for a, b in others]
        if treatment is None:
            return adjusted(rest)
        primary = self.compare(treatment, baseline)
        return [primary, *adjusted([primary, *rest])[1:]]

    @property
    def primary(self) -> Comparison | None:
        return self.comparisons[0] if self.comparisons and self.roles.treatment else None

    @property
    def verdict(self) -> str:
        return self.primary.verdict if self.primary else INCONCLUSIVE

    @property
    def null(self) -> str:
        treatment = self.roles.treatment
        own = treatment and self.plans[treatment].policy.function not in EXCLUDING
        what = treatment if own else "excluding refuted answers"
        return f"At equal verifier calls, {what} solves no more tasks than best-of-N."

    @property
    def premises(self) -> pd.DataFrame:
        """What exclusion needs in order to help, as measured on the arm with the verdict."""
        rows = list(self._premises()) if self.outcomes.arms else []
        return pd.DataFrame(rows, columns=["premise", "measured", "holds"])

    def _premises(self) -> Iterator[tuple[str, str, bool | None]]:
        treatment, baseline, _ = self.roles
        arm = self.arms[treatment or self.outcomes.arms[0]]
        searches = self.outcomes.frame[self.outcomes.frame["arm"] == treatment]
        endings = OUT_OF_GENERATIONS, NO_ANSWERS, ONE_REPLY, ONLY_REFUTED
        ran_out = searches["stop_reason"].isin(endings)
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
        baseline = self.roles.baseline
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
        if (first := self.primary) is None:
            return f"{self.verdict}: {self.reason}."
        return (
            f"{self.verdict}. In {self.setup['calls']} verifier calls, {first.a} solves "
            f"{first.mean_a:.1%} of tasks and {first.b} {first.mean_b:.1%}: {self.reason}."
        )

    @property
    def priced(self) -> pd.DataFrame:
        """Costs as the frontier counts them."""
        return self.frame

    @property
    def frontier(self) -> pd.DataFrame:
        return frontier(self.priced)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        if not self.arms:
            return {}
        pairs = pd.DataFrame(
            c.to_dict() | {"gained": len(c.gained), "lost": len(c.lost)} for c in self.comparisons
        )
        return {
            "": brief(pd.DataFrame({"arm": name, **arm} for name, arm in self.arms.items())),
            "Paired differences": pairs.filter(
                ["a", "b", "delta", "low", "high", "p_adjusted", "gained", "lost", "verdict"]
            ),
            FRONTIER: self.frontier,
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "null": self.null,
            "arms": self.arms,
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
            "premises": records(self.premises),
            "frontier": records(self.frontier),
            "setup": self.setup,
        }
