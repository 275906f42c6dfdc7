"""Results as terminal text, JSON and CSV. A model's text stays text in each."""

import json
import math
import os
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from ratchet.draws.spending import money
from ratchet.errors import printable
from ratchet.experiment.outcomes import MONEY
from ratchet.experiment.result import Result
from ratchet.records.writing import replacing
from ratchet.stats.intervals import steady

ROWS = 40
LONG = ("notes", "metric", "detail", "reason")
"""Columns that are printed under the table, since they would not fit in it."""


def _table(frame: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
            return "-"
        if isinstance(value, float):
            return f"{steady(value):z.3f}"
        return printable(value).replace("\n", "\\n")[:60]

    shown = frame.head(ROWS)
    shown = shown.assign(**{name: shown[name].map(money) for name in MONEY if name in shown})
    long = [name for name in LONG if name in shown]
    lines = [shown.drop(columns=long).astype(object).map(cell).to_string(index=False)]
    if len(frame) > ROWS:
        lines.append(f"… and {len(frame) - ROWS:,} more rows (see --csv)")
    if not long:
        return "\n".join(lines)
    lines.append("")
    for row in shown.to_dict("records"):
        said = "; ".join(printable(row[name]) for name in reversed(long) if row[name])
        lines.append(textwrap.indent(f"{next(iter(row.values()))}: {said}", "    ")[4:])
    return "\n".join(lines)


def _paragraph(text: str) -> str:
    """Names such as best-first are kept whole."""
    return textwrap.fill(printable(text), 100, break_on_hyphens=False)


def as_text(result: Result) -> str:
    parts = [_paragraph(result.headline)]
    if null := getattr(result, "null", None):
        parts.append(_paragraph(f"Null hypothesis: {null}"))
    if reading := getattr(result, "reading", None):
        parts.append(_paragraph(reading))
    for title, frame in result.tables.items():
        if len(frame):
            parts.append(f"{title}:\n{_table(frame)}" if title else _table(frame))
    return "\n\n".join(parts)


def as_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [plain(inner) for inner in item]
        item = item.item() if hasattr(item, "item") else item
        if isinstance(item, float):
            return item + 0.0 if math.isfinite(item) else None  # -0.0 + 0.0 is 0.0
        return item

    return json.dumps(plain(value))


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return value + 0.0
        risky = (
            isinstance(value, str)
            and re.match(r"\s*[=+@-]|[\t\r]", value)
            and not re.fullmatch(r"-[\d.]+", value)
        )
        return f"'{value}" if risky else value

    with replacing(path, "utf-8-sig") as file:
        frame.map(cell).to_csv(file, index=False)


def show(text: str) -> None:
    """A reader that has seen enough, such as `head`, is no failure."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
