"""Brings a ranking's replies into a search, and charges it for the positions behind them."""

from collections.abc import Sequence

from ratchet.answers.key import read, settles
from ratchet.draws.draw import Draw, Query
from ratchet.draws.totals import Spent
from ratchet.errors import PromptRefused
from ratchet.models.branching import branches_of
from ratchet.sampler.ranking import Prefix, Ranking
from ratchet.search.ledger import Cost
from ratchet.search.receipt import OUT_OF_TOKENS
from ratchet.search.supply import Supply

SPARE_PER_CALL, LEAST_SPARE = 16, 64
"""Positions that may lead to no candidate, before the exact order is given up."""


class _Metered:
    """A query's branches, which go no further than the search's tokens allow."""

    def __init__(self, supply: Supply, query: Query) -> None:
        self.supply, self.query = supply, query
        self.branches = branches_of(supply.model, query)
        self.by_position = self.branches.by_position
        self.costs: list[Cost] = []
        """Of work that no event accounts for yet."""
        self._tokens = 0

    async def after(self, prefix: Prefix, ahead: Sequence[Prefix] = ()) -> list[Prefix]:
        await self._require_room()
        return await self.branches.after(prefix, ahead)

    async def greedy_reply(self, prefix: Prefix) -> Draw:
        if not prefix.finish:
            await self._require_room()
        return await self.branches.greedy_reply(prefix)

    def take_costs(self) -> list[Cost]:
        self._meter()
        costs, self.costs, self._tokens = self.costs, [], 0
        return costs

    async def _require_room(self) -> None:
        self._meter()
        if not await self.supply.affordable(self.query, pending=self._tokens):
            raise Spent(OUT_OF_TOKENS)

    def _meter(self) -> None:
        work, self.branches.work = self.branches.work, []
        for draw in work:
            self.supply.require_usage(draw)
            self.costs.append(self.supply.ledger.cost(draw))
            self._tokens += self.costs[-1][0]


class Ranked:
    def __init__(self, supply: Supply) -> None:
        self.supply, self.ledger = supply, supply.ledger
        self.rankings: dict[str, tuple[Ranking, _Metered]] = {}
        self.positions = 0
        """What a local model has computed for them."""

    async def next(self, query: Query) -> Draw | None:
        if query.id not in self.rankings:
            spare = max(LEAST_SPARE, SPARE_PER_CALL * self.supply.budget.calls)
            branches = _Metered(self.supply, query)
            self.rankings[query.id] = Ranking(branches, settles(self.ledger.key), spare), branches
        (ranking, branches), reply = self.rankings[query.id], None
        try:
            reply = await ranking.next(self._is_closed)
        except PromptRefused:
            pass  # a plain draw will report it
        finally:  # when time runs out, what was computed is still on the receipt
            cost, asked = self._charge(branches)
            if reply is None and cost[0]:
                self.ledger.explored(cost)
        if reply is None:
            return None
        if asked or branches.by_position:
            return self.supply.count(reply, cost)
        return self.ledger.enter(reply, cost, drawn=False)  # an earlier request showed all of it

    def _is_closed(self, prefix: Prefix) -> bool:
        if prefix.finish is None:
            return self.ledger.dooms(prefix.text)
        answer = read(self.ledger.key, prefix.text, prefix.finish)
        return answer is None or self.ledger.excludes(answer, prefix.text)

    def _charge(self, branches: _Metered) -> tuple[Cost, bool]:
        """What its new work costs, and whether there was any."""
        costs = branches.take_costs()
        tokens, prompts = sum(cost[0] for cost in costs), [cost[1] for cost in costs]
        self.positions += tokens * branches.by_position
        return (tokens, None if None in prompts else sum(filter(None, prompts))), bool(costs)
