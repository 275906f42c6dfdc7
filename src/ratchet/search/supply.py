"""A search's supply of candidates, within its budgets of generations and tokens."""

from collections import OrderedDict
from typing import Protocol

from ratchet.errors import InputError
from ratchet.jobs import gather
from ratchet.models.draws import Draw, Query
from ratchet.models.model import Exhausted, Model
from ratchet.models.spending import NO_USAGE, Spent
from ratchet.models.tree_model import TreeModel
from ratchet.search import receipt as stops
from ratchet.search.budget import Budget
from ratchet.search.ledger import Cost, Ledger

OPEN_DRAWS = 1024
"""A local model makes no more of a round at once, since each batch reads all that are waiting."""


class Source(Protocol):
    """The model, or a way to draw from it."""

    async def draw(self, query: Query, seed: int, index: int) -> Draw: ...


class Supply:
    def __init__(self, model: Model, seed: int, budget: Budget, ledger: Ledger) -> None:
        self.model, self.seed, self.budget, self.ledger = model, seed, budget, ledger
        self.generations = 0
        self.waiting: OrderedDict[int, Draw] = OrderedDict()
        """Candidates that the policy has not been given, by place."""
        self.dry: str | None = None
        """Why the model can give no more."""

    def obstacle(self) -> str | None:
        """Why there can be no more draws, if there cannot."""
        budget = self.budget
        if self.dry:
            return self.dry
        if self.generations >= budget.generations:
            return stops.OUT_OF_GENERATIONS
        if budget.tokens and self.ledger.tokens >= budget.tokens:
            return stops.OUT_OF_TOKENS
        if budget.patience and self.ledger.stale >= budget.patience:
            return stops.NOTHING_NEW
        return None

    async def fill(self, source: Source, query: Query, count: int) -> None:
        """Add so many draws to `waiting`, or as many as the budgets allow."""
        end = min(self.generations + count, self.budget.generations)
        await self._draw_together(source, query, end)
        while self.generations < end and not self.obstacle():
            await self._draw_together(source, query, end)

    def count(self, draw: Draw, cost: Cost) -> Draw:
        self.generations += 1
        if draw.finish == "error":
            self.dry = stops.MODEL_ERROR
        return self.ledger.enter(draw, cost)

    def require_usage(self, draw: Draw) -> None:
        if self.budget.tokens and not (draw.usage or draw.tokens or draw.finish == "error"):
            raise InputError(f"{self.model.name} {NO_USAGE}")

    async def _draw_together(self, source: Source, query: Query, end: int) -> None:
        """The draws before index `end`, or as many as the tokens left are likely to pay for."""
        first, spent = self.generations, self.ledger.tokens
        if self.budget.tokens:
            affordable = (self.budget.tokens - spent) * first // spent if spent else 0
            end = min(end, first + max(1, affordable))
        if end == first + 1 or self.model.immediate:
            for index in range(first, end):
                if not (draw := await self._one(source, query, index)):
                    return
                self._hold(draw, self.ledger.cost(draw))
            return
        is_crowded = isinstance(self.model, TreeModel) and end - first > OPEN_DRAWS
        width = OPEN_DRAWS if is_crowded else None
        arrived: dict[int, Draw | None] = {}

        async def one(index: int) -> None:
            arrived[index] = await self._one(source, query, index)

        try:
            await gather(map(one, range(first, end)), width)
        finally:  # when time runs out, what has arrived is still on the receipt
            draws = [draw for index in sorted(arrived) if (draw := arrived[index])]
            for draw, cost in zip(draws, self.ledger.costs(draws), strict=True):
                self._hold(draw, cost)

    async def _one(self, source: Source, query: Query, index: int) -> Draw | None:
        try:
            return await source.draw(query, self.seed, index)
        except Exhausted:
            self.dry = self.dry or stops.EXHAUSTED
        except Spent as spent:
            self.dry = self.dry or str(spent)
        return None

    def _hold(self, draw: Draw, cost: Cost) -> None:
        self.require_usage(draw)
        candidate = self.count(draw, cost)
        self.waiting[candidate.place] = candidate
