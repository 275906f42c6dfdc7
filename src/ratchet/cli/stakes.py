"""Reads --stakes: pairs as they are typed, or a file of them."""

import os
import re
from argparse import Namespace
from contextlib import suppress

from ratchet.cli.inputs import tasks_of
from ratchet.errors import InputError
from ratchet.records import read_rows
from ratchet.records.row import LIKE_THOUSANDS, Row
from ratchet.records.text import NoHeader
from ratchet.tasks.files import ROLES

TASKS, STAKES = ("task", *ROLES["id"]), ("stake", "stakes")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def stakes_in(options: Namespace) -> dict[str, float] | None:
    """Return the stakes by task id, without those of the tasks that --limit leaves out."""
    if options.stakes is None:
        return None
    path, ids = os.path.expanduser(options.stakes), []
    is_task_file = options.tasks and os.path.realpath(options.tasks) == os.path.realpath(path)
    if options.tasks and (is_task_file or options.limit):
        ids = [task.id for task in tasks_of(Namespace(**vars(options) | {"limit": None}))]
    stakes = _of_file(path, ids if is_task_file else []) if os.path.isfile(path) else _typed(path)
    left_out = set(ids[options.limit :] if options.limit else ())
    return {task: stake for task, stake in stakes.items() if task not in left_out}


def _typed(given: str) -> dict[str, float]:
    stakes = {}
    for pair in filter(str.strip, given.split(",")):
        task, _, stake = pair.rpartition("=")
        if not (task.strip() and (number := _number(stake))):
            wanted = "ID=NUMBER,… with numbers above 0, or a file with the columns task and stake"
            raise InputError(f"--stakes takes {wanted}; {pair.strip()!r} is neither")
        stakes[task.strip()] = number
    return stakes


def _of_file(path: str, ids: list[str]) -> dict[str, float]:
    """The task file itself comes with the `ids` of its rows. An empty cell is the usual stake."""
    stakes = {}
    with suppress(NoHeader):
        for index, row in enumerate(read_rows(path, STAKES)):
            if (text := row.text(*STAKES)) is not None:
                if not (task := ids[index] if ids else row.text(*TASKS)):
                    raise row.error("this stake has no task; give its id in a column named task")
                stakes[task.strip()] = _in_cell(row, text)
    if not stakes:
        raise InputError(f"{path}: no row has a stake; it needs the columns task and stake")
    return stakes


def _in_cell(row: Row, text: str) -> float:
    digits = "".join(text.split())
    if row.decimal_comma and LIKE_THOUSANDS.fullmatch(digits.replace(",", ".")):
        raise row.error(f"the stake {text} can be read in two ways; write it as 1000, or as 1,0")
    if _GROUPED.fullmatch(digits) and not row.decimal_comma:
        digits = digits.replace(",", "")
    if not (number := _number(digits.replace(",", "."))):
        raise row.error(f"the stake {text!r:.60} is not a number above 0")
    return number


def _number(text: str) -> float | None:
    try:
        return float(text) if float(text) > 0 else None
    except ValueError:
        return None
