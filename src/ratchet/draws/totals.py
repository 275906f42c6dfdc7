"""Limits on what a run's draws may cost. A request's most is set aside before it is sent."""

import asyncio
import math
import time
from bisect import bisect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Protocol

from ratchet.draws.draw import Draw, Usage
from ratchet.draws.spending import Amount, Prices, Size, money
from ratchet.errors import BadSetup, RunError, require_above_zero, require_positive, warn_once
from ratchet.rounding import steady
from ratchet.runtime.clock import queueing
from ratchet.runtime.jobs import is_paused

OUT_OF_TOKENS = "out of tokens"
RUN_OUT_OF_TOKENS = "run out of tokens"
RUN_OUT_OF_TIME = "run out of time"
RUN_OUT_OF_MONEY = "run out of money"
NO_USAGE = "does not report its tokens, so a budget of tokens or money cannot bound it"
SMALLER = "raise it, or lower max_tokens (--max-tokens)"
LOOK_AGAIN = 0.005
"""Seconds. Requests end on several threads and loops, so one that waits for them looks often."""

_lock = Lock()


class Spent(RunError):
    """A total cannot pay for another request. The message is the stop reason."""


class Payee(Protocol):
    """A model, as its bill sees it."""

    origin: str
    prices: Prices | None
    billed: bool

    @property
    def name(self) -> str: ...


def amount_of(model: Payee, usage: Usage) -> Amount:
    """A cost that the provider reported comes before the prices that the user gave."""
    if usage.cost is not None:
        return Amount(usage.total, usage.cost)
    if model.prices:
        tokens = usage.prompt or 0, usage.output, usage.cached, usage.cache_write
        return Amount(usage.total, model.prices.cost(*tokens))
    return Amount(usage.total, math.nan if model.billed and usage.total else 0.0)


def usage_of(draws: Sequence[Draw]) -> Usage:
    """Return the usage of one request, from the draws that it made."""
    first = draws[0].usage
    prompt = first.prompt or len(draws[0].prompt_tokens)
    replies = sum(len(draw.tokens) or draw.usage.output for draw in draws)
    cost = first.cost and first.cost * len(draws)
    return first._replace(total=prompt + replies, prompt=prompt, cost=cost)


@dataclass(eq=False)
class Request:
    model: Payee
    most: Size
    """Near the end of a total, the reply's part may shrink as far as `least`."""
    replies: int = 1
    least: int | None = None
    shrunk_by: str | None = None
    """The stop reason of the total that made it shrink."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    held: dict["Total", Amount] = field(default_factory=dict)
    is_trial: bool = False
    """A tiny request, which shows nothing of how far others pass their stated size."""

    def pay(self, draws: Sequence[Draw]) -> Amount:
        """For the draws that it made."""
        is_limited = any(total.limits_spending for total in self.held)
        amount = self._pay(usage_of(draws), len(draws))
        if is_limited and not amount.tokens and draws[0].finish != "error":
            raise BadSetup(f"{self.model.name} {NO_USAGE}")
        return amount

    def pay_for(self, size: Size) -> None:
        """For the positions that a local model computed."""
        self._pay(Usage(sum(size), size.prompt), 1)

    def _pay(self, usage: Usage, replies: int) -> Amount:
        """From any thread."""
        amount = amount_of(self.model, usage)
        with _lock:
            for total in self.held:
                total._learn(self, usage, replies)
                total.paid = total.paid.plus(amount)
                total._release(self, amount)
            self.held = {}
        return amount

    def end(self, maybe_billed: bool) -> None:
        """If it is still unpaid, it is taken to have cost its most, or else nothing."""
        with _lock:
            for total, most in self.held.items():
                lost = most if maybe_billed else Amount()
                total.unsure = total.unsure.plus(lost)
                total._release(self, lost)
            self.held = {}


class Total:
    """What a run may still spend. Stored draws that it uses count as new ones do.

    A total `within` another is a part of it, such as one search's, and requests must fit both.
    """

    out_of_tokens = RUN_OUT_OF_TOKENS

    def __init__(
        self,
        tokens: int | None = None,
        seconds: float | None = None,
        cost: float | None = None,
        within: "Total | None" = None,
    ) -> None:
        require_positive(total_tokens=tokens)
        require_above_zero(total_seconds=seconds, total_cost=cost)
        self.bounded = any((tokens, seconds, cost))
        self.in_money, self.is_timed = cost is not None, seconds is not None
        self.seconds = seconds or math.inf
        self.chain: list[Total] = [self, *(within.chain if within else ())]
        self.paid = Amount()
        self.unsure = Amount()
        """The most that failed and cancelled requests may have cost."""
        self._tokens, self._money = tokens or math.inf, cost or math.inf
        """What is left, before what is held."""
        self.size = self._tokens, self._money
        self.on_payment: Callable[[Amount], None] | None = None
        self.prepaid = Amount()
        """What earlier starts of the run paid, less the stored draws that it has used so far."""
        self._used: set[object] = set()
        self._deadline = time.monotonic() + self.seconds
        self._deadline = min(total._deadline for total in self.chain)
        self._in_flight: dict[Request, Amount] = {}
        self._held = self._largest = Amount()
        self._excess: dict[str, Size] = {}
        """By model, the most by which a request has passed its stated size."""
        self._markup: dict[str, float] = {}
        """By model, the highest ratio of a reported cost to what its prices give."""

    @property
    def limits_spending(self) -> bool:
        return self.in_money or self._tokens < math.inf

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def is_over(self) -> bool:
        return self.seconds_left <= 0

    @property
    def is_half_over(self) -> bool:
        return self.is_timed and self.seconds_left <= self.seconds / 2

    def charges_for(self, models: Sequence[Payee]) -> bool:
        """Whether their draws come out of the tokens or the money."""
        is_priced = any(any(model.prices or ()) for model in models)
        return self._tokens < math.inf or (self.in_money and is_priced)

    def can_pay(self, amount: Amount, times: int) -> bool:
        """And still set aside the most that a request has needed."""
        return not self._lacks(
            Amount(amount.tokens * times, amount.money * times).plus(self._largest)
        )

    def is_untried(self, model: Payee) -> bool:
        """Whether this total pays for a model's draws, and has yet to see what it bills."""
        return model.billed and self.charges_for([model]) and model.origin not in self._excess

    def prepay(self, amount: Amount) -> None:
        self.prepaid = self.prepaid.plus(amount)
        self._spend(amount, is_new=False)

    async def use_draw(
        self, model: Payee, slot: tuple[Any, ...], stored: Draw | None, most: Callable[[], Size]
    ) -> None:
        """Count a draw, if it is `stored`. Draws that were made together share one prompt."""
        if stored and (model.origin, slot) not in self._used:
            usage = usage_of([stored])
            own = amount_of(model, usage.without_prompt)
            request = model.origin, slot[0], usage.request or slot
            await self.use(request, amount_of(model, usage).minus(own))
            await self.use((model.origin, slot), own)
            self._learn(Request(model, most()), usage, 0 if stored.room else 1)
        self._used.add((model.origin, slot))

    async def use(self, name: object, amount: Amount) -> None:
        """Count something stored, once for each name. What earlier starts paid covers it first."""
        while name not in self._used:
            due = amount.minus(self.prepaid).at_least(Amount())
            if self._take(due, is_new=False):
                self.prepaid = self.prepaid.minus(amount).at_least(Amount())
                self._used.add(name)
            else:
                await _wait_for_requests()

    async def pay_for_call(self, price: float) -> None:
        """Of a verifier, before it is asked."""
        self.require_time()
        run = self.chain[-1]
        if price > run.size[1]:
            said = f"a total of {money(run.size[1])} is too small for one verifier call"
            raise BadSetup(f"{said}, which costs {money(price)}")
        while not run._take(Amount(0, price), is_new=True):
            await _wait_for_requests()
        for total in self.chain:
            total.paid = total.paid.plus(Amount(0, price))

    def _take(self, amount: Amount, is_new: bool) -> bool:
        """Spend an amount that is known. False if requests in flight may yet leave enough."""
        with _lock:
            if any(map(steady, amount)) and (reason := self._lacks(amount.plus(self._held))):
                if self._awaits_requests:
                    return False
                raise Spent(reason)
            self._spend(amount, is_new)
        return True

    def _spend(self, amount: Amount, is_new: bool) -> None:
        amount = Amount(amount.tokens, amount.money if self.in_money and amount.money > 0 else 0)
        self._tokens -= amount.tokens
        self._money -= amount.money
        if is_new and self.on_payment and any(amount):
            self.on_payment(amount)

    @asynccontextmanager
    async def request(self, request: Request) -> AsyncIterator[Request]:
        """Set aside the most that a request may cost, once those in flight leave enough."""
        await self.set_aside(request)
        try:
            yield request
        finally:
            request.end(maybe_billed=True)

    async def set_aside(self, request: Request) -> Request:
        """As `request`, for a caller that ends it itself."""
        while not self._grant(request):
            await _wait_for_requests()
        return request

    def require_time(self) -> None:
        if self.is_over:
            raise Spent(RUN_OUT_OF_TIME)

    def _grant(self, request: Request) -> bool:
        self.require_time()
        with _lock:
            if not all(total._admits(request) for total in self.chain):
                return False
            for total in self.chain:
                most = request.held[total] = total._most(request, request.most.reply)
                if total.limits_spending:
                    total._in_flight[request] = most
                    total._held = total._held.plus(most)
                    total._largest = total._largest.at_least(most)
        return True

    def _admits(self, request: Request) -> bool:
        """False if it must wait. It is never split, since that would change its draws."""
        model, most = request.model, request.most.reply
        if not self.limits_spending:
            return True
        if self.in_money and model.billed and not model.prices:
            cure = "give prices= (--prices, or --judge-prices for a judge)"
            raise BadSetup(f"a total cost needs the prices of {model.name}; {cure}")
        if self._waits_its_turn(request):
            return False

        def lacks(reply: int) -> str | None:
            return self._lacks(self._most(request, reply).plus(self._held))

        if not (reason := lacks(most)):
            return True
        if self._awaits_requests:
            return False
        least = min(request.least or most, most)
        if fitting := bisect(range(least, most), False, key=lambda reply: bool(lacks(reply))):
            request.most, request.shrunk_by = (
                request.most._replace(reply=least + fitting - 1),
                reason,
            )
            return True
        if self.bounded and self.size == (self._tokens, self._money) and not self._in_flight:
            raise BadSetup(self._too_small(model, self._most(request, least)))
        raise Spent(reason)

    def _waits_its_turn(self, request: Request) -> bool:
        """A model's first request goes alone, and so does each one whose most is unknown."""
        model, is_unknown = request.model, not request.most.reply
        if not (self.is_untried(model) or (is_unknown and self.charges_for([model]))):
            return False
        going = (other for other in self._in_flight if not is_paused(other.loop))
        waits = any(other.model.origin == model.origin for other in going)
        if waits and is_unknown:
            warn_once(
                f"to keep to its total, {model.name} is called once at a time; to go faster, state "
                "its largest reply, as in rt.load(function, max_tokens=2000)"
            )
        return waits

    @property
    def _awaits_requests(self) -> bool:
        """Whether any in flight can still end, and so give back some of what it holds."""
        return any(not is_paused(other.loop) for other in self._in_flight)

    def _lacks(self, amount: Amount) -> str | None:
        if amount.tokens > self._tokens or self._tokens <= 0:
            return self.out_of_tokens
        is_short = steady(amount.money - self._money) > 0 or steady(self._money) < 0
        return RUN_OUT_OF_MONEY if is_short else None

    def _too_small(self, model: Payee, most: Amount) -> str:
        left, needed = f"{self._tokens:,} tokens", f"{most.tokens:,}"
        if self._lacks(most) == RUN_OUT_OF_MONEY:
            left, needed = money(self._money), money(most.money)
        said = f"a total of {left} is too small for one request to {model.name}"
        return f"{said}, which may take {needed}; {SMALLER}"

    def _most(self, request: Request, reply: int) -> Amount:
        """A provider may write the whole prompt to its cache, and charge more for that."""
        model = request.model
        excess = self._excess.get(model.origin, Size())
        prompt = request.most.prompt + excess.prompt
        usage = Usage(prompt + request.replies * (reply + excess.reply), prompt)
        written = usage._replace(cache_write=prompt * model.billed)
        tokens, cost = amount_of(model, usage).at_least(amount_of(model, written))
        return Amount(tokens, cost * self._markup.get(model.origin, 1))

    def _learn(self, request: Request, usage: Usage, replies: int) -> None:
        """Note how far a bill passed what was expected. With no `replies`, ignore their length."""
        if not (self.limits_spending and usage.total) or request.is_trial:
            return
        model, most = request.model, request.most
        reply = replies and math.ceil(usage.output / replies)
        excess = (usage.prompt or 0) - most.prompt, reply - most.reply
        self._excess[model.origin] = Size(*map(max, self._excess.get(model.origin, Size()), excess))
        if usage.cost and (listed := amount_of(model, usage._replace(cost=None)).money) > 0:
            self._markup[model.origin] = max(self._markup.get(model.origin, 1), usage.cost / listed)

    def _release(self, request: Request, spent: Amount) -> None:
        held = self._in_flight.pop(request, Amount())
        self._held = self._held.minus(held) if self._in_flight else Amount()
        self._spend(spent, is_new=True)
        if self.bounded and min(self._tokens, steady(self._money)) < 0:
            name = request.model.name
            warn_once(f"a request to {name} was larger than any before it, and passed the total")

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """For the current job and those that it starts, and for no other call on the same model."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


async def _wait_for_requests() -> None:
    with queueing():
        await asyncio.sleep(LOOK_AGAIN)


class Tab(Total):
    """What one search, or one task's grading, pays for besides its own draws."""

    out_of_tokens = OUT_OF_TOKENS

    def __init__(self, apart: bool = False) -> None:
        """What goes on a tab that is `apart` goes on none of those around it."""
        super().__init__(within=current_total())
        self.apart = apart
        self.judged = Amount()
        """Replies of models that its checks asked. A stored one counts as if it were new."""
        self.unused = Amount()
        """Replies that were thrown away, or that only tried what a server can do."""
        self._asked: set[object] = set()

    @property
    def tokens(self) -> int:
        return self.judged.tokens + self.unused.tokens + self.unsure.tokens

    @property
    def a_judgement(self) -> float:
        """The mean cost of one, in money."""
        return self.judged.money / (len(self._asked) or 1)

    def allow(self, tokens: float) -> None:
        """So many from now on."""
        self._tokens = tokens

    def add_judged(self, name: object, amount: Amount) -> None:
        with _lock:
            if name not in self._asked:
                self._asked.add(name)
                self.judged = self.judged.plus(amount)

    def add_unused(self, amount: Amount) -> None:
        with _lock:
            self.unused = self.unused.plus(amount)


NO_TOTAL = Total()
_current: ContextVar[Total] = ContextVar("total", default=NO_TOTAL)


def current_total() -> Total:
    return _current.get()


def run_total() -> Total:
    """Return the outermost total in force, which is the whole run's."""
    return current_total().chain[-1]


def current_tabs() -> list[Tab]:
    """There are several where a verifier makes a search of its own."""
    tabs = [total for total in current_total().chain if isinstance(total, Tab)]
    last = next((place for place, tab in enumerate(tabs) if tab.apart), len(tabs))
    return tabs[: last + 1]


def count_as_unused(amount: Amount) -> None:
    for tab in current_tabs():
        tab.add_unused(amount)
