"""One search on each of several tasks."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ratchet.experiment.loop import run
from ratchet.experiment.result import Result, describe, records
from ratchet.experiment.runs import Runs
from ratchet.models.model import Model
from ratchet.models.spending import money
from ratchet.policies.lookup import policy_for
from ratchet.search.receipt import AIDS, VOTED, Receipt
from ratchet.tasks.task import Task, task_list

IN_FILES_ONLY = ["reply", "prompt_tokens", "reply_tokens", "reasoning_tokens"]


@dataclass(frozen=True, repr=False)
class Solutions(Result):
    runs: Runs
    setup: dict[str, Any]

    @property
    def receipts(self) -> list[Receipt]:
        return self.runs.receipts

    @property
    def warning(self) -> str | None:
        return self.runs.warning

    @cached_property
    def _money(self) -> dict[str, float | None]:
        """The whole cost, and the cost for a solved task, if prices were given."""
        if "cost" not in self.runs.frame:
            return {}
        (arm,) = records(self.runs.summary())
        if arm["cost"] is None:
            return {}
        return {"cost": arm["cost"] * len(self.receipts), "cost_per_solved": arm["cost_per_solved"]}

    @property
    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(receipt.to_dict() for receipt in self.receipts)
        frame = frame.join(self.runs.frame.filter(["cost"]))
        return frame.drop(columns=["events", "commits", "decisions", "policy", "seed"])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        failed = any(receipt.error for receipt in self.receipts)
        unused = [name for name in AIDS if not self.runs.frame[name].any()]
        hidden = [*IN_FILES_ONLY, *unused, *([] if failed else ["error"])]
        tables = {"": self.frame.drop(columns=hidden)}
        if len(self.receipts) == 1:
            events = self.receipts[0].frame
            tables["Receipt"] = events[["outcome", "answer", "text", "tokens", "feedback"]]
        return tables

    @property
    def headline(self) -> str:
        found = sum(r.answer is not None for r in self.receipts)
        voted = any(r.stop_reason == VOTED for r in self.receipts)
        kind = "a voted, unverified" if voted else "a verified"
        have = "has" if found == 1 else "have"
        said = f"{found} of {len(self.receipts)} tasks {have} {kind} answer."
        if (cost := self._money.get("cost")) is not None:
            said += f" The draws cost {money(cost)} in all"
            each = self._money["cost_per_solved"]
            said += "." if each is None else f", or {money(each)} for each solved task."
        return said

    def to_dict(self) -> dict[str, Any]:
        tasks = [receipt.to_dict() for receipt in self.receipts]
        return {"tasks": tasks, **self._money, "warning": self.warning, "setup": self.setup}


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
    return Solutions(runs, setup)
