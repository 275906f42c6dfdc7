"""Which of a file's columns plays which part."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from ratchet.errors import InputError
from ratchet.records.row import Row, tidy_name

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
        self.names |= {role: (name,) for role, name in self.given.items()}
        self.names |= dict.fromkeys(self.unwanted, ())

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
        if outer in row.fields:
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
