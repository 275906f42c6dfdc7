"""Gold answers as files have them: bare, at the end of a worked solution, or several."""

import re
from contextlib import suppress
from dataclasses import dataclass

from ratchet.answers.key import Key
from ratchet.answers.reply import MARKER, Unclear, final_boxes
from ratchet.tasks.task import Task

Golds = tuple[str, ...]
"""The gold answers of one task, any of which is right."""

_LAST_LINE = re.compile(rf"(?:####|\nA:|{MARKER})([^\n]{{1,200}})\Z", re.I | re.M)


@dataclass(frozen=True)
class AnyOf:
    """Accepts any of several gold answers."""

    golds: Golds
    kind = "oracle: compares with the gold answers"

    def __call__(self, reply: str, task: Task) -> bool:
        return task.reader(reply) in {task.reader(gold) or gold for gold in self.golds}

    def sees_only(self, key: Key) -> bool:
        return True


def final_answer(gold: str) -> str:
    """A gold answer may be a worked solution that boxes its answer, or ends in `#### 18`."""
    last = _LAST_LINE.search(gold[-400:])
    return boxed_answer(gold) or (last[1].strip().removesuffix(".") if last else gold)


def boxed_answer(solution: str) -> str | None:
    with suppress(Unclear):
        return ",".join(final_boxes(solution)) or None
    return None
