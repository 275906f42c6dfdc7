"""Runs a command, shows and writes its result, and gives its exit status."""

import json
import math
import os
import sys
import textwrap
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd

from ratchet.checks.verifier import Findings
from ratchet.cli.commands import COMMANDS
from ratchet.cli.inputs import executor_of, names_in
from ratchet.cli.solutions import Solutions
from ratchet.comparing.lesions import Scorecard
from ratchet.confidence.calibration import Calibration
from ratchet.display.labels import labels
from ratchet.display.result import Result
from ratchet.display.tables import cells, layout_of
from ratchet.errors import LEFT_TO_DO, STATUS, InputError, RunError, printable
from ratchet.experiment.runs import Runs
from ratchet.records.writing import prepare_output, replacing, runs_as_formula
from ratchet.search.stops import UNFINISHED
from ratchet.stats.comparison import Comparison

# Results as terminal text, JSON and CSV. A model's text stays text in each.

ROWS, LETTERS = 40, 60


def _table(frame: pd.DataFrame) -> str:
    """Columns of sentences are printed under it, since they would not fit."""
    layout, columns = layout_of(frame), cells(frame, ROWS)
    brief = {
        heading: _shortened(texts)
        for heading, texts in columns.items()
        if heading not in layout.prose
    }
    lines = [f"{layout.title}:"]
    if len(brief) > 1:
        lines.append(pd.DataFrame(brief).to_string(index=False))
    if len(frame) > ROWS:
        lines.append(f"… and {len(frame) - ROWS:,} more rows (see --csv or --json)")
    sentences = zip(*(columns[heading] for heading in layout.prose), strict=True)
    for name, texts in zip(next(iter(brief.values())), sentences, strict=False):
        said = printable("\n".join(filter(None, texts)))
        lines.append(textwrap.indent(f"{name}: {said}", "    ")[4:])
    return "\n".join(lines)


def _shortened(texts: list[str]) -> list[str]:
    lines = [printable(text).replace("\n", "\\n") for text in texts]
    short = labels(lines, LETTERS)
    return [short[line] for line in lines]


def _paragraph(text: str) -> str:
    """Names such as best-first are kept whole."""
    return textwrap.fill(printable(text), 100, break_on_hyphens=False)


def as_text(result: Result) -> str:
    paragraphs = [
        f"{printable(result.question)}\n{_paragraph(result.headline)}",
        *map(_paragraph, result.notes),
    ]
    shown = (
        frame for frame in result.tables.values() if len(frame) and not layout_of(frame).detail
    )
    return "\n\n".join([*paragraphs, *map(_table, shown)])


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
    def cell(value: object) -> object:
        if isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, float):
            return value + 0.0
        return f"'{value}" if isinstance(value, str) and runs_as_formula(value) else value

    with replacing(path, "utf-8-sig") as file:
        frame.map(cell).rename(columns=cell).to_csv(file, index=False)


def show(text: str) -> None:
    """A reader that has seen enough, such as `head`, is no failure."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again


# Runs a command, writes its files, and gives its exit status.

JUDGED = ("ab", "versus", "compare")
INPUTS = "tasks log verdicts inputs a b review stakes sure schema tools"
SEARCHING = ("solve", "versus", "ab")


def _paths(options: Namespace, *flags: str) -> dict[str, Path]:
    return {flag: Path(getattr(options, flag)) for flag in flags if getattr(options, flag, None)}


def _output_files(options: Namespace) -> dict[str, Path]:
    """They are checked before the run, so that its result is not lost to a bad name."""
    files = _paths(options, "save", "sft", "pairs", "csv", "out", "html")  # charts may crash
    inputs = {path.resolve() for path in _paths(options, *INPUTS.split()).values()}
    for typed in getattr(options, "cascade", None) or getattr(options, "among", None) or ():
        inputs |= {Path(name).resolve() for name in names_in([typed], options)}
    if len({path.resolve() for path in files.values()}) < len(files):
        raise InputError("two outputs name the same file")
    for flag, path in files.items():
        prepare_output(flag, path, inputs)
    return files


def _runs_of(result: Result) -> Runs:
    """Of solve, ab or versus."""
    behind: Any = result.sides[0] if isinstance(result, Comparison) else result
    runs: Runs = getattr(behind, "runs", behind)
    return runs


def _write(result: Result, flag: str, path: Path, options: Namespace, command_line: str) -> None:
    if flag == "save" and isinstance(result, Calibration):
        result.save(path)
    elif flag == "save":
        _runs_of(result).save(path)
    elif flag in ("sft", "pairs"):
        rows = _runs_of(result).export(flag, path, reasoning=options.reasoning)
        print(f"ratchet: wrote {rows:,} row{'s' * (rows != 1)} to {path}", file=sys.stderr)
    elif flag == "csv":
        write_csv(result.frame, path)
    elif flag == "out":
        with replacing(path) as file:
            print(as_json(result.to_dict()), file=file)
    else:
        result.to_html(path, command_line)


def _report(result: Result, files: dict[str, Path], options: Namespace, command_line: str) -> None:
    """Show a result, and write its files. One that fails does not cost the others."""
    show(as_json(result.to_dict()) if options.json else as_text(result))
    failures = []
    for flag, path in files.items():
        try:
            _write(result, flag, path, options, command_line)
        except BrokenPipeError:
            continue
        except (OSError, RunError) as error:
            failures.append(str(error))
    if failures:
        raise RunError("; ".join(failures))


def _has_work_left(runs: Runs, command: str) -> bool:
    is_unfinished = runs.frame["stop_reason"].isin(UNFINISHED).any()
    return bool(runs.waiting or (command == "solve" and is_unfinished))


def execute(options: Namespace, command_line: str) -> int:
    if getattr(options, "review", None) and options.command not in SEARCHING:
        raise InputError(f"--review works with {', '.join(SEARCHING)}, which can wait for a person")
    files = _output_files(options)
    # A user's verifier may print, and standard output is for the result.
    try:
        with redirect_stdout(sys.stderr), executor_of(options) as executor:
            result = COMMANDS[options.command](options, executor)
    except BaseException as error:
        if (runs := getattr(error, "runs", None)) and options.command in SEARCHING:
            result = Solutions(runs, runs.setup) if options.command == "solve" else runs
            try:
                _report(result, files, options, command_line)
            except RunError as unwritten:  # it must not hide why the run stopped
                print("ratchet:", printable(unwritten), file=sys.stderr)
        raise
    _report(result, files, options, command_line)
    if isinstance(result, Findings) and result.failed:
        raise RunError(result.headline)
    if options.command in SEARCHING and _has_work_left(_runs_of(result), options.command):
        return LEFT_TO_DO
    if isinstance(result, Calibration):
        return 1 if result.threshold is None else 0
    if isinstance(result, Scorecard):
        return 0 if result.all_load_bearing else 1
    return STATUS[str(result.verdict)] if options.command in JUDGED else 0
