"""Finds the threshold of confidence at which an error rate is certified."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from ratchet.confidence.calibration import Calibration
from ratchet.errors import InputError
from ratchet.experiment.grading import Grade
from ratchet.experiment.runs import ONLY_JUDGED, Runs
from ratchet.logs.reading import FEW_REPEATS
from ratchet.plan import TOTAL_CALLS
from ratchet.replaying.playing import RAN_OUT, run_logs
from ratchet.replaying.replay import Replay
from ratchet.search.receipt import Lead, Receipt
from ratchet.search.stops import UNFINISHED
from ratchet.stats.certifying import THRESHOLDS, certified
from ratchet.tasks.misreading import KEY_DECIDES

# What each threshold of confidence would have given, read off searches that went on past it.

COSTS = ["generations", "model_tokens", "verifier_calls", "cost"]
BINS = 10

Graded = Sequence[tuple[Receipt, Grade]]


def by_threshold(searches: Graded) -> pd.DataFrame:
    """A row for each, from strict to loose: counts of `answers` and `wrong` ones, and mean costs.

    A search answers at its first lead that reaches the threshold, and otherwise runs to its end.
    """
    sums = np.zeros((len(THRESHOLDS), 2 + len(COSTS)))
    for receipt, grade in searches:
        endings = [
            (1, lead.place not in grade.right, *_spent(receipt, lead)) for lead in receipt.leads
        ]
        endings.append((0, 0, *_spent(receipt, None)))
        surest = np.maximum.accumulate([lead.chance for lead in receipt.leads])
        sums += np.array(endings, float)[np.searchsorted(surest, THRESHOLDS)]
    frame = pd.DataFrame(sums, columns=["answers", "wrong", *COSTS])
    frame[COSTS] /= len(searches)
    frame.insert(0, "threshold", THRESHOLDS)
    return frame.astype({"answers": int, "wrong": int})


def _spent(receipt: Receipt, lead: Lead | None) -> tuple[float, ...]:
    """By the time of this lead, or in all. A judge's cost is spread evenly over the calls."""
    events = receipt.events[: lead and lead.events]
    calls = lead.calls if lead else receipt.verifier_calls
    parts = [event.cost for event in events]
    parts.append(receipt.judge_cost and receipt.judge_cost * calls / (receipt.verifier_calls or 1))
    cost = math.nan if None in parts else math.fsum(filter(None, parts))
    return sum(e.drawn for e in events), sum(e.tokens for e in events), calls, cost


def reliability_table(searches: Graded) -> pd.DataFrame:
    """The searches' last leads, in tenths of their own `chance`, with how many were `right`."""
    last = [(receipt.leads[-1], grade) for receipt, grade in searches if receipt.leads]
    rows = [(lead.chance, lead.place in grade.right) for lead, grade in last]
    frame = pd.DataFrame(rows, columns=["chance", "right"], dtype=float)
    tenths = frame.groupby(np.ceil((frame["chance"] * BINS).round(9)))
    found = tenths.agg(chance=("chance", "mean"), answers=("right", "size"), right=("right", "sum"))
    return found.astype({"right": int}).reset_index(drop=True)


# Choosing the threshold.

FEW_SHORT = 0.01
_SHARED = "under total_calls a task's answer depends on the others, so calibrate on runs without it"


def calibrate(source: Runs | Replay, *, error: float = 0.05, arm: str | None = None) -> Calibration:
    """The loosest threshold at which at most `error` of the answers are wrong, 95% surely.

    `source` has runs on labelled tasks, or is a replay. Runs with no `sure` show every threshold.
    `arm` is by default the first that votes, or else the first. Only its first seed counts, since
    two searches of one task are not two labels, and nor are two tasks with one prompt.
    """
    if not (isinstance(error, Real) and 0 < error < 1):
        raise InputError(f"error must be above 0 and below 1, as 0.05 is 5%, not {error!r}")
    source = getattr(source, "runs", source)  # of an A/B, or of advice
    if not isinstance(source, Runs | Replay):
        raise InputError("a calibration comes from `rt.run` or `rt.replay`")
    arm = _arm_of(source, arm)
    runs = source if isinstance(source, Runs) else _runs_of(source, arm)
    searches = _labelled(runs, arm)

    counts = by_threshold(searches)
    answers, wrong = (counts[name].to_numpy() for name in ("answers", "wrong"))
    place = certified(answers, wrong, len(searches), error)
    threshold = None if place is None else float(counts["threshold"].iloc[place])
    if threshold is None and (why := _effect_of_key(runs, searches)):
        raise InputError(f"these tasks cannot be calibrated as they are read: {why}")
    own = dict(runs.setup["arms"][arm])
    setup = {"model": own.pop("model", runs.setup["model"]), "tasks": len(searches), "arm": arm}
    setup["key"] = runs.setup.get("key for grading and votes", runs.setup["key"])
    reliability = reliability_table(searches)
    conditions = runs._conditions[arm]
    return Calibration(float(error), threshold, setup | own, conditions, counts, reliability)


def _effect_of_key(runs: Runs, searches: Graded) -> str | None:
    """Say why a failure to certify would only be an effect of the default key, if it would."""
    votes = [e for receipt, _ in searches for e in receipt.events[1:] if e.outcome == "voted"]
    by_wording = runs.setup["key"] in ("text", "exact")
    if by_wording and sum(vote.repeat for vote in votes) < FEW_REPEATS * len(votes):
        return "replies seldom repeat word for word, so no vote can be sure; name a key (--key)"
    return runs.setup.get(KEY_DECIDES)


def _arm_of(source: Runs | Replay, named: str | None) -> str:
    arms = source.setup["arms"]
    if named is not None and named not in arms:
        raise InputError(f"no arm {named!r}; there are {', '.join(arms)}")
    rows = (source if isinstance(source, Runs) else source.outcomes).frame
    votes = (arm for arm in arms if not rows["verifier_calls"][rows["arm"] == arm].any())
    return named or str(next(votes, next(iter(arms))))


def _runs_of(replay: Replay, arm: str) -> Runs:
    """A replay keeps few receipts, so that arm is played again."""
    plan, setup = replay.plans[arm], replay.setup
    if plan.total_calls:
        raise InputError(_SHARED)
    alone = {arm: replace(plan.arm, policy=plan.policy, **plan.budget.chosen)}
    return run_logs(replay.log._as_model, alone, setup["order"], setup["seed"], seeds=1)


def _labelled(runs: Runs, arm: str) -> Graded:
    if runs.partial:
        raise InputError("these runs are partial, and may lack the hardest tasks; finish the run")
    if arm not in runs._conditions:
        raise InputError("these runs were saved without their chances; run again from the store")
    settings = runs.setup["arms"][arm]
    if TOTAL_CALLS in settings:
        raise InputError(_SHARED)
    if "certified threshold" in settings:
        raise InputError("these runs stopped by a calibration; calibrate on runs without one")
    if runs.setup.get(ONLY_JUDGED):
        raise InputError("a judge cannot certify itself; give the tasks gold answers, or a grade")
    own = [pair for pair in zip(runs.receipts, runs._grades, strict=True) if pair[0].arm == arm]
    first = [(receipt, grade) for receipt, grade in own if receipt.seed == own[0][0].seed]
    if any(receipt.stop_reason in UNFINISHED or receipt.error for receipt, _ in first):
        raise InputError(
            "some searches are unfinished or failed; finish the run before calibrating"
        )
    if (short := settings.get(RAN_OUT, 0)) > FEW_SHORT * len(first):
        raise InputError(
            f"the log ran out on {short:,} of {len(first):,} tasks, where the model would have "
            "gone on; give the replay no more calls than the log has samples of a task"
        )
    labelled: dict[object, tuple[Receipt, Grade]] = {}
    for receipt, grade in first:
        if not grade.ungraded:  # tasks that ask the same share their draws, so they are one label
            asked = runs._asked[receipt.task]
            name = receipt.prompt, asked.turns, asked.prefill, asked.form
            labelled.setdefault(name, (receipt, grade))
    if not labelled:
        raise InputError("no task is labelled; give the tasks gold answers, a grade or a verifier")
    return list(labelled.values())
