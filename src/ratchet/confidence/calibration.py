"""A threshold of confidence with a certified error rate: what it says, and how it is kept."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ratchet.confidence import charts
from ratchet.display.result import Charts, Result, Tables, records
from ratchet.display.tables import Format, counted, fill, money_columns, table
from ratchet.errors import InputError, require_version
from ratchet.experiment.compared import spent
from ratchet.records.reading import numbered_lines, parse_json
from ratchet.records.writing import replacing
from ratchet.rounding import steady
from ratchet.search.certificate import UNCHECKED, Certificate, Conditions, SavedConditions
from ratchet.stats.certifying import fewest_answers, tasks_to_certify
from ratchet.stats.intervals import wilson

# The file of a calibration. docs/formats.md has it.

FORMAT, VERSION = "ratchet-calibration", 2
"""Format 1 lacks the settings of its tasks."""

_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=0)]


class _Threshold(TypedDict):
    threshold: _Share
    answers: _Count
    wrong: _Count
    generations: float
    model_tokens: float
    verifier_calls: float
    cost: float | None


class _Tenth(TypedDict):
    chance: _Share
    answers: Annotated[int, Field(gt=0)]
    right: _Count


class Kept(TypedDict):
    error: Annotated[float, Field(gt=0, lt=1)]
    threshold: Annotated[float, Field(gt=0, le=1)] | None
    setup: dict[str, Any]
    conditions: SavedConditions
    thresholds: Annotated[list[_Threshold], Field(min_length=1)]
    reliability: list[_Tenth]


def _read_file(path: str | os.PathLike[str]) -> Kept:
    text = "".join(line for _, line in numbered_lines(Path(path).expanduser()))
    if f'"{FORMAT}"' not in text:
        cure = "make one with `ratchet calibrate --save`, or `rt.calibrate(…).save`"
        raise InputError(f"{path}:1: not a calibration; {cure}")
    parse_json(str(path), 1, text)  # which names the line of any fault
    whole = json.loads(text)
    version = whole.get("version") if isinstance(whole, dict) else None
    require_version(path, "calibration", version, VERSION)
    try:
        kept = TypeAdapter(Kept).validate_python(whole)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}:1: a damaged calibration: {where}: {first['msg']}") from None
    if fault := _fault(kept):
        raise InputError(f"{path}:1: a damaged calibration: {fault}")
    return kept


def _fault(kept: Kept) -> str | None:
    tasks, rows = kept["setup"].get("tasks"), kept["thresholds"]
    if not (isinstance(tasks, int) and tasks > 0 and "arm" in kept["setup"]):
        return "its setup lacks the arm or the number of tasks"
    if not all(row["wrong"] <= row["answers"] <= tasks for row in rows):
        return "it has more wrong answers than answers, or more answers than tasks"
    chosen = (row for row in rows if row["threshold"] == kept["threshold"])
    if kept["threshold"] and not any(r["wrong"] < kept["error"] * r["answers"] for r in chosen):
        return "its own counts do not bear out its threshold"
    return None


# The calibration itself.


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """Give it as `sure=`, and at most `error` of the answers are wrong, with 95% confidence.

    That holds on tasks like its own, and for its own model, policy and limits. Others are refused.
    """

    error: float
    threshold: float | None
    """The chance that an answer must have. None where the rate is not certified."""
    setup: dict[str, Any]
    _conditions: Conditions
    _counts: pd.DataFrame
    _reliability: pd.DataFrame

    @property
    def question(self) -> str:
        return f"How sure must an answer be, so that at most {self._target} of them are wrong?"

    @property
    def _target(self) -> str:
        return f"{100 * self.error:g}%"

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each threshold at which anything changes: `coverage`, `error` and mean costs.

        `low` and `high` are the error's 95% interval. A vote that can no longer reach its threshold
        stops early, so its costs may be lower than these.
        """
        counts = self._counts[self._counts["answers"] > 0]
        is_new = ~counts.drop(columns="threshold").duplicated(keep="last")
        rows = counts[is_new]
        errors = map(wilson, rows["wrong"], rows["answers"])
        found = pd.DataFrame(errors, rows.index, ["error", "low", "high"])
        found.insert(0, "coverage", rows["answers"] / self.setup["tasks"])
        has_cost = rows["cost"].gt(0).any()
        return rows.join(found).drop(columns=[] if has_cost else "cost").reset_index(drop=True)

    @cached_property
    def _chosen(self) -> dict[str, Any] | None:
        rows = (row for row in records(self.frame) if row["threshold"] <= (self.threshold or 0))
        return next(rows, None)

    @property
    def _best(self) -> dict[str, Any]:
        """The threshold whose error is most surely low."""
        return min(records(self.frame), key=lambda row: steady(row["high"]))

    @property
    def coverage(self) -> float:
        """The share of its tasks that got an answer at the threshold. It is 0 with none."""
        return self._chosen["coverage"] if self._chosen else 0.0

    @cached_property
    def labels_needed(self) -> int | None:
        """About how many more labelled tasks would certify the rate: 0 if it is certified, and None
        if these give no reason to think that any number would."""
        if self.threshold is not None:
            return 0
        if self.frame.empty or self._best["error"] >= self.error:
            return None
        answers, wrong = (self._counts[name].to_numpy() for name in ("answers", "wrong"))
        size = tasks_to_certify(answers, wrong, self.setup["tasks"], self.error)
        return size and size - self.setup["tasks"]

    @cached_property
    def certificate(self) -> Certificate:
        if self.threshold is None or self._chosen is None:
            raise InputError(f"this calibration certifies nothing. {self.headline}")
        return Certificate(self.threshold, 1 - self._chosen["error"], self._conditions)

    @property
    def headline(self) -> str:
        tasks = counted(self.setup["tasks"], "labelled task")
        if row := self._chosen:
            return fill(
                "At a chance of {:g} or more, at most {} of the answers of “{}” are wrong, with "
                "95% confidence. It answered {:.1%} of {}, {:.1%} of them wrongly, for {} a task.",
                self.threshold,
                self._target,
                self.setup["arm"],
                row["coverage"],
                tasks,
                row["error"],
                spent(row),
            )
        if self.frame.empty:
            return f"An error rate of {self._target} cannot be met: none of {tasks} has an answer."
        best = self._best
        seen = fill(
            "at best, {wrong} of {answers} answers were wrong ({low:.1%} to {high:.1%})", **best
        )
        if more := self.labels_needed:
            return (
                f"An error rate of {self._target} is not certified by {tasks}: {seen}. It needs "
                f"about {more:,} more, if they go as these did."
            )
        if best["low"] > self.error:
            return f"An error rate of {self._target} cannot be met: on {tasks}, {seen}."
        return (
            f"An error rate of {self._target} cannot be met on these {tasks}: {seen}. More labels "
            "would help only if they went better."
        )

    @property
    def notes(self) -> list[str]:
        if self.threshold is not None:
            holds = "It holds on tasks like these, with the same model, key, policy and limits."
            return [holds] if "tasks" in self._conditions else [holds, f"Note that {UNCHECKED}."]
        fewest = fewest_answers(self.error)
        return [
            f"That rate takes {fewest:,} answers at the least, none of them wrong. More draws, or "
            "models that must agree, can make the surest answers surer."
        ]

    @property
    def tables(self) -> Tables:
        columns: dict[str, Format] = {
            "threshold": "{threshold:g}",
            "answered": "{coverage:.1%}",
            "wrong (95% interval)": "{error:.1%} ({low:.1%} to {high:.1%})",
            "draws": "{generations:.1f}",
        }
        if self.frame["model_tokens"].any():
            columns["tokens"] = "{model_tokens:.0f}"
        if self.frame["verifier_calls"].any():
            columns["calls"] = "{verifier_calls:.1f}"
        note = "Costs are means for a task, answered or not."
        columns |= money_columns(self.frame)
        return {"thresholds": table(self.frame, "Each threshold", columns, note=note)}

    @property
    def charts(self) -> Charts:
        if self.frame.empty:
            return {}
        return {
            "coverage": charts.error_against(self.frame, "coverage", self.error, self.threshold),
            "cost": charts.error_against(
                self.frame, _dearest(self.frame), self.error, self.threshold
            ),
            "reliability": charts.reliability(self._reliability),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, for `rt.read_calibration` and `--sure`."""
        saved = {
            "format": FORMAT,
            "version": VERSION,
            "error": self.error,
            "threshold": self.threshold,
            "setup": self.setup,
            "conditions": self._conditions,
            "thresholds": records(self._counts),
            "reliability": records(self._reliability),
        }
        with replacing(path) as file:
            print(json.dumps(saved), file=file)

    def to_dict(self) -> dict[str, Any]:
        names = ("error", "threshold", "coverage", "labels_needed", "setup")
        tables = {"thresholds": records(self.frame), "reliability": records(self._reliability)}
        return {name: getattr(self, name) for name in names} | tables


def _dearest(frame: pd.DataFrame) -> str:
    """The best measure that there is of the cost."""
    return next(n for n in ("cost", "model_tokens", "generations") if n in frame and frame[n].any())


def read_calibration(path: str | os.PathLike[str]) -> Calibration:
    """The calibration that `save` wrote."""
    kept = _read_file(path)
    counts = pd.DataFrame(kept["thresholds"]).astype({"cost": float})
    reliability = pd.DataFrame(kept["reliability"], columns=["chance", "answers", "right"])
    conditions: Any = kept["conditions"]
    return Calibration(
        kept["error"], kept["threshold"], kept["setup"], conditions, counts, reliability
    )
