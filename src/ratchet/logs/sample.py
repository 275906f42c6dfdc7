"""One logged reply, as every reader gives it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import NamedTuple

from ratchet.records.row import Row, as_list
from ratchet.tasks.gold_columns import Cell
from ratchet.tasks.golds import Golds


class Sample(NamedTuple):
    task: str
    text: str
    verdict: bool | None = None
    golds: Golds = ()
    finish: str = "stop"
    truth: bool | None = None
    """Where the log has a stronger check than the verifier."""
    reward: float | None = None
    prompt: str | None = None
    tokens: int | None = None
    """Of the reply, with any reasoning."""
    model: str | None = None


class Source(NamedTuple):
    """A log's samples in the order logged, and how they were found."""

    format: str
    samples: Iterable[Sample]
    columns: dict[str, str]
    """The column behind each role. A reader may fill it in as it goes."""
    filter: str | None = None
    warning: str | None = None
    gold_cells: Mapping[Golds, Cell] = {}
    """Where each sample's `golds` were first met, in a log whose columns are the user's own."""
    names_gold: bool = False
    """Whether the user named their column."""
    left_out: Sized = ()
    """Samples that the log itself marks as invalid."""


def each(reader: Callable[[Row], Iterable[Sample]], rows: Iterable[Row]) -> Iterator[Sample]:
    for row in rows:
        try:
            yield from reader(row)
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise row.error(f"a field is missing or has the wrong shape ({error!r})") from None


def targets(target: object) -> Golds:
    golds = (str(gold).strip() for gold in as_list(target) if gold is not None)
    return tuple(filter(None, golds))
