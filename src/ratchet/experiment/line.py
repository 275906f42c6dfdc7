"""The searches of one arm and seed that wait for a share of its total, in order of worth.

They are served in waves. A wave is chosen only when every search is waiting, so which calls are
made never depends on timing.

Probability alone would starve tasks with many right replies wherever the model is confidently wrong
on others. So a line may be hedged: each wave goes by probability or in turns, whichever has had
more accepted lately, and the other order keeps at least a sixteenth of the calls.
"""

import asyncio
import heapq
import math
from bisect import bisect, insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ratchet.search.receipt import Receipt
from ratchet.verifiers.costly import Claim

Worth = Callable[[Claim, float], float]
"""What a claim is worth, given its task's stake."""

ORDERS: dict[str, Worth] = {
    "chance": lambda claim, stake: stake * claim.chance,
    "turns": lambda claim, stake: -claim.calls,
}
ASKED = math.inf
"""The worth of a reply that a person has been asked about already."""
AHEAD = 1 / 8
"""The share of the waiting searches that a wave takes, or of the calls left if those are fewer."""
OTHER_SHARE = 1 / 16
"""Of a hedged line's calls, the least that either order gets."""
RECENT = 96
"""An order is judged by so many of its latest calls, or early successes would hide a stall."""
ROUNDS_AHEAD = 8
"""For each call of a hedged wave, so many searches may draw."""
FIRST_WAVE = 8
"""A hedged line's first calls go by worth. A later wave has at most as many, or a quarter of the
leading order's calls, so that a few lucky calls cannot win a large wave."""


@dataclass(eq=False)
class Ticket:
    """One wait of one search."""

    worth: float
    stake: float
    is_call: bool
    is_free: bool
    """Whether it is a round that takes nothing from a total of money or tokens."""
    called: asyncio.Future[None] = field(default_factory=asyncio.Future)
    turn: int | None = None
    """The call that is set aside for it. A round may have one, for the reply that it draws."""
    is_refused: bool = False
    is_served: bool = False
    by_turns: bool = False
    """Whether a hedged line served it for its turn, whatever its worth."""
    is_accepted: bool | None = None
    """The verdict of its call, once it has had one."""


@dataclass
class _Order:
    """One order of a line's tickets, and how its calls have fared."""

    doubt: int
    """Its accept rate starts as if it had had so many accepts, and as many refutations."""
    heap: list[tuple[float, int, int, int, Ticket]] = field(default_factory=list)
    calls: int = 0
    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=RECENT))

    @property
    def head(self) -> Ticket:
        """Tickets that the other order has served are passed over."""
        while self.heap[0][-1].is_served:
            heapq.heappop(self.heap)
        return self.heap[0][-1]

    @property
    def promise(self) -> float:
        rate = (sum(self.recent) + self.doubt) / (len(self.recent) + 2 * self.doubt)
        return rate * self.head.stake


class Line:
    def __init__(
        self,
        worth: Worth,
        calls: float,
        ahead: float | None,
        is_hedged: bool = False,
    ) -> None:
        """With no share `ahead`, calls are made one at a time."""
        self.worth, self.ahead = worth, ahead
        self.left, self.has_total = calls, calls < math.inf
        self.has_more = True
        """Whether calls were left when the latest wave set out."""
        self._is_hedged, self._waiting = is_hedged, 0
        # Only turns get the benefit of the doubt, so they lead while both orders find nothing, as
        # in a long stretch of hopeless tasks.
        self._order = self._by_worth = _Order(doubt=0)
        self._in_turns = _Order(doubt=1)
        self._served: list[Ticket] = []
        self._unused: list[int] = []
        self._joined = self._turns = self._replies = 0

    def join(self, ticket: Ticket, calls: int, place: int) -> None:
        """A tie goes to the search that has had fewer `calls`, and then to the earlier task."""
        self._joined += 1
        self._replies += ticket.is_call
        self._waiting += 1
        heapq.heappush(self._by_worth.heap, (-ticket.worth, calls, place, self._joined, ticket))
        if self._is_hedged:
            heapq.heappush(self._in_turns.heap, (0, calls, place, self._joined, ticket))

    def take_back(self, ticket: Ticket) -> None:
        """A call that was set aside, and not made."""
        if ticket.turn is not None:
            insort(self._unused, ticket.turn)
            self.left, ticket.turn = self.left + 1, None

    def numbered(self, receipt: Receipt) -> Receipt:
        """Once all have ended: with turns that leave no gaps for the calls that were taken back."""
        if not (self.has_total and self._unused):
            return receipt
        events = (
            event._replace(turn=event.turn - bisect(self._unused, event.turn))
            if event.turn
            else event
            for event in receipt.events
        )
        return replace(receipt, events=tuple(events))

    def wave(self) -> list[Ticket]:
        if not self._waiting:
            return []
        verdicts = [t.is_accepted for t in self._served if t.is_accepted is not None]
        self._order.recent += verdicts
        self._order.calls += len(verdicts)
        self._order, self._served = self._by_worth, []
        if not self.left:
            return self._refuse_all()
        widest = self._choose_order() if self._is_hedged and self._head.worth != ASKED else math.inf
        if self.ahead is None:
            wave = [self._pop(with_call=self._head.is_call or self._by_turns)]
        else:
            wave = self._side_by_side(self.ahead, widest)
        self.has_more = self.left > 0
        return wave if self._by_turns else wave + self._further_rounds(wave, ROUNDS_AHEAD * widest)

    def _choose_order(self) -> float:
        """Choose the next wave's order, and return the most calls that it may have."""
        leader, other = self._by_worth, self._in_turns
        made, share = leader.calls + other.calls, OTHER_SHARE
        if made >= FIRST_WAVE and other.promise > leader.promise:
            leader, other = other, leader
            # A poor start may be bad luck. So the less it trails, the more calls it keeps: as many
            # as lose that share of the accepts.
            share = min(0.5, share / (1 - other.promise / leader.promise))
        owed, widest = int(share * made) - other.calls, max(FIRST_WAVE, leader.calls / 4)
        self._order = other if owed > 0 else leader
        return min(owed, widest) if owed > 0 else widest

    @property
    def _by_turns(self) -> bool:
        return self._order is self._in_turns

    @property
    def _head(self) -> Ticket:
        return self._order.head

    def _pop(self, with_call: bool) -> Ticket:
        self._served.append(ticket := self._head)
        ticket.is_served, ticket.by_turns = True, self._by_turns
        self._waiting -= 1
        self._replies -= ticket.is_call
        if with_call and not ticket.called.cancelled():
            self.left, self._turns = self.left - 1, self._turns + 1
            ticket.turn = self._turns
        return ticket

    def _side_by_side(self, ahead: float, widest: float) -> list[Ticket]:
        """The head and its equals. Behind a reply come the next few, all but sure of a call too.

        Behind a round they are not, since any of the replies that it draws may go before them.
        """
        width = int(ahead * min(self.left, self._waiting))
        wave = [first := self._pop(with_call=True)]
        if first.worth == ASKED or not first.is_call:
            width = 0
        while self.left and self._waiting and len(wave) < widest:
            if len(wave) >= width and self._head.worth != first.worth and not self._by_turns:
                break
            wave.append(self._pop(with_call=True))
        return wave

    def _further_rounds(self, wave: list[Ticket], most: float) -> list[Ticket]:
        """Equal rounds keep the model busy. The more replies fell short, the more are needed."""
        last, further = wave[-1], list[Ticket]()
        room = 0 if last.is_call else max(min(self.left, most), AHEAD * self._replies) - len(wave)
        while len(further) < room and self._waiting:
            if self._head.is_call or self._head.worth != last.worth:
                break
            further.append(self._pop(with_call=False))
        return further

    def _refuse_all(self) -> list[Ticket]:
        refused = [self._pop(with_call=False) for _ in range(self._waiting)]
        for ticket in refused:
            ticket.is_refused = True
        return refused
