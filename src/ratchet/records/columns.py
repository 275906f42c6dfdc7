"""Which of a file's columns plays which part."""

from collections.abc import Mapping

from ratchet.errors import InputError
from ratchet.records.row import Row, tidy_name

Roles = Mapping[str, tuple[str, ...]]
"""Each part that a column can play, with the names that it usually has, likeliest first."""

Given = Mapping[str, str] | str | None
"""A user's names for the parts: `{"text": "code"}`, or `"task=idx,text=code"`."""


class Columns:
    def __init__(self, roles: Roles, given: Given) -> None:
        self.given = _parsed(given, roles)
        taken = set(self.given.values())
        self.names = {role: tuple(n for n in roles[role] if n not in taken) for role in roles}
        self.names |= {role: (name,) for role, name in self.given.items()}

    def find(self, role: str, row: Row) -> str | None:
        return next((name for name in self.names[role] if name in row.fields), None)

    def require_given(self, row: Row) -> None:
        for role, name in self.given.items():
            if name not in row.fields:
                raise row.error(f"no column {name!r} for {role}; {listing(row)}")


def listing(row: Row) -> str:
    names = [name[:40] for name in row.fields if name]
    return f"the columns are {', '.join(names[:40])}{', …' if len(names) > 40 else ''}"


def _parsed(given: Given, roles: Roles) -> dict[str, str]:
    if isinstance(given, str):
        pairs = [part.partition("=")[::2] for part in given.split(",") if part.strip()]
    else:
        pairs = list((given or {}).items())
    named = {}
    for role, column in pairs:
        if tidy_name(role) not in roles or not column.strip():
            form = f"write ROLE=COLUMN, where a role is one of {', '.join(roles)}"
            raise InputError(f"columns: {role.strip()}={column} is not understood; {form}")
        named[tidy_name(role)] = tidy_name(column)
    return named
