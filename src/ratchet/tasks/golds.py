"""Gold answers as files have them: bare, at the end of a worked solution, or several."""

import re
from contextlib import suppress
from dataclasses import dataclass

from ratchet.answers.key import Key
from ratchet.answers.reply import MARKER, Unclear, final_boxes
from ratchet.records.row import Row
from ratchet.tasks.task import Task

SEVERAL = "answers"
"""The one column in which a list means alternatives. Elsewhere it might be one answer."""
_LAST_LINE = re.compile(rf"(?:####|\nA:|{MARKER})([^\n]{{1,200}})\Z", re.I | re.M)


@dataclass(frozen=True)
class AnyOf:
    """Accepts any of several gold answers."""

    golds: tuple[str, ...]
    kind = "oracle: compares with the gold answers"

    def __call__(self, reply: str, task: Task) -> bool:
        return task.reader(reply) in {task.reader(gold) or gold for gold in self.golds}

    def sees_only(self, key: Key) -> bool:
        return True


def golds_of(row: Row, column: str | None) -> tuple[str, ...]:
    """A row's gold answers, as they are written. SQuAD has several, under `text`."""
    given = row.nested(column) if column == SEVERAL else row.fields.get(column or "")
    if isinstance(given, dict) and isinstance(given.get("text"), list):
        given = given["text"]
    cells = given if isinstance(given, list) else [given]
    if len(cells) > 1 and column != SEVERAL:
        raise row.error(
            f"{column} is a list; write it as text if it is one answer, name the column {SEVERAL} "
            "if any of them is right, or give --columns answer= if it is no gold answer"
        )
    golds = (row._replace(fields={"answer": cell}).gold("answer") for cell in cells)
    return tuple(dict.fromkeys(filter(None, golds)))


def final_answer(gold: str) -> str:
    """A gold answer may be a worked solution that boxes its answer, or ends in `#### 18`."""
    last = _LAST_LINE.search(gold)
    return boxed_answer(gold) or (last[1].strip().removesuffix(".") if last else gold)


def boxed_answer(solution: str) -> str | None:
    with suppress(Unclear):
        return ",".join(final_boxes(solution)) or None
    return None
