"""The file of a calibration. docs/formats.md has it."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ratchet.errors import InputError, require_version
from ratchet.records.text import numbered_lines, parse_json
from ratchet.records.writing import replacing
from ratchet.search.certificate import Conditions, SavedConditions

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


def write(
    path: str | os.PathLike[str],
    error: float,
    threshold: float | None,
    setup: dict[str, Any],
    conditions: Conditions,
    thresholds: list[dict[str, Any]],
    reliability: list[dict[str, Any]],
) -> None:
    header = {"format": FORMAT, "version": VERSION, "error": error, "threshold": threshold}
    tables = {"thresholds": thresholds, "reliability": reliability}
    with replacing(path) as file:
        print(json.dumps(header | {"setup": setup, "conditions": conditions} | tables), file=file)


def read(path: str | os.PathLike[str]) -> Kept:
    lines = (line for _, line in numbered_lines(Path(path).expanduser()))
    text = "".join(lines)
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
