"""Reads rows from JSON Lines, JSON and CSV files as people save them, gzipped or not.

Nothing is retyped: a CSV cell stays text, and a JSON number keeps the digits it was written with.
"""

import csv
import gzip
import json
import os
import re
import zlib
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from ratchet.errors import InputError

MAX_LINE = 64 << 20
"""Characters in a line, and bytes in an archive member."""
MAX_DOCUMENT = 512 << 20
TITLE_LINES = 30
DELIMITERS = ",;\t|"
_TRUTHS = dict.fromkeys(["true", "t", "1", "1.0", "yes", "y", "pass", "passed", "correct"], True)
_TRUTHS |= dict.fromkeys(
    ["false", "f", "0", "0.0", "no", "n", "fail", "failed", "incorrect"], False
)
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")
_FENCE = "```"  # left over where a table was copied from a chat
_UNDECODED = re.compile("[\udc80-\udcff\0]")

Lines = Iterator[tuple[int, str]]


class _Written(float):
    """A JSON number that prints as it was written."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


_decoder = json.JSONDecoder(parse_float=_Written)


class Row(NamedTuple):
    path: str
    line: int | str
    fields: dict[str, Any]
    """Under names in lower case, with underscores for spaces and hyphens."""
    decimal_comma: bool = False

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {cause}")

    def text(self, *names: str) -> str | None:
        """The first of these fields that is filled in."""
        for name in names:
            value = self.fields.get(name)
            if isinstance(value, (dict, list)):
                raise self.error(f"{name} must be text or a number, not a {type(value).__name__}")
            if value is not None and (text := str(value)) and not text.isspace():
                return text
        return None

    def truth(self, *names: str) -> bool | None:
        for name in names:
            if (value := self.fields.get(name)) is True or value is False:
                return value
        text = self.text(*names)
        if text is None:
            return None
        truth = _TRUTHS.get(re.sub(r"[.,]0+$", "", text.strip().lower()))
        if truth is None:
            raise self.error(f"{text!r} is not a verdict; write true or false, 1 or 0, yes or no")
        return truth

    def gold(self, *names: str) -> str | None:
        """A gold answer. A spreadsheet that separates with semicolons writes 3.5 as 3,5."""
        text = (self.text(*names) or "").strip().translate(_WIDE_DIGITS)
        if re.fullmatch(r"#(N/A|[A-Z/0]+[!?])|NaN|nan", text):
            raise self.error(
                f"the answer {text} is a failed calculation; mend it or leave it empty"
            )
        if re.fullmatch(r"-?[1-9]\d{0,2}([ \u00a0\u202f]\d{3})+([.,]\d+)?", text):
            text = "".join(text.split())
        if self.decimal_comma and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text):
            raise self.error(
                f"{text} is ambiguous in a file separated by semicolons; write thousands with no "
                "separator, or add a fourth decimal place"
            )
        if self.decimal_comma and re.fullmatch(r"-?(\d+|\d{1,3}(\.\d{3})+),\d+", text):
            return text.replace(".", "").replace(",", ".")
        return text or None


@lru_cache(4096)
def _name(column: str) -> str:
    return re.sub(r"[\s-]+", "_", column.strip().lower())


@lru_cache(256)
def _names(columns: tuple[str, ...]) -> tuple[str, ...] | None:
    """None where they are tidy already. Most files have the same columns in every row."""
    names = tuple(map(_name, columns))
    return None if names == columns else names


def row_of(path: str, line: int | str, value: object) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{path}:{line}: expected a JSON object, not {type(value).__name__}")
    names = _names(tuple(value))
    fields = value if names is None else dict(zip(names, value.values(), strict=True))
    return Row(path, line, fields if len(fields) == len(value) else fields | dict(value))


def parse_json(path: str, line: int, text: str) -> Any:
    try:
        return _decoder.decode(text)
    except json.JSONDecodeError as error:
        line += min(error.lineno - 1, text.rstrip().count("\n"))
        raise InputError(f"{path}:{line}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}:{line}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}:{line}: a number has too many digits; put it in quotes") from None


def read_rows(path: str | os.PathLike[str], columns: Collection[str]) -> Iterator[Row]:
    """The rows of a file. The header of a CSV file is the first line with one of `columns`."""
    name, lines = str(path), numbered_lines(Path(path).expanduser())
    head = list(islice(lines, TITLE_LINES))
    while head and not any(text.strip() for _, text in head):
        head = list(islice(lines, TITLE_LINES))
    if not head:
        raise InputError(f"{name}: the file is empty")
    for place, (number, text) in enumerate(head):
        rest = chain(head[place:], lines)
        if re.match(r'\s*(\{\s*("|$)|\[\s*(\{|\]|$))', text):
            return _json_rows(name, rest)
        if delimiter := _delimiter(text, columns):
            return _csv_rows(name, number, rest, delimiter)
    first = next(number for number, text in head if text.strip())
    raise InputError(
        f"{name}:{first}: neither a JSON object nor a CSV header with one of: {', '.join(columns)}"
    )


def numbered_lines(path: Path) -> Lines:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    number = 0
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(text) > MAX_LINE:
                    raise InputError(
                        f"{path}:{number}: a line is over the {MAX_LINE >> 20} MiB limit"
                    )
                if ("\0" in text or not text.isascii()) and _UNDECODED.search(text):
                    raise InputError(
                        f"{path}:{number}: not UTF-8 text, or has a NUL; save it as UTF-8"
                    )
                yield number, text
    except (OSError, EOFError, zlib.error) as error:
        where = f"{path}:{number + 1}" if number else path
        raise InputError(f"{where}: {getattr(error, 'strerror', None) or error}") from None


def _json_rows(name: str, lines: Lines) -> Iterator[Row]:
    start, first = next(lines)
    if first.lstrip().startswith("{") and first.strip() != "{":
        for number, text in chain([(start, first)], lines):
            if text.strip() not in ("", _FENCE):
                yield row_of(name, number, parse_json(name, number, text))
        return
    parts, size = [first], 0
    for _, text in lines:
        parts.append(text)
        if (size := size + len(text)) > MAX_DOCUMENT:
            raise InputError(f"{name}: over the {MAX_DOCUMENT >> 20} MiB limit; use JSON Lines")
    document = parse_json(name, start, "".join(parts))
    for place, item in enumerate(document if isinstance(document, list) else [document], 1):
        yield row_of(name, f"item {place}", item)


def _delimiter(header: str, columns: Collection[str]) -> str | None:
    for delimiter in DELIMITERS:
        cells = [_name(cell.strip().strip('"')) for cell in header[:65536].split(delimiter)]
        if any(cell in columns for cell in cells):
            return delimiter if len(cells) > 1 else "\x1f"  # one column: a comma is just text
    return None


def _csv_rows(name: str, start: int, lines: Lines, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    first = next(lines)[1]
    padded = f"{delimiter} " in first  # typed with a space after each separator
    texts = chain([first], (text for _, text in lines))
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=padded, strict=True)
    line = start
    try:
        header = [_name(cell) for cell in next(reader)]
        if twice := [column for column in header if column and header.count(column) > 1]:
            raise InputError(f"{name}:{start}: two columns are named {twice[0]}")
        line = start + reader.line_num
        for cells in reader:
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"{name}:{line}: {len(cells)} cells under {len(header)} headings; "
                    f"put quotes around text that contains {delimiter!r}"
                )
            repeats_header = cells[:1] and _name(cells[0][:99]) == header[0]
            if "".join(cells).strip() not in ("", _FENCE) and not (
                repeats_header and [*map(_name, cells)] == header
            ):
                yield Row(name, line, dict(zip(header, cells, strict=False)), delimiter == ";")
            line = start + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}:{line}: not valid CSV ({error}); check its quotes") from None
