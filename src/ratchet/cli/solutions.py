"""One search on each of several tasks."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ratchet import display
from ratchet.answers import WITHHELD
from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, records
from ratchet.display.tables import Format, money_columns, table
from ratchet.draws.model import Model
from ratchet.draws.spending import money
from ratchet.experiment.compared import spent
from ratchet.experiment.outcomes import FAULTS
from ratchet.experiment.run import run
from ratchet.experiment.runs import Runs, field_tables
from ratchet.plan import Arm
from ratchet.policies.choosing import default_policy, policy_of
from ratchet.search.receipt import SIDE_CHECKS, Receipt
from ratchet.tasks.task import Task, task_list

SAID = {
    "ungraded": "ungraded",
    "tied": "tied votes",
    "truncated": "replies cut off",
    "unanswered": "replies with no answer",
    "withheld": "replies withheld",
    "undecided": "undecided checks",
    "gold_exclusions": "right answers refuted",
}


@dataclass(frozen=True, repr=False)
class Solutions(Result):
    runs: Runs
    setup: dict[str, Any]

    @property
    def question(self) -> str:
        return f"Which tasks have {'a verified' if self._kind == 'a verified' else 'an'} answer?"

    @property
    def _kind(self) -> str:
        if any(receipt.judged for receipt in self.receipts):
            return "a judged, unverified"
        if any(receipt.votes for receipt in self.receipts):
            is_first = all(r.form and not r.fields and r.count("voted") <= 1 for r in self.receipts)
            return "a valid, unverified" if is_first else "a voted, unverified"
        return "a verified"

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
        """The runs' `answers`, and then each search's ending and costs."""
        answers: pd.DataFrame = self.runs.answers
        return answers.join(self._searches.drop(columns=answers.columns, errors="ignore"))

    @cached_property
    def _searches(self) -> pd.DataFrame:
        frame = pd.DataFrame(receipt.to_dict() for receipt in self.receipts)
        frame = frame.join(self.runs.frame.filter(["solved", "cost"]))
        polls = (r.votes if r.count("voted") > 1 or not r.form else {} for r in self.receipts)
        frame["votes"] = [next(iter(votes.values()), None) for votes in polls]
        frame = frame.rename(columns={"votes": "share_of_votes"})
        return frame.drop(columns=["events", "commits", "decisions", "policy", "seed", "replies"])

    @property
    def tables(self) -> Tables:
        frame = self._searches
        columns: dict[str, Format] = {
            "task": "{id}",
            "answer": "{answer}",
            "ended": "{stop_reason}",
        }
        costs = ["verifier_calls", "generations", "model_tokens"]
        if_any = ["rejected", *SIDE_CHECKS, "judge_tokens", "tied", "error"]
        used = [*costs, *(name for name in if_any if frame[name].any())]
        columns |= {name.replace("_", " "): f"{{{name}}}" for name in used}
        shares = {"share of votes": "share_of_votes", "mass ruled out": "ruled_out"}
        columns |= {title: f"{{{name}:.0%}}" for title, name in shares.items() if frame[name].any()}
        columns |= {"leader": "{leader}"} if self.runs.frame["abstained"].any() else {}
        columns |= {"chance": "{chance:.0%}"} if self._kind != "a verified" else {}
        columns |= {"in doubt": lambda row: ", ".join(row["doubtful"])} if self._has_doubts else {}
        columns |= {"solved": "{solved}"} if self._counts["failed_grading"] else {}
        tables = {"answers": table(frame, "The answers", columns | money_columns(frame))}
        if len(self.receipts) == 1:
            events = self.receipts[0].frame[["outcome", "answer", "text", "tokens", "feedback"]]
            tables["receipt"] = table(events, "Receipt")
        return tables | field_tables(self.runs.by_field)

    @property
    def _has_doubts(self) -> bool:
        return any(receipt.doubtful for receipt in self.receipts)

    @property
    def charts(self) -> Charts:
        caption = "How the searches ended. An accepted answer is one that the verifier passed."
        endings = self.runs.frame["stop_reason"].value_counts()
        return {"endings": display.charts.bars(endings, "searches", caption)}

    @property
    def key(self) -> dict[str, str]:
        return self.runs.key

    @property
    def notes(self) -> list[str]:
        said = []
        if any(receipt.calibrated for receipt in self.receipts):
            said.append("An answer's chance is calibrated: so many were right on labelled tasks.")
        unsure = (r for r in self.receipts if r.chance is not None and r.status != "verified")
        if others := [receipt for receipt in unsure if not receipt.calibrated]:
            which = "Any other" if said else "A"
            verdicts = ", with the verdicts" * any(r.verifier_calls for r in others)
            said.append(
                f"{which} chance is only the model's own view{verdicts}, and may be far too high; "
                "`ratchet calibrate` measures it."
            )
        return [*said, *self.runs.notes]

    @property
    def searches(self) -> list[Searches]:
        return self.runs.searches

    @property
    def headline(self) -> str:
        found = sum(r.answer is not None for r in self.receipts)
        have = "has" if found == 1 else "have"
        (arm,) = records(self.runs.summary())
        first = f"{found} of {len(self.receipts)} tasks {have} {self._kind} answer"
        said = [
            f"{'Partial results: ' * self.runs.partial}{first}, for {spent(arm)} a task.",
            *self._faults(),
        ]
        if abstained := int(self.runs.frame["abstained"].sum()):
            said.append(f"It abstained on {abstained:,}.")
        checked = sum(receipt.status == "verified" for receipt in self.receipts)
        if checked and self._kind != "a verified":
            said.append(f"A person verified {checked:,} of the answers.")
        said += [
            f"Waiting for a verdict in {sheet}: {n:,}." for sheet, n in self.runs.waiting.items()
        ]
        if (cost := self._money.get("cost")) is not None:
            what = "The draws and the judge" if "judge_cost" in self.runs.frame else "The draws"
            each = self._money["cost_per_solved"]
            a_task = "" if each is None else f", or {money(each)} for each solved task"
            said.append(f"{what} cost {money(cost)} in all{a_task}.")
            whole = cost + (self.setup.get("grading cost") or 0)
            if (paid := self.runs.paid) and money(paid.cost) != money(whole):
                why = "with unfinished tasks" if self.runs.partial else "and reused the other draws"
                said.append(f"This call paid {money(paid.cost)}, {why}.")
        return " ".join(said)

    @cached_property
    def _counts(self) -> dict[str, int]:
        frame = self.runs.frame
        counts = {name: int(frame[name].sum()) for name in FAULTS}
        is_failed = frame["answer"].notna() & frame["solved"].eq(False).fillna(False)
        tied = sum(receipt.tied for receipt in self.receipts)
        return counts | {"failed_grading": int(is_failed.sum()), "tied": tied}

    def _faults(self) -> list[str]:
        counts = self._counts | {"withheld": sum(self._counts[name] for name in WITHHELD)}
        said = []
        if failed := counts["failed_grading"]:
            said.append(f"Grading failed {failed:,} of these.")
        if listed := [f"{what}: {counts[name]:,}" for name, what in SAID.items() if counts[name]]:
            said.append(f"{'; '.join(listed).capitalize()}.")
        return said

    def to_dict(self) -> dict[str, Any]:
        solved = records(self.runs.frame[["solved"]])
        tasks = [r.to_dict() | grade for r, grade in zip(self.receipts, solved, strict=True)]
        return {
            "tasks": tasks,
            **self._money,
            **({"by_field": by_field} if (by_field := records(self.runs.by_field)) else {}),
            "faults": self._counts,
            "warning": self.warning,
            "setup": self.setup,
        }


def solutions(
    model: Model,
    tasks: Iterable[Task],
    *,
    policy: str | None,
    seed: int,
    queue: str = Arm.queue,
    executor: Executor | None = None,
    review: str | None = None,
    **budgets: Any,
) -> Solutions:
    """Searches that abstain go to the sheet `review`."""
    listed = task_list(tasks)
    shares_calls = bool(budgets.get("total_calls") or listed[0].traits.review)
    named = policy or default_policy(model, budgets, listed[0].verify, shares_calls)
    chosen = Arm(policy_of(named), queue=queue)
    runs = run(model, listed, [chosen], seed=seed, executor=executor, **budgets)
    runs = runs.review(review) if review else runs
    return Solutions(runs, runs.setup)
