"""Reads rows from files as people save them: JSON Lines, JSON, CSV, Parquet and .xlsx."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from ratchet.errors import InputError
from ratchet.records.reading import parquet_rows, sheet_rows, text_rows
from ratchet.records.row import Row

FilePath = str | os.PathLike[str]


def read_rows(path: FilePath, columns: Collection[str]) -> Iterator[Row]:
    """Return a file's rows. A table's header is its first line with one of the `columns`."""
    name, file = str(path), Path(path).expanduser()
    match file.suffix.lower():
        case ".parquet" | ".pq":
            return parquet_rows(name, file)
        case ".xlsx" | ".xlsm":
            return sheet_rows(name, file, columns)
        case ".xls" | ".ods" | ".numbers" | ".arrow":
            raise InputError(f"{name}: this format is not read; save it as .xlsx, Parquet or CSV")
    return text_rows(name, file, columns)
