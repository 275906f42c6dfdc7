"""Rows of JSON Lines, JSON and CSV files, gzipped or not."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from ratchet.errors import InputError
from ratchet.records.row import LIKE_THOUSANDS, Row, as_list, header_of, row_of, tidy_name

MAX_LINE = 64 << 20
"""Characters in a line, and bytes in an archive member."""
MAX_DOCUMENT = 512 << 20
TITLE_LINES = 30
DELIMITERS = ",;\t|"
_FENCE = "```"  # left over where a table was copied from a chat
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_HALF_PAIR = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.I)
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_QUOTED_NUMBER = re.compile(f'"({LIKE_THOUSANDS.pattern})"')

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


def mended(text: str) -> str:
    """JSON in which half of a surrogate pair, as of an emoji that was cut off, is U+FFFD."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _HALF_PAIR.sub(lambda found: "\ufffd" if found[1] else found[0], text)


def parse_json(path: str, line: int, text: str) -> Any:
    try:
        value, end = _decoder.raw_decode(text) if text[:1] == "{" else (None, -1)
        return value if end == len(text) else _decoder.decode(text)  # the first way is quicker
    except json.JSONDecodeError as error:
        line += min(error.lineno - 1, text.rstrip().count("\n"))
        raise InputError(f"{path}:{line}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}:{line}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}:{line}: a number has too many digits; put it in quotes") from None


def text_rows(name: str, path: Path, columns: Collection[str]) -> Iterator[Row]:
    lines = numbered_lines(path)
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
            quoted = delimiter != "\t" or not _has_bare_quotes(path, number)
            return _csv_rows(name, number, rest, delimiter, quoted)
    number, text = next((number, text) for number, text in head if text.strip())
    raise no_header(f"{name}:{number}", re.split(f"[{DELIMITERS}]", text[:400].strip()))


def header_in(path: Path, columns: Collection[str]) -> tuple[str, list[str]]:
    """A table's delimiter and headings."""
    for number, text in islice(filled_lines(path), TITLE_LINES):
        if delimiter := _delimiter(text, columns):
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            return delimiter, header_of(str(path), number, cells)
    raise no_header(str(path), [])


class NoHeader(InputError):
    """No line of a file names a column that is wanted."""


def no_header(where: str, cells: list[str]) -> NoHeader:
    return NoHeader(
        f"{where}: neither a JSON object nor a CSV header that ratchet knows; it has "
        f"{', '.join(cells[:40])}. If that is the header, name its columns with --columns "
        "ROLE=COLUMN. If it is data, add a header above it, such as prompt,answer for tasks, or "
        "task,text,correct for a log"
    )


def _has_bare_quotes(path: Path, start: int) -> bool:
    """Whether tabs alone make a table of the file, in which some opening quote is just text."""
    widths, bare = set(), False
    for _, text in islice(numbered_lines(path), start - 1, None):
        if text.strip():
            cells = text.rstrip("\n").split("\t")
            widths.add(len(cells))
            bare = bare or any(c.startswith('"') and not _QUOTED.fullmatch(c) for c in cells)
    return bare and len(widths) == 1


def numbered_lines(path: Path) -> Lines:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    number = 0
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, text in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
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


def filled_lines(path: Path) -> Lines:
    """Return the lines that are not blank, with their numbers."""
    return ((number, text) for number, text in numbered_lines(path) if text.strip())


def _json_rows(name: str, lines: Lines) -> Iterator[Row]:
    start, first = next(lines)
    if first.lstrip().startswith("{") and first.strip() != "{":
        for number, text in chain([(start, first)], lines):
            if (line := text.strip()) and line != _FENCE:
                yield row_of(name, number, parse_json(name, number, mended(line)))
        return
    parts, size = [first], 0
    for _, text in lines:
        parts.append(text)
        if (size := size + len(text)) > MAX_DOCUMENT:
            raise InputError(f"{name}: over the {MAX_DOCUMENT >> 20} MiB limit; use JSON Lines")
    document = parse_json(name, start, mended("".join(parts)))
    for place, item in enumerate(as_list(document), 1):
        yield row_of(name, f"item {place}", item)


def _delimiter(header: str, columns: Collection[str]) -> str | None:
    for delimiter in DELIMITERS:
        cells = [tidy_name(cell.strip().strip('"')) for cell in header[:65536].split(delimiter)]
        if any(cell in columns for cell in cells):
            return delimiter if len(cells) > 1 else "\x1f"  # one column: a comma is just text
    return None


def _csv_rows(name: str, start: int, lines: Lines, delimiter: str, quoted: bool) -> Iterator[Row]:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    first = next(lines)[1]
    padded = f"{delimiter} " in first  # typed with a space after each separator
    in_quotes: set[str] = set()
    """The row's cells that look like 1.234 and have quotes, which the csv module does not tell."""

    def texts() -> Iterator[str]:
        yield first
        for _, text in lines:
            in_quotes.update(_QUOTED_NUMBER.findall(text) if '"' in text else ())
            yield text

    reader = csv.reader(
        texts(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=True,
    )
    line = start
    try:
        written = [cell.strip() for cell in next(reader)]
        header = header_of(name, start, written)
        line = start + reader.line_num
        for cells in reader:
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"{name}:{line}: {len(cells)} cells under {len(header)} headings; "
                    f"put quotes around text that contains {delimiter!r}"
                )
            repeats_header = cells[:1] and tidy_name(cells[0][:99]) == header[0]
            if "".join(cells).strip() not in ("", _FENCE) and not (
                repeats_header and [*map(tidy_name, cells)] == header
            ):
                fields = dict(zip(header, cells, strict=False))
                typed = tuple(n for n in fields if fields[n] in in_quotes) if in_quotes else ()
                original = None if written == header else dict(zip(written, cells, strict=False))
                yield Row(name, line, fields, delimiter == ";", original, typed)
            in_quotes.clear()
            line = start + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}:{line}: not valid CSV ({error}); check its quotes") from None
