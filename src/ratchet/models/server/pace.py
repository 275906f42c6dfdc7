"""Spaces a model's requests so that they keep just under a rate limit that nobody has stated."""

import asyncio
import math
import time
from typing import NamedTuple

from ratchet.draws.totals import current_account
from ratchet.runtime.clock import queueing

FIRST_GAP, LEAST_GAP, LONGEST_GAP = 0.004, 0.001, 60.0
"""Seconds between requests. Without any, all would be sent before the first refusal came back."""
SPEED_UP, MOST_SPEED_UP = 0.0005, 0.1
"""The gap shrinks by the first share for each request since the last refusal, up to the second.
At a steady limit, about one request in twenty is then refused."""
SLOW_DOWN = 1.1
"""The most by which a lone refusal with no exact wait widens a gap that is about right."""
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30
"""Seconds for which all requests stop when two in a row are refused. It doubles with each more."""
IDLE = 1
"""Seconds without a request, after which time says nothing of the server's rate."""


class Sent(NamedTuple):
    number: int
    clock: float
    """The seconds for which there had been requests to send."""


class Pace:
    """A limit's allowance is empty at each refusal. So its rate is the number of requests that it
    served between two refusals, over the time between them."""

    def __init__(self) -> None:
        self.gap, self.next_at = FIRST_GAP, 0.0
        self._latest, self._latest_at = Sent(0, 0), 0.0
        self._last_refused = self._adjusted_after = 0
        """The numbers of two requests."""
        self._measured_from = math.inf
        """The clock at the last refusal that followed a served request. The first only sets it."""
        self._pause = 0.0
        self._served = 0
        """Between the last two refusals that had any between them."""
        self._line = asyncio.Lock()

    async def turn(self) -> Sent:
        """Wait until the next request may go, in order of arrival."""
        with queueing():
            async with self._line:
                while (seconds := self.next_at - time.monotonic()) > 0:
                    await pause(seconds)
                return self.send(time.monotonic())

    def send(self, now: float) -> Sent:
        busy = min(now, self.next_at + IDLE) - self._latest_at
        self._latest, self._latest_at = (
            Sent(self._latest.number + 1, self._latest.clock + busy),
            now,
        )
        faster = min(SPEED_UP * (self._latest.number - self._last_refused), MOST_SPEED_UP)
        self.gap = max(self.gap * (1 - faster), LEAST_GAP)
        self.next_at = now + self.gap
        return self._latest

    def refused(self, sent: Sent, asked: float, now: float) -> None:
        """Slow down after a refusal, for which the server `asked` for so many seconds, or 0.

        A wait in whole seconds may be rounded up, so it binds the other requests only from the
        third refusal in a row. Any other says just when the allowance has room again.
        """
        exact = asked if asked % 1 else 0
        served = sent.number - self._last_refused - 1
        self._last_refused = max(self._last_refused, sent.number)
        if sent.number <= self._adjusted_after:
            return
        self._adjusted_after = self._latest.number
        if served:
            self._adjust(max(sent.clock + exact - self._measured_from, 0) / served, bool(exact))
            self._served = served if self._measured_from < math.inf else 0
            self._measured_from, self._pause = sent.clock + exact, 0
            self.next_at = max(self._latest_at + self.gap, now + exact)
            return
        doubled = min(2 * self._pause, LONGEST_PAUSE)
        self._pause = max(doubled, asked) if doubled else exact or FIRST_PAUSE
        self.next_at = max(now + self._pause, self.next_at)

    def _adjust(self, measured: float, is_exact: bool) -> None:
        """Set the gap from the one that was `measured` between two refusals.

        A steady limit never refuses twice in a row just after serving several. A server that does
        so refuses a share of requests at any pace, and must not slow them for ever.
        """
        if not (self._pause or is_exact):
            measured = min(measured, max(SLOW_DOWN * self.gap, measured / 2))
        elif self._pause == FIRST_PAUSE and self._served > 2:
            measured = self.gap / 4
        self.gap = min(measured, LONGEST_GAP)


async def pause(seconds: float) -> None:
    """Sleep, but not past the run's total of time. A search's own clock stands meanwhile."""
    total = current_account()
    with queueing():
        await asyncio.sleep(min(seconds, total.seconds_left))
    total.require_time()
