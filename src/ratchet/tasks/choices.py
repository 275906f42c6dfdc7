"""Multiple choice: a row's options, and which of them its gold answer means."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from ratchet.records.row import Row, parsed
from ratchet.tasks.golds import Golds, final_answer

PREFIXES = ("", "option_", "option", "choice_", "choice", "answer_", "op")
FROM_0 = "answer_index"
"""A column whose name says how it counts."""
_LETTERED = re.compile(r"\s*\(?([A-Za-z])\s?[).:]\s*")
_SEPARATORS = (r"\n+", r"(?: ?[,;])? (?=\(?[B-Jb-j] ?\))", r"\|", ";")


class Options(NamedTuple):
    texts: list[str]
    labels: list[str]
    """What the file calls them."""

    def __str__(self) -> str:
        return "\n".join(f"{LETTERS[place]}. {text}" for place, text in enumerate(self.texts))


def option_columns(row: Row) -> list[str]:
    """Columns that hold an option each: A, B, C, or option_1, option_2."""
    for prefix in PREFIXES:
        for marks in (LETTERS.lower(), "123456789") if prefix else (LETTERS.lower(),):
            found = list(takewhile(row.fields.__contains__, (prefix + mark for mark in marks)))
            if len(found) >= (2 if prefix else 3):
                return found
    return []


def options_of(row: Row, columns: Sequence[str]) -> Options | None:
    """`columns` is one that holds them all, or one for each."""
    given: Any = row.nested(columns[0]) if len(columns) == 1 else [row.text(c) for c in columns]
    if isinstance(given, str) and given.strip():
        given = _split(given.strip())
    if not given:
        return None
    labels, texts = _labels_and_texts(given)
    while texts and texts[-1] is None:
        texts.pop()
    if not 2 <= len(texts) <= len(LETTERS) or any(isinstance(t, list | dict | None) for t in texts):
        form = 'a list of 2 to 26 texts, as in ["red", "blue"], or one on each line'
        cure = "if they are no options, give --columns choices="
        raise row.error(f"the options in {', '.join(columns)} must be {form}; {cure}")
    labels = [str(label).strip().upper() for label in labels]
    return Options(_unlettered([str(text).strip() for text in texts]), labels[: len(texts)])


def _split(typed: str) -> list[str]:
    """Options that were typed in one cell. One that looks like a list has failed to parse."""
    if typed.startswith("["):
        return [typed]
    ways = (re.split(pattern, typed) for pattern in _SEPARATORS)
    return next((texts for texts in ways if len(texts) > 1), [typed])


def _labels_and_texts(given: Any) -> tuple[Sequence[Any], list[Any]]:
    if isinstance(given, dict) and {"label", "text"} <= given.keys():
        return given["label"], list(given["text"])
    if isinstance(given, dict):
        return list(given), list(given.values())
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if all(isinstance(option, dict) and {"label", "text"} <= option.keys() for option in listed):
        return [option["label"] for option in listed], [option["text"] for option in listed]
    return LETTERS, listed


def _unlettered(texts: list[str]) -> list[str]:
    marks = [_LETTERED.match(text) for text in texts]
    if "".join(mark[1].upper() if mark else "?" for mark in marks) != LETTERS[: len(texts)]:
        return texts
    return _unlettered(
        [text[mark.end() :] for text, mark in zip(texts, marks, strict=True) if mark]
    )


def _by_label(gold: str, options: Options) -> int | None:
    label = gold.strip("().* ").upper()
    return options.labels.index(label) if label in options.labels else None


def _by_text(gold: str, options: Options) -> int | None:
    texts = [text.casefold() for text in options.texts]
    if gold.casefold() in texts:
        return texts.index(gold.casefold())
    mark = _LETTERED.match(gold)  # as in "B) Paris"
    if not mark or (place := _by_label(mark[1], options)) is None:
        return None
    return place if texts[place] == gold[mark.end() :].casefold() else None


def _counting_from(first: int) -> Callable[[str, Options], int | None]:
    def place(gold: str, options: Options) -> int | None:
        index = re.fullmatch(r"(\d{1,2})(\.0)?", gold)
        found = int(index[1]) - first if index else -1
        return found if 0 <= found < len(options.texts) else None

    return place


READINGS = {
    "label": _by_label,
    "text": _by_text,
    "index": _counting_from(0),
    "number": _counting_from(1),
}
"""What a gold answer may be, in order of preference."""


def right_options(golds: Golds, options: Options) -> list[str]:
    """A gold answer such as `AC`, `A, C` or `["A", "C"]` names several, unless it is an option."""
    if len(golds) > 1 or _by_text(golds[0], options) is not None:
        return list(golds)
    if isinstance(listed := parsed(golds[0]), list) and listed:
        return list(map(str, listed))
    gold = final_answer(golds[0])
    letters = re.sub(r"\band\b|[\s,;&|()]", "", gold)
    are_labels = len(set(letters)) == len(letters) > 1 and set(letters) <= set(options.labels)
    return list(letters) if are_labels and letters.isalpha() else [gold]


def gold_letters(
    asked: Sequence[tuple[Row, list[str], Options]], column: str, reading: str | None
) -> list[str]:
    """Each row's right letters, as in `B` or `A, C`."""
    each = [(row, gold, options) for row, golds, options in asked for gold in golds]
    places = iter(_places(each, column, reading))
    letters = ({LETTERS[next(places)] for _ in golds} for _, golds, _ in asked)
    return [", ".join(sorted(right)) for right in letters]


def _places(
    asked: Sequence[tuple[Row, str, Options]], column: str, reading: str | None
) -> list[int]:
    """One reading must fit the whole file, since a single "2" could be any of three."""
    tried = [reading] if reading else list(READINGS)
    places = {name: [READINGS[name](gold, opts) for _, gold, opts in asked] for name in tried}
    fitting = [name for name in tried if None not in places[name]]
    if not fitting:
        best = min(places.values(), key=lambda found: found.count(None))
        row, gold, options = asked[best.index(None)]
        cause = f"the answer {gold[:60]!r} is not one of its {len(options.texts)} options"
        raise row.error(f"{cause}; if they are no options, give --columns choices=")
    first = asked[0][0]
    counting = f"answer_index={column} if they count from 0, or answer_number={column} if from 1"
    if fitting[0] == "text" and any(places[name] != places["text"] for name in fitting):
        raise first.error(
            "the answers could be the options' own text or their places; give --columns with "
            f"answer_text={column}, or {counting}"
        )
    if fitting == ["index", "number"] and column != FROM_0:
        raise first.error(
            f"the answers could count the options from 0 or from 1; give --columns {counting}"
        )
    return [place or 0 for place in places[fitting[0]]]
