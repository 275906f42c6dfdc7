"""A search's supply of candidates, within its budgets of generations and tokens."""

import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import takewhile

from ratchet.draws.draw import Draw, Query, Usage
from ratchet.draws.model import Exhausted, Model, Source
from ratchet.draws.totals import NO_USAGE, SMALLER, Spent, Tab
from ratchet.errors import InputError, PromptRefused
from ratchet.runtime.jobs import gather
from ratchet.sampler.tree_model import TreeModel
from ratchet.search import stops
from ratchet.search.belief import mass_of
from ratchet.search.candidate import Candidate
from ratchet.search.ledger import Ledger
from ratchet.search.limits import Budget
from ratchet.search.meter import Charge, Meter
from ratchet.search.receipt import CHECKS
from ratchet.search.stops import BLANK_DRAWS, FREE_BLANK_DRAWS, REPEATED_DRAWS

OPEN_DRAWS = 1024
"""A local model makes no more of a round at once, since each batch reads all that are waiting."""


Drawer = Callable[[Model, Query, int, int], Awaitable[Draw]]
"""A way to make a model's draw of a query, by its seed and index."""


def plainly(model: Model, query: Query, seed: int, index: int) -> Awaitable[Draw]:
    return model.draw(query, seed, index)


class Supply:
    def __init__(self, model: Model, seed: int, budget: Budget, ledger: Ledger) -> None:
        self.model, self.seed, self.ledger = model, seed, ledger
        self.budget = budget.after(calls=0)
        self.tab, self.meter = Tab(), Meter(model)
        self._meters = {entry: Meter(entry) for entry in model.entries} | {model: self.meter}
        self.generations = 0
        self.waiting: OrderedDict[int, Candidate] = OrderedDict()
        """Candidates that the policy has not been given, by place."""
        self.dry: str | None = None
        """Why the model can give no more."""
        self._blank = self._equal = self._useless = 0
        """The latest draws in a row with no answer; with one text; with none or a refuted one."""
        self._largest: dict[Model, int] = {}
        """The tokens of each model's largest draw."""
        self._last_text: str | None = None
        self._greedy: dict[str, int] = {}
        """By query id, the place of the one reply that it has."""

    @property
    def tokens_left(self) -> float:
        return (self.budget.tokens or math.inf) - self.ledger.tokens - self.tab.tokens

    def next_waiting(self) -> Candidate:
        return self.waiting.popitem(last=False)[1]

    def obstacle(self) -> str | None:
        """Why there can be no more draws, if there cannot."""
        budget = self.budget
        if self.dry:
            return self.dry
        if self.generations >= budget.generations:
            return stops.OUT_OF_GENERATIONS
        if budget.tokens and self.tokens_left <= 0:
            return stops.OUT_OF_TOKENS
        if budget.patience and self.ledger.stale >= budget.patience:
            return stops.NOTHING_NEW
        return self._in_vain() if budget.gives_up and not self.model.is_log else None

    def _in_vain(self) -> str | None:
        """Best-of-N would have spent all its calls on so many repeats."""
        if self.generations < len(self.model.entries):  # a cascade's next model may do better
            return None
        if not self.model.billed:
            is_blank = self._blank == self.generations >= FREE_BLANK_DRAWS
            return stops.NO_ANSWERS if is_blank else None
        has_answered = self._blank < self.generations
        if self._blank >= max(BLANK_DRAWS, self.budget.calls * has_answered):
            return stops.NO_ANSWERS
        repeats = max(REPEATED_DRAWS, self.budget.calls)
        if self._equal >= repeats:
            return stops.ONE_REPLY
        return stops.ONLY_REFUTED if self._useless >= repeats else None

    async def fill(self, drawer: Drawer, query: Query, count: int) -> str | None:
        """Add so many draws to `waiting`, or as many as the budgets allow. Says why, if none."""
        if query.sampling.is_greedy and self.model.is_told_settings and drawer is plainly:
            return await self._fill_once(query)
        end = min(self.generations + count, self.budget.generations)
        await self._draw_together(drawer, query, end)
        while self.generations < end and not self.obstacle():
            await self._draw_together(drawer, query, end)
        return self.dry

    async def _fill_once(self, query: Query) -> str | None:
        """The one reply is given again, at no cost, only if another verdict could matter."""
        ledger, place = self.ledger, self._greedy.get(query.id)
        if place is None:
            await self._draw_together(plainly, query, self.generations + 1)
            if self.waiting:
                self._greedy[query.id] = next(reversed(self.waiting))
            return self.dry
        event = ledger.events[place]
        if event.outcome not in CHECKS or ledger.refuted.excludes(event.answer, event.text):
            return stops.ONE_REPLY
        unpaid = ledger.draws[place]._replace(usage=Usage())
        again = ledger.enter(unpaid, Charge(model=event.model), drawn=False)
        self.waiting[again.place], self._greedy[query.id] = again, again.place
        return None

    def count(self, model: Model, draw: Draw, charge: Charge) -> Candidate:
        self.generations += 1
        if draw.finish == "error":
            self.dry = stops.MODEL_ERROR
        candidate = self.ledger.enter(draw, charge)
        is_blank = candidate.answer is None and draw.finish != "dropped"
        self._blank = self._blank + 1 if is_blank else 0
        is_refuted = self.ledger.events[candidate.place].outcome == "rejected"
        is_old = is_refuted or self.ledger.belief.has_verdicts(candidate.answer)
        self._useless = self._useless + 1 if is_blank or is_old else 0
        self._equal = self._equal + 1 if draw.text == self._last_text else 1
        self._last_text = draw.text
        self._largest[model] = max(self._largest.get(model, 0), draw.usage.total)
        return candidate

    def require_usage(self, model: Model, draw: Draw) -> None:
        if self.budget.tokens and not (draw.usage.total or draw.tokens or draw.finish == "error"):
            raise InputError(f"{model.name} {NO_USAGE}")

    async def affordable(self, model: Model, query: Query, pending: int = 0) -> float:
        """How many draws the tokens left are sure to pay for, whether they are stored or not.

        A function's most is unknown, so it begins with one, and goes by the largest so far.
        """
        if not self.budget.tokens:
            return math.inf
        await model.tie_store()
        (prompt, reply), largest = model.most(query), self._largest.get(model, 0)
        left = self.tokens_left - pending
        self.tab.allow(left if model.billed else math.inf)
        if isinstance(model, TreeModel):  # it computes a prompt once for a search
            is_new = not self._meters[model].has_prompt(model.prompt_of(query))
            draws = (left - prompt * is_new) // reply
        else:
            draws = left // max(prompt + reply, largest, 1)
        if draws < 1 and left == self.budget.tokens:
            said = f"{left:,} tokens are too few for one draw, which may take {prompt + reply:,}"
            raise PromptRefused(f"{said}; {SMALLER}")
        return max(0, draws if largest or not model.billed else min(draws, 1))

    async def _paid_for(self, query: Query, end: int) -> list[Source]:
        """The draws before index `end`. Under a limit on tokens, those of one model that fit."""
        sources = []
        with suppress(Exhausted):
            for index in range(self.generations, end):
                sources.append(self.model.source(query, index))
        if not sources:
            self.dry = self.dry or stops.EXHAUSTED
        elif self.budget.tokens:
            model, own, _ = sources[0]
            alike = list(takewhile(lambda source: source.model is model, sources))
            sources = alike[: int(await self.affordable(model, own))]
            if isinstance(model, TreeModel):  # for a reply that is drawn again with more room
                prompts = len(sources) - (not self._meters[model].has_prompt(model.prompt_of(own)))
                self.tab.allow(self.tokens_left + prompts * model.most(own).prompt)
            self.dry = self.dry or (None if sources else stops.OUT_OF_TOKENS)
        return sources

    async def _draw_together(self, drawer: Drawer, query: Query, end: int) -> None:
        sources = await self._paid_for(query, end)
        if len(sources) <= 1 or self.model.immediate:
            for source in sources:
                if not (draw := await self._one(drawer, source)):
                    return
                self._hold(source.model, draw, self._meters[source.model].of_draw(draw))
            return
        is_local = any(isinstance(entry, TreeModel) for entry in self.model.entries)
        arrived: dict[int, Draw | None] = {}

        async def one(place: int) -> None:
            arrived[place] = await self._one(drawer, sources[place])

        try:
            is_crowded = is_local and len(sources) > OPEN_DRAWS
            await gather(map(one, range(len(sources))), OPEN_DRAWS if is_crowded else None)
        finally:  # when time runs out, what has arrived is still on the receipt
            requests: set[tuple[Model, int]] = set()
            for place in sorted(arrived):
                if draw := arrived[place]:
                    model = sources[place].model
                    self._hold(model, draw, self._meters[model].beside(requests, draw))

    async def _one(self, drawer: Drawer, source: Source) -> Draw | None:
        try:
            return await drawer(source.model, source.query, self.seed, source.place)
        except Exhausted:
            self.dry = self.dry or stops.EXHAUSTED
        except Spent as spent:
            self.dry = self.dry or str(spent)
        return None

    def _hold(self, model: Model, draw: Draw, charge: Charge) -> None:
        """Masses of several models do not add up, so a cascade's chances come from agreement."""
        self.require_usage(model, draw)
        candidate = self.count(model, draw, charge)
        if model is self.model and (mass := mass_of(draw)):
            self.ledger.weigh(draw.tokens, candidate, mass)
        self.waiting[candidate.place] = candidate
