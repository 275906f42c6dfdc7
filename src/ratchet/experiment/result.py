"""What every study returns."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ratchet.answers.key import name_of
from ratchet.draws.model import Model
from ratchet.records.writing import replacing
from ratchet.tasks.misreading import MISREAD
from ratchet.tasks.task import Task


class Result(ABC):
    """What `rt.run` and every study return. It shows itself in a notebook."""

    setup: dict[str, Any]
    """The model, settings and tasks behind it."""

    @property
    @abstractmethod
    def frame(self) -> pd.DataFrame:
        """The main table."""

    @property
    @abstractmethod
    def headline(self) -> str:
        """The finding in a sentence, made from the data."""

    @property
    def warning(self) -> str | None:
        """What to know before trusting the figures."""
        return self.setup.get(MISREAD)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """What a terminal shows, by title."""
        return {"": self.frame}

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    def show(self, *sections: str, title: str | None = None) -> Any:
        """Sections of this result's report, or all of them. `title` replaces their headings."""
        from ratchet.report import layout

        return layout.show(self, sections, title)

    def to_html(self, path: str | os.PathLike[str], command: str = "") -> None:
        """Write a report that opens offline. `command` is quoted as the way to repeat it."""
        from ratchet.report import layout

        page = layout.whole_page(self, command)
        with replacing(path) as file:
            file.write(page)

    def _repr_html_(self) -> str:
        return str(self.show("summary"))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline}>"


def describe(model: Model, tasks: Sequence[Task], **settings: Any) -> dict[str, Any]:
    first = tasks[0]
    return {
        "model": describe_model(model, first),
        "tasks": len(tasks),
        "first task": first.transcript,
        "key": "exact" if first.refutes_replies else name_of(first.key),
        **({"key for grading and votes": name_of(first.key)} if first.refutes_replies else {}),
        "verifier": first.verifier_kind if first.checkable else None,
        **settings,
    }


def describe_model(model: Model, task: Task) -> dict[str, Any]:
    """With the limits that it takes from the task."""
    sampling, described = model.query(task).sampling, model.describe()
    if "max_tokens" in described:
        described |= {"max_tokens": sampling.max_tokens, "stop": sampling.stop}
    return described


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Rows as plain values, with None for what is missing or infinite."""
    finite = frame.replace(math.inf, math.nan)
    return finite.astype(object).where(finite.notna(), None).to_dict("records")


def records_by_arm(frame: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return {row.pop("arm"): row for row in records(frame)}
