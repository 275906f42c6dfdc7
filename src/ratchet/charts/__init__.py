"""Altair charts of any run. A chart's `description` is its caption in a report."""

from ratchet.charts.arms import curve, differences, rates
from ratchet.display.palette import by_arm

__all__ = ["by_arm", "curve", "differences", "rates"]
