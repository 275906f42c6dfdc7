"""Which of a task file's columns has the gold answers. Where several could, they must agree."""

from collections.abc import Sequence

from ratchet import answers
from ratchet.records.columns import Columns, rivals
from ratchet.records.row import Row, parsed
from ratchet.tasks.choices import FROM_0, READINGS, Options, gold_letters, right_options
from ratchet.tasks.gold_cells import Cell, cell_of, is_same, read_golds
from ratchet.tasks.keys import suited_key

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

    def read(self, decimal: str | None, has_key: bool) -> list[tuple[str, ...]]:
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

    def as_letters(self, golds: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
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
