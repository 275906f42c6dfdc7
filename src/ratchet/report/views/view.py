"""What a result's report is made of."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from ratchet.display.charts import Chart

Block = Markup | Chart | None


class Section(NamedTuple):
    """It is left out where a result gives it no blocks."""

    title: str
    blocks: Callable[[Any], Iterable[Block]]
    detail: bool = False
    """Whether it is folded, where it was not asked for by name."""


class View(NamedTuple):
    question: str | Callable[[Any], str]
    answer: Callable[[Any], str]
    """One sentence, for someone who has never heard of ratchet."""
    figures: Mapping[str, Callable[[Any], Chart]]
    """The first that has data is the lead figure, which follows the answer."""
    sections: Mapping[str, Section]
    key: Callable[[Any], Block] = lambda result: None
    """What the names in the answer and the lead figure stand for."""
