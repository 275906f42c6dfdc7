"""The next token's probabilities, from its logits and the sampling settings."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratchet.draws.draw import Sampling
from ratchet.errors import RunError

Floats = NDArray[np.floating[Any]]

FLOORS = (1e-2, 1e-4, 1e-6, 0.0)
"""Only tokens above a floor are sorted, and it is lowered until they hold all that is kept."""
BLOCK = 512


class Urn:
    """Picks a token by its weight: a block first, since a running sum of them all is slow."""

    def __init__(self, weights: Floats) -> None:
        self.weights = weights
        self.ends = np.cumsum(np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)))
        self.total = float(self.ends[-1])

    def pick(self, share: float) -> int:
        """The token at which the running sum reaches this share of the total.

        The share lies in (0, 1], so a token of no weight is never the first to reach it.
        """
        point = share * self.total
        block = int(self.ends.searchsorted(point))
        running = np.cumsum(self.weights[block * BLOCK : (block + 1) * BLOCK])
        within = point - self.ends[block - 1] if block else point
        return block * BLOCK + int(running.searchsorted(min(within, running[-1])))


class NextToken:
    """The next token's probabilities under sampling settings, in float64."""

    def __init__(self, logits: Floats, sampling: Sampling) -> None:
        top = logits.max()
        if not np.isfinite(top):
            raise RunError("the model gave logits that are not finite; check its weights")
        if sampling.temperature == 0:
            p = (np.arange(len(logits)) == logits.argmax()).astype(np.float64)
        else:
            # The logits' own precision is faster, and will do unless the tail would underflow.
            spread = (top - logits.min()) / sampling.temperature
            scaled = (logits if spread < 80 else logits.astype(np.float64)) - top
            scaled /= sampling.temperature
            p = np.exp(scaled, out=scaled).astype(np.float64, copy=False)
        if sampling.top_k or sampling.top_p < 1:
            p = _truncated(p, sampling.top_k, sampling.top_p)
        if sampling.min_p:
            p[p < sampling.min_p] = 0  # the top token has weight 1
        p *= 1 / p.sum()
        self.p = p
        self._top: list[int] = []

    @cached_property
    def urn(self) -> Urn:
        return Urn(self.p)

    def top(self, count: int) -> list[int]:
        """Up to `count` possible tokens, most probable first, and the lowest id first in a tie."""
        if len(self._top) < count:
            floor = np.partition(self.p, -count)[-count] if count < len(self.p) else 0
            best = np.flatnonzero(self.p >= floor if floor else self.p)
            self._top = best[np.argsort(-self.p[best], kind="stable")][:count].tolist()
        return self._top[:count]


def _truncated(weights: Floats, top_k: int, top_p: float) -> Floats:
    """Top-k, then top-p of what is left. The top weight is 1, and a tie keeps the lowest ids."""
    total = weights.sum()
    for floor in FLOORS:
        tokens = np.flatnonzero(weights > floor)
        above = weights[tokens]
        if len(tokens) >= top_k if top_k else above.sum() > top_p * total:
            break
    falling = np.sort(above)[::-1][: top_k or None]
    if top_p < 1:
        running = np.cumsum(falling)
        mass = top_p * (running[-1] if top_k else total)
        falling = falling[: running.searchsorted(mass) + 1]
    surely, tied = tokens[above > falling[-1]], tokens[above == falling[-1]]
    kept = np.concatenate([surely, tied[: len(falling) - len(surely)]])
    truncated = np.zeros_like(weights)
    truncated[kept] = weights[kept]
    return truncated
