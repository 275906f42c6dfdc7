"""One search on each of several tasks."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ratchet.experiment.loop import run
from ratchet.experiment.result import Result, describe
from ratchet.models.model import Model
from ratchet.policies.lookup import policy_for
from ratchet.search.receipt import VOTED, Receipt
from ratchet.tasks.task import Task, task_list


@dataclass(frozen=True, repr=False)
class Solutions(Result):
    receipts: list[Receipt]
    setup: dict[str, Any]

    @property
    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(receipt.to_dict() for receipt in self.receipts)
        return frame.drop(columns=["events", "commits", "decisions", "policy", "seed"])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        failed = any(receipt.error for receipt in self.receipts)
        tables = {"": self.frame.drop(columns=["reply"] if failed else ["reply", "error"])}
        if len(self.receipts) == 1:
            events = self.receipts[0].frame
            tables["Receipt"] = events[["outcome", "answer", "text", "tokens", "feedback"]]
        return tables

    @property
    def headline(self) -> str:
        found = sum(r.answer is not None for r in self.receipts)
        voted = any(r.stop_reason == VOTED for r in self.receipts)
        kind = "a voted, unverified" if voted else "a verified"
        return f"{found} of {len(self.receipts)} tasks have {kind} answer."

    def to_dict(self) -> dict[str, Any]:
        return {"tasks": [receipt.to_dict() for receipt in self.receipts], "setup": self.setup}


def solutions(
    model: Model,
    tasks: Iterable[Task],
    *,
    policy: str | None,
    seed: int,
    executor: Executor | None = None,
    **budgets: Any,
) -> Solutions:
    chosen, listed = policy_for(model, policy), task_list(tasks)
    runs = run(model, listed, [chosen], seed=seed, executor=executor, **budgets)
    setup = describe(model, listed, policy=chosen.name, calls=runs.setup["calls"], seed=seed)
    return Solutions(runs.receipts, setup)
