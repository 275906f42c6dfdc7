"""Runs in which every model is a log, or a cascade of logs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ratchet.draws.model import Model
from ratchet.experiment.compared import design
from ratchet.experiment.loop import Experiment, seeds_from
from ratchet.experiment.plan import Arm, Plan
from ratchet.experiment.runs import Runs
from ratchet.logs.log_model import LogModel
from ratchet.logs.together import logs_in, shared_tasks
from ratchet.search.limits import certificate_in
from ratchet.search.receipt import Receipt
from ratchet.search.stops import EXHAUSTED

SEARCHES, MOST_SHUFFLES = 2000, 20
"""An arm makes about so many searches in all, and at least one for each task."""
RAN_OUT = "tasks where a log ran out"


def _in_logged_order(entry: Model) -> Model:
    return entry.in_logged_order() if isinstance(entry, LogModel) else entry


def shuffles_for(tasks: int, order: str) -> int:
    return 1 if order == "logged" else max(1, min(MOST_SHUFFLES, SEARCHES // tasks))


def _usual_votes(limits: Mapping[str, Any]) -> dict[str, Arm]:
    """A calibration holds for its own policy alone."""
    if certificate := certificate_in(limits):
        return {certificate.conditions["search"]["policy"]: Arm(**limits)}
    full = Arm("vote", calls=limits.get("calls"))
    return {"vote": full, "adaptive-vote": Arm("adaptive-vote", **limits)}


def run_logs(
    model: Model,
    arms: Mapping[str, Arm] | None,
    order: str,
    seed: int,
    seeds: int | None = None,
    **limits: Any,
) -> Runs:
    """By default, the model's votes stand beside one draw of each of its entries."""
    if arms is None:
        once = {f"{e.name} once": Arm("vote", model=e, calls=1) for e in model.entries}
        experiment = Experiment(model, _usual_votes(limits) | once)
    else:
        experiment = Experiment(model, arms, **limits)
    logs = logs_in([experiment.model, *experiment.models.values()])
    tasks = shared_tasks(logs)
    if order == "logged":
        experiment.models = {
            name: own.mapped(_in_logged_order) for name, own in experiment.models.items()
        }
    runs = experiment.run(tasks, seeds_from(seed, seeds or shuffles_for(len(tasks), order)))
    runs.setup |= {"key": logs[0].key, "verifier": logs[0].verifier, "order": order}
    runs.setup |= {name: said for log in logs for name, said in log._about_key.items()}
    for name, plan in experiment.plans.items():
        model_of_arm = experiment.models[name]
        own = (receipt for receipt in runs.receipts if receipt.arm == name)
        if short := {receipt.task for receipt in own if _ran_out(receipt, plan, model_of_arm)}:
            runs.setup["arms"][name][RAN_OUT] = len(short)
    if arms is None:
        runs.setup |= design(treatment=None, baseline=None)
    return runs


def _ran_out(receipt: Receipt, plan: Plan, model: Model) -> bool:
    """Whether a live model might have gone on. A vote that is cut short still ends as voted."""
    if plan.policy.verifies or receipt.generations >= plan.budget.calls:
        return receipt.stop_reason == EXHAUSTED
    drawn = Counter(event.model for event in receipt.events)
    logs = (entry for entry in model.entries if isinstance(entry, LogModel))
    return any(0 < len(log.tasks[receipt.task]) <= drawn[log.name] for log in logs)
