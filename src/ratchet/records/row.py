"""One row of a file: which column plays which part, and the ways to read its cells."""

import ast
import datetime
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from ratchet.errors import InputError

# One row of a file, and the ways to read its cells.
#
# Nothing is retyped: a CSV cell stays text, and a JSON number keeps the digits it was written with.

LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_TRUTHS = dict.fromkeys(["true", "t", "1", "yes", "y", "pass", "passed", "correct"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "0", "no", "n", "fail", "failed", "incorrect"], False)
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")
_AMOUNT = r"[$€£]?(?:\d+(?:\.\d+)?|\d{1,3}(?:,\d{3})+\.\d+)|[$€£]\d[\d,]*"
_DOUBTFUL = {
    r"#(N/A|[A-Z/0]+[!?])|NaN|nan": "is a failed calculation; mend it or leave it empty",
    r"-?\d([.,]\d{1,14})?E\+(1[1-9]|[2-9]\d)": (
        "is how a spreadsheet rounds a long number, so digits may be lost; format the column as "
        "text and enter it again, or write it with a small e if it is exact"
    ),
    rf"\(({_AMOUNT})\)|({_AMOUNT})-": (
        "may be an accountant's negative number; write it with a leading minus, or with no sign"
    ),
}


class Row(NamedTuple):
    path: str
    line: int | str
    fields: dict[str, Any]
    """Under names in lower case, with underscores for spaces and hyphens."""
    decimal_comma: bool = False
    original: dict[str, Any] | None = None
    """The same, under the names as they were written, where those differ."""
    typed: tuple[str, ...] = ()
    """Columns whose cell looks like 1.234, and was saved as text rather than as a number."""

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

    def cell(self, name: str | None) -> Any:
        """With no column it is None, and not the unnamed index that pandas writes."""
        return self.fields.get(name) if name else None

    def nested(self, name: str | None) -> Any:
        """A cell that holds a list or an object, which a table has to write as text."""
        return parsed(self.cell(name))

    def truth(self, *names: str) -> bool | None:
        return self.as_truth(self.text(*names))

    def as_truth(self, value: object) -> bool | None:
        if value is None or value is True or value is False:
            return value
        text = str(value).strip()
        truth = _TRUTHS.get(re.sub(r"[.,]0+$", "", text.lower()))
        if truth is None and text:
            said = f"{text[:60]!r} is not a verdict"
            raise self.error(f"{said}; write true or false, 1 or 0, yes or no")
        return truth

    def gold(self, name: str) -> str | None:
        """A gold answer, unless a spreadsheet has spoilt it."""
        text = (self.text(name) or "").strip().translate(_WIDE_DIGITS)
        if isinstance(self.fields.get(name), datetime.date):
            cure = "format the column as text, and enter it again"
            raise self.error(f"the answer {text} is a date, as a spreadsheet makes of 1/2; {cure}")
        for pattern, cause in _DOUBTFUL.items():
            if re.fullmatch(pattern, text):
                raise self.error(f"the answer {text} {cause}")
        if re.fullmatch(r"-?[1-9]\d{0,2}([ \u00a0\u202f]\d{3})+([.,]\d+)?", text):
            text = "".join(text.split())
        return text or None


def parsed(value: Any) -> Any:
    """The list or object that a text spells in JSON or Python, or else the value as it is."""
    if isinstance(value, str) and value.strip()[:1] + value.strip()[-1:] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return ast.literal_eval(value.strip())
    return value


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


@lru_cache(4096)
def tidy_name(column: str) -> str:
    return re.sub(r"[\s-]+", "_", column.strip().lower())


@lru_cache(256)
def _tidy_names(columns: tuple[str, ...]) -> tuple[str, ...] | None:
    """None where they are tidy already. Most files have the same columns in every row."""
    names = tuple(map(tidy_name, columns))
    return None if names == columns else names


def row_of(path: str, line: int | str, value: object) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{path}:{line}: expected a JSON object, not {type(value).__name__}")
    names = _tidy_names(tuple(value))
    if names is None:
        return Row(path, line, value)
    fields = dict(zip(names, value.values(), strict=True))
    return Row(path, line, fields if len(fields) == len(value) else fields | value, False, value)


def header_of(path: str, line: int | str, cells: list[str]) -> list[str]:
    header, seen = [tidy_name(cell) for cell in cells], set()
    for column in filter(None, header):
        if column in seen:
            raise InputError(f"{path}:{line}: two columns are named {column}")
        seen.add(column)
    return header


# Which of a file's columns plays which part.

Roles = Mapping[str, tuple[str, ...]]
"""Each part that a column can play, with the names that it usually has, likeliest first."""

Given = Mapping[str, str] | str | None
"""A user's names for the parts: `{"text": "code"}`, or `"task=idx,text=code"`."""


class Columns:
    def __init__(self, roles: Roles, given: Given) -> None:
        parsed = _parsed(given, roles)
        self.given = {role: name for role, name in parsed.items() if name}
        self.unwanted = parsed.keys() - self.given.keys()
        """Roles that the user has given to no column."""
        taken = set(self.given.values())
        self.names = {role: tuple(n for n in roles[role] if n not in taken) for role in roles}
        self.names |= {role: (name,) if name else () for role, name in parsed.items()}

    def find(self, role: str, row: Row) -> str | None:
        return next((name for name in self.names[role] if name in row.fields), None)

    def present(self, role: str, row: Row) -> list[str]:
        """Every column that could play the part."""
        return [name for name in self.names[role] if name in row.fields]

    def with_inner(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Rows in which a name such as `question.stem` is a column of its own."""
        paths = [name for names in self.names.values() for name in names if "." in name]
        outer = {path.partition(".")[0] for path in paths}
        for row in rows:
            is_flat = outer.isdisjoint(row.fields)
            yield row if is_flat else row._replace(fields=_inner(row, paths) | row.fields)

    def require_given(self, row: Row) -> None:
        for role, name in self.given.items():
            if name not in row.fields:
                raise row.error(f"no column {name!r} for {role}; {listing(row)}")


def rivals(row: Row, role: str, what: str, first: str, second: str) -> InputError:
    """For two columns that could both be `what`, and differ in this row."""
    one, other = (f"{name} has {str(row.fields[name])[:40]!r}" for name in (first, second))
    cure = f"give --columns {role}={first} or {role}={second}"
    return row.error(f"two columns could be {what}, but {one} and {other}; {cure}")


def _inner(row: Row, paths: list[str]) -> dict[str, Any]:
    found = {}
    for path in paths:
        outer, *steps = path.split(".")
        with suppress(LookupError):
            found[path] = reduce(_part, steps, row.nested(outer))
    return found


def _part(value: Any, name: str) -> Any:
    """Of a list of pairs or of objects, that is the same part of each."""
    if isinstance(value, dict):
        return {tidy_name(str(key)): inner for key, inner in value.items()}[name]
    if not isinstance(value, list):
        raise LookupError
    if name.isdecimal() and not any(isinstance(item, list) for item in value):
        return value[int(name)]
    return [_part(item, name) for item in value]


def listing(row: Row) -> str:
    names = [name[:40] for name in row.fields if name]
    return f"the columns are {', '.join(names[:40])}{', …' if len(names) > 40 else ''}"


def _parsed(given: Given, roles: Roles) -> dict[str, str]:
    if isinstance(given, str):
        parts = [part.partition("=") for part in given.split(",") if part.strip()]
    else:
        parts = [(role, "=", column or "") for role, column in (given or {}).items()]
    named = {}
    for role, equals, column in parts:
        if tidy_name(role) not in roles or not equals:
            form = f"write ROLE=COLUMN, where a role is one of {', '.join(roles)}"
            raise InputError(f"columns: {role.strip()!r} is not understood; {form}")
        named[tidy_name(role)] = tidy_name(column)
    return named
