"""What is kept of a task with the runs on it."""

from typing import NamedTuple

from ratchet.tasks.messages import Turn
from ratchet.tasks.task import Task


class Asked(NamedTuple):
    """A task's own conversation, and its gold answer."""

    turns: tuple[Turn, ...]
    prefill: str
    gold: str | None = None

    @classmethod
    def of(cls, task: Task) -> "Asked":
        return cls((*task.earlier, Turn("user", task.prompt)), task.prefill, task.answer)
