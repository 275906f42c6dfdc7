"""A task file's gold answers: which column has them, and what its cells mean."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from ratchet import answers
from ratchet.errors import InputError
from ratchet.records.row import Columns, Row, as_list, parsed, rivals
from ratchet.tasks.choices import FROM_0, READINGS, Options, gold_letters, right_options
from ratchet.tasks.golds import Golds, final_answer
from ratchet.tasks.keys import suited_key

# A file's gold answers, read together: one cell often cannot say what it means.

ALIASES = ("aliases", "answer_aliases")
DECIMALS = ("point", "comma")

_PARTS = ("value", "text", "target", *ALIASES)
"""Where an object has its gold answers, as in TriviaQA and SQuAD."""
_PLACEHOLDER = re.compile(r"n[/.]?a\.?|null|none|nil|tbd|todo|missing|[-–—?]+", re.I)
_OTHER_LITERAL = re.compile(r"""\[(?!\s*["']).*\]|\{.*\}|\(.*,.*\)|'.*'""", re.S)
_TAIL = r"( ?\D+)?"
_WITH_COMMA = re.compile(rf"-?(\d+|\d{{1,3}}(\.\d{{3}})+),\d+{_TAIL}")
_WITH_POINT = re.compile(rf"-?[$€£]?[\d,]*\.\d+{_TAIL}")
_EITHER_WAY = re.compile(rf"-?[1-9]\d{{0,2}}([.,])\d{{3}}{_TAIL}")


class Cell(NamedTuple):
    """A row's gold answers, as they are written."""

    golds: Golds
    column: str
    row: Row
    """Without its fields, for an error to name."""


def cell_of(row: Row, column: str | None, any_of: bool = False) -> Cell:
    """With `any_of`, a list is of right answers. Otherwise the whole file decides what it is."""
    given = row.nested(column) if any_of else row.cell(column)
    if isinstance(given, dict):
        named = {str(name).lower(): value for name, value in given.items()}
        if parts := [named[part] for part in _PARTS if part in named]:
            given, any_of = [gold for part in parts for gold in as_list(part)], True
    if isinstance(given, list) and len(given) > 1 and not any_of:
        if not all(isinstance(gold, str) for gold in given):
            raise row.error(f"{column} is a list; {_cure_for_lists(column or '')}")
        given = json.dumps(given, ensure_ascii=False)
    values = as_list(given).copy()
    if any(value not in (None, "") for value in values):
        values += [alias for name in ALIASES for alias in as_list(row.nested(name))]
    golds = (row._replace(fields={"answer": value}).gold("answer") for value in values)
    place = row._replace(fields={}, original=None)
    return Cell(tuple(dict.fromkeys(filter(None, golds))), column or "", place)


def _cure_for_lists(column: str) -> str:
    return (
        f"give --columns answers={column} if any of its items is right, answer={column} if it is "
        "written as text and is one answer, or answer= if it is no gold answer"
    )


def listed_texts(gold: str) -> list[str] | None:
    """The items of a list of texts that was saved as text, as `['Lima']` was."""
    items = parsed(gold)
    is_listed = isinstance(items, list) and items and all(isinstance(i, str) for i in items)
    return items if is_listed else None


def is_same(first: Cell, second: Cell) -> bool:
    """Whether two columns give one gold answer, though one may be worked or have aliases."""
    one, other = (
        {_gist(item) for gold in cell.golds for item in listed_texts(gold) or [gold]}
        for cell in (first, second)
    )
    return bool(one & other)


def _gist(gold: str) -> str | None:
    final = final_answer(gold)
    key = suited_key([final]).key
    return (answers.math if key is answers.number else key)(final) or final


def read_golds(
    cells: Sequence[Cell], decimal: str | None, is_named: bool, has_key: bool
) -> list[Golds]:
    """Each cell's right answers. The user may have named the column, and may have named a key."""
    if decimal not in (None, *DECIMALS):
        raise InputError(f"decimal must be point or comma, not {decimal!r}")
    golds = [tuple(map(final_answer, each)) for each in _without_lists(cells, is_named)]
    if not has_key:
        _refuse_placeholders(cells, golds)
    return _with_points(cells, golds, decimal)


def _without_lists(cells: Sequence[Cell], is_named: bool) -> list[Golds]:
    """Among other values of a program, a list is one answer. Lists of one item are never that."""
    lists = [listed_texts(cell.golds[0]) if len(cell.golds) == 1 else None for cell in cells]
    if not any(lists) or any(_OTHER_LITERAL.fullmatch(g) for c in cells for g in c.golds):
        return [cell.golds for cell in cells]
    if all(len(items) > 1 for items in lists if items):
        if is_named:
            return [cell.golds for cell in cells]
        cell = next(cell for cell, items in zip(cells, lists, strict=True) if items)
        raise cell.row.error(f"{cell.column} is a list; {_cure_for_lists(cell.column)}")
    return [tuple(items or cell.golds) for cell, items in zip(cells, lists, strict=True)]


def _refuse_placeholders(cells: Sequence[Cell], golds: list[Golds]) -> None:
    firsts = [(cell, each[0]) for cell, each in zip(cells, golds, strict=True) if each]
    missing = [(cell, gold) for cell, gold in firsts if _PLACEHOLDER.fullmatch(gold)]
    others = (gold for _, gold in firsts if not _PLACEHOLDER.fullmatch(gold))
    if missing and suited_key(others).key in (answers.number, answers.choice, answers.boolean):
        cell, gold = missing[0]
        raise cell.row.error(
            f"the answer {gold} looks like a missing value; mend it or leave it empty, or give "
            "--key phrase if it is an answer"
        )


def _with_points(cells: Sequence[Cell], golds: list[Golds], decimal: str | None) -> list[Golds]:
    """3,5 is 3.5. Whether 1.234 is a thousand or about one may be for the user to say."""
    every = [(cell, gold) for cell, each in zip(cells, golds, strict=True) for gold in each]
    clear = [gold for _, gold in every if not _EITHER_WAY.fullmatch(gold)]
    are_numbers = suited_key(gold for _, gold in every).key is answers.number
    has_commas = are_numbers and any(map(_WITH_COMMA.fullmatch, clear))
    has_points = any(map(_WITH_POINT.fullmatch, clear))
    for cell, gold in every if decimal is None else ():
        if either := _EITHER_WAY.fullmatch(gold):
            is_typed = either[1] == "." and cell.column in cell.row.typed and not has_points
            if cell.row.decimal_comma or has_commas or is_typed:
                raise cell.row.error(
                    f"{gold} is ambiguous, since its {either[1]!r} may mark decimals or thousands; "
                    "give --decimal point or --decimal comma"
                )

    def read(cell: Cell, gold: str) -> str:
        is_comma = decimal == "comma" or (not decimal and (has_commas or cell.row.decimal_comma))
        if is_comma and (_WITH_COMMA.fullmatch(gold) or _EITHER_WAY.fullmatch(gold)):
            return gold.replace(".", "").replace(",", ".")
        return gold

    return [tuple(read(c, gold) for gold in each) for c, each in zip(cells, golds, strict=True)]


# Which of a task file's columns has the gold answers. Where several could, they must agree.

CHOICE_ANSWERS = ("correct", "correct_option", "label")
"""Names that mean the gold answer only beside options, or where they hold yes or no."""
NAMED_ROLES = ("answers", "answer_index", "answer_number", "answer_text")


class GoldColumns:
    def __init__(
        self,
        rows: list[Row],
        every: Row,
        columns: Columns,
        options: Sequence[Options | None],
        choices: list[str],
    ) -> None:
        """`every` is a row with all the columns. `choices` are those that hold the options."""
        self.rows, self.columns, self.options, self.choices = rows, columns, options, choices
        self.role = next((role for role in NAMED_ROLES if role in columns.given), "answer")
        self.is_named = self.role in columns.given.keys() | columns.unwanted
        self.names = columns.present(self.role, every)
        if not self.is_named:
            self.names += [name for name in CHOICE_ANSWERS if self._may_be_gold(name, every)]
        self.names = [n for n in self.names if any(_is_filled(row, n) for row in rows)]

    def _may_be_gold(self, name: str, every: Row) -> bool:
        """Beside a column that is surely gold, only letters for the options are its rival."""
        if name not in every.fields or name in self.columns.given.values():
            return False
        key = suited_key(str(row.fields[name]) for row in self.rows if _is_filled(row, name)).key
        if any(_is_filled(row, sure) for row in self.rows for sure in self.names):
            return bool(self.choices) and key in (answers.choice, answers.choices)
        return bool(self.choices) or key is answers.boolean

    def read(self, decimal: str | None, has_key: bool) -> list[Golds]:
        """A gold answer that names options stays as it is written, for `as_letters`."""
        cells = list(map(self._cell, self.rows, self.options))
        free = [cell for cell, options in zip(cells, self.options, strict=True) if not options]
        read = iter(read_golds(free, decimal, self.is_named, has_key))
        return [
            c.golds if opts else next(read) for c, opts in zip(cells, self.options, strict=True)
        ]

    def _cell(self, row: Row, options: Options | None) -> Cell:
        def cell(name: str) -> Cell:
            is_listed = bool(options) and isinstance(row.fields.get(name), list)
            return cell_of(row, name, any_of=is_listed or "answers" in (self.role, name))

        filled = [each for each in map(cell, self.names) if each.golds]
        if not filled:
            return cell_of(row, None)
        first, *others = filled
        for other in others:
            if not (_same_options(first, other, options) if options else is_same(first, other)):
                raise rivals(row, "answer", "the gold answer", first.column, other.column)
        aliases = [other.golds for other in others if len(other.golds) > 1 and not options]
        return first._replace(golds=tuple(dict.fromkeys(sum(aliases, first.golds))))

    def as_letters(self, golds: list[Golds]) -> list[Golds]:
        asked = {
            place: (row, right_options(golds[place], options), options)
            for place, (row, options) in enumerate(zip(self.rows, self.options, strict=True))
            if options and golds[place]
        }
        if not asked:
            return golds
        column = next(iter(self.names), "")
        questions = list(asked.values())
        letters = gold_letters(questions, column, self._reading(column, questions))
        lettered = dict(zip(asked, letters, strict=True))
        return [(lettered[place],) if place in asked else each for place, each in enumerate(golds)]

    def _reading(self, column: str, asked: list[tuple[Row, list[str], Options]]) -> str | None:
        """A typed number beside a list of strings is an index, even if it is one of them too."""
        if self.role.startswith("answer_"):
            return self.role.removeprefix("answer_")
        for row, golds, options in asked:
            listed = row.fields.get(self.choices[0])
            are_texts = isinstance(listed, list) and all(isinstance(text, str) for text in listed)
            if type(row.fields.get(column)) is not int or not are_texts:
                return None
            if golds[0] not in options.texts or int(golds[0]) >= len(options.texts):
                return None
        return "index"


def _is_filled(row: Row, name: str) -> bool:
    value = parsed(row.fields.get(name))
    return value is not None and value != [] and bool(str(value).strip())


def _same_options(first: Cell, second: Cell, options: Options) -> bool:
    """Whether some reading of each gives the same options, as "B" and the index 1 do."""

    def readings(cell: Cell) -> set[frozenset[int | None]]:
        golds = right_options(cell.golds, options)
        ways = [READINGS["index"]] if cell.column == FROM_0 else READINGS.values()
        places = (frozenset(read(gold, options) for gold in golds) for read in ways)
        return {found for found in places if None not in found}

    return bool(readings(first) & readings(second))
