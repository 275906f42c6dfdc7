"""Rows of tables that are not text: Parquet files, Excel workbooks and those in memory."""

import importlib
import logging
import math
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sized
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ratchet.errors import InputError
from ratchet.records import text
from ratchet.records.row import LIKE_THOUSANDS, Row, header_of, row_of, tidy_name

# Rows of Parquet files and Excel workbooks, through pyarrow and openpyxl.

BATCH = 64
SHEET_DIGITS = 15
"""All that a spreadsheet keeps of a number."""
logger = logging.getLogger("ratchet")


def _library(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f'{name}: reading it needs an extra: pip install ".[tables]"') from None


def _require_size(where: str, what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{where}: {what} is over the {limit >> 20} MiB limit; use JSON Lines")


def parquet_rows(name: str, path: Path) -> Iterator[Row]:
    arrow, parquet = _library("pyarrow", name), _library("pyarrow.parquet", name)
    number = 0
    try:
        with parquet.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                size = file.metadata.row_group(group).total_byte_size
                _require_size(name, "a group of rows", size, text.MAX_DOCUMENT)
            for batch in file.iter_batches(BATCH):
                _require_size(
                    f"{name}:row {number + 1}", "a batch", batch.nbytes, text.MAX_DOCUMENT
                )
                for fields in _as_written(batch, arrow).to_pylist():
                    number += 1
                    size = sum(len(value) for value in fields.values() if isinstance(value, str))
                    _require_size(f"{name}:row {number}", "a row", size, text.MAX_LINE)
                    if any(value is not None for value in fields.values()):
                        yield row_of(name, f"row {number}", _without_nan(fields))
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"{name}: not a readable Parquet file: {error}") from None


def _as_written(batch: Any, arrow: Any) -> Any:
    """In 32 bits, 0.1 would otherwise come out as 0.10000000149."""
    for place, field in enumerate(batch.schema):
        if arrow.types.is_float32(field.type):
            shortest = batch[place].cast(arrow.string()).cast(arrow.float64())
            batch = batch.set_column(place, field.name, shortest)
    return batch


def _without_nan(fields: dict[str, Any]) -> dict[str, Any]:
    """pandas writes an empty cell as NaN."""
    return {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in fields.items()}


def sheet_rows(name: str, path: Path, columns: Collection[str]) -> Iterator[Row]:
    """The rows of the first visible sheet that has a header."""
    with _reading(name), closing(workbook(path, read_only=True)) as book:
        sheet, start = sheet_with_header(name, book, columns)
        yield from _rows_under(name, sheet, start)


def workbook(path: Path, *, read_only: bool = False, is_new: bool = False) -> Any:
    """To be read, it has the values of its formulas, and to be changed the formulas themselves."""
    openpyxl = _library("openpyxl", str(path))
    if is_new:
        return openpyxl.Workbook()
    with _reading(str(path)), warnings.catch_warnings(action="ignore"):  # of unknown styles
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        _require_size(str(path), "the workbook, unpacked,", size, text.MAX_DOCUMENT)
        return openpyxl.load_workbook(path, read_only=read_only, data_only=read_only)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: not a readable .xlsx workbook: {error}") from None


def sheet_with_header(name: str, book: Any, columns: Collection[str]) -> tuple[Any, int]:
    found, seen = [], list[str]()
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        if book.read_only:
            sheet.reset_dimensions()  # some writers record them wrongly
        for number, cells in enumerate(islice(sheet.values, text.TITLE_LINES), 1):
            names = [tidy_name(str(cell)) for cell in cells if cell is not None]
            seen = names if len(names) > len(seen) else seen
            if any(name in columns for name in names):
                found.append((sheet, number))
                break
    if not found:
        raise text.no_header(name, seen)
    if len(found) > 1:
        others = ", ".join(sheet.title for sheet, _ in found[1:])
        logger.warning("%s: only the sheet %s is read, and not %s", name, found[0][0].title, others)
    return found[0]


def _rows_under(name: str, sheet: Any, start: int) -> Iterator[Row]:
    rows = sheet.iter_rows(min_row=start)
    written = [str(cell.value or "").strip() for cell in next(rows)]
    header = header_of(name, start, written)
    for number, cells in enumerate(rows, start + 1):
        values = [_shown(cell) for cell in cells]
        is_blank = not any(str(value).strip() for value in values if value is not None)
        if not is_blank and [tidy_name(str(value or "")[:99]) for value in values] != header:
            filled = dict(zip(header, values, strict=False))
            texts = zip(header, (cell.value for cell in cells), strict=False)
            typed = (n for n, x in texts if isinstance(x, str) and LIKE_THOUSANDS.fullmatch(x))
            original = None if written == header else dict(zip(written, values, strict=False))
            yield Row(name, number, dict.fromkeys(header) | filled, False, original, tuple(typed))


def _shown(cell: Any) -> Any:
    """A value as the sheet shows it, where its format changes the meaning."""
    value = cell.value
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if "%" in cell.number_format:
        return f"{100 * value:.{SHEET_DIGITS}g}%"
    if abs(value) >= 10**SHEET_DIGITS:
        return f"{value:.5E}"
    if cell.number_format.strip("0") == "" and value == int(value):
        return str(int(value)).zfill(len(cell.number_format))
    return value if isinstance(value, int) else float(f"{value:.{SHEET_DIGITS}g}")


# Rows of a table that is in memory: a DataFrame, a `datasets` object, or any iterable of dicts.


def is_table(source: object) -> bool:
    """Whether iterating over it would give something other than its rows."""
    return (
        isinstance(source, Mapping) or hasattr(source, "columns") or hasattr(source, "with_format")
    )


def rows_of(name: str, source: Any, limit: int | None) -> Iterator[Row]:
    """A stream of unknown length is read up to the `limit` alone."""
    records = _records(name, source)
    for number, record in enumerate(
        islice(records, None if isinstance(source, Sized) else limit), 1
    ):
        if not isinstance(record, Mapping):
            raise InputError(f"{name}:row {number}: expected a dict, not {type(record).__name__}")
        fields = {str(column): _plain(value) for column, value in record.items()}
        if any(value is not None for value in fields.values()):
            yield row_of(name, f"row {number}", fields)


def _records(name: str, source: Any) -> Any:
    if isinstance(source, Mapping):
        keys = ", ".join(map(str, islice(source, 8)))
        cure = "choose one split, as in data['test'], or make a DataFrame of its columns"
        raise InputError(f"{name} has {keys}, and no rows; {cure}")
    if hasattr(source, "with_format"):  # `datasets` may be set to give frames or tensors
        return source.with_format(None)
    if hasattr(source, "itertuples"):
        return _of_pandas(name, source)
    for method in ("to_dicts", "to_pylist"):  # Polars and Arrow
        if hasattr(source, method):
            return getattr(source, method)()
    if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
        raise InputError(f"{name} is no file, family or table of tasks")
    return source


def _of_pandas(name: str, frame: Any) -> Iterator[dict[str, Any]]:
    """An index with a name is a column."""
    if all(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    if twice := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(f"{name}: two columns are named {twice[0]}")
    columns = [_cells(frame[column]) for column in frame.columns]
    return (dict(zip(frame.columns, cells, strict=True)) for cells in zip(*columns, strict=True))


def _cells(column: Any) -> list[Any]:
    """pandas makes floats of whole numbers where one is missing, and 0.1 in 32 bits is not 0.1."""
    cells = [
        None if is_missing else cell
        for cell, is_missing in zip(column.array, column.isna(), strict=True)
    ]
    if column.dtype.kind != "f":
        return cells
    numbers = [None if cell is None else float(str(cell)) for cell in cells]
    were_whole = None in numbers and all(
        x.is_integer() and abs(x) < 2**53 for x in filter(None, numbers)
    )
    return [None if x is None else int(x) for x in numbers] if were_whole else numbers


def _plain(value: Any) -> Any:
    """Arrays and tensors as lists, and NaN as an empty cell."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value
