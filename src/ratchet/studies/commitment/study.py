"""The ablation built to refute the ratchet's claim.

The claim: extra passes help when each is narrowed by an irreversible decision, and not otherwise.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from statistics import fmean
from typing import Any

import pandas as pd

from ratchet.comparing.exclusion import LOW_COMPLIANCE
from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, drawn, records, records_by_arm
from ratchet.display.tables import fill, listed, sentence, table
from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment import charts
from ratchet.experiment.loop import run
from ratchet.experiment.plan import split
from ratchet.experiment.runs import Runs
from ratchet.experiment.setup import describe
from ratchet.experiment.tables import SOLVED, SPENT, TOKENS
from ratchet.models.function import Generate, as_model
from ratchet.policies.episode import CHANNELS
from ratchet.search.receipt import Receipt
from ratchet.search.telemetry import RED_DUPLICATES, Telemetry, telemetry
from ratchet.stats.comparison import (
    ANSWERS,
    INCONCLUSIVE,
    REFUTED,
    SUPPORTED,
    Comparison,
    adjusted,
    compare,
    comparison_table,
    graded_in_both,
)
from ratchet.studies.commitment.controls import (
    ARMS,
    CLAIMS,
    COMMITMENT,
    MEANINGS,
    ORDER,
    Bisection,
    Hinting,
    control_arms,
    had_early,
    hinted_task,
    real_arm,
    refutation,
    script_of,
)
from ratchet.tasks.task import Task, task_list

PAIRS = [("real", arm) for arm in (*MEANINGS, "vanilla")]
PAIRS += [("random", "vanilla"), ("random", "depth_only"), ("oracle", "depth_only")]
MARGIN = 0.05
HINTS = {
    "shuffle": "with them shuffled",
    "delayed": "with each one pass late",
    "depth_only": "with none",
}


@dataclass(frozen=True, repr=False)
class Commitment(Result):
    """`verdicts` has one on `order` and one on `commitment`. `verdict` is the first."""

    runs: dict[str, Runs]
    """By channel."""
    telemetry: dict[tuple[str, str], Telemetry]
    """By channel and arm, for `real` and `depth_only`."""
    reordered: dict[str, float]
    """The share of episodes in which shuffling moved a constraint to another step."""
    setup: dict[str, Any]
    bisection: Runs | None = None
    """The same hints with no model, where every answer is a whole number."""

    question = "Does each try gain from the hints before it, and does their order matter?"
    null = " ".join(f"On {name}: {claim.null}" for name, claim in CLAIMS.items())

    @cached_property
    def frame(self) -> pd.DataFrame:
        frames = [each.summary().assign(channel=name) for name, each in self.runs.items()]
        return pd.concat(frames, ignore_index=True).set_index("channel").reset_index()

    @cached_property
    def comparisons(self) -> dict[tuple[str, str, str], Comparison]:
        """By channel and pair of arms. A claim's controls, in both channels, are one Holm family.

        A control that serves both claims is adjusted with the first.
        """
        plain = {}
        for (channel, runs), (a, b) in product(self.runs.items(), PAIRS):
            if a in runs.arms and b in runs.arms:
                scores = graded_in_both(runs.side(a), runs.side(b))
                plain[channel, a, b] = compare(*scores, (a, b), self.setup["margin"])
        found = dict(plain)
        for claim in reversed(CLAIMS.values()):
            family = [key for key in plain if key[1] == "real" and key[2] in claim.controls]
            found.update(zip(family, adjusted([plain[key] for key in family]), strict=True))
        return found

    @cached_property
    def early(self) -> dict[str, tuple[int, int]]:
        """By channel: how many constraints the shuffle had before the real arm, and of how many."""
        counts = {}
        for channel, runs in self.runs.items():
            if {"shuffle", "real"} <= {*runs.arms}:
                pairs = zip(self._of(channel, "shuffle"), self._of(channel, "real"), strict=True)
                dealt = [is_early for pair in pairs for is_early in had_early(*pair)]
                counts[channel] = sum(dealt), len(dealt)
        return counts

    @cached_property
    def support(self) -> dict[str, float]:
        """By channel: the share of tasks on which the model drew the right answer untold."""
        shares = {}
        for channel, runs in self.runs.items():
            searches = runs.frame
            drew_it = searches["saw_correct"] & (searches["arm"] != "oracle")
            shares[channel] = float(drew_it.groupby(searches["task"]).any().mean())
        return shares

    def _of(self, channel: str, arm: str) -> list[Receipt]:
        return [receipt for receipt in self.runs[channel].receipts if receipt.arm == arm]

    def judge(self, channel: str, claim: str = ORDER) -> tuple[str, str]:
        """One channel's verdict and reason, on `order` or on `commitment`."""
        controls = CLAIMS[claim].controls
        needed = {"real", *controls, *CLAIMS[claim].also_needs}
        if missing := [arm for arm in ARMS if arm in needed - {*self.runs[channel].arms}]:
            return INCONCLUSIVE, f"missing arms: {', '.join(missing)}"
        tests = [self.comparisons[channel, "real", arm] for arm in controls]
        if claim == ORDER and not self.reordered[channel]:
            untested = "no episode had commitments at two steps, so order was not tested"
            return INCONCLUSIVE, f"{untested}; {self._cause(channel)}"
        if lost := next((test for test in tests if test.verdict == REFUTED), None):
            return REFUTED, self._explained(channel, lost, refutation(lost))
        if doubted := next((test for test in tests if test.verdict != SUPPORTED), None):
            return INCONCLUSIVE, self._explained(channel, doubted, doubted.reason)
        return SUPPORTED, "; ".join(test.reason for test in tests)

    def _explained(self, channel: str, test: Comparison, finding: str) -> str:
        if test.b == "shuffle":
            early, dealt = self.early[channel]
            finding += f"; the shuffle had {early} of {dealt} constraints early, before the real "
            finding += "arm could have known them"
        return f"{finding}; {self._cause(channel)}"

    def _cause(self, channel: str) -> str:
        arms = self.runs[channel].summary().set_index("arm")
        commits = [commit for real in self._of(channel, "real") for _, commit in real.commits]
        oracle = self.comparisons.get((channel, "oracle", "depth_only"))
        if self.support[channel] - arms["rate"]["depth_only"] < self.setup["margin"]:
            untold = "unless told it, the model seldom drew a right answer"
            return f"cause: support ({untold} on tasks that plain passes miss)"
        if oracle and not oracle.above:
            return "cause: channel (even the gold answer's constraints did not clearly help)"
        compliance = arms["compliance"]["real"]
        if channel == "prompt" and compliance < LOW_COMPLIANCE:
            return f"cause: compliance ({compliance:.0%} of draws met the committed set)"
        if not any(commit and commit.source == "feedback" for commit in commits):
            return "cause: extraction (no feedback became a constraint)"
        return f"extraction, {'channel, ' if oracle else ''}compliance and support all held"

    @property
    def verdicts(self) -> dict[str, str]:
        """A claim stands if it does in some channel, and falls only if it does in every one."""
        found = {}
        for claim in CLAIMS:
            by_channel = {self.judge(channel, claim)[0] for channel in self.runs}
            falls = REFUTED if by_channel == {REFUTED} else INCONCLUSIVE
            found[claim] = SUPPORTED if SUPPORTED in by_channel else falls
        return found

    @property
    def verdict(self) -> str:
        return self.verdicts[ORDER]

    @property
    def headline(self) -> str:
        gain, order = (
            f"{ANSWERS[self.verdicts[c]]} ({self.verdicts[c]})" for c in (COMMITMENT, ORDER)
        )
        verdicts = (
            f"{gain}, on both counts"
            if gain == order
            else f"{gain} for the gain, and {order} for the order"
        )
        channel, runs = next(iter(self.runs.items()))
        rates = runs.summary().set_index("arm")["rate"]
        others = [fill("{:.1%} {}", rates[arm], how) for arm, how in HINTS.items() if arm in rates]
        if "real" not in rates or not others:
            return sentence(f"{verdicts}, since some of the arms were not run")
        how = "enforced" if channel == "enforce" else "shown"
        said = fill("with its hints {}, the model solves {:.1%} of tasks", how, rates["real"])
        return sentence(f"{verdicts}: {said}, against {listed(others)}")

    @property
    def notes(self) -> list[str]:
        said = [
            "A pass is one draw and its check. In the enforce channel, a draw that breaks a "
            "commitment is thrown out. In the prompt channel, hints are only shown to the model."
        ]
        if self.bisection:
            rate = self.bisection.summary()["rate"][0]
            said.append(fill("Bisection on the same hints, with no model, solves {:.1%}.", rate))
        return [*said, f"Null hypothesis: {self.null}"]

    @property
    def key(self) -> dict[str, str]:
        return {arm: ARMS[arm] for arm in self.frame["arm"]}

    @property
    def claims(self) -> pd.DataFrame:
        """A row for each `claim` and `channel`, with its `verdict` and the `reason`."""
        rows = [(claim, c, *self.judge(c, claim)) for claim, c in product(CLAIMS, self.runs)]
        return pd.DataFrame(rows, columns=["claim", "channel", "verdict", "reason"])

    @property
    def tables(self) -> Tables:
        costs = {
            "channel": "{channel}",
            **SOLVED,
            **SPENT,
            **TOKENS,
            "compliance": "{compliance:.0%}",
        }
        labels = [f"{channel}: " for channel, _, _ in self.comparisons]
        repeats = pd.DataFrame(
            {"channel": c, "arm": arm, **vars(found)} for (c, arm), found in self.telemetry.items()
        )
        health = {
            "arm": "{channel}: {arm}",
            "duplicate passes": "{duplicate_passes}",
            "as a rate": "{duplicate_rate:.1%}",
            f"searches with {RED_DUPLICATES} or more": "{red}",
            "gold exclusions": "{gold_exclusions}",
            "exhausted budgets": "{exhausted_budgets}",
        }
        return {
            "claims": table(self.claims, "Each claim, in each channel", prose=["reason"]),
            "costs": table(self.frame, "What each arm solved, and what it cost", costs),
            "comparisons": comparison_table(
                list(self.comparisons.values()),
                "Paired comparisons",
                labels,
                "each claim's controls",
            ),
            "telemetry": table(repeats, "Repeats and faults", health, detail=True),
        }

    @property
    def charts(self) -> Charts:
        names = self.frame["channel"] + ": " + self.frame["arm"]
        return drawn({"rates": charts.rates(self.frame, names, self.frame["arm"])})

    @property
    def searches(self) -> list[Searches]:
        first = ["real", "shuffle", "depth_only"]
        return [
            runs.searches[0]._replace(
                first=[arm for arm in first if arm in runs.arms], note=f"In the {channel} channel:"
            )
            for channel, runs in self.runs.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        channels = {}
        for channel, runs in self.runs.items():
            early, dealt = self.early.get(channel, (None, None))
            channels[channel] = {
                "arms": records_by_arm(runs.summary()),
                "support": self.support[channel],
                "shuffled_constraints": dealt,
                "early_constraints": early,
            }
        return {
            "verdict": self.verdict,
            "verdicts": self.verdicts,
            "claims": records(self.claims),
            "null": self.null,
            "arms": next(iter(channels.values()))["arms"],
            "channels": channels,
            "comparisons": [
                {"channel": key[0], **c.figures} for key, c in self.comparisons.items()
            ],
            "bisection": self.bisection and records(self.bisection.summary())[0],
            "telemetry": {"/".join(key): vars(found) for key, found in self.telemetry.items()},
            "setup": self.setup,
        }


def commitment(
    model: Model | Generate,
    tasks: Iterable[Task],
    *,
    draws: int = 8,
    arms: str | Sequence[str] = tuple(ARMS),
    channels: str | Sequence[str] = CHANNELS,
    seeds: int = 1,
    seed: int = 0,
    margin: float = MARGIN,
    executor: Executor | None = None,
) -> Commitment:
    """`draws` passes a task, each with one verifier call, under the real arm and its controls.

    Where a refutation comes with no feedback and the gold answer is a number, the verifier adds
    "too high" or "too low", so that there is something to commit besides the refutation.
    """
    require_positive(draws=draws, seeds=seeds)
    model, listed = as_model(model), task_list(tasks, checkable=True)
    names, ways = [name.replace("-", "_") for name in split(arms)], split(channels)
    if unknown := {*names} - {*ARMS} | {*ways} - {*CHANNELS}:
        raise InputError(
            f"unknown arm or channel {min(unknown)!r}; choose from {', '.join([*ARMS, *CHANNELS])}"
        )
    possible = {
        "oracle": all(task.answer is not None for task in listed),
        "swapped": len(listed) > 1,
    }
    names = [arm for arm in ARMS if arm in names and possible.get(arm, True)]
    if not names:
        raise InputError("no arm can run: oracle needs gold answers, and swapped needs two tasks")
    hinted = [hinted_task(task) for task in listed]
    search = partial(run, model, hinted, calls=draws, seeds=seeds, seed=seed, executor=executor)

    real = {channel: search({"real": real_arm(channel, draws)}) for channel in ways}
    receipts = {channel: runs.receipts for channel, runs in real.items()}
    runs = {}
    for channel in ways:
        offered = control_arms(channel, hinted, receipts, draws)
        parts = [real[channel]] if "real" in names else []
        if controls := {name: arm for name, arm in offered.items() if name in names}:
            parts.append(search(controls))
        runs[channel] = Runs.joined(parts)
    setup = {name: value for name, value in real[ways[0]].setup.items() if name != "arms"}
    setup |= describe(model, listed, margin=margin, feedback=Hinting.kind)
    bisection = None
    if "real" in names and (halving := Bisection.over(listed)):
        setup["bisection"] = f"from {halving.lowest} to {halving.highest}, the range of the answers"
        bisection = search({"bisection": halving})
    health = {
        (channel, arm): telemetry((r for r in runs[channel].receipts if r.arm == arm), listed)
        for channel, arm in product(ways, ("real", "depth_only"))
        if arm in names
    }
    reordered = {c: fmean(len(script_of(r)) > 1 for r in receipts[c]) for c in ways}
    return Commitment(runs, health, reordered, setup, bisection)
