"""Estimators, intervals, and the one rule that turns a paired comparison into a verdict."""

from ratchet.draws.spending import money
from ratchet.rounding import steady
from ratchet.stats.choosing import break_even
from ratchet.stats.comparison import adjusted, has_room
from ratchet.stats.estimators import herfindahl
from ratchet.stats.intervals import mean_interval, tasks_to_plan
from ratchet.stats.theory import exclusion, iid

__all__ = [
    "adjusted",
    "break_even",
    "exclusion",
    "has_room",
    "herfindahl",
    "iid",
    "mean_interval",
    "money",
    "steady",
    "tasks_to_plan",
]
