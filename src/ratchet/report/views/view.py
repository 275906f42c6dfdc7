"""What a result's report is made of."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from ratchet.charts.marks import Chart

Block = Markup | Chart | None


class Section(NamedTuple):
    """It is left out where a result gives it no blocks."""

    title: str
    blocks: Callable[[Any], Iterable[Block]]


class View(NamedTuple):
    question: str
    figures: Mapping[str, Callable[[Any], Chart]]
    """The first is the lead figure, which follows the headline."""
    sections: Mapping[str, Section]
