"""Ends a run whose first tasks show that it can find nothing out."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ratchet.errors import RunError
from ratchet.experiment.plan import Plan
from ratchet.search.receipt import CHECKS, UNFINISHED_CHECK, Receipt
from ratchet.search.stops import BLANK_DRAWS
from ratchet.search.trouble import is_blank, why_blank


def require_hope(receipts: Sequence[Receipt], plans: Mapping[str, Plan]) -> None:
    """`receipts` are those of the first tasks in order, so that timing has no say."""
    tasks = len({receipt.task for receipt in receipts})
    where = "the first task" if tasks == 1 else f"the first {tasks} tasks"
    checks = [event for receipt in receipts for event in receipt.events if event.outcome in CHECKS]
    ended = [event for event in checks if event.feedback != UNFINISHED_CHECK]
    if ended and all(event.outcome == "undecided" for event in ended):
        ((cause, _),) = Counter(event.feedback for event in ended).most_common(1)
        said = f"the run was stopped, since all {len(ended)} checks on {where} were undecided"
        raise RunError(f"{said}: {_ends_of(cause) or 'the verifier returned None'}")
    gives_up = all(plans[receipt.arm].budget.gives_up for receipt in receipts)
    draws = sum(receipt.generations for receipt in receipts)
    if gives_up and draws >= BLANK_DRAWS and all(_had_nothing(receipt) for receipt in receipts):
        said = f"the run was stopped, since no reply on {where} had an answer"
        raise RunError(f"{said}: {why_blank(receipts)}")


def _had_nothing(receipt: Receipt) -> bool:
    return is_blank(receipt) and all(event.answer is None for event in receipt.events)


def _ends_of(feedback: str) -> str:
    """The first line says what happened, and the last of a traceback says why."""
    lines = feedback.strip().splitlines()
    return " … ".join(line[:300] for line in dict.fromkeys(lines[:1] + lines[-1:]))
