"""The range that scores can take. In shares of it, a comparison has no units."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ratchet.rounding import DECIMALS

Array = NDArray[np.float64]


class Scale(NamedTuple):
    lowest: float
    highest: float

    @classmethod
    def of(cls, scores: Array) -> "Scale":
        """For scores in unknown units. If all are the same, it reaches from there to zero."""
        rough = cls(float(scores.min()), float(scores.max()))
        lowest, highest = map(rough.steady, rough)
        if highest - lowest > rough._noise:
            return cls(lowest, highest)
        return cls(min(lowest, 0.0), max(highest, 0.0)) if lowest else RATES

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    @property
    def _places(self) -> int:
        largest = max(abs(self.lowest), abs(self.highest)) or 1.0
        return DECIMALS - round(math.log10(largest))

    @property
    def _noise(self) -> float:
        """Scores no further apart than this differ by rounding alone."""
        return 2 * 10.0**-self._places

    def steady(self, value: float) -> float:
        """Without its last bits, however large or small the unit is. Never -0.0."""
        return round(float(value), self._places) + 0.0

    def shares(self, scores: Array) -> Array:
        """From 0 at the lowest to 1 at the highest, and exactly those at the two ends."""
        above, below = (
            self.shares_apart(scores, self.lowest),
            self.shares_apart(scores, self.highest),
        )
        return np.where(below == 0, 1.0, above)

    def shares_apart(self, a: Array, b: Array | float) -> Array:
        return np.where(np.abs(a - b) > self._noise, (a - b) / self.span, 0.0)


RATES = Scale(0.0, 1.0)
