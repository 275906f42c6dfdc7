"""Health counters, derived from receipts and sent to the `ratchet.telemetry` logger."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from ratchet.search.receipt import Receipt
from ratchet.search.stops import SPENT
from ratchet.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd

RED_DUPLICATES = 4

logger = logging.getLogger("ratchet.telemetry")
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Telemetry:
    searches: int
    duplicate_passes: int
    duplicate_rate: float
    red: int
    """Searches with four or more duplicate passes."""
    compliance: float
    gold_exclusions: int | None
    """Searches that refuted or committed away the gold answer. None where no gold is known."""
    exhausted_budgets: int

    @property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([asdict(self)])

    def _repr_html_(self) -> str:
        colour = ' style="color:#b3261e"' if self.red or self.gold_exclusions else ""
        return f"<div{colour}>{self.frame.to_html(index=False)}</div>"


def telemetry(receipts: Receipt | Iterable[Receipt], tasks: Iterable[Task] = ()) -> Telemetry:
    """Sum up receipts, and log the result: a warning if anything is red, and otherwise as info."""
    listed = [receipts] if isinstance(receipts, Receipt) else list(receipts)
    golds = {task.id: task for task in tasks if task.answer is not None}
    draws = sum(r.generations for r in listed) or 1
    duplicates = sum(r.duplicates for r in listed)
    found = Telemetry(
        len(listed),
        duplicates,
        duplicates / draws,
        sum(r.duplicates >= RED_DUPLICATES for r in listed),
        1 - sum(event.excluded for r in listed for event in r.events) / draws,
        sum(_bans_gold(r, golds[r.task]) for r in listed if r.task in golds) if golds else None,
        sum(r.stop_reason in SPENT for r in listed),
    )
    level = logging.WARNING if found.red or found.gold_exclusions else logging.INFO
    logger.log(level, "%s", found, extra={"telemetry": asdict(found)})
    return found


def _bans_gold(receipt: Receipt, task: Task) -> bool:
    committed = [c.constraint for _, c in receipt.commits if c]
    refuted = {e.answer for e in receipt.events if e.outcome == "refuted" and e.about == "answer"}
    banned = any(not c.about_reply and not c.holds(str(task.gold)) for c in committed)
    return banned or task.gold in refuted
