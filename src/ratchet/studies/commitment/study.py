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

from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment.arm import split
from ratchet.experiment.loop import run
from ratchet.experiment.outcomes import Outcomes, brief
from ratchet.experiment.result import Result, describe, records, records_by_arm
from ratchet.experiment.runs import ByTask, Runs, by_task
from ratchet.models.function import Generate, as_model
from ratchet.policies.episode import CHANNELS
from ratchet.search.receipt import Receipt
from ratchet.search.telemetry import Telemetry, telemetry
from ratchet.stats.comparison import (
    INCONCLUSIVE,
    REFUTED,
    SUPPORTED,
    Comparison,
    adjusted,
    compare,
    graded_in_both,
)
from ratchet.studies.commitment.bisection import Bisection
from ratchet.studies.commitment.claims import CLAIMS, MEANINGS, ORDER, refutation
from ratchet.studies.commitment.controls import (
    Hinting,
    control_arms,
    had_early,
    hinted_task,
    real_arm,
    script_of,
)
from ratchet.studies.exclusion.study import LOW_COMPLIANCE
from ratchet.tasks.misreading import MISREAD
from ratchet.tasks.task import Task, task_list

ARMS = (
    "real",
    "vanilla",
    "depth_only",
    "shuffle",
    "random",
    "oracle",
    "swapped",
    "delayed",
    "exclusion_only",
)
PAIRS = [("real", arm) for arm in (*MEANINGS, "vanilla")]
PAIRS += [("random", "vanilla"), ("random", "depth_only"), ("oracle", "depth_only")]
MARGIN = 0.05


@dataclass(frozen=True, repr=False)
class Commitment(Result):
    """`verdicts` has one on `order` and one on `commitment`. `verdict` is the first."""

    outcomes: dict[str, Outcomes]
    """By channel."""
    receipts: ByTask
    """By task, under arms named `channel/arm`."""
    telemetry: dict[str, Telemetry]
    reordered: dict[str, float]
    """The share of episodes in which shuffling moved a constraint to another step."""
    setup: dict[str, Any]
    bisection: Outcomes | None = None
    """The same hints with no model, where every answer is a whole number."""
    _runs: Sequence[Runs] = ()

    null = " ".join(f"On {name}: {claim.null}" for name, claim in CLAIMS.items())

    @cached_property
    def frame(self) -> pd.DataFrame:
        frames = [each.summary().assign(channel=name) for name, each in self.outcomes.items()]
        return pd.concat(frames, ignore_index=True).set_index("channel").reset_index()

    @cached_property
    def comparisons(self) -> dict[tuple[str, str, str], Comparison]:
        """By channel and pair of arms. A claim's controls, in both channels, are one Holm family.

        A control that serves both claims is adjusted with the first.
        """
        plain = {}
        for (channel, outcomes), (a, b) in product(self.outcomes.items(), PAIRS):
            if a in outcomes.arms and b in outcomes.arms:
                scores = graded_in_both(outcomes.scores(a), outcomes.scores(b))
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
        for channel, outcomes in self.outcomes.items():
            if {"shuffle", "real"} <= {*outcomes.arms}:
                pairs = zip(*(self._of(channel, arm) for arm in ("shuffle", "real")), strict=True)
                dealt = [is_early for pair in pairs for is_early in had_early(*pair)]
                counts[channel] = sum(dealt), len(dealt)
        return counts

    @cached_property
    def support(self) -> dict[str, float]:
        """By channel: the share of tasks on which the model drew the right answer untold."""
        shares = {}
        for channel, outcomes in self.outcomes.items():
            searches = outcomes.frame
            drew_it = searches["saw_correct"] & (searches["arm"] != "oracle")
            shares[channel] = float(drew_it.groupby(searches["task"]).any().mean())
        return shares

    def _of(self, channel: str, arm: str) -> list[Receipt]:
        name = f"{channel}/{arm}"
        return [r for runs in self.receipts.values() for of, r in runs if of == name]

    def judge(self, channel: str, claim: str = ORDER) -> tuple[str, str]:
        """One channel's verdict and reason, on `order` or on `commitment`."""
        controls = CLAIMS[claim].controls
        needed = {"real", *controls, *CLAIMS[claim].also_needs}
        if missing := [arm for arm in ARMS if arm in needed - {*self.outcomes[channel].arms}]:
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
        arms = self.outcomes[channel].summary().set_index("arm")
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
            by_channel = {self.judge(channel, claim)[0] for channel in self.outcomes}
            falls = REFUTED if by_channel == {REFUTED} else INCONCLUSIVE
            found[claim] = SUPPORTED if SUPPORTED in by_channel else falls
        return found

    @property
    def reasons(self) -> dict[str, str]:
        said = "In the {} channel, {}: {}"
        return {
            claim: ". ".join(said.format(c, *self.judge(c, claim)) for c in self.outcomes)
            for claim in CLAIMS
        }

    @property
    def verdict(self) -> str:
        return self.verdicts[ORDER]

    @property
    def reason(self) -> str:
        return self.reasons[ORDER]

    @property
    def headline(self) -> str:
        said = [f"{found}, on {CLAIMS[claim].question}." for claim, found in self.verdicts.items()]
        if self.bisection:
            rate = self.bisection.summary()["rate"][0]
            said.append(f"Bisection on the same hints, with no model, solves {rate:.1%}.")
        said += [f"Why, for {claim}: {reason}." for claim, reason in self.reasons.items()]
        return " ".join(said)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"": brief(self.frame)}

    def to_dict(self) -> dict[str, Any]:
        channels = {channel: self._channel_dict(channel) for channel in self.outcomes}
        comparisons = [{"channel": key[0], **c.to_dict()} for key, c in self.comparisons.items()]
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "verdicts": self.verdicts,
            "reasons": self.reasons,
            "null": self.null,
            "arms": next(iter(channels.values()))["arms"],
            "channels": channels,
            "comparisons": comparisons,
            "bisection": self.bisection and records(self.bisection.summary())[0],
            "telemetry": {arm: vars(found) for arm, found in self.telemetry.items()},
            "setup": self.setup,
        }

    def _channel_dict(self, channel: str) -> dict[str, Any]:
        verdict, reason = self.judge(channel)
        early, dealt = self.early.get(channel, (None, None))
        return {
            "verdict": verdict,
            "reason": reason,
            "verdicts": {claim: self.judge(channel, claim)[0] for claim in CLAIMS},
            "arms": records_by_arm(self.outcomes[channel].summary()),
            "support": self.support[channel],
            "shuffled_constraints": dealt,
            "early_constraints": early,
        }


def commitment(
    model: Model | Generate,
    tasks: Iterable[Task],
    *,
    draws: int = 8,
    arms: str | Sequence[str] = ARMS,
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
            f"unknown arm or channel {min(unknown)!r}; choose from {', '.join(ARMS + CHANNELS)}"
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

    real = search({f"{channel}/real": real_arm(channel, draws) for channel in ways})
    controls = {
        f"{channel}/{name}": arm
        for channel in ways
        for name, arm in control_arms(channel, hinted, real.receipts, draws).items()
        if name in names
    }
    runs = [real] if "real" in names else []
    if controls:
        runs.append(search(controls))
    frame = pd.concat([each.frame for each in runs], ignore_index=True)
    receipts = [receipt for each in runs for receipt in each.receipts]
    watched = [f"{c}/{arm}" for c in ways for arm in names if arm in ("real", "depth_only")]
    setup = describe(model, listed, passes=draws, seeds=seeds, seed=seed, margin=margin)
    setup |= {MISREAD: real.setup[MISREAD]} if MISREAD in real.setup else {}
    setup["feedback"], bisection = Hinting.kind, None
    if "real" in names and (halving := Bisection.over(listed)):
        setup["bisection"] = f"from {halving.lowest} to {halving.highest}, the range of the answers"
        bisection = search({"bisection": halving})
    return Commitment(
        {channel: _of_channel(frame, channel) for channel in ways},
        by_task(receipts),
        {arm: telemetry((r for r in receipts if r.arm == arm), listed) for arm in watched},
        {channel: _reordered(real.receipts, channel) for channel in ways},
        setup,
        bisection,
        runs,
    )


def _of_channel(frame: pd.DataFrame, channel: str) -> Outcomes:
    rows = frame[frame["arm"].str.startswith(f"{channel}/")]
    return Outcomes(rows.assign(arm=rows["arm"].str.removeprefix(f"{channel}/")))


def _reordered(real: Sequence[Receipt], channel: str) -> float:
    return fmean(len(script_of(r)) > 1 for r in real if r.arm == f"{channel}/real")
