"""Adds rows of text to a table that someone else edits, and changes nothing that is there."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ratchet.records import tables, text
from ratchet.records.row import header_of
from ratchet.records.writing import in_place_of, runs_as_formula

_PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d{0,10}")
_MONTH = r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+"
_CONVERTED = re.compile(
    rf"(?=.*\d)(?:[\d\s.,:/%$€£¥()e+-]|{_MONTH}|[ap]m)++|true|false|#\S+|'.*", re.I | re.S
)
"""What a spreadsheet may take for a number, a date, a truth, an error or a mark of text."""

Cells = Mapping[str, str]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def headings(path: Path, columns: Collection[str]) -> list[str]:
    """Those of the first line that has one of `columns`."""
    if not is_workbook(path):
        return text.header_in(path, columns)[1]
    with closing(tables.workbook(path, read_only=True)) as book:
        return _sheet_of(path, book, columns)[1]


def append_rows(path: Path, columns: Sequence[str], rows: Sequence[Cells]) -> None:
    """Each cell goes under its heading. A new file has the `columns`."""
    is_new = not (path.exists() and path.stat().st_size)
    try:
        with in_place_of(path) as new:  # so that a full disk cannot tear the table
            (_to_workbook if is_workbook(path) else _to_text)(path, new, columns, rows, is_new)
    except OSError as error:
        cure = "if another program has it open, close it and run again"
        raise OSError(f"{path}: no rows were added: {error.strerror or error}; {cure}") from error


def _to_text(
    path: Path, new: Path, columns: Sequence[str], rows: Sequence[Cells], is_new: bool
) -> None:
    if is_new:
        delimiter, names = "\t" if path.suffix.lower() == ".tsv" else ",", list(columns)
        start = f"\ufeff{delimiter.join(names)}\r\n"  # the mark tells Excel that it is UTF-8
    else:
        delimiter, names = text.header_in(path, columns)
        new.write_bytes(old := path.read_bytes())
        start = "" if old.endswith((b"\n", b"\r")) else "\r\n"
    with new.open("a", encoding="utf-8", newline="") as file:
        file.write(start)
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([_as_text(row.get(name, "")) for name in names] for row in rows)


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell, or saving it as something else."""
    is_changed = runs_as_formula(cell) or _CONVERTED.fullmatch(cell)
    return f"'{cell}" if is_changed and not _PLAIN_NUMBER.fullmatch(cell) else cell


def _to_workbook(
    path: Path, new: Path, columns: Sequence[str], rows: Sequence[Cells], is_new: bool
) -> None:
    book = tables.workbook(path, is_new=is_new)
    if is_new:
        book.active.append(columns)
    sheet, names = _sheet_of(path, book, columns)
    filled = (cells[0].row for cells in sheet.iter_rows() if any(c.value for c in cells))
    for number, row in enumerate(rows, max(filled) + 1):
        for column, name in enumerate(names, 1):
            if row.get(name):
                cell = sheet.cell(number, column, row[name])
                cell.data_type, cell.number_format = "s", "@"
    book.save(new)


def _sheet_of(path: Path, book: Any, columns: Collection[str]) -> tuple[Any, list[str]]:
    sheet, start = tables.sheet_with_header(str(path), book, columns)
    cells = next(sheet.iter_rows(min_row=start, values_only=True))
    return sheet, header_of(str(path), start, [str(cell or "") for cell in cells])
